"""Large groups of near-duplicates, found from a sample.

A low-precision filter cannot tell such rows apart, and leaves all their pairs to float64. Taken alone, a group gets
a centre and a scale of its own, under which the filter works again.
"""

from collections.abc import Iterator

import numpy as np

from gpuclust.host.jit import kernel
from gpuclust.host.rows import squared_distance
from gpuclust.host.threads import map_rows, single_threaded_blas

SAMPLE = 384
# Smaller groups cost less to refine than to set apart.
MIN_GROUP = 128
# A group's radius is at most this fraction of the root mean square distance between rows.
MAX_RADIUS = 0.15


def tight_groups(rows: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Disjoint groups of the float64 rows, each with a floor under the distance from its convex hull to other rows."""
    n, d = rows.shape
    if n <= 2 * MIN_GROUP:
        return
    sampled = np.random.default_rng(0).choice(n, min(n, SAMPLE), replace=False)
    squared = _rough_squared_distances(rows[sampled])
    radius = MAX_RADIUS * np.sqrt(max(squared.mean(), 0))
    close = squared < radius**2
    # Half the expected count, so that chance hides few groups.
    promising = close.sum(axis=1) >= max(3, MIN_GROUP * len(sampled) / n / 2)
    distances, taken = np.empty(n), np.zeros(n, bool)
    while promising.any():
        place = promising.argmax()
        pivot = rows[sampled[place]]
        map_rows(lambda start, stop, pivot=pivot: _distances_to(pivot, rows[start:stop], distances[start:stop]), n, d)  # type: ignore[misc]
        promising &= ~close[place]
        promising[place] = False
        # The group is a ball about the pivot, which ends at the widest gap between distances.
        ordered = np.sort(distances)
        gaps = np.diff(ordered[MIN_GROUP - 1 : np.searchsorted(ordered, radius) + 1])
        if not len(gaps):
            continue
        extent = ordered[MIN_GROUP - 1 + gaps.argmax()]
        group = np.flatnonzero(distances <= extent)
        if gaps.max() > 2 * extent and not taken[group].any():
            taken[group] = True
            yield group, float(gaps.max())


def _rough_squared_distances(sample: np.ndarray) -> np.ndarray:
    sample = sample - sample.mean(axis=0)
    with single_threaded_blas():
        products = sample @ sample.T
    return products.diagonal()[:, None] + products.diagonal() - 2 * products


@kernel(allocates=False)
def _distances_to(pivot: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(rows)):
        out[i] = np.sqrt(squared_distance(pivot, rows[i]))
