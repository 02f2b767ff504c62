"""Finding exact copies of rows, so that they need not be compared with each other."""

import numpy as np

from gpuclust.backend.protocol import Array, Backend, Points

CROWDED = 4  # A bucket of this many times the mean size is searched for copies.


def copy_signatures(backend: Backend, points: Points, rows: Array | None = None) -> Array:
    """Numbers that copies of a row share, and other rows all but never: squared distances to a fixed random point."""
    n, d = points.shape if rows is None else (len(rows), points.shape[1])
    return points.squared_to(
        backend.asarray(np.random.default_rng(0).normal(size=(1, d))), backend.xp.zeros(n, "i"), rows
    )


def in_crowded_buckets(labels: np.ndarray, count: int) -> np.ndarray:
    return np.flatnonzero((np.bincount(labels, minlength=count) > CROWDED * len(labels) / count)[labels])


def surplus_copies(signatures: np.ndarray, kept: int) -> np.ndarray:
    """The places of all but the first `kept` copies of each row.

    No list has room for them, so they need be in no bucket. If they were, m copies would cost m^2 pairs.
    """
    order = np.argsort(signatures, kind="stable")
    return order[kept:][signatures[order[kept:]] == signatures[order[:-kept]]]
