import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import load_iris, make_blobs
from sklearn.neighbors import kneighbors_graph

from gpuclust import OPTICS
from gpuclust.algorithms.density import optics_order, prim
from gpuclust.algorithms.density.optics_clusters import steep_clusters


def blobs(n, d, seed=0):
    return make_blobs(n, d, centers=6, cluster_std=np.geomspace(0.1, 2, 6), random_state=seed)[0]


def assert_same(ours, theirs):
    for name in ("ordering_", "predecessor_", "labels_"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), name)
    for name in ("reachability_", "core_distances_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-9, atol=2e-15)


@pytest.mark.parametrize(
    ("d", "options"),
    [
        (2, {}),
        (1, {"min_samples": 2}),
        (3, {"min_samples": 0.1, "xi": 0.01, "min_cluster_size": 0.05}),
        (2, {"max_eps": 0.7, "min_samples": 8}),
        (2, {"max_eps": 2, "cluster_method": "dbscan", "eps": 0.5}),
        (4, {"p": 1}),
        (4, {"p": 3}),
        (12, {"metric": "chebyshev"}),
        (2, {"metric": "haversine"}),
    ],
)
def test_both_methods_equal_scikit_learn(device, force_route, d, options):
    X = blobs(130, d, d) / (10 if options.get("metric") == "haversine" else 1)
    expected = cluster.OPTICS(**options).fit(X)
    assert_same(OPTICS(device=device, **options).fit(X), expected)
    force_route("optics", "graph")
    assert_same(OPTICS(device=device, **options).fit(X), expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_many_dimensions_equal_scikit_learn_on_exact_distances(device, force_route, metric):
    X = blobs(130, 48).astype(np.float32)
    distances = cdist(X, X, metric)
    np.fill_diagonal(distances, 0)
    expected = cluster.OPTICS(metric="precomputed").fit(distances)
    assert_same(OPTICS(metric=metric, device=device).fit(X), expected)
    assert_same(OPTICS(metric="precomputed", device=device).fit(distances), expected)
    force_route("optics", "graph")
    assert_same(OPTICS(metric=metric, device=device).fit(X), expected)


@pytest.mark.parametrize("X", [load_iris().data, np.random.default_rng(0).integers(0, 14, (150, 2)), np.ones((20, 3))])
def test_ties_fall_as_in_scikit_learn(device, monkeypatch, X):
    monkeypatch.setattr(optics_order, "MAX_WORK", 0)
    with np.errstate(divide="ignore"):
        assert_same(OPTICS(min_samples=3, device=device).fit(X), cluster.OPTICS(min_samples=3).fit(X))


def test_the_graph_gives_a_valid_ordering_whatever_the_ties(monkeypatch, force_route):
    force_route("optics", "graph")
    monkeypatch.setattr(prim, "VISITS_BETWEEN_REPORTS", 37)
    X = np.random.default_rng(0).integers(0, 4, (400, 3)) ** 2
    model, reach = OPTICS(min_samples=4, device="cpu").fit(X), np.full(len(X), np.inf)
    offers = np.maximum(cdist(X, X), model.core_distances_[:, None])
    for place, row in enumerate(model.ordering_):
        assert model.reachability_[row] == pytest.approx(reach[row])
        assert reach[row] == pytest.approx(reach[model.ordering_[place:]].min())
        reach = np.minimum(reach, offers[row])


def test_a_directed_neighbor_graph_and_a_callable():
    X = blobs(100, 2)
    graph = kneighbors_graph(X, 9, mode="distance")
    assert_same(OPTICS(metric="precomputed").fit(graph), cluster.OPTICS(metric="precomputed").fit(graph))
    assert_same(OPTICS(metric=lambda a, b: np.abs(a - b).sum()).fit(X[:40]), cluster.OPTICS(p=1).fit(X[:40]))


@pytest.mark.parametrize("seed", range(30))
def test_xi_extraction_equals_scikit_learns(seed):
    random, n = np.random.default_rng(seed), 200
    ordering, reachability, predecessor = random.permutation(n), np.empty(n), np.empty(n, int)
    reachability[ordering] = np.exp(np.round(random.normal(0, 0.2, n).cumsum(), 1))
    predecessor[ordering] = ordering[np.maximum(np.arange(n) - random.geometric(0.15, n), 0)]
    breaks = ordering[np.append(0, random.integers(n, size=seed % 4))]
    reachability[breaks], predecessor[breaks] = np.inf, -1
    options = {
        "xi": random.choice([0, 0.02, 0.15, 0.3]),
        "min_samples": int(random.integers(2, 6)),
        "min_cluster_size": int(random.integers(2, 9)),
        "predecessor_correction": seed % 3 > 0,
    }
    labels, valleys = steep_clusters(ordering, reachability, predecessor, *options.values())
    expected = cluster.cluster_optics_xi(
        reachability=reachability, predecessor=predecessor, ordering=ordering, **options
    )
    np.testing.assert_array_equal(labels, expected[0])
    np.testing.assert_array_equal(valleys, expected[1].reshape(-1, 2))


def test_recut_and_predict(device):
    X = np.array([[0, 1, 2, 3, 20, 22, 24, 26, 90, 91]]).T
    model = OPTICS(min_samples=2, min_cluster_size=4, device=device).fit(X)
    assert model.predict(X).tolist() == model.labels_.tolist() == [0] * 4 + [1] * 4 + [-1] * 2
    assert model.predict([[3.9], [4.1], [27.9], [89]]).tolist() == [0, -1, 1, -1]
    assert model.recut(cluster_method="dbscan", eps=1.5).labels_.tolist() == [0] * 4 + [-1] * 4 + [1] * 2
    assert model.predict([[4.5], [4.6], [21]]).tolist() == [0, -1, -1]
    assert not hasattr(model, "cluster_hierarchy_")


def test_refusals_and_warnings():
    X = blobs(30, 2)
    for options, cause in (
        ({"min_samples": 31}, "min_samples=31"),
        ({"min_cluster_size": 31}, "min_cluster_size=31"),
        ({"cluster_method": "dbscan", "eps": 2, "max_eps": 1}, "epsilon smaller"),
        ({"memory": "cache"}, "memory"),
    ):
        with pytest.raises(ValueError, match=cause):
            OPTICS(**options).fit(X)
    with pytest.warns(UserWarning, match="max_eps"):
        assert (OPTICS(max_eps=1e-9).fit_predict(X) == -1).all()
