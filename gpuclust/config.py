"""The memory budget and the thread count."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from numbers import Integral
from pathlib import Path
from typing import Any

from gpuclust.errors import BudgetError, import_extra

# The rest is left to the caller, the interpreter and the page cache.
FRACTION_OF_FREE_MEMORY = 0.6
CGROUP = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")

_memory: ContextVar[int | None] = ContextVar("memory", default=None)
_threads: ContextVar[int | None] = ContextVar("threads", default=None)
_cluster: ContextVar[Any] = ContextVar("cluster", default=None)


@contextmanager
def config_context(
    memory: int | str | None = None, threads: int | None = None, scheduler: Any = None
) -> Iterator[None]:
    """Limit the working memory (bytes, or text such as "2GB") and the CPU threads of the calls inside.

    The budget covers what gpuclust allocates, not an array that the caller already holds. By default it
    is 60% of the free memory, and the threads are those of the CPU quota; both heed the limits of
    a container, Slurm or systemd.

    With `scheduler`, a Dask client or address, datasets on files are read and worked on by its workers.
    "gpus" starts a worker for each GPU of this machine, until the block ends.
    """
    if threads is not None and (not isinstance(threads, Integral) or threads < 1):
        raise ValueError(f"threads must be a whole number of at least 1, not {threads!r}.")
    budget = None if memory is None else parse_size(memory)
    with ExitStack() as stack:
        if scheduler == "gpus":
            scheduler = stack.enter_context(import_module("gpuclust.data.gpu_workers").gpu_workers())
        elif isinstance(scheduler, str):
            client = import_extra("distributed", "dask").Client(scheduler, set_as_default=False)
            stack.callback(client.close)
            scheduler = client
        for setting, value in ((_memory, budget), (_threads, threads), (_cluster, scheduler)):
            if value is not None:
                stack.callback(setting.reset, setting.set(value))
        yield


def parse_size(size: int | str) -> int:
    """Bytes in "500MB" (powers of 1000), "2GiB" (powers of 1024) or a plain number."""
    found = re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d+)?)\s*(?:([kmgt])(i?))?b?\s*", str(size).lower())
    if not found or float(found[1]) == 0:
        raise ValueError(f"memory must be a positive size such as '2GB' or '500MiB', not {size!r}.")
    power = " kmgt".index(found[2] or " ")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


def format_size(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} PB"


def chosen_memory() -> int | None:
    """The budget that the user set, if any."""
    return _memory.get()


def chosen_cluster() -> Any:
    """The Dask client that the user set, if any."""
    return _cluster.get()


def memory_budget() -> int:
    """Bytes of host memory that a job may allocate."""
    return _memory.get() or int(FRACTION_OF_FREE_MEMORY * _free_memory())


def require_memory(needed: float, job: str, instead: str, budget: int | None = None) -> None:
    """Refuse `job` before it allocates `needed` bytes beyond the budget (the host's, unless given)."""
    budget = memory_budget() if budget is None else budget
    if needed > budget:
        raise BudgetError(
            f"{job} needs {format_size(needed)}, over the memory budget of {format_size(budget)}; {instead}."
        )


def thread_count() -> int:
    return _threads.get() or _cpu_quota()


@cache
def _cpu_quota() -> int:
    import joblib

    quota = int(joblib.cpu_count())  # It heeds the affinity mask, and the topmost cgroup alone.
    for folder in _cgroups("cpu"):
        with suppress(OSError, ValueError):  # No such file, or "max".
            names = ["cpu.max"] if (folder / "cpu.max").exists() else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            runtime, period = (int(word) for name in names for word in (folder / name).read_text().split())
            if runtime > 0:
                quota = min(quota, -(-runtime // period))
    # Job schedulers, joblib and Dask tell their worker processes how many threads they own this way.
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    return min(quota, int(allowed)) if allowed.isdigit() and int(allowed) else quota


def _free_memory() -> int:
    import psutil

    free = int(psutil.virtual_memory().available)
    for ceiling, statistics, held in _memory_limits():
        # Cached file pages can be reclaimed, so they count as free.
        with suppress(OSError, ValueError, KeyError):
            used = dict(line.split() for line in statistics.read_text().splitlines())[held]
            free = min(free, max(ceiling - int(used), 0))
    return free


@cache
def _memory_limits() -> list[tuple[int, Path, str]]:
    """Each limit on this process, with the file and the entry that tell how much of it is used."""
    limits = []
    for folder in _cgroups("memory"):
        for name, held in (("memory.max", "anon"), ("memory.high", "anon"), ("memory.limit_in_bytes", "total_rss")):
            with suppress(OSError, ValueError):  # No such file, or "max".
                if (ceiling := int((folder / name).read_text())) < 2**62:  # Version 1 writes no limit as nearly 2^63.
                    limits.append((ceiling, folder / "memory.stat", held))
    return limits


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of all above it, whose limits apply too. Only Linux has any."""
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            # Version 2 has one tree and names no controller; version 1 has a tree for each.
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (CGROUP / (controllers and controller) / part for part in (own, *own.parents))
