import numpy as np
import pytest
from scipy import ndimage
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from gpuclust import STING

RANDOM = np.random.default_rng(0)
PLACES = RANDOM.random((4000, 2)) * 10
PRICES = 1e9 + np.where(PLACES[:, 0] > 5, 300, 100) + RANDOM.normal(0, 10, 4000)
BOUNDS = [[0, 0], [10, 10]]


def test_every_level_has_the_statistics_of_its_rows(device):
    model = STING([10, 5], bounds=BOUNDS, device=device).fit(PLACES, values=PRICES)
    bottom = (PLACES // [1, 2]).astype(int)
    assert [len(level.count) for level in model.levels_] == [1, 2, 6, 15, 50]
    for height, level in enumerate(reversed(model.levels_)):
        for cell, coordinates in enumerate(level.coordinates):
            prices = PRICES[(bottom >> height == coordinates).all(axis=1)] - 1e9
            assert (level.count[cell], level.std[cell]) == pytest.approx((len(prices), prices.std()), rel=1e-6)
            found = np.array([level.mean[cell], level.min[cell], level.max[cell]]) - 1e9
            assert found == pytest.approx([prices.mean(), prices.min(), prices.max()], rel=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_clusters_are_the_regions_of_dense_cells(seed, device):
    rows = np.random.default_rng(seed).random((900, 2)) * 10
    counts = np.histogram2d(*rows.T, 20, [(0, 10)] * 2)[0]
    regions, places = ndimage.label(counts >= 4, np.ones((3, 3)))[0], tuple((rows * 2).astype(int).T)
    model = STING(20, min_count=4, min_cluster_size=1, borders=False, bounds=BOUNDS, device=device)
    np.testing.assert_array_equal(model.fit_predict(rows), regions[places] - 1)
    lowest_near = ndimage.minimum_filter(np.where(regions, regions, 999), 3)[places] % 999 - 1
    np.testing.assert_array_equal(model.set_params(borders=True).fit_predict(rows), lowest_near)


def test_a_query_prunes_and_loses_nothing():
    model = STING(40, bounds=BOUNDS).fit(PLACES, values=PRICES)
    regions = model.query(within=[[4.1, 1.1], [6.9, 2.9]], value_range=(1e9 + 200, np.inf))
    inside = ((PLACES >= [5, 1]) & (PLACES < [7, 3])).all(axis=1)
    np.testing.assert_array_equal(model.predict(PLACES, regions) >= 0, inside)
    assert regions.counts.sum() == inside.sum()
    assert (regions.boxes[:, 0].min(axis=0).tolist(), regions.boxes[:, 1].max(axis=0).tolist()) == ([5, 1], [7, 3])
    assert regions.visited < len(model.levels_[-1].count) / 10
    assert not len(model.query(within=[[11, 0], [12, 10]]).cells)


def test_the_fraction_in_a_range_is_estimated():
    model = STING(2, bounds=BOUNDS).fit(PLACES, values=PRICES)
    within_a_deviation = (1e9 + 90, 1e9 + 110)
    assert len(model.query(value_range=within_a_deviation, min_share=0.6).cells) == 2
    assert len(model.query(value_range=within_a_deviation, min_share=0.75).cells) == 0


def test_moons_with_defaults():
    rows, classes = make_moons(5000, noise=0.06, random_state=0)
    assert adjusted_rand_score(classes, STING().fit_predict(rows)) > 0.85


def test_a_huge_sparse_grid_costs_only_its_occupied_cells():
    model = STING(10**6, min_count=1, min_cluster_size=1).fit([[0, 0, 0], [0, 0, 1e-7], [1, 1, 1]])
    assert model.labels_.tolist() == model.predict([[0, 0, 0], [0, 0, 1e-7], [1, 1, 1]]).tolist() == [0, 0, 1]


def test_bad_values_and_queries_are_named():
    with pytest.raises(ValueError, match="Row 3 of values is not finite"):
        STING().fit(PLACES[:5], values=[0, 0, 0, np.nan, 0])
    with pytest.raises(ValueError, match="one number for each row"):
        STING().fit(PLACES, values=PRICES[1:])
    with pytest.raises(ValueError, match="fit with values="):
        STING().fit(PLACES).query(value_range=(0, 1))
    with pytest.raises(ValueError, match="lower corner"):
        STING().fit(PLACES).query(within=[[5, 5], [1, 1]])
