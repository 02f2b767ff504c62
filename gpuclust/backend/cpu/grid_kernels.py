"""The loops of DBSCAN on a grid. backend/grid.py has the method.

A kernel visits cells in the order of their keys. For each run of keys within reach it keeps two cursors into a list of
cells, which only move forward, so finding a cell's neighbours takes constant time on average.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.grid import MAX_SCANS
from gpuclust.host.jit import kernel
from gpuclust.host.reduced_distance import add_gap, haversine, inlined
from gpuclust.host.simd import lanes_at_most, load, lowest_bit, splat
from gpuclust.host.union_find import find, unite

WIDTH = 8  # rows that are compared at once
LOOKAHEAD = 4  # keys that a cursor compares at once
MAX_WIDE_CELLS = 24
NO_ROOT = np.iinfo(np.int64).max
BITS_SET = np.array([mask.bit_count() for mask in range(1 << WIDTH)], np.uint8)


class SortedRows(NamedTuple):
    coordinates: np.ndarray  # (axes, n + WIDTH)
    order: np.ndarray  # the number of each row
    weights: np.ndarray  # empty for ones
    angles: np.ndarray  # by row number; empty unless the metric is haversine
    core: np.ndarray
    # Squared distances between coordinates decide a pair unless they are between `inner` and `outer`.
    inner: float
    limit: float
    outer: float


class CellList(NamedTuple):
    keys: np.ndarray  # followed by LOOKAHEAD that are above all
    starts: np.ndarray
    stops: np.ndarray


class Reach(NamedTuple):
    """The runs of keys around a cell's, the one with that key first.

    With three axes there are 25, of which most are empty in sparse data. So they come after 5 `wide` runs, each of
    which covers a plane's 5 and all keys between, and which serve instead where they hold few cells.
    """

    bounds: np.ndarray  # for each run, the offsets of its first key and of the key after its last
    cursors: np.ndarray  # the places of those keys in a list of cells
    wide: int


@kernel
def extremes(coordinates: np.ndarray) -> np.ndarray:
    found = np.empty((2, coordinates.shape[1]))
    for u in range(coordinates.shape[1]):
        low = high = coordinates[0, u]
        for i in range(len(coordinates)):
            low, high = min(low, coordinates[i, u]), max(high, coordinates[i, u])
        found[0, u], found[1, u] = low, high
    return found


@kernel(allocates=False)
def make_keys(
    given: np.ndarray,
    low: np.ndarray,
    scale: float,
    strides: np.ndarray,
    row_bits: int,
    start: int,
    stop: int,
    keys: np.ndarray,
) -> None:
    for i in range(start, stop):
        key = 0
        for u in range(len(low)):
            key += np.int64((given[np.uint64(i), u] - low[u]) * scale) * strides[u]
        keys[np.uint64(i)] = key << row_bits | i if row_bits else key


@kernel(allocates=False)
def gather(
    given: np.ndarray, row_bits: int, start: int, stop: int, keys: np.ndarray, order: np.ndarray, out: np.ndarray
) -> None:
    """Move the row numbers, if they are in the keys, to `order`. Then copy the coordinates in that order."""
    for i in range(np.uint64(start), np.uint64(stop)):
        if row_bits:
            order[i] = keys[i] & (1 << row_bits) - 1
            keys[i] >>= row_bits
        for u in range(len(out)):
            out[u, i] = given[np.uint64(order[i]), u]


@inlined
def _advance(keys: np.ndarray, cursor: int, target: int) -> int:
    """The first place from `cursor` whose key is not below `target`. Counting spares the branches of a plain loop."""
    while True:
        passed = 0
        for ahead in range(LOOKAHEAD):
            passed += keys[np.uint64(cursor + ahead)] < target
        cursor += passed
        if passed < LOOKAHEAD:
            return cursor


@inlined
def _move(cells: CellList, key: int, bounds: np.ndarray, cursors: np.ndarray) -> int:
    """Move each pair of cursors to the cells of its run around `key`. Returns how many cells there are in all."""
    count = 0
    for run in range(len(bounds)):
        first = _advance(cells.keys, cursors[run, 0], key + bounds[run, 0])
        end = _advance(cells.keys, cursors[run, 1], key + bounds[run, 1])
        cursors[run, 0], cursors[run, 1] = first, end
        count += end - first
    return count


@inlined
def _seek(cells: CellList, key: int, reach: Reach) -> slice:
    """Which of the cursors now enclose all `cells` within reach of the cell `key`: none, if there is no such cell."""
    bounds, cursors, wide = reach
    if wide:
        count = _move(cells, key, bounds[:wide], cursors[:wide])
        if count <= MAX_WIDE_CELLS:
            return slice(0, wide if count else 0)
    count = _move(cells, key, bounds[wide:], cursors[wide:])
    return slice(wide, len(cursors) if count else wide)


@inlined
def _hits(rows: SortedRows, i: int, first: int, stop: int) -> int:
    """The mask of the WIDTH rows from `first`, and before `stop`, that are within the limit of row i."""
    axes, stride = rows.coordinates.shape
    a = b = splat(0.0)
    for u in range(axes):
        x, place = splat(rows.coordinates[u, np.uint64(i)]), u * stride + first
        a = add_gap(2.0, a, load(rows.coordinates, place) - x)
        b = add_gap(2.0, b, load(rows.coordinates, place + 4) - x)
    outer = splat(rows.outer)
    hits = (lanes_at_most(a, outer) | lanes_at_most(b, outer) << 4) & (1 << min(stop - first, WIDTH)) - 1
    if len(rows.angles):
        inner = splat(rows.inner)
        unsure = hits & ~(lanes_at_most(a, inner) | lanes_at_most(b, inner) << 4)
        while unsure:
            bit = lowest_bit(unsure)
            unsure &= unsure - 1
            if haversine(rows.angles[rows.order[i]], rows.angles[rows.order[first + bit]]) > rows.limit:
                hits ^= 1 << bit
    return hits


@inlined
def _is_core(rows: SortedRows, i: int, starts: np.ndarray, cursors: np.ndarray, least: float) -> bool:
    mass = 0.0
    for run in range(len(cursors)):
        stop = starts[np.uint64(cursors[run, 1])]
        for first in range(starts[np.uint64(cursors[run, 0])], stop, WIDTH):
            hits = _hits(rows, i, first, stop)
            if len(rows.weights):
                while hits:
                    mass += rows.weights[first + lowest_bit(hits)]
                    hits &= hits - 1
            else:
                mass += BITS_SET[np.uint64(hits)]
            if mass >= least:
                return True
    return False


@inlined
def _reaches_core(rows: SortedRows, i: int, start: int, stop: int) -> bool:
    for first in range(start, stop, WIDTH):
        hits = _hits(rows, i, first, stop)
        while hits:
            if rows.core[np.uint64(first + lowest_bit(hits))]:
                return True
            hits &= hits - 1
    return False


@kernel(allocates=False)
def find_core(
    rows: SortedRows,
    cells: CellList,
    start: int,
    stop: int,
    others: CellList,
    reach: Reach,
    dense: np.ndarray,
    least: float,
    lowest: np.ndarray,
) -> None:
    """Fill `rows.core`, and `lowest` with the number of each cell's lowest core row, or NO_ROOT."""
    for c in range(np.uint64(start), np.uint64(stop)):
        lowest[c] = NO_ROOT
        cursors = reach.cursors
        if not dense[c]:
            cursors = reach.cursors[_seek(others, cells.keys[c], reach)]
            candidates = 0
            for run in range(len(cursors)):
                candidates += others.starts[np.uint64(cursors[run, 1])] - others.starts[np.uint64(cursors[run, 0])]
            if candidates < least and not len(rows.weights):
                continue
        for i in range(cells.starts[c], cells.stops[c]):
            if dense[c] or _is_core(rows, i, others.starts, cursors, least):
                rows.core[np.uint64(i)] = True
                lowest[c] = min(lowest[c], rows.order[np.uint64(i)])


