import itertools

import numpy as np
import pytest
import sklearn.metrics
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs

import gpuclust
from gpuclust import metrics

INTERNAL = ["silhouette_score", "calinski_harabasz_score", "davies_bouldin_score"]
EXTERNAL = ["rand_score", "adjusted_rand_score", "fowlkes_mallows_score", "mutual_info_score"]
EXTERNAL += ["normalized_mutual_info_score", "adjusted_mutual_info_score"]
METRICS = ["euclidean", "sqeuclidean", "cosine", "manhattan", "chebyshev", "haversine"]


def uneven(n, d, k, seed=0):
    """Clusters of very different sizes, in random order, with one of a single row."""
    random = np.random.default_rng(seed)
    labels = np.minimum(random.geometric(3 / (k + 3), n) - 1, k - 1)
    labels[0] = k
    return (random.normal(size=(k + 1, d))[labels] + random.normal(size=(n, d))) / 8, labels


def reference_distances(X, metric):
    if metric == "haversine":
        return sklearn.metrics.pairwise.haversine_distances(X)
    return cdist(X, X, "cityblock" if metric == "manhattan" else metric) * (1 - np.eye(len(X)))


@pytest.fixture
def small_tiles(monkeypatch, device):
    monkeypatch.setattr("gpuclust.metrics.blocks.TILE_PAIRS", 48**2)
    monkeypatch.setattr("gpuclust.metrics.blocks.MIN_SIDE", 48)
    if device == "cuda":
        monkeypatch.setattr("gpuclust.backend.cuda.memory.SCRATCH_BYTES", 32 * 48**2)


@pytest.mark.parametrize("name", INTERNAL)
@pytest.mark.parametrize(("n", "d", "k"), [(150, 1, 2), (200, 17, 33), (90, 100, 5)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-5)])
def test_equal_to_scikit_learn(name, n, d, k, dtype, tolerance, device):
    X, labels = uneven(n, d, k)
    expected = getattr(sklearn.metrics, name)(X.astype(dtype).astype(np.float64), labels)
    assert getattr(metrics, name)(X.astype(dtype), labels, device=device) == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("k", [2, 60])
def test_silhouettes_and_dunn_across_tiles(metric, k, small_tiles, device):
    X, labels = uneven(170, 2, k)
    distances = reference_distances(X, metric)
    expected = sklearn.metrics.silhouette_samples(distances, labels, metric="precomputed")
    np.testing.assert_allclose(metrics.silhouette_samples(X, labels, metric=metric, device=device), expected, atol=1e-9)
    same = labels[:, None] == labels
    dunn = distances[~same].min() / distances[same].max()
    assert metrics.dunn_score(X, labels, metric=metric, device=device) == pytest.approx(dunn, rel=1e-6)


