"""The one thread pool, which runs `nogil` kernels over ranges of rows.

Numba's own `parallel=True` layers abort after a fork or under concurrent callers, so they are not used. Nor is
`concurrent.futures`: its bookkeeping holds the GIL for each thread of each call, and k-means makes hundreds of calls.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar

from gpuclust.config import thread_count

Result = TypeVar("Result")

# In rough CPU cycles. A task must outweigh waking a thread, and end soon enough for Ctrl-C to be prompt.
# Threads that start tasks meet at the GIL, so each gets further ones, to even out the load, only if they are longer.
MIN_TASK, SHARED_TASK, MAX_TASK = 300_000, 2_000_000, 100_000_000
TASKS_PER_THREAD = 8


class _Pool:
    """Threads that run whatever is put in their queue. They start when first needed, and are idle at exit."""

    def __init__(self) -> None:
        self.queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.started = 0

    def run(self, function: Callable[[], None], times: int) -> None:
        while self.started < times:
            self.started += 1
            threading.Thread(target=self._serve, name=f"gpuclust_{self.started}", daemon=True).start()
        for _ in range(times):
            self.queue.put(function)

    def _serve(self) -> None:
        while True:
            self.queue.get()()


class _Call:
    """One call of `map_blocks`, which any thread may join while it has blocks left."""

    def __init__(self, task: Callable[[int, int], Any], n: int, size: int) -> None:
        self.task, self.n, self.size = task, n, size
        self.pending = iter(range(0, n, size))
        self.results: list[Any] = [None] * -(-n // size)
        self.error: BaseException | None = None
        self.joined: list[threading.Lock] = []  # Each helper holds one while it works.

    def drain(self) -> None:
        _shared.local.busy = True
        try:
            for start in self.pending:
                if self.error is not None:
                    break
                self.results[start // self.size] = self.task(start, min(start + self.size, self.n))
        except BaseException as error:
            self.error = error if self.error is None else self.error
        finally:
            _shared.local.busy = False

    def help(self) -> None:
        # A helper is listed before it takes a block, so one that `wait` misses finds nothing left to do.
        with (working := threading.Lock()):
            self.joined.append(working)
            self.drain()

    def wait(self) -> None:
        for working in self.joined:
            working.acquire()


class _Shared:
    """State of the process, which a forked child must not inherit."""

    def __init__(self) -> None:
        # One for each thread count, so that concurrent callers together keep to it.
        self.pool = cache(lambda _threads: _Pool())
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
    call = _Call(task, n, size)
    try:
        _shared.pool(thread_count()).run(call.help, helpers)
        call.drain()
    except BaseException as error:  # Ctrl-C, or a thread that could not start
        call.error = error
    # Kernels hold bare addresses, so no task may outlive this call.
    call.wait()
    results, failure = call.results, call.error
    # Late helpers still hold the call, and must not keep the caller's arrays alive through it.
    del call.task, call.results
    if failure is not None:
        raise failure
    return results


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
