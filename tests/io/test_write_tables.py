"""Results come back whole in other readers."""

import numpy as np
import polars
import pyarrow.parquet as pq
import pytest

from gpuclust.io.write_tables import as_table, write_tables

ROWS = np.arange(1001)


@pytest.mark.parametrize("ids", [ROWS, ROWS.astype(str)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_labels_in_parquet(tmp_path, ids, dtype):
    distances = np.where(ROWS % 7, ROWS / 4, np.nan).astype(dtype)
    table = as_table({"id": ids, "distance": distances, "strided": np.column_stack([distances, -distances])[:, 0]})
    write_tables(path := tmp_path / "labels.parquet", [table[:603], table[603:]])
    values = [row / 4 if row % 7 else None for row in range(len(ROWS))]
    expected = {"id": ids.tolist(), "distance": values, "strided": values}
    assert pq.read_table(path).to_pydict() == polars.read_parquet(path).to_dict(as_series=False) == expected