def test_asymmetric_matrices_callables_and_powers(small_tiles, device):
    X, labels = uneven(100, 3, 4)
    skewed = cdist(X, X) * np.random.default_rng(0).uniform(1, 2, (100, 100))
    for rows, options in [
        (skewed, {"metric": "precomputed"}),
        (skewed, {"metric": "precomputed", "sample_size": 40, "random_state": 1}),
        (X, {"metric": "minkowski", "p": 3}),
        (X, {"metric": lambda a, b: np.abs(a - b).max()}),
        (X, {"sample_size": 40, "random_state": 1}),
    ]:
        expected = sklearn.metrics.silhouette_score(rows, labels, **options)
        assert metrics.silhouette_score(rows, labels, **options, device=device) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("name", [*INTERNAL, "dunn_score"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_noise_is_a_cluster_or_is_left_out(name, metric, device):
    X, labels = uneven(120, 3, 4)
    labels[::3] = -1

    def score(*arguments, **options):
        return getattr(metrics, name)(*arguments, **options, metric=metric, device=device)

    assert score(X, labels) == pytest.approx(score(X, np.where(labels < 0, "noise", labels.astype(str))))
    assert score(X, labels, noise="exclude") == pytest.approx(score(X[labels >= 0], labels[labels >= 0]))


def test_dunn_by_hand(device):
    X = [[0, 0], [3, 4], [3, 16], [3, 18], [40, 0]]
    assert metrics.dunn_score(X, [0, 0, 1, 1, 2], device=device) == pytest.approx(12 / 5)
    assert metrics.dunn_score([[0], [0], [1], [1]], [0, 0, 1, 1], device=device) == np.inf
    assert metrics.dunn_score([[0], [0], [1], [1]], [0, 1, 0, 1], device=device) == 0


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
def test_copies_have_silhouettes_of_one_or_zero(metric, device):
    X = np.repeat([[0.1, 0.7], [5.3, 5.1], [9.9, 0.3]], 25, axis=0)
    labels = np.repeat([0, 1, 2, 3], [25, 25, 12, 13])
    found = metrics.silhouette_samples(X, labels, metric=metric, device=device)
    np.testing.assert_array_equal(found, np.repeat([1, 0], [50, 25]))


@pytest.mark.parametrize(("scale", "offset", "outlier"), [(8, 5e5, 0), (1e-25, 0, 0), (1e25, 0, 0), (1, 0, 1e30)])
def test_float32_of_any_size(scale, offset, outlier, device):
    X, labels = uneven(100, 30, 3)
    X = (X * scale + np.where(labels == 0, offset, -offset * (labels > 1))[:, None]).astype(np.float32)
    X[0] += outlier
    expected = sklearn.metrics.silhouette_samples(cdist(X, X), labels, metric="precomputed")
    np.testing.assert_allclose(metrics.silhouette_samples(X, labels, device=device), expected, atol=1e-4)


def test_estimates_are_unbiased_and_their_standard_errors_true():
    X, labels = uneven(600, 4, 40)
    labels[::7] = -1
    exact = metrics.silhouette_score(X, labels, noise="exclude")
    found = np.array([metrics.silhouette_estimate(X, labels, 100, noise="exclude", random_state=i) for i in range(100)])
    assert found[:, 0].mean() == pytest.approx(exact, abs=3 * found[:, 1].mean() / 10)
    assert found[:, 0].std() == pytest.approx(found[:, 1].mean(), rel=0.2)
    assert metrics.silhouette_estimate(X, labels, noise="exclude") == pytest.approx((exact, 0))


def test_an_estimate_takes_the_exact_silhouettes_of_its_rows(small_tiles, monkeypatch, device):
    # Every row of a regular polygon's two interleaved halves has the same silhouette.
    angles, labels = np.arange(200) * np.pi / 100, np.arange(200) % 2
    X = np.column_stack([np.cos(angles), np.sin(angles)])
    monkeypatch.setattr("gpuclust.metrics.silhouette.MAX_SUMS", 120)
    expected = sklearn.metrics.silhouette_score(cdist(X, X), labels, metric="precomputed")
    assert metrics.silhouette_estimate(X, labels, 99, device=device) == pytest.approx((expected, 0), abs=1e-12)


def test_a_stream_gives_the_same_indices(tmp_path):
    X, labels = make_blobs(30_000, 16, centers=5, random_state=0)
    np.save(tmp_path / "rows.npy", X)

    def indices(rows):
        estimate = metrics.silhouette_estimate(rows, labels, 50, random_state=0)
        return [*estimate, *(getattr(metrics, name)(rows, labels, metric="cosine") for name in INTERNAL)]

    with gpuclust.config_context(memory="3MB"):
        streamed = indices(gpuclust.open_dataset(tmp_path / "rows.npy"))
    assert streamed == pytest.approx(indices(X), rel=1e-9)


@pytest.mark.parametrize("name", [*INTERNAL, "dunn_score", "silhouette_estimate"])
def test_bad_input_is_named(name):
    X, labels = uneven(30, 2, 3)
    spoilt = X.copy()
    spoilt[29, 1] = np.nan
    for arguments, options, message in [
        ((X, labels * 0), {}, "at least 2 clusters.*1 cluster of 30"),
        ((X, np.arange(30)), {}, "fewer clusters than rows"),
        ((X, labels * 0 - 1), {"noise": "exclude"}, "0 clusters"),
        ((X, labels[:29]), {}, "29 labels for 30 rows"),
        ((X, spoilt[:, 1]), {}, "Row 29 of labels"),
        ((spoilt, labels), {}, "Row 29.*NaN"),
        ((X, labels), {"noise": "drop"}, "noise must be"),
        ((X, labels), {"metric": "levenshtein"}, "metric"),
    ]:
        with pytest.raises(ValueError, match=message):
            getattr(metrics, name)(*arguments, **options)


def test_a_matrix_of_similarities_is_refused():
    with pytest.raises(ValueError, match="zero diagonal"):
        metrics.silhouette_score(np.eye(4) + 0.5, [0, 0, 1, 1], metric="precomputed")


@pytest.mark.parametrize("name", EXTERNAL)
def test_agreement_and_its_rules_for_noise(name):
    truth, found = np.random.default_rng(0).integers(-1, 3, size=(2, 60))
    found[:30], ours, theirs = truth[:30], getattr(metrics, name), getattr(sklearn.metrics, name)
    kept, alone = (truth >= 0) & (found >= 0), 10 + np.arange(60)
    assert ours(truth.astype(str), found) == pytest.approx(theirs(truth, found))
    assert ours(truth, found, noise="exclude") == pytest.approx(theirs(truth[kept], found[kept]))
    expected = theirs(np.where(truth < 0, alone, truth), np.where(found < 0, alone, found))
    assert ours(truth, found, noise="singletons") == pytest.approx(expected)
    with pytest.raises(ValueError, match=r"60 labels.*59"):
        ours(truth, found[1:])


def test_pair_jaccard_counts_pairs():
    truth, found = np.random.default_rng(0).integers(3, size=(2, 30))
    a, b = ({(i, j) for i, j in itertools.combinations(range(30), 2) if x[i] == x[j]} for x in (truth, found))
    assert metrics.pair_jaccard_score(truth, found) == pytest.approx(len(a & b) / len(a | b))
    assert metrics.pair_jaccard_score([0, 1], [1, 0]) == 1


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize("name", EXTERNAL)
@pytest.mark.parametrize("n", [1, 2, 7, 3000])
def test_agreement_of_extreme_labellings(name, n):
    random = np.random.default_rng(n)
    kinds = [np.zeros(n, int), np.arange(n) // 2, random.integers(3, size=n), random.zipf(1.5, n), np.arange(n) == 0]
    averages = [{"average_method": way} for way in ("arithmetic", "geometric", "max")] if "_mutual" in name else [{}]
    for first, second in itertools.product(kinds, [*kinds, np.arange(n)]):
        for options in averages[: 1 if n > 100 else None]:
            ours, theirs = (getattr(space, name)(first, second, **options) for space in (metrics, sklearn.metrics))
            assert ours == pytest.approx(theirs, abs=1e-8)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
def test_silhouettes_of_wide_rows_far_from_the_origin(dtype):
    X, labels = uneven(150, 40, 4)
    X = X * 40 + 150
    X[:, ::2] -= 60  # Some columns come too near zero to be centred exactly.
    X[5] = X[4] + 1e-9
    X = X.astype(dtype)
    expected = sklearn.metrics.silhouette_samples(reference_distances(X, "euclidean"), labels, metric="precomputed")
    found = metrics.silhouette_samples(X, labels, device="cpu")
    np.testing.assert_allclose(found, expected, atol=1e-10 if dtype == np.float64 else 1e-5)
