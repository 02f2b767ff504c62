"""`PairIndex.nearest_other` by brute force.

A query skips a tile that lies wholly in its component or beyond its limit, and refines only the pairs that the filter
leaves within the limit. A row that gives up returns the least lower bound that the filter gave it to another
component. Threads lower the ceilings without locks, as in tree_boruvka.py.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.cpu.pairs.brute_force import (
    BruteForce,
    Scratch,
    filter_tile,
    map_query_blocks,
    may_be_within,
    plan_tiles,
    refine_hit,
)
from gpuclust.backend.cpu.pairs.brute_force_search import BruteForceSearch
from gpuclust.backend.cpu.tile import PANEL
from gpuclust.backend.pairs_protocol import Found
from gpuclust.host.jit import kernel
from gpuclust.host.reduced_distance import inlined
from gpuclust.host.scaling import LONGEST_SQUARE, TINY
from gpuclust.host.top_k import NO_ROW, precedes

FLOAT_INFINITY = int(np.float32(np.inf).view(np.int32))


class _Columns(NamedTuple):
    components: np.ndarray  # int32, by position
    core: np.ndarray
    core_bounds: np.ndarray  # the bits of float32 lower bounds on the scaled reduced core distances
    shared: np.ndarray  # by tile: the component of all its rows, or -1


class _Queries(NamedTuple):
    rows: np.ndarray
    components: np.ndarray
    core: np.ndarray
    limits: np.ndarray  # the lesser of the best weight and the ceiling
    floors: np.ndarray  # the least scaled bound on an edge to another component
    weights: np.ndarray  # of the best edge so far
    others: np.ndarray


def nearest_other(job: BruteForceSearch, components: np.ndarray, core: np.ndarray, ceilings: np.ndarray) -> Found:
    """It lowers the `ceilings`."""
    brute, rows, slots = job
    placed, placed_core = components[brute.order].astype(np.int32), core[brute.order]
    least, greatest = (extreme.reduceat(placed, brute.starts[:-1]) for extreme in (np.minimum, np.maximum))
    with np.errstate(over="ignore"):
        bounds = np.minimum(placed_core * brute.scale**2 * (1 - 2.0**-22), LONGEST_SQUARE) - TINY
    columns = _Columns(
        placed, placed_core, bounds.astype(np.float32).view(np.int32), np.where(least == greatest, least, -1)
    )
    limits, floors, weights = np.full((3, len(rows)), np.inf)
    queries = _Queries(rows, components[rows], core[rows], limits, floors, weights, np.full(len(rows), NO_ROW))

    def search(start: int, stop: int, scratch: Scratch) -> None:
        _search(brute, columns, _Queries(*(column[start:stop] for column in queries)), ceilings, scratch)

    map_query_blocks(search, brute, len(rows))
    certain = (queries.others != NO_ROW) & (queries.weights <= queries.limits)
    floors = np.square(np.maximum(np.sqrt(np.maximum(queries.floors, 0)) - brute.margin, 0) / brute.scale) * (1 - 1e-6)
    found = Found(np.empty(len(rows)), np.empty(len(rows), np.int64))
    found.reduced[slots] = np.where(
        certain, queries.weights, np.maximum(np.maximum(floors, queries.limits), queries.core)
    )
    found.rows[slots] = np.where(certain, queries.others, -1)
    return found


@inlined
def _least_apart(bounds: np.ndarray, core_bounds: np.ndarray, components: np.ndarray, own: int) -> np.float32:
    """Floats that are not negative sort as their bits do, and a minimum of integers is vectorised."""
    least: Any = np.int32(FLOAT_INFINITY)
    for c in range(len(components)):
        bound = max(bounds[c], core_bounds[c])
        least = min(least, bound if components[c] != own else np.int32(FLOAT_INFINITY))
    return np.int32(max(least, 0)).view(np.float32)


@kernel(allocates=False)
def _search(brute: BruteForce, columns: _Columns, queries: _Queries, ceilings: np.ndarray, scratch: Scratch) -> None:
    rows, limits, floors = queries.rows, queries.limits, queries.floors
    for tile in scratch.visits[: plan_tiles(brute, rows, scratch)]:
        for r in range(len(rows)):
            limits[r], scratch.limits[r] = min(limits[r], ceilings[queries.components[r]]), -1.0
            if columns.shared[tile] == queries.components[r]:
                continue
            gap = scratch.gaps.bounds[r, tile] if len(brute.radii) else 0.0
            if queries.core[r] <= limits[r] and gap <= limits[r] * brute.scale * brute.scale:
                scratch.limits[r] = limits[r]
            else:
                floors[r] = min(floors[r], gap)
        start, stop, line = brute.starts[tile], brute.starts[tile + 1], 0
        hits = filter_tile(brute, tile, np.int64(0), rows, scratch)
        # The filter's lines are those of the queries that saw the tile, from the start of the tile's first panel.
        for r in range(len(rows)):
            if scratch.limits[r] >= 0:
                bounds, own = scratch.work.bounds[line, start % PANEL :].view(np.int32), np.int32(queries.components[r])
                least = _least_apart(bounds, columns.core_bounds[start:stop], columns.components[start:stop], own)
                floors[r], line = min(floors[r], least), line + 1
        for hit in range(hits):
            r, position = scratch.slots[hit], scratch.positions[hit]
            own = queries.components[r]
            if columns.components[position] == own or columns.core[position] > limits[r]:
                continue
            limits[r] = min(limits[r], ceilings[own])
            if may_be_within(brute, hit, limits[r], scratch):
                weight = max(refine_hit(brute, hit, rows, scratch), max(columns.core[position], queries.core[r]))
                if precedes(weight, brute.order[position], queries.weights[r], queries.others[r]):
                    queries.weights[r], queries.others[r] = weight, brute.order[position]
                    if weight < limits[r]:
                        limits[r], ceilings[own] = weight, min(ceilings[own], weight)
