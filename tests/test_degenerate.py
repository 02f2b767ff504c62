import pickle
import re
import shlex
import warnings

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import gpuclust as gc
from gpuclust.cli.main import main
from gpuclust.errors import DegenerateWarning

X, CLASSES = make_blobs(300, centers=[[0, 0], [900, 0], [0, 900]], cluster_std=60, random_state=0)
FAILURES = [
    (gc.DBSCAN(), "as noise", "eps"),
    (gc.DBSCAN(1e4), "one cluster", "eps"),
    (gc.DBSCAN(min_samples=1), "singletons", "eps"),
    (gc.DBSCAN(50, 400), "as noise", "min_samples"),
    (gc.HDBSCAN(200), "as noise", "min_cluster_size"),
    (gc.OPTICS(cluster_method="dbscan", eps=5), "as noise", "eps"),
    (gc.MeanShift(bandwidth=0.5), "singletons", "bandwidth"),
    (gc.MeanShift(bandwidth=1e4), "one cluster", "bandwidth"),
    (gc.DENCLUE(1e4), "one cluster", "bandwidth"),
    (gc.DENCLUE(50, 1e6), "as noise", "min_density"),
    (gc.STING(2), "one cluster", "n_cells"),
    (gc.STING(min_count=500), "as noise", "min_count"),
    (gc.WaveCluster(threshold=50), "as noise", "threshold"),
    (gc.CLIQUE(threshold=0.9), "as noise", "threshold"),
    (gc.Birch(n_clusters=None), "singletons", "threshold"),
    (gc.AgglomerativeClustering(None, distance_threshold=0.1), "singletons", "distance_threshold"),
    (gc.DIANA(None, distance_threshold=1e6), "one cluster", "distance_threshold"),
    (gc.AffinityPropagation(preference=0, random_state=0), "singletons", "preference"),
    (gc.Leiden(1e4), "singletons", "resolution"),
    (gc.SpectralClustering(3, gamma=100, random_state=0), "one cluster", "gamma"),
]


def advice_of(model, rows):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(rows)
    return [each.message for each in caught if each.category is DegenerateWarning]


@pytest.mark.parametrize(("model", "finding", "parameter"), FAILURES, ids=lambda value: str(value)[:40])
def test_a_failure_names_a_setting_that_works(model, finding, parameter):
    (advice,) = advice_of(clone(model), X)
    assert finding in str(advice)
    assert f"{parameter}=" in str(advice)
    assert str(pickle.loads(pickle.dumps(advice))) == str(advice)
    mended = clone(model).set_params(**advice.settings)
    assert not advice_of(mended, X)
    assert adjusted_rand_score(CLASSES, mended.labels_) > 0.3


@pytest.mark.parametrize(
    "model",
    [
        gc.KMeans(1),
        gc.KMeans(len(X)),
        gc.AgglomerativeClustering(1),
        gc.SpectralClustering(1, gamma=1e-4),
        gc.Birch(n_clusters=1),
        gc.HDBSCAN(200, allow_single_cluster=True),
    ],
    ids=str,
)
def test_a_result_that_was_asked_for_is_no_failure(model):
    assert not advice_of(model, X)


def test_copies_of_one_row_get_no_value():
    (advice,) = advice_of(gc.DBSCAN(), np.ones((100, 2)))
    assert not advice.settings
    assert "may have no clusters" in str(advice)


def test_a_large_input_is_not_fitted_again(monkeypatch):
    monkeypatch.setattr("gpuclust.algorithms.degenerate.clone", None)
    rows, classes = make_blobs(30_000, centers=[[0, 0], [9e4, 0]], cluster_std=6e3, random_state=0)
    (advice,) = advice_of(gc.DBSCAN(), rows)
    assert "Try eps=" in str(advice)
    assert adjusted_rand_score(classes, gc.DBSCAN(**advice.settings).fit_predict(rows)) > 0.8


def test_a_kernel_that_links_few_rows_needs_no_eigensolver(routes_taken):
    with pytest.warns(UserWarning, match=r"not fully connected.*Lower gamma to \d"):
        gc.SpectralClustering(30, gamma=1000, random_state=0).fit(X[:49])
    assert not routes_taken("eigenvectors")


@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize(("scale", "metric", "eps"), [(1, "euclidean", "0.01"), (1e-3, "haversine", "1m")])
def test_the_command_line_names_options(tmp_path, capsys, scale, metric, eps):
    np.save(tmp_path / "rows.npy", X * scale)
    command = ["dbscan", tmp_path / "rows.npy", "--metric", metric, "-o", tmp_path / "out", "--quiet"]
    assert main([*command, "--eps", eps]) == 0
    options = re.search(r"300 rows as noise\. Use (--eps \S+)\.\n", capsys.readouterr().err)[1]
    assert main([*command, *shlex.split(options)]) == 0
    assert "Warning" not in capsys.readouterr().err
    assert gc.load(tmp_path / "out" / "model.npz").n_clusters_ == 3
