"""Files that are written out of sight, and then appear in their folder together. folder.py has the protocol."""

import errno
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from gpuclust.atomic import keep_access
from gpuclust.cli.folder import DRAFT, REPLACED, finish_remote_move, locked
from gpuclust.io.locations import READY
from gpuclust.storage.lease import Lease
from gpuclust.storage.mirror import Mirror
from gpuclust.storage.paths import AnyPath, RemotePath

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class LocalDraft:
    """Write each file in `workspace`, `store` it, and then `commit` them all."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        if folder.exists() and not folder.is_dir():
            raise ValueError(f"{folder} is a file, but the output is a folder.")
        self.folder, self.workspace = folder, folder / DRAFT
        if not folder.exists():
            stack.callback(self._remove_folder_if_empty)
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(f"Cannot write to {folder}: permission denied.")
        stack.enter_context(locked(folder))
        for abandoned in folder.glob(f"{DRAFT}*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        self.workspace.mkdir(mode=0o700)
        stack.callback(shutil.rmtree, self.workspace, ignore_errors=True)

    def store(self, name: str, replaced: Sequence[str]) -> None:
        """Make a finished file durable, and as private as the files that the draft will replace."""
        with (self.workspace / name).open("rb+") as file:
            keep_access(self.workspace / name, self.folder / name, [self.folder / old for old in replaced])
            os.fsync(file.fileno())

    def commit(self, replaced: Sequence[str]) -> None:
        """The files are moved into place when the lock is released."""
        with (self.workspace / REPLACED).open("w") as file:
            json.dump(list(replaced), file)
            file.flush()
            os.fsync(file.fileno())
        self.workspace.rename(self.folder / READY)

    def _remove_folder_if_empty(self) -> None:
        with suppress(OSError):
            self.folder.rmdir()


class RemoteDraft:
    """`LocalDraft` for an object store. A stored file takes no more room on this machine."""

    def __init__(self, folder: RemotePath, stack: ExitStack) -> None:
        if folder.is_file():
            raise ValueError(f"{folder} is a file, but the output is a folder.")
        lease = stack.enter_context(locked(folder))
        assert isinstance(lease, Lease)
        self._lease = lease
        self.folder = replace(folder, before_change=lease.require_held)
        (self.folder / DRAFT).remove_below()
        # A name of its own, so that a late upload of a run that has lost its lease cannot land among these files.
        self._mirror = Mirror(self.folder / DRAFT / uuid.uuid4().hex)
        self.workspace = self._mirror.folder
        self._names: list[str] = []
        self._is_committed = False
        stack.callback(self._discard)

    def store(self, name: str, replaced: Sequence[str]) -> None:
        self._mirror.send(self.workspace / name)
        (self.workspace / name).unlink()
        self._names.append(name)

    def commit(self, replaced: Sequence[str]) -> None:
        self._lease.require_held(ask=True)
        plan = {"draft": self._mirror.remote.name, "names": self._names, "replaced": list(replaced)}
        self._is_committed = True  # A request that seems to fail may have arrived.
        (self.folder / READY).write_bytes(json.dumps(plan).encode())
        finish_remote_move(self.folder)

    def _discard(self) -> None:
        self._mirror.close()
        if not self._is_committed:
            with suppress(OSError, ValueError):  # The next run clears it away.
                self._mirror.remote.remove_below()


@contextmanager
def drafting(folder: AnyPath) -> Iterator[LocalDraft | RemoteDraft]:
    """Be the only writer of `folder`. Whatever has not been committed by the end is thrown away."""
    with naming_full_disk(folder), ExitStack() as stack:
        yield LocalDraft(folder, stack) if isinstance(folder, Path) else RemoteDraft(folder, stack)


@contextmanager
def naming_full_disk(destination: AnyPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        place = destination if isinstance(destination, Path) else f"TMPDIR, on the way to {destination}"
        raise OSError(
            f"Cannot write to {place} ({os.strerror(error.errno)}); any earlier results there are whole."
        ) from error
