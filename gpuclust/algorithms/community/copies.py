"""Finding rows that are copies of one another."""

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Backend, Points
from gpuclust.structures.dendrogram import number_by_first_row


def find_copies(points: Points, backend: Backend) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each group of copies, ascending, and each row's group.

    A row's key is its float64 distances to two random places among the rows. Copies share it, and other rows do
    only if they differ by about 1e-15 of the data's extent, where float32 could not tell them apart either.
    """
    n, random = points.shape[0], np.random.default_rng(0)
    some = to_host(points.take(backend.asarray(random.integers(n, size=64))))
    extent = np.ptp(some, axis=0).max() or np.abs(some).max() or 1.0
    places = backend.asarray(some.mean(axis=0) + extent * random.standard_normal((2, points.shape[1])) / 8)
    first, second = (to_host(points.squared_to(places, backend.xp.full(n, which, np.int32))) for which in (0, 1))
    ranks = [np.unique(key, return_inverse=True)[1] for key in (first, second)]
    groups = number_by_first_row(np.unique(ranks[0] * n + ranks[1], return_inverse=True)[1])
    return np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1)), groups
