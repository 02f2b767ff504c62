"""Fits that survive the death of their process.

A resumed fit runs again from its start, and must make the same choices. Whatever could differ between two runs
(a fresh seed, the free memory) goes through `remembered`, whatever must not goes through `require_same`, and
each `resumable` loop then jumps to its last saved state.
"""

import json
import shutil
import time
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from fnmatch import fnmatch
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import gpuclust
from gpuclust.atomic import atomic_write
from gpuclust.backend.arrays import on_gpu, to_host
from gpuclust.backend.protocol import Backend
from gpuclust.storage.mirror import Mirror
from gpuclust.storage.paths import Location, RemotePath, as_path

FACTS_FILE, LOOP_FILES, SCRATCH_FOLDERS = "checkpoint.json", "checkpoint-{}.npz", "checkpoint-{}.scratch"
# Saves are spaced so that they take at most this fraction of the time.
SAVING_FRACTION = 0.05


class LoopState(SimpleNamespace):
    """All that a loop carries from one iteration to the next: arrays and plain numbers, as attributes."""

    done = False  # The loop's body sets this to end the loop.
    iterations = 0  # Those that have ended.


class _Checkpoint:
    def __init__(self, folder: Path, resume: bool, seconds: float) -> None:
        self.folder, self.seconds, self.due = folder, seconds, time.monotonic() + seconds
        self.location: Path | RemotePath = folder  # as the user knows it
        self.owns_folder = resume and (folder / FACTS_FILE).exists()
        self.facts: dict[str, Any] = {}
        self.uses: Counter[str] = Counter()
        self.looping = False
        if self.owns_folder:
            with self.reading():
                self.facts = dict(json.loads((folder / FACTS_FILE).read_bytes()))

    def key(self, name: str) -> str:
        self.uses[name] += 1
        return f"{name}-{self.uses[name]}"

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(
                f"The checkpoint in {self.location} is damaged ({error}); run without resuming."
            ) from error

    def claim_folder(self) -> None:
        """Clear away the checkpoint of an earlier run, unless this run resumes it."""
        if not self.owns_folder:
            self.remove()
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.owns_folder = True

    def save(self, path: Path, state: LoopState) -> None:
        started = time.monotonic()
        self.claim_folder()
        self.write(path, state)
        self.due = time.monotonic() + (
            self.seconds and max(self.seconds, (time.monotonic() - started) / SAVING_FRACTION)
        )

    def write(self, path: Path, state: LoopState) -> None:
        with atomic_write(self.folder / FACTS_FILE) as file:
            file.write(json.dumps(self.facts).encode())
        with atomic_write(path) as file:
            np.savez(file, **dict(_tagged(name, value) for name, value in vars(state).items()))

    def restore(self, path: Path, state: LoopState, backend: Backend) -> None:
        readers: dict[str, Callable[[Any], Any]] = {
            "device": backend.asarray,
            "host": np.asarray,
            "json": lambda text: json.loads(text.item()),
        }
        with self.reading(), np.load(path) as saved:
            for key in saved:
                kind, name = key.split(".", 1)
                setattr(state, name, readers[kind](saved[key]))

    def remove(self) -> None:
        for pattern in (FACTS_FILE, LOOP_FILES.format("*"), ".checkpoint*.tmp"):
            for path in self.folder.glob(pattern):
                path.unlink()
        for path in self.folder.glob(SCRATCH_FOLDERS.format("*")):
            shutil.rmtree(path)
        with suppress(OSError):
            self.folder.rmdir()


class _RemoteCheckpoint(_Checkpoint):
    """One in an object store, which is worked on in a local copy."""

    def __init__(self, location: RemotePath, resume: bool, seconds: float) -> None:
        self.mirror = Mirror(location)
        if resume:
            for name in self._stored():
                self.mirror.fetch(name)
        super().__init__(self.mirror.folder, resume, seconds)
        self.location = location

    def write(self, path: Path, state: LoopState) -> None:
        super().write(path, state)
        # The state comes last, so the store never has one that counts on files which have not arrived.
        scratch = filter(Path.is_file, self.folder.glob(f"{SCRATCH_FOLDERS.format('*')}/**/*"))
        for file in (*scratch, self.folder / FACTS_FILE, path):
            self.mirror.send(file)

    def remove(self) -> None:
        # The facts go first, and without them nothing is resumed.
        for name in sorted(self._stored(), key=lambda name: name != FACTS_FILE):
            (self.mirror.remote / name).unlink()
        super().remove()

    def _stored(self) -> list[str]:
        patterns = (FACTS_FILE, LOOP_FILES.format("*"), f"{SCRATCH_FOLDERS.format('*')}/*")
        return [name for name in self.mirror.remote.names_below() if any(fnmatch(name, each) for each in patterns)]


