import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, load_iris, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances

from gpuclust import CLARANS, KMedoids, config_context
from gpuclust.algorithms.prototype import shortlist_search
from gpuclust.backend import routes


def loss(D, medoids):
    return D[medoids].min(axis=0).sum()


def swapped(medoids, row):
    return [[*medoids[:slot], row, *medoids[slot + 1 :]] for slot in range(len(medoids))]


def best_swap(D, medoids):
    return min((trial for row in range(len(D)) for trial in swapped(medoids, row)), key=lambda trial: loss(D, trial))


def textbook_pam(D, k, swaps):
    medoids = []
    for _ in range(k):
        medoids = min(([*medoids, row] for row in range(len(D))), key=lambda trial: loss(D, trial))
    for _ in range(swaps):
        if loss(D, better := best_swap(D, medoids)) >= loss(D, medoids) - 1e-9:
            break
        medoids = better
    return sorted(medoids)


@pytest.fixture
def shortlists(monkeypatch):
    """Makes "auto" treat small sets as it does large ones: by shortlists, in regions, on a sample."""
    monkeypatch.setitem(routes.FORCED, "kmedoids", "shortlist")
    monkeypatch.setattr(shortlist_search, "MIN_SAMPLE", 100)
    monkeypatch.setattr(shortlist_search, "MIN_CANDIDATES", 20)
    monkeypatch.setattr(shortlist_search, "REGION", 12)
    monkeypatch.setattr(shortlist_search, "REGION_VALUES", 0)


@pytest.mark.parametrize("swaps", [0, 1, 300])
@pytest.mark.parametrize(("n", "d", "k"), [(40, 2, 1), (64, 3, 4), (131, 17, 6)])
def test_pam_is_the_textbook_s(device, n, d, k, swaps):
    X = np.random.default_rng(n).standard_normal((n, d))
    model = KMedoids(k, method="pam", max_iter=swaps, device=device).fit(X)
    assert model.medoid_indices_.tolist() == textbook_pam(cdist(X, X), k, swaps)


def test_pam_on_iris_is_the_kmedoids_package_s():
    model = KMedoids(3, method="pam").fit(load_iris().data)
    assert model.medoid_indices_.tolist() == [7, 78, 112]
    assert model.inertia_ == pytest.approx(98.131155)


def test_fasterpam_swaps_eagerly_in_row_order(device):
    X = np.random.default_rng(0).standard_normal((100, 4))
    D, medoids = cdist(X, X), [0, 1, 2, 3, 4]
    for row in range(100):
        medoids = min([medoids, *swapped(medoids, row)], key=lambda trial: loss(D, trial))
    model = KMedoids(5, method="fasterpam", init=range(5), max_iter=1, device=device).fit(X)
    assert model.medoid_indices_.tolist() == sorted(medoids)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("model", [KMedoids(5), KMedoids(5, init="random", n_init=3), CLARANS(5, maxneighbor=10**6)])
def test_no_swap_improves_the_result(device, model, dtype):
    X = np.random.default_rng(1).standard_normal((90, 8)).astype(dtype)
    medoids, D = model.set_params(device=device, random_state=0).fit(X).medoid_indices_.tolist(), cdist(X, X)
    assert loss(D, best_swap(D, medoids)) == pytest.approx(model.inertia_, rel=1e-6)


def test_clarans_finds_the_same_medoids_when_the_matrix_is_over_the_budget(device):
    X = np.random.default_rng(3).integers(0, 50, (700, 4)).astype(np.float64)
    model = CLARANS(6, metric="cityblock", random_state=0, device=device)
    with_matrix = model.fit(X).medoid_indices_.tolist(), model.n_iter_
    with config_context(memory="2MB"):
        tracemalloc.start()
        assert (model.fit(X).medoid_indices_.tolist(), model.n_iter_) == with_matrix
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2e6


def canberra(a, b):
    return (np.abs(a - b) / (np.abs(a) + np.abs(b))).sum()


