"""Keeping the folder of results to one writer at a time, and to the files of one run.

A run writes to the hidden folder DRAFT inside OUT, so a failure or a full disk touches nothing. Renaming that folder
to READY is the moment of commitment. Then the earlier run's files are removed, run.json first, and only then are the
new ones moved in, run.json last. So OUT never holds files of two runs, and is whole whenever run.json is there.
If the process is killed in between, the next command on OUT finishes the move.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gpuclust.io.locations import RECORD, files_of_run

if sys.platform != "win32":
    import fcntl

DRAFT, READY, LOCK = ".gpuclust-draft", ".gpuclust-ready", ".gpuclust-lock"
REPLACED = ".replaced.json"
# Long enough for another command to add a file to the run, or to move its results into place.
PATIENCE_SECONDS = 3


def local_path(location: str | os.PathLike[str], what: str) -> Path:
    if "://" in str(location):
        raise ValueError(f"{what} must be on a local disk, not at {location}; copy it from one to the other.")
    return Path(location).expanduser()


def read_record(folder: Path) -> dict[str, Any]:
    """The run.json of the run in `folder`; empty if there is none of ours."""
    text = (folder / RECORD).read_bytes() if (folder / RECORD).is_file() else b""
    return dict(json.loads(text)) if files_of_run(text) else {}


def run_files(folder: Path, record: dict[str, Any]) -> list[Path]:
    """The files of the run that `record` describes, run.json first."""
    return [folder / Path(name).name for name in (RECORD, *record["outputs"])] if record else []


@contextmanager
def locked(folder: Path, wait_seconds: float = 0) -> Iterator[None]:
    """Be the only writer of `folder`. The system releases the lock if the process dies, so none is ever stale."""
    path, deadline = folder / LOCK, time.monotonic() + wait_seconds
    while (descriptor := _try_to_lock(path)) is None:
        if time.monotonic() >= deadline:
            raise ValueError(f"Another run is writing to {folder}; wait for it to end, or use another folder.")
        time.sleep(0.05)
    try:
        _finish_publishing(folder)
        try:
            yield
        finally:
            _finish_publishing(folder)
    finally:
        if sys.platform != "win32":
            path.unlink(missing_ok=True)
        os.close(descriptor)


def _try_to_lock(path: Path) -> int | None:
    if sys.platform == "win32":
        with suppress(FileExistsError):  # Windows removes a temporary file when it is closed.
            return os.open(path, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
        return None
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o666)
    with suppress(BlockingIOError, FileNotFoundError):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            pass  # The file system has no locks, as on some mounts of Lustre.
        # The last holder may have removed the file since it was opened here.
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            return descriptor
    os.close(descriptor)
    return None


def _finish_publishing(folder: Path) -> None:
    """Move a committed run into place, if there is one. Each step can be repeated after a kill."""
    ready = folder / READY
    if not ready.is_dir():
        return
    if (ready / REPLACED).exists():
        for name in json.loads((ready / REPLACED).read_bytes()):
            (folder / Path(name).name).unlink(missing_ok=True)
        (ready / REPLACED).unlink()
    for path in sorted(ready.iterdir(), key=lambda path: path.name == RECORD):
        path.replace(folder / path.name)
    ready.rmdir()
