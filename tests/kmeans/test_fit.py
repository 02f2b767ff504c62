import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import load_digits, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from gpuclust import KMeans
from gpuclust.backend import get_backend
from gpuclust.backend.cpu.points import CpuPoints
from gpuclust.centroids.seeding import kmeans_plus_plus
from gpuclust.centroids.steps import assign, reassign
from gpuclust.data.executor import ResidentExecutor
from tests.backend.test_nearest_routes import needs_int8


def assert_consistent(model, X, weights=None):
    squared = cdist(np.asarray(X, np.float64), model.cluster_centers_.astype(np.float64), "sqeuclidean")
    np.testing.assert_array_equal(model.labels_, squared.argmin(axis=1))
    np.testing.assert_array_equal(model.labels_, model.predict(X))
    assert model.inertia_ == pytest.approx(np.sum(squared.min(axis=1) * (1 if weights is None else weights)), rel=1e-9)


@pytest.mark.parametrize("algorithm", ["auto", "lloyd"])
@pytest.mark.parametrize("max_iter", [1, 300])
def test_labels_and_inertia_belong_to_the_returned_centres(device, algorithm, max_iter):
    X = make_blobs(300, 20, centers=5, random_state=0)[0].astype(np.float32)
    model = KMeans(5, algorithm=algorithm, max_iter=max_iter, random_state=0, device=device).fit(X)
    assert model.n_iter_ <= max_iter and model.cluster_centers_.dtype == np.float32
    assert_consistent(model, X)


