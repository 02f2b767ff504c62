"""Which columns are clustered: the vectors in whatever form, and never metadata in their place."""

import base64
import hashlib
import json
import uuid

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.datasets import load_digits, load_iris

from gpuclust import open_dataset
from gpuclust.io import json_files
from gpuclust.io.file_dataset import FileDataset
from gpuclust.io.shards import Shards

RANDOM = np.random.default_rng(0)
X = (RANDOM.normal(size=(3, 16)).repeat(30, 0) * 5 + RANDOM.normal(size=(90, 16))).astype(np.float32).astype(float)
X[::2, 3] = 0
NAMES = [f"f{place}" for place in range(16)]
WORDS = [2 * letter for letter in "abcdefghijklmnop"]  # names that make no series
N_TOKENS = RANDOM.integers(5, 500, 90).tolist()


def spark(row):
    if row[3]:
        return {"type": 1, "size": None, "indices": None, "values": row.tolist()}
    return {"type": 0, "size": 16, "indices": np.flatnonzero(row).tolist(), "values": row[row != 0].tolist()}


def encoded(row, dtype):
    return base64.b64encode(row.astype(dtype).tobytes()).decode()


def buffer(row):
    return {"type": "Buffer", "data": list(row.tobytes())}


def write(folder, suffix, columns):
    path = folder / f"t.{suffix}"
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    if suffix == "parquet":
        pq.write_table(pa.table(columns), path, row_group_size=40)
    elif suffix == "csv":
        pd.DataFrame(columns).to_csv(path, index=False)
    elif suffix == "jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    else:
        path.write_text(json.dumps(rows, indent=1))
    return path


def frame(**extra):
    return dict(zip(NAMES, X.T.tolist(), strict=True)) | {name: list(values) for name, values in extra.items()}


FORMS = {
    "Spark": (spark, "parquet jsonl"),
    "an object for each value": (lambda row: [{"element": value} for value in row.tolist()], "jsonl"),
    "base64": (lambda row: encoded(row, "<f4"), "parquet csv jsonl"),
    "base64 of doubles": (lambda row: encoded(row, "<f8"), "csv"),
    "base64 for URLs": (lambda row: base64.urlsafe_b64encode(row.astype("<f4")).decode().rstrip("="), "parquet csv"),
    "base64 in lines": (lambda row: base64.encodebytes(row.astype("<f4").tobytes()).decode(), "parquet csv"),
    "base64, printed": (lambda row: str(base64.b64encode(row.astype("<f4"))), "csv"),
    "bytes": (lambda row: row.astype("<f4").tobytes(), "parquet"),
    "Node's Buffer": (lambda row: buffer(row.astype("<f4")), "jsonl json"),
    "batch of one": (lambda row: [row.tolist()], "parquet csv jsonl json"),
    "strings": (lambda row: list(map(str, row.tolist())), "parquet csv jsonl"),
    "nested": (lambda row: {"text": row.tolist(), "model": "m"}, "parquet jsonl json"),
    "OpenAI": (lambda row: {"body": {"data": [{"index": 0, "embedding": row.tolist()}]}}, "parquet jsonl"),
    "OpenAI base64": (lambda row: {"body": {"data": [{"embedding": encoded(row, "<f4")}]}}, "jsonl"),
}
UNREADABLE = {
    "float16": (lambda row: encoded(row, "<f2"), "parquet csv jsonl"),
    "16 int8": (lambda row: (row * 5).astype("i1").tobytes(), "parquet"),
    "16 int8 as base64": (lambda row: encoded(row * 5, "i1"), "csv"),
    "Node's Buffer of small integers": (lambda row: buffer(np.abs(row).astype("u1")), "jsonl"),
    "hexadecimal": (lambda row: row.astype("<f4").tobytes().hex(), "parquet csv"),
    "PostgreSQL's bytea": (lambda row: "\\x" + row.astype("<f4").tobytes().hex(), "csv"),
    "bits": (lambda row: "".join(map(str, np.tile(row > 0, 4) * 1)), "parquet csv"),
    "bytes, printed": (lambda row: str(row.astype("<f4").tobytes()), "csv"),
    "sparsevec": (lambda row: "{" + ",".join(f"{i}:{value}" for i, value in enumerate(row, 1)) + "}/16", "parquet csv"),
    "a struct for each value": (lambda row: [{"element": value} for value in row.tolist()], "parquet"),
    "one for each token": (lambda row: [row.tolist()] * 3, "parquet csv jsonl"),
    "semicolons": (lambda row: ";".join(map(str, row)), "parquet csv jsonl"),
    "JSON in a cell": (lambda row: json.dumps({"v": row.tolist()}), "parquet csv"),
    "sparse, without size": (lambda row: {"indices": list(range(16)), "values": row.tolist()}, "parquet jsonl"),
    "several inputs": (lambda row: {"data": [{"embedding": row.tolist()}] * 2}, "parquet jsonl"),
}


