import ml_dtypes
import numpy as np
import pytest
import sklearn.mixture
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import gpuclust
from gpuclust import GaussianMixture
from gpuclust.errors import BudgetError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
every_type = pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
ATTRIBUTES = ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_", "lower_bounds_")


def overlapping(n, d, k, seed=0):
    random = np.random.default_rng(seed)
    centres = random.normal(size=(k, d)) * 2 / np.sqrt(d)
    mixing = np.eye(d) + random.normal(size=(d, d)) * 0.3 / np.sqrt(d)
    return (centres[random.integers(k, size=n)] + random.normal(size=(n, d))) @ mixing + 3


def start(X, k, kind):
    d = X.shape[1]
    precisions = {"full": np.tile(np.eye(d), (k, 1, 1)), "tied": np.eye(d), "diag": np.ones((k, d))}.get(
        kind, np.ones(k)
    )
    given = {
        "weights_init": np.full(k, 1 / k),
        "means_init": X[:k].astype(np.float64),
        "precisions_init": precisions / 4,
    }
    return {"n_components": k, "covariance_type": kind, "tol": 0, **given}


def assert_close(ours, theirs, tolerance):
    for name in ATTRIBUTES:
        expected = np.asarray(getattr(theirs, name))
        np.testing.assert_allclose(getattr(ours, name), expected, atol=tolerance * np.abs(expected).max(), err_msg=name)


@every_type
@pytest.mark.parametrize(("n", "d", "k"), [(131, 1, 2), (700, 3, 5), (600, 17, 3), (150, 7, 1), (900, 2, 33)])
def test_follows_scikit_learn_from_the_same_start(kind, n, d, k, device):
    X = overlapping(n, d, k)
    ours = GaussianMixture(**start(X, k, kind), max_iter=4, device=device).fit(X)
    theirs = sklearn.mixture.GaussianMixture(**start(X, k, kind), max_iter=4).fit(X)
    assert_close(ours, theirs, 1e-9)
    np.testing.assert_array_equal(ours.labels_, theirs.predict(X))
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)
    np.testing.assert_allclose(ours.score_samples(X), theirs.score_samples(X), rtol=1e-9)
    assert (ours.bic(X), ours.aic(X), ours.score(X)) == pytest.approx((theirs.bic(X), theirs.aic(X), theirs.score(X)))


@every_type
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.uint8])
def test_float32_rows_follow_float64(kind, dtype, device):
    X = (overlapping(500, 35, 2) * 4 + 20).astype(dtype)
    options = start(X, 2, kind) | {"max_iter": 3}
    options["precisions_init"] /= 16
    ours = GaussianMixture(**options, device=device).fit(X)
    assert_close(ours, sklearn.mixture.GaussianMixture(**options).fit(X.astype(np.float64)), 1e-4)
    assert ours.means_.dtype == ours.predict_proba(X).dtype == np.float32


@every_type
def test_many_tasks_follow_scikit_learn_with_the_same_bits_on_any_threads(kind):
    X = overlapping(20_000, 20, 9)
    options = start(X, 9, kind) | {"max_iter": 2, "device": "cpu"}
    with gpuclust.config_context(threads=1):
        serial = GaussianMixture(**options).fit(X)
    with gpuclust.config_context(threads=3):
        assert_close(GaussianMixture(**options).fit(X), serial, 0)
    assert_close(serial, sklearn.mixture.GaussianMixture(**start(X, 9, kind), max_iter=2).fit(X), 1e-9)


@pytest.mark.parametrize("kind", ["diag", "spherical"])
def test_1536_dimensions(kind, device):
    X, truth = make_blobs(60, 1536, centers=3, random_state=0)
    model = GaussianMixture(3, kind, random_state=0, device=device).fit(X.astype(np.float32))
    assert adjusted_rand_score(truth, model.labels_) == 1
    variances = np.broadcast_to(model.covariances_.reshape(3, -1), (3, 1536)).astype(np.float64)
    scores = -0.5 * ((X.astype(np.float32)[:, None] - model.means_) ** 2 / variances + np.log(2 * np.pi * variances))
    expected = logsumexp(scores.sum(axis=2), b=model.weights_, axis=1)
    np.testing.assert_allclose(model.score_samples(X.astype(np.float32)), expected, rtol=1e-6)


