"""Running many short parallel phases inside one kernel, with no return to Python between them.

A call of `map_rows` wakes threads, which then meet at the GIL. That takes about as long as a phase of a k-means step.
Here each thread enters a kernel once, and claims tasks there. A task can be claimed when all tasks of earlier phases
have finished. A thread starts on its own share of a phase, whose data is still in its cache from the last such phase,
and then steals from the others' ends. No thread is waited for unless it has claimed a task, so any but one of them
may come late or not at all.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuclust.host.jit import cpu_features, kernel
from gpuclust.host.memory import aligned_zeros
from gpuclust.host.simd import CACHE_LINE, I8, I64, emit_call
from gpuclust.host.threads import map_blocks

# What a kernel returns: all tasks are claimed, it has waited long for another thread, or it lets Python see Ctrl-C.
ALL_CLAIMED, STALLED, INTERRUPTIBLE = -1, -2, -3
# Shared counters: of finished tasks, and whether all threads must stop.
FINISHED, STOP = 0, 1
# A thread's own: its phase, the tasks there that it has tried to claim, and those that it has not yet reported.
PHASE, TRIED, UNREPORTED = 0, 1, 2
HAS_PAUSE = "+avx2" in cpu_features()
# A thread spins for some tenths of a millisecond. Then it sleeps, as the one that it waits for may need its core.
SPINS = 10_000 if HAS_PAUSE else 300_000
SLEEP_SECONDS = 1e-4


class Phases(NamedTuple):
    """One thread's view."""

    firsts: np.ndarray  # the number of each phase's first task, and the count of all tasks
    claimed: np.ndarray  # a flag for each task
    shared: np.ndarray
    own: np.ndarray
    thread: int
    threads: int


def run_phases(work: Callable[[Phases], int], tasks: np.ndarray, threads: int) -> None:
    """Call `work` on up to so many threads, until phase p has had its tasks[p] tasks, for every p.

    `work` runs a kernel that loops over `claim`.
    """
    firsts, counters = np.zeros(len(tasks) + 1, np.int64), aligned_zeros(np.int64, 1 + threads, CACHE_LINE // 8)
    claimed, shared = np.zeros(np.cumsum(tasks, out=firsts[1:])[-1], np.uint8), counters[-1]

    def take_part(thread: int, _stop: int) -> None:
        phases, status = Phases(firsts, claimed, shared, counters[thread], thread, threads), INTERRUPTIBLE
        try:
            while status != ALL_CLAIMED and shared[FINISHED] < len(claimed):
                if (status := work(phases)) == STALLED:
                    time.sleep(SLEEP_SECONDS)
        except BaseException:
            shared[STOP] = 1
            raise

    map_blocks(take_part, threads, 1)


@kernel(allocates=False, no_cpython_wrapper=True)
def claim(phases: Phases) -> tuple[int, int, int]:
    """A task's phase, its number there, and that phase's tasks; or else ALL_CLAIMED or STALLED as the phase.

    The thread's earlier tasks must have ended. Tasks of later phases see all that those wrote.
    """
    firsts, own, shared = phases.firsts, phases.own, np.int64(phases.shared.ctypes.data)
    while own[PHASE] < len(firsts) - 1 and not _load(shared + 8 * STOP):
        first, tasks = firsts[own[PHASE]], firsts[own[PHASE] + 1] - firsts[own[PHASE]]
        spins = 0
        while not own[TRIED] and _load(shared + 8 * FINISHED) < first:
            spins += 1
            if spins == SPINS:
                return STALLED, 0, 0
            _pause()
        start, stop = tasks * phases.thread // phases.threads, tasks * (phases.thread + 1) // phases.threads
        while own[TRIED] < tasks:
            task = start + own[TRIED] if start + own[TRIED] < stop else (stop - 1 - own[TRIED]) % tasks
            own[TRIED] += 1
            if not phases.claimed[first + task] and _set_first(np.int64(phases.claimed.ctypes.data) + first + task):
                own[UNREPORTED] += 1
                return own[PHASE], task, tasks
        if own[UNREPORTED]:
            _add(shared + 8 * FINISHED, own[UNREPORTED])
        own[PHASE], own[TRIED], own[UNREPORTED] = own[PHASE] + 1, 0, 0
    return ALL_CLAIMED, 0, 0


@intrinsic
def _load(_typing: Any, address: Any) -> Any:
    def generate(_context: Any, b: Any, _signature: Any, args: Any) -> Any:
        return b.load_atomic(b.inttoptr(args[0], I64.as_pointer()), "acquire", 8)

    return types.int64(types.int64), generate


@intrinsic
def _add(_typing: Any, address: Any, amount: Any) -> Any:
    def generate(_context: Any, b: Any, _signature: Any, args: Any) -> None:
        b.atomic_rmw("add", b.inttoptr(args[0], I64.as_pointer()), args[1], "acq_rel")

    return types.void(types.int64, types.int64), generate


@intrinsic
def _set_first(_typing: Any, address: Any) -> Any:
    """Set a byte, and say whether this thread was the first to do so."""

    def generate(_context: Any, b: Any, _signature: Any, args: Any) -> Any:
        return b.icmp_unsigned(
            "==", b.atomic_rmw("xchg", b.inttoptr(args[0], I8.as_pointer()), I8(1), "monotonic"), I8(0)
        )

    return types.boolean(types.int64), generate


@intrinsic
def _pause(_typing: Any) -> Any:
    """Leave the core to its other hardware thread for a moment."""

    def generate(_context: Any, b: Any, _signature: Any, _args: Any) -> None:
        if HAS_PAUSE:
            emit_call(b, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(), generate
