"""Keeping the folder of results to one writer at a time, and to the files of one run.

A run writes to the hidden folder DRAFT inside OUT, so a failure or a full disk touches nothing. Renaming that folder
to READY is the moment of commitment. Then the earlier run's files are removed, run.json first, and only then are the
new ones moved in, run.json last. So OUT never holds files of two runs, and is whole whenever run.json is there.
If the process is killed in between, the next command on OUT finishes the move.

An object store cannot rename. There the moment of commitment is the writing of the object READY, which lists the
draft's files, and the move is a copy. The draft stays until READY has gone, so the move can always start again.
"""

import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuclust.atomic import atomic_write
from gpuclust.io.locations import READY, RECORD, files_of_run
from gpuclust.storage.lease import Lease
from gpuclust.storage.paths import AnyPath, RemotePath
from gpuclust.storage.read_ahead import remote_map

if sys.platform != "win32":
    import fcntl

DRAFT, LOCK = ".gpuclust-draft", ".gpuclust-lock"
SUCCESS = "_SUCCESS"  # It does for a folder of exported shards what run.json does for a run.
MARKERS = (RECORD, SUCCESS)
REPLACED = ".replaced.json"
# Long enough for another command to add a file to the run, or to move its results into place.
PATIENCE_SECONDS = 3


def read_record(folder: AnyPath) -> dict[str, Any]:
    """The run.json of the run in `folder`; empty if there is none of ours."""
    text = (folder / RECORD).read_bytes() if (folder / RECORD).is_file() else b""
    return dict(json.loads(text)) if files_of_run(text) else {}


def run_files(record: dict[str, Any]) -> list[str]:
    """The names of the files of the run that `record` describes, run.json first."""
    return [Path(name).name for name in (RECORD, *record["outputs"])] if record else []


def taken_names(folder: AnyPath, names: Iterable[str]) -> list[str]:
    """Those of `names` that something in `folder` has."""
    if isinstance(folder, Path):
        return [name for name in names if os.path.lexists(folder / name)]
    present = {path.name for path in folder.iterdir()}
    return [name for name in names if name in present]


def identity(path: str | AnyPath) -> object:
    """What is the same for all names of one file. None if there is no such local file."""
    if "://" in str(path):
        return str(path).partition("://")[2]
    with suppress(OSError):
        status = os.stat(str(path))
        return status.st_dev, status.st_ino
    return None


def replace_file(path: AnyPath, contents: bytes, siblings: Iterable[str] = ()) -> None:
    """Write a file atomically. A new one is as private as the most private of the `siblings` in its folder."""
    if isinstance(path, RemotePath):
        path.write_bytes(contents)
        return
    with atomic_write(path, [path.parent / name for name in siblings]) as file:
        file.write(contents)


def locked(folder: AnyPath, wait_seconds: float = 0) -> AbstractContextManager[Lease | None]:
    """Be the only writer of `folder`, and complete any move that was interrupted there."""
    return _locked(folder, wait_seconds) if isinstance(folder, Path) else _leased(folder, wait_seconds)


@contextmanager
def _leased(folder: RemotePath, wait_seconds: float) -> Iterator[Lease]:
    with Lease(folder / LOCK, wait_seconds) as lease:
        if (folder / READY).is_file():
            finish_remote_move(replace(folder, before_change=lease.require_held))
        yield lease


def finish_remote_move(folder: RemotePath) -> None:
    plan = json.loads((folder / READY).read_bytes())
    draft = folder / DRAFT / Path(plan["draft"]).name
    old, new = ([Path(name).name for name in plan[key]] for key in ("replaced", "names"))
    markers = [name for name in new if name in MARKERS]
    for names in (markers, old):
        remote_map(RemotePath.unlink, [folder / name for name in names])
    for names in ([name for name in new if name not in markers], markers):
        remote_map(lambda name: (folder / name).copy_from(draft / name), names)
    (folder / READY).unlink()
    remote_map(RemotePath.unlink, [draft / name for name in new])


@contextmanager
def _locked(folder: Path, wait_seconds: float) -> Iterator[None]:
    """The system releases the lock if the process dies, so none is ever stale."""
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
    for path in sorted(ready.iterdir(), key=lambda path: path.name in MARKERS):
        path.replace(folder / path.name)
    ready.rmdir()
