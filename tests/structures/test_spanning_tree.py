import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import haversine_distances

from gpuclust import config_context
from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import parse_metric
from gpuclust.neighbors.index import open_index
from gpuclust.neighbors.spanning_tree import spanning_tree


def dense(X, metric):
    X = X.astype(np.float64)
    if metric == "haversine":
        return haversine_distances(X)
    return cdist(X, X, {"manhattan": "cityblock"}.get(metric, metric), **({"p": 3} if metric == "minkowski" else {}))


def reachability(distances, min_samples):
    core = np.sort(distances, axis=1)[:, min_samples - 1]
    return np.maximum(distances, np.maximum.outer(core, core))


def prim(weights):
    best, waiting, taken = weights[0], np.arange(len(weights)) > 0, []
    while waiting.any():
        row = np.flatnonzero(waiting)[best[waiting].argmin()]
        taken.append(best[row])
        best, waiting[row] = np.minimum(best, weights[row]), False
    return np.sort(taken)


def tree_of(X, device, metric="euclidean", min_samples=1):
    backend = get_backend(device)
    with backend.active():
        return spanning_tree(open_index(X, backend, parse_metric(metric, 3)), backend, min_samples)


def check(X, device, metric="euclidean", min_samples=1):
    tree, n = tree_of(X, device, metric, min_samples), len(X)
    weights = reachability(X if metric == "precomputed" else dense(X, metric), min_samples)
    tolerance = {"rtol": 1e-9, "atol": 1e-14 if metric == "cosine" else 0}
    np.testing.assert_allclose(np.sort(tree.weights), prim(weights), **tolerance)
    np.testing.assert_allclose(tree.weights, weights[tree.first, tree.second], **tolerance)
    assert connected_components(coo_array((np.ones(n - 1), tree[:2]), (n, n)), directed=False)[0] == 1


def blobs(n, d, seed=0):
    return make_blobs(n, d, centers=9, cluster_std=np.geomspace(0.05, 2, 9), random_state=seed)[0]


@pytest.mark.parametrize("min_samples", [1, 2, 12])
@pytest.mark.parametrize("d", [1, 2, 5, 17, 100])
def test_weights_equal_prims(device, d, min_samples):
    check(blobs(200, d, d).astype(np.float32), device, min_samples=min_samples)


@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine", "manhattan", "chebyshev", "minkowski"])
@pytest.mark.parametrize("d", [3, 40])
def test_metrics(device, metric, d):
    check(blobs(150, d), device, metric, 4)


def test_haversine_and_precomputed(device):
    places = blobs(200, 2) / [10, 4]
    check(np.vstack([places, places[:20]]), device, "haversine", 3)
    check(dense(places, "euclidean"), device, "precomputed", 3)


@pytest.mark.parametrize("seed", range(6))
def test_lattices_and_copies_make_no_cycles(device, seed):
    random = np.random.default_rng(seed)
    d = (1, 2, 2, 3, 8, 36)[seed]
    X = random.integers(0, 2 + 12 // d, (160, d)) + 30 * random.integers(0, 3, (160, 1))
    check(X, device, min_samples=int(random.integers(1, 9)))


def test_far_clumps_where_the_expanded_form_cancels(device):
    X = blobs(150, 40) / 100 + 1e7 * np.random.default_rng(0).integers(-1, 2, (150, 1))
    X[7] = 1e30
    check(X, device, min_samples=3)


@pytest.mark.parametrize("n", [1, 2, 3, 8])
def test_tiny_inputs(device, n):
    check(blobs(9, 2)[:n], device, min_samples=n)


def test_parts_that_nothing_joins_are_joined_at_infinity():
    distances, part = dense(blobs(40, 2), "euclidean"), np.arange(40) % 3
    distances[part[:, None] != part] = np.inf
    check(distances, "cpu", "precomputed", 2)


@pytest.mark.parametrize("d", [2, 10, 48])
def test_many_tiles_give_one_tree_for_any_threads_and_budget(force_route, d):
    if d == 48:
        force_route("pairs.tiles", "grouped")
    X = np.round(blobs(2200, d), 1)
    check(X, "cpu", min_samples=40)
    trees = []
    for threads in (1, 4):
        with config_context(threads=threads):
            trees.append(tree_of(X, "cpu", min_samples=5))
    np.testing.assert_equal(*trees)
    with config_context(memory="2MB"):
        check(X, "cpu", min_samples=40)


@pytest.mark.parametrize("d", [2, 40])
def test_heaps_of_copies_take_linear_time(d):
    n = 60_000 if d == 2 else 3000
    tree = tree_of(np.repeat(np.eye(2, d), n // 2, axis=0), "cpu", min_samples=5)
    assert tree.weights[tree.weights > 0].tolist() == [np.sqrt(2)]


@pytest.mark.parametrize(("d", "metric"), [(2, "euclidean"), (2, "manhattan"), (40, "euclidean"), (40, "manhattan")])
def test_a_search_is_exact_or_gives_a_floor_above_the_lightest_edge(device, d, metric):
    random, X, backend = np.random.default_rng(d), np.round(blobs(180, d)), get_backend(device)
    reduced = dense(X, "sqeuclidean" if metric == "euclidean" else metric)
    components, core = np.digitize(X[:, 0], [-5, 0, 4]), np.sort(reduced, axis=1)[:, 3]
    rows, ceilings = random.permutation(180)[:120], np.full(180, np.inf)
    weights = np.where(components[:, None] != components, reachability(reduced, 4), np.inf)[rows]
    lightest = np.array([weights[components[rows] == own].min(initial=np.inf) for own in range(4)])
    ceilings[:2] = lightest[0], lightest[1] / 2
    with backend.active():
        index = open_index(X, backend, parse_metric(metric))
        found, others = map(to_host, index.nearest_other(*map(backend.asarray, (components, core, rows, ceilings))))
    exact, least = others >= 0, weights.min(axis=1)
    np.testing.assert_array_equal(others[exact], weights.argmin(axis=1)[exact])
    np.testing.assert_array_equal(found[exact], least[exact])
    assert (found <= least).all()
    assert (least > np.minimum(lightest, ceilings[:4])[components[rows]])[~exact].all()
