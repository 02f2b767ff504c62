import numpy as np
import pytest
import sklearn.metrics
from scipy.stats import norm
from sklearn.datasets import make_blobs

from gpuclust import GaussianMixture, KMeans, checkpointing, choose_k, config_context
from gpuclust.algorithms.choose_k import CRITERIA

X, _ = make_blobs(250, centers=[[9, 0], [0, 9], [-9, 0], [0, -9], [9, 9]], cluster_std=0.6, random_state=0)


def bic_of_partition(rows, model):
    (n, d), k = rows.shape, model.n_clusters
    offsets = rows - model.cluster_centers_[model.labels_]
    deviation = np.sqrt(np.square(offsets).sum() / (d * (n - k)))
    likelihood = (
        norm.logpdf(offsets, scale=deviation).sum() + np.log(np.bincount(model.labels_) / n)[model.labels_].sum()
    )
    return -2 * likelihood + k * (d + 1) * np.log(n)


def test_mixtures_find_stretched_clusters(device):
    rows = X @ [[1, 0.9], [0, 0.3]]
    choice = choose_k(rows, [4, 5, 6], "bic", covariance_type="full", random_state=0, device=device)
    assert choice.scores[5] == pytest.approx(GaussianMixture(5, random_state=0, device=device).fit(rows).bic(rows))
    assert choice.best_k == 5


@pytest.mark.parametrize("criterion", CRITERIA)
def test_every_criterion_finds_five_blobs(criterion, device):
    choice = choose_k(X, [8, 3, 4, 5, 6], criterion, random_state=0, device=device)
    assert choice.best_k == 5
    assert list(choice.scores) == [3, 4, 5, 6, 8]


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_scores_are_those_of_the_fit_with_the_same_seed(criterion, metric):
    found = choose_k(X, [3, 7], criterion, metric=metric, random_state=4).scores[7]
    model = KMeans(7, metric=metric, random_state=4).fit(X)
    rows = X / np.linalg.norm(X, axis=1, keepdims=True) if metric == "cosine" else X
    expected = {
        "silhouette": lambda: sklearn.metrics.silhouette_score(X, model.labels_, metric=metric),
        "calinski_harabasz": lambda: sklearn.metrics.calinski_harabasz_score(rows, model.labels_),
        "davies_bouldin": lambda: sklearn.metrics.davies_bouldin_score(rows, model.labels_),
        "elbow": lambda: model.inertia_,
        "bic": lambda: bic_of_partition(rows, model),
    }[criterion]()
    assert found == pytest.approx(expected, rel=1e-6)


def test_the_rows_are_prepared_once(monkeypatch):
    from gpuclust.backend.cpu.backend import CpuBackend

    prepared, points = [], CpuBackend.points
    monkeypatch.setattr(CpuBackend, "points", lambda *given: prepared.append(len(given[1])) or points(*given))
    assert choose_k(X, range(2, 8), sample_size=100, random_state=0, device="cpu").best_k == 5
    assert prepared.count(len(X)) == prepared.count(100) == 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_rows_that_are_all_alike():
    assert choose_k(np.ones((20, 2)), [1, 2, 3], "elbow").best_k == 1
    assert choose_k(np.repeat(np.eye(3), 9, axis=0), range(2, 7), "elbow").best_k == 3
    assert choose_k(np.repeat(np.eye(3) / 7, 9, axis=0), range(1, 7), "bic").best_k == 3
    with pytest.raises(ValueError, match="all alike"):
        choose_k(np.ones((20, 2)), [2, 3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ks": []}, "ks must"),
        ({"ks": 5}, "ks must"),
        ({"ks": [2.5]}, "ks must"),
        ({"ks": [1, 2]}, "at least 2"),
        ({"ks": [251]}, "too few rows"),
        ({"ks": [2, 10], "sample_size": 10}, "below the 10 rows"),
        ({"covariance_type": "full"}, "only with criterion"),
        ({"criterion": "gap"}, "criterion"),
        ({"metric": "manhattan"}, "metric"),
        ({"criterion": "bic", "covariance_type": "round"}, "covariance_type"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        choose_k(X, **options)


@pytest.mark.filterwarnings("error")
def test_the_default_range_reaches_past_twenty_and_closes_in_on_the_best():
    rows, _ = make_blobs(840, centers=[[9 * x, 9 * y] for x in range(7) for y in range(4)], random_state=0)
    choice = choose_k(rows, random_state=0)
    assert choice.best_k == 28
    assert {2, 20, 27, 29, 58} <= set(choice.scores)
    assert list(choice.scores) == sorted(choice.scores)
    assert max(choose_k(X[:10], random_state=0).scores) == 5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("criterion", ["silhouette", "calinski_harabasz", "davies_bouldin", "elbow"])
def test_a_score_without_a_clear_peak_is_reported(criterion):
    with pytest.warns(UserWarning, match="no clear peak"):
        choose_k(np.random.default_rng(0).normal(size=(400, 5)), range(2, 13), criterion, random_state=0)
    assert choose_k(X, range(2, 13), criterion, random_state=0).best_k == 5


@pytest.mark.filterwarnings("ignore:.*no clear peak")
def test_fits_side_by_side_are_those_in_turn_and_leave_no_checkpoint(force_route, routes_taken, tmp_path):
    X = np.random.default_rng(0).standard_normal((9000, 16))
    with config_context(threads=3), checkpointing(tmp_path / "saved", seconds=0):
        together = choose_k(X, range(2, 40), "elbow", random_state=0, device="cpu")
        assert set(routes_taken("choose_k")) == {"side_by_side"} and not (tmp_path / "saved").exists()
    force_route("choose_k", "in_turn")
    assert together == choose_k(X, range(2, 40), "elbow", random_state=0, device="cpu")
    assert together.scores[33] == KMeans(33, random_state=0, device="cpu").fit(X).inertia_