def cases(forms):
    return [(form, suffix) for form, (_, suffixes) in forms.items() for suffix in suffixes.split()]


@pytest.mark.parametrize(("form", "suffix"), cases(FORMS))
def test_vectors_in_any_form_win_over_metadata(tmp_path, form, suffix):
    dataset = open_dataset(write(tmp_path, suffix, {"n_tokens": N_TOKENS, "v": list(map(FORMS[form][0], X))}))
    np.testing.assert_array_equal(dataset.read(), X)
    np.testing.assert_array_equal(np.vstack(list(dataset.blocks(7, 35, 50))), X[35:50])
    assert "n_tokens" in dataset.left_out


@pytest.mark.parametrize(("form", "suffix"), cases(UNREADABLE))
def test_vectors_that_cannot_be_read_are_not_passed_over(tmp_path, form, suffix):
    path = write(tmp_path, suffix, {"n_tokens": N_TOKENS, "v": list(map(UNREADABLE[form][0], X))})
    with pytest.raises(ValueError, match=r"Column 'v.* may hold vectors"):
        open_dataset(path)
    assert open_dataset(path, "n_tokens").read()[:, 0].tolist() == N_TOKENS


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_a_late_row_with_two_vectors_is_named(tmp_path, suffix):
    values = [{"data": [{"embedding": [0.5, 1.5]}] * (1 + (row == 299))} for row in range(300)]
    with pytest.raises(ValueError, match=r"Row 299 .* has 2 vectors in column 'body.data\[0\].embedding'"):
        open_dataset(write(tmp_path, suffix, {"body": values})).read()


def test_each_row_may_be_a_buffer(tmp_path):
    (tmp_path / "t.json").write_text(json.dumps([buffer(row.astype("<f4")) for row in X]))
    np.testing.assert_array_equal(open_dataset(tmp_path / "t.json").read(), X)


def test_uuids_are_no_vectors(tmp_path):
    keys = [uuid.uuid5(uuid.NAMESPACE_OID, str(row)) for row in range(90)]
    columns = {"a": X[:, 0], "b": X[:, 1], "key": [k.bytes for k in keys], "guid": [k.bytes_le for k in keys]}
    columns["user_id"] = [hashlib.md5(key.bytes).digest() for key in keys]
    assert open_dataset(write(tmp_path, "parquet", columns)).features == ["a", "b"]


def test_an_object_of_two_lists_is_a_row_only_if_their_lengths_differ(tmp_path):
    (path := tmp_path / "t.json").write_text('{"name": ["a", "b", "c"], "x": [0.5, 1.5, 2.5]}')
    with pytest.raises(ValueError, match="one JSON object"):
        open_dataset(path)
    path.write_text('{"tags": ["a"], "x": [0.5, 1.5, 2.5]}')
    assert open_dataset(path).shape == (1, 3)


def test_hashes_and_dates_are_no_vectors(tmp_path):
    digests = [hashlib.sha256(bytes([row])).digest() for row in range(90)]
    columns = frame(
        hex=(d.hex() for d in digests),
        b64=(base64.b64encode(d).decode() for d in digests),
        when=["2024-01-02 03:04:05.678"] * 90,
    )
    assert open_dataset(write(tmp_path, "csv", columns)).features == NAMES


@pytest.mark.parametrize(
    "word",
    [
        "2024-01-02 03:04",
        "12:30",
        "9f1c2ab4-77de-4c1b-a0e3-5b6f0d8e21c7",
        "9F1C2AB4-77DE-4C1B-A0E3-5B6F0D8E21C7",
        "images/train/Cats/img_000001",
    ],
)
def test_times_and_words_that_are_valid_base64_are_no_vectors(tmp_path, word):
    columns = {"a": X[:, 0].tolist(), "b": X[:, 1].tolist(), "key": [word] * 90}
    assert open_dataset(write(tmp_path, "csv", columns)).features == ["a", "b"]


