"""--text and --text-file name the clusters of any method."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuclust
from gpuclust.cli.inputs import Input
from gpuclust.cli.main import main
from gpuclust.cli.names import level_table, names_of
from gpuclust.cli.runs import Run

GROUP = np.arange(90) % 3
X = np.random.default_rng(0).normal(size=(90, 4)) + 20 * np.eye(4)[GROUP]
TOPICS = ["credit card", "exchange rate", "café menu"]
TEXTS = [f"About the {TOPICS[group]}" for group in GROUP]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gpuclust.cli.texts.BLOCK_LINES", 7)
    table = pd.DataFrame({"id": np.arange(90) + 100, "emb": list(X), "text": [None, "", *TEXTS[2:]]})
    table.to_parquet("x.parquet")
    table[["id", "text"]].to_csv("texts.csv", index=False)
    table[["id", "text"]][::-1].to_csv("reversed.csv", index=False)
    Path("lines.txt").write_text("\r\n".join(TEXTS), "utf-16")
    Path("short.txt").write_text("\n".join(TEXTS[1:]), "utf-8")


def run(*lines):
    for line in lines:
        assert main(line.split()) == 0


def row_names(folder):
    names = pd.read_parquet(f"{folder}/clusters.parquet").set_index("label")["name"]
    return pd.read_parquet(f"{folder}/labels.parquet")["label"].map(names).tolist()


@pytest.mark.parametrize("texts", ["--text text", "--text-file lines.txt", "--text-file texts.csv --text text"])
def test_names_reach_the_clusters_predict_and_a_reopened_run(capsys, texts):
    np.save("new.npy", X[:2])
    run(f"kmeans x.parquet -k 3 {texts} -o out", "predict out new.npy -o new")
    assert row_names("out") == [TOPICS[group] for group in GROUP] and row_names("new") == TOPICS[:2]
    assert all(row["name"] in row["keywords"] for row in Run("out").clusters.to_pylist())
    assert "exchange rate" in capsys.readouterr().out
    assert Run("out").source_with_texts().take_texts(np.array([89, 4])) == [TEXTS[89], TEXTS[4]]


def test_cut_names_anew_and_notices_changed_texts(capsys):
    run("agglomerative x.parquet -k 2 --text-file lines.txt -o out", "cut out -k 3 -o three")
    assert row_names("three") == [TOPICS[group] for group in GROUP] != row_names("out")
    Path("lines.txt").write_text("\n".join(TEXTS[::-1]), "utf-8")
    assert main(["cut", "out", "-k", "3", "-o", "three"]) == 1 and "has changed" in capsys.readouterr().err
    run("evaluate out", "cut out -k 3 --text text -o three")


def test_texts_stay_with_their_rows_when_some_are_skipped():
    np.save("holes.npy", np.where(np.arange(90)[:, None] % 10 == 0, np.nan, X))
    run("kmeans holes.npy -k 3 --skip-invalid --text-file lines.txt -o out")
    assert all(name == TOPICS[row % 3] for row, name in enumerate(row_names("out")) if row % 10)


def test_the_text_column_is_no_feature():
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "text": TEXTS}).to_csv("t.csv", index=False)
    run("cobweb t.csv -k 3 --text text -o out", "predict out t.csv -o new")
    assert Run("out").record["input"]["columns"] == ["a", "b"]
    assert Run("new").record["input"]["texts"]["column"] == "text"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--text-file short.txt", "short.txt has 89 lines, but there are 90"),
        ("--text-file texts.csv", "name its column of texts with --text"),
        ("--text-file reversed.csv --text text", "Row 0 of reversed.csv has the id '189'"),
        ("--text words", "has no column 'words'"),
        ("--text text --column text", "both the text and a column to cluster"),
    ],
)
def test_wrong_texts_are_refused_before_the_fit(monkeypatch, capsys, options, message):
    monkeypatch.setattr(gpuclust.KMeans, "fit_table", None)
    assert main(f"kmeans x.parquet -k 3 {options} -o out".split()) == 1 and message in capsys.readouterr().err


def test_every_level_is_named():
    source = Input(["x.parquet"])
    source.use_texts("text", None)
    found = names_of({"label": GROUP, "level_0": GROUP // 2, "level_1": GROUP}, source)
    table = level_table(found["level_names"])
    assert found["names"] == found["level_names"][1] and table["level"] == [0, 0, 1, 1, 1]
    assert table["name"].to_pylist()[2:] == TOPICS
