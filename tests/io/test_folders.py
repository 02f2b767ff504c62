"""Which files of a folder are read: every shard, no stale rows, and nothing passed over unrecorded."""

import json
import os
import shutil
import time
import zipfile

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from gpuclust import open_dataset
from gpuclust.io.options import ReadOptions
from gpuclust.io.shards import Shards

X = np.random.default_rng(0).normal(size=(12, 4))
TABLE = pa.table({"id": [f"r{row}" for row in range(12)], "emb": list(X)})
LINES = "".join(json.dumps(row) + "\n" for row in TABLE.to_pylist())


def passed_over(dataset):
    return {os.path.basename(entry["path"]) for entry in dataset.record()["passed_over"]}


def test_a_delta_table_gives_its_live_rows(tmp_path):
    table = TABLE.append_column("part", pa.array(["a b"] * 6 + ["c"] * 6))
    deltalake.write_deltalake(tmp_path, table.set_column(1, "emb", pa.array(list(X + 1))), partition_by=["part"])
    deltalake.write_deltalake(tmp_path, table, mode="overwrite", partition_by=["part"])
    for source in (tmp_path, tmp_path / "**/*.parquet"):
        dataset = open_dataset(source)
        np.testing.assert_array_equal(dataset.read(), X)
        assert dataset.column("part").tolist() == table["part"].to_pylist()
    np.testing.assert_array_equal(open_dataset(tmp_path / "part=c").read(), X[6:])
    with pytest.raises(ValueError, match="not in the Delta table's current version"):
        open_dataset(sorted(tmp_path.glob("part=*/*.parquet")))


@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "Spark"),
        ("_delta_log/00000000000000000000.json", "Delta"),
    ],
)
@pytest.mark.parametrize("source", ["", "t", "t/data", "t/data/*.parquet"])
def test_a_table_whose_log_cannot_be_read_is_refused_by_name(tmp_path, marker, name, source):
    for path in (tmp_path / "t" / marker, tmp_path / "t/data/0.parquet"):
        path.parent.mkdir(parents=True)
        path.write_text("{}")
    with pytest.raises(ValueError, match=name):
        open_dataset(tmp_path / source)


