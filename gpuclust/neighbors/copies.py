"""Finding exact copies of rows, so that they need not be compared with each other."""

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Backend, Points

CROWDED = 4  # A bucket of this many times the mean size is searched for copies.


def copy_signatures(backend: Backend, points: Points, typical: Array, rows: Array | None = None) -> Array:
    """Numbers that copies of a row share, and other rows all but never: squared distances to a random point.

    The point is as large as the `typical` vectors, so that rounding hides neither it nor the rows.
    """
    n, d = points.shape if rows is None else (len(rows), points.shape[1])
    point = np.random.default_rng(0).uniform(-1, 1, (1, d)) * np.median(np.abs(to_host(typical)).max(axis=1))
    return points.squared_to(backend.asarray(point), backend.xp.zeros(n, np.int32), rows)


def in_crowded_buckets(labels: np.ndarray, count: int) -> np.ndarray:
    return np.flatnonzero((np.bincount(labels, minlength=count) > CROWDED * len(labels) / count)[labels])


def surplus_copies(signatures: np.ndarray, kept: int) -> np.ndarray:
    """The places of all but the first `kept` copies of each row.

    No list has room for them, so they need be in no bucket. If they were, m copies would cost m^2 pairs.
    """
    order = np.argsort(signatures, kind="stable")
    return order[kept:][signatures[order[kept:]] == signatures[order[:-kept]]]
