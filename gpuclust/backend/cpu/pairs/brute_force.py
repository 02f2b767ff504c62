"""Brute force, the traversal for many dimensions: blocks of queries against tiles of the indexed rows.

For a block, `plan_tiles` orders the tiles, the nearest first. For a tile, `filter_tile` lists the hits: the pairs
whose lower bound is within their query's limit. `refine_hit` gives a hit's reduced distance in float64.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from gpuclust.backend.cpu.filters import pair_width
from gpuclust.backend.cpu.float32_filter import Float32Filter, float32_bounds
from gpuclust.backend.cpu.int8_filter import Int8Filter, int8_bounds
from gpuclust.backend.cpu.pairs.tiles import TILE
from gpuclust.backend.cpu.tile import PANEL, Workspace, rounded_down, workspace
from gpuclust.backend.cpu.tuning import int8_block_rows, pair_cycles
from gpuclust.backend.pairs_protocol import Progress, quiet
from gpuclust.host.jit import kernel
from gpuclust.host.memory import scratch_row
from gpuclust.host.reduced_distance import inlined, reduced_distance, reduced_distance_tile
from gpuclust.host.rows import Rows, prefetch_row, read_row, squared_to_row
from gpuclust.host.scaling import TINY
from gpuclust.host.simd import I64, emit_splat, lowest_bit
from gpuclust.host.threads import map_rows

# Rows to a block. Their bounds stay in the second-level cache; BLAS repacks columns for each block.
BLOCK, BLAS_BLOCK = 96, 192
SORTED_VISITS = 24
RUN = 64  # bounds that are compared at once. Longer runs have fewer branches to mispredict.


class NoFilter(NamedTuple):
    """For metrics that have no cheaper bound: the reduced distances themselves, rounded down to float32."""

    rows: Rows
    columns: Rows
    order: np.ndarray
    p: float


KINDS = {Int8Filter: "int8", Float32Filter: "float32", NoFilter: "direct"}


class BruteForce(NamedTuple):
    prefilter: Any  # of the queries against the indexed rows by position
    tile_filter: Any  # of the queries against the tiles' centres, if there are `radii`
    queries: Rows
    points: Rows
    order: np.ndarray  # see `Tiles`
    starts: np.ndarray
    radii: np.ndarray
    p: float
    scale: float  # A pair at reduced distance m has a bound of at most (sqrt(m) * scale + margin)^2.
    margin: float
    two_sided: bool  # whether the filter's widths give upper bounds
    symmetric: bool = False  # whether top-k offers each pair to both its rows, and so skips no tile


class Scratch(NamedTuple):
    """One thread's scratch memory."""

    limits: np.ndarray  # (block,) the reduced distance beyond which each query does not look; negative to skip a tile
    cutoffs: np.ndarray  # float32, from the tile's first panel on: a bound up to which a column is a hit for any query
    visits: np.ndarray  # (tiles,)
    slots: np.ndarray  # for each hit, the place of its query in the block
    positions: np.ndarray  # for each hit
    bounds: np.ndarray  # for each hit
    widths: np.ndarray  # (block,): what the filter's upper bounds add, for the current tile
    query: np.ndarray  # (d,) the row numbered loaded[0]
    column: np.ndarray  # (d,) scratch for an indexed row
    loaded: np.ndarray
    active: np.ndarray  # (2, block): the slots and the rows that see the current tile
    gaps: Workspace  # bounds[r, tile] is at most scale^2 times the reduced distance from query r to any row there
    nearness: np.ndarray  # (tiles,)
    work: Workspace
    direct: tuple[np.ndarray, np.ndarray, np.ndarray]


def new_scratch(brute: BruteForce, block: int) -> Scratch:
    d, tiles, most = brute.points.width, len(brute.starts) - 1, block * TILE + 2
    work = workspace(block, TILE + RUN, d)
    used = isinstance(brute.prefilter, NoFilter)
    return Scratch(
        np.empty(block),
        np.full(TILE + RUN, -np.inf, np.float32),
        np.arange(tiles),
        np.empty(most, np.int32),
        np.zeros(most, np.int64),
        np.empty(most, np.float32),
        np.empty(block),
        scratch_row(d),
        scratch_row(d),
        np.full(1, -1),
        np.empty((2, block), np.int64),
        workspace(block, len(brute.radii), d),
        np.empty(tiles, np.float32),
        work,
        (np.empty((block * used, d)), np.zeros((d * used, PANEL)), np.empty((block * used, work.bounds.shape[1]))),
    )


