"""The options that say how the input is read, and what a run tells of it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.preprocessing import StandardScaler

import gpuclust
from gpuclust.cli.degrees import latitude_and_longitude
from gpuclust.cli.invalid import Skipped, ValidRows
from gpuclust.cli.main import main
from gpuclust.cli.runs import Run
from gpuclust.data.row_ranges import row_range_reader

random = np.random.default_rng(0)
GROUP = np.arange(90) % 3
X = random.normal(size=(90, 4)) + 20 * np.eye(4)[GROUP]
BAD = [0, 7, 8, 89]
GOOD = np.delete(np.arange(90), BAD)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    vectors = list(X)
    vectors[0], vectors[7], vectors[8], vectors[89] = None, np.full(4, np.nan), np.zeros(4), np.full(4, np.inf)
    kinds = [None, *np.array(list("abc"))[GROUP[1:]]]
    table = pd.DataFrame({"emb": vectors, "w": [None, *[1.5] * 89], "kind": kinds})
    table.to_parquet("holes.parquet")
    table.iloc[GOOD].to_parquet("clean.parquet", index=False)


def status(line):
    return main([*line.split(), "--device", "cpu"] if not line.startswith("cut") else line.split())


def run(*lines):
    for line in lines:
        assert status(line) == 0


def labels(folder="out"):
    return pd.read_parquet(f"{folder}/labels.parquet")


@pytest.mark.parametrize(
    "command",
    [
        "kmeans -k 3 --weights w",
        "kmeans -k 3 --sample 40",
        "kmedoids -k 3 --standardize",
        "hdbscan",
        "agglomerative -k 3 --linkage single",
        "lvq --target kind",
    ],
)
def test_skip_invalid_equals_a_run_on_the_valid_rows(capsys, command):
    assert status(f"{command} holes.parquet --metric cosine -o out") == 1
    run(f"{command} holes.parquet --metric cosine --skip-invalid --labels-format npy -o out")
    assert "Invalid rows left out: 4 of 90." in capsys.readouterr().out
    run(f"{command} clean.parquet --metric cosine -o clean")
    found, expected = labels(), labels("clean").assign(id=GOOD)
    assert found["id"].tolist() == list(range(90)) and np.flatnonzero(found["invalid"]).tolist() == BAD
    assert (found["label"][BAD].astype(int) == -1).all()
    assert np.load("out/labels.npy").tolist() == found["label"].tolist()
    pd.testing.assert_frame_equal(found.iloc[GOOD].drop(columns="invalid").reset_index(drop=True), expected)
    typical = (np.concatenate(Run(folder).clusters["typical_ids"].to_pylist()) for folder in ("out", "clean"))
    assert next(typical).tolist() == GOOD[next(typical).astype(int)].tolist()


def test_other_commands_skip_the_same_rows():
    options = "-k 3 --linkage single --metric cosine"
    run(
        f"agglomerative holes.parquet {options} --skip-invalid -o out",
        f"agglomerative clean.parquet {options} -o clean",
    )
    Path("texts").write_text("".join(f"text {row}!\n" for row in range(90)))
    run("report out --text-file texts", "cut out -k 2 -o two")
    page = Path("out/report.html").read_text()
    assert "text 88!" in page and "text 7!" not in page
    assert np.flatnonzero(labels("two")["invalid"]).tolist() == BAD
    run(*(f"{command} {folder}" for command in ("evaluate --truth kind", "outliers") for folder in ("out", "clean")))
    assert Path("out/evaluation.json").read_text() == Path("clean/evaluation.json").read_text()
    found, expected = (pd.read_parquet(f"{folder}/outliers.parquet")["score"] for folder in ("out", "clean"))
    assert found[BAD].isna().all() and found[GOOD].tolist() == expected.tolist()

    run("dedup holes.parquet --skip-invalid --threshold 1 -o kept")
    assert pd.read_parquet("kept/keep.parquet")["id"].tolist() == GOOD.tolist()
    assert pd.read_parquet("kept/invalid.parquet")["id"].tolist() == BAD
    run("kmeans clean.parquet -k 3 -o fit", "predict fit holes.parquet --skip-invalid -o new")
    assert np.flatnonzero(labels("new")["invalid"]).tolist() == [0, 7, 89]  # A zero row is a Euclidean point.
    run("choose-k holes.parquet -k 2:3 --skip-invalid", "k-distances holes.parquet --skip-invalid")


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("t.csv", "{},{},x", "1.5,,x"),
        ("t.jsonl", '{{"emb": [{}, {}]}}', '{"emb": null}'),
        ("t.jsonl", '{{"emb": [{}, {}]}}', '{"error": "timeout"}'),
        ("t.jsonl", '{{"emb": [{}, {}]}}', '{"emb": []}'),
    ],
)
def test_missing_values_in_text_files(name, good, bad):
    lines = [bad if row in BAD else good.format(*X[row]) for row in range(90)]
    Path(name).write_text("\n".join(["a,b,note"] * name.endswith("csv") + lines))
    run(f"kmeans {name} -k 3 --skip-invalid --labels-format csv -o out")
    assert np.flatnonzero(pd.read_csv("out/labels.csv")["invalid"]).tolist() == BAD
    assert adjusted_rand_score(GROUP[GOOD], labels()["label"][GOOD]) == 1


def test_valid_rows_by_any_range():
    np.save("x.npy", X)
    rows = ValidRows(gpuclust.open_dataset("x.npy"), Skipped(np.array(BAD)))
    read = row_range_reader(rows, gpuclust.backend.get_backend("cpu"), 10)
    assert len(rows.raw_parts()) == 2
    for start, stop in [(0, 86), (0, 6), (6, 7), (5, 30), (85, 86)]:
        np.testing.assert_array_equal(np.concatenate(list(rows.blocks(2, start, stop))), X[GOOD][start:stop])
        np.testing.assert_array_equal(read(np.array([start]), np.array([stop])), X[GOOD][start:stop])


def test_both_options_when_the_rows_stream(monkeypatch):
    group = np.arange(60_000) % 3
    rows = (random.normal(size=(60_000, 64)) + 20 * (np.arange(64) % 3 == group[:, None])).astype(np.float32)
    rows[::1000, 5] = np.nan
    np.save("large.npy", rows)
    monkeypatch.setattr("gpuclust.data.binding.ResidentExecutor", None)
    run("kmeans large.npy -k 3 --skip-invalid --standardize --memory 12MB -o out")
    assert adjusted_rand_score(np.where(np.isnan(rows[:, 5]), -1, group), labels()["label"]) == 1


def test_an_error_names_the_files_row_though_others_were_skipped(capsys):
    Path("map.csv").write_text("lat,lon\n,1.5\n1.5,2.5\n95.5,3.5\n")
    assert status("dbscan map.csv --metric haversine --eps 1km --skip-invalid -o out") == 1
    assert "Row 2 of map.csv has a latitude of 95.5" in capsys.readouterr().err


def test_standardize_also_for_predict_and_evaluate(capsys):
    table = pd.DataFrame(X[:, :3], columns=list("abc")).assign(size=random.normal(0, 1e7, 90), fixed=2.5)
    table.to_parquet("t.parquet")
    table[:30].to_parquet("some.parquet")
    assert status("kmeans t.parquet -k 3 -o out") == 1 and "--standardize" in capsys.readouterr().err
    run("kmeans t.parquet -k 3 --standardize -o out", "predict out some.parquet -o new")
    scaled = StandardScaler().fit_transform(table)
    expected = gpuclust.KMeans(3, random_state=0, device="cpu").fit(scaled)
    np.testing.assert_allclose(gpuclust.load("out/model.npz").cluster_centers_, expected.cluster_centers_, atol=1e-9)
    pd.testing.assert_frame_equal(labels("new"), labels()[:30])
    run("evaluate new")
    found = json.loads(Path("new/evaluation.json").read_text())["silhouette"]
    assert found == pytest.approx(silhouette_score(scaled[:30], expected.labels_[:30]))


def test_descriptions_are_in_the_files_units():
    pd.DataFrame({"kind": np.array(list("abc"))[GROUP], "a": X[:, 0], "b": 100 * X[:, 1]}).to_parquet("t.parquet")
    run("cobweb t.parquet -k 3 --standardize -o out")
    for concept in json.loads(Path("out/concepts.json").read_text()):
        members = 100 * X[labels()["label"] == concept["label"], 1]
        assert concept["columns"]["b"]["mean"] == pytest.approx(members.mean())


def test_the_readers_options_hold_when_the_input_is_opened_again():
    lines = ["1:2:3:4", *(":".join(f"{value:.3f}".replace(".", ",") for value in row) for row in X)]
    Path("export").write_text("\n".join(["9:9:9:9", *lines]))
    run("kmeans export -k 3 --input-format csv --delimiter : --decimal , --header --skip-rows 1 -o out")
    np.testing.assert_allclose(Run("out").rows.read(), X, atol=1e-3)
    assert Run("out").record["input"]["columns"] == ["1", "2", "3", "4"]


def test_predict_follows_the_columns_of_a_table_without_a_header():
    pd.DataFrame(X).assign(name=[f"n{row}" for row in range(90)]).to_csv("t.csv", header=False, index=False)
    run("kmeans t.csv -k 3 --column 2,0 --id 4 -o out", "predict out t.csv -o new")
    pd.testing.assert_frame_equal(labels("new"), labels())


@pytest.mark.parametrize("command", ["hdbscan", "chameleon -k 3", "agglomerative -k 3 --linkage single"])
def test_recall_and_a_saved_graph(capsys, command):
    np.save("x.npy", X)
    gpuclust.neighbor_graph(X, 15, device="cpu").save("graph.npz")
    gpuclust.neighbor_graph(X[:50], 15, device="cpu").save("other.npz")
    run(f"{command} x.npy --recall 0.9 -o out", f"{command} x.npy --graph graph.npz -o given")
    assert Run("out").parameters["recall"] == 0.9
    assert adjusted_rand_score(GROUP, labels()["label"]) == adjusted_rand_score(GROUP, labels("given")["label"]) == 1
    assert status(f"{command} x.npy --graph other.npz -o given") == 1 and "50" in capsys.readouterr().err


def test_the_graph_may_be_the_folder_of_neighbors(capsys):
    np.save("x.npy", X)
    run("neighbors x.npy -o graph", "agglomerative x.npy -k 2 --linkage single --graph graph -o tree")
    run("cut tree -k 3 -q -o out")
    assert adjusted_rand_score(GROUP, labels()["label"]) == 1
    assert status("hdbscan x.npy --graph out -o new") == 1 and "gpuclust neighbors" in capsys.readouterr().err
    assert status("hdbscan x.npy --graph graph -o graph --overwrite") == 1 and "an input" in capsys.readouterr().err


def test_a_run_tells_what_it_used_and_left_out(capsys):
    Path("data").mkdir()
    Path("data/README.md").write_text("About these rows")
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "label": GROUP, "note": "text"}).to_csv("data/t.csv", index=False)
    run("kmeans data -k 3 -q -o out")
    printed, record = capsys.readouterr(), Run("out").record["input"]
    for told in ("Files: data/t.csv.", "data/README.md", "Columns: 'a', 'b'.", "'label' (", "Id: the row number"):
        assert told in printed.out
    assert list(record["left_out"]) == ["label", "note"] and not printed.err
    assert [Path(file["path"]).name for file in record["passed_over"]] == ["README.md"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("x y", "y x"),
        ("POINT_X POINT_Y z", "POINT_Y POINT_X"),
        ("x y lng lat", "lat lng"),
        ("lon_y lat_y", "lat_y lon_y"),
        ("decimalLongitude decimalLatitude", "decimalLatitude decimalLongitude"),
        ("lon other", "other lon"),
        ("other lat", "lat other"),
        ("lat1 lon1 lat2 lon2 x y", ""),
        ("tax latency", ""),
    ],
)
def test_which_column_is_latitude(names, expected):
    assert latitude_and_longitude(names.split()) == (expected.split() or None)


@pytest.mark.parametrize("columns", ["", "--column x,y"])
def test_x_is_longitude_and_other_columns_raise_no_alarm(capsys, columns):
    table = pd.DataFrame({"x": 100 + X[:, 0], "y": X[:, 1], "population": np.arange(90) * 99991 + 5})
    table.to_csv("map.csv", index=False)
    run(f"dbscan map.csv --metric haversine --eps 500km {columns} -q -o out")
    np.testing.assert_allclose(np.degrees(Run("out").rows.read()), table[["y", "x"]])
    assert not capsys.readouterr().err


def test_invalid_rows_are_numbered_where_ids_repeat(tmp_path):
    pd.DataFrame({"id": ["a", "a", "b"], "e": [[1.0, 2.0], None, [2.0, 1.0]]}).to_parquet(tmp_path / "t.parquet")
    assert main(["dedup", tmp_path / "t.parquet", "--skip-invalid", "-o", tmp_path / "out"]) == 0
    assert pd.read_parquet(tmp_path / "out/invalid.parquet").to_dict("list") == {"id": ["a"], "row": [1]}


def test_standardize_takes_a_column_beside_a_series(capsys):
    pd.DataFrame(np.tile(X, 2)).add_prefix("f").assign(year=2020 + GROUP).to_csv("t.csv", index=False)
    assert status("kmeans t.csv -k 3 -o out") == 1 and "'year'" in capsys.readouterr().err
    assert status("kmeans t.csv -k 3 --standardize -o out") == 0
    assert gpuclust.load("out/model.npz").cluster_centers_.shape == (3, 9)
