"""pairwise_distances, nearest_neighbors and k_distances."""

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances
from sklearn.neighbors import kneighbors_graph

from gpuclust import DBSCAN, config_context, k_distances, nearest_neighbors, open_dataset, pairwise_distances
from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import NAMES, parse_metric
from gpuclust.errors import BudgetError
from gpuclust.neighbors.index import open_index


def rows(n, d, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d))


@pytest.mark.parametrize("d", [1, 3, 17, 100])
@pytest.mark.parametrize(
    ("metric", "theirs", "options"),
    [
        ("l2", "euclidean", {}),
        ("sqeuclidean", "sqeuclidean", {}),
        ("cosine", "cosine", {}),
        ("l1", "cityblock", {}),
        ("chebyshev", "chebyshev", {}),
        ("minkowski", "minkowski", {"p": 3}),
        ("minkowski", "minkowski", {"p": 1.5}),
    ],
)
def test_distances_match_scipy(device, metric, theirs, options, d):
    X, Y = rows(37, d), rows(19, d, 1)
    found = pairwise_distances(X, Y, metric, device=device, **options)
    np.testing.assert_allclose(found, cdist(X, Y, theirs, **options), rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("d", [2, 20])
def test_matrices_of_many_tiles_are_symmetric_whatever_the_threads(d):
    X = rows(1100, d)
    with config_context(threads=3):
        found = pairwise_distances(X, device="cpu")
    np.testing.assert_allclose(found, cdist(X, X), rtol=1e-9)
    np.testing.assert_array_equal(found, found.T)
    with config_context(threads=1):
        np.testing.assert_array_equal(pairwise_distances(X, device="cpu"), found)


@pytest.mark.parametrize("d", [15, 385, 4096])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-9)])
def test_near_pairs_far_from_the_origin_keep_their_digits(device, dtype, tolerance, d):
    X = rows(24, d) * np.logspace(-3, 3, 24)[:, None] + np.where(np.arange(24) % 2, 1e3, -1e3)[:, None]
    X = X.astype(dtype)
    X[5], X[7] = X[3], 1e30
    found = pairwise_distances(X, device=device)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, cdist(X.astype(float), X.astype(float)), rtol=tolerance)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.uint8, np.int64])
def test_narrow_and_whole_numbers(device, dtype):
    X = np.asfortranarray(np.abs(rows(20, 30) * 60).astype(dtype))
    np.testing.assert_allclose(pairwise_distances(X, device=device), cdist(X.astype(float), X.astype(float)), rtol=1e-4)


def test_haversine_from_centimetres_to_antipodes(device):
    X = np.random.default_rng(0).uniform([-1.5, -3], [1.5, 3], (30, 2))
    X = np.concatenate([X, X + 1e-9, X + 1e-4])
    np.testing.assert_allclose(
        pairwise_distances(X, metric="haversine", device=device), haversine_distances(X), rtol=1e-9
    )
    opposite = pairwise_distances([[0.3, 0]], [[-0.3, np.pi]], "haversine", device=device)
    np.testing.assert_allclose(opposite, np.pi, rtol=1e-7)


def test_callables_get_their_options_and_precomputed_comes_back(device):
    X = rows(9, 3)
    found = pairwise_distances(X, metric=lambda a, b, by: by * np.abs(a - b).sum(), by=2, device=device)
    np.testing.assert_allclose(found, 2 * cdist(X, X, "cityblock"))
    np.testing.assert_array_equal(pairwise_distances(found, metric="precomputed", device=device), found)


def test_a_file_is_read_in_blocks_under_a_small_budget(tmp_path):
    X, Y = rows(3000, 40), rows(5, 40, 1)
    np.save(tmp_path / "x.npy", X)
    with config_context(memory="400kB"):
        np.testing.assert_allclose(pairwise_distances(open_dataset(tmp_path / "x.npy"), Y, device="cpu"), cdist(X, Y))
        X[2900, 3] = np.nan
        with pytest.raises(ValueError, match=r"Row 2900 .*NaN"):
            pairwise_distances(X, Y, device="cpu")


def test_a_matrix_beyond_the_budget_is_refused():
    with config_context(memory="1GB"), pytest.raises(BudgetError, match=r"80 GB.*nearest_neighbors"):
        pairwise_distances(np.zeros((100_000, 1)))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([[1, 2]],), {"metric": "levenshtein"}, "levenshtein"),
        (([[1, 2]],), {"metric": "minkowski", "p": 0}, "p must be"),
        (([[1, 2]],), {"metric": "euclidean", "w": [1, 2]}, "'w'"),
        (([[1, 2]], [[1, 2, 3]]), {}, "2 columns.* 3"),
        (([[1, 2]], [[1, 2], [0, 0]]), {"metric": "cosine"}, "Row 1 of Y is zero"),
        (([[0, 0], [48.8, 2.3]],), {"metric": "haversine"}, "Row 1 .*radians"),
        (([[0, 0, 0]],), {"metric": "haversine"}, "2 columns"),
        (([[0, 1], [-1, 0]],), {"metric": "precomputed"}, "Row 1 .*negative"),
        (([[0], [1]],), {"metric": lambda a, b: np.nan}, "returned nan"),
    ],
)
def test_bad_input_is_named(device, arguments, options, message):
    with pytest.raises(ValueError, match=message):
        pairwise_distances(*arguments, **options, device=device)


