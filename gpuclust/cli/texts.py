"""The text of each row: a column of the input, a column of another table, or the lines of a file."""

import io
from collections.abc import Iterator
from itertools import islice
from typing import Any

import pyarrow as pa

from gpuclust.cli.ids import Ids, require_same_ids
from gpuclust.io.listing import list_files
from gpuclust.io.locations import File
from gpuclust.io.shards import Shards
from gpuclust.io.text import read_head
from gpuclust.io.write_tables import as_text

BLOCK_LINES = 2**13
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl", ".json", ".arrow", ".feather")


class Texts:
    """--text and --text-file, for all the rows of `shards`."""

    def __init__(self, shards: Shards, column: str | None, location: str | None) -> None:
        self.column = column
        self.file = None if location is None else _one_file(location)
        self._rows = shards.rows
        self._table: Shards | None = None
        if column is not None:
            self._table = shards if location is None else Shards(location)
            if self._table.first.names == [""]:
                raise ValueError(f"{self._table.name} has no named columns; give the texts with --text-file alone.")
            self._table.require_scalar(column)
        elif self.file and self.file.suffix in TABLE_SUFFIXES:
            raise ValueError(f"{self.file} is a table; name its column of texts with --text.")

    def require_aligned(self, ids: Ids) -> None:
        """Refuse a file without one text for each row, or a table that has the id column but not the same ids."""
        if self.file is None:
            return
        count = self._table.rows if self._table else sum(map(len, self.blocks()))
        if count != self._rows:
            raise ValueError(
                f"{self.file} has {count:,} {'rows' if self._table else 'lines'}, but there are {self._rows:,} "
                "labels; each row needs one text, in order."
            )
        if self._table and ids.name is not None and ids.name in self._table.columns:
            require_same_ids(self._table.values(ids.name), pa.chunked_array(ids.blocks()), self._table.locate)

    def blocks(self) -> Iterator[pa.Array]:
        if self._table and self.column is not None:
            return map(as_text, self._table.values(self.column))
        assert self.file is not None
        return _line_blocks(self.file)

    def require_unchanged(self) -> None:
        if self.file and self.file.has_changed():
            raise ValueError(f"{self.file} has changed since it was opened; run again.")

    def record(self) -> dict[str, Any]:
        file = self.file
        return {"column": self.column, "file": file and file.url, "stamp": file and f"{file.size} {file.stamp}"}


def _one_file(location: str) -> File:
    listing = list_files(location, {})
    if listing.folder is not None:
        raise ValueError(f"--text-file takes one file, not the folder or glob {location}.")
    return listing.files[0]


def _line_blocks(file: File) -> Iterator[pa.Array]:
    encoding = read_head(file)[1]
    with file.open() as stream, io.TextIOWrapper(stream, encoding, errors="replace", newline="\n") as lines:
        while block := [line.rstrip("\r\n") for line in islice(lines, BLOCK_LINES)]:
            yield pa.array(block, pa.large_string())
