"""What the report holds. test_report_page.py reads it in a browser."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import haversine_distances

import gpuclust
from gpuclust.cli.main import main
from gpuclust.plot.report import clustering, places
from gpuclust.plot.report.api import report
from gpuclust.plot.report.colours import Colouring
from gpuclust.plot.report.excerpt import take_excerpt

COLUMN = "<i>x</i>"
WIDE, CLASSES = make_blobs(600, 16, centers=6, random_state=0)
TEXTS = [f"{('apple', 'boat', 'cello', 'dune', 'elk', 'fern')[label]} {row}" for row, label in enumerate(CLASSES)]


def clusters_of(data):
    return data["levels"][data["chosen"]]["clusters"]


def ids_of(data, kind):
    return [[data["rows"]["id"][place] for place in places] for places in clusters_of(data)[kind]]


def agreement(points, labels):
    """The share of each point's 5 nearest on the map that have its label."""
    return (labels[cKDTree(points).query(points, 6)[1][:, 1:]] == labels[:, None]).mean()


def map_agreement(data, labels):
    rows = data["rows"]
    return agreement(np.column_stack([rows["x"], rows["y"]]), labels[np.array(rows["id"], int)])


def test_typical_and_outlying_rows_are_the_nearest_and_the_farthest(out, table, data_of):
    assert main(["report", out, "--text", "note", "--examples", 3, "--map-rows", 20]) == 0
    data, labels = data_of(out), pd.read_parquet(out / "labels.parquet")
    for label, rows in labels.sort_values("distance").groupby("label"):
        for kind, ids in (("typical", rows["id"][:3]), ("outlying", rows["id"][:-4:-1])):
            held = clusters_of(data)[kind][label]
            assert ids_of(data, kind)[label] == list(map(str, ids))
            assert [data["rows"]["text"][place] for place in held] == table["note"][ids.index].tolist()
            np.testing.assert_allclose([data["rows"]["x"][at] for at in held], table[COLUMN][ids.index], atol=0.01)
    assert (data["sampled"], sorted(clusters_of(data)["size"])) == (20, [50, 100, 150])


def test_hdbscan_has_the_typical_rows_of_its_files_and_a_fair_sample_of_noise(tmp_path, data_of):
    noise = np.random.default_rng(0).uniform(-40, 40, (400, 16))
    np.save(tmp_path / "rows.npy", np.vstack([WIDE, noise]))
    assert main(["hdbscan", tmp_path / "rows.npy", "--min-cluster-size", 30, "-o", tmp_path / "out", "-q"]) == 0
    assert main(["report", tmp_path / "out"]) == 0
    data, files = data_of(tmp_path / "out"), pd.read_parquet(tmp_path / "out/clusters.parquet")
    assert ids_of(data, "typical") == [list(map(str, ids)) for ids in files["typical_ids"]]
    assert (clusters_of(data)["kind"][0], ids_of(data, "typical")[0], ids_of(data, "outlying")[0]) == ("noise", [], [])
    first = np.array(data["rows"]["id"], int)[np.array(data["rows"]["cluster"]) == 0][:40]
    assert first.min() < 700 and first.max() > 900


@pytest.mark.parametrize(
    ("words", "titles"),
    [
        (["dbscan", "--eps", "60km", "--metric", "haversine", "--column", f"{COLUMN},y"], ["longitude", "latitude"]),
        (["dbscan", "--eps", 1e-9, "--column", "y"], ["y", "row"]),
        (["gmm", "-k", 3, "--standardize"], [f"{COLUMN}, standardised", "y, standardised"]),
        (["kmeans", "-k", 1, "--metric", "cosine"], [COLUMN, "y"]),
        (["cobweb", "--column", "y,note"], None),
        (["lvq", "--target", "note"], [COLUMN, "y"]),
    ],
    ids=["map points", "all noise", "probabilities", "one cluster", "nominal columns", "classes"],
)
def test_other_kinds_of_run(words, titles, table, tmp_path, data_of):
    table.assign(note=table["note"].str[:4]).to_parquet(rows := tmp_path / "rows.parquet")
    assert main([words[0], rows, *words[1:], "--id", "key", "-o", tmp_path / "out", "-q"]) == 0
    assert main(["report", tmp_path / "out"]) == 0
    data = data_of(tmp_path / "out")
    assert data["axes"]["titles"] == titles
    assert sum(clusters_of(data)["size"]) == len(data["rows"]["x"]) == 300


