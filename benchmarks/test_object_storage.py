"""Streaming from a store on loopback, with and without 30 ms more for each request. GPUCLUST_S3_ROWS sets the size."""

import io
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpuclust import open_dataset
from tests.io.proxy import proxied_store

ROWS, WIDTH = int(os.environ.get("GPUCLUST_S3_ROWS", 200_000)), 384


def write_parquet(file, rows):
    table = pa.table({"emb": pa.FixedSizeListArray.from_arrays(rows.ravel(), WIDTH)})
    pq.write_table(table, file, row_group_size=5000, use_dictionary=False)


@pytest.mark.parametrize("shards", [8, 64])
@pytest.mark.parametrize(("suffix", "write"), [("parquet", write_parquet), ("npy", np.save)], ids=["parquet", "npy"])
def test_streaming_with_latency(compare, suffix, write, shards):
    X = np.random.default_rng(0).random((ROWS, WIDTH), np.float32)

    def stream(delay):
        with proxy.behaving(delay=delay):
            return [block.sum() for block in open_dataset("s3://data/in").blocks(8192)]

    def quality(delayed, direct):
        assert delayed == direct
        return "the same rows"

    with proxied_store() as proxy:
        for part, rows in enumerate(np.array_split(X, shards)):
            write(file := io.BytesIO(), rows)
            proxy.store.pipe_file(f"data/in/{part}.{suffix}", file.getvalue())
        job = f"Open and stream {ROWS:,} x {WIDTH} in {shards} .{suffix} files from S3, with 30 ms a request"
        compare(job, lambda: stream(0.03), "no delay", lambda: stream(0), quality, target=0.7)
