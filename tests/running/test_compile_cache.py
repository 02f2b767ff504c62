"""Kernels are written to files, and imported anew for each call as a new process would import them."""

import errno
import importlib
import sys

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from gpuclust import progress
from gpuclust.host import jit

SOURCES = {
    "plain": "DIRECT = 1\nBY_MODULE = 20\nIN_CALLEE = 300\nIN_OVERLOAD = 4000\nUNUSED = 7\n",
    "callee": """
from numba.extending import overload
from gpuclust.host.jit import kernel
from gpuclust_probe_plain import IN_CALLEE, IN_OVERLOAD
def stub(): ...
@overload(stub)
def _(): return lambda: IN_OVERLOAD
@kernel
def callee(): return IN_CALLEE + stub() + 50000
""",
    "caller": """
import gpuclust_probe_plain as plain
from gpuclust.host.jit import kernel
from gpuclust_probe_callee import callee
from gpuclust_probe_plain import DIRECT, UNUSED
@kernel
def caller(): return DIRECT + plain.BY_MODULE + callee()
""",
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """run(module, old, new) edits a module, and returns the kernel's result and whether it was compiled."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "", raising=False)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name, source in SOURCES.items():
        (tmp_path / f"gpuclust_probe_{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)

    def run(module=None, old="", new=""):
        if module:
            path = tmp_path / f"gpuclust_probe_{module}.py"
            path.write_text(path.read_text().replace(old, new))
        jit._source.cache_clear()
        caller = importlib.import_module("gpuclust_probe_caller").caller
        try:
            return caller(), not caller.stats.cache_hits
        finally:
            for name in SOURCES:
                del sys.modules[f"gpuclust_probe_{name}"]

    return run


def test_an_edit_recompiles_the_kernels_that_it_reaches_and_no_others(run):
    assert run() == (54321, True)
    assert run() == (54321, False)
    assert run("plain", "UNUSED = 7", "UNUSED = 8") == (54321, False)
    assert run("plain", "DIRECT = 1", "DIRECT = 2") == (54322, True)
    assert run("plain", "20", "30") == (54332, True)
    assert run("plain", "300", "400") == (54432, True)
    assert run("plain", "4000", "5000") == (55432, True)
    assert run("callee", "50000", "160000") == (165432, True)


def test_a_full_disk_neither_fails_a_run_nor_revives_old_code(run, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run()
    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, "_save_data", full)
        assert run("caller", "callee()", "callee() + 1") == (54322, True)
    assert run() == (54322, True)
    assert run() == (54322, False)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_truncated_cache_is_written_again(run, tmp_path, suffix):
    run()
    for path in tmp_path.rglob(f"*.{suffix}"):
        path.write_bytes(path.read_bytes()[:40])
    assert [run(), run()] == [(54321, True), (54321, False)]


def test_compiling_is_timed_and_announced_once_when_asked(run, monkeypatch, capsys):
    clock = progress.CompileClock()
    monkeypatch.setattr(jit, "COMPILING", clock)
    run()
    assert clock.seconds > 0 and not capsys.readouterr().err
    before = clock.seconds
    with clock.announced():
        run()
        assert clock.seconds == before and not capsys.readouterr().err
        run("plain", "300", "400")
    assert clock.seconds > before and capsys.readouterr().err.count("Compiling") == 1