@pytest.mark.parametrize("seed", range(25))
def test_random_shapes_and_weights(seed):
    random = np.random.default_rng(seed)
    n, d = int(random.integers(40, 4000)), int(random.choice([1, 2, 7, 17, 100]))
    X = random.standard_normal((n, d)) * random.lognormal(size=(n, 1)) + random.choice([0, 1e6])
    weights = random.integers(0, 4, n) * random.choice([1e-8, 1, 1e8]) if seed % 2 else None
    model = KMeans(int(random.integers(1, 2 + n // 20)), random_state=seed).fit(X, sample_weight=weights)
    assert_consistent(model, X, weights)
    assert np.bincount(model.labels_, weights, model.n_clusters).all()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("d", "k", "tol"), [(2, 9, 1e-4), (40, 25, 1e-4), (40, 25, 0), (3, 12, 1e-2)])
def test_lloyd_follows_scikit_learn(d, k, tol, weighted):
    random = np.random.default_rng(d)
    X = random.standard_normal((3000, d))
    weights = random.random(len(X)) if weighted else None
    options = {"n_clusters": k, "init": X[:k], "tol": tol, "n_init": 1}
    ours = KMeans(algorithm="lloyd", **options).fit(X, sample_weight=weights)
    theirs = cluster.KMeans(**options).fit(X, sample_weight=weights)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-10)
    assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize("max_iter", [1, 50])
def test_lloyd_refills_empty_clusters_as_scikit_learn_does(device, max_iter):
    X = np.random.default_rng(0).standard_normal((150, 3))
    options = {"n_clusters": 5, "init": np.vstack([X[:3], X[:2] + 100]), "max_iter": max_iter, "n_init": 1}
    ours = KMeans(algorithm="elkan", device=device, **options).fit(X)
    np.testing.assert_array_equal(ours.labels_, cluster.KMeans(**options).fit(X).labels_)
    assert_consistent(ours, X)


@pytest.mark.parametrize(("n", "d", "k"), [(3000, 2, 36), (40_000, 32, 120)])
def test_every_separate_cluster_is_found(n, d, k):
    lattice = 9.0 * np.indices((6, 6)).reshape(2, -1).T
    X, truth = make_blobs(n, d, centers=lattice if d == 2 else k, random_state=0, shuffle=False)
    for seed in range(5):
        assert adjusted_rand_score(truth, KMeans(k, random_state=seed).fit_predict(X)) > 0.995


def test_no_two_blobs_are_left_sharing_a_centre():
    """Early on, a cluster's sub-clusters can be a blob that it later loses and the rest, which hides a good split."""
    X, truth = make_blobs(60_000, 32, centers=1000, cluster_std=2, random_state=0)
    for seed in range(3):
        assert adjusted_rand_score(truth, KMeans(1000, random_state=seed).fit_predict(X.astype(np.float32))) == 1


@needs_int8
def test_many_centres_lose_little_by_skipping(force_route, routes_taken):
    X = make_blobs(30_000, 48, centers=50, cluster_std=3, random_state=0)[0].astype(np.float32)
    model = KMeans(3000, random_state=0, device="cpu").fit(X)
    np.testing.assert_array_equal(model.labels_[:500], cdist(X[:500], model.cluster_centers_).argmin(axis=1))
    assert "ivf" in routes_taken("estimate_nearest")
    force_route("estimate_nearest", "all_centres")
    assert 0 < abs(model.inertia_ / KMeans(3000, random_state=0, device="cpu").fit(X).inertia_ - 1) < 0.006


@pytest.mark.parametrize("k", [10, 100])
def test_loss_on_digits_is_below_scikit_learns(k):
    X = load_digits().data
    ours, theirs = ([kind(k, random_state=s).fit(X).inertia_ for s in range(5)] for kind in (KMeans, cluster.KMeans))
    assert np.mean(ours) < np.mean(theirs)


def test_directions_without_structure_are_clustered_as_well_as_by_their_means():
    X = np.random.default_rng(0).standard_normal((6000, 400))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    means = KMeans(200, random_state=0).fit(X).cluster_centers_
    assert KMeans(200, metric="cosine", random_state=0).fit(X).inertia_ < 1.005 * cdist(X, means, "cosine").min(1).sum()


def test_large_fits_take_no_two_copies_as_seeds():
    random, backend = np.random.default_rng(0), get_backend("cpu")
    X = random.integers(0, 2, (700, 60)).astype(float)[random.zipf(1.2, 5000) % 700]
    seeds = kmeans_plus_plus(ResidentExecutor(backend, backend.points(X), X.dtype, None), 500, random, 2, 1, first=20)
    assert len(np.unique(X[seeds], axis=0)) == len(seeds) == 500


def test_more_runs_are_no_worse():
    X = load_digits().data
    one, many = (
        np.array([KMeans(20, algorithm="lloyd", n_init=runs, random_state=seed).fit(X).inertia_ for seed in range(4)])
        for runs in (1, 5)
    )
    assert (many <= one).all() and (many < one).any()


def test_weights(device):
    weights = np.full(4, 3.0)
    model = KMeans(2, init=[[1], [11]], device=device).fit([[0], [2], [10], [12]], sample_weight=weights)
    assert model.inertia_ == 12 and (weights == 3).all()
    assert model.score([[0], [14]], sample_weight=[2, 1]) == -11
    np.testing.assert_allclose(model.transform([[4]]), [[3, 7]])


def test_rows_without_weight_attract_no_centre():
    X = np.vstack([np.random.default_rng(0).random((500, 2)), np.full((500, 2), 1e3)])
    model = KMeans(4, random_state=0).fit(X, sample_weight=np.repeat([1, 0], 500))
    assert model.cluster_centers_.max() < 1


@pytest.mark.parametrize("algorithm", ["auto", "lloyd"])
def test_cosine_ignores_lengths(device, algorithm):
    X = make_blobs(300, 16, centers=4, cluster_std=2, random_state=0)[0]
    scaled = X * 2.0 ** np.random.default_rng(0).integers(-300, 300, (300, 1))
    before = scaled.copy()
    plain, model = (
        KMeans(4, metric="cosine", algorithm=algorithm, random_state=0, device=device).fit(v) for v in (X, scaled)
    )
    distances = cdist(X, model.cluster_centers_, "cosine")
    np.testing.assert_array_equal(scaled, before)
    np.testing.assert_array_equal(model.labels_, plain.labels_)
    np.testing.assert_array_equal(model.labels_, distances.argmin(axis=1))
    np.testing.assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    np.testing.assert_allclose(model.transform(X), distances, atol=1e-12)
    assert model.inertia_ == pytest.approx(distances.min(axis=1).sum())


@pytest.mark.parametrize("algorithm", ["auto", "lloyd"])
def test_duplicates(device, algorithm):
    X = np.vstack([np.full((300, 3), 0.1), [[5, 5, 5]]])
    assert sorted(np.bincount(KMeans(2, algorithm=algorithm, device=device).fit_predict(X))) == [1, 300]
    with pytest.warns(ConvergenceWarning, match="Only 2 distinct"):
        model = KMeans(3, algorithm=algorithm, random_state=0, device=device).fit(X)
    assert np.isfinite(model.cluster_centers_).all() and model.n_iter_ < 20


def test_a_lone_row_outside_the_sample_gets_its_cluster():
    X = np.zeros((300_000, 8), np.float32)
    X[123_457] = 1
    assert sorted(np.bincount(KMeans(2, random_state=0).fit_predict(X))) == [1, 299_999]


@pytest.mark.parametrize(("scale", "dtype"), [(1e6, "f4"), (1e-6, "f4"), (150, "f2"), (1e100, "f8"), (1e-100, "f8")])
def test_scale_does_not_matter(device, scale, dtype):
    X, truth = make_blobs(200, 10, centers=4, cluster_std=0.3, random_state=0)
    model = KMeans(4, random_state=0, device=device).fit((X * scale).astype(dtype))
    assert np.isfinite(model.cluster_centers_).all() and adjusted_rand_score(truth, model.labels_) == 1


@needs_int8
def test_tight_clusters_far_apart_are_split_as_finely_as_alone(monkeypatch):
    """Here int8's rounding is far larger than a cluster, so training must not use the quantized rows."""
    estimates, quantized = [], CpuPoints.quantized
    monkeypatch.setattr(CpuPoints, "quantized", lambda points: estimates.append(len(points.terms)) or quantized(points))
    cloud = np.random.default_rng(0).standard_normal((10_000, 40))
    alone = KMeans(30, random_state=0, device="cpu").fit(cloud).inertia_
    assert len(cloud) in estimates
    estimates.clear()
    apart = KMeans(60, random_state=0, device="cpu").fit(np.vstack([cloud - 1e5, cloud + 1e5])).inertia_
    assert apart < 2.02 * alone and 2 * len(cloud) not in estimates


def test_sums_do_not_stall():
    model = KMeans(1).fit(np.tile(np.float32([[0], [2]]), (10_000_000, 1)))
    assert model.cluster_centers_ == 1 and model.inertia_ == 2e7


def test_partial_fit_keeps_running_means(device):
    model = (
        KMeans(2, init=[[0], [10]], device=device)
        .partial_fit([[0], [2], [10]])
        .partial_fit([[4], [14]], sample_weight=[1, 3])
    )
    np.testing.assert_allclose(model.cluster_centers_, [[2], [13]])
    assert model.labels_.tolist() == [0, 1] and model.inertia_ == pytest.approx(7)


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"n_clusters": 4}, np.eye(3), "n_samples=3 should be >= n_clusters=4"),
        ({"metric": "cosine"}, [[1, 1], [0, 0], [2, 1]], "Row 1 .* is zero"),
        ({}, [[1, 1], [0, np.inf]], "Row 1 .* infinity in column 1"),
        ({}, np.eye(9) * 1e200, "Row 0 .* too large"),
        ({"init": np.eye(3)}, np.eye(3), "initial centers"),
        ({"init": [[0, 0], [np.nan, 0]]}, np.eye(2), "Row 1 of init"),
        ({"metric": "manhattan"}, np.eye(3), "'metric' parameter"),
        ({"max_cluster_size": 2}, np.eye(5), "cannot be met.* 3 or more"),
        ({"device": "tpu"}, np.eye(3), "device must be"),
    ],
)
def test_bad_input(options, X, message):
    with pytest.raises(ValueError, match=message):
        KMeans(**{"n_clusters": 2, **options}).fit(X)


