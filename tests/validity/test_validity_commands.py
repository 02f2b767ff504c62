import json

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
from sklearn.datasets import make_blobs

import gpuclust
from gpuclust.cli.main import main

X, Y = make_blobs(150, centers=[[0, 0], [8, 0], [0, 8]], cluster_std=0.5, random_state=0)
X[17] = 4, 4.5


@pytest.fixture
def source(tmp_path):
    names = [f"{row:03}" for row in range(len(X))]
    pd.DataFrame({"name": names, "x": X[:, 0], "y": X[:, 1], "kind": np.array([*"abc"])[Y]}).to_csv(
        tmp_path / "rows.csv", index=False
    )
    return [tmp_path / "rows.csv", "--id", "name", "--column", "x,y"]


def test_gmm_then_outliers(source, tmp_path, capsys, device):
    out = tmp_path / "out"
    assert main(["gmm", *source, "-k", 3, "--covariance", "diag", "-o", out, "--device", device]) == 0
    model, labels = gpuclust.load(out / "model.npz", "cpu"), pd.read_parquet(out / "labels.parquet")
    assert model.covariances_.shape == (3, 2)
    np.testing.assert_allclose(labels["probability"], model.predict_proba(X).max(axis=1))
    capsys.readouterr()
    assert main(["outliers", out, "--top", 1, "--quantile", 0.9, "--device", device]) == 0
    assert "'017'" in capsys.readouterr().out
    table = pd.read_parquet(out / "outliers.parquet")
    np.testing.assert_allclose(table["score"], -model.score_samples(X))
    assert table["outlier"].sum() == 15 and table["outlier"][17]


@pytest.mark.parametrize(("ks", "tried"), [("2:5", [2, 3, 4, 5]), ("3:9:3,2", [2, 3, 6, 9])])
def test_choose_k(source, tmp_path, capsys, ks, tried):
    assert main(["choose-k", *source, "-k", ks, "--criterion", "calinski-harabasz", "-o", tmp_path / "out"]) == 0
    assert "Best k: 3" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "out" / "scores.csv")["k"].tolist() == tried
    assert main(["choose-k", *source, "-k", ks]) == 0
    assert "Best k: 3" in capsys.readouterr().out


@pytest.mark.parametrize("ks", ["9:2", "two", "2:9:0", "2:" + "9" * 30])
def test_bad_ranges_are_named(source, capsys, ks):
    assert main(["choose-k", *source, "-k", ks]) == 1
    assert "-k must be" in capsys.readouterr().err


def test_evaluate_leaves_out_noise(source, tmp_path, capsys):
    out = tmp_path / "out"
    assert main(["dbscan", *source, "--eps", 1, "-o", out]) == 0
    labels = pd.read_parquet(out / "labels.parquet")["label"].to_numpy()
    assert main(["evaluate", out, "--truth", "kind"]) == 0
    assert "1 of noise, which are left out" in capsys.readouterr().out
    figures, kept = json.loads((out / "evaluation.json").read_text()), labels >= 0
    assert figures["silhouette"] == pytest.approx(sklearn.metrics.silhouette_score(X[kept], labels[kept]))
    assert figures["adjusted_rand"] == 1
    assert main(["evaluate", out, "--noise", "cluster", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["davies_bouldin"]
    assert found == pytest.approx(sklearn.metrics.davies_bouldin_score(X, labels))


def test_evaluate_samples_a_large_set_and_refuses_one_cluster(source, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("gpuclust.metrics.summary.MAX_EXACT_ROWS", 100)
    assert main(["kmeans", *source, "-k", 3, "-o", tmp_path / "three"]) == 0
    assert main(["evaluate", tmp_path / "three", "--sample", 20]) == 0
    assert "+-" in (printed := capsys.readouterr().out) and "Dunn" not in printed
    assert main(["kmeans", *source, "-k", 1, "-o", tmp_path / "one"]) == 0
    assert main(["evaluate", tmp_path / "one"]) == 1
    assert "at least 2 clusters" in capsys.readouterr().err
    assert main(["evaluate", tmp_path / "one", "--truth", "kind"]) == 0


def test_outliers_refuses_a_map(tmp_path, capsys):
    np.save(tmp_path / "rows.npy", np.eye(5))
    assert main(["kmeans", tmp_path / "rows.npy", "-k", 2, "-o", tmp_path / "clusters", "-q"]) == 0
    assert main(["umap", tmp_path / "rows.npy", "-o", tmp_path / "clusters", "-q"]) == 1  # It would remove them.
    assert main(["umap", tmp_path / "rows.npy", "-o", tmp_path / "map", "-q"]) == 0
    assert main(["outliers", tmp_path / "map"]) == 1
    assert "has no labels.parquet" in capsys.readouterr().err