def test_a_saved_hugging_face_dataset_gives_the_files_of_its_state(tmp_path):
    for name in ("data-00000-of-00001.arrow", "cache-1f.arrow"):
        pa.feather.write_feather(TABLE, tmp_path / name)
    (tmp_path / "dataset_info.json").write_text("{}")
    assert len(open_dataset(tmp_path)) == len(X)
    (tmp_path / "state.json").write_text(json.dumps({"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}))
    assert passed_over(open_dataset(tmp_path)) == {"cache-1f.arrow", "dataset_info.json", "state.json"}
    (tmp_path / "data-00000-of-00001.arrow").unlink()
    with pytest.raises(ValueError, match="lacks data-00000"):
        open_dataset(tmp_path)


def test_linked_folders_are_read_once(tmp_path):
    for name, rows in (("in/a", X[:6]), ("elsewhere", X[6:])):
        (tmp_path / name).mkdir(parents=True)
        np.save(tmp_path / name / "x.npy", rows)
    for link, target in (("in/b", "elsewhere"), ("in/a/loop", "in"), ("in/0_latest", "in/a")):
        (tmp_path / link).symlink_to(tmp_path / target)
    for source in ("in", "in/**/*.npy", "in/*/x.npy", "in/*", "in/**"):
        np.testing.assert_array_equal(open_dataset(tmp_path / source).read(), X)
    shutil.rmtree(tmp_path / "elsewhere")
    with pytest.raises(ValueError, match="in/b is a link to"):
        open_dataset(tmp_path / "in")


@pytest.mark.parametrize("pattern", ["", "*/*.npy", "**/*.npy"])
def test_a_folder_that_cannot_be_listed_is_an_error(tmp_path, monkeypatch, pattern):
    for name in ("open", "closed"):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "x.npy", X)

    def scandir(path, real=os.scandir):  # Permissions do not stop root.
        if str(path).endswith("closed"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(OSError, match=r"Permission denied.*closed"):
        open_dataset(tmp_path / pattern)


def test_shards_of_one_format_are_read_whatever_their_suffix(tmp_path):
    for name in ("p0.json", "p1.jsonl", "rest.json"):
        (tmp_path / name).write_text(LINES)
    (tmp_path / "config.json").write_text('{"model": "m", "dimensions": 4}')
    with zipfile.ZipFile(tmp_path / "p2.jsonl.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("p2.jsonl", LINES)
    dataset = open_dataset(tmp_path)
    np.testing.assert_array_equal(dataset.read(), np.tile(X, (4, 1)))
    assert passed_over(dataset) == {"config.json"}


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("p1.npy", b""),
        ("p1.npy.part", b"\x93NUMPY"),
        (".p1.npy.icloud", b"bplist"),
        (".p1.npy.Xa3bQz", b"\x93NUMPY"),
        ("p1.npy.7z", b"7z"),
        ("b.log", b"0.5 0.25 -1.5 2.5\n"),
        ("b.out", b"\x93NUMPY"),
        ("b.index", b"0.5 0.25 -1.5 2.5\n"),
        (".b.npy", b"\x93NUMPY"),
        ("p0.txt", b"u v\n1 2.5\n3 -4e-2\n"),
        ("p1.pt", b"PK"),
        ("p1", b"x"),
        ("_p1.npy", b"x"),
        ("p1.json", b"[1]"),
        ("more.txt", b"0.5 0.25 -1.5 2.5\n"),
    ],
)
def test_what_may_be_a_shard_is_refused_by_name(tmp_path, name, contents):
    np.save(tmp_path / "p0.npy", X)
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(ValueError, match=name):
        open_dataset(tmp_path)


def test_a_log_is_a_shard_only_if_it_has_the_shards_columns(tmp_path):
    (tmp_path / "a.csv").write_text("u,v\n1.5,2\n3,4.5\n")
    (tmp_path / "loss.log").write_text("epoch,loss\n1,0.5\n2,0.25\n")
    (tmp_path / "job.out").write_text("Starting\nThe first is [0.1, 0.2, 0.3, 0.4]\nDone\n")
    (tmp_path / "job.err").touch()
    assert passed_over(open_dataset(tmp_path)) == {"loss.log", "job.out", "job.err"}
    shutil.copy(tmp_path / "a.csv", tmp_path / "b.log")
    with pytest.raises(ValueError, match=r"b\.log.*--input-format"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path, input_format="csv").shape == (4, 2)


def test_a_folder_with_an_underscore_is_read_or_refused(tmp_path):
    for name in ("_2023", "_2024", "_temporary"):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "x.npy", X)
    dataset = open_dataset(tmp_path)
    assert len(dataset) == 2 * len(X) and passed_over(dataset) == {"_temporary"}
    (tmp_path / "_2023").rename(tmp_path / "2023")
    for source in (tmp_path, tmp_path / "*/x.npy"):
        with pytest.raises(ValueError, match=r"_2024/x\.npy may be a shard"):
            open_dataset(source)
    assert len(open_dataset(tmp_path / "_2024")) == len(X)


@pytest.mark.parametrize(("name", "first"), [("train-{:05}-of-00004.npy", 0), ("part_{}_of_4.npy", 1)])
@pytest.mark.parametrize("gap", [1, 2])
def test_a_missing_shard_is_noticed(tmp_path, name, first, gap):
    paths = [tmp_path / name.format(first + place) for place in range(4)]
    for path in (*paths, tmp_path / "day_1_of_2024.npy"):
        np.save(path, X)
    assert len(open_dataset(tmp_path)) == 5 * len(X)
    paths.pop(gap).unlink()
    for source in (tmp_path, tmp_path / "*.npy"):
        with pytest.raises(ValueError, match=f"lacks shard {first + gap} of 4"):
            open_dataset(source)
    with pytest.warns(UserWarning, match=f"lack shard {first + gap} of 4"):
        assert len(open_dataset(paths)) == 3 * len(X)
    assert len(open_dataset(tmp_path / f"*[{first}{first + 3}][-_]of[-_][04]*")) == 2 * len(X)


def test_stale_shards_of_another_total_are_refused(tmp_path):
    for name in ("test-00000-of-00001", "train-00000-of-00002", "train-00001-of-00002"):
        np.save(tmp_path / name, X)
    assert len(open_dataset(tmp_path)) == 3 * len(X)
    np.save(tmp_path / "train-00000-of-00001", X)
    with pytest.raises(ValueError, match="different sets of shards"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("x.parquet", lambda path: pq.write_table(TABLE, path)),
        ("x.parquet", lambda path: pq.write_table(TABLE, path, row_group_size=5, write_page_index=True)),
        ("x.npz", lambda path: np.savez(path, X)),
        ("x.feather", lambda path: pa.feather.write_feather(TABLE, path)),
        ("x.feather", lambda path: pa.feather.write_feather(TABLE, path, "uncompressed", chunksize=5)),
    ],
)
def test_files_that_were_joined_with_cat_are_refused(tmp_path, name, write):
    write(path := tmp_path / name)
    np.testing.assert_array_equal(open_dataset(path).read(), X)
    path.write_bytes(2 * path.read_bytes())
    with pytest.raises(ValueError, match=r"end to end|were joined"):
        open_dataset(path)


