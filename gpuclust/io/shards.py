"""All the files of one input, as one table."""

from __future__ import annotations

import hashlib
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import chain
from typing import Any

import pyarrow as pa

from gpuclust.errors import RowError
from gpuclust.io.formats import open_shard
from gpuclust.io.locations import File, FileError
from gpuclust.io.manifests import require_no_stale_files
from gpuclust.io.options import ReadOptions
from gpuclust.io.shard import Column, Kind, Shard
from gpuclust.io.side_files import Found, find_shards, missing_shard
from gpuclust.io.urls import redact
from gpuclust.storage.read_ahead import chain_ahead, files_ahead, remote_map

Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

NAMES_SHOWN = 20
ID_NAMES = ("id", "_id", "ids")  # in any case, best first


class Shards:
    """The files at `source`, opened. Those without rows are kept in `all`, but not in `filled`."""

    def __init__(
        self, source: Source, storage_options: Mapping[str, Any] | None = None, options: ReadOptions | None = None
    ) -> None:
        locations = [os.fspath(item) for item in ([source] if isinstance(source, str | os.PathLike) else source)]
        if not locations or not all(locations):
            raise ValueError("The input is empty; give a file, a folder, a glob or a URL.")
        self.name = redact(locations[0]) + (f" (and {len(locations) - 1} more)" if len(locations) > 1 else "")
        self.options = options or ReadOptions()
        self.passed_over: dict[str, str] = {}  # the reason for each path
        self.folders: list[str] = []  # those that are read whole
        self._searched: set[str] = set()
        self._redacted: set[str] = set()
        found: Found = []
        for location in locations:
            files, passed_over, folder = find_shards(location, storage_options or {}, self.options)
            found += files
            self.folders += [folder] if folder else []
            self.passed_over |= passed_over
            if redact(location) != location:
                self._redacted.update(file.url for file, _ in files)
        if len(locations) > 1 and all(file.local_path for file, _ in found):
            require_no_stale_files([file for file, _ in found])
        if len(locations) > 1 and (missing := missing_shard(found)):  # A shell may have expanded a glob.
            warnings.warn(f"The files that were named lack {missing}.", stacklevel=3)
        self.all: list[Shard] = _for_each(lambda item: open_shard(item[0], item[1], self.options), found, found[0][0])
        self.filled = [shard for shard in self.all if shard.rows]
        if not self.filled:
            raise FileError(f"{self.name} is empty: it has no rows.")
        self.first = self.filled[0]
        self.columns = dict.fromkeys(self.first.names)  # an ordered set
        self.has_names = self.first.has_names
        self._types: dict[str, set[pa.DataType]] = {}

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.filled)

    def column(self, name: str) -> Column:
        """The column as the first file that has values in it has it."""
        if name not in self.columns:
            self.require([name], [self.first])
        self.look_further([name])
        return self.first.column(name)

    def look_further(self, names: Sequence[str]) -> None:
        """Judge those of these columns whose first rows are empty by their first values, in whichever file."""
        empty = [name for name in names if name not in self._searched and self.first.describe(name).kind is Kind.EMPTY]
        self._searched.update(empty)
        for shard in self.filled:
            if not empty:
                return
            present = [name for name in empty if name in shard.names]
            shard.look_further(present)
            for name in present:
                self.first.expect(name, shard.column(name))
            empty = [name for name in empty if self.first.column(name).kind is Kind.EMPTY]

    def default_id(self, taken: Collection[str] = ()) -> str | None:
        """The column that holds the ids if the user names none. It is none of those `taken` for another use."""
        names = [name for wanted in ID_NAMES for name in sorted(self.columns, reverse=True) if name.lower() == wanted]
        for name in filter(None, [self.first.id_name, *names]):
            # An array of another length, or of pickled objects, is not a column that we can read.
            with suppress(FileError):
                if name not in taken and self.column(name).kind in (Kind.NUMBER, Kind.OTHER):
                    self.value_type(name)
                    return name
        return None

    def require(self, names: Sequence[str], shards: Sequence[Shard] | None = None) -> None:
        """Check that every file has these columns."""
        for shard in shards or self.filled:
            present = set(shard.names)
            for name in names:
                if name not in present:
                    has = f"its columns are {listing(shard.names)}"
                    has = "it is one matrix, without named columns" if shard.names == [""] else has
                    raise FileError(f"{shard.file} has no column {name!r}; {has}.")

    def require_scalar(self, name: str) -> None:
        self.require([name])
        if self.column(name).kind is Kind.VECTOR:
            raise FileError(
                f"Column {name!r} of {self.first.file} holds vectors, but one value for each row is needed."
            )

    def focus(self, names: Sequence[str]) -> None:
        self.require(names)
        for shard in self.filled:
            shard.focus(names[0])

    def value_type(self, name: str) -> pa.DataType:
        """The type of `values`: the files' own, or if they differ the widest integer or text, which lose nothing."""
        self.require([name])
        if name not in self._types:
            self._types[name] = {shard.value_type(name) for shard in self.filled} - {pa.null()}
        types = self._types[name]
        if len(types) == 1 and pa.string() not in types:
            return next(iter(types))
        fits_int64 = types and all(pa.types.is_integer(kind) and kind != pa.uint64() for kind in types)
        return pa.int64() if fits_int64 else pa.large_string()

    def values(self, name: str) -> Iterator[pa.Array]:
        """One column of all files, exactly as it is stored, in pieces of one type."""
        common = self.value_type(name)
        return (piece.cast(common) for piece in self.in_turn(shard.values(name) for shard in self.filled))

    def in_turn(self, parts: Iterable[Iterator[Any]]) -> Iterator[Any]:
        """The items of each file's iterator in turn. Remote files are started while those before them are read."""
        if self.first.file.local_path:
            return chain.from_iterable(parts)
        return chain_ahead(parts, files_ahead(max(shard.file.size for shard in self.filled)))

    def locate(self, error: RowError) -> RowError:
        if is_located(error):
            return error
        row = error.row
        for shard in self.filled:
            if row < shard.rows:
                return RowError(row, error.cause, str(shard.file))
            row -= shard.rows
        return error

    def fingerprint(self) -> str:
        """Changes if a file is added, removed, renamed or written to, but not if their folder is moved."""
        marks = [(shard.file.name, shard.file.size, shard.file.stamp) for shard in self.all]
        return hashlib.sha256(repr(marks).encode()).hexdigest()

    def require_unchanged(self) -> None:
        """Check that no file has been written to, replaced or removed since it was opened."""
        files = [shard.file for shard in self.all]
        for file, has_changed in zip(files, _for_each(File.has_changed, files, files[0]), strict=True):
            if has_changed:
                raise FileError(
                    f"{file} has changed since it was opened, so its rows and ids may not match; run again."
                )

    def record(self) -> dict[str, Any]:
        """What was read and how, as JSON takes it. The files' paths and the options open the same rows again."""
        files = []
        for shard in self.all:
            entry = {"path": shard.file.url, "bytes": shard.file.size, "rows": shard.rows, "format": shard.format}
            if shard.dialect:
                entry["dialect"] = shard.dialect
            if shard.file.url in self._redacted:
                entry["redacted"] = True
            files.append(entry)
        return {
            "files": files,
            "folders": self.folders,
            "passed_over": [{"path": path, "reason": reason} for path, reason in self.passed_over.items()],
            "options": asdict(self.options),
            "rows": self.rows,
            "fingerprint": self.fingerprint(),
        }


def is_located(error: RowError) -> bool:
    """Whether the error names its source, as those that readers raise do, and so counts rows from there."""
    return error.source != RowError(0, "").source


def listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:NAMES_SHOWN])) + more


def _for_each(function: Callable[[Any], Any], items: Sequence[Any], example: File) -> list[Any]:
    """Several at a time if the files are remote, as the time then goes in waiting."""
    return list(map(function, items)) if example.local_path else remote_map(function, items)