def map_query_blocks(
    search: Callable[[int, int, Scratch], Any], brute: BruteForce, count: int, progress: Progress = quiet
) -> None:
    """search(start, stop, scratch) for blocks of `count` queries, on all threads. The blocks are always the same."""
    kind = KINDS[type(brute.prefilter)]
    block = {"float32": BLAS_BLOCK, "int8": int8_block_rows(brute.points.width)}.get(kind, BLOCK)
    spare: list[Scratch] = []

    def task(start: int, stop: int) -> None:
        try:
            scratch = spare.pop()
        except IndexError:
            scratch = new_scratch(brute, min(block, count))
        for first in range(start, stop, block):
            search(first, min(first + block, stop), scratch)
        spare.append(scratch)
        progress((stop - start) / count)

    map_rows(task, count, len(brute.order) * pair_cycles(kind, brute.points.width), align=block)


def _bounds(prefilter: Any, rows: np.ndarray, first: Any, last: int, work: Workspace, direct: Any) -> None:
    """`lower_bounds` for any of the three filters, in compiled code."""


@overload(_bounds, inline="always", jit_options={"_nrt": False}, strict=False)
def _choose_bounds(prefilter: Any, rows: Any, first: Any, last: Any, work: Any, direct: Any) -> Any:
    if prefilter.instance_class is NoFilter:
        return lambda prefilter, rows, first, last, work, direct: _direct_bounds(
            prefilter, rows, first, last, work, direct
        )
    chosen = int8_bounds if prefilter.instance_class is Int8Filter else float32_bounds
    return lambda prefilter, rows, first, last, work, direct: chosen(prefilter, rows, first, last, work)


@kernel(allocates=False)
def _direct_bounds(prefilter: NoFilter, rows: np.ndarray, first: int, last: int, work: Workspace, direct: Any) -> None:
    block, across, reduced = direct
    for r in range(len(rows)):
        read_row(prefilter.rows, rows[r], block[r])
    reduced_distance_tile(
        prefilter.p, block[: len(rows)], prefilter.columns, prefilter.order[first:last], work.row, across, reduced
    )
    for r in range(len(rows)):
        for c in range(last - first):
            work.bounds[r, c] = rounded_down(reduced[r, c])


@kernel(allocates=False)
def plan_tiles(brute: BruteForce, rows: np.ndarray, scratch: Scratch) -> int:
    """Find how far the block is from each tile, and order `scratch.visits`. Returns the number of tiles."""
    count, visits, nearness = len(brute.radii), scratch.visits, scratch.nearness
    if count:
        _bounds(brute.tile_filter, rows, np.int64(0), count, scratch.gaps, scratch.direct)
    for tile in range(count):
        visits[tile], nearness[tile] = tile, np.inf
    for r in range(len(rows)):
        line = scratch.gaps.bounds[r]
        for tile in range(count):
            nearness[tile] = min(nearness[tile], line[tile])
            gap = np.sqrt(max(line[tile], np.float32(0))) * (1 - 2.0**-20) - brute.margin
            gap = max(gap - brute.radii[tile] * brute.scale, 0.0)
            line[tile] = gap * gap * (1 - 2.0**-20) - TINY
    for done in range(min(count, SORTED_VISITS)):
        best = done
        for other in range(done + 1, count):
            best = other if nearness[other] < nearness[best] else best
        visits[done], visits[best] = visits[best], visits[done]
        nearness[done], nearness[best] = nearness[best], nearness[done]
    return len(visits)


@inlined
def pruning_radius(brute: BruteForce, limit: float) -> float:
    """No pair within `limit` has a bound above this."""
    if brute.margin and limit >= 0:
        return (np.sqrt(limit) * brute.scale + brute.margin) ** 2 * (1 + 1e-9)
    return limit * brute.scale * brute.scale if limit >= 0 else -np.inf


