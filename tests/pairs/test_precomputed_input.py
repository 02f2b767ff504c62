"""Precomputed distances as users have them: ragged, asymmetric, disconnected, or rounded below 0."""

import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import radius_neighbors_graph

import gpuclust
from gpuclust import metrics, outliers

BLOBS, Y = make_blobs(200, centers=[[0, 0], [10, 0]], cluster_std=0.4, shuffle=False, random_state=0)
WITH_OUTLIER = np.vstack([[100, 100], BLOBS])
GIVEN = {"metric": "precomputed"}


def as_dense(graph):
    stored, dense = graph.tocoo(), np.full(graph.shape, np.inf)
    dense[stored.row, stored.col] = stored.data
    np.fill_diagonal(dense, 0)
    return dense


@pytest.mark.parametrize("form", [scipy.sparse.csr_array, as_dense])
def test_hdbscan_calls_an_isolated_first_row_noise(form):
    graph = form(radius_neighbors_graph(WITH_OUTLIER, 2, mode="distance"))
    assert gpuclust.HDBSCAN(50, min_samples=5, **GIVEN).fit_predict(graph).tolist() == [-1, *Y]


def test_short_lists_are_not_linked_to_the_first_row():
    rows = np.vstack([BLOBS, [[50, 50], [50, 50.5]]])
    graph = radius_neighbors_graph(rows, 2, mode="distance")
    spectral = gpuclust.SpectralClustering(3, affinity="precomputed_nearest_neighbors", random_state=0)
    assert spectral.fit_predict(graph).tolist() == [*Y, 2, 2]
    chameleon = gpuclust.Chameleon(3, min_cluster_size=1, random_state=0, **GIVEN)
    assert chameleon.fit_predict(as_dense(graph)).tolist() == [*Y, 2, 2]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(8))
def test_ragged_graphs_give_what_their_dense_forms_give(seed):
    random = np.random.default_rng(seed)
    rows = random.uniform(size=(int(random.integers(6, 60)), 2))
    graph = radius_neighbors_graph(rows, random.choice([1e-9, 0.1, 0.2, 0.3]), mode="distance")
    one_way = scipy.sparse.triu(graph, format="csr")
    spectral = gpuclust.SpectralClustering(2, affinity="precomputed_nearest_neighbors", n_neighbors=4, random_state=0)
    for given in (graph, one_way):
        for model in (gpuclust.DBSCAN(0.15, 3, **GIVEN), gpuclust.OPTICS(min_samples=3, **GIVEN), spectral):
            np.testing.assert_array_equal(clone(model).fit_predict(given), model.fit_predict(as_dense(given)))
        assert set(gpuclust.Chameleon(2, n_neighbors=3, **GIVEN).fit_predict(as_dense(given))) == {0, 1}
        assert gpuclust.AgglomerativeClustering(linkage="single", **GIVEN).fit(as_dense(given)).n_clusters_ == 2
    sparse, dense = (gpuclust.HDBSCAN(3, **GIVEN).fit(given) for given in (graph, as_dense(graph)))
    np.testing.assert_array_equal(sparse.linkage_matrix_[:, 2], dense.linkage_matrix_[:, 2])
    assert np.isfinite([sparse.probabilities_, sparse.outlier_scores_]).all()
    assert len(sparse.predict(one_way)) == len(rows)


def test_dunn_ignores_infinite_distances_between_clusters():
    distances = cdist([[0], [2], [10], [11]], [[0], [2], [10], [11]])
    distances[0, 3] = distances[3, 0] = np.inf
    assert metrics.dunn_score(distances, [0, 0, 1, 1], **GIVEN) == 4


def rounded_cosines():
    rows = make_blobs(60, 64, centers=3, random_state=0)[0].astype(np.float32)
    rows = np.vstack([rows, rows]) / np.linalg.norm(np.vstack([rows, rows]), axis=1, keepdims=True)
    distances = 1 - rows @ rows.T
    assert distances.min() < 0
    return distances, np.maximum(distances, 0)


@pytest.mark.parametrize(
    "model",
    [
        gpuclust.DBSCAN(0.2, **GIVEN),
        gpuclust.HDBSCAN(10, **GIVEN),
        gpuclust.OPTICS(min_samples=10, **GIVEN),
        gpuclust.KMedoids(3, random_state=0, **GIVEN),
        gpuclust.CLARANS(3, random_state=0, **GIVEN),
        gpuclust.AgglomerativeClustering(3, linkage="average", **GIVEN),
        gpuclust.DIANA(3, **GIVEN),
        gpuclust.Chameleon(3, random_state=0, **GIVEN),
        gpuclust.SpectralClustering(3, affinity="precomputed_nearest_neighbors", n_neighbors=20, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_rounding_below_zero_counts_as_zero(model):
    rounded, clean = rounded_cosines()
    np.testing.assert_array_equal(clone(model).fit_predict(rounded), model.fit_predict(clean))
    np.testing.assert_array_equal(outliers.scores(model, rounded), outliers.scores(model, clean))
    if hasattr(model, "predict"):
        np.testing.assert_equal(model.predict_table(rounded), model.predict_table(clean))
    assert rounded.min() < 0
    with pytest.raises(ValueError, match="negative distance"):
        model.fit(rounded - 1e-3)


def test_rounding_in_searches_indices_graphs_and_callables():
    (rounded, clean), labels = rounded_cosines(), np.arange(120) % 3
    for index in (metrics.silhouette_score, metrics.dunn_score):
        assert index(rounded, labels, **GIVEN) == index(clean, labels, **GIVEN)
    graph = scipy.sparse.csr_array((rounded.ravel(), np.tile(np.arange(120), 120), np.arange(121) * 120))
    for given in (rounded, graph):
        np.testing.assert_equal(
            gpuclust.nearest_neighbors(given, 3, **GIVEN), gpuclust.nearest_neighbors(clean, 3, **GIVEN)
        )
    assert graph.data.min() < 0
    assert not gpuclust.pairwise_distances([[1], [1]], metric=lambda a, b: -1e-16).any()


def test_labels_may_be_a_cuda_tensor():
    class Tensor:
        is_cuda = True

        def detach(self):
            return self

        def cpu(self):
            return Y

    assert metrics.adjusted_rand_score(Tensor(), Y[::-1]) == adjusted_rand_score(Y, Y[::-1])
    for index in (metrics.silhouette_score, metrics.dunn_score, metrics.davies_bouldin_score):
        assert index(BLOBS, Tensor()) == index(BLOBS, Y)
