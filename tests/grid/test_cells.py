"""The grid, and the promises that the three grid methods share."""

import numpy as np
import pytest
from scipy import ndimage
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import gpuclust
from gpuclust import CLIQUE, STING, WaveCluster
from gpuclust.backend import get_backend
from gpuclust.structures import cells

METHODS = [STING, WaveCluster, CLIQUE]
X, Y = make_blobs(3000, centers=[[0, 0], [9, 0], [0, 9]], cluster_std=0.6, random_state=0)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_keys_count_as_numpy_histograms_do(d):
    rows = np.random.default_rng(d).normal(size=(2000, d))
    grid = cells.Grid.over(np.array([[-1.0] * d, [2.0] * d]), [7, 4, 5][:d])
    keys = grid.keys(np, rows.T)
    expected, _ = np.histogramdd(rows, grid.shape, [(-1, 2)] * d)
    np.testing.assert_array_equal(np.bincount(keys[keys >= 0], minlength=grid.size), expected.ravel())


@pytest.mark.parametrize("size", [50, 2**40])
def test_grouping_dense_and_sparse_keys(size):
    found, places = cells.group_keys(np.array([7, -1, 49, 7, 0]), size)
    assert (found.tolist(), places.tolist()) == ([0, 7, 49], [1, 3, 2, 1, 0])


@pytest.mark.parametrize(("shape", "fraction"), [((60,), 0.6), ((20, 20), 0.3), ((7, 6, 5), 0.1), ((4,) * 5, 0.02)])
def test_regions_are_those_of_scipy(device, shape, fraction):
    marked = np.random.default_rng(0).random(shape) < fraction
    expected, _ = ndimage.label(marked, np.ones((3,) * len(shape)))
    backend = get_backend(device)
    with backend.active():
        labels = cells.label_regions(backend, np.argwhere(marked), np.ones(marked.sum()), 1)
    np.testing.assert_array_equal(labels, expected[marked] - 1)


@pytest.mark.parametrize("method", METHODS)
def test_defaults_find_blobs_and_predict_repeats_the_labels(method, device):
    model = method(device=device).fit(X)
    assert model.labels_.max() == 2
    assert adjusted_rand_score(Y, model.labels_) > 0.8
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    assert model.predict([[500, 500], [4.5, 4.5]]).tolist() == [-1, -1]


@pytest.mark.parametrize("method", METHODS)
def test_units_offsets_and_constant_columns_change_nothing(method):
    labels = method().fit_predict(X)
    for rows in (X * [2**20, 2**-20], X + 1.7e9, np.insert(X, 1, 5.0, axis=1)):
        assert adjusted_rand_score(labels, method().fit_predict(rows)) > 0.999


@pytest.mark.parametrize("method", METHODS)
def test_a_far_outlier_does_not_set_the_grid(method):
    labels = method().fit_predict(np.vstack([X, [[1e12, -1e12]]]))
    assert labels[-1] == -1
    assert adjusted_rand_score(Y, labels[:-1]) > 0.8


@pytest.mark.parametrize("method", METHODS)
def test_copies(method):
    assert not method().fit_predict(np.ones((300, 2))).any()
    labels = method().fit_predict(np.repeat([[0, 0], [5, 5], [10, 0]], 25, axis=0))
    assert labels.min() == 0
    assert adjusted_rand_score(np.repeat([0, 1, 2], 25), labels) == 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int16])
def test_narrow_types_count_as_their_values(method, dtype):
    rows = (X * 100).astype(dtype)
    np.testing.assert_array_equal(method().fit_predict(rows), method().fit_predict(rows.astype(np.float64)))


@pytest.mark.parametrize("method", METHODS)
def test_a_stream_gives_the_labels_of_an_array(method, tmp_path):
    rows = np.repeat(X[np.argsort(Y)], 5, axis=0)
    np.save(tmp_path / "rows.npy", rows)
    with gpuclust.config_context(memory="1MB"):
        labels = method(16).fit_predict(gpuclust.open_dataset(tmp_path / "rows.npy"))
    np.testing.assert_array_equal(labels, method(16).fit_predict(rows))


@pytest.mark.parametrize("method", METHODS)
def test_bounds(method):
    labels = method(bounds=[[-3, -3], [12, 3]]).fit_predict(X)
    assert (labels[Y == 1] >= 0).mean() > 0.8
    assert method is CLIQUE or (labels[Y == 2] == -1).all()
    assert (method(bounds=[[50, 50], [60, 60]]).fit_predict(X) == -1).all()
    with pytest.raises(ValueError, match=r"bounds must be finite, of shape \(2, 2\)"):
        method(bounds=[0, 1]).fit(X)


def test_grids_that_are_too_large_are_refused():
    wide = np.random.default_rng(0).random((50, 384))
    with pytest.raises(MemoryError, match=r"1000 cells on each of 4 axes needs 48.1 TB.*CLIQUE"):
        WaveCluster(1000).fit(wide[:, :4])
    with pytest.warns(UserWarning, match="too coarse"):
        WaveCluster().fit(wide[:, :7])
    for method in (STING, WaveCluster):
        with pytest.raises((ValueError, MemoryError), match=r"each of 384 axes.*PCA"):
            method().fit(wide)
    with gpuclust.config_context(memory="1MB"), pytest.raises(MemoryError, match="fewer cells"):
        CLIQUE(50_000).fit(X)
    with pytest.raises(ValueError, match="one for each of the 2 columns"):
        STING([4, 4, 4]).fit(X)
