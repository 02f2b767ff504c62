"""One file, local or remote: its name, its bytes, and whether it is still what it was."""

from __future__ import annotations

import bz2
import gzip
import json
import lzma
import os
import posixpath
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from gpuclust.errors import RowError
from gpuclust.io.urls import describe_error, redact
from gpuclust.storage.read_ahead import RemoteFile
from gpuclust.storage.retries import with_retries

RECORD = "run.json"
READY = ".gpuclust-ready"  # It is in a folder while results are being moved into place there.
DECOMPRESSORS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file: pa.CompressedInputStream(file, "zstd"),
    ".lz4": lambda file: pa.CompressedInputStream(file, "lz4"),
    ".zip": lambda file: _only_member(zipfile.ZipFile(file)),
}
# What file systems call the mark that changes with a file's contents, best first.
STAMPS = ("ETag", "etag", "md5Hash", "mtime", "LastModified", "last_modified", "Last-Modified", "created")


class FileError(ValueError):
    """A file cannot be used. The message names it."""


class File(NamedTuple):
    system: Any  # an fsspec file system, which pickles as its settings
    path: str  # It may hold a secret: show or store `url` instead.
    size: int
    stamp: str
    identity: tuple[int, ...] = ()  # inode and ctime, which tell of a replacement that keeps the size and the mtime

    @classmethod
    def at(cls, system: Any, path: str, info: dict[str, Any] | None = None) -> File:
        """The file as it is now, or as a listing's `info` has it."""
        if isinstance(system, LocalFileSystem):
            status = os.stat(path)  # Unlike fsspec, it follows links and has nanoseconds.
            return cls(system, path, status.st_size, str(status.st_mtime_ns), (status.st_ino, status.st_ctime_ns))
        info = info or with_retries(system, lambda: system.info(path))
        if info.get("size") is None:
            raise FileError(f"The server does not tell the size of {redact(path)}; download the file first.")
        return cls(system, path, info["size"], next((str(info[key]) for key in STAMPS if info.get(key)), ""))

    @property
    def local_path(self) -> str | None:
        return self.path if isinstance(self.system, LocalFileSystem) else None

    @property
    def url(self) -> str:
        """The path or the URL, without any secret."""
        return self.local_path or redact(self.system.unstrip_protocol(self.path))

    @property
    def name(self) -> str:
        return posixpath.basename(self.url)

    @property
    def compression(self) -> str:
        return self._suffixes()[1]

    @property
    def suffix(self) -> str:
        """The suffix that tells the format, in lower case."""
        return self._suffixes()[0]

    def _suffixes(self) -> tuple[str, str]:
        stem, last = posixpath.splitext(self.name.lower())
        return (posixpath.splitext(stem)[1], last) if last in DECOMPRESSORS else (last, "")

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The decompressed bytes, under `naming_errors`."""
        with self.naming_errors(), self._open_raw() as file:
            if not self.compression:
                yield file
                return
            with DECOMPRESSORS[self.compression](file) as plain:
                yield plain

    def _open_raw(self) -> Any:
        if self.local_path:
            return open(self.path, "rb")
        return RemoteFile(self.system, self.path, self.size) if self.system.async_impl else self.system.open(self.path)

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Whatever a library raises inside the block becomes a sentence about this file."""
        try:
            yield
        except (FileError, RowError, ImportError):
            raise
        except (FileNotFoundError, PermissionError, ConnectionError) as error:
            if self.local_path:
                raise
            raise type(error)(f"Cannot read {self}: {describe_error(error, self.path)}.") from None
        except Exception as error:
            message = f"{self} cannot be read; it may be damaged or cut short ({describe_error(error, self.path)})."
            # A traceback would print the cause, which may quote the whole URL.
            raise FileError(message) from (error if self.local_path else None)

    def has_changed(self) -> bool:
        self.system.invalidate_cache(self.path)
        try:
            now = File.at(self.system, self.path)
        except OSError as error:
            if self.url.startswith(("http://", "https://")):
                return False  # A signature may have expired during a long fit, which says nothing about the file.
            if self.local_path or isinstance(error, FileNotFoundError):
                return True
            raise OSError(f"Cannot check that {self} is unchanged: {describe_error(error, self.path)}.") from None
        return (now.size, now.stamp, now.identity) != (self.size, self.stamp, self.identity)

    def __str__(self) -> str:
        return self.url.removeprefix(os.getcwd() + os.sep)

    def __repr__(self) -> str:
        return f"<File {self}>"


def _only_member(archive: zipfile.ZipFile) -> Any:
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(names) != 1:
        raise ValueError(f"a zip archive must hold one file, not {len(names)}")
    return archive.open(names[0])


def natural_key(path: str) -> list[Any]:
    """Sorts part_2 before part_10."""
    return [int(piece) if place % 2 else piece for place, piece in enumerate(re.split(r"([0-9]+)", path))]


def files_of_run(record: bytes) -> list[str]:
    """The names of the files that a run wrote, run.json first, from its run.json; none if that is not one of ours."""
    try:
        entries = json.loads(record)
        return [RECORD, *map(posixpath.basename, entries["outputs"])] if entries["program"] == "gpuclust" else []
    except (ValueError, LookupError, TypeError):
        return []
