import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import sklearn.cluster
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris, make_blobs
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph

import gpuclust
from gpuclust import DBSCAN, config_context
from gpuclust.cli.main import main
from gpuclust.errors import BudgetError

EARTH = 6_371_008.8


def assert_as_scikit_learn(model, distances, sample_weight=None):
    theirs = sklearn.cluster.DBSCAN(model.eps, min_samples=model.min_samples, metric="precomputed")
    theirs.fit(distances, sample_weight=sample_weight)
    np.testing.assert_array_equal(model.core_sample_indices_, theirs.core_sample_indices_)
    np.testing.assert_array_equal(model.labels_, theirs.labels_)
    assert model.n_clusters_ == theirs.labels_.max() + 1


@pytest.mark.parametrize("seed", range(12))
def test_labels_are_scikit_learns(device, seed):
    random = np.random.default_rng(seed)
    d, metric = (2, 3, 9, 24, 50, 130)[seed % 6], ("euclidean", "cosine", "cityblock", "chebyshev")[seed // 3]
    X = make_blobs(200, d, centers=5, cluster_std=random.uniform(0.5, 2, 5), random_state=seed)[0].astype(np.float32)
    distances, least = cdist(X, X, metric), int(random.integers(2, 12))
    eps = np.quantile(np.sort(distances)[:, least - 1], 0.5) * 1.0001
    weights = random.integers(0, 5, 200) / 2 if seed % 2 else None
    model = DBSCAN(eps, least, metric, device=device).fit(X, sample_weight=weights)
    assert_as_scikit_learn(model, distances, weights)
    assert model.device_.startswith(device)
    np.testing.assert_array_equal(model.components_, X[model.core_sample_indices_])
    np.testing.assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize(("d", "eps", "least"), [(2, 0.12, 5), (2, 1.0, 300), (12, 3.0, 4), (48, 8, 6), (48, 10, 280)])
def test_larger_sets_on_several_threads(d, eps, least):
    X = make_blobs(2500, d, centers=3, random_state=d)[0]
    with config_context(threads=4):
        model = DBSCAN(eps, least, device="cpu").fit(X)
    assert_as_scikit_learn(model, cdist(X, X))
    assert 0 < len(model.core_sample_indices_) < len(X)


@pytest.mark.parametrize("eps", [0.3, 0.4, 0.5, 0.6])
def test_ties_on_a_decimal_grid_fall_as_in_scipy(eps):
    X = load_iris().data
    assert_as_scikit_learn(DBSCAN(eps, device="cpu").fit(X), cdist(X, X))


@pytest.mark.parametrize("d", [2, 64])
def test_float32_far_from_the_origin(device, d):
    X = np.full((6, d), 5e5, np.float32)
    X[:, 1] += [0, 1, 6] * 2
    X[3:] *= -1
    assert DBSCAN(2, 1, device=device).fit_predict(X).tolist() == [0, 0, 1, 2, 2, 3]


def test_timestamps(device):
    X = 1.7e9 + 10.0 * np.arange(30)[:, None]
    model = DBSCAN(10, 3, device=device).fit(X)
    assert (model.labels_.tolist(), len(model.core_sample_indices_)) == ([0] * 30, 28)
    model = DBSCAN(9.9, 3, device=device).fit(X)
    assert model.labels_.tolist() == model.predict(X).tolist() == [-1] * 30


def test_both_bounds_are_inclusive(device):
    model = DBSCAN(1, 3, device=device).fit([[0], [1], [2]])
    assert (model.labels_.tolist(), model.core_sample_indices_.tolist()) == ([0, 0, 0], [1])


def test_a_border_row_joins_the_lowest_cluster_not_the_nearest(device):
    X = np.array([4.0, 5, 5, 5, 2, 0.5, -0.5, -0.5, -0.5])[:, None]
    model = DBSCAN(2, 4, device=device).fit(X)
    assert model.labels_.tolist() == [0, 0, 0, 0, 0, 1, 1, 1, 1]
    assert model.predict([[2.1], [1.9], [30]]).tolist() == [0, 1, -1]


@pytest.mark.parametrize("across", ["longitude 180", "the pole"])
def test_places_11_metres_apart(device, across):
    half = 5.5 / EARTH
    X = [[0, np.pi - half], [0, half - np.pi]] if across != "the pole" else [[np.pi / 2 - half, e] for e in (0, np.pi)]
    assert DBSCAN(12 / EARTH, 2, "haversine", device=device).fit_predict(X).tolist() == [0, 0]
    assert DBSCAN(10 / EARTH, 2, "haversine", device=device).fit_predict(X).tolist() == [-1, -1]


def test_cosine_ignores_lengths_and_names_a_zero_row(device):
    X = make_blobs(120, 40, centers=3, random_state=0)[0]
    scaled = X * np.logspace(-100, 100, 120)[:, None]
    before, model = scaled.copy(), DBSCAN(0.025, metric="cosine", device=device)
    np.testing.assert_array_equal(model.fit_predict(scaled), model.fit_predict(X))
    np.testing.assert_array_equal(scaled, before)
    assert model.n_clusters_ == 3
    X[7] = 0
    with pytest.raises(ValueError, match=r"Row 7 .* zero"):
        model.fit(X)


@pytest.mark.parametrize("form", ["dense", "radius graph", "one-sided graph", "callable"])
def test_given_distances(device, form, tmp_path):
    X = make_blobs(90, 2, centers=3, random_state=3)[0]
    X[1] = X[0]
    distances = {
        "radius graph": radius_neighbors_graph(X, 1.0, mode="distance"),
        "one-sided graph": kneighbors_graph(X, 12, mode="distance"),
    }.get(form, cdist(X, X))
    given, metric = (X, lambda a, b: np.hypot(*(a - b))) if form == "callable" else (distances, "precomputed")
    model = DBSCAN(0.6, 4, metric, device=device).fit(given)
    assert_as_scikit_learn(model, cdist(X, X))
    assert scipy.sparse.issparse(model.components_) == ("graph" in form)
    if form != "callable":
        model.save(tmp_path / "model.npz")
        model = gpuclust.load(tmp_path / "model.npz", device)
    if "graph" in form:
        given = radius_neighbors_graph(X, 1.0, mode="distance", include_self=True)
    np.testing.assert_array_equal(model.predict(given[:40]), model.labels_[:40])


def test_minkowski_takes_p_either_way():
    X = make_blobs(150, 3, random_state=0)[0]
    for options in ({"p": 3}, {"metric_params": {"p": 3}}):
        assert_as_scikit_learn(DBSCAN(0.7, 4, "minkowski", **options).fit(X), cdist(X, X, "minkowski", p=3))


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({"eps": 0}, [[0]], "eps"),
        ({"min_samples": 0}, [[0]], "min_samples"),
        ({"metric": "levenshtein"}, [[0]], "levenshtein"),
        ({"metric_params": {"V": 1}}, [[0]], "'V'"),
        ({"metric": "precomputed"}, [[0, 1]], "square"),
        ({"metric": "precomputed"}, [[0, 1], [np.nan, 0]], "Row 1 .*NaN"),
        ({"metric": "precomputed"}, scipy.sparse.csr_array([[0, 1], [-1, 0]]), "Row 1 .*negative"),
        ({"metric": "haversine"}, [[51.5, 0]], "radians"),
    ],
)
def test_bad_input_is_named(options, X, message):
    with pytest.raises(ValueError, match=message):
        DBSCAN(**options).fit(X)


