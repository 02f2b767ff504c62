"""The report of `dedup`."""

import csv

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpuclust.cli.inputs import Input
from gpuclust.cli.report.run_facts import text_reader
from gpuclust.cli.runs import Run
from gpuclust.io.write_tables import as_text
from gpuclust.plot.report.duplicates import Pairs


def pairs_of_run(run: Run, source: Input) -> Pairs:
    """The rows of duplicates.parquet, and then any of matches.parquet, which match a row of another set."""
    names = [name for name in ("duplicates.parquet", "matches.parquet") if name in run.record["outputs"]]
    tables = [pq.ParquetFile(run.file(name)).read() for name in names]
    within = tables[0]
    with run.file("thresholds.csv").open(newline="") as file:
        dropped_at = {float(row["threshold"]): int(row["dropped"]) for row in csv.DictReader(file)}
    others = [as_text(table["duplicate_of" if table is within else "match"].combine_chunks()) for table in tables]
    similarity = np.concatenate([table["similarity"].to_numpy() for table in tables])
    pairs = Pairs(
        len(source),
        similarity,
        np.arange(len(similarity)) >= len(within),
        pa.concat_arrays([as_text(table["id"].combine_chunks()) for table in tables]).take,
        pa.concat_arrays(others).take,
        dropped_at,
    )
    if (read := text_reader(source)) is None:
        return pairs
    dropped = np.concatenate([_row_numbers(table, "id", "row", source) for table in tables])
    kept = np.full(len(dropped), -1)
    kept[: len(within)] = _row_numbers(within, "duplicate_of", "duplicate_of_row", source)
    return pairs._replace(texts=read, dropped_rows=dropped, kept_rows=kept)


def _row_numbers(table: pa.Table, id_name: str, row_name: str, source: Input) -> np.ndarray:
    """Among all rows; -1 for an id that several rows have, if the table does not say which is meant."""
    if row_name in table.column_names:
        return np.asarray(table[row_name].to_numpy())
    if source.id_column is None:
        return np.asarray(table[id_name].to_numpy(), np.int64)
    ids = as_text(table[id_name].combine_chunks())
    distinct = ids.unique()
    rows, counts, start = np.full(len(distinct), -1), np.zeros(len(distinct), int), 0
    for block in source.all_ids.blocks():
        places = pc.index_in(as_text(block), distinct).fill_null(-1).to_numpy()
        found = np.flatnonzero(places >= 0)
        rows[places[found]] = start + found
        np.add.at(counts, places[found], 1)
        start += len(block)
    return np.asarray(np.where(counts == 1, rows, -1)[pc.index_in(ids, distinct).to_numpy()])
