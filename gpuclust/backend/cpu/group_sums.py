"""`GroupSumPrimitives` on the CPU. Each distance goes from the registers straight into its two sums.

Squares come from |a|^2 + |b|^2 - 2 a.b. Where that cancels, they come from direct differences, which cost half as
much again. Columns are centred only where that rounds nothing, so both forms run in the rows' own precision.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.arrays import exact_offset
from gpuclust.backend.cpu.points import CpuPoints
from gpuclust.backend.cpu.real_tiles import (
    PANEL_BYTES,
    PRODUCT_LINES,
    difference_tile,
    lanes_of,
    panel_of,
    product_tile,
    square_root,
)
from gpuclust.backend.cpu.tuning import MAX_DIRECT_SUM_FEATURES
from gpuclust.backend.group_sums import Groups, TileSums
from gpuclust.host.jit import kernel
from gpuclust.host.memory import aligned_zeros, scratch_row
from gpuclust.host.rows import Rows, dot, read_row
from gpuclust.host.simd import lanes_at_most, load, splat, store
from gpuclust.host.threads import MIN_TASK, map_blocks, map_rows

# A strip of rows stays in the second-level cache while the panels of columns pass through the first.
# Its rows are also a whole number of panels.
STRIP_ROWS, MAX_STRIP = 16 * PRODUCT_LINES, 64 * PRODUCT_LINES
TOLERANCES = {"float32": 2e-4, "float64": 1e-10}  # of a squared distance


class _Side(NamedTuple):
    values: np.ndarray  # (panels, d, rows in a panel)
    squares: np.ndarray  # each row's squared length
    slots: np.ndarray


def euclidean_sums(left: CpuPoints, rows: Groups, right: CpuPoints, columns: Groups, dtype: Any) -> TileSums:
    dtype, d, count = np.dtype(dtype), right.shape[1], len(columns.rows)
    # A power of two, which rounds nothing, keeps the squares within float32's range.
    scale, panel = right.scaling[1] if dtype == np.float32 else 1.0, PANEL_BYTES // dtype.itemsize
    panels = aligned_zeros(dtype, -(-count // panel), d, panel)
    slots = np.pad(columns.slots, (0, len(panels) * panel - count), constant_values=len(columns.groups))
    squares = np.zeros(len(slots), dtype)
    # The expansion errs by some roundings of the squared lengths: d at worst, and about sqrt(d) in practice.
    min_fraction = (
        2 * (math.sqrt(d) + 8) * float(np.finfo(dtype).eps) / TOLERANCES[dtype.name]
        if d > MAX_DIRECT_SUM_FEATURES
        else np.inf
    )

    triangular = left is right and rows is columns  # Each strip then starts at its own column.
    offset = _offset(left, right, dtype) if d > MAX_DIRECT_SUM_FEATURES else np.zeros(d)

    def pack(start: int, stop: int) -> None:
        into = panels[start // panel :], squares[start:]
        _transpose(right.rows, columns.rows[start:stop], offset, scale, scratch_row(d), *into)

    def add_strip(start: int, stop: int) -> np.ndarray:
        lines = np.zeros((-(-(stop - start) // PRODUCT_LINES), d, PRODUCT_LINES), dtype)
        own = _Side(lines, np.empty(stop - start, dtype), rows.slots[start:stop] - rows.slots[start])
        _transpose(left.rows, rows.rows[start:stop], offset, scale, scratch_row(d), lines, own.squares)
        down = np.zeros((own.slots[-1] + 1, len(slots)), dtype)
        scratch = np.empty((PRODUCT_LINES, panel), dtype), np.zeros((stop - start, panel), dtype)
        skipped = start if triangular else 0
        _add_distances(own, _Side(panels, squares, slots), skipped, min_fraction, *scratch, of_rows[start:stop], down)
        down[:, : stop if triangular else 0] = 0  # Pairs within the strip have been seen both ways.
        return down[:, :count]

    map_rows(pack, count, 3 * d + 10, align=panel)
    of_rows, of_columns = np.zeros((len(rows.rows), len(columns.groups) + 1)), np.zeros((len(rows.groups), count))
    cycles_per_row = count * (d + 10) / panel
    strip = min(STRIP_ROWS * (1 + int(2 * MIN_TASK / cycles_per_row / STRIP_ROWS)), MAX_STRIP)
    for first, down in zip(rows.slots[::strip], map_blocks(add_strip, len(rows.rows), strip), strict=True):
        of_columns[first : first + len(down)] += down
    if dtype == np.float32 and not (np.isfinite(of_columns).all() and np.isfinite(of_rows[:, :-1]).all()):
        return euclidean_sums(left, rows, right, columns, np.float64)
    if triangular:
        both = (of_rows[:, :-1] + of_columns.T) / scale
        return TileSums(both, both)
    return TileSums(of_rows[:, :-1] / scale, of_columns.T / scale)


def _offset(left: CpuPoints, right: CpuPoints, dtype: np.dtype[Any]) -> np.ndarray:
    (origin, scale), sides = right.scaling, (left.values, right.values)
    if np.linalg.norm(origin) * scale < 1:
        return np.zeros(len(origin))
    if all(values.dtype.kind in "iu" and values.itemsize <= 2 for values in sides):
        return np.round(origin)
    extremes = np.array([left.extremes, right.extremes], dtype)
    return exact_offset(extremes[:, 0].min(axis=0), extremes[:, 1].max(axis=0)).astype(np.float64)


@kernel(allocates=False)
def _transpose(
    points: Rows,
    chosen: np.ndarray,
    offset: np.ndarray,
    scale: float,
    row: np.ndarray,
    out: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Write (row - offset) * scale to `out`, which is (panels, d, rows in a panel), and the squared lengths."""
    for r in range(len(chosen)):
        read_row(points, chosen[r], row)
        columns, place = out[r // out.shape[2]], r % out.shape[2]
        for u in range(len(row)):
            row[u] -= offset[u]
            columns[u, place] = row[u] * scale
        squares[r] = dot(row, row) * scale * scale


@kernel(allocates=False)
def _add_distances(
    rows: _Side,
    columns: _Side,
    first_column: int,
    min_fraction: float,
    tile: np.ndarray,
    running: np.ndarray,
    across: np.ndarray,
    down: np.ndarray,
) -> None:
    """Add each distance to across[row, column's slot] and to down[row's slot, column].

    A panel turns to differences at its first square below `min_fraction` of the two squared lengths. A row's sums
    stay in the lanes of `running` for as long as whole panels belong to one group.
    """
    lanes, d, count, slots = lanes_of(tile), rows.values.shape[1], len(rows.slots), columns.slots
    panel, fraction = panel_of(tile), splat(tile.dtype.type(min_fraction))
    for first in range(first_column, len(slots), panel):
        cancels = np.int64(min_fraction > 1)
        for top in range(0, count, PRODUCT_LINES):
            walk, lines = (top * d, PRODUCT_LINES, first * d, panel, d), min(PRODUCT_LINES, count - top)
            if not cancels:
                product_tile(rows.values, columns.values, walk, tile)
                for line in range(lines):
                    for place in range(0, panel, lanes):
                        both = load(columns.squares, first + place) + splat(rows.squares[top + line])
                        products = load(tile, line * panel + place)
                        store(tile, line * panel + place, both - products - products)
                        cancels |= lanes_at_most(both - products - products, both * fraction)
            if cancels:
                difference_tile(rows.values, columns.values, walk, tile)
            for r in range(top, top + lines):
                for place in range(0, panel, lanes):
                    distances = square_root(load(tile, (r - top) * panel + place))
                    at = rows.slots[r] * len(slots) + first + place
                    store(down, at, load(down, at) + distances)
                    store(running, r * panel + place, load(running, r * panel + place) + distances)
        following = first + 2 * panel - 1
        if following >= len(slots) or slots[following] != slots[first]:
            for c in range(panel):
                sums = across[:, slots[first + c]]
                for r in range(count):
                    sums[r] += running[r, c]
                    running[r, c] = 0
