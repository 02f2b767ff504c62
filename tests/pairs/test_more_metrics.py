"""Hamming, Jaccard and correlation, against SciPy and scikit-learn."""

import numpy as np
import pytest
import sklearn.cluster
import sklearn.metrics
from scipy.spatial.distance import cdist

import gpuclust
from gpuclust import config_context, metrics, nearest_neighbors, neighbor_graph, pairwise_distances
from gpuclust.catalogue import ESTIMATORS
from tests.test_every_estimator import make

TAKE_ANY_METRIC = [
    name for name in ESTIMATORS if callable in getattr(gpuclust, name)._parameter_constraints.get("metric", ())
]


def codes(n, d, flips=0.08, seed=0):
    random, classes = np.random.default_rng(seed), np.arange(n) % 3
    return (random.random((3, d)) < 0.5)[classes] ^ (random.random((n, d)) < flips), classes


def nearest_by_sorting(matrix, k, leave_out_self=True):
    matrix = matrix + np.diag(np.full(len(matrix), np.inf)) if leave_out_self else matrix
    indices = np.argsort(matrix, kind="stable")[:, :k]
    return np.take_along_axis(matrix, indices, 1), indices


@pytest.mark.parametrize("d", [1, 7, 64, 65, 1100])
@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_bits_match_scipy_exactly(device, routes_taken, metric, d):
    X = codes(83, d)[0]
    X[:2] = False
    expected, options = cdist(X, X, metric), {"metric": metric, "device": device}
    np.testing.assert_array_equal(pairwise_distances(X.astype(float), **options), expected)
    np.testing.assert_equal(nearest_neighbors(X, 5, **options), nearest_by_sorting(expected, 5))
    np.testing.assert_equal(nearest_neighbors(X, 83, queries=X[:5], **options), nearest_by_sorting(expected[:5], 83, 0))
    options["metric"] = f"bit_{metric}"
    found = pairwise_distances(np.packbits(X, axis=1), **options)
    np.testing.assert_allclose(found, expected * (d if metric == "hamming" else 1), rtol=1e-6)
    assert set(routes_taken("tiled index")) == {"bits"}


@pytest.mark.parametrize(("threads", "memory", "k"), [(1, None, 3), (3, None, 60), (3, "8MB", 10)])
@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_many_blocks_with_many_ties(metric, threads, memory, k):
    X = codes(1333, 12)[0]
    with config_context(threads=threads, memory=memory):
        found = nearest_neighbors(X, k, metric)
    np.testing.assert_equal(found, nearest_by_sorting(cdist(X, X, metric), k))


def test_hamming_of_any_values(device, routes_taken):
    X, signs = np.random.default_rng(0).integers(4, size=(40, 30)).astype(np.uint8), 2.0 * codes(40, 30)[0] - 1
    for left, right, route in ((signs, signs, "bits"), (X, X, "sparse"), (X % 2, signs, "sparse")):
        found = pairwise_distances(left, right, "hamming", device=device)
        np.testing.assert_allclose(found, cdist(left, right, "hamming"), rtol=1e-6)
        assert routes_taken("tiled index")[-1] == route
    found = pairwise_distances(X, metric="jaccard", device=device)
    np.testing.assert_allclose(found, cdist(X != 0, X != 0, "jaccard"), rtol=1e-6)


def test_packed_rows_must_be_bytes(device):
    signed = np.array([[-128, 3], [127, 2]], np.int8)
    assert pairwise_distances(signed, metric="bit_hamming", device=device)[0, 1] == 9
    with pytest.raises(ValueError, match=r"(?i)row 0.*-128 in column 0.*packbits"):
        pairwise_distances(signed, metric="bit_jaccard", device=device)
    with pytest.raises(ValueError, match=r"(?i)row 1.*0.5 in column 1"):
        pairwise_distances([[1, 2], [3, 0.5]], metric="bit_hamming", device=device)


def test_correlation(device):
    X = np.random.default_rng(0).normal(size=(60, 20)) + 1e4
    expected, options = cdist(X, X, "correlation"), {"metric": "correlation", "device": device}
    np.testing.assert_allclose(pairwise_distances(X[:7], X, **options), expected[:7], atol=1e-10)
    np.testing.assert_array_equal(nearest_neighbors(X, 5, **options)[1], nearest_by_sorting(expected, 5)[1])
    X[41] = 0.1
    with pytest.raises(ValueError, match=r"(?i)row 41.*no correlation"):
        nearest_neighbors(X, 5, **options)


def test_approximate_correlation_search(force_route):
    force_route("neighbor search", "ivf")
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 6)) @ random.normal(size=(6, 40)) + 9 * random.normal(size=(1500, 1))
    graph, expected = neighbor_graph(X, 10, "correlation", recall=0.9), cdist(X, X, "correlation")
    assert graph.metric == "correlation"
    np.testing.assert_allclose(graph.distances, np.take_along_axis(expected, graph.indices, 1), atol=1e-6)
    assert (graph.distances <= nearest_by_sorting(expected, 10)[0][:, -1:] + 1e-6).mean() > 0.87


@pytest.mark.parametrize(("metric", "eps"), [("hamming", 3 / 49), ("jaccard", 0.125), ("correlation", 0.131)])
def test_density_methods_and_indices(device, metric, eps):
    X, classes = codes(120, 49)
    matrix, options = cdist(X, X, metric).clip(0) * (1 - np.eye(120)), {"metric": metric, "device": device}
    model, expected = gpuclust.DBSCAN(eps, **options).fit(X), sklearn.cluster.DBSCAN(eps, metric="precomputed")
    np.testing.assert_array_equal(model.labels_, expected.fit(matrix).labels_)
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    assert 0 < (model.labels_ < 0).sum() < 120
    heights = gpuclust.HDBSCAN(metric="precomputed").fit(matrix).linkage_matrix_[:, 2]
    np.testing.assert_allclose(gpuclust.HDBSCAN(**options).fit(X).linkage_matrix_[:, 2], heights, atol=1e-12)
    expected = sklearn.metrics.silhouette_score(matrix, classes, metric="precomputed")
    assert metrics.silhouette_score(X, classes, **options) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_optics_matches_scikit_learn(metric):
    X = codes(90, 49)[0]
    ours, theirs = gpuclust.OPTICS(metric=metric).fit(X), sklearn.cluster.OPTICS(metric=metric).fit(X)
    np.testing.assert_array_equal(ours.ordering_, theirs.ordering_)
    np.testing.assert_allclose(ours.reachability_, theirs.reachability_)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("metric", ["hamming", "bit_jaccard", "correlation"])
@pytest.mark.parametrize("name", TAKE_ANY_METRIC)
def test_every_estimator_that_takes_a_metric(name, metric):
    X, classes = codes(90, 200, 0.03)
    X = np.packbits(X, axis=1) if metric.startswith("bit") else X
    wanted = {"n_clusters": 3, "linkage": "average", "affinity": "nearest_neighbors", "min_samples": 20}
    wanted |= {"eps": 0.25} if name == "DBSCAN" else {}
    model = make(name)
    model.set_params(metric=metric, **{key: wanted[key] for key in wanted.keys() & model.get_params()}).fit(X)
    if hasattr(model, "labels_"):
        labels = model.predict(X) if hasattr(model, "predict") else model.labels_
        assert sklearn.metrics.adjusted_rand_score(classes, labels) == 1
    elif name == "UMAP":
        assert (classes[nearest_neighbors(model.embedding_, 1)[1][:, 0]] == classes).all()
    else:
        assert (classes[model.kneighbors(X)[1]] == classes[:, None]).all()