def test_libsvms_labels_are_not_clustered_in_place_of_its_rows(tmp_path):
    lines = (f"{1 - 2 * (row % 2)} 1:{values[0]} 2:{values[1]}\n" for row, values in enumerate(X))
    (tmp_path / "t.txt").write_text("".join(lines))
    with pytest.raises(ValueError, match="may hold vectors"):
        open_dataset(tmp_path / "t.txt")


@pytest.mark.parametrize("index", [False, True])
def test_two_levels_of_headers(tmp_path, index):
    pd.DataFrame(X, columns=pd.MultiIndex.from_product([["emb"], range(16)])).to_csv(tmp_path / "t.csv", index=index)
    np.testing.assert_allclose(open_dataset(tmp_path / "t.csv", list(map(str, range(16)))).read(), X, rtol=1e-6)


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_second_arrow_stream_is_not_passed_over(tmp_path, compression):
    table = pa.table({"v": list(X)})
    with (tmp_path / "t.arrow").open("wb") as file:
        for _ in range(2):
            with pa.ipc.new_stream(file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as out:
                out.write_table(table)
    with pytest.raises(ValueError, match="goes on after the end"):
        open_dataset(tmp_path / "t.arrow")


def test_lenient_reading_refuses_a_shard_of_another_width(tmp_path):
    for part, rows in enumerate((X, X[:, :8])):
        pq.write_table(pa.table({"v": list(rows)}), tmp_path / f"{part}.parquet")
    with pytest.raises(ValueError, match=r"1\.parquet has 8 values in column 'v', but .* have 16"):
        FileDataset(Shards(tmp_path), ["v"], lenient=True)


@pytest.mark.parametrize("name", ["label", "Class", "target", "true_label", "y", "Species"])
def test_a_class_is_left_out(tmp_path, name):
    path = write(tmp_path, "csv", frame(**{name: RANDOM.integers(3, size=90)}))
    with pytest.warns(UserWarning, match="class label and is left out"):
        np.testing.assert_array_equal(open_dataset(path).read().astype(np.float32), X)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_a_short_list_is_not_clustered_in_place_of_a_series_of_columns(tmp_path, suffix):
    with pytest.raises(ValueError, match=r"'box', and a longer series .*'f0'"):
        open_dataset(write(tmp_path, suffix, frame(box=X[:, :4].tolist())))


def test_an_unnamed_index_of_fractions_is_left_out(tmp_path):
    pd.DataFrame(X, RANDOM.random(90), NAMES).to_csv(tmp_path / "t.csv")
    with pytest.warns(UserWarning, match="row number or id"):
        assert open_dataset(tmp_path / "t.csv").features == NAMES


def test_a_row_of_means_and_one_object_of_words_are_refused(tmp_path):
    (tmp_path / "t.csv").write_text("name,u,v\na,1.5,2\nb,2.5,4\nMean,2,3\n")
    (tmp_path / "t.json").write_text(json.dumps(dict(zip(NAMES, X.tolist(), strict=False))))
    for name, cause in (("t.csv", "Row 2 .* totals"), ("t.json", "one JSON object")):
        with pytest.raises(ValueError, match=cause):
            open_dataset(tmp_path / name)


def test_what_may_be_a_class_under_any_name_is_refused(tmp_path):
    with pytest.raises(ValueError, match=f"'who'.*may be a class.*--column {','.join(NAMES)} "):
        open_dataset(write(tmp_path, "csv", frame(who=np.arange(90) % 3)))
    with pytest.raises(ValueError, match=f"'fine'.*may be a class.*--column {','.join(NAMES)} "):
        open_dataset(write(tmp_path, "csv", frame(fine=np.arange(90) % 9, coarse=np.arange(90) % 3)))
    dummies = frame(red=np.arange(90) % 2, blue=1 - np.arange(90) % 2)
    assert open_dataset(write(tmp_path, "csv", dummies)).shape == (90, 18)
    load_iris(as_frame=True).frame.rename(columns={"target": "flower"}).to_csv(tmp_path / "iris.csv", index=False)
    with pytest.raises(ValueError, match=r"'flower'.*may be a class"):
        open_dataset(tmp_path / "iris.csv")


@pytest.mark.parametrize("series", [NAMES, list(map(str, range(16)))])
@pytest.mark.parametrize(
    ("name", "values"),
    [("kind", np.arange(90) % 3 * 10 + 10), ("y", X[::-1, 0] / 3), ("year", np.arange(90) % 7 + 2015)],
)
def test_any_other_column_beside_a_series_is_refused(tmp_path, series, name, values):
    path = write(tmp_path, "csv", dict(zip(series, X.T, strict=True)) | {name: values})
    with pytest.raises(ValueError, match=f"'{name}' .* beside a series.*--column {','.join(series)} "):
        open_dataset(path)
    assert open_dataset(path, [*series, name]).shape == (90, 17)


def test_any_codes_at_the_end_of_a_table_without_a_header_are_refused(tmp_path):
    np.savetxt(tmp_path / "t.csv", np.column_stack([X, np.arange(90) % 3 * 10 + 10]), delimiter=",")
    with pytest.raises(ValueError, match=r"'16'.*may be a class"):
        open_dataset(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "names", [[*NAMES[:8], *(f"image_{place}" for place in range(8))], [*NAMES[:7], "year"], [*NAMES[:8], *WORDS[:8]]]
)
def test_two_series_and_tables_of_mostly_unrelated_names_are_clustered_whole(tmp_path, names):
    assert open_dataset(write(tmp_path, "csv", dict(zip(names, X.T, strict=False)))).features == names


@pytest.mark.parametrize("names", [["x", "y"], ["X", "Z", "Y"], ["x", "y", "z"], ["area", "price", "rooms"]])
def test_coordinates_and_counts_are_no_classes(tmp_path, names):
    columns = dict(zip(names[:-1], X.T, strict=False)) | {names[-1]: np.arange(90) % 4}
    assert open_dataset(write(tmp_path, "csv", columns)).features == names


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    "extra",
    [
        {"customer_number": RANDOM.integers(10**8, 10**9, 90)},
        {"timestamp": 1.7e9 + np.cumsum(RANDOM.random(90) * 60)},
        {"zip": RANDOM.choice([10115, 80331, 50667], 90)},
        {"created": RANDOM.random(90) * 1e6, "updated": RANDOM.random(90) * 1e6},
    ],
    ids=lambda extra: next(iter(extra)),
)
@pytest.mark.parametrize("names", [NAMES, WORDS], ids=["series", "words"])
def test_a_column_that_drowns_the_others_is_refused(tmp_path, suffix, extra, names):
    path = write(tmp_path, suffix, dict(zip(names, X.T, strict=True)) | extra)
    with pytest.raises(ValueError, match=f"'{next(iter(extra))}'.*--column {','.join(names)} .*--standardize"):
        open_dataset(path)
    assert open_dataset(path, [*names, *extra]).shape == (90, 16 + len(extra))