@intrinsic
def _run_at_most(_typing: Any, line: Any, cutoffs: Any, first: Any, limit: Any) -> Any:
    """An integer whose bit b says whether line[first + b] <= max(cutoffs[first + b], limit), for RUN columns."""

    def generate(context: Any, b: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.FloatType(), RUN)
        arrays = (context.make_array(signature.args[i])(context, b, args[i]).data for i in range(2))
        bounds, others = (b.load(b.bitcast(b.gep(data, [args[2]]), kind.as_pointer()), align=1) for data in arrays)
        own = emit_splat(b, args[3], RUN)
        return b.bitcast(b.fcmp_ordered("<=", bounds, b.select(b.fcmp_ordered(">", others, own), others, own)), I64)

    return types.int64(line, cutoffs, types.intp, types.float32), generate


@kernel(allocates=False)
def filter_tile(brute: BruteForce, tile: int, lowest: int, rows: np.ndarray, scratch: Scratch) -> int:
    """List the pairs that may be within their query's limit, among the tile's positions from `lowest` on."""
    start, stop, count, hits = max(brute.starts[tile], lowest), brute.starts[tile + 1], 0, 0
    if start >= stop:
        return 0
    prunes = len(brute.radii) > 0 and not brute.symmetric
    for r in range(len(rows)):
        limit = scratch.limits[r]
        if limit >= 0 and (not prunes or scratch.gaps.bounds[r, tile] <= limit * brute.scale * brute.scale):
            scratch.active[0, count], scratch.active[1, count] = r, rows[r]
            count += 1
    first = start - start % PANEL
    if count:
        _bounds(brute.prefilter, scratch.active[1, :count], first, stop, scratch.work, scratch.direct)
    for a in range(count):
        r, line = scratch.active[0, a], scratch.work.bounds[a]
        scratch.widths[r] = scratch.work.widths[a] if brute.two_sided else np.inf
        greatest = np.float32(pruning_radius(brute, scratch.limits[r]) * (1 + 2.0**-22))
        for run in range(0, stop - first, RUN):
            candidates = _run_at_most(line, scratch.cutoffs, run, greatest)
            candidates &= -1 << max(start - first - run, 0)
            if stop - first - run < RUN:
                candidates &= (1 << (stop - first - run)) - 1
            while candidates:
                c = np.uint64(run + lowest_bit(candidates))
                candidates &= candidates - 1
                hit = np.uint64(hits)
                scratch.slots[hit], scratch.positions[hit], scratch.bounds[hit] = r, first + np.int64(c), line[c]
                hits += 1
    return hits


@inlined
def may_be_within(brute: BruteForce, hit: int, limit: float, scratch: Scratch) -> bool:
    return scratch.bounds[hit] <= pruning_radius(brute, limit)


@kernel(allocates=False)
def refine(queries: Rows, row: int, points: Rows, other: int, p: float, vectors: Any) -> float:
    """A pair's reduced distance. `vectors` are the scratch's `query`, `column` and `loaded`."""
    query, column, loaded = vectors
    if loaded[0] != row:
        read_row(queries, row, query)
        loaded[0] = row
    if p == 2:
        return squared_to_row(points, other, query)
    read_row(points, other, column)
    return reduced_distance(p, query, column)


@inlined
def refine_hit(brute: BruteForce, hit: int, rows: np.ndarray, scratch: Scratch) -> float:
    prefetch_row(brute.points, brute.order[scratch.positions[hit + 1]])
    other, vectors = brute.order[scratch.positions[hit]], (scratch.query, scratch.column, scratch.loaded)
    return refine(brute.queries, rows[scratch.slots[hit]], brute.points, other, brute.p, vectors)


@inlined
def is_within(brute: BruteForce, hit: int, limit: float, rows: np.ndarray, scratch: Scratch) -> bool:
    """Whether the pair's reduced distance is at most `limit`. It is refined only if the upper bound does not tell."""
    r = scratch.slots[hit]
    width = pair_width(brute.prefilter, rows[r], scratch.positions[hit], scratch.widths[r])
    if scratch.bounds[hit] + width < limit * brute.scale * brute.scale:
        return True
    return refine_hit(brute, hit, rows, scratch) <= limit
