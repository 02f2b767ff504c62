import runpy
import sys

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import gpuclust
from gpuclust.catalogue import ESTIMATORS, TRANSFORMERS


@pytest.fixture
def run(monkeypatch, pytestconfig):
    """Runs an example as a script, or with no arguments only reads it. Returns its names."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(pytestconfig.rootpath / "examples" / name, run_name="__main__" if arguments else name)

    return run


def test_a_balanced_sample(run, tmp_path):
    X, truth = make_blobs([2000, 200, 10], 16, cluster_std=0.05, random_state=0)
    chosen = run("balanced_sample.py")["balanced_sample"](X, 110, 3)
    assert np.bincount(truth[chosen]).tolist() == [50, 50, 10]
    np.save(tmp_path / "X.npy", X)
    run("balanced_sample.py", tmp_path / "X.npy", 300, tmp_path / "rows.npy")
    assert len(set(np.load(tmp_path / "rows.npy"))) == 300


def test_map_points(run, tmp_path, capsys):
    # At the equator, 0.001 degrees are 111 m.
    rows = "".join(f"0,{start + 0.001 * step}\n" for start in (10, 20) for step in range(6))
    (tmp_path / "places.csv").write_text(f"lat,lon\n{rows}0,30\n")
    run("map_points.py", tmp_path / "places.csv", 230)
    run("map_points.py", tmp_path / "places.csv", 210)
    printed = capsys.readouterr().out.splitlines()
    assert printed == ["2 groups; 1 of 13 places are alone", "0 groups; 13 of 13 places are alone"]


def test_an_ivf_index(run, tmp_path, capsys):
    faiss = pytest.importorskip("faiss")
    np.save(tmp_path / "X.npy", make_blobs(4000, 16, centers=40, random_state=0)[0].astype(np.float32))
    run("ivf_index.py", tmp_path / "X.npy", tmp_path / "index")
    assert float(capsys.readouterr().out.split()[-1]) > 0.95
    assert faiss.read_index(str(tmp_path / "index")).ntotal == 4000


def test_the_gallery_has_every_algorithm(run):
    drawn = {type(model).__name__ for model in run("gallery.py")["models"](2)}
    assert drawn == set(ESTIMATORS) - {*TRANSFORMERS, "MiniBatchKMeans"}  # which is KMeans with other parameters


@pytest.mark.large
def test_the_gallery_draws(run, tmp_path):
    run("gallery.py", tmp_path / "gallery.png")
    assert (tmp_path / "gallery.png").stat().st_size > 100_000


@pytest.mark.large
@pytest.mark.parametrize("clusterer", [gpuclust.HDBSCAN(15), gpuclust.KMeans(3, random_state=0)])
def test_topics(run, clusterer):
    pytest.importorskip("bertopic")
    X, truth = make_blobs(300, 48, random_state=0)
    words = ["apple", "boat", "violin"]
    texts = [f"the {words[label]} number{row}" for row, label in enumerate(truth)]
    model = run("topics.py")["fit_topics"](texts, X, clusterer)
    assert adjusted_rand_score(truth, model.topics_) == 1
    assert sorted(model.get_topic(topic)[0][0] for topic in range(3)) == words
    assert list(model.transform(texts[:20], X[:20])[0]) == model.topics_[:20]
    if isinstance(clusterer, gpuclust.HDBSCAN):
        np.testing.assert_array_equal(model.probabilities_, clusterer.probabilities_)
    else:
        assert model.probabilities_ is None
