"""The rows that a run chose, or all its rows with their results, as a stream of tables."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpuclust.cli.embedding import EMBEDDING
from gpuclust.cli.ids import require_same_ids
from gpuclust.cli.runs import Run
from gpuclust.io.whole_rows import whole_rows, whole_schema

KEEP, LABELS = "keep.parquet", "labels.parquet"
PREFIX = "cluster_"  # for a result whose name the input has


class Cursor:
    """Consecutive tables, handed out in runs of rows of any length."""

    def __init__(self, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        self.schema = schema
        self.on_rows: Callable[[int], None] = lambda _count: None  # hears of the rows that are handed out
        self._tables = filter(len, tables)
        self._held = schema.empty_table()

    @classmethod
    def of(cls, run: Run, name: str) -> "Cursor":
        def tables() -> Iterator[pa.Table]:
            with pq.ParquetFile(run.file(name), pre_buffer=False, buffer_size=2**20) as file:
                yield from map(pa.table, file.iter_batches(use_threads=False))

        return cls(pq.read_schema(run.file(name)), tables())

    def has_more(self) -> bool:
        if not len(self._held):
            self._held = next(self._tables, self._held)
        return len(self._held) > 0

    def pieces(self, count: int) -> Iterator[pa.Table]:
        """The next `count` rows, or all that are left."""
        while count and self.has_more():
            piece, self._held = self._held[:count], self._held[count:]
            count -= len(piece)
            self.on_rows(len(piece))
            yield piece

    def take(self, count: int) -> pa.Table:
        return pa.concat_tables([self.schema.empty_table(), *self.pieces(count)])


def chosen_rows(run: Run, all_rows: bool) -> tuple[Cursor, int]:
    """The rows to export, and their number. With `all_rows`, a choice of rows becomes the column `keep`."""
    name = next((name for name in (KEEP, LABELS, EMBEDDING) if name in run.record["outputs"]), None)
    if name is None:
        raise ValueError(
            f"{run.folder} holds the results of {run.record['command']}, which neither keeps nor labels rows; "
            "export takes a fit, or a run of predict, dedup or sample."
        )
    source = run.source
    schema = whole_schema(source.shards, source.id_column)
    rows, count = Cursor(schema, whole_rows(source.shards, schema)), source.shards.rows
    if (own := source.shards.first.id_name) in schema.names and "id" not in schema.names:
        # Only their format told that these are the ids, as the words are in a file of word vectors.
        names = ["id" if name == own else name for name in schema.names]
        renamed = (table.rename_columns(names) for table in rows.pieces(count))
        rows = Cursor(schema.empty_table().rename_columns(names).schema, renamed)
    if source.shards.first.names == [""]:
        # A bare matrix has nothing else by which to know a row again.
        ids = (pa.table({"id": block}) for block in source.all_ids.blocks())
        rows = _beside(Cursor(pa.schema({"id": pa.int64()}), ids), rows, lead=rows)
    if name != KEEP:
        return _beside(rows, _results(run, name), lead=rows), count
    keep = _kept(run)
    if all_rows:
        return _beside(rows, Cursor(pa.schema({"keep": pa.bool_()}), [pa.table({"keep": keep})]), lead=rows), count
    return Cursor(rows.schema, _filtered(rows.pieces(count), keep)), int(keep.sum())


def _filtered(tables: Iterable[pa.Table], keep: np.ndarray) -> Iterator[pa.Table]:
    start = 0
    for table in tables:
        yield _rows_where(table, keep[start : start + len(table)])
        start += len(table)


def _rows_where(table: pa.Table, mask: np.ndarray) -> pa.Table:
    try:
        return table.filter(mask)
    except pa.ArrowNotImplementedError:  # Arrow cannot filter its view types, but can slice anything.
        edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()
        return pa.concat_tables([table[:0], *(table[start:stop] for start, stop in edges)]).combine_chunks()


def _beside(left: Cursor, right: Cursor, lead: Cursor) -> Cursor:
    """The columns of both, a table of `lead` at a time. Those on the right give way if a name is taken."""
    schema = left.schema
    for field in right.schema:
        name = field.name
        while name in schema.names or (name != field.name and name in right.schema.names):
            name = PREFIX + name
        if name != field.name:
            warnings.warn(f"The input has a column {field.name!r}, so the run's is named {name!r}.", stacklevel=2)
        schema = schema.append(field.with_name(name))

    def tables() -> Iterator[pa.Table]:
        for piece in lead.pieces(np.iinfo(np.int64).max):
            parts = [piece if side is lead else side.take(len(piece)) for side in (left, right)]
            if len(parts[0]) != len(parts[1]):
                raise ValueError("The run's results have fewer rows than its input; they were edited or are damaged.")
            yield pa.table([*parts[0].columns, *parts[1].columns], schema=schema)

    return Cursor(schema, tables())


def _results(run: Run, name: str) -> Cursor:
    """The columns of a table of all rows, less its ids, with a name beside each label that has one."""
    stored, names = Cursor.of(run, name), _names(run)
    if (count := pq.read_metadata(run.file(name)).num_rows) != run.source.shards.rows:
        raise ValueError(f"{run.folder / name} has {count:,} rows, but the input has {run.source.shards.rows:,}.")

    def named(table: pa.Table) -> pa.Table:
        columns: dict[str, Any] = {}
        for key in table.column_names:
            if key not in ("id", "row"):
                columns[key] = table[key]
            if key in names:
                places = pc.index_in(table[key], names[key]["label"].cast(table[key].type))
                columns["name" if key == "label" else f"{key}_name"] = names[key]["name"].take(places)
        return pa.table(columns)

    return Cursor(named(stored.schema.empty_table()).schema, map(named, stored.pieces(count)))


def _names(run: Run) -> dict[str, pa.Table]:
    """For each column of labels, a table with `label` and `name`."""
    outputs, names = run.record["outputs"], {}
    if "clusters.parquet" in outputs and "name" in run.clusters.column_names:
        names["label"] = run.clusters
    if "levels.parquet" in outputs:
        levels = pq.read_table(run.file("levels.parquet"))
        for level in pc.unique(levels["level"]).to_pylist():
            names[f"level_{level}"] = levels.filter(pc.equal(levels["level"], level))
    return names


def _kept(run: Run) -> np.ndarray:
    """A mask over all rows of the input."""
    source, kept = run.source, Cursor.of(run, KEEP)
    keep = np.zeros(source.shards.rows, bool)
    if "row" not in kept.schema.names and source.id_column is not None:
        return _kept_by_id(run, kept, keep)
    for table in kept.pieces(len(keep)):
        rows = table["row" if "row" in table.column_names else "id"].to_numpy()
        if rows.min() < 0 or rows.max() >= len(keep):
            raise ValueError(f"{run.folder / KEEP} names rows that the input does not have.")
        keep[rows] = True
    if run.is_moved and source.id_column is not None:
        ids = (pa.table({"id": block}) for block in source.all_ids.blocks())
        found = (table["id"].combine_chunks() for table in _filtered(ids, keep))
        wanted = pq.read_table(run.file(KEEP), columns=["id"])["id"]
        require_same_ids(found, wanted, lambda error: source.shards.locate(error.at(np.flatnonzero(keep).item)))
    return keep


def _kept_by_id(run: Run, kept: Cursor, keep: np.ndarray) -> np.ndarray:
    """Release 0.2.0 wrote no row numbers. The kept ids are in the input's order, so one pass matches them."""
    waiting, start = kept.schema.empty_table(), 0
    for ids in run.source.all_ids.blocks():
        waiting = pa.concat_tables([waiting, kept.take(max(len(ids) - len(waiting), 0))])
        coming = waiting["id"].cast(ids.type).combine_chunks()
        is_kept = pc.is_in(ids, coming)
        found = ids.filter(is_kept)
        if not found.equals(coming[: len(found)]):
            break
        keep[start : start + len(ids)] = is_kept.to_numpy(zero_copy_only=False)
        waiting, start = waiting[len(found) :], start + len(ids)
    if start < len(keep) or len(waiting) or kept.has_more():
        raise ValueError(
            f"The ids in {run.folder / KEEP} do not tell which rows were kept, as the input's ids repeat or differ; "
            f"run {run.record['command']} again."
        )
    return keep
