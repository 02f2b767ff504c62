"""Gradient descent on the layout of one graph."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust.algorithms.manifold.coarsening import Graph, stable_order
from gpuclust.backend.arrays import to_host
from gpuclust.backend.layout_protocol import SLICE, Constants, SlicedGraph
from gpuclust.backend.protocol import Backend
from gpuclust.host.jit import kernel
from gpuclust.host.threads import map_rows

NEGATIVE_SAMPLES = 24  # for each node in each epoch
DEGREE_WINDOW = 64  # runs of this many nodes are sorted by degree, so that the slices need little padding


class Descent(NamedTuple):
    """What stays the same for all the graphs of one fit."""

    backend: Backend
    constants: Constants
    max_degree: int  # the edges of a node that has more are sampled
    random: np.random.Generator
    progress: Callable[[float], None]  # is given the nodes that each epoch moves

    def run(self, graph: Graph, positions: np.ndarray, repulsion: float, rates: np.ndarray) -> np.ndarray:
        """The (n, n_components) positions after an epoch at each of the learning `rates`.

        Each row is repelled as if by `repulsion` others, drawn at random.
        """
        backend, n = self.backend, graph.n
        # Nodes that are near on the map become near in memory, which serves the cache and the negative samples.
        degrees, order = np.minimum(np.diff(graph.starts), self.max_degree), _z_order(positions)
        order = order[stable_order(np.arange(n) // DEGREE_WINDOW * (degrees.max() + 1) + degrees[order])]
        padded = np.resize(order, n + SLICE)
        sliced = SlicedGraph(n, *map(backend.asarray, (*slice_edges(graph, order, degrees), graph.masses[padded])))
        shifts, strengths = _negative_samples(n, len(rates), self.random)
        shifts = backend.asarray(shifts)
        strengths = backend.asarray(strengths * repulsion / graph.masses.mean(dtype=np.float64), np.float32)

        current = backend.asarray(positions[padded].T, np.float32)
        moved, moments = current.copy(), backend.xp.zeros((2, *current.shape), np.float32)
        run_epoch = backend.layout.run_epoch
        for epoch, rate in enumerate(rates.tolist()):
            run_epoch(sliced, self.constants, shifts[epoch], strengths[epoch], rate, current, moments, moved)
            current, moved = moved, current
            self.progress(n)
        result = np.empty(positions.shape, np.float32)
        result[order] = to_host(current)[:, :n].T
        return result


def _negative_samples(n: int, epochs: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Shifts for each epoch, and their strengths, which sum to about 1.

    Most of the repulsion comes from near nodes, so this is importance sampling: a shift is u^4 of half the nodes in
    either direction, for stratified uniform u. The strength 4 u^3 would be unbiased. 3.5 u^2.5 leans towards near
    nodes, as umap-learn's hard negatives do, which keeps more of each row's neighbours beside it.
    """
    u = (np.arange(NEGATIVE_SAMPLES) // 2 + random.random((epochs, NEGATIVE_SAMPLES))) / (NEGATIVE_SAMPLES // 2)
    shifts = (1 + (n // 2 * u**4).astype(np.int64)) * np.resize([1, -1], NEGATIVE_SAMPLES) % n
    return shifts, 3.5 * u**2.5 / NEGATIVE_SAMPLES


def _z_order(positions: np.ndarray) -> np.ndarray:
    """The nodes along a Z-order (Morton) curve through their first few axes."""
    axes = min(positions.shape[1], 8)
    bits = min(32 // axes, 12)
    cells = np.arange(2**bits)
    spread = np.sum([(cells >> bit & 1) << bit * axes for bit in range(bits)], axis=0)
    keys = np.zeros(len(positions), np.int64)
    for axis, values in enumerate(positions.T[:axes]):
        low, extent = values.min(), np.ptp(values) or 1
        keys |= spread[((values - low) / extent * (2**bits - 1)).astype(np.intp)] << axis
    return stable_order(keys)


def slice_edges(graph: Graph, order: np.ndarray, degrees: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A SlicedGraph's starts, targets and weights, with the nodes renumbered in `order` and cut to `degrees`."""
    widths = np.maximum.reduceat(degrees[order], np.arange(0, graph.n, SLICE))
    starts = np.concatenate([[0], SLICE * np.cumsum(widths)])
    ranks = np.empty(graph.n, np.int32)
    ranks[order] = np.arange(graph.n)
    sliced = starts, np.zeros(starts[-1], np.int32), np.zeros(starts[-1], np.float32)
    task = partial(_fill, graph.starts, graph.targets, graph.weights, order, ranks, degrees, *sliced)
    map_rows(task, graph.n, 10 * len(graph.targets) / graph.n, SLICE)
    return sliced


@kernel(allocates=False)
def _fill(
    starts: Any,
    targets: Any,
    weights: Any,
    order: Any,
    ranks: Any,
    degrees: Any,
    slice_starts: Any,
    new_targets: Any,
    new_weights: Any,
    start: int,
    stop: int,
) -> None:
    for rank in range(start, stop):
        node, place = order[rank], slice_starts[rank // SLICE] + rank % SLICE
        first, last = starts[node], starts[node + 1]
        if last - first == degrees[node]:
            for edge in range(first, last):
                new_targets[place] = ranks[targets[edge]]
                new_weights[place] = weights[edge]
                place += SLICE
            continue
        # Systematic sampling: lay the weights end to end, and keep the edges under evenly spaced marks.
        total = 0.0
        for edge in range(first, last):
            total += weights[edge]
        spacing, reached, marks = total / degrees[node], 0.0, 0
        for edge in range(first, last):
            reached += weights[edge]
            new = int(reached / spacing + 0.5) - marks
            if new:
                new_targets[place] = ranks[targets[edge]]
                new_weights[place] = new * spacing
                place += SLICE
                marks += new
