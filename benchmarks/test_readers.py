"""Opening and reading each format, beside another checkout of gpuclust if GPUCLUST_BASELINE names its folder.

Both sides run in processes of their own, so that after the first call no import is timed.
"""

import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

SCALE = float(os.environ.get("GPUCLUST_READER_SCALE", 1))
BASELINE = os.environ.get("GPUCLUST_BASELINE")
READER = """
import sys
from gpuclust import open_dataset
for path in sys.stdin:
    rows = open_dataset(path.strip()).read()
    print(rows.shape, float(rows[:: max(1, len(rows) // 100)].sum(dtype="f8")), flush=True)
"""


def table(X):
    vectors = pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1]).cast(pa.list_(pa.float32()))
    return pa.table({"key": np.arange(len(X)).astype(str), "emb": vectors})


def frame(X):
    return pd.DataFrame(X).add_prefix("f")


def write_hdf5(path, X):
    with h5py.File(path, "w") as file:
        file["emb"] = X


def write_shards(path, X):
    path.mkdir()
    for part, rows in enumerate(np.array_split(X, len(X) // 10)):
        pq.write_table(table(rows), path / f"part_{part}.parquet")


def write_json(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


# The rows, the columns and the writer of each input.
INPUTS = {
    "x.npy": (200_000, 384, np.save),
    "x.npz": (200_000, 384, np.savez),
    "x.safetensors": (200_000, 384, lambda path, X: safetensors.numpy.save_file({"emb": X}, path)),
    "x.h5": (200_000, 384, write_hdf5),
    "x.fbin": (200_000, 384, lambda path, X: path.write_bytes(struct.pack("<II", *X.shape) + X.tobytes())),
    "x.fvecs": (200_000, 384, lambda path, X: np.insert(X.view("i4"), 0, X.shape[1], axis=1).tofile(path)),
    "lists.parquet": (100_000, 384, lambda path, X: pq.write_table(table(X), path, row_group_size=10_000)),
    "columns.parquet": (200_000, 64, lambda path, X: frame(X).to_parquet(path)),
    "x.arrow": (200_000, 384, lambda path, X: pa.feather.write_feather(table(X), path, "uncompressed")),
    "shards": (50_000, 16, write_shards),
    "columns.csv": (100_000, 64, lambda path, X: frame(X).to_csv(path, index=False)),
    "wide.csv": (90, 20_000, lambda path, X: frame(X).to_csv(path, index=False)),
    "vectors.csv": (10_000, 384, lambda path, X: pd.DataFrame({"emb": X.tolist()}).to_csv(path, index=False)),
    "spaces.txt": (100_000, 64, lambda path, X: np.savetxt(path, X, "%.6f")),
    "vectors.jsonl": (10_000, 384, lambda path, X: write_json(path, table(X).to_pylist())),
    "columns.jsonl": (100_000, 16, lambda path, X: write_json(path, frame(X).to_dict("records"))),
}


@pytest.fixture(scope="module")
def readers():
    folders = filter(None, (Path(__file__).parents[1], BASELINE))
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen([sys.executable, "-c", READER], cwd=cwd, env=os.environ | {"PYTHONPATH": str(cwd)}, **options)
        for cwd in folders
    ]
    yield processes
    for process in processes:
        process.communicate()


@pytest.mark.parametrize("name", INPUTS)
def test_reading(compare, readers, tmp_path, name):
    rows, columns, write = INPUTS[name]
    X = np.random.default_rng(0).standard_normal((max(10, int(rows * SCALE)), columns), np.float32)
    write(tmp_path / name, X)

    def read(process):
        print(tmp_path / name, file=process.stdin, flush=True)
        return process.stdout.readline()

    def quality(ours, theirs):
        assert ours.startswith(str(X.shape)) and theirs in (None, ours)
        return "the same rows"

    peer = (lambda: read(readers[1])) if BASELINE else None
    compare(f"Read {name}, {len(X):,} x {columns:,}", lambda: read(readers[0]), "baseline", peer, quality, target=1)
