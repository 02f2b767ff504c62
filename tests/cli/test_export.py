"""`gpuclust export`, against PyArrow's filter of the whole input."""

import base64
import csv
import datetime
import decimal
import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from gpuclust import export, open_dataset
from gpuclust.cli.main import main
from gpuclust.io.write_rows import WRITERS

N = 60
RNG = np.random.default_rng(0)
X = (np.eye(3, 32)[np.arange(N) % 3] * 6 + RNG.normal(size=(N, 32))).astype(np.float32)
X[5::7] = X[2]
KEEP = np.ones(N, bool)
KEEP[5::7] = False
TEXTS = [("apple pie", "train station", "violin concert")[row % 3] for row in range(N)]
TABLE = pa.table(
    {
        "id": [f"{row:03}" for row in range(N)],
        "emb": pa.FixedSizeListArray.from_arrays(X.ravel(), 32),
        "text": TEXTS,
        "kind": pa.array(["a", "b", None] * 20).dictionary_encode(),
        "big": pa.array([2**63 + row for row in range(N)], pa.uint64()),
        "when": pa.array(np.arange(N) + 10**18, pa.timestamp("ns", "UTC")),
        "day": [datetime.date(2020, 1, 1)] * N,
        "price": [decimal.Decimal("1.10")] * N,
        "blob": [b"\xff\x00"] * N,
        "meta": [{"tags": ["x", 'é"'], "n": row} if row else None for row in range(N)],
    },
    metadata={"made by": "a test"},
)


@pytest.fixture(autouse=True)
def shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("in")
    for part, start in enumerate((0, 25, 50)):
        pq.write_table(TABLE[start : start + 25], f"in/p{part}.parquet", row_group_size=10)


def run(*lines):
    for line in lines:
        assert main(line.split()) == 0, line


def refusal(capsys, line):
    capsys.readouterr()
    assert main(line.split()) == 1
    return capsys.readouterr().err


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def test_kept_rows_have_all_their_columns_and_types():
    run("dedup in -o out", "export out -o kept.parquet", "export out -o parts --shard-rows 20")
    kept = pq.read_table("kept.parquet")
    assert kept.schema.equals(pq.read_schema("in/p0.parquet"), check_metadata=True)
    assert kept.to_pylist() == pq.read_table("parts").to_pylist() == TABLE.filter(KEEP).to_pylist()
    assert [pq.read_metadata(path).num_rows for path in sorted(Path("parts").glob("part*"))] == [20, 20, 12]
    assert export("out", "all.parquet", all_rows=True) == N
    np.testing.assert_array_equal(pq.read_table("all.parquet")["keep"], KEEP)


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.jsonl", "a/ --format csv --shard-rows 7"])
def test_an_export_is_the_next_input(name):
    run("dedup in -o out", f"export out -o {name}")
    again = open_dataset(name.split()[0])
    np.testing.assert_array_equal(again.read().astype(np.float32), X[KEEP])
    assert list(again.ids()) == TABLE["id"].filter(KEEP).to_pylist()


def test_json_lines_hold_every_value():
    run("dedup in -o out", "export out -o a.jsonl")
    row = json_lines("a.jsonl")[1]
    assert pd.Timestamp(row.pop("when")).value == 10**18 + 1 and base64.b64decode(row.pop("blob")) == b"\xff\x00"
    assert row == {
        **{"id": "001", "emb": X[1].tolist(), "text": TEXTS[1], "kind": "b", "big": 2**63 + 1},
        **{"day": "2020-01-01", "price": "1.10", "meta": {"tags": ["x", 'é"'], "n": 1}},
    }


def test_a_fit_adds_its_labels_names_and_levels(capsys):
    run("auto in --text text -o out", "export out -o a.parquet")
    rows, labels = pq.read_table("a.parquet"), pq.read_table("out/labels.parquet")
    assert rows.select(TABLE.column_names).to_pylist() == TABLE.to_pylist()
    assert rows.select(labels.column_names).to_pylist() == labels.to_pylist()
    names = pd.read_parquet("out/clusters.parquet").set_index("label")["name"]
    assert rows["name"].to_pylist() == list(names[labels["label"].to_numpy()])
    assert rows["level_0_name"].null_count == 0
    run("kmeans a.parquet -k 2 -o next", "export next -o b.parquet")
    assert "the run's is named 'cluster_label'" in capsys.readouterr().err
    assert pq.read_table("b.parquet")["label"].equals(rows["label"])
    assert pq.read_table("b.parquet")["cluster_label"].equals(pq.read_table("next/labels.parquet")["label"])


