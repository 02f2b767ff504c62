"""Sparse input gives the results of its dense copy, or of SciPy and scikit-learn."""

import numpy as np
import pytest
import scipy.sparse
import sklearn.metrics
from scipy.spatial.distance import cdist

import gpuclust
from gpuclust import config_context, metrics, nearest_neighbors, pairwise_distances
from gpuclust.errors import BudgetError
from tests.test_every_estimator import CLUSTERERS, make

METRICS = ["euclidean", "sqeuclidean", "cosine", "cityblock", "chebyshev", "minkowski", "hamming", "jaccard"]


@pytest.fixture
def kept_sparse(force_route):
    force_route("sparse input", "csr")


@pytest.mark.parametrize("metric", METRICS)
def test_distances_and_neighbors(device, texts, kept_sparse, metric):
    X = texts(70, 60)[0]
    X = scipy.sparse.vstack([X, X[:3], X[:2] * (1 + 1e-7)]).tocsr()
    dense, options = X.toarray(), {"p": 3} if metric == "minkowski" else {}
    expected = cdist(*[dense != 0 if metric == "jaccard" else dense] * 2, metric, **options)
    options |= {"metric": metric, "device": device}
    matrix = pairwise_distances(X, **options)
    np.testing.assert_allclose(matrix, expected, rtol=1e-9, atol=1e-15)
    assert (matrix == matrix.T).all() and not matrix.diagonal().any() and not matrix[70, 0]
    for left, right in ((X[:9], dense), (dense[:9], X)):
        np.testing.assert_allclose(pairwise_distances(left, right, **options), expected[:9], rtol=1e-9, atol=1e-15)
        found, _ = nearest_neighbors(right, 4, queries=left, **options)
        np.testing.assert_allclose(found, np.sort(expected[:9])[:, :4], rtol=1e-9, atol=1e-15)
    np.fill_diagonal(matrix, np.inf)
    found, indices = nearest_neighbors(X, 6, **options)
    np.testing.assert_array_equal(found, np.sort(matrix)[:, :6])
    np.testing.assert_array_equal(found, np.take_along_axis(matrix, indices, 1))


def test_rows_that_share_no_column_tie_to_the_lower_row():
    X = scipy.sparse.diags(np.random.default_rng(0).random(900)).tocsr()
    distances, indices = nearest_neighbors(X, 2, "cosine", recall=0.9)
    assert (distances == 1).all() and (indices[2:] == [0, 1]).all()


def test_neighbors_of_rows_too_wide_to_densify(texts):
    X, _ = texts(1500, 4_000_000)
    widest = scipy.sparse.csr_matrix((X.data, X.indices * 500, X.indptr), (1500, 2**31 - 1))
    with config_context(memory="150MB"):
        graph = gpuclust.neighbor_graph(widest, 5, "cosine")
        assert gpuclust.Leiden(n_neighbors=5, metric="cosine").fit(widest, graph=graph).n_clusters_ >= 4
    expected = np.sort(sklearn.metrics.pairwise.cosine_distances(X))[:, 1:6]
    np.testing.assert_allclose(graph.distances, expected, atol=1e-6)


def test_indices(device, texts, kept_sparse):
    X, labels = texts(130, 60)
    dense = X.toarray()
    for metric in ("euclidean", "cosine", "manhattan"):
        expected = sklearn.metrics.silhouette_samples(dense, labels, metric=metric)
        np.testing.assert_allclose(metrics.silhouette_samples(X, labels, metric=metric, device=device), expected)
    for name in ("calinski_harabasz_score", "davies_bouldin_score"):
        expected = getattr(sklearn.metrics, name)(dense, labels)
        assert getattr(metrics, name)(X, labels, device=device) == pytest.approx(expected)
    distances, same = cdist(dense, dense), labels[:, None] == labels
    assert metrics.dunn_score(X, labels, device=device) == pytest.approx(distances[~same].min() / distances[same].max())
    for score in (metrics.silhouette_estimate, metrics.silhouette_score):
        options = {"sample_size": 40, "random_state": 0}
        assert score(X, labels, device=device, **options) == pytest.approx(score(dense, labels, **options))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in CLUSTERERS if not name.endswith("KMeans")])
