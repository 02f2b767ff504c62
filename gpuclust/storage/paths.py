"""Places in an object store, with the few methods of pathlib's Path that runs and checkpoints use."""

from __future__ import annotations

import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import fsspec

from gpuclust.errors import import_extra
from gpuclust.storage.read_ahead import RemoteFile

# In these, an object appears whole or not at all, and is seen at once by all readers.
OBJECT_STORES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss")
MAX_PARTS, MIN_PART_BYTES, PARTS_AT_ONCE = 10_000, 2**23, 4  # The first is S3's limit.


@dataclass(frozen=True)
class RemotePath:
    """An object, or the prefix of some. Its URL holds no secret, so it may be shown."""

    url: str
    system: Any = field(compare=False)
    before_change: Callable[[], None] = field(default=lambda: None, compare=False)  # It may forbid the change.

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> RemotePath:
        return replace(self, url=f"{self.url}/{name}")

    @property
    def name(self) -> str:
        return posixpath.basename(self.url)

    @property
    def parent(self) -> RemotePath:
        return replace(self, url=posixpath.dirname(self.url))

    @property
    def key(self) -> str:
        """The file system's own name for it."""
        return str(self.system._strip_protocol(self.url))

    def resolve(self) -> RemotePath:
        return self

    def exists(self) -> bool:
        return bool(self._info())

    def is_file(self) -> bool:
        return self._info().get("type") == "file"

    def is_dir(self) -> bool:
        return self._info().get("type") == "directory"

    def iterdir(self) -> list[RemotePath]:
        with self._trying("list"), suppress(FileNotFoundError):
            keys = [key.rstrip("/") for key in self.system.ls(self.key, detail=False)]
            return [self / posixpath.basename(key) for key in keys if key != self.key]
        return []

    def names_below(self) -> list[str]:
        """The paths from here to all objects below."""
        with self._trying("list"):
            keys = self.system.find(self.key)
        return [key[len(self.key) + 1 :] for key in keys if key != self.key and not key.endswith("/")]

    def read_bytes(self) -> bytes:
        with self._trying("read"):
            return bytes(self.system.cat_file(self.key))

    def download(self, path: Path) -> None:
        with self._trying("read"):
            size = self.system.size(self.key)
            with RemoteFile(self.system, self.key, size) as remote, path.open("wb") as file:
                shutil.copyfileobj(remote, file, MIN_PART_BYTES)

    def write_bytes(self, contents: bytes, only_if_new: bool = False) -> None:
        with self._changing("write to"):
            self.system.pipe_file(self.key, contents, mode="create" if only_if_new else "overwrite")

    def upload(self, path: Path) -> None:
        # By default s3fs holds ten parts of 50 MB.
        part_bytes = max(MIN_PART_BYTES, path.stat().st_size // MAX_PARTS + 1)
        options = {"chunksize": part_bytes, "max_concurrency": PARTS_AT_ONCE} if "s3" in self.system.protocol else {}
        with self._changing("write to"):
            self.system.put_file(str(path), self.key, **options)

    def copy_from(self, source: RemotePath) -> None:
        """The store makes the copy itself."""
        with self._changing("write to"):
            self.system.cp_file(source.key, self.key)

    def unlink(self) -> None:
        """Remove the object, if it is there."""
        with self._changing("remove"), suppress(FileNotFoundError):
            self.system.rm_file(self.key)

    def remove_below(self) -> None:
        # One by one, since s3fs's bulk removal does not report failures.
        for name in self.names_below():
            (self / name).unlink()

    def _info(self) -> dict[str, Any]:
        """fsspec's own `exists` and `isfile` answer False when the store cannot be reached."""
        with self._trying("read"), suppress(FileNotFoundError):
            return dict(self.system.info(self.key))
        return {}

    @contextmanager
    def _changing(self, verb: str) -> Iterator[None]:
        self.before_change()
        with self._trying(verb):
            yield

    @contextmanager
    def _trying(self, verb: str) -> Iterator[None]:
        self.system.invalidate_cache()
        try:
            yield
        except Exception as error:
            is_telling = isinstance(error, FileNotFoundError | FileExistsError | PermissionError)
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            cause = "it does not exist" if cause == self.key else cause.rstrip(".")
            raise (type(error) if is_telling else OSError)(f"Cannot {verb} {self}: {cause}.") from error


AnyPath: TypeAlias = Path | RemotePath
Location: TypeAlias = str | os.PathLike[str] | RemotePath


def as_path(location: Location) -> AnyPath:
    """A local path, or a URL in an object store. Nothing is sent yet."""
    if isinstance(location, RemotePath):
        return location
    text = os.fspath(location).removeprefix("file://")
    protocol, is_url, rest = text.partition("://")
    if not is_url:
        return Path(text).expanduser()
    if protocol not in OBJECT_STORES:
        raise ValueError(f"Runs, models and results must be on a disk or at s3://, gs:// or az://, not {protocol}://.")
    if "?" in rest or re.match(r"[^/]*:", rest) or not rest.strip("/"):
        raise ValueError(f"Give {protocol}://BUCKET/PATH, with any credentials in the environment and not in the URL.")
    if protocol.startswith("s3"):
        import_extra("s3fs", "s3")
    return RemotePath(f"{protocol}://{re.sub('/+', '/', rest).strip('/')}", fsspec.url_to_fs(text)[0])
