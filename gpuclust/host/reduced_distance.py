"""The reduced distances of backend/metric.py in compiled code. A kernel knows a metric by its power `p` alone."""

from typing import Any

import numpy as np
from numba.extending import intrinsic

from gpuclust.host.jit import kernel
from gpuclust.host.rows import Rows, read_row, squared_distance
from gpuclust.host.simd import PANEL, absolute, emit_lanewise, lane, lane_max, lane_sum, load, maximum, splat, store

# For small helpers in hot loops: LLVM inlines them, which compiles faster than having Numba do it.
inlined = kernel(allocates=False, forceinline=True)


@intrinsic
def _power(_typing: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda _c, builder, _s, args: emit_lanewise(builder, "pow", *args)


@inlined
def add_gap(p: float, total: Any, gap: Any) -> Any:
    """Take one more dimension's differences into a vector of reduced distances.

    The product is not fused with the sum, so that ties on a decimal grid fall as they do in SciPy and scikit-learn.
    """
    if p == 2:
        return total + gap * gap
    gap = absolute(gap)
    if p == 1:
        return total + gap
    if p == np.inf:
        return maximum(total, gap)
    if p == 3 or p == 4:
        return total + gap * gap * (gap if p == 3 else gap * gap)
    return total + _power(gap, splat(p))


@kernel(allocates=False)
def reduced_distance(p: float, a: np.ndarray, b: np.ndarray) -> float:
    """The reduced distance between two float64 vectors."""
    if p == 2:
        return squared_distance(a, b)
    whole, totals = len(b) // 4 * 4, splat(0.0)
    for u in range(0, whole, 4):
        totals = add_gap(p, totals, load(a, u) - load(b, u))
    totals = splat(lane_max(totals) if p == np.inf else lane_sum(totals))
    for u in range(whole, len(b)):
        totals = add_gap(p, totals, splat(a[u] - b[u]))
    return lane(totals, 0)


@kernel(allocates=False)
def haversine(a: np.ndarray, b: np.ndarray) -> float:
    """The reduced haversine distance between two (latitude, longitude) pairs."""
    north, east = np.sin((a[0] - b[0]) / 2), np.sin((a[1] - b[1]) / 2)
    return min(4 * (north * north + abs(np.cos(a[0]) * np.cos(b[0])) * (east * east)), 4.0)


def on_sphere(angles: np.ndarray) -> np.ndarray:
    """(n, 3) unit vectors for (n, 2) latitudes and longitudes. Their chords err by under 1e-14."""
    (north, east), ring = angles.T, np.cos(angles[:, 0])
    return np.column_stack([ring * np.cos(east), ring * np.sin(east), np.sin(north)])


@inlined
def _fill_panel(p: float, left: np.ndarray, across: np.ndarray, out: np.ndarray, first: int) -> None:
    for r in range(len(left)):
        a = b = c = e = splat(0.0)
        for u in range(left.shape[1]):
            x = splat(left[r, u])
            a, b = add_gap(p, a, load(across, PANEL * u) - x), add_gap(p, b, load(across, PANEL * u + 4) - x)
            c, e = add_gap(p, c, load(across, PANEL * u + 8) - x), add_gap(p, e, load(across, PANEL * u + 12) - x)
        place = r * out.shape[1] + first
        store(out, place, a)
        store(out, place + 4, b)
        store(out, place + 8, c)
        store(out, place + 12, e)


@kernel(allocates=False)
def reduced_distance_tile(
    p: float, left: np.ndarray, right: Rows, columns: np.ndarray, row: np.ndarray, across: np.ndarray, out: np.ndarray
) -> None:
    """out[r, c] = the reduced distance from left[r] to right's row columns[c], filled to a whole panel.

    `row` is (d,) and `across` (d, PANEL) float64 scratch.
    """
    for first in range(0, len(columns), PANEL):
        for c in range(min(PANEL, len(columns) - first)):
            read_row(right, columns[first + c], row)
            for u in range(len(row)):
                across[u, c] = row[u]
        # With a constant power, the branches of `add_gap` leave the loop.
        if p == 2:
            _fill_panel(2.0, left, across, out, first)
        elif p == 1:
            _fill_panel(1.0, left, across, out, first)
        else:
            _fill_panel(p, left, across, out, first)
