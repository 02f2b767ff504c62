"""The size cap's flow, against the exact assignment, and its moves of centres."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from gpuclust import KMeans
from gpuclust.centroids import capped, flow


def best_total(costs, cap):
    seats = np.repeat(costs, cap, axis=1)
    return seats[linear_sum_assignment(seats)].sum()


@pytest.mark.parametrize("cap", [10, 12])
@pytest.mark.parametrize("seed", range(4))
def test_flow_of_single_rows_is_optimal(seed, cap):
    """No edge has enough rows here for a path to carry two."""
    random, rows = np.random.default_rng(seed), np.arange(200)
    first = rows % 20
    second = (first + random.integers(1, 20, 200)) % 20
    extra = random.normal(size=200) + (second - first) / 10
    leaves, prices = flow.choose_by_flow(first, second, extra, 20, cap)
    costs = np.full((200, 20), np.inf)
    costs[rows, first], costs[rows, second] = 0, extra
    labels = np.where(leaves, second, first)
    assert np.bincount(labels).max() <= cap and prices.max() > 0
    assert extra[leaves].sum() == pytest.approx(best_total(costs, cap))
    np.testing.assert_allclose((costs + prices)[rows, labels], (costs + prices).min(axis=1), atol=1e-12)


def test_flow_leaves_crowded_what_it_cannot_drain():
    leaves, _ = flow.choose_by_flow(np.zeros(7, int), np.ones(7, int), np.arange(1.0, 8), 3, 3)
    assert leaves.tolist() == [True] * 3 + [False] * 4


def town_and_country(n):
    random = np.random.default_rng(0)
    return np.where(np.arange(n)[:, None] % 2, random.normal(0, 0.05, (n, 2)) + 3, random.uniform(0, 1, (n, 2)))


@pytest.mark.parametrize("weighted", [False, True])
def test_labels_are_near_the_best_for_their_centres(weighted):
    X, weights = town_and_country(600), np.random.default_rng(1).integers(0, 4, 600) if weighted else np.ones(600)
    model = KMeans(20, max_cluster_size=33, random_state=0, device="cpu").fit(X, sample_weight=weights)
    assert np.bincount(model.labels_).max() <= 33
    assert model.inertia_ <= 1.03 * best_total(weights[:, None] * cdist(X, model.cluster_centers_, "sqeuclidean"), 33)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_centres_move_to_the_crowd(monkeypatch, device, metric):
    X = np.c_[town_and_country(1500), np.full(1500, 3)]
    model = KMeans(16, metric=metric, max_cluster_size=110, random_state=0, device=device)
    moved = model.fit(X).inertia_
    assert 0 < np.bincount(model.labels_, minlength=16).min() <= np.bincount(model.labels_).max() <= 110
    monkeypatch.setattr(capped, "COSTLY", np.inf)
    assert moved < 0.96 * model.fit(X).inertia_
