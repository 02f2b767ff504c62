"""Reweighting UMAP's graph by labels: the classes of a supervised fit, or clusters that the map should agree with."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils.validation import column_or_1d

from gpuclust.backend.arrays import to_host

CROSSING_WEIGHT = 0.5  # of an edge whose rows are in different clusters at every level
MAX_PENALTY = 20.0  # so that no weight underflows


def as_levels(levels: Any, n: int) -> np.ndarray:
    """None, labels or rows of labels as a (levels, n) int32 array."""
    if levels is None:
        return np.empty((0, n), np.int32)
    array = np.atleast_2d(to_host(levels))
    if array.ndim != 2 or array.shape[1] != n or array.dtype.kind not in "iu":
        raise ValueError(
            f"levels must be integer labels of shape ({n},) or (levels, {n}), not {array.dtype} of {np.shape(levels)}."
        )
    if array.size and not -(2**31) <= array.min() <= array.max() < 2**31:
        raise ValueError("levels must be labels that fit in 32 bits.")
    return array.astype(np.int32, copy=False)


def weaken_between_clusters(weights: scipy.sparse.csr_matrix, levels: np.ndarray) -> None:
    """In place: each level that parts an edge's rows takes an equal factor of CROSSING_WEIGHT."""
    parted = np.zeros(weights.nnz, np.uint16)
    for labels in levels:
        parted += np.repeat(labels, np.diff(weights.indptr)) != labels[weights.indices]
    weights.data *= (CROSSING_WEIGHT ** np.linspace(0, 1, len(levels) + 1, dtype=np.float32))[parted]


def supervise(weights: scipy.sparse.csr_matrix, y: Any, target_weight: float) -> scipy.sparse.csr_matrix:
    """umap-learn's categorical supervision, in which -1 is an unknown class.

    Edges between classes are weakened by exp(-2.5 / (1 - target_weight)), and those of unknown rows by exp(-1).
    Then each row's strongest edge is scaled back to 1, and the two directions are united again.
    """
    y = column_or_1d(to_host(y))
    if len(y) != weights.shape[0]:
        raise ValueError(f"y has {len(y):,} labels, but X has {weights.shape[0]:,} rows.")
    if (y != y).any():
        raise ValueError(f"Row {(y != y).argmax()} of y is NaN; use -1 for an unknown class.")
    classes, unknown, edges = np.unique(y, return_inverse=True)[1], y == -1, weights.tocoo()
    between = 2.5 / max(1 - target_weight, 2.5 / MAX_PENALTY)
    penalties = np.where(
        unknown[edges.row] | unknown[edges.col], 1, between * (classes[edges.row] != classes[edges.col])
    )
    weights = weights.copy()
    weights.data *= np.exp(-penalties)
    weights.data /= weights.max(axis=1).toarray().ravel()[edges.row]
    return (weights + weights.T - weights.multiply(weights.T)).tocsr()