def _tagged(name: str, value: Any) -> tuple[str, Any]:
    if on_gpu(value) or isinstance(value, np.ndarray):
        return f"{'device' if on_gpu(value) else 'host'}.{name}", to_host(value)
    return f"json.{name}", np.array(json.dumps(value, default=np.generic.item))


_current: ContextVar[_Checkpoint | None] = ContextVar("checkpoint", default=None)


def _outside_loops() -> _Checkpoint | None:
    """The checkpoint in force. What happens inside a loop is not replayed, so it is not recorded."""
    checkpoint = _current.get()
    return None if checkpoint is None or checkpoint.looping else checkpoint


@contextmanager
def checkpointing(folder: Location, *, resume: bool = True, seconds: float = 10) -> Iterator[None]:
    """Save the progress of the fits inside to `folder` every `seconds`, and remove it when the block succeeds.

    With `resume`, a fit goes on from the checkpoint that it finds there, and ends with the result of an unbroken
    run. A checkpoint of other input or parameters is refused. Without `resume`, it is replaced.
    `folder` may be in an object store, such as s3://bucket/job.
    """
    path = as_path(folder)
    checkpoint = (
        _Checkpoint(path, resume, seconds) if isinstance(path, Path) else _RemoteCheckpoint(path, resume, seconds)
    )
    token = _current.set(checkpoint)
    try:
        require_same("version", lambda: {"gpuclust's version": gpuclust.__version__})
        yield
    finally:
        _current.reset(token)
    checkpoint.remove()


def detached_context() -> Context:
    """A copy of the caller's settings with no checkpoint, for short work whose order is not fixed."""
    context = copy_context()
    context.run(_current.set, None)
    return context


def remembered(name: str, value: Any) -> Any:
    """`value`, which is plain JSON, or what it was at this point of the run that is being resumed."""
    checkpoint = _outside_loops()
    return value if checkpoint is None else checkpoint.facts.setdefault(checkpoint.key(name), value)


def require_same(name: str, describe: Callable[[], dict[str, str]]) -> None:
    """Refuse to resume if any entry of `describe()` has changed. It is called only under a checkpoint."""
    if checkpoint := _outside_loops():
        now = describe()
        before = remembered(name, now)
        if changed := sorted(key for key in now.keys() | before.keys() if now.get(key) != before.get(key)):
            raise ValueError(
                f"Cannot resume from {checkpoint.location}, as these have changed: {', '.join(changed)}; "
                "restore them, or run without resuming."
            )


def scratch_folder(name: str) -> Path | None:
    """A folder for the large files of a loop that is about to start, which lasts as long as the checkpoint, if any."""
    if (checkpoint := _outside_loops()) is None:
        return None
    checkpoint.claim_folder()
    path = checkpoint.folder / SCRATCH_FOLDERS.format(checkpoint.key(name))
    path.mkdir(exist_ok=True)
    return path


def resumable(state: LoopState, limit: int, backend: Backend) -> Iterator[int]:
    """Yield iteration numbers until `limit` or `state.done`, saving and restoring `state` under a checkpoint.

    Nothing but `state` may pass from one iteration to the next: derive random numbers from the iteration's
    number, and end the loop with `state.done` rather than `break`.
    """
    if checkpoint := _outside_loops():
        path = checkpoint.folder / LOOP_FILES.format(checkpoint.key("loop"))
        if checkpoint.owns_folder and path.exists():
            checkpoint.restore(path, state, backend)
        checkpoint.looping = True
    try:
        while state.iterations < limit and not state.done:
            yield state.iterations
            state.iterations += 1
            if checkpoint:
                ended = state.done or state.iterations == limit
                if time.monotonic() >= checkpoint.due or (ended and checkpoint.owns_folder):
                    checkpoint.save(path, state)
    finally:
        if checkpoint:
            checkpoint.looping = False
