"""Replacing a file so that a reader sees the old contents or the new, never a part, and no new reader is let in."""

import os
import shutil
import stat
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str], siblings: Sequence[Path] = ()) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once the block has ended and the bytes are on disk."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            keep_access(draft, target, siblings)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def keep_access(draft: Path, target: Path, siblings: Sequence[Path] = ()) -> None:
    """Give `draft` the mode, group and access list of the `target` that it will replace.

    If there is no target, the draft is made as private as the most private of the `siblings` that it will join.
    """
    if sys.platform == "win32":  # There, a file inherits its access from its folder.
        return
    old = target if target.exists() else min([*filter(Path.exists, siblings), draft], key=_openness)
    if old == draft:
        return
    status = old.stat()
    for owner in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):  # Only root may give a file away, and only a member may give it to a group.
            os.chown(draft, *owner)
    with suppress(PermissionError):  # Some file systems, such as FAT, have no modes.
        shutil.copystat(old, draft)
        os.utime(draft)
        if draft.stat().st_gid != status.st_gid:
            draft.chmod(status.st_mode & ~stat.S_IRWXG)


def _openness(path: Path) -> tuple[int, int]:
    mode = path.stat().st_mode
    return mode & stat.S_IRWXO, mode & stat.S_IRWXG
