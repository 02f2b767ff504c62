"""Measuring an approximate search against the exact neighbours of a sample of its queries."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import SQUARED
from gpuclust.backend.pairs_protocol import Found
from gpuclust.backend.protocol import Array
from gpuclust.data.executor import Chunk, Executor

# The search may stop when the sample's mean, less this many standard errors, is within TOLERANCE of the request.
STANDARD_ERRORS = 2.5
TOLERANCE = 0.007
# Two computations of one distance, one of them stored as float32, differ by less than this fraction.
ROUNDING = 1e-6


class RecallSample(NamedTuple):
    """Some queries, and their true k nearest rows."""

    queries: np.ndarray  # their numbers
    nearest: Found

    def half(self, number: int, k: int) -> "RecallSample":
        """Every other query, with its first k neighbours."""
        return RecallSample(self.queries[number::2], Found(*(values[number::2, :k] for values in self.nearest)))

    def recalls(self, squared: np.ndarray) -> np.ndarray:
        """For each query, the fraction of the k rows found, at these squared distances, that are as near as its k-th.

        Counting by distance makes a tied row a hit.
        """
        return (squared <= self.nearest.reduced[:, -1:] * (1 + ROUNDING)).mean(axis=1)


def needed_mean(recalls: np.ndarray, wanted: float) -> float:
    """The mean that a sample as scattered as this one must show for the recall of all queries to be as wanted."""
    error = recalls.std() / np.sqrt(len(recalls))
    return float(min(max(wanted, wanted - TOLERANCE + STANDARD_ERRORS * error), 1))


def exact_neighbors(indexed: Executor, vectors: Array, k: int, own_rows: np.ndarray | None) -> Found:
    """The k nearest rows to a few float64 vectors, by one pass over all rows. Vector i leaves out own_rows[i]."""
    best = np.full((len(vectors), k + (own_rows is not None)), np.inf)
    queries, rows, squared = indexed.map(partial(_nearest_in_chunk, to_host(vectors), best))
    if own_rows is not None:
        squared[rows == own_rows[queries]] = np.inf
    order = np.lexsort((rows, squared, queries))
    chosen = order[np.searchsorted(queries[order], np.arange(len(vectors)))[:, None] + np.arange(k)]
    return Found(squared[chosen], rows[chosen])


def _nearest_in_chunk(vectors: np.ndarray, best: np.ndarray, chunk: Chunk) -> tuple[np.ndarray, ...]:
    """The (query, row, squared distance) triples that improve on `best`, the distances that earlier chunks gave."""
    backend, k = chunk.backend, best.shape[1]
    found = backend.pairs.index(chunk.points, SQUARED).neighbors(min(k, chunk.points.shape[0]), backend.points(vectors))
    squared, rows = map(to_host, found)
    better = np.nonzero(squared < best[:, -1:])
    best[:] = np.sort(np.hstack([best, squared]))[:, :k]
    return better[0], rows[better] + chunk.start, squared[better]
