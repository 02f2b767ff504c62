"""Sweeping a block of queries over screened tiles of the indexed rows: the search for many dimensions.

Every such search is this loop, over `rows`, a block of the queries' row numbers from `map_sweep`:

    pad.limits[r] = the measure beyond which rows[r] looks no further      # may change; negative to pass a tile
    for tile in pad.visits[: plan_tiles(sweep, rows, pad)]:                # the nearest first
        for hit in range(screen_tile(sweep, tile, 0, rows, pad)):          # the pairs that the screen lets through
            r, position = pad.slots[hit], pad.positions[hit]               # the row is sweep.order[position]
            if may_be_within(sweep, hit, pad.limits[r], pad):
                measure_hit(sweep, hit, rows, pad)
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from gpuclust.backend.cpu.float32_filter import Float32Filter, float32_bounds
from gpuclust.backend.cpu.int8_filter import Int8Filter, int8_bounds
from gpuclust.backend.cpu.pairs.tiles import TILE
from gpuclust.backend.cpu.tile import PANEL, TINY, Workspace, panel_at_most, workspace
from gpuclust.backend.pairs_protocol import Progress, quiet
from gpuclust.host.jit import kernel
from gpuclust.host.reduced_distance import inlined, measure, reduced_distance_tile
from gpuclust.host.rows import Rows, prefetch_row, read_row, squared_to_row
from gpuclust.host.simd import lowest_bit
from gpuclust.host.threads import map_rows

# Rows to a block. Bytes keep their bounds in the second-level cache; BLAS repacks the columns for each block.
BLOCK, BLAS_BLOCK = 96, 192
SORTED_VISITS = 24
FLOAT_CEILING = 1e37


class NoFilter(NamedTuple):
    """For metrics that have no cheaper bound: the measures themselves, rounded down to float32."""

    rows: Rows
    columns: Rows
    order: np.ndarray
    p: float


class Sweep(NamedTuple):
    screen: Any  # of the queries against the indexed rows by position
    guide: Any  # of the queries against the tiles' centres, if there are `radii`
    queries: Rows
    points: Rows
    order: np.ndarray  # see `Tiles`
    starts: np.ndarray
    radii: np.ndarray
    p: float
    unit: float  # A pair of measure m has a bound of at most (sqrt(m) * unit + margin)^2.
    margin: float
    two_sided: bool  # whether the screen's widths give upper bounds


class Pad(NamedTuple):
    """One thread's scratch memory."""

    limits: np.ndarray  # (block,)
    visits: np.ndarray  # (tiles,)
    slots: np.ndarray  # for each hit, the place of its query in the block
    positions: np.ndarray  # for each hit
    bounds: np.ndarray  # for each hit
    widths: np.ndarray  # (block,): what the screen's upper bounds add, for the current tile
    query: np.ndarray  # (d,) the row numbered loaded[0]
    column: np.ndarray  # (d,) scratch for an indexed row
    loaded: np.ndarray
    active: np.ndarray  # (2, block): the slots and the rows that see the current tile
    gaps: Workspace  # bounds[r, tile] is at most unit^2 times the measure from query r to any row of the tile
    nearness: np.ndarray  # (tiles,)
    work: Workspace
    direct: tuple[np.ndarray, np.ndarray, np.ndarray]


def new_pad(sweep: Sweep, block: int) -> Pad:
    d, tiles, most = sweep.points.width, len(sweep.starts) - 1, block * TILE + 2
    work = workspace(block, TILE + PANEL, d)
    used = isinstance(sweep.screen, NoFilter)
    return Pad(
        np.empty(block),
        np.arange(tiles),
        np.empty(most, np.int32),
        np.zeros(most, np.int64),
        np.empty(most, np.float32),
        np.empty(block),
        np.empty(d),
        np.empty(d),
        np.full(1, -1),
        np.empty((2, block), np.int64),
        workspace(block, len(sweep.radii), d),
        np.empty(tiles, np.float32),
        work,
        (np.empty((block * used, d)), np.zeros((d * used, PANEL)), np.empty((block * used, work.bounds.shape[1]))),
    )


def map_sweep(search: Callable[[int, int, Pad], Any], sweep: Sweep, count: int, progress: Progress = quiet) -> None:
    """search(start, stop, pad) for blocks of `count` queries, on all threads. The blocks are always the same."""
    block = BLAS_BLOCK if isinstance(sweep.screen, Float32Filter) else BLOCK
    spare_pads: list[Pad] = []

    def task(start: int, stop: int) -> None:
        try:
            pad = spare_pads.pop()
        except IndexError:
            pad = new_pad(sweep, min(block, count))
        for first in range(start, stop, block):
            search(first, min(first + block, stop), pad)
        spare_pads.append(pad)
        progress((stop - start) / count)

    map_rows(task, count, len(sweep.order) * (sweep.points.width / 30 + 1), align=block)


def _bounds(screen: Any, rows: np.ndarray, first: int, last: int, work: Workspace, direct: Any) -> None:
    """`lower_bounds` for any of the three screens, in compiled code."""


