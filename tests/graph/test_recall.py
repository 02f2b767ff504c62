"""`recall=` and `fit(X, graph=...)`, on exact graphs and on graphs that lack true neighbours."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import gpuclust
from gpuclust import HDBSCAN, OPTICS, AgglomerativeClustering, Chameleon, KnnGraph, SpectralClustering
from gpuclust.backend import get_backend
from gpuclust.backend.metric import parse_metric
from gpuclust.neighbors import core_graph, sampled_edges
from gpuclust.neighbors.index import open_index
from gpuclust.neighbors.spanning_tree import spanning_tree

X, Y = make_blobs(600, 20, centers=4, random_state=0)
MODELS = [
    HDBSCAN(20, 5),
    OPTICS(cluster_method="dbscan", eps=9),
    AgglomerativeClustering(4, linkage="single"),
    SpectralClustering(4, affinity="nearest_neighbors", random_state=0),
    Chameleon(4, random_state=0),
]
every_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def graph_of(rows, k=12, recall=1.0, metric="euclidean"):
    """A graph whose rows list a random k of their k / recall nearest."""
    distances = cdist(rows, rows, metric) + np.diag(np.full(len(rows), np.inf))
    nearest = np.argsort(distances, axis=1, kind="stable")[:, : round(k / recall)]
    places = np.sort(np.random.default_rng(0).random(nearest.shape).argsort(axis=1)[:, :k], axis=1)
    indices = np.take_along_axis(nearest, places, axis=1)
    found = np.take_along_axis(distances, indices, axis=1).astype(np.float32)
    return KnnGraph(indices.astype(np.int32), found, len(rows), metric, recall)


def tree_weight(rows, graph, device="cpu"):
    """The weight of the single-linkage tree on a graph, after checking that it spans the rows by true distances."""
    backend, n = get_backend(device), len(rows)
    with backend.active():
        tree = spanning_tree(open_index(rows, backend, parse_metric(graph.metric)), backend, graph=graph)
    assert connected_components(coo_array((np.ones(n - 1), tree[:2]), (n, n)), directed=False)[0] == 1
    np.testing.assert_allclose(tree.weights, cdist(rows, rows, graph.metric)[tree[:2]], rtol=1e-6, atol=1e-12)
    return tree.weights.sum()


def least_weight(rows, metric="euclidean"):
    return minimum_spanning_tree(cdist(rows, rows, metric) + 1).sum() - (len(rows) - 1)


@every_model
def test_recall_and_graphs_find_the_clusters(model):
    exact = clone(model).fit(X)
    assert exact.recall_ == 1 and adjusted_rand_score(exact.labels_, Y) == 1
    np.testing.assert_array_equal(clone(model).fit_predict(X, graph=graph_of(X)), exact.labels_)
    degraded = clone(model).fit(X, graph=graph_of(X, recall=0.6))
    assert degraded.recall_ == 0.6 and adjusted_rand_score(degraded.labels_, Y) == 1
    searched = clone(model).set_params(recall=0.9).fit(X)
    assert searched.recall_ >= 0.89 and adjusted_rand_score(searched.labels_, Y) == 1


@every_model
def test_bad_recalls_and_graphs_are_refused(model):
    for recall in (0, 1.1):
        with pytest.raises(ValueError, match="recall"):
            clone(model).set_params(recall=recall).fit(X)
    with pytest.raises(ValueError, match="rows"):
        clone(model).fit(X[:500], graph=graph_of(X))
    if not isinstance(model, AgglomerativeClustering):
        with pytest.raises(ValueError, match="neighbours"):
            clone(model).fit(X, graph=graph_of(X, 3))


def test_settings_that_use_no_graph_refuse_one():
    with pytest.raises(ValueError, match="recall below 1 needs linkage='single'"):
        AgglomerativeClustering(recall=0.9).fit(X)
    with pytest.raises(ValueError, match="graph= needs affinity='nearest_neighbors'"):
        SpectralClustering().fit(X, graph=graph_of(X))
    with pytest.raises(ValueError, match="precomputed"):
        HDBSCAN(metric="precomputed").fit(cdist(X, X), graph=graph_of(X))
    assert HDBSCAN(metric="manhattan", recall=0.5).fit(X).recall_ == 1


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "manhattan", "haversine"])
def test_an_exact_graph_gives_the_exact_hierarchy_and_ordering(metric):
    rows = X[:300, :2] / 10 if metric == "haversine" else X[:300]
    graph = gpuclust.neighbor_graph(rows, 8, metric, recall=1.0)
    exact, given = (HDBSCAN(metric=metric, alpha=1.2).fit(rows, graph=g) for g in (None, graph))
    np.testing.assert_allclose(given.linkage_matrix_[:, 2], exact.linkage_matrix_[:, 2], rtol=1e-6)
    exact, given = (OPTICS(metric=metric).fit(rows, graph=g) for g in (None, graph))
    np.testing.assert_allclose(np.sort(given.reachability_), np.sort(exact.reachability_), rtol=1e-6)


def test_a_small_set_gets_its_minimum_tree_from_any_graph(routes_taken):
    assert tree_weight(X, graph_of(X, recall=0.3)) == pytest.approx(least_weight(X), rel=1e-6)
    assert routes_taken("spanning_tree") == ["exact"]


@pytest.mark.parametrize("sample", ["brute_force", "knn_graph"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sampled_edges_join_many_components_nearly_as_well(force_route, monkeypatch, sample, metric):
    force_route("spanning_tree", "sampled")
    force_route("spanning_tree.sample", sample)
    monkeypatch.setattr(sampled_edges, "SAMPLE_ROWS", 200)
    monkeypatch.setattr(sampled_edges, "EDGES_AT_ONCE", 64)
    rows = make_blobs(1500, 12, centers=75, cluster_std=0.4, random_state=1)[0]
    assert tree_weight(rows, graph_of(rows, recall=0.95, metric=metric)) < 1.01 * least_weight(rows, metric)


@pytest.mark.parametrize("sample", ["brute_force", "knn_graph"])
def test_heaps_of_copies_are_joined_by_their_minimum_tree(device, force_route, sample):
    force_route("spanning_tree", "sampled")
    force_route("spanning_tree.sample", sample)
    rows = np.tile(X[:12], (8, 1))
    assert tree_weight(rows, graph_of(rows, 4), device) == pytest.approx(least_weight(X[:12]), rel=1e-6)


def test_an_unlisted_short_edge_beats_a_listed_long_one(force_route):
    """Two tight clusters lie 1 apart and list only their own rows. A far row lists rows of both."""
    force_route("spanning_tree", "sampled")
    rows = np.random.default_rng(0).normal(0, 0.01, (81, 10))
    rows[40:80, 0] += 1
    rows[80, :2] = 0.5, 50
    graph = graph_of(rows)
    assert connected_components(graph.to_sparse(), directed=False)[0] == 1
    assert tree_weight(rows, graph) == pytest.approx(least_weight(rows), rel=1e-3)


def test_the_sampled_tree_is_the_same_on_any_threads(force_route):
    force_route("spanning_tree", "sampled")
    rows = np.round(make_blobs(1200, 12, centers=40, cluster_std=0.4, random_state=1)[0])
    graph, trees = replace(graph_of(rows), recall=0.9), []
    for threads in (1, 3):
        with gpuclust.config_context(threads=threads):
            trees.append(HDBSCAN(device="cpu").fit(rows, graph=graph).linkage_matrix_)
    np.testing.assert_array_equal(*trees)


def test_a_long_exact_search_says_how_long_and_names_the_option(monkeypatch):
    class SlowIndex:
        """Does a thousandth of the search in each 3 seconds."""

        size, metric = 1000, parse_metric("cosine")

        def neighbors(self, k, rows, progress):
            for _ in range(1000):
                now[0] += 3
                progress(0.001)
            return np.zeros((1000, k)), np.zeros((1000, k), np.int64)

    now = [0]
    monkeypatch.setattr(core_graph, "monotonic", lambda: now[0])
    with pytest.warns(UserWarning, match=r"about 50 min\. recall=0\.95") as caught:
        core_graph.exact_graph(SlowIndex(), 3, lambda _: None)
    assert len(caught) == 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_copies_that_a_graph_leaves_apart_are_joined_at_zero(force_route, metric):
    force_route("spanning_tree", "sampled")
    rows = np.repeat(X[:2].astype(np.float32), 30, axis=0)
    others_of_ten = np.arange(60)[:, None] // 10 * 10 + (np.arange(60)[:, None] + np.arange(1, 10)) % 10
    graph = KnnGraph(others_of_ten.astype(np.int32), np.zeros((60, 9), np.float32), 60, metric)
    model = HDBSCAN(metric=metric).fit(rows, graph=graph)
    assert model.labels_.tolist() == [0] * 30 + [1] * 30 and not model.linkage_matrix_[:-1, 2].any()
