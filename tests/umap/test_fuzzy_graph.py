"""UMAP's weights, against their definition in float64."""

import numpy as np
import pytest
from scipy.optimize import brentq
from sklearn.neighbors import NearestNeighbors

from gpuclust import KnnGraph, config_context
from gpuclust.neighbors.fuzzy_graph import fuzzy_graph


def graph_of(X, k):
    distances, indices = NearestNeighbors(n_neighbors=k, algorithm="kd_tree").fit(X).kneighbors()
    return KnnGraph(indices.astype(np.int32), distances.astype(np.float32), len(X))


def by_definition(graph, local, mix):
    directed = np.zeros((len(graph), len(graph)))
    for row, distances in enumerate(graph.distances.astype(float)):
        gaps = np.maximum(distances - np.interp(local, np.arange(graph.k + 1), [0, *distances]), 0)
        sigma = brentq(lambda s, g: np.exp(-g / s).sum() - np.log2(graph.k + 1), 1e-9, 1e9, args=(gaps,))
        directed[row, graph.indices[row]] = np.exp(-gaps / sigma)
    both = directed * directed.T
    return mix * (directed + directed.T - both) + (1 - mix) * both


@pytest.mark.parametrize(("k", "local", "mix"), [(14, 1, 1), (50, 1, 1), (3, 0, 0.5), (8, 1.5, 0), (17, 2, 1)])
def test_weights_match_the_definition(k, local, mix):
    graph = graph_of(np.random.default_rng(k).normal(size=(200, 6)), k)
    weights, expected = fuzzy_graph(graph, local, mix), by_definition(graph, local, mix)
    np.testing.assert_allclose(weights.toarray(), expected, atol=5e-4)
    assert weights.dtype == np.float32
    assert weights.has_canonical_format
    assert weights.nnz == np.count_nonzero(expected)
    assert (weights != weights.T).nnz == 0


@pytest.mark.parametrize("copies", [2, 8, 40])
def test_copies_are_joined_with_full_weight(copies):
    X = np.repeat(np.random.default_rng(0).normal(size=(6, 3)), copies, axis=0)
    edges = fuzzy_graph(graph_of(X, 10)).tocoo()
    assert ((edges.data > 0) & (edges.data <= 1)).all()
    assert (edges.data[edges.row // copies == edges.col // copies] == 1).all()


def test_weights_depend_on_neither_threads_nor_units():
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    graph = graph_of(X, 15)
    with config_context(threads=1):
        alone = fuzzy_graph(graph)
    with config_context(threads=3):
        assert (fuzzy_graph(KnnGraph(graph.indices, graph.distances * 2.0**-40, len(X))) != alone).nnz == 0
