import itertools

import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import load_digits, make_moons
from sklearn.metrics import adjusted_rand_score

from gpuclust import Chameleon
from gpuclust.algorithms.graph.bisection import bisect


def cut(weights, side):
    return weights[side][:, ~side].sum()


@pytest.mark.parametrize("max_fraction", [0.5, 0.9])
def test_small_graphs_against_every_cut(max_fraction):
    masks = np.array(list(itertools.product([False, True], repeat=10)))
    masks = masks[np.abs(masks.sum(axis=1) - 5) <= 10 * max_fraction - 5]
    lightest = 0
    for seed in range(30):
        random = np.random.default_rng(seed)
        weights = np.triu(random.integers(1, 1000, (10, 10)) * (random.random((10, 10)) < 0.4), 1) + np.eye(10, k=1)
        weights = (weights + weights.T).astype(np.int64)
        side = bisect(scipy.sparse.csr_matrix(weights), max_fraction, seed)
        assert max(side.sum(), (~side).sum()) <= 10 * max_fraction
        lightest += cut(weights, side) == ((masks @ weights) * ~masks).sum(axis=1).min()
    assert lightest >= 24  # It is a heuristic.


def test_a_long_grid_is_cut_across():
    rows, columns = (scipy.sparse.eye(n, k=1) + scipy.sparse.eye(n, k=-1) for n in (20, 100))
    grid = scipy.sparse.kronsum(rows, columns, "csr").astype(np.int64)
    sides = [bisect(grid, 0.515, seed) for seed in range(5)]
    assert all(970 <= side.sum() <= 1030 for side in sides)
    assert np.median([cut(grid, side) for side in sides]) <= 24  # A straight cut has 20 edges.
    np.testing.assert_array_equal(bisect(grid, 0.515, 0), sides[0])


def test_a_star_which_matching_cannot_shrink():
    star = scipy.sparse.csr_matrix((np.ones(999, np.int64), (np.zeros(999, int), np.arange(1, 1000))), (1000, 1000))
    assert 100 <= bisect(star + star.T, 0.9, 0).sum() <= 900


def test_chameleon_without_metis(force_route):
    force_route("bisection", "numba")
    for (X, truth), least in (
        (make_moons(1500, noise=0.06, random_state=0), 0.99),
        (load_digits(return_X_y=True), 0.75),
    ):
        labels = Chameleon(truth.max() + 1, random_state=0, device="cpu").fit_predict(X)
        assert adjusted_rand_score(truth, labels) > least
    for n, k in (2, 2), (3, 1), (5, 4), (30, 30), (60, 7):
        for X in np.random.default_rng(n).random((n, 2)), np.ones((n, 2)):
            assert set(Chameleon(k, random_state=0, device="cpu").fit_predict(X)) == set(range(k))