def test_texts_from_other_files_must_match_the_labels(out, table, tmp_path, capsys, data_of):
    (lines := tmp_path / "texts.txt").write_text("".join(f"{text}\r\n" for text in table["note"]), "utf-8")
    table.to_csv(same := tmp_path / "same.csv", index=False)
    for words in (["--text-file", lines], ["--text-file", same, "--text", "note"]):
        assert main(["report", out, *words]) == 0
        rows = data_of(out)["rows"]
        assert sorted(zip(map(int, rows["id"]), rows["text"], strict=True)) == list(
            table.set_index("key")["note"].items()
        )
    before = (out / "report.html").read_bytes()
    lines.write_text("one\ntwo\n")
    table[:299].to_parquet(short := tmp_path / "short.parquet")
    table[::-1].to_parquet(turned := tmp_path / "turned.parquet")
    for words, message in (
        (["--text-file", lines], "has 2 lines, but there are 300 labels"),
        (["--text-file", short, "--text", "note"], "has 299 rows, but there are 300 labels"),
        (["--text-file", turned, "--text", "note"], "where the labels have 9007199254740993"),
        (["--input", turned, "--text", "note"], "where the labels have"),
        (["--text-file", same], "name its column"),
        (["--text", "absent"], "absent"),
    ):
        assert main(["report", out, *words]) == 1
        assert message in capsys.readouterr().err
    assert (out / "report.html").read_bytes() == before


@pytest.mark.parametrize("sample", [[], ["--sample", 300]], ids=["all rows", "a sample"])
def test_auto_leaves_a_map_and_a_report_that_agree_with_its_files(sample, tmp_path, data_of):
    pd.DataFrame({"embedding": list(WIDE), "body": TEXTS}).to_parquet(rows := tmp_path / "rows.parquet")
    out = tmp_path / "out"
    assert main(["auto", rows, "--text", "body", "-o", out, "-q", *sample]) == 0
    data, labels = data_of(out), pd.read_parquet(out / "labels.parquet")
    assert labels["label"].min() == 0
    assert agreement(labels[["x", "y"]].to_numpy(), CLASSES) > 0.98
    np.testing.assert_allclose(data["rows"]["x"], labels["x"][np.array(data["rows"]["id"], int)], atol=0.01)
    names = pd.read_parquet(out / "levels.parquet").set_index(["level", "label"])["name"]
    assert len(data["levels"]) == labels.columns.str.startswith("level_").sum() > 1
    for number, level in enumerate(data["levels"]):
        found = pd.DataFrame(level["clusters"]).astype({"label": int})
        assert found["size"].tolist() == labels[f"level_{number}"].value_counts().sort_index().tolist()
        assert all(names[number, row.label] == row.name for row in found.dropna(subset="name").itertuples())
    assert {"apple", "fern"} <= set(clusters_of(data)["name"])
    assert main(["report", out]) == 0 and data_of(out) == data
    assert main(["cut", out, "--level", 0, "-o", tmp_path / "cut"]) == 0
    assert pd.read_parquet(tmp_path / "cut/labels.parquet")[["x", "y"]].equals(labels[["x", "y"]])


