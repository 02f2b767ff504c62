"""What names each row of the input in the results: a column, or the row's number."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.config import memory_budget
from gpuclust.errors import RowError
from gpuclust.io.shards import Shards
from gpuclust.io.write_tables import as_text

BLOCK_ROWS = 2**18
BUDGET_PER_HELD_ID = 4096  # bytes; ids of 100 bytes then take under 3% of the budget
FILES_CHECKED = 4  # for ids that start again in each file


class Ids:
    """The ids of all rows, from the column `name`, or their numbers if it is None."""

    def __init__(self, shards: Shards, name: str | None) -> None:
        if name is not None:
            shards.require_scalar(name)
        self.shards, self.name = shards, name

    def blocks(self) -> Iterable[pa.Array]:
        if self.name is not None:
            return self._held or self.shards.values(self.name)
        rows = self.shards.rows
        return (pa.array(np.arange(start, min(start + BLOCK_ROWS, rows))) for start in range(0, rows, BLOCK_ROWS))

    def take(self, rows: np.ndarray) -> pa.Array:
        if self.name is None:
            return pa.array(rows, pa.int64())
        return take_values(self.blocks(), self.shards.value_type(self.name), rows)

    @cached_property
    def repeat(self) -> bool:
        """Whether ids repeat or are missing. In a large input, the first ids of the first files decide."""
        if self.name is None or pa.types.is_nested(common := self.shards.value_type(self.name)):
            return False
        firsts = (next(shard.values(self.name)).cast(common) for shard in self.shards.filled[:FILES_CHECKED])
        ids = pa.chunked_array(self.blocks() if self.shards.rows <= BLOCK_ROWS else firsts)
        return bool(pc.count_distinct(ids).as_py() < len(ids))

    @cached_property
    def _held(self) -> list[pa.Array] | None:
        """The column if it is short, so that it is not decoded again for each use."""
        is_short = self.shards.rows <= max(BLOCK_ROWS, memory_budget() // BUDGET_PER_HELD_ID)
        return list(self.shards.values(self.name)) if is_short and self.name is not None else None


def default_id(shards: Shards) -> str | None:
    """Row numbers may not stand in a column `id` if some of the files have other ids under that name."""
    name = shards.default_id()
    lacking = [shard.file for shard in shards.filled if "id" not in shard.names] if name is None else []
    if 0 < len(lacking) < len(shards.filled):
        raise ValueError(f"{lacking[0]} has no column 'id', but other files do; choose another with --id, or --no-id.")
    return name


def require_same_ids(blocks: Iterable[pa.Array], ids: pa.ChunkedArray, locate: Callable[[RowError], RowError]) -> None:
    """Refuse consecutive `blocks` unless they hold the `ids`, in their order."""
    start = 0
    for found in blocks:
        wanted = ids.slice(start, len(found)).combine_chunks()
        if found.type != wanted.type:
            found, wanted = as_text(found), as_text(wanted)
        if not found.equals(wanted):
            pairs = zip(found.to_pylist(), wanted.to_pylist(), strict=True)
            row, (theirs, ours) = next((row, pair) for row, pair in enumerate(pairs) if pair[0] != pair[1])
            raise locate(RowError(start + row, f"has the id {theirs!r}, where the labels have {ours!r}"))
        start += len(found)


def take_values(blocks: Iterable[pa.Array], kind: pa.DataType, rows: np.ndarray) -> pa.Array:
    """A column's values in these rows, in the order given, from its consecutive blocks."""
    wanted, places = np.unique(rows, return_inverse=True)
    parts = [block.take(inside) for block, inside in with_rows_inside(blocks, wanted)]
    return pa.chunked_array(parts, kind).combine_chunks().take(places)


def with_rows_inside(blocks: Iterable[Any], rows: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    """Each of consecutive blocks, with the places in it of those of the ascending `rows` that it holds."""
    start = 0
    for block in blocks:
        first, last = np.searchsorted(rows, (start, start + len(block)))
        yield block, rows[first:last] - start
        start += len(block)
        if last == len(rows):
            return