@pytest.mark.parametrize("method", ["kmeans -k 3", "gmm -k 3", "hdbscan"])
def test_exported_results_are_not_clustered_with_numeric_columns(method):
    pd.DataFrame(X[:, :3], columns=["x", "y", "distance"]).to_csv("x.csv", index=False)
    run(f"{method} x.csv -o out", "export out -o a.csv")
    assert open_dataset("a.csv").features == ["x", "y", "distance"]


def test_invalid_rows_and_a_bare_matrix():
    holed = np.where(np.arange(N)[:, None] == 1, np.float32("nan"), X)
    np.save("x.npy", holed)
    run("dedup x.npy --skip-invalid -o out", "export out -o a.parquet")
    rows, wanted = pq.read_table("a.parquet"), np.flatnonzero(KEEP & (np.arange(N) != 1))
    assert rows.to_pydict() == {"id": wanted.tolist(), "embedding": X[wanted].tolist()}
    run("kmeans x.npy -k 3 --skip-invalid -o fit", "export fit -o b.parquet")
    assert np.flatnonzero(pq.read_table("b.parquet")["invalid"]).tolist() == [1]


def test_categories_as_polars_writes_them():
    kinds = pa.DictionaryArray.from_arrays(np.arange(N, dtype=np.uint32) % 2, pa.array(["a", "b"], pa.string_view()))
    pa.feather.write_feather(pa.table({"emb": TABLE["emb"], "kind": kinds}), "x.arrow")
    run("dedup x.arrow -o out", "export out -o a.parquet", "export out -o a.csv")
    wanted = np.array(["a", "b"] * 30)[KEEP].tolist()
    assert pq.read_table("a.parquet")["kind"].to_pylist() == list(pd.read_csv("a.csv")["kind"]) == wanted


def test_words_stay_the_ids():
    Path("x.vec").write_text("".join(f"w{n} {' '.join(map(str, row))}\n" for n, row in enumerate(X.tolist())))
    run("dedup x.vec -o out", "export out -o a.parquet")
    assert list(open_dataset("a.parquet").ids()) == [f"w{row}" for row in np.flatnonzero(KEEP)]


def test_arrays_arrow_files_and_partitions():
    np.savez("x.npz", emb=X, id=np.arange(N) * 2, word=np.array(TEXTS), other=np.arange(3))
    table = TABLE.append_column("view", pa.array(TEXTS, pa.string_view()))
    for lang, part in (("de", table[:30]), ("en", table[30:].drop_columns("price"))):
        os.makedirs(f"hive/lang={lang}")
        pa.feather.write_feather(part, f"hive/lang={lang}/a.arrow")
    run("dedup x.npz -o a", "export a -o a.parquet", "dedup hive -o b", "export b -o b.jsonl")
    wanted = pa.table({"emb": TABLE["emb"], "id": np.arange(N) * 2, "word": TEXTS}).filter(KEEP)
    assert pq.read_table("a.parquet").to_pydict() == wanted.to_pydict()
    first, *_, last = json_lines("b.jsonl")
    assert (first["lang"], first["price"], last["lang"], last["price"]) == ("de", "1.10", "en", None)
    assert last["view"] == TEXTS[-1]


def test_text_tables_get_the_types_that_lose_nothing(monkeypatch):
    monkeypatch.setattr("gpuclust.io.csv_files.BLOCK_BYTES", 2000)
    columns = {
        "id": [str(row) for row in range(N)],
        "emb": [str(row) for row in X.tolist()],
        "count": [*range(N - 1), None],
        "late_fraction": [*range(N - 1), -1e-5],
        "zip": [*range(10000, 10000 + N - 1), "00501"],
        "flag": [True, False] * 30,
    }
    pd.DataFrame(columns, dtype=object).to_csv("x.csv", index=False)
    run("kmeans x.csv -k 3 --column emb -o out", "export out -o a.parquet")
    wanted = columns | {"emb": X.tolist(), "zip": list(map(str, columns["zip"]))}
    assert pq.read_table("a.parquet").select(list(columns)).to_pydict() == wanted


