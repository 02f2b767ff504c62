import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

from gpuclust import DENCLUE, MeanShift
from gpuclust.algorithms.density import climbing
from gpuclust.structures.dendrogram import number_by_first_row

X = make_blobs(120, 2, centers=5, random_state=4)[0]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bandwidth": 0.9},
        {"bandwidth": 1.5, "cluster_all": False},
        {"bandwidth": 2, "bin_seeding": True, "min_bin_freq": 3},
        {"bandwidth": 2, "seeds": np.vstack([X[:9], [[90, 90]]])},
        {"bandwidth": 2, "max_iter": 0},
    ],
)
def test_mean_shift_equals_scikit_learn(device, monkeypatch, options):
    monkeypatch.setattr(climbing, "BLOCK_VALUES", 500)
    monkeypatch.setattr(climbing, "MODES_AT_ONCE", 16)
    ours, theirs = MeanShift(device=device, **options).fit(X), cluster.MeanShift(**options).fit(X)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-9)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_array_equal(ours.predict(X + 1), theirs.predict(X + 1))
    assert ours.n_iter_ == theirs.n_iter_


def test_mean_shift_in_many_dimensions(device):
    rows = make_blobs(80, 40, centers=3, random_state=0)[0].astype(np.float32)
    ours, theirs = MeanShift(bandwidth=9, device=device).fit(rows), cluster.MeanShift(bandwidth=9).fit(rows)
    assert ours.cluster_centers_.dtype == np.float32
    assert adjusted_rand_score(ours.labels_, theirs.labels_) == 1


@pytest.mark.parametrize("model", [MeanShift(bandwidth=0.1), DENCLUE(0.02, 2)])
def test_cosine_counts_directions_alone(device, model):
    rows, classes = make_blobs(80, 10, centers=3, random_state=0)
    model.set_params(metric="cosine", device=device).fit(rows * np.geomspace(1e-3, 1e3, 80)[:, None])
    assert adjusted_rand_score(model.labels_, classes) == 1
    np.testing.assert_array_equal(model.predict(rows), model.labels_)
    peaks = model.cluster_centers_ if isinstance(model, MeanShift) else model.attractors_
    np.testing.assert_allclose(np.linalg.norm(peaks, axis=1), 1)


@pytest.mark.parametrize("kind", [MeanShift, DENCLUE])
def test_copies_and_single_rows(kind):
    heaps = np.tile([[0, 0], [5, 5], [9, 0]], (25, 1))
    assert number_by_first_row(kind(device="cpu").fit_predict(heaps)).tolist() == [0, 1, 2] * 25
    assert kind(device="cpu").fit_predict([[3, 4]]).tolist() == [0]


def test_mean_shift_refusals():
    for options, cause in (
        ({"seeds": [[90, 90]]}, "No point was within bandwidth"),
        ({"seeds": [[0, 0, 0]]}, "seeds has 3 columns"),
        ({"seeds": [[0, np.nan]]}, "Row 0 of seeds"),
        ({"bin_seeding": True, "min_bin_freq": 99}, "min_bin_freq=99"),
        ({"bin_seeding": True, "metric": "cosine"}, "bin_seeding needs"),
    ):
        with pytest.raises(ValueError, match=cause):
            MeanShift(bandwidth=1, **options).fit(X)
    with pytest.warns(UserWarning, match="Binning data failed"):
        MeanShift(bandwidth=1e-4, bin_seeding=True).fit(X)


def naive_denclue(rows, bandwidth, least):
    """Every row climbs to convergence, and rows are linked by their summits or along a ridge."""

    def kernel(places):
        distances = cdist(places, rows) / bandwidth
        return np.exp(-(distances**2) / 2) * (distances <= 4)

    places, densities = rows, kernel(rows).sum(axis=1)
    for _ in range(400):
        weights = kernel(places)
        places = weights @ rows / weights.sum(axis=1, keepdims=True)
    high, dense = weights.sum(axis=1) >= least, densities >= least
    links = (cdist(places, places) <= bandwidth) & np.outer(high, high)
    links |= (cdist(rows, rows) <= bandwidth) & np.outer(dense, dense)
    return number_by_first_row(np.where(high, connected_components(links)[1], -1)), densities


@pytest.mark.parametrize(("d", "bandwidth", "least"), [(1, 0.3, 5), (2, 0.5, 3), (2, 1, 0), (3, 0.7, 2), (36, 3, 1.3)])
def test_denclue_equals_a_naive_one(device, d, bandwidth, least):
    rows = make_blobs(100, d, centers=4, cluster_std=[0.4, 0.6, 1, 2], random_state=d)[0]
    model = DENCLUE(bandwidth, least, tol=1e-4, device=device).fit(rows)
    labels, densities = naive_denclue(rows, bandwidth, least)
    assert labels.max() > 0
    np.testing.assert_array_equal(model.labels_, labels)
    np.testing.assert_allclose(model.densities_, densities)
    np.testing.assert_array_equal(model.predict(np.vstack([rows, rows[:1] + 99])), [*labels, -1])


@pytest.mark.parametrize("merge_within", [0, 0.1])
def test_denclue_follows_ridges(merge_within):
    rows, classes = make_moons(500, noise=0.04, random_state=0)
    model = DENCLUE(0.08, 4, merge_within=merge_within, device="cpu").fit(rows)
    assert len(model.attractors_) > 6
    assert adjusted_rand_score(model.labels_, classes) == 1


def test_denclue_with_no_peak_high_enough():
    model = DENCLUE(1, 1000, device="cpu").fit(X)
    assert model.attractors_.shape == (0, 2)
    assert set(model.labels_) == set(model.predict(X)) == {-1}
