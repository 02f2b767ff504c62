"""The one thread pool, which runs `nogil` kernels over ranges of rows.

Numba's own `parallel=True` layers abort after a fork or under concurrent callers, so they are not used.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from gpuclust.config import thread_count

Result = TypeVar("Result")

# In rough CPU cycles. A task must outweigh waking a thread, and end soon enough for Ctrl-C to be prompt.
# Threads that start tasks meet at the GIL, so each gets further ones, to even out the load, only if they are longer.
MIN_TASK, SHARED_TASK, MAX_TASK = 300_000, 2_000_000, 100_000_000
TASKS_PER_THREAD = 8


class _Shared:
    """State of the process, which a forked child must not inherit."""

    def __init__(self) -> None:
        # One for each thread count. An executor loses track of its idle threads, and would grow to any ceiling.
        self.executor = cache(lambda threads: ThreadPoolExecutor(threads - 1, thread_name_prefix="gpuclust"))
        self.lock = threading.Lock()
        self.local = threading.local()
        self.blas_users = 0
        self.blas_limit: Any = None


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Shared.__init__(_shared))


def map_blocks(task: Callable[[int, int], Result], n: int, size: int) -> list[Result]:
    """task(start, stop) for consecutive blocks of `size` out of n, on all threads. Results come in order.

    Use it for reductions: with a `size` that depends on the data's shape alone, so does their rounding.
    """
    starts = range(0, n, size)
    helpers = min(thread_count(), len(starts)) - 1
    if helpers <= 0 or getattr(_shared.local, "busy", False):
        return [task(start, min(start + size, n)) for start in starts]
    results: dict[int, Result] = {}
    pending, failed = iter(starts), threading.Event()

    def drain() -> None:
        _shared.local.busy = True
        try:
            for start in pending:
                if failed.is_set():
                    return
                results[start] = task(start, min(start + size, n))
        except BaseException:
            failed.set()
            raise
        finally:
            _shared.local.busy = False

    futures = [_shared.executor(thread_count()).submit(drain) for _ in range(helpers)]
    try:
        drain()
    finally:
        # Kernels hold bare addresses, so no task may outlive this call.
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
    return [results[start] for start in starts]


def map_rows(task: Callable[[int, int], Result], n: int, cycles_per_row: float, align: int = 1) -> list[Result]:
    """`map_blocks` for independent rows, in blocks that suit the threads and are multiples of `align`."""
    total, threads = n * cycles_per_row, thread_count()
    each = min(max(int(total / (threads * SHARED_TASK)), 1), TASKS_PER_THREAD)
    tasks = max(min(each * threads, int(total / MIN_TASK)), int(total / MAX_TASK), 1)
    return map_blocks(task, n, align * max(1, -(-n // (tasks * align))))


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which must be loaded to be found.)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread, so that only the pool is parallel and bits do not depend on thread counts.

    The limit is the whole process's, so the first caller sets it and the last lifts it.
    """
    with _shared.lock:
        if not _shared.blas_users:
            _shared.blas_limit = _blas().limit(limits=1)
        _shared.blas_users += 1
    try:
        yield
    finally:
        with _shared.lock:
            _shared.blas_users -= 1
            if not _shared.blas_users:
                _shared.blas_limit.restore_original_limits()