@pytest.mark.parametrize("name", NAMES)
def test_a_limit_is_the_last_measure_within_the_radius(name):
    metric = parse_metric(name, 3)
    for radius in np.random.default_rng(0).uniform(0, 1.9, 20):
        limit = metric.limit(radius)
        within, beyond = metric.distance(np.array([limit, np.nextafter(limit, np.inf)]))
        assert within <= radius < beyond


def test_neighbors_by_hand(device):
    distances, indices = nearest_neighbors([[0], [2], [4], [2]], 2, device=device)
    assert indices.tolist() == [[1, 3], [3, 0], [1, 3], [1, 0]]
    assert distances.tolist() == [[2, 2], [0, 2], [2, 2], [0, 2]]
    assert nearest_neighbors([[0], [2]], 2, queries=[[5]], device=device)[1].tolist() == [[1, 0]]


@pytest.mark.parametrize("d", [385, 4096])
def test_neighbors_in_many_dimensions_of_a_query_opposite_to_all(device, d):
    X = (np.abs(rows(40, d)) + 1).astype(np.float32)
    indices = nearest_neighbors(X, 3, "cosine", queries=-X[:2], device=device)[1]
    np.testing.assert_array_equal(indices, np.argsort(cdist(-X[:2], X, "cosine"))[:, :3])


def test_neighbors_from_given_distances(device):
    X = rows(60, 3)
    expected = nearest_neighbors(X, 4, device=device)
    graph = kneighbors_graph(X, 6, mode="distance")
    for given, metric in (
        (cdist(X, X), "precomputed"),
        (graph, "precomputed"),
        (X, lambda a, b: np.linalg.norm(a - b)),
    ):
        distances, indices = nearest_neighbors(given, 4, metric, device=device)
        np.testing.assert_allclose(distances, expected[0])
        np.testing.assert_array_equal(indices, expected[1])
    with pytest.raises(ValueError, match="fewer than k=7"):
        nearest_neighbors(graph, 7, "precomputed", device=device)


@pytest.mark.parametrize("sparse", [False, True])
def test_lightest_edges_among_given_distances(device, sparse):
    X, backend = rows(30, 2), get_backend(device)
    full, parts, core = cdist(X, X), np.arange(30) % 4, np.random.default_rng(0).uniform(size=30)
    weights = np.where(parts[:, None] == parts, np.inf, np.maximum(full, np.maximum.outer(core, core)))
    with backend.active():
        index = open_index(scipy.sparse.csr_array(full) if sparse else full, backend, parse_metric("precomputed"))
        put = backend.asarray
        found = index.nearest_other(put(parts), put(core), None, put(np.full(30, np.inf)))
    np.testing.assert_array_equal(to_host(found.rows), weights.argmin(axis=1))
    np.testing.assert_array_equal(to_host(found.reduced), weights.min(axis=1))


@pytest.mark.parametrize("k", [0, 3, 1.5, True])
def test_an_impossible_k_is_refused(k):
    with pytest.raises(ValueError, match=r"\bk\b"):
        nearest_neighbors(rows(3, 2), k)


@pytest.mark.parametrize(("metric", "d"), [("euclidean", 2), ("cosine", 40), ("haversine", 2), ("manhattan", 5)])
def test_a_k_distance_is_the_least_eps_that_makes_its_row_core(device, metric, d):
    X = rows(80, d) / 5
    distances = k_distances(X, 4, metric, device=device)
    for eps in (distances[11], np.nextafter(distances[11], 0)):
        core = DBSCAN(eps, 4, metric, device=device).fit(X).core_sample_indices_
        np.testing.assert_array_equal(core, np.flatnonzero(distances <= eps))


def test_k_distances_go_block_by_block_under_a_small_budget():
    X = rows(900, 2)
    with config_context(memory="300kB"):
        found = k_distances(X, 20, device="cpu")
    np.testing.assert_array_equal(found, k_distances(X, 20, device="cpu"))
    # On Arm, SciPy's sums are fused, and differ in their last bit.
    np.testing.assert_allclose(found, np.sort(cdist(X, X))[:, 19], rtol=1e-15)