@pytest.mark.parametrize("kind", [KMedoids, CLARANS])
@pytest.mark.parametrize(
    "metric",
    ["euclidean", "sqeuclidean", "cosine", "cityblock", "chebyshev", "minkowski", "haversine", "precomputed", canberra],
)
def test_every_metric(device, shortlists, kind, metric):
    X, new = np.random.default_rng(2).uniform(-1, 1, (2, 40 if callable(metric) else 160, 2))

    def distances(rows):
        if metric == "haversine":
            return haversine_distances(rows, X)
        name = {"precomputed": "braycurtis", canberra: "canberra"}.get(metric, metric)
        return cdist(rows, X, name, **({"p": 3} if metric == "minkowski" else {}))

    given = distances if metric == "precomputed" else np.asarray
    model = kind(1 if metric == "chebyshev" else 3, metric=metric, p=3, random_state=0, device=device).fit(given(X))
    medoids, D = model.medoid_indices_, distances(X)
    np.testing.assert_array_equal(model.labels_, D[:, medoids].argmin(axis=1))
    assert model.inertia_ == pytest.approx(loss(D, medoids))
    assert model.inertia_ <= 1.02 * loss(D, best_swap(D, medoids.tolist()))
    np.testing.assert_array_equal(model.predict(given(new)), distances(new)[:, medoids].argmin(axis=1))
    np.testing.assert_allclose(model.transform(given(new)), distances(new)[:, medoids], atol=1e-9)
    np.testing.assert_equal(model.cluster_centers_, None if metric == "precomputed" else X[medoids])


def test_shortlists_come_close_to_fasterpam(force_route):
    X = load_digits().data
    full = KMedoids(20, method="fasterpam", random_state=0).fit(X)
    force_route("kmedoids", "shortlist")
    assert KMedoids(20, random_state=0).fit(X).inertia_ <= 1.005 * full.inertia_


def test_regions_and_samples_find_every_sorted_blob(shortlists):
    X, y = make_blobs(5000, 8, centers=30, cluster_std=0.2, shuffle=False, random_state=0)
    model = KMedoids(30, random_state=0).fit(X)
    assert adjusted_rand_score(y, model.labels_) == 1
    exact = sum(cdist(X[y == blob], X[y == blob]).sum(axis=1).min() for blob in range(30))
    assert model.inertia_ == pytest.approx(exact, rel=1e-3)


def test_a_far_row_outside_the_sample_gets_its_medoid(shortlists):
    X = np.random.default_rng(0).standard_normal((4000, 2))
    X[1234] = 1e6
    assert 1234 in KMedoids(2, random_state=0).fit(X).medoid_indices_


def test_memory_is_linear_and_the_matrix_is_refused():
    X = make_blobs(12_000, 4, centers=5, random_state=0)[0].astype(np.float32)
    with config_context(memory="20MB"):
        KMedoids(5, random_state=0).fit(X)  # Compiling allocates too.
        tracemalloc.start()
        KMedoids(5, random_state=0).fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 20e6
        for method in ("pam", "fasterpam"):
            with pytest.raises(MemoryError, match=r"576 MB.*method='auto'"):
                KMedoids(5, method=method).fit(X)


@pytest.mark.parametrize("model", [KMedoids(), KMedoids(method="pam"), KMedoids(method="fasterpam"), CLARANS()])
def test_copies(shortlists, model):
    X = np.array([[1.0, 1.0]] * 300 + [[5.0, 5.0]])
    assert np.bincount(model.set_params(n_clusters=2, random_state=0).fit_predict(X)).tolist() == [300, 1]
    with pytest.warns(ConvergenceWarning, match="too few distinct rows"):
        assert model.set_params(n_clusters=3).fit(X).inertia_ == 0
    assert len(set(model.medoid_indices_)) == 3
    assert model.fit(np.eye(3)).medoid_indices_.tolist() == [0, 1, 2]


def test_float32_far_from_the_origin(device):
    near = np.float32([[5e5, 5e5], [5e5, 5e5 + 1], [5e5, 5e5 + 6]])
    model = KMedoids(2, device=device).fit(np.concatenate([near, -near]))
    assert (model.medoid_indices_.tolist(), model.inertia_) == ([1, 4], 12)


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"n_clusters": 4}, np.eye(3), "n_samples=3 should be >= n_clusters=4"),
        ({"init": [0, 0]}, np.eye(3), "distinct row numbers"),
        ({"init": [0, 3]}, np.eye(3), "from 0 to 2"),
        ({"metric": "precomputed"}, np.ones((3, 2)), "square"),
        ({"metric": "precomputed"}, np.triu(np.ones((3, 3)), 1), "symmetric"),
        ({"metric": "precomputed"}, np.where(np.eye(3), 0, np.inf), "Row 0 .* infinite"),
        ({"metric": "precomputed"}, np.eye(3) - 1, "(?i)negative"),
    ],
)
def test_bad_input_is_named(options, X, message):
    with pytest.raises(ValueError, match=message):
        KMedoids(**{"n_clusters": 2, **options}).fit(X)
