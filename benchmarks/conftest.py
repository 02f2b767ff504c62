"""The `compare` fixture, and the one table that all benchmarks print."""

import os
import statistics
import time
from pathlib import Path

import pytest
from llvmlite.binding import get_host_cpu_features
from threadpoolctl import threadpool_info

from gpuclust.config import thread_count

# A peer that takes longer than this is timed once, so one that compiles must be warmed up first.
LONG_SECONDS = 3
# BLAS and OpenMP threads spin for a while after their work, and would slow the other side.
SETTLE_SECONDS = 0.15
ROUNDS = 3

# OpenBLAS' kernels that use this CPU's widest vectors. An OpenBLAS that does not know the CPU falls back to SSE, as
# the one in Faiss's wheel does on recent Xeons, and is then five times slower. So peers loaded from here on are told.
_features = get_host_cpu_features()
FAST_KERNELS = (
    ["SkylakeX", "Cooperlake", "SapphireRapids"]
    if _features.get("avx512bw")
    else ["Haswell", "Zen"] * _features.get("avx2", False)
)
if FAST_KERNELS:
    os.environ.setdefault("OPENBLAS_CORETYPE", FAST_KERNELS[0])

_table = []


def _describe(pool):
    kernels = f", {pool['architecture']} kernels" if pool.get("architecture") else ""
    return f"{Path(*Path(pool['filepath']).parts[-2:])}: {pool['num_threads']} threads{kernels}"


def check_thread_pools():
    """Fail if a loaded BLAS or OpenMP has fewer threads than we do, or runs kernels for an older CPU."""
    for pool in threadpool_info():
        if pool["num_threads"] < thread_count():
            pytest.fail(f"{_describe(pool)}, but gpuclust has {thread_count()}. Unset the *_NUM_THREADS variables.")
        if pool["internal_api"] == "openblas" and FAST_KERNELS and pool["architecture"] not in FAST_KERNELS:
            pytest.fail(f"{_describe(pool)}, which are slow on this CPU. Set OPENBLAS_CORETYPE={FAST_KERNELS[0]}.")


def _line(row):
    return f"| {' | '.join(row)} |"


def _timed(job):
    time.sleep(SETTLE_SECONDS)
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


@pytest.fixture
def compare(benchmark):
    """compare(job, ours, peer_name, peer, quality, target) times two functions in turn, after a call of each.

    `quality(our_result, peer_result)` returns a short text, and should assert that our answer is no worse.
    `target` is the least ratio of the peer's median time to ours. `peer` may be None, to time ours alone.
    """

    def run(job, ours, peer_name, peer, quality, target=None):
        first, our_result = _timed(ours)
        peer_first, peer_result = _timed(peer) if peer else (None, None)
        if peer:
            check_thread_pools()  # A peer may load its libraries in its first call.
        peer_times = [peer_first] if peer and peer_first > LONG_SECONDS else []
        takes_turns = peer and not peer_times

        def before_each_round():
            if takes_turns:
                peer_times.append(_timed(peer)[0])
            time.sleep(SETTLE_SECONDS)

        benchmark.pedantic(ours, setup=before_each_round, rounds=1 if first > 4 * LONG_SECONDS else ROUNDS)
        seconds = benchmark.stats.stats.median
        against = ["", "", ""]
        if peer:
            peer_seconds = statistics.median(peer_times)
            missed = " (missed)" if target and peer_seconds / seconds < target else ""
            against = [
                f"{peer_seconds:.3g}",
                f"{peer_seconds / seconds:.{2 if peer_seconds < 2 * seconds else 1}f}x",
                f"{target}x{missed}" if target else "",
            ]
        row = [job, f"{seconds:.3g}", f"{first:.3g}", peer_name or "", *against, "worse"]
        _table.append(row)
        try:
            row[-1] = quality(our_result, peer_result)
        finally:
            print(_line(row), flush=True)  # With -s, a long run shows its rows as they come.
        benchmark.extra_info["row"] = row

    return run


def pytest_terminal_summary(terminalreporter):
    header = ["Job", "gpuclust, s", "First call, s", "Peer", "Peer, s", "Speed-up", "Target", "Quality"]
    terminalreporter.section("gpuclust beside its peers")
    for row in (header, ["---"] * len(header), *_table):
        terminalreporter.write_line(_line(row))
    for pool in threadpool_info():
        terminalreporter.write_line(_describe(pool))
