"""Reading from an S3-compatible server of our own, on loopback."""

import gzip
import io
import pickle

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from gpuclust import KMeans, config_context, open_dataset
from gpuclust.cli.main import main
from tests.io.proxy import FAULTS

X = np.random.default_rng(0).normal(size=(120, 6)).astype(np.float32)


@pytest.fixture(scope="module")
def endpoint(proxy):
    return proxy.url


@pytest.fixture(scope="module")
def put(proxy):
    def put(key, write, rows):
        write(buffer := io.BytesIO(), rows)
        proxy.store.pipe_file(f"data/{key}", buffer.getvalue())

    return put


def table(rows):
    return pa.table({"id": [f"{value:.6f}" for value in rows[:, 0]], "emb": list(rows)})


def write_hdf5(file, rows):
    with h5py.File(file, "w") as group:
        group.create_dataset("emb", data=rows, compression="gzip")


def write_csv(file, rows):
    with gzip.open(file, "wt") as text:
        np.savetxt(text, rows, delimiter=",")


WRITERS = {
    "npy": np.save,
    "npz": np.savez_compressed,
    "parquet": lambda file, rows: pq.write_table(table(rows), file, row_group_size=16),
    "arrow": lambda file, rows: pa.feather.write_feather(table(rows), file),
    "h5": write_hdf5,
    "csv.gz": write_csv,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_folders_and_globs(put, endpoint, suffix):
    for part, rows in zip((2, 10), np.split(X, 2), strict=True):
        put(f"{suffix}/part_{part}.{suffix}", WRITERS[suffix], rows)
    for source in (f"s3://data/{suffix}", f"s3://data/{suffix}/part_*"):
        dataset = pickle.loads(pickle.dumps(open_dataset(source, storage_options={"endpoint_url": endpoint})))
        assert dataset.files[0] == f"s3://data/{suffix}/part_2.{suffix}" and dataset.raw_parts() is None
        np.testing.assert_array_equal(dataset.read(), X)
    np.testing.assert_array_equal(np.vstack(list(dataset.blocks(25, 50, 90))), X[50:90])


def test_fingerprint_and_missing_keys(put):
    put("one.npy", np.save, X)
    before = open_dataset("s3://data/one.npy").fingerprint()
    assert open_dataset("s3://data/one.npy").fingerprint() == before
    put("one.npy", np.save, X + 1)
    assert open_dataset("s3://data/one.npy").fingerprint() != before
    for missing in ("s3://data/other.npy", "s3://no-bucket/one.npy"):
        with pytest.raises(OSError, match=missing):
            open_dataset(missing)


def test_command_line(put, tmp_path):
    put("job/rows.parquet", WRITERS["parquet"], X)
    assert main(["kmeans", "s3://data/job/", "-k", 3, "--id", "id", "--device", "cpu", "-o", tmp_path]) == 0
    labels = pq.read_table(tmp_path / "labels.parquet")
    assert labels["id"].to_pylist() == table(X)["id"].to_pylist()
    np.testing.assert_array_equal(labels["label"], KMeans(3, random_state=0, device="cpu").fit(X).labels_)


LARGE = np.random.default_rng(1).random((6000, 128), np.float32)
LARGE_WRITERS = {
    "npy": np.save,
    "small_groups.parquet": lambda file, rows: pq.write_table(table(rows), file, row_group_size=500),
    "large_groups.parquet": lambda file, rows: pq.write_table(table(rows), file, row_group_size=3000),
    "arrow": WRITERS["arrow"],
    "h5": write_hdf5,
}


@pytest.mark.parametrize("suffix", LARGE_WRITERS)
def test_ranges_are_read_several_at_once_and_few_twice(put, proxy, suffix):
    put(f"large.{suffix}", LARGE_WRITERS[suffix], LARGE)
    dataset = open_dataset(f"s3://data/large.{suffix}")
    with config_context(memory="64MB"), proxy.behaving(delay=0.03):
        np.testing.assert_array_equal(np.vstack(list(dataset.blocks(100))), LARGE)
    assert proxy.most_at_once >= 4
    assert proxy.bytes_sent < proxy.store.size(f"data/large.{suffix}") * (1.1 if "parquet" in suffix else 2)


def test_later_shards_are_started_early_and_only_the_wanted_column_is_fetched(put, proxy):
    for part in range(4):
        put(f"many/{part}.parquet", LARGE_WRITERS["large_groups.parquet"], LARGE[:3000])
    dataset = open_dataset("s3://data/many")
    with proxy.behaving(delay=0.1):
        assert sum(map(len, dataset.shards.values("id"))) == 12_000
    assert proxy.most_at_once == 4 and proxy.bytes_sent < LARGE[:3000].nbytes / 2


@pytest.mark.parametrize("protocol", ["s3", "http"])
@pytest.mark.parametrize("fault", FAULTS)
def test_every_kind_of_fault_is_retried(put, proxy, protocol, fault):
    put("faulty.npy", np.save, LARGE)
    url = "s3://data/faulty.npy" if protocol == "s3" else proxy.store.url("data/faulty.npy")
    with config_context(memory="64MB"), proxy.behaving(fail_every=5, faults=[fault]):
        rows = open_dataset(url.replace(proxy.store_url, proxy.url)).read()
    assert proxy.failed >= 2
    np.testing.assert_array_equal(rows, LARGE)


def test_a_store_that_refuses_is_not_said_to_lack_the_file(put, proxy):
    put("secret.npy", np.save, X)
    with proxy.behaving(refuse=lambda *_: True), pytest.raises(OSError, match=r"Cannot read s3://data/secret\.npy"):
        open_dataset("s3://data/secret.npy")
