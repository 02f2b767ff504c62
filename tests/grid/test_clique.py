from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from gpuclust import CLIQUE
from gpuclust.algorithms.grid.units import cover

SUBSPACES = [(0, 5, 11), (2, 7, 19), (5, 13, 16)]


def planted(seed, n=6000, spread=0.02):
    """Three clusters, each in 3 of 20 columns, and a quarter noise."""
    random = np.random.default_rng(seed)
    rows, classes = random.random((n, 20)), np.arange(n) % 4 - 1
    for label, columns in enumerate(SUBSPACES):
        centre = random.uniform(0.15, 0.85, 3)
        rows[np.ix_(classes == label, columns)] = random.normal(centre, spread, (n // 4, 3))
    return rows, classes


@pytest.mark.parametrize("seed", range(5))
def test_defaults_recover_clusters_planted_in_3_of_20_dimensions(seed):
    rows, classes = planted(seed)
    model = CLIQUE().fit(rows)
    assert sorted(model.subspaces_) == SUBSPACES
    assert adjusted_rand_score(classes, model.labels_) > 0.7
    assert adjusted_rand_score(classes[model.labels_ >= 0], model.labels_[model.labels_ >= 0]) > 0.95


@pytest.mark.parametrize("seed", range(4))
def test_all_clusters_are_those_of_a_search_of_every_subspace(seed, device):
    rows = np.random.default_rng(seed).beta(0.6, 0.8, (700, 4))
    codes, expected = (rows * 5).astype(int), set()
    for columns in (columns for k in range(1, 5) for columns in combinations(range(4), k)):
        dense = np.histogramdd(rows[:, columns], 5, [(0, 1)] * len(columns))[0] > 7
        regions, count = ndimage.label(dense)
        labels = regions[tuple(codes[:, columns].T)]
        expected |= {(columns, tuple(np.flatnonzero(labels == region + 1))) for region in range(count)}
    model = CLIQUE(5, threshold=0.01, keep="all", bounds=[[0] * 4, [1] * 4], device=device).fit(rows)
    inside = model.memberships(rows).toarray()
    assert len(model.subspaces_) == len(expected) > 20
    assert {
        (space, tuple(np.flatnonzero(held))) for space, held in zip(model.subspaces_, inside.T, strict=True)
    } == expected
    np.testing.assert_array_equal(model.overlaps_.toarray(), inside.T.astype(int) @ inside)
    np.testing.assert_array_equal(model.labels_, np.where(inside.any(axis=1), inside.argmax(axis=1), -1))


def test_overlapping_clusters_are_both_reported_and_described():
    rows = pd.DataFrame(np.random.default_rng(0).random((40_000, 5)), columns=list("abcde"))
    rows.loc[:3999, ["a", "b"]] = 0.25
    rows.loc[3700:6999, ["d", "e"]] = 0.75
    model = CLIQUE(bounds=[[0] * 5, [1] * 5]).fit(rows)
    assert model.subspaces_ == [(0, 1), (3, 4)]
    assert model.overlaps_[0, 1] == pytest.approx(300 + 67, abs=25)
    assert model.describe(1) == [{"d": pytest.approx((0.7, 0.8)), "e": pytest.approx((0.7, 0.8))}]


@pytest.mark.parametrize("seed", range(5))
def test_boxes_cover_exactly_and_none_is_spare(seed):
    marked = np.random.default_rng(seed).random((5, 6, 3)) < 0.7
    boxes = [tuple(map(slice, first, last + 1)) for first, last in cover(np.argwhere(marked))]
    depth = np.zeros(marked.shape, int)
    for box in boxes:
        depth[box] += 1
    np.testing.assert_array_equal(depth > 0, marked)
    assert all((depth[box] == 1).any() for box in boxes)


def test_the_threshold_is_strict():
    rows = np.repeat([0.0, 1.0], [29, 71])[:, None]
    assert [len(CLIQUE(5, threshold=fraction, keep="all").fit(rows).units_) for fraction in (0.28, 0.29)] == [2, 1]


def test_even_data_has_no_distinct_cluster():
    model = CLIQUE().fit(rows := np.random.default_rng(0).random((3000, 12)))
    assert (model.labels_ == -1).all()
    assert model.memberships(rows).shape == (3000, 0)


def test_pruning_and_limits():
    rows, _ = planted(0)
    whole, pruned = (CLIQUE(keep="all", prune=prune).fit(rows).subspaces_ for prune in (False, True))
    assert set(pruned) < set(whole)
    assert max(map(len, CLIQUE(max_dimensions=2).fit(rows).subspaces_)) == 2
    with pytest.warns(ConvergenceWarning, match="stopped after subspaces of 1 dimensions.*19,000"):
        CLIQUE(threshold=0.01, max_candidates=100).fit(rows)