@pytest.mark.parametrize(
    "rows",
    [
        load_iris().data,
        load_digits().data,
        np.eye(3, 16).repeat(30, 0) * 50 + RANDOM.normal(size=(90, 16)) / 10,
        np.outer(np.arange(90) // 30, [100, 0, 0, 0]) + RANDOM.normal(size=(90, 4)),
        RANDOM.normal(size=(90, 2)) * [20, 1],
    ],
)
def test_ordinary_scales_are_not_refused(tmp_path, rows):
    path = write(tmp_path, "parquet", {f"f{place}": column for place, column in enumerate(rows.T)})
    assert open_dataset(path).shape == rows.shape


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_booleans_are_numbers(tmp_path, suffix):
    flags = RANDOM.random(90) < 0.5
    path = write(tmp_path, suffix, frame(red=flags.tolist(), blue=(~flags).tolist()))
    np.testing.assert_array_equal(open_dataset(path).read()[:, 16:], np.column_stack([flags, ~flags]))


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
@pytest.mark.parametrize("value", [0.5, [0.5, 1.5]])
def test_a_column_that_starts_empty_is_data(tmp_path, suffix, value):
    path = write(tmp_path, suffix, {"x": RANDOM.random(400).tolist(), "late": [None] * 300 + [value] * 100})
    with pytest.raises(ValueError, match=r"Row 0 .* has no value in column 'late'"):
        open_dataset(path).read()
    late = FileDataset(Shards(path), ["late"], lenient=True).read()
    assert np.isnan(late[:300]).all() and (late[300:] == value).all()


def test_a_key_that_comes_late_and_a_shard_without_vectors(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"x": 0.5}\n' * 300 + '{"x": 0.5, "y": 1.5}\n')
    assert open_dataset(tmp_path / "t.jsonl").features == ["x", "y"]
    for part, values in enumerate(([None], [[0.5, 1.5]], [None])):
        pq.write_table(pa.table({"n": [7], "emb": values}), tmp_path / f"{part}.parquet")
    assert open_dataset(tmp_path / "*.parquet").shape == (3, 2)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_lenient_reading_gives_nan_for_bad_rows_alone(tmp_path, suffix):
    values, bad = X.tolist(), {0: None, 7: [], 8: [0.5], 50: [None] * 16, 89: [np.nan] * 16}
    for row, value in bad.items():
        values[row] = value
    dataset = FileDataset(Shards(write(tmp_path, suffix, {"n": N_TOKENS, "v": values})), ["v"], lenient=True)
    expected = np.where(np.isin(np.arange(90), list(bad))[:, None], np.nan, X)
    np.testing.assert_array_equal(dataset.read(), expected)
    np.testing.assert_array_equal(np.vstack(list(dataset.blocks(8))), expected)


def test_the_id_column_is_the_default_id_unless_it_is_clustered(tmp_path):
    path = write(tmp_path, "parquet", frame(ID=range(190, 100, -1)))
    assert open_dataset(path).ids().tolist() == list(range(190, 100, -1))
    assert open_dataset(path, ["ID", "f0"]).id_column is None
    np.savez(tmp_path / "x.npz", emb=X, id=np.arange(3))
    assert open_dataset(tmp_path / "x.npz").id_column is None


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_is_read_across_blocks(tmp_path, monkeypatch, indent):
    monkeypatch.setattr(json_files, "BLOCK_BYTES", 100)
    (path := tmp_path / "t.json").write_text(text := json.dumps(X.tolist(), indent=indent))
    np.testing.assert_array_equal(open_dataset(path).read(), X)
    path.write_text(text[:-30])
    with pytest.raises(ValueError, match=r"Row 89 of .* is not valid JSON"):
        open_dataset(path)


def test_h5ad(tmp_path):
    with h5py.File(path := tmp_path / "t.h5ad", "w") as file:
        file["X"], file["varm/PCs"], file["var/_index"] = X, X[:16], NAMES
        file["obs/_index"], file["obs/n_genes"] = [f"cell{row}" for row in range(90)], N_TOKENS
        file["obs/kind/codes"], file["obs/kind/categories"] = [1, 0, -1] * 30, ["B", "T"]
        file["obs"].attrs["_index"] = "_index"
    dataset = open_dataset(path)
    np.testing.assert_array_equal(dataset.read(), X)
    assert (dataset.ids()[-1], dataset.column("obs/kind")[:3].tolist()) == ("cell89", ["T", "B", None])
    with h5py.File(path, "a") as file:
        del file["X"]
        file["X/data"], file["X/indices"], file["X/indptr"], file["obsm/X_umap"] = [1.0], [0], [0] * 91, X[:, :2]
    with pytest.raises(ValueError, match=r"'X' .* may hold vectors.*obsm/X_umap"):
        open_dataset(path)
    np.testing.assert_array_equal(open_dataset(path, "obsm/X_umap").read(), X[:, :2])


@pytest.mark.parametrize("failure", ["rate limit", {"error": 429}])
@pytest.mark.parametrize("form", [np.ndarray.tolist, lambda row: encoded(row, "<f4")])
def test_vectors_are_found_among_many_failed_calls(tmp_path, form, failure):
    values = [failure if place % 3 else form(row) for place, row in enumerate(X)]
    path = write(tmp_path, "jsonl", {"n_tokens": N_TOKENS, "v": values})
    with pytest.raises(ValueError, match=r"Row 1 of .* in column 'v'"):
        open_dataset(path).read()
    np.testing.assert_array_equal(FileDataset(Shards(path), ["v"], lenient=True).read()[::3], X[::3])
