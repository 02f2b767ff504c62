import warnings

import numpy as np
import pytest
import sklearn.cluster
from scipy.spatial.distance import cdist
from sklearn.exceptions import DataConversionWarning

import gpuclust
from gpuclust.backend.scipy_metrics import BOOLEAN, SCIPY_NAMES

pytestmark = pytest.mark.filterwarnings("ignore:Data will be converted")
RANDOM = np.random.default_rng(0)
X = RANDOM.random((120, 24)) * (RANDOM.random((120, 24)) < 0.5)
OPTIONS = {"seuclidean": {"V": X.var(axis=0)}, "mahalanobis": {"VI": np.linalg.inv(np.cov(X.T))}}


@pytest.mark.parametrize("metric", SCIPY_NAMES)
def test_distances_and_clusters_of_a_saved_model(metric, device, tmp_path):
    rows, options = X != 0 if metric in BOOLEAN else X, OPTIONS.get(metric, {})
    expected = cdist(rows, rows, metric, **options)
    np.fill_diagonal(expected, 0)
    np.testing.assert_allclose(gpuclust.pairwise_distances(X, metric=metric, device=device, **options), expected)
    eps = np.quantile(expected, 0.025)
    labels = sklearn.cluster.DBSCAN(eps, min_samples=4, metric="precomputed").fit_predict(expected)
    model = gpuclust.DBSCAN(eps, 4, metric, metric_params=options, device=device).fit(X)
    assert labels.min() < labels.max() and model.labels_.tolist() == labels.tolist()
    model.save(tmp_path / "model.npz")
    assert (gpuclust.load(tmp_path / "model.npz", device).predict(X) == labels)[labels < 0].all()


def test_a_covariance_may_stand_for_its_inverse():
    found = gpuclust.pairwise_distances(X, metric="mahalanobis", V=np.cov(X.T))
    np.testing.assert_allclose(found, cdist(X, X, "mahalanobis", **OPTIONS["mahalanobis"]))


@pytest.mark.parametrize("metric", ["braycurtis", "dice", "sokalsneath"])
def test_rows_of_zeros_are_copies(metric):
    assert gpuclust.pairwise_distances([[0, 0], [0, 0], [1, 0]], metric=metric)[0].tolist() == [0, 0, 1]


def test_missing_unknown_and_conflicting_parameters():
    with pytest.raises(ValueError, match="needs the parameter V, the variances"):
        gpuclust.DBSCAN(metric="seuclidean").fit(X)
    with pytest.raises(ValueError, match="does not support the parameter 'p'"):
        gpuclust.DBSCAN(metric="canberra", metric_params={"p": 2}).fit(X)
    with pytest.warns(SyntaxWarning, match="p=3 is ignored"):
        gpuclust.DBSCAN(metric="minkowski", p=3, metric_params={"p": 1}).fit(X)


def test_boolean_metrics_warn_of_other_data():
    with pytest.warns(DataConversionWarning, match="converted to boolean"):
        gpuclust.DBSCAN(metric="dice").fit(X)
    with warnings.catch_warnings(action="error", category=DataConversionWarning):
        gpuclust.DBSCAN(metric="dice").fit(X != 0)


def test_hdbscan_refuses_a_tree_that_the_metric_cannot_have():
    with pytest.raises(ValueError, match="no kd_tree for metric='canberra'"):
        gpuclust.HDBSCAN(metric="canberra", algorithm="kd_tree").fit(X)
    for metric, algorithm in [("canberra", "ball_tree"), ("cosine", "kd_tree")]:
        assert len(gpuclust.HDBSCAN(metric=metric, algorithm=algorithm).fit_predict(X)) == len(X)