@overload(_bounds, inline="always", jit_options={"_nrt": False}, strict=False)
def _choose_bounds(screen: Any, rows: Any, first: Any, last: Any, work: Any, direct: Any) -> Any:
    if screen.instance_class is NoFilter:
        return lambda screen, rows, first, last, work, direct: _direct_bounds(screen, rows, first, last, work, direct)
    chosen = int8_bounds if screen.instance_class is Int8Filter else float32_bounds
    return lambda screen, rows, first, last, work, direct: chosen(screen, rows, first, last, work)


@kernel(allocates=False)
def _direct_bounds(screen: NoFilter, rows: np.ndarray, first: int, last: int, work: Workspace, direct: Any) -> None:
    block, across, reduced = direct
    for r in range(len(rows)):
        read_row(screen.rows, rows[r], block[r])
    reduced_distance_tile(
        screen.p, block[: len(rows)], screen.columns, screen.order[first:last], work.row, across, reduced
    )
    for r in range(len(rows)):
        for c in range(last - first):
            work.bounds[r, c] = min(reduced[r, c] * (1 - 2.0**-22), FLOAT_CEILING) - TINY


@kernel(allocates=False)
def plan_tiles(sweep: Sweep, rows: np.ndarray, pad: Pad) -> int:
    """Find how far the block is from each tile, and order `pad.visits`. Returns the number of tiles."""
    count, visits, nearness = len(sweep.radii), pad.visits, pad.nearness
    if count:
        _bounds(sweep.guide, rows, 0, count, pad.gaps, pad.direct)
    for tile in range(count):
        visits[tile], nearness[tile] = tile, np.inf
    for r in range(len(rows)):
        line = pad.gaps.bounds[r]
        for tile in range(count):
            nearness[tile] = min(nearness[tile], line[tile])
            gap = np.sqrt(max(line[tile], np.float32(0))) * (1 - 2.0**-20) - sweep.margin
            gap = max(gap - sweep.radii[tile] * sweep.unit, 0.0)
            line[tile] = gap * gap * (1 - 2.0**-20) - TINY
    for done in range(min(count, SORTED_VISITS)):
        best = done
        for other in range(done + 1, count):
            best = other if nearness[other] < nearness[best] else best
        visits[done], visits[best] = visits[best], visits[done]
        nearness[done], nearness[best] = nearness[best], nearness[done]
    return len(visits)


@inlined
def reach(sweep: Sweep, limit: float) -> float:
    """No pair within `limit` has a bound above this."""
    if sweep.margin and limit >= 0:
        return (np.sqrt(limit) * sweep.unit + sweep.margin) ** 2 * (1 + 1e-9)
    return limit * sweep.unit * sweep.unit if limit >= 0 else -np.inf


@kernel(allocates=False)
def screen_tile(sweep: Sweep, tile: int, lowest: int, rows: np.ndarray, pad: Pad) -> int:
    """List the pairs that may be within their query's limit, among the tile's positions from `lowest` on."""
    start, stop, count, hits = max(sweep.starts[tile], lowest), sweep.starts[tile + 1], 0, 0
    for r in range(len(rows) if start < stop else 0):
        limit = pad.limits[r]
        if limit >= 0 and (not len(sweep.radii) or pad.gaps.bounds[r, tile] <= limit * sweep.unit * sweep.unit):
            pad.active[0, count], pad.active[1, count] = r, rows[r]
            count += 1
    first = start - start % PANEL
    if count:
        _bounds(sweep.screen, pad.active[1, :count], first, stop, pad.work, pad.direct)
    for a in range(count):
        r, line = pad.active[0, a], pad.work.bounds[a]
        pad.widths[r], greatest = pad.work.widths[a] if sweep.two_sided else np.inf, reach(sweep, pad.limits[r])
        for panel in range(0, stop - first, PANEL):
            doubtful = panel_at_most(line, panel, greatest)
            while doubtful:
                c = panel + lowest_bit(doubtful)
                doubtful &= doubtful - 1
                if start <= first + c < stop:
                    pad.slots[hits], pad.positions[hits], pad.bounds[hits] = r, first + c, line[c]
                    hits += 1
    return hits


@inlined
def may_be_within(sweep: Sweep, hit: int, limit: float, pad: Pad) -> bool:
    return pad.bounds[hit] <= reach(sweep, limit)


@kernel(allocates=False)
def _measure_rows(queries: Rows, row: int, points: Rows, other: int, p: float, vectors: Any) -> float:
    query, column, loaded = vectors
    if loaded[0] != row:
        read_row(queries, row, query)
        loaded[0] = row
    if p == 2:
        return squared_to_row(points, other, query)
    read_row(points, other, column)
    return measure(p, query, column)


@inlined
def measure_hit(sweep: Sweep, hit: int, rows: np.ndarray, pad: Pad) -> float:
    prefetch_row(sweep.points, sweep.order[pad.positions[hit + 1]])
    other, vectors = sweep.order[pad.positions[hit]], (pad.query, pad.column, pad.loaded)
    return _measure_rows(sweep.queries, rows[pad.slots[hit]], sweep.points, other, sweep.p, vectors)


@inlined
def is_within(sweep: Sweep, hit: int, limit: float, rows: np.ndarray, pad: Pad) -> bool:
    """Whether the pair's measure is at most `limit`. It is measured only if the upper bound does not tell."""
    if pad.bounds[hit] + pad.widths[pad.slots[hit]] < limit * sweep.unit * sweep.unit:
        return True
    return measure_hit(sweep, hit, rows, pad) <= limit