@inlined
def _fill_box(rows: SortedRows, start: int, stop: int, box: np.ndarray) -> None:
    for u in range(len(rows.coordinates)):
        low, high = np.inf, -np.inf
        for i in range(np.uint64(start), np.uint64(stop)):
            low, high = min(low, rows.coordinates[u, i]), max(high, rows.coordinates[u, i])
        box[0, u], box[1, u] = low, high


@inlined
def _touches(rows: SortedRows, i: int, box: np.ndarray) -> bool:
    """The operations are those of `_hits`, and rounding is monotonic, so the bound holds as computed."""
    total = 0.0
    for u in range(len(rows.coordinates)):
        x = rows.coordinates[u, np.uint64(i)]
        gap = max(box[0, u] - x, x - box[1, u], 0.0)
        total += gap * gap
    return total <= rows.outer


@kernel(allocates=False)
def unite_cells(
    rows: SortedRows,
    cells: CellList,
    start: int,
    stop: int,
    others: CellList,
    reach: Reach,
    parents: np.ndarray,
    box: np.ndarray,
) -> bool:
    """Unite each cell with those in its runs, the nearest first. Returns whether every pair was decided."""
    decided = True
    for c in range(start, stop):
        cursors = reach.cursors[_seek(others, cells.keys[c], reach)]
        if not len(cursors):
            continue
        first, end = cells.starts[c], cells.stops[c]
        _fill_box(rows, first, end, box)
        for run in range(len(cursors)):
            for other in range(cursors[run, 1] - 1, cursors[run, 0] - 1, -1):
                if find(parents, c) == find(parents, other):
                    continue
                allowance = MAX_SCANS * (end - first + others.stops[other] - others.starts[other])
                for i in range(others.starts[other], others.stops[other]):
                    if not (rows.core[np.uint64(i)] and _touches(rows, i, box)):
                        continue
                    if _reaches_core(rows, i, first, end):
                        unite(parents, c, other)
                        break
                    allowance -= end - first
                    if allowance < 0:
                        decided = False
                        break
    return decided


@kernel(allocates=False)
def label_rows(
    rows: SortedRows,
    cells: CellList,
    start: int,
    stop: int,
    core_cells: CellList,
    reach: Reach,
    cell_roots: np.ndarray,
    roots: np.ndarray,
    core: np.ndarray,
) -> None:
    """Fill `roots` and `core`, by row number, for all but noise."""
    for c in range(np.uint64(start), np.uint64(stop)):
        cursors = reach.cursors[_seek(core_cells, cells.keys[c], reach)]
        if not len(cursors):
            continue
        own = _advance(core_cells.keys, cursors[0, 0], cells.keys[c])
        own_root = cell_roots[own] if core_cells.keys[own] == cells.keys[c] else NO_ROOT
        for i in range(cells.starts[c], cells.stops[c]):
            row, root = np.uint64(rows.order[np.uint64(i)]), own_root
            if rows.core[np.uint64(i)]:
                core[row] = True
            else:
                for run in range(len(cursors)):
                    for other in range(np.uint64(cursors[run, 0]), np.uint64(cursors[run, 1])):
                        first, end = core_cells.starts[other], core_cells.stops[other]
                        if cell_roots[other] < root and _reaches_core(rows, i, first, end):
                            root = cell_roots[other]
            roots[row] = -1 if root == NO_ROOT else root