@pytest.mark.large
@pytest.mark.parametrize("kind", ["full", "tied"])
def test_1536_dimensions_with_fewer_rows(kind):
    X, truth = make_blobs(600, 1536, centers=2, random_state=0)
    model = GaussianMixture(2, kind, random_state=0).fit(X.astype(np.float32))
    assert adjusted_rand_score(truth, model.labels_) == 1
    assert np.isfinite(model.score(X))


@pytest.mark.parametrize("kind", ["full", "diag"])
@pytest.mark.parametrize("method", ["random", "random_from_data"])
def test_random_starts_are_scikit_learns(kind, method, device):
    X = overlapping(300, 3, 3)
    options = {"covariance_type": kind, "init_params": method, "random_state": 3, "n_init": 2}
    ours, theirs = (
        GaussianMixture(3, **options, device=device).fit(X),
        sklearn.mixture.GaussianMixture(3, **options).fit(X),
    )
    assert_close(ours, theirs, 1e-7)
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, theirs.converged_)


@every_type
@pytest.mark.parametrize("method", ["kmeans", "k-means++"])
def test_seeded_starts_find_blobs(kind, method, device):
    X, truth = make_blobs(300, 4, centers=4, cluster_std=0.3, random_state=0)
    model = GaussianMixture(4, kind, init_params=method, random_state=0, device=device)
    table = model.fit_table(X)
    assert adjusted_rand_score(truth, table["label"]) == 1
    np.testing.assert_allclose(table["probability"], model.predict_proba(X).max(axis=1))


@every_type
def test_weights_count_as_copies(kind, device):
    X, counts = overlapping(120, 3, 2), np.random.default_rng(0).integers(4, size=120)
    options = start(X, 2, kind) | {"max_iter": 3, "device": device}
    weighted = GaussianMixture(**options).fit(X, sample_weight=counts * 1e-20)
    assert_close(weighted, GaussianMixture(**options).fit(np.repeat(X, counts, axis=0)), 1e-9)


def test_warm_start_goes_on():
    X = overlapping(200, 3, 2)
    stepped = GaussianMixture(**start(X, 2, "full"), max_iter=1, warm_start=True)
    for _ in range(3):
        with pytest.warns(ConvergenceWarning):
            stepped.fit(X)
    np.testing.assert_allclose(stepped.means_, GaussianMixture(**start(X, 2, "full"), max_iter=3).fit(X).means_)
    with pytest.raises(ValueError, match="warm_start"):
        stepped.set_params(covariance_type="diag").fit(X)


@every_type
@pytest.mark.parametrize(("dtype", "scale"), [(np.float32, 1), (np.float32, 1e6), (np.float64, 1e9)])
@pytest.mark.parametrize("k", [3, 4])
def test_copies_of_three_points(kind, dtype, scale, k, device):
    X = np.repeat(np.array([[0.1, 0.7], [5.3, 5.1], [9.9, 0.3]]) * scale, 25, axis=0).astype(dtype)
    model = GaussianMixture(k, kind, random_state=0, device=device).fit(X)
    assert sorted(np.bincount(model.labels_, minlength=k))[-3:] == [25, 25, 25]
    assert np.isfinite(model.score_samples(X + scale)).all()
    np.testing.assert_allclose(model.predict_proba(X + scale).sum(axis=1), 1, rtol=1e-6)


@pytest.mark.parametrize("kind", ["full", "tied"])
@pytest.mark.parametrize("scale", [1, 1e7])
def test_float32_rows_in_a_subspace(kind, scale, device):
    X, truth = make_blobs(200, 2, centers=[[0, 0], [20, 20]], random_state=0)
    X = (np.column_stack([X, X]) * scale).astype(np.float32)
    model = GaussianMixture(2, kind, random_state=0, device=device).fit(X)
    assert adjusted_rand_score(truth, model.labels_) == 1
    if scale == 1:
        wide = sklearn.mixture.GaussianMixture(2, covariance_type=kind, random_state=0).fit(X.astype(np.float64))
        assert model.lower_bound_ == pytest.approx(wide.lower_bound_, rel=1e-6)


@every_type
def test_float32_far_from_the_origin(kind, device):
    noise = np.random.default_rng(0).normal(size=(300, 2))
    X = (noise + np.repeat([[5e5], [5e5 + 20], [-5e5]], 100, axis=0)).astype(np.float32)
    options = start(X[::100], 3, kind) | {"max_iter": 3}
    model = GaussianMixture(**options, device=device).fit(X)
    np.testing.assert_array_equal(model.labels_, np.repeat([0, 1, 2], 100))
    variances = X.astype(np.float64).reshape(3, 100, 2).var(axis=1)
    found = model.covariances_ if kind in ("diag", "spherical") else np.einsum("...ii->...i", model.covariances_)
    assert found.mean() == pytest.approx(variances.mean(), rel=1e-3)