def test_a_fit_beyond_the_budget_is_refused():
    with config_context(memory="1MB"), pytest.raises(BudgetError, match="sample"):
        DBSCAN(device="cpu").fit(np.zeros((100_000, 2)))


@pytest.mark.parametrize("shape", ["blobs", "identical"])
def test_dense_data_takes_linear_memory(shape):
    centres = 100 * np.arange(20.0).reshape(10, 2)
    X, truth = make_blobs(200_000, centers=centres, shuffle=False, random_state=0)
    if shape == "identical":
        X, truth = np.ones((1_000_000, 2)), np.zeros(1_000_000)
    model = DBSCAN(20, device="cpu").fit(X)  # Compiling would count as memory.
    tracemalloc.start()
    try:
        model.fit(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(model.labels_, truth)
    assert peak < 150 * len(X)


@pytest.mark.large
def test_ten_million_rows_in_under_2_gb():
    script = """
import numpy, gpuclust
model = gpuclust.DBSCAN(0.002, 10, device="cpu").fit(numpy.random.default_rng(0).normal(size=(10**7, 2)))
# Unlike ru_maxrss, this peak is not inherited from the test's own process.
print(model.n_clusters_, next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if "VmHWM" in line))
"""
    clusters, peak = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert clusters > 1
    assert peak < 2e9, peak


@pytest.mark.parametrize("d", [2, 40])
def test_predict_streams_and_serves_threads(d, tmp_path):
    X = make_blobs(3000, d, centers=4, random_state=0)[0]
    model = DBSCAN(np.median(gpuclust.k_distances(X[:500], device="cpu")), device="cpu").fit(X[:500])
    near = cdist(X, model.components_) <= model.eps
    expected = np.where(near, model.labels_[model.core_sample_indices_], 999).min(axis=1)
    expected[expected == 999] = -1
    with ThreadPoolExecutor(4) as pool:
        for labels in pool.map(model.predict, [X] * 4):
            np.testing.assert_array_equal(labels, expected)
    np.save(tmp_path / "x.npy", X)
    with config_context(memory="600kB"):
        np.testing.assert_array_equal(model.predict(gpuclust.open_dataset(tmp_path / "x.npy")), expected)


def test_the_command_takes_degrees_and_metres(device, tmp_path, capsys):
    # A thousandth of a degree of latitude is 111 m.
    places = tmp_path / "places.csv"
    places.write_text("name,lat,lon\na,48.000,2\nb,48.001,2\nc,48.002,2\nd,48.010,2\n")
    shared = [places, "--metric", "haversine", "--id", "name", "--min-samples", 3, "--device", device]
    assert main(["dbscan", *shared, "--eps", "120m", "-o", tmp_path / "out"]) == 0
    table = pq.read_table(tmp_path / "out" / "labels.parquet").to_pydict()
    assert (table["id"], table["label"]) == (list("abcd"), [0, 0, 0, -1])
    assert table["core"] == [False, True, False, False]
    assert main(["predict", tmp_path / "out" / "model.npz", places, "--id", "name", "-o", tmp_path / "again"]) == 0
    assert pq.read_table(tmp_path / "again" / "labels.parquet")["label"].to_pylist() == [0, 0, 0, -1]
    assert main(["dbscan", *shared, "--eps", "120", "-o", tmp_path / "out"]) == 1
    assert "needs a unit" in capsys.readouterr().err
    assert main(["k-distances", *shared]) == 0
    assert "25%  111.195m" in capsys.readouterr().out
