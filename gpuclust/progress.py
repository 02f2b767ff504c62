"""Progress on standard error, and the time spent on compiling."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

# Where standard error is not a terminal, a line is written this often in place of a bar.
SECONDS_BETWEEN_LINES = 30.0


class CompileClock:
    """A context around any compiling. Blocks that nest or overlap are counted once."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._lock = threading.Lock()
        self._depth = 0
        self._started = 0.0
        self._verbose = 0
        self._announced = False

    def __enter__(self) -> None:
        with self._lock:
            if self._verbose and not self._announced:
                self._announced = True
                print("Compiling kernels on their first use; later runs load them from a cache.", file=sys.stderr)
            if not self._depth:
                self._started = time.perf_counter()
            self._depth += 1

    def __exit__(self, *_error: object) -> None:
        with self._lock:
            self._depth -= 1
            if not self._depth:
                self.seconds += time.perf_counter() - self._started

    @contextmanager
    def announced(self, shown: bool | int = True) -> Iterator[None]:
        """If anything is compiled inside, in any thread, say so. It is said once in a process."""
        with self._lock:
            self._verbose += bool(shown)
        try:
            yield
        finally:
            with self._lock:
                self._verbose -= bool(shown)


COMPILING = CompileClock()


@contextmanager
def progress_bar(description: str, total: float | None, shown: bool | int) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances a bar by its argument. `total` is None where it is not known."""
    if not shown:
        yield lambda _amount: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with COMPILING.announced(), Progress(console=console, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)
        (state,) = bar.tasks
        finished = threading.Event()

        def write_lines() -> None:
            while not finished.wait(SECONDS_BETWEEN_LINES):
                done = f"{state.percentage:.0f}%" if total else "running"
                print(f"{description}: {done} after {timedelta(seconds=round(state.elapsed or 0))}", file=sys.stderr)

        if not console.is_interactive:
            threading.Thread(target=write_lines, daemon=True).start()
        try:
            yield lambda amount: bar.advance(task, amount)
        finally:
            finished.set()
        bar.update(task, total=1, completed=1)
