"""Local copies of what lies in an object store."""

import shutil
import tempfile
import weakref
from pathlib import Path

from gpuclust.storage.paths import AnyPath, RemotePath


class Mirror:
    """A private local `folder`, which lasts as long as this object, for copies of the objects below `remote`."""

    def __init__(self, remote: RemotePath) -> None:
        self.remote = remote
        self.folder = Path(tempfile.mkdtemp(prefix="gpuclust-"))
        self.close = weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        self._in_step: dict[Path, tuple[int, int]] = {}

    def fetch(self, name: str) -> Path:
        """The copy of one object, which is downloaded the first time."""
        path = self.folder / name
        if not path.resolve().is_relative_to(self.folder.resolve()):
            raise ValueError(f"{self.remote / name} is not a name that gpuclust writes.")
        if path not in self._in_step:
            path.parent.mkdir(parents=True, exist_ok=True)
            (self.remote / name).download(path)
            self._in_step[path] = _version(path)
        return path

    def send(self, path: Path) -> None:
        """Upload a file of the folder, unless the store has it as it is now."""
        if self._in_step.get(path) != (version := _version(path)):
            (self.remote / path.relative_to(self.folder).as_posix()).upload(path)
            self._in_step[path] = version


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns


class LocalCopies:
    """Files that a library must open by a local path, wherever they are."""

    def __init__(self) -> None:
        self._mirrors: dict[RemotePath, Mirror] = {}

    def of(self, path: AnyPath) -> Path:
        if isinstance(path, Path):
            return path
        if path.parent not in self._mirrors:
            self._mirrors[path.parent] = Mirror(path.parent)
        return self._mirrors[path.parent].fetch(path.name)