def test_wrong_width_and_bad_weights():
    model = KMeans(2).fit(np.eye(3))
    with pytest.raises(ValueError, match="has 2 features"):
        model.predict(np.eye(2))
    with pytest.raises(ValueError, match="row 1 has -1"):
        model.fit(np.eye(3), sample_weight=[1, -1, 1])


@pytest.mark.parametrize("cap", [40, 48])
def test_cap_holds_and_is_near_the_best_assignment(device, cap):
    X = make_blobs([120, 50, 30], 3, cluster_std=3, random_state=0)[0]
    model = KMeans(5, max_cluster_size=cap, random_state=0, device=device).fit(X)
    squared = cdist(X, model.cluster_centers_, "sqeuclidean")
    seats = np.repeat(squared, cap, axis=1)
    assert np.bincount(model.labels_).max() <= cap
    assert model.inertia_ == pytest.approx(squared[np.arange(200), model.labels_].sum())
    assert model.inertia_ <= 1.05 * seats[linear_sum_assignment(seats)].sum()
    np.testing.assert_array_equal(model.predict(X), squared.argmin(axis=1))


def test_cap_on_identical_rows_and_a_cap_that_does_not_bind():
    assert np.bincount(KMeans(100, max_cluster_size=30).fit_predict(np.ones((3000, 2)))).tolist() == [30] * 100
    X = load_digits().data
    np.testing.assert_array_equal(
        *(KMeans(10, max_cluster_size=cap, random_state=0).fit_predict(X) for cap in (None, 900))
    )


@pytest.mark.large
def test_last_rows_beyond_two_to_the_31_values():
    X = np.zeros((2_800_000, 768), np.uint8)
    X[-3:, :3] = 200 * np.eye(3)
    model = KMeans(4, init=X[-4:], algorithm="lloyd", max_iter=1).fit(X)
    assert model.labels_[-4:].tolist() == [0, 1, 2, 3] and model.inertia_ == 0


def test_refilled_clusters_get_the_labels_of_a_full_search(device):
    random, backend = np.random.default_rng(0), get_backend(device)
    X, changed = random.integers(0, 6, (400, 3)).astype(float), np.array([2, 17])  # Many distances tie.
    executor, centres = ResidentExecutor(backend, backend.points(X), X.dtype, None), X[:20].copy()
    before = assign(executor, backend.asarray(centres))
    centres[changed] = X[[100, 200]]
    labels, squared = reassign(executor, backend.asarray(centres), changed, *before)
    np.testing.assert_array_equal(labels, cdist(X, centres, "sqeuclidean").argmin(axis=1))
    np.testing.assert_array_equal(squared, cdist(X, centres, "sqeuclidean").min(axis=1))
