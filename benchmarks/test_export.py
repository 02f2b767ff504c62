"""`export` beside a plain PyArrow filter and write. GPUCLUST_EXPORT_ROWS sets the size."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpuclust import export
from gpuclust.cli.inputs import Input
from gpuclust.cli.output import Output

ROWS, WIDTH, SHARDS = int(os.environ.get("GPUCLUST_EXPORT_ROWS", 400_000)), 384, 4


def test_export(compare, tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "in").mkdir()
    for part, rows in enumerate(np.array_split(np.arange(ROWS), SHARDS)):
        vectors = pa.FixedSizeListArray.from_arrays(rng.random(len(rows) * WIDTH, np.float32), WIDTH)
        table = pa.table({"id": rows, "text": [f"The text of row {row}. " * 8 for row in rows], "emb": vectors})
        pq.write_table(table, tmp_path / "in" / f"{part}.parquet")
    keep = rng.random(ROWS) < 0.8
    with Output(tmp_path / "run", "dedup", Input([str(tmp_path / "in")])) as out:
        out.write_table("keep.parquet", dict.fromkeys(("id", "row"), np.flatnonzero(keep)))

    def quality(*_):
        assert pq.read_table(tmp_path / "ours.parquet").equals(pq.read_table(tmp_path / "peer.parquet"))
        return "the same table"

    compare(
        f"Export 80% of {ROWS:,} x {WIDTH} with texts",
        lambda: export(tmp_path / "run", tmp_path / "ours.parquet", overwrite=True),
        "PyArrow, in memory",
        lambda: pq.write_table(pq.read_table(tmp_path / "in").filter(keep), tmp_path / "peer.parquet"),
        quality,
        target=0.67,
    )