def test_feather_files_of_different_lengths_that_were_joined_are_refused(tmp_path):
    for name, rows in (("a", TABLE), ("b", TABLE[:3]), ("c", TABLE[:0])):
        pa.feather.write_feather(rows, tmp_path / name)
    for order in ("ab", "ba", "ac", "aba"):
        (tmp_path / "x.feather").write_bytes(b"".join((tmp_path / name).read_bytes() for name in order))
        with pytest.raises(ValueError, match="end to end"):
            open_dataset(tmp_path / "x.feather")


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        ("npy", lambda path: np.save(path, X)),
        ("npz", lambda path: np.savez(path, X)),
        ("csv", lambda path: path.write_text("u,v\n" + "1.5,2\n3,4.5\n" * 6)),
    ],
)
def test_hidden_files_and_indexes_are_told_by_their_contents(tmp_path, suffix, write):
    write(shard := tmp_path / f"a.{suffix}")
    side = {f"._a.{suffix}": b"\0\5\x16\7", ".settings.json": b'{"a": 1}', "a.index": b"IxF2" + X.tobytes()}
    side["a.txt"] = b"17\n18\n19\n"
    for name, contents in side.items():
        (tmp_path / name).write_bytes(contents)
    assert passed_over(open_dataset(tmp_path)) == set(side)
    shutil.copy(shard, tmp_path / f".b.{suffix}")
    with pytest.raises(ValueError, match=rf"\.b\.{suffix} may be a shard"):
        open_dataset(tmp_path)
    (tmp_path / f".b.{suffix}").rename(tmp_path / "b.index")
    assert len(open_dataset(tmp_path, input_format=suffix)) == 2 * len(X)


def test_a_table_of_numbers_with_a_shards_name_is_no_note(tmp_path):
    (tmp_path / "a.csv").write_text("u,v\n1.5,2\n3,4.5\n")
    (tmp_path / "a.txt").write_text("name p q\nx 1.5 2\ny 3 4.5\n")
    with pytest.raises(ValueError, match=r"a\.txt has columns that"):
        open_dataset(tmp_path)


def test_side_files_are_recorded(tmp_path):
    np.save(tmp_path / "p0.npy", X)
    side = {"README.md", "_SUCCESS", ".p0.npy.crc", "p0.txt", "ids.txt", "meta.json", "LICENSE", "plot.png"}
    for name in side:
        (tmp_path / name).write_text("x")
    assert passed_over(open_dataset(tmp_path)) == side


def test_hive_keys_are_columns_and_parquet_needs_no_suffix(tmp_path):
    for key, rows in (("007", TABLE[:5]), ("__HIVE_DEFAULT_PARTITION__", TABLE[5:])):
        (folder := tmp_path / f"shop={key}" / "year=2024").mkdir(parents=True)
        pq.write_table(rows, folder / "000000_0")
    dataset = open_dataset(tmp_path)
    np.testing.assert_array_equal(dataset.read(), X)
    assert dataset.column("shop").tolist() == ["007"] * 5 + [None] * 7
    assert dataset.left_out == {"id": "the id", "shop": "a partition key", "year": "a partition key"}
    assert open_dataset(tmp_path, ["year", "emb"]).read()[-1].tolist() == [2024, *X[-1]]


def test_the_record_opens_the_same_input_again(tmp_path):
    (tmp_path / "t.export").write_text("made today\n1:2,5\n3:4,5\n")
    options = {"input_format": "csv", "delimiter": ":", "decimal": ",", "header": False, "skip_rows": 1}
    dataset = open_dataset(tmp_path, **options)
    assert dataset.read().tolist() == [[1, 2.5], [3, 4.5]]
    record = json.loads(json.dumps(dataset.record()))
    again = Shards([file["path"] for file in record["files"]], options=ReadOptions(**record["options"]))
    assert record["options"] == options and record["folders"] == [str(tmp_path)]
    assert again.record().items() <= (record | {"folders": []}).items()


@pytest.mark.parametrize("in_place", [False, True])
def test_ids_of_a_replaced_file_are_refused(tmp_path, in_place):
    path, new = tmp_path / "x.npz", tmp_path / ("x.npz" if in_place else "new.npz")
    np.savez(path, emb=X, id=np.arange(12))
    dataset, before = open_dataset(path), path.stat()
    time.sleep(0.02)  # The file system's clock moves in steps.
    np.savez(new, emb=X, id=np.arange(12)[::-1])
    os.utime(new, ns=(before.st_atime_ns, before.st_mtime_ns))
    os.replace(new, path)
    with pytest.raises(ValueError, match="has changed since it was opened"):
        dataset.ids()