def test_every_estimator_matches_its_dense_fit(name, monkeypatch, tmp_path):
    monkeypatch.setitem(gpuclust.backend.routes.FORCED, "sparse input", "csr")
    random, classes = np.random.default_rng(0), np.arange(150) % 3
    dense = (4 * np.eye(3)[classes] + random.normal(0, 0.15, (150, 3))) * (np.eye(3) + np.eye(3, k=1))[classes]
    X = scipy.sparse.csc_array(dense)
    model, expected = make(name).fit(X, classes), make(name).fit(dense, classes)
    model.save(tmp_path / "model.npz")
    model = gpuclust.load(tmp_path / "model.npz", device="cpu")
    if hasattr(model, "labels_"):
        assert sklearn.metrics.adjusted_rand_score(model.labels_, expected.labels_) == 1
    if hasattr(model, "predict"):
        np.testing.assert_array_equal(model.predict(X[:40] * 1.01), model.predict(dense[:40] * 1.01))
    if hasattr(model, "transform"):
        assert abs(model.transform(X[:40] * 1.01) - model.transform(dense[:40] * 1.01)).max() < 1e-5


def test_density_methods_keep_rows_sparse(texts):
    X, _ = texts(600, 4_000_000)
    with config_context(memory="150MB"):
        model = gpuclust.DBSCAN(0.3, metric="cosine").fit(X)
        np.testing.assert_array_equal(model.predict(X), model.labels_)
        linkage = gpuclust.HDBSCAN(metric="cosine", recall=0.9).fit(X).linkage_matrix_
    distances = sklearn.metrics.pairwise.cosine_distances(X)
    np.testing.assert_array_equal(model.labels_, gpuclust.DBSCAN(0.3, metric="precomputed").fit(distances).labels_)
    expected = gpuclust.HDBSCAN(metric="precomputed").fit(distances).linkage_matrix_
    np.testing.assert_allclose(linkage[:, 2], expected[:, 2], atol=1e-12)
    assert model.n_clusters_ > 1 and scipy.sparse.issparse(model.components_)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", ["OPTICS", "Leiden", "Chameleon", "DIANA", "SpectralClustering", "AgglomerativeClustering"]
)
def test_methods_on_distances_need_no_dense_copy(texts, name):
    X, _ = texts(200, 500_000)
    wanted, model = {"metric": "cosine", "affinity": "nearest_neighbors", "linkage": "average"}, make(name)
    model.set_params(**{key: wanted[key] for key in wanted.keys() & model.get_params()})
    with config_context(memory="100MB"):
        labels = model.fit(X).labels_
    # Without the columns that no row uses, the distances are the same.
    np.testing.assert_array_equal(labels, model.fit(X[:, np.unique(X.indices)]).labels_)


@pytest.mark.parametrize("name", ["GaussianMixture", "MeanShift", "SOM"])
def test_a_dense_copy_beyond_the_budget_is_refused_with_its_size(texts, name):
    model = make(name).set_params(covariance_type="diag") if name == "GaussianMixture" else make(name)
    with config_context(memory="200MB"), pytest.raises(BudgetError, match=r"needs [\d.]+ GB"):
        model.fit(texts(20_000, 10_000)[0])


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
@pytest.mark.parametrize("layout", ["coo", "csc", "lil", "dok", "bsr"])
def test_any_layout_and_dtype(texts, kept_sparse, layout, dtype):
    X = (texts(20)[0] * 5).astype(dtype)
    np.testing.assert_allclose(pairwise_distances(X.asformat(layout)), cdist(X.toarray(), X.toarray()), rtol=1e-6)


def test_unsorted_and_repeated_entries_are_summed_in_a_copy(kept_sparse):
    X = scipy.sparse.csr_matrix(([1.0, 4, 2, 0], [2, 0, 2, 1], [0, 3, 4]), (2, 3))
    assert pairwise_distances(X)[0, 1] == 5 and pairwise_distances(X, metric="hamming")[0, 1] == 2 / 3
    assert X.indices.tolist() == [2, 0, 2, 1]


def test_silhouette_of_a_whole_matrix_that_is_stored_sparse():
    rows, labels = np.array([[0], [0], [1], [5], [7]]), [0, 0, 0, 1, 1]
    found = metrics.silhouette_score(scipy.sparse.dok_array(cdist(rows, rows)), labels, metric="precomputed")
    assert found == pytest.approx(sklearn.metrics.silhouette_score(rows, labels))


def test_bad_input_is_named(texts):
    X, labels = texts(400)
    with pytest.raises(TypeError, match="sparse"):
        gpuclust.KMedoids(metric="precomputed").fit(X)
    with pytest.raises(ValueError, match="lacks distances"):
        metrics.silhouette_score(X, labels, metric="precomputed")
    X.data[-1] = np.nan
    with pytest.raises(ValueError, match=rf"(?i)row 399.*NaN in column {X.indices[-1]}"):
        gpuclust.KMeans().fit(X)
    X.indices[5] = 400
    with pytest.raises(ValueError, match="< 400"):
        gpuclust.KMeans().fit(X)