def test_auto_searches_once_for_clusters_and_map(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuclust.algorithms.manifold.umap.neighbor_graph", None)
    np.save(tmp_path / "rows.npy", WIDE)
    assert main(["auto", tmp_path / "rows.npy", "-o", tmp_path / "out", "-q"]) == 0
    model = gpuclust.AutoCluster().fit(WIDE)
    assert pd.read_parquet(tmp_path / "out/labels.parquet")["label"].tolist() == model.labels_.tolist()
    assert report(WIDE, model, tmp_path / "report.html").exists()


def test_the_demo_leaves_a_report_and_says_where(tmp_path, monkeypatch, capsys, data_of):
    monkeypatch.chdir(tmp_path)
    assert main(["demo", "-q"]) == 0
    assert str((tmp_path / "gpuclust-demo/report.html").resolve()) in capsys.readouterr().out
    assert any("seven" in name for name in clusters_of(data_of(tmp_path / "gpuclust-demo"))["name"])


@pytest.mark.parametrize(
    ("X", "model"),
    [
        (WIDE, gpuclust.KMeans(6, random_state=0)),
        (WIDE, gpuclust.GaussianMixture(6, random_state=0)),
        (WIDE, gpuclust.DBSCAN(20, metric="minkowski", p=1.5)),
        (cdist(WIDE, WIDE), gpuclust.DBSCAN(7, metric="precomputed")),
        (scipy.sparse.csr_matrix((pairs := cdist(WIDE, WIDE)) * (pairs < 8)), gpuclust.DBSCAN(7, metric="precomputed")),
        (np.exp(-cdist(WIDE, WIDE)), gpuclust.SpectralClustering(6, affinity="precomputed", random_state=0)),
        (pd.DataFrame({"a": WIDE[:, 0], "kind": CLASSES.astype(str)}), gpuclust.Cobweb()),
        (WIDE, CLASSES),
        (WIDE, [text.split()[0] for text in TEXTS]),
        (WIDE, [CLASSES // 3, CLASSES]),
    ],
    ids=["k-means", "mixture", "p", "distances", "sparse", "similarities", "nominal", "labels", "words", "levels"],
)
def test_from_python_the_map_keeps_the_classes_apart(X, model, tmp_path, data_of):
    model = model.fit(X) if hasattr(model, "fit") else model
    assert report(X, model, tmp_path / "report.html", TEXTS) == tmp_path / "report.html"
    data = data_of(tmp_path)
    assert map_agreement(data, CLASSES) > 0.98
    assert any("apple" in (name or "") for name in data["levels"][-1]["clusters"]["name"])


@pytest.mark.parametrize("column", [list, np.array, lambda v: pd.Series(v, index=[2, 1, 0]), pl.Series, pa.array])
def test_any_column_of_texts(column, tmp_path, data_of):
    report(np.eye(3), [0, 0, 1], tmp_path / "report.html", column(["a\0<", None, "é"]), ids=column(["x", "y", "z"]))
    rows = data_of(tmp_path)["rows"]
    assert dict(zip(rows["id"], rows["text"], strict=True)) == {"x": "a\0<", "y": "", "z": "é"}


@pytest.mark.parametrize("X", [np.ones((1, 5)), np.ones((40, 5)), np.ones((40, 2)), WIDE[:40, :2] * 1e-30])
def test_degenerate_rows_get_a_finite_map(X, tmp_path, data_of):
    report(X, np.arange(len(X)) % 2, tmp_path / "report.html")
    assert len(np.unique(data_of(tmp_path)["rows"]["x"])) >= len(np.unique(X[:, 0]))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"model": CLASSES[:5]}, ValueError, "5 labels for 600 rows"),
        ({"model": gpuclust.KMeans(2)}, NotFittedError, "not fitted"),
        ({"model": [CLASSES, CLASSES // 3]}, ValueError, "coarse to fine"),
        ({"texts": TEXTS[:2]}, ValueError, "2 texts, but 600 rows"),
        ({"texts": "body"}, TypeError, "a list or a column"),
        ({"embedding": WIDE}, ValueError, r"shape \(600, 2\)"),
        ({"X": np.where(np.arange(600)[:, None] == 7, np.nan, WIDE)}, ValueError, "Row 7"),
    ],
)
def test_bad_input_is_named_and_leaves_an_earlier_page(arguments, error, message, tmp_path):
    (path := tmp_path / "report.html").write_text("earlier")
    with pytest.raises(error, match=message):
        report(**{"X": WIDE, "model": CLASSES, "path": path, **arguments})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_a_cluster_across_the_date_line_is_located(tmp_path, data_of):
    X = np.radians([[10, 179], [10, -179], [11, 180], [9, 180]])
    report(X, [0] * 4, tmp_path / "report.html", metric="haversine")
    found, metres = clusters_of(data_of(tmp_path)), haversine_distances(X, np.radians([[10, 180]])) * 6_371_009
    np.testing.assert_allclose([found["latitude"][0], abs(found["longitude"][0])], [10, 180], atol=0.01)
    np.testing.assert_allclose([found["radius_metres"][0], found["spread"][0]], [metres.max(), metres.mean()], 2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_clusters_that_touch_differ_in_colour(seed):
    points = np.random.default_rng(seed).random((20_000, 2))
    labels = cKDTree(points[:300]).query(points)[1]
    colours, beside = Colouring(points)(labels, 300), labels[cKDTree(points).query(points, 3)[1]]
    assert not ((beside != labels[:, None]) & (colours[beside] == colours[labels, None])).any()


def test_long_texts_are_cut_and_then_rows_are_left_out():
    assert take_excerpt({"text": ["a" * 900]}, 0).cut is None
    cut = take_excerpt({"text": ["é" * 5000] * 100}, 0, 110_000)
    assert (cut.size, cut.cut, cut.columns["text"][0].as_py()) == (100, 500, "é" * 500 + "…")
    fewer = take_excerpt({"text": ["<" * 5000] * 100}, 0, 110_000)  # Each takes 6 bytes in the page.
    assert fewer.cut == 250 and 65 < fewer.size < 110_000 / (250 * 6)


def test_a_page_past_its_limits_keeps_true_sizes(tmp_path, monkeypatch, data_of):
    monkeypatch.setattr(places, "MAX_ROWS", 1000)
    monkeypatch.setattr(clustering, "DATA_BYTES", 200_000)
    random = np.random.default_rng(0)
    labels = random.geometric(0.01, 5000) - 2
    report(random.random((5000, 2)), labels, tmp_path / "report.html", ["word " * 200] * 5000)
    data, sizes = data_of(tmp_path), np.unique(labels, return_counts=True)[1]
    assert len(str(data)) < 220_000 and data["sampled"] < len(data["rows"]["id"]) <= 1000
    found = clusters_of(data)
    assert found["size"][:-1] == [(labels == int(label)).sum() for label in found["label"][:-1]]
    assert (found["kind"][0], found["kind"][-1], sum(found["size"])) == ("noise", "others", 5000)
    assert len(found["size"]) - 1 + data["levels"][0]["others"] == len(sizes)


@pytest.mark.parametrize("way", ["python", "row numbers", "ids"])
def test_dropped_rows_stand_beside_the_kept(way, tmp_path, data_of):
    random = np.random.default_rng(0)
    X = np.repeat(random.normal(size=(30, 16)), 2, axis=0) + random.normal(0, 0.05, (60, 16))
    texts, out = [f"text {row}" for row in range(60)], tmp_path / "out"
    if way == "python":
        out.mkdir()
        report(X, gpuclust.deduplicate(X, 0.95), out / "report.html", texts)
    else:
        ids = {"id": [f"k{row}" for row in range(60)]} if way == "ids" else {}
        pd.DataFrame({"embedding": list(X), "body": texts, **ids}).to_parquet(tmp_path / "rows.parquet")
        assert (
            main(["dedup", tmp_path / "rows.parquet", "-o", out, "-q"]) == main(["report", out, "--text", "body"]) == 0
        )
    data = data_of(out)
    similarity = 1 - np.diag(cdist(X[::2], X[1::2], "cosine"))
    order = np.argsort(similarity)
    np.testing.assert_allclose(data["pairs"]["similarity"], similarity[order], atol=1e-6)
    assert data["pairs"]["keptText"] == [texts[2 * pair] for pair in order]
    assert data["pairs"]["droppedText"] == [texts[2 * pair + 1] for pair in order]
    assert data["counts"] == np.histogram(similarity, data["edges"])[0].tolist() and sum(data["counts"]) == 30


def test_rows_that_match_another_set_are_marked(tmp_path, data_of):
    X, other, out = np.eye(4)[[0, 1, 1, 2]], np.eye(4)[[3, 2]], tmp_path / "out"
    np.save(tmp_path / "rows.npy", X), np.save(tmp_path / "other.npy", other)
    (tmp_path / "texts.txt").write_text("a\nb\nc\nd\n")
    assert main(["dedup", tmp_path / "rows.npy", "--against", tmp_path / "other.npy", "-o", out, "-q"]) == 0
    assert main(["report", out, "--text-file", tmp_path / "texts.txt"]) == 0
    report(X, gpuclust.deduplicate(X, against=other), tmp_path / "report.html", list("abcd"))
    expected = {"droppedText": ["c", "d"], "keptText": ["b", ""], "keptId": ["1", "1"], "isMatch": [False, True]}
    for folder in (out, tmp_path):
        assert {name: data_of(folder)["pairs"][name] for name in expected} == expected


@pytest.mark.parametrize("column", [pd.Categorical, pd.array, pd.Index, pd.Series])
def test_texts_in_any_pandas_column(tmp_path, column):
    points = np.arange(6.0).reshape(3, 2)
    report(points, [0, 0, 1], tmp_path / "list.html", ["one", None, "three"])
    report(points, [0, 0, 1], tmp_path / "column.html", column(["one", None, "three"]))
    assert (tmp_path / "column.html").read_text() == (tmp_path / "list.html").read_text()
