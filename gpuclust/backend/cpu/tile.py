"""What the int8 and float32 filters share: their scratch memory, and scans along a row of bounds."""

from typing import NamedTuple

import numpy as np

from gpuclust.host.jit import kernel
from gpuclust.host.memory import aligned_zeros, scratch_row
from gpuclust.host.scaling import LONGEST_SQUARE, OVERFLOW, TINY
from gpuclust.host.simd import (
    PANEL,
    lane,
    lane_min,
    lanes_at_most,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat,
    where_less,
)

# The rows of a register tile, which has PANEL columns.
ROWS = 6
# The squared length of a column that only pads a panel, so that it is never the nearest.
PADDING = 3e38


class Workspace(NamedTuple):
    """One thread's scratch memory for a filter."""

    bounds: np.ndarray  # (rows, columns) float32: lower bounds on scaled squared distances
    widths: np.ndarray  # (rows,): bounds[r, j] + widths[r] is an upper bound
    row: np.ndarray  # (d,) float64, free for the caller between calls of the filter
    floats: np.ndarray
    addresses: np.ndarray


def workspace(rows: int, columns: int, n_features: int) -> Workspace:
    """Scratch memory for tiles of up to `rows` x `columns`."""
    rows = -(-rows // ROWS) * ROWS
    # An odd number of cache lines to a row spreads a tile's rows over the cache's sets.
    bounds = aligned_zeros(np.float32, rows, PANEL * (-(-columns // PANEL) | 1))
    floats = np.empty(rows * (n_features + 4), np.float32)
    return Workspace(bounds, np.empty(rows), scratch_row(n_features), floats, np.empty(rows, np.int64))


@kernel(allocates=False, inline="always")
def penalised(square: float, penalty: float, slack: float) -> float:
    """A column's lowered square with a penalty, which counts as the square of one more coordinate, zero in all rows."""
    return square + penalty * (1 - slack) if penalty < LONGEST_SQUARE else OVERFLOW


@kernel(allocates=False, forceinline=True)
def rounded_down(value: float) -> float:
    """A number that is finite and at most `value`, which is not negative, even after rounding to float32."""
    return min(value * (1 - 2.0**-22), 1e37) - TINY


@kernel(allocates=False)
def top_two(line: np.ndarray, count: int) -> tuple[int, float, float]:
    """The place of a least of the first `count` bounds (whole panels are read), that bound, and the next."""
    least = second = least_odd = splat(np.float32(np.inf))
    second_odd, place, place_odd = second, splat(np.float32(0)), splat(np.float32(0))
    panel, one = place, splat(np.float32(1))
    for j in range(0, count, PANEL):
        values, values_odd = load(line, j), load(line, j + 8)
        place = where_less(values, least, panel, place)
        place_odd = where_less(values_odd, least_odd, panel, place_odd)
        second, least = minimum(second, maximum(least, values)), minimum(least, values)
        second_odd = minimum(second_odd, maximum(least_odd, values_odd))
        least_odd, panel = minimum(least_odd, values_odd), panel + one
    # Places now count vectors of 8 rather than panels.
    place = where_less(least_odd, least, place_odd + place_odd + one, place + place)
    second = minimum(minimum(second, second_odd), maximum(least, least_odd))
    least = minimum(least, least_odd)
    best = lane_min(least)
    winners = lanes_at_most(least, splat(best))
    others = lane_min(where_less(splat(best), least, least, second))
    winner = lowest_bit(winners)
    return 8 * int(lane(place, winner)) + winner, best, best if winners & (winners - 1) else others


@kernel(allocates=False, inline="always")
def panel_at_most(line: np.ndarray, first: int, limit: float) -> int:
    """An integer whose bit b says whether line[first + b] <= limit, for one panel. `limit` is rounded up."""
    limits = splat(np.float32(limit + abs(limit) * 2.0**-22))
    return lanes_at_most(load(line, first), limits) | lanes_at_most(load(line, first + 8), limits) << 8
