"""Core distances by counting in the tree, against lists and against scikit-learn."""

import numpy as np
import pytest
import sklearn.cluster
from scipy.spatial.distance import cdist

from gpuclust import HDBSCAN
from gpuclust.backend import get_backend
from gpuclust.backend.metric import parse_metric
from gpuclust.neighbors.index import open_index

SETS = {
    "normal": lambda random: random.normal(size=(900, 5)),
    "heavy tails": lambda random: random.normal(size=(900, 2)) * random.lognormal(0, 4, (900, 1)),
    "lattice with copies": lambda random: random.integers(0, 4, (900, 2)).astype(float),
    "one row": lambda _: np.ones((900, 3)),
}


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "chebyshev"])
@pytest.mark.parametrize("name", SETS)
def test_against_sorted_distances(name, metric):
    X = SETS[name](np.random.default_rng(0))
    index = open_index(X, get_backend("cpu"), parse_metric(metric, None, None))
    expected = np.sort(cdist(X, X, metric), axis=1)
    for k in (1, 55, 300, 899):
        np.testing.assert_allclose(index.metric.distance(index.kth_nearest(k)), expected[:, k], rtol=1e-14)


def test_haversine_has_the_bits_of_the_lists():
    X = np.random.default_rng(0).uniform(-1.5, 1.5, (700, 2)).round(1)
    X[:100] = X[0]
    index = open_index(X, get_backend("cpu"), parse_metric("haversine", None, None))
    for k in (60, 400):
        np.testing.assert_array_equal(index.kth_nearest(k), index.neighbors(k).reduced[:, -1])


def test_hdbscan_counts_where_it_need_not_order_ties(force_route, routes_taken):
    force_route("hdbscan.ties", "as_found")
    X = np.random.default_rng(0).normal(size=(1500, 2)) + 5 * (np.arange(1500) % 3)[:, None]
    ours, theirs = HDBSCAN(100, device="cpu").fit(X), sklearn.cluster.HDBSCAN(100, copy=True).fit(X)
    assert routes_taken("core_distances") == ["counted"]
    np.testing.assert_allclose(ours.linkage_matrix_[:, 2], theirs._single_linkage_tree_["value"], rtol=1e-12)
    assert ours.labels_.max() == 2
