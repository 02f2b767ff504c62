"""The steps of the layout, each against its definition."""

import numpy as np
import pytest
import scipy.sparse

from gpuclust.algorithms.manifold.coarsening import COARSEST, Graph, coarsen, contract
from gpuclust.algorithms.manifold.descent import slice_edges
from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.layout_protocol import SLICE, Constants, SlicedGraph


def random_weights(n, degree, seed=0):
    random = np.random.default_rng(seed)
    ends = random.integers(n, size=(2, n * degree // 2))
    upper = scipy.sparse.triu(scipy.sparse.csr_matrix((random.random(ends.shape[1], np.float32), ends), (n, n)), 1)
    return (upper + upper.T).tocsr()


def matrix_of(graph):
    return scipy.sparse.csr_matrix((graph.weights, graph.targets, graph.starts), (graph.n, graph.n))


@pytest.mark.parametrize(("n", "axes"), [(2, 2), (5, 1), (64, 2), (75, 5), (41, 50)])
@pytest.mark.parametrize(("b", "tolerance"), [(1.0, 1e-4), (0.8, 0.08)])  # The power is approximate unless b is 1.
def test_an_epoch_is_a_step_of_adam_on_the_gradient(device, n, axes, b, tolerance):
    random, backend, constants = np.random.default_rng(n), get_backend(device), Constants(b, gravity=0.01)
    weights, columns = random_weights(n, 8), np.arange(n + SLICE) % n
    y, masses = random.normal(size=(n, axes)).astype(np.float32), random.uniform(1, 3, n).astype(np.float32)
    shifts, strengths = random.integers(n, size=5), random.random(5, np.float32)

    gaps = y[:, None].astype(float) - y
    s = np.square(gaps).sum(axis=2) + constants.tiny
    sampled = sum(strength * np.roll(np.eye(n), shift, 1) for shift, strength in zip(shifts, strengths, strict=True))
    pull = weights.toarray() * s**b / (s * (1 + s**b))
    push = sampled * np.outer(masses, masses) / ((s + constants.softening) * (1 + s**b))
    gradient = np.einsum("ij,ijk->ki", pull - push, gaps) + 0.01 * masses * y.T
    allowed = tolerance * np.einsum("ij,ijk->ki", pull + push, np.abs(gaps)) + 1e-5

    with backend.active():
        edges = slice_edges(Graph.of(weights), np.arange(n), np.diff(weights.indptr))
        graph = SlicedGraph(n, *map(backend.asarray, (*edges, masses[columns])))
        positions = backend.asarray(y[columns].T)
        moments, moved = backend.xp.ones((2, *positions.shape), np.float32), backend.xp.zeros_like(positions)
        samples = backend.asarray(shifts), backend.asarray(strengths)
        backend.layout.run_epoch(graph, constants, *samples, 0.5, positions, moments, moved)
        (mean, variance), moved = to_host(moments)[:, :, :n], to_host(moved)[:, :n]
    found = (mean - constants.beta1) / (1 - constants.beta1)
    assert (np.abs(found - gradient) <= allowed).all()
    np.testing.assert_allclose(variance, constants.beta2 + (1 - constants.beta2) * found**2, rtol=1e-4)
    np.testing.assert_allclose(moved, y.T - 0.5 * mean / np.sqrt(variance), atol=1e-5)


def test_slices_hold_every_edge_and_a_hub_keeps_its_total_weight():
    weights, order = random_weights(61, 40), np.random.default_rng(0).permutation(61)
    degrees = np.minimum(np.diff(weights.indptr), 16)
    starts, targets, values = slice_edges(Graph.of(weights), order, degrees)
    sources = np.repeat(np.arange(len(starts) - 1) * SLICE, np.diff(starts)) + np.arange(starts[-1]) % SLICE
    found = scipy.sparse.coo_matrix((values, (sources, targets)), (64, 61)).toarray()[:61]
    expected, whole = weights.toarray()[order][:, order], (np.diff(weights.indptr) <= 16)[order]
    assert 10 < whole.sum() < 50
    np.testing.assert_array_equal(found[whole], expected[whole])
    np.testing.assert_allclose(found.sum(axis=1), expected.sum(axis=1), rtol=1e-5)
    assert not found[expected == 0].any()


def test_contraction_sums_the_weights_between_groups():
    weights, groups = random_weights(30_000, 10), np.random.default_rng(0).permutation(30_000).astype(np.int32) % 500
    members = scipy.sparse.csr_matrix((np.ones(30_000), (np.arange(30_000), groups)))
    expected, coarse = (members.T @ weights @ members).toarray(), contract(Graph.of(weights), groups)
    np.fill_diagonal(expected, 0)
    np.testing.assert_allclose(matrix_of(coarse).toarray(), expected, rtol=1e-5)
    assert (coarse.masses == 60).all()


def test_coarsening_passes_through_each_given_level():
    fine = np.random.default_rng(0).integers(40, size=3000, dtype=np.int32)
    graph = Graph.of(random_weights(3000, 40))
    groups, partitions = np.arange(3000), []
    for parent in coarsen(graph, np.array([fine // 8, fine]))[1]:
        groups = parent[groups]
        partitions.append(groups.tolist())
    assert fine.tolist() in partitions
    assert partitions[-1] == (fine // 8).tolist()
    assert coarsen(graph, np.empty((0, 3000), np.int32))[0][-1].n <= COARSEST