def test_json_keeps_late_keys_and_mixed_values(monkeypatch):
    monkeypatch.setattr("gpuclust.io.json_files.BLOCK_BYTES", 2000)
    rows = [{"id": 2**70 + row, "emb": X[row].tolist(), "meta": {"a": row}, "odd": row, "none": {}} for row in range(N)]
    rows[-1] |= {"late": [1, 2], "odd": "word", "meta": {"a": 1, "b": "\ud83d"}}
    Path("x.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run("dedup x.jsonl -o out", "export out -o a.jsonl", "export out -o a.parquet", "export out -o a.csv")
    assert json_lines("a.jsonl") == [{"late": None, **row} for row, kept in zip(rows, KEEP, strict=True) if kept]
    assert pq.read_table("a.parquet")["odd"].to_pylist()[-2:] == ["58", '"word"']


def test_formulas_stay_text_in_csv():
    cells = ["=1+1", "@x", "-5", "+cmd"] * 15
    pq.write_table(pa.table({"emb": TABLE["emb"], "=head": pa.array(cells).dictionary_encode()}), "x.parquet")
    run("dedup x.parquet -o out", "export out -o a.csv")
    column = [row[1] for row in csv.reader(Path("a.csv").read_text().splitlines())]
    assert column[:5] == ["'=head", "'=1+1", "'@x", "-5", "'+cmd"]


@pytest.mark.parametrize("ids", ["", "--no-id"])
def test_a_run_of_0_2_0_has_no_row_numbers(ids, monkeypatch, capsys):
    run(f"dedup in {ids} -o out")
    pq.write_table(pq.read_table("out/keep.parquet").select(["id"]), "out/keep.parquet")
    run("export out -o a.parquet")
    assert pq.read_table("a.parquet")["id"].to_pylist() == TABLE["id"].filter(KEEP).to_pylist()
    pq.write_table(TABLE.set_column(0, "id", pa.array(TEXTS)), "repeats.parquet")
    run("dedup repeats.parquet -o out")
    pq.write_table(pq.read_table("out/keep.parquet").select(["id"]), "out/keep.parquet")
    assert "ids repeat" in refusal(capsys, "export out -o b.parquet")


def test_a_changed_or_moved_input(capsys):
    run("dedup in -o out")
    shutil.copytree("in", "moved")
    pq.write_table(TABLE[:25].take(np.arange(25)[::-1]), "in/p0.parquet")
    assert "has changed since the run" in refusal(capsys, "export out -o a.parquet")
    assert "has the id '024'" in refusal(capsys, "export out --input in -o a.parquet")
    assert not os.path.exists("a.parquet")
    run("export out --input moved -o a.parquet")


def test_nothing_is_replaced_by_mistake(capsys):
    run("dedup in -o out", "export out -o a.csv", "export out -o parts --shard-rows 20", "choose-k in -o k")
    for line, cause in {
        "out -o a.csv": "add --overwrite",
        "out -o parts": "add --overwrite",
        "out -o in/p0.parquet --overwrite": "inside the input folder",
        "out -o in/clean/": "inside the input folder",
        "out -o out/keep.parquet --overwrite": "is an input or a result",
        "out -o k --overwrite": "not from an export",
        "out -o a.xlsx": "Cannot write .xlsx",
        "out -o b.csv --format jsonl": "is named as csv",
        "k -o b.csv": "neither keeps nor labels",
    }.items():
        assert cause in refusal(capsys, f"export {line}")
    run("export out -o parts --overwrite", "dedup parts/*.parquet -o again")
    assert sorted(os.listdir("parts")) == ["_SUCCESS", "part-00000.parquet"]
    assert "is an input" in refusal(capsys, "export again -o parts --overwrite")


@pytest.mark.parametrize("name", ["a.parquet", "parts"])
def test_a_full_disk_leaves_the_earlier_export(name, monkeypatch, capsys):
    def fill_the_disk(file, *_):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "full")

    def everything():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    run("dedup in -o out", f"export out -o {name}")
    before = everything()
    monkeypatch.setitem(WRITERS, "parquet", fill_the_disk)
    assert "No space left" in refusal(capsys, f"export out -o {name} --overwrite")
    assert everything() == before


def test_shards_that_are_half_moved_are_not_read():
    run("dedup in -o out", "export out -o parts --shard-rows 20")
    os.mkdir("parts/.gpuclust-ready")
    os.rename("parts/part-00002.parquet", "parts/.gpuclust-ready/part-00002.parquet")
    for source in ("parts", "parts/*.parquet", sorted(Path("parts").glob("part*"))):
        with pytest.raises(ValueError, match="has not finished moving"):
            open_dataset(source)


PEAK = """
import resource, sys
from gpuclust.cli.exporting import export
from gpuclust import config_context
before = resource.getrusage(0).ru_maxrss
with config_context(memory="64MB"):
    export("out", "a.parquet")
print(1024 * (resource.getrusage(0).ru_maxrss - before))
"""


@pytest.mark.large
def test_memory_does_not_grow_with_the_input():
    values = RNG.random(400_000 * 256, np.float32)
    table = pa.table({"emb": pa.FixedSizeListArray.from_arrays(values, 256)})
    pq.write_table(table, "x.parquet", use_dictionary=False)
    run("kmeans x.parquet -k 2 --sample 1000 -o out")
    # The peak is inherited from a parent, so the process that is measured is the child of a small shell.
    growth = subprocess.run(["sh", "-c", '"$0" -c "$1"; true', sys.executable, PEAK], capture_output=True).stdout
    assert 0 < int(growth) < values.nbytes / 4
