"""DBSCAN on a grid, against scikit-learn on float64 distances and against the tree."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import haversine_distances

from gpuclust import DBSCAN, config_context
from gpuclust.backend import get_backend
from gpuclust.backend.metric import Metric
from tests.pairs.test_dbscan import assert_as_scikit_learn


@pytest.fixture(autouse=True)
def no_refits(monkeypatch):
    """The advice after a degenerate result refits, which would add routes of its own."""
    monkeypatch.setattr("gpuclust.algorithms.degenerate.outcome_of", lambda labels: None)


@pytest.mark.parametrize("seed", range(18))
def test_labels_are_scikit_learns(device, seed, routes_taken):
    random = np.random.default_rng(seed)
    d, least = 1 + seed % 3, int(random.integers(1, 14))
    X = make_blobs(400, d, centers=6, cluster_std=random.uniform(0.1, 2, 6), random_state=seed)[0]
    X[:20] = X[20]
    X += (0, 1e9, -3e5)[seed // 6]
    distances = cdist(X, X)
    eps = np.quantile(np.sort(distances)[:, least], random.uniform(0.2, 0.9)) * 1.0001
    weights = random.integers(0, 5, 400) / 2 if seed % 2 else None
    assert_as_scikit_learn(DBSCAN(eps, least, device=device).fit(X, sample_weight=weights), distances, weights)
    assert routes_taken("dbscan") == ["grid"]


@pytest.mark.parametrize(("d", "eps"), [(1, 2), (2, 5), (3, 3)])
@pytest.mark.parametrize("nudge", [0, -1e-15])
def test_pairs_at_exactly_eps(device, d, eps, nudge, routes_taken):
    X = np.random.default_rng(d).integers(0, (700, 90, 24)[d - 1], (350, d))
    assert_as_scikit_learn(DBSCAN(eps + nudge, 4, device=device).fit(X), cdist(X, X))
    assert routes_taken("dbscan") == ["grid"]


@pytest.mark.parametrize("place", [(0.3, np.pi), (np.pi / 2, 0), (-np.pi / 2, 0), (0.9, 0.1)])
@pytest.mark.parametrize("spread", [1e-6, 0.02, 1])
def test_haversine_across_the_date_line_and_the_poles(device, place, spread, routes_taken):
    random = np.random.default_rng(0)
    X = place + spread * random.uniform(-1, 1, (300, 2))
    if abs(place[0]) > 1:
        X = np.c_[np.sign(place[0]) * (np.pi / 2 - abs(X[:, 0] - place[0])), random.uniform(-np.pi, np.pi, 300)]
    X[:, 0] = X[:, 0].clip(-np.pi / 2, np.pi / 2)
    X[:, 1] = (X[:, 1] + np.pi) % (2 * np.pi) - np.pi
    distances = haversine_distances(X)
    for nudge in (1 + 1e-7, 1 - 1e-7):  # Only the float64 haversine can decide the pair at this distance.
        eps = np.sort(np.sort(distances)[:, 4])[150] * nudge
        assert_as_scikit_learn(DBSCAN(eps, 5, "haversine", device=device).fit(X), distances)
    assert routes_taken("dbscan") == ["grid", "grid"]


@pytest.mark.parametrize(
    ("far", "eps", "last_route"),
    [(1e7, 0.3, "grid"), (1e8, 0.3, "grid"), (1e100, 0.3, "search"), (0, 1e-12, "search"), (0, 1e-200, "search")],
)
def test_far_outliers_and_tiny_eps(device, far, eps, last_route, routes_taken):
    X = make_blobs(300, 2, random_state=0)[0]
    X[:5], X[5:10], X[10] = X[0], far, -far
    assert_as_scikit_learn(DBSCAN(eps, 5, device=device).fit(X), cdist(X, X))
    assert routes_taken("dbscan")[-1] == last_route


@pytest.mark.parametrize(("metric", "eps"), [("euclidean", 1e300), ("haversine", 4), ("cosine", 0.001)])
def test_other_radii_and_metrics(device, metric, eps, routes_taken):
    X = np.random.default_rng(0).uniform(-1.5, 1.5, (200, 2))
    distances = haversine_distances(X) if metric == "haversine" else cdist(X, X, metric)
    assert_as_scikit_learn(DBSCAN(eps, 5, metric, device=device).fit(X), distances)
    assert routes_taken("dbscan") == ["grid"]


def test_data_that_could_take_quadratic_time_goes_to_the_tree(device, routes_taken):
    # Two crowded diagonals, just out of each other's reach, whose boxes are within it.
    along = np.linspace(0, 0.5, 1500)
    X = np.r_[np.c_[along, along], np.c_[along + 0.72, along - 0.72]]
    assert DBSCAN(1, 5, device=device).fit_predict(X).tolist() == [0] * 1500 + [1] * 1500
    assert DBSCAN(1, 5, device=device).fit_predict(X[:300], sample_weight=np.full(300, 0.01)).tolist() == [-1] * 300
    assert routes_taken("dbscan") == ["grid", "search"] * 2


@pytest.mark.parametrize(("d", "eps"), [(2, 0.02), (2, 0.5), (3, 0.15)])
def test_many_threads_agree_with_the_tree(d, eps, force_route):
    X = make_blobs(140_000, d, centers=9, random_state=d)[0]
    with config_context(threads=4):
        force_route("dbscan", "grid")
        grid = DBSCAN(eps, 8, device="cpu").fit(X)
        force_route("dbscan", "search")
        tree = DBSCAN(eps, 8, device="cpu").fit(X)
    np.testing.assert_array_equal(grid.labels_, tree.labels_)
    np.testing.assert_array_equal(grid.core_sample_indices_, tree.core_sample_indices_)


@pytest.mark.cuda
def test_the_grid_asks_less_of_a_card_than_the_tree(emulator, force_route):
    emulator.counts_float64, counts = True, {}
    X = np.random.default_rng(0).normal(size=(1100, 2))
    for route in ("search", "grid"):
        force_route("dbscan", route)
        index = get_backend("cuda").pairs.index(get_backend("cuda").points(X), Metric())
        emulator.counts.clear()
        index.components(0.1, 5)
        counts[route] = emulator.counts.copy()
    assert counts["grid"]["launches"] <= 7 and counts["grid"]["synchronisations"] <= 4
    assert counts["grid"]["operations"] < counts["search"]["operations"] / 2
    assert counts["grid"]["float64 multiply-adds"] < 30 < 1e5 < counts["search"]["float64 multiply-adds"]
