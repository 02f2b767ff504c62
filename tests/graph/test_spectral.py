import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import make_blobs, make_circles
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

import gpuclust
from gpuclust import SpectralClustering
from gpuclust.errors import BudgetError

NEIGHBORS = {"affinity": "nearest_neighbors"}


def dense(matrix):
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix.copy()


def assert_leading_eigenvectors(model):
    weights = dense(model.affinity_matrix_)
    np.fill_diagonal(weights, 0)
    roots = np.sqrt(weights.sum(axis=1))[:, None]
    expected = np.linalg.eigh(weights / roots / roots.T)[1][:, -model.embedding_.shape[1] :]
    assert scipy.linalg.subspace_angles(expected, model.embedding_ * roots).max() < 1e-3


@pytest.mark.parametrize(
    "options",
    [
        NEIGHBORS,
        {"gamma": 0.5},
        *({"affinity": name} for name in ("laplacian", "cosine", "linear", "poly", "sigmoid")),
    ],
)
def test_affinities_are_scikit_learns(options, device):
    X = np.random.default_rng(0).random((40, 3))
    ours = SpectralClustering(3, n_init=1, device=device, **options).fit(X)
    theirs = cluster.SpectralClustering(3, n_init=1, **options).fit(X)
    np.testing.assert_allclose(dense(ours.affinity_matrix_), dense(theirs.affinity_matrix_), rtol=1e-8)
    assert_leading_eigenvectors(ours)


@pytest.mark.parametrize("solver", [None, "arpack"])
@pytest.mark.parametrize(
    ("d", "options"),
    [(30, NEIGHBORS), (2, NEIGHBORS), (1, NEIGHBORS), (30, {}), (2, {"gamma": 100}), (1, {"gamma": 5e4})],
)
def test_iterations_find_the_leading_eigenvectors(d, options, solver):
    X = np.random.default_rng(d).random((600, d))
    model = SpectralClustering(5, eigen_solver=solver, n_neighbors=14, n_init=1, random_state=0, **options)
    assert_leading_eigenvectors(model.fit(X))


def test_dense_iteration_on_the_device(device):
    X = np.random.default_rng(0).random((320, 4))
    assert_leading_eigenvectors(SpectralClustering(3, assign_labels="cluster_qr", device=device).fit(X))


@pytest.mark.parametrize("solver", [None, "arpack"])
def test_repeated_eigenvalues(solver):
    ring = scipy.sparse.csr_matrix(np.roll(np.eye(150), 1, axis=1) + np.roll(np.eye(150), -1, axis=1))
    model = SpectralClustering(9, affinity="precomputed", eigen_solver=solver, n_init=1, random_state=0)
    assert_leading_eigenvectors(model.fit(scipy.sparse.block_diag([ring] * 3)))


@pytest.mark.parametrize("assign", ["kmeans", "discretize", "cluster_qr"])
@pytest.mark.parametrize("options", [NEIGHBORS, {"gamma": 60}])
def test_rings_and_blobs(assign, options):
    rings = make_circles(400, factor=0.4, noise=0.04, random_state=0)
    blobs = make_blobs(400, centers=[[0, 0], [0, 0.6], [0.6, 0], [0.6, 0.6]], cluster_std=0.09, random_state=0)
    for X, truth in (rings, blobs):
        labels = SpectralClustering(truth.max() + 1, assign_labels=assign, random_state=0, **options).fit_predict(X)
        assert adjusted_rand_score(truth, labels) > 0.98


def test_every_way_to_give_a_graph_agrees():
    X = np.random.default_rng(0).random((60, 2))
    model = SpectralClustering(3, random_state=0, **NEIGHBORS)
    expected, graph = model.fit_predict(X), model.affinity_matrix_
    for affinity, given in [
        ("precomputed", graph),
        ("precomputed", graph.toarray()),
        ("precomputed_nearest_neighbors", cdist(X, X)),
        ("precomputed_nearest_neighbors", kneighbors_graph(X, 12, mode="distance", include_self=True)),
    ]:
        np.testing.assert_array_equal(model.set_params(affinity=affinity).fit_predict(given), expected)
    by_function = SpectralClustering(3, affinity=lambda a, b, c: np.exp(-c * (a - b) @ (a - b)), kernel_params={"c": 2})
    np.testing.assert_allclose(by_function.fit(X).affinity_matrix_, np.exp(-2 * cdist(X, X, "sqeuclidean")))


def test_more_components_than_clusters_keeps_the_largest_apart():
    X = np.repeat([0, 100, 200, 300], [3, 50, 40, 1])[:, None] + np.linspace(0, 1, 94)[:, None]
    with pytest.warns(UserWarning, match="4 parts"):
        labels = SpectralClustering(2, random_state=0).fit_predict(X)
    assert len(set(labels[3:53])) == len(set(labels[53:93])) == 1 and labels[3] != labels[53]


def test_refusals():
    for options, X, message in [
        ({"affinity": "precomputed"}, -np.ones((4, 4)), "not negative"),
        ({"affinity": "precomputed"}, np.ones((4, 3)), "square"),
        ({"eigen_solver": "amg"}, np.eye(4), "amg"),
        ({"metric": "cosine"}, np.eye(4), "nearest_neighbors"),
        (NEIGHBORS, np.eye(4), "n_neighbors=10"),
    ]:
        with pytest.raises(ValueError, match=message):
            SpectralClustering(2, **options).fit(X)
    with gpuclust.config_context(memory="10MB"), pytest.raises(BudgetError, match=r"64 MB.*nearest_neighbors"):
        SpectralClustering().fit(np.zeros((2000, 2)))
    with pytest.warns(UserWarning, match="not symmetric"):
        SpectralClustering(2, affinity="precomputed").fit(np.triu(np.ones((4, 4))))
