"""Adding one cluster's quantized rows to its two sub-clusters, in float32 for as long as that loses nothing.

A decoded row is origin + factor * code. The codes of up to MAX_ROWS rows are summed in float32, with their weights
times their factors divided by the greatest of those. That errs by under 2^-16 of the largest term, far less than
the codes themselves. The sum is then decoded once, in float64.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.host.jit import REORDER, kernel
from gpuclust.host.memory import aligned_zeros
from gpuclust.host.rows import CODE_ZERO
from gpuclust.host.simd import prefetch

# Fewer rows do not repay the work that is done once for all of them.
MIN_ROWS, MAX_ROWS = 4, 256
PREFETCH_ROWS = 4


class Codes(NamedTuple):
    codes: np.ndarray  # (n, padded width) uint8, or no rows if the points are not quantized
    factors: np.ndarray
    origin: np.ndarray


NO_CODES = Codes(np.empty((0, 0), np.uint8), np.empty(0), np.empty(0))


def scratch(n_features: int) -> np.ndarray:
    """Room for the sums of the two sides, a plane's normal, and a row."""
    return aligned_zeros(np.float32, 4, -(-n_features // 16) * 16)


@kernel(allocates=False, no_cpython_wrapper=True, fastmath=REORDER)
def sum_sides(
    points: Codes,
    rows: np.ndarray,
    weights: np.ndarray,
    members: np.ndarray,
    count: int,
    plane: tuple[np.ndarray, float],
    work: np.ndarray,
) -> tuple[float, float, float]:
    """Sum the first `count` members' codes into work[0] or, if they are above the plane, work[1].

    Returns the unit of those sums, and the two masses. Later members are only prefetched.
    """
    (codes, factors, origin), (normal, offset), d = points, plane, len(points.origin)
    direction, values = work[2], work[3]
    square = at_origin = 0.0
    for u in range(d):
        square += normal[u] * normal[u]
        at_origin += normal[u] * origin[u]
    inverse = 1 / np.sqrt(square) if square > 0 else 0.0
    for u in range(d):
        direction[u] = normal[u] * inverse
        work[0, u] = work[1, u] = 0
    threshold, unit, low, high = (offset - at_origin) * inverse, 0.0, 0.0, 0.0
    for place in range(count):
        unit = max(unit, weights[members[place]] * factors[rows[members[place]]])
    for place in range(count):
        ahead = rows[members[min(place + PREFETCH_ROWS, len(members) - 1)]]
        prefetch(np.int64(codes.ctypes.data) + ahead * codes.shape[1], codes.shape[1])
        row, weight = rows[members[place]], weights[members[place]]
        line, height = codes[row], np.float32(0)
        for u in range(d):
            values[u] = np.float32(np.int32(np.int32(line[u]) - CODE_ZERO))
            height += values[u] * direction[u]
        above = height * factors[row] > threshold
        low, high = low + weight * (not above), high + weight * above
        sums, multiple = work[np.int64(above)], np.float32(weight * factors[row] / unit if unit > 0 else 0.0)
        for u in range(d):
            sums[u] += multiple * values[u]
    return unit, low, high


@kernel(allocates=False, no_cpython_wrapper=True)
def add_decoded(total: np.ndarray, sums: np.ndarray, unit: float, mass: float, origin: np.ndarray) -> None:
    for u in range(len(total)):
        total[u] += unit * sums[u] + mass * origin[u]