@every_type
@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_float32_whose_squares_leave_its_range(kind, scale, device):
    X, truth = make_blobs(120, 3, centers=3, cluster_std=0.3, random_state=1)
    model = GaussianMixture(3, kind, reg_covar=0, random_state=0, device=device).fit((X * scale).astype(np.float32))
    assert adjusted_rand_score(truth, model.labels_) == 1
    assert np.isfinite(model.covariances_).all() and np.isfinite(model.precisions_).all()


def test_labels_are_float64s_where_float32_cannot_tell(device):
    random = np.random.default_rng(0)
    X = (random.normal(size=(300, 40)) * 30).astype(np.float32)
    X[:, 0] *= 1e-7
    model = GaussianMixture(2, "diag", max_iter=0, means_init=np.outer([-1, 1], np.eye(40)[0]), device=device)
    model.set_params(weights_init=[0.5, 0.5], precisions_init=np.ones((2, 40))).fit(X)
    np.testing.assert_array_equal(model.predict(X), X[:, 0] > 0)


def test_a_component_far_from_every_row_comes_back(device):
    X = np.random.default_rng(0).normal(size=(200, 1))
    options = {"means_init": [[0], [8.5]], "weights_init": [0.5, 0.5], "precisions_init": [1, 1], "max_iter": 1}
    ours = GaussianMixture(2, "spherical", **options, device=device).fit(X.astype(np.float32))
    theirs = sklearn.mixture.GaussianMixture(2, covariance_type="spherical", **options).fit(X)
    np.testing.assert_allclose(ours.means_, theirs.means_, atol=1e-4)


@pytest.mark.large
def test_sums_do_not_stall_in_float32():
    model = GaussianMixture(1, "diag").fit(np.tile(np.float32([0, 2]), 10_000_000)[:, None])
    assert (model.means_[0, 0], model.covariances_[0, 0]) == pytest.approx((1, 1), rel=1e-5)


@every_type
def test_samples_have_the_models_moments(kind):
    model = GaussianMixture(2, kind, random_state=0).fit(overlapping(300, 3, 2) * [1, 2, 3])
    rows, labels = model.sample(40_000)
    covariance = model.covariances_ if kind == "tied" else model.covariances_[1]
    covariance = covariance if kind in ("full", "tied") else covariance * np.eye(3)
    assert np.mean(labels == 1) == pytest.approx(model.weights_[1], abs=0.01)
    np.testing.assert_allclose(np.cov(rows[labels == 1].T), covariance, atol=0.05 * covariance.max())
    entropy = multivariate_normal(model.means_[1], covariance)
    assert -entropy.logpdf(rows[labels == 1]).mean() == pytest.approx(entropy.entropy(), abs=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 31}, "n_components=31"),
        ({"covariance_type": "round"}, "covariance_type"),
        ({"weights_init": [0.5, 0.6]}, "weights_init"),
        ({"means_init": [[0, 0]]}, r"means_init should have the shape \(2, 2\)"),
        ({"means_init": [[0, 0], [np.nan, 0]]}, "means_init contains NaN"),
        ({"precisions_init": [[[1, 2], [2, 1]]] * 2}, "positive-definite"),
        ({"precisions_init": [1, 0], "covariance_type": "spherical"}, "positive"),
        ({"reg_covar": 0}, "reg_covar"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(**{"n_components": 2} | options).fit(np.repeat([[0.0, 0], [1, 1]], 15, axis=0))


def test_covariances_beyond_the_budget_are_refused():
    with gpuclust.config_context(memory="50MB"), pytest.raises(BudgetError, match="diag"):
        GaussianMixture(8).fit(np.zeros((10, 1000)))


def test_the_start_is_k_means_with_the_same_seed():
    rows = np.random.default_rng(0).random((300, 2))
    labels = gpuclust.KMeans(6, random_state=3).fit_predict(rows)
    means = [rows[labels == label].mean(axis=0) for label in range(6)]
    np.testing.assert_allclose(GaussianMixture(6, max_iter=0, random_state=3).fit(rows).means_, means)
