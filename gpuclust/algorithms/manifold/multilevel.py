"""Laying out a graph from coarse to fine, as umap-learn 0.6 does.

A coarse graph sums the weights and masses of the fine one, so it has the same objective with the rows of a node held
together. Its layout is thus a start for the finer graph, at the right scale.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.algorithms.manifold.coarsening import Graph
from gpuclust.algorithms.manifold.descent import Descent
from gpuclust.backend.layout_protocol import Constants
from gpuclust.backend.protocol import Backend
from gpuclust.progress import progress_bar

# Lengths are in the unit that makes the curve's `a` equal to 1.
START_SPREAD, JITTER = 5.0, 0.05
COARSE_RATE, FINE_RATE = 0.6, 0.4
COARSE_REPULSION = 0.3  # less repulsion lets groups pass each other, like t-SNE's early exaggeration
MIN_MAX_DEGREE = 64


class Settings(NamedTuple):
    b: float
    epochs: int
    learning_rate: float
    repulsion: float  # negative samples for each unit of edge weight
    verbose: bool | int


def lay_out(
    graphs: list[Graph],
    parents: list[np.ndarray],
    start: np.ndarray,
    settings: Settings,
    backend: Backend,
    random: np.random.Generator,
) -> np.ndarray:
    """The float32 positions of the first graph's nodes, from a `start` for the last one's, at any scale."""
    finest = graphs[0]
    repulsion = settings.repulsion * finest.weights.sum(dtype=np.float64) / finest.n
    max_degree = max(MIN_MAX_DEGREE, 3 * len(finest.targets) // finest.n)
    coarse_rates = settings.learning_rate * COARSE_RATE * np.linspace(1, 0.1, settings.epochs * 2 // 5)
    fine_rates = settings.learning_rate * FINE_RATE * np.linspace(1, 0, settings.epochs, endpoint=False)
    coarse = graphs[:0:-1] or graphs
    work = len(coarse_rates) * sum(graph.n for graph in coarse) + len(fine_rates) * finest.n

    def jittered(positions: np.ndarray) -> np.ndarray:
        """Nodes in one place feel no force from each other."""
        return positions + JITTER * random.standard_normal(positions.shape, np.float32)

    positions = start - start.mean(axis=0)
    positions /= np.abs(positions).max() or 1
    positions = jittered(positions * START_SPREAD / (positions.std(axis=0).max() or 1))
    with progress_bar("Layout", work, settings.verbose) as progress:
        descent = Descent(backend, Constants(settings.b), max_degree, random, progress)
        for level, graph in enumerate(coarse, 1):
            positions = descent.run(graph, positions, COARSE_REPULSION * repulsion, coarse_rates)
            if parents:
                positions = jittered(positions[parents[-level]])
        # Each run orders the nodes by where they are, which changes most in the first epochs.
        for rates in np.split(fine_rates, [settings.epochs // 3]):
            positions = descent.run(finest, positions, repulsion, rates)
    return positions
