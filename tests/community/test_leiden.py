from itertools import product

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, pairwise_distances

import gpuclust
from gpuclust import Leiden
from gpuclust.algorithms.community.leiden_steps import Graph, aggregate
from gpuclust.backend import get_backend
from gpuclust.backend.sparse_protocol import Csr


def naive_modularity(weights, labels, resolution=1.0):
    degrees = weights.sum(axis=1)
    excess = weights - resolution * np.outer(degrees, degrees) / degrees.sum()
    return excess[labels[:, None] == labels].sum() / degrees.sum()


def planted(n, groups, inside, between, seed=0):
    random, classes = np.random.default_rng(seed), np.arange(n) % groups
    chance = np.where(classes[:, None] == classes, inside, between)
    upper = np.triu((random.random((n, n)) < chance) * random.uniform(0.5, 2, (n, n)), 1)
    return upper + upper.T, classes


def on_graph(weights, **options):
    return Leiden(metric="precomputed", device="cpu", **options).fit(scipy.sparse.csr_matrix(weights))


@pytest.mark.parametrize("route", ["batches", "in turn"])
def test_finds_planted_communities(route, force_route):
    force_route("leiden moves", route)
    weights, classes = planted(600, 6, 0.2, 0.01)
    model = on_graph(weights)
    assert adjusted_rand_score(classes, model.labels_) == 1
    assert model.modularity_ == pytest.approx(naive_modularity(weights, classes))


@pytest.mark.parametrize("seed", range(4))
def test_some_seed_finds_the_best_of_all_partitions(seed):
    weights, _ = planted(8, 2, 0.8, 0.25, seed)
    best = max(naive_modularity(weights, np.array((0, *rest))) for rest in product(range(3), repeat=7))
    assert max(on_graph(weights, random_state=state).modularity_ for state in range(8)) >= best - 1e-6


@pytest.mark.parametrize("route", ["batches", "in turn"])
@pytest.mark.parametrize("resolution", [0, 0.3, 1, 8])
def test_communities_are_connected_and_modularity_is_true(route, resolution, force_route):
    force_route("leiden moves", route)
    weights, _ = planted(500, 1, 0.006, 0)
    weights[np.diag_indices(500)] = np.arange(500) % 7 == 0
    model = on_graph(weights, resolution=resolution)
    assert connected_components(weights * (model.labels_[:, None] == model.labels_))[0] == model.n_clusters_
    assert model.modularity_ == pytest.approx(naive_modularity(weights, model.labels_, resolution))


def test_batches_give_the_same_bits_on_any_threads(force_route):
    force_route("leiden moves", "batches")
    half = scipy.sparse.random(20_000, 20_000, 2e-3, "csr", random_state=np.random.default_rng(0))
    fits = []
    for threads in (1, 4):
        with gpuclust.config_context(threads=threads):
            fits.append(on_graph(half + half.T, n_iterations=1))
    np.testing.assert_array_equal(fits[0].labels_, fits[1].labels_)
    assert fits[0].modularity_ == fits[1].modularity_ > 0.1


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_weights_decide(scale):
    square = np.array([[0, 9, 0, 1], [9, 0, 1, 0], [0, 1, 0, 9], [1, 0, 9, 0]]) * scale
    assert on_graph(square).labels_.tolist() == [0, 0, 1, 1]
    assert on_graph(np.roll(square, 1, (0, 1))).labels_.tolist() == [0, 1, 1, 0]


def test_a_graph_without_edges_and_a_single_row():
    assert on_graph(np.zeros((3, 3))).labels_.tolist() == [0, 1, 2]
    assert Leiden().fit([[1.0, 2.0]]).labels_.tolist() == [0]


def test_aggregate_sums_edges_between_groups():
    weights, classes = planted(90, 7, 0.3, 0.1)
    merged = aggregate(Graph.from_sparse(scipy.sparse.csr_matrix(weights)), classes.astype(np.int32))
    members = np.eye(7)[classes]
    expected = members.T @ weights @ members
    np.testing.assert_allclose(merged.masses, expected.sum(axis=1), rtol=1e-6)
    np.fill_diagonal(expected, 0)
    np.testing.assert_allclose(scipy.sparse.csr_matrix(tuple(merged.edges[::-1])).toarray(), expected, rtol=1e-6)


def test_rows_graphs_and_distances_agree(device):
    X, classes = make_blobs(120, 6, centers=4, random_state=0)
    model = Leiden(device=device).fit(X)
    assert adjusted_rand_score(classes, model.labels_) == 1
    np.testing.assert_array_equal(model.predict(X + 0.01), model.labels_)
    graph = gpuclust.neighbor_graph(X, 20, device="cpu")
    given = Leiden(metric="precomputed", device="cpu")
    for fit in (
        lambda: Leiden(device="cpu").fit(X, graph=graph),
        lambda: given.fit(graph.to_sparse()),
        lambda: given.fit(pairwise_distances(X)),
    ):
        assert fit().modularity_ == pytest.approx(model.modularity_)


def test_bad_graphs_are_refused():
    weights, _ = planted(30, 2, 0.4, 0.1)
    with pytest.raises(ValueError, match="not negative"):
        on_graph(-weights)
    with pytest.raises(ValueError, match="square"):
        on_graph(weights[:5])
    with pytest.raises(ValueError, match="csr_matrix"):
        Leiden(metric="precomputed").fit(weights)
    with pytest.raises(ValueError, match="graph of weights"):
        on_graph(weights).predict(weights)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_sparse_product_matches_scipy(device, dtype, tolerance):
    backend, random = get_backend(device), np.random.default_rng(0)
    matrix = scipy.sparse.random(70, 70, 0.03, "csr", dtype, random)
    block, earlier = random.random((2, 70, 48)).astype(dtype)
    with backend.active():
        arrays = Csr(*map(backend.asarray, Csr.from_scipy(matrix))), backend.asarray(block), backend.asarray(earlier)
        found = get_backend("cpu").asarray(backend.sparse.combine(*arrays, (2.0, 0.5, -1.0)))
    np.testing.assert_allclose(found, 2 * (matrix @ block) + 0.5 * block - earlier, atol=tolerance)
