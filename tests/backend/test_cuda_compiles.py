"""Every kernel, compiled by NVIDIA's compiler for every family of cards. No driver is needed."""

import re

import pytest

pytest.importorskip("cupy")
pytest.importorskip("cuda.bindings")

from gpuclust.backend.cuda.launch import KERNELS, SOURCES, Card, options_for, source_of
from tests.emulator.machine import SHARED_LIMITS
from tests.emulator.nvrtc import compile_kernels
from tests.emulator.plug import cuda_modules

pytestmark = pytest.mark.cuda
cuda_modules()
FILES = sorted({kernel.file for kernel in KERNELS})
CARDS = [*(Card(capability, 1, 0, 2) for capability in (75, 80, 90, 100, 120)), Card(90, 1, 0, 2, warpgroups=True)]
REGISTERS_IN_A_BLOCK = 65_536
SINE_STACK_BYTES = 64  # CUDA's sin and cos keep a small array for huge angles.


@pytest.mark.parametrize("card", CARDS, ids=lambda card: f"sm_{card.capability}" + "a" * card.warpgroups)
@pytest.mark.parametrize("file", FILES)
def test_kernels_compile_without_spills_and_fit_the_card(file, card):
    kernels, capability = [kernel for kernel in KERNELS if kernel.file == file], card.capability
    reports = compile_kernels(source_of(file), [kernel.name for kernel in kernels], options_for(card), capability)
    # Cards of one family run the same code: sm_86 has less shared memory than sm_80.
    shared_limit = min(limit for other, limit in SHARED_LIMITS.items() if other // 10 == capability // 10)
    for kernel in kernels:
        report, shape = reports[kernel.name], kernel.shape(card)
        assert report.spilled_bytes == 0 and report.stack_bytes <= SINE_STACK_BYTES, kernel.name
        assert -(-report.registers // 8) * 8 * shape.threads <= REGISTERS_IN_A_BLOCK, kernel.name
        assert report.static_shared_bytes + shape.shared_bytes <= shared_limit, kernel.name


def test_every_kernel_in_the_sources_is_declared():
    declared = {(kernel.file, kernel.name.partition("<")[0]) for kernel in KERNELS}
    pattern = r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\("
    assert declared == {
        (path.name, name) for path in SOURCES.glob("*.cu") for name in re.findall(pattern, path.read_text())
    }


def test_inline_ptx_is_all_in_one_header():
    assert [path.name for path in SOURCES.iterdir() if re.search(r"\basm\b", path.read_text())] == ["ptx.cuh"]


def test_a_spill_is_seen():
    source = """__global__ void __launch_bounds__(1024, 2) hoard(volatile double* x) {
      double kept[40];
      _Pragma("unroll") for (int i = 0; i < 40; i++) kept[i] = x[i];
      _Pragma("unroll") for (int i = 0; i < 40; i++) x[i] = kept[39 - i];
    }"""
    assert compile_kernels(source, ["hoard"], (), 90)["hoard"].spilled_bytes > 0


def test_the_manual_lists_every_kernel_file():
    manual = (SOURCES.parent / "docs" / "gpu.md").read_text(encoding="utf-8")
    assert [path.name for path in SOURCES.glob("*.cu") if f"`{path.name}`" not in manual] == []
