"""Comparing queries with the rows of a bucket as dense tiles, and offering the near pairs to lists."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.cpu.filters import Filter, lower_bounds
from gpuclust.backend.cpu.int8_filter import Int8Filter, pack_columns
from gpuclust.backend.cpu.tile import ROWS, Workspace
from gpuclust.host.jit import kernel
from gpuclust.host.rows import Rows, read_row, squared_to_row
from gpuclust.host.simd import PANEL, lanes_at_most, load, lowest_bit, maximum, prefetch, splat
from gpuclust.host.sorted_keys import EMPTY, key_distance, last_key, list_address, make_key, offer_key
from gpuclust.host.top_k import near_kth_least

TILE_ROWS = 8 * ROWS


class Side(NamedTuple):
    """The queries of a scan, or the indexed rows."""

    rows: Rows
    codes: np.ndarray
    terms: np.ndarray
    lists: np.ndarray  # empty if pairs are not offered to this side
    locks: np.ndarray


class Scan(NamedTuple):
    queries: Side
    indexed: Side
    first: int  # the query that has the first of the lists
    skips_self: bool
    exact_scale: float  # the square of the codes' scale if keys hold true distances, else 0


class Scratch(NamedTuple):
    """One thread's memory."""

    work: Workspace
    tile: np.ndarray  # (TILE_ROWS,) int64: the queries in hand
    limits: np.ndarray  # float32, for each column: the distance up to which its own list takes a query


@kernel(allocates=False)
def scan_int8(
    scan: Scan, prefilter: Int8Filter, tasks: np.ndarray, queries: np.ndarray, members: np.ndarray, scratch: Scratch
) -> None:
    """Each task is a range of `queries` and a range of `members`, whose codes are packed into the filter's panels."""
    for task in range(len(tasks)):
        columns = members[tasks[task, 2] : tasks[task, 3]]
        pack_columns(scan.indexed.codes, scan.indexed.terms, columns, prefilter.chunks, prefilter.panels)
        scan_columns(scan, prefilter, queries[tasks[task, 0] : tasks[task, 1]], columns, scratch)


@kernel(allocates=False)
def scan_columns(scan: Scan, prefilter: Filter, queries: np.ndarray, columns: np.ndarray, scratch: Scratch) -> None:
    """Compare the queries with the indexed rows `columns`, which the filter holds in that order."""
    work, limits, count = scratch.work, scratch.limits, len(columns)
    own, other = scan.queries, scan.indexed
    for c in range(-(-count // PANEL) * PANEL):
        limits[c] = key_distance(last_key(other.lists, columns[c])) if c < count and len(other.lists) else -np.inf
    for start in range(0, len(queries), TILE_ROWS):
        tile = scratch.tile[: min(TILE_ROWS, len(queries) - start)]
        for r in range(len(tile)):
            tile[r] = scan.first + queries[start + r]
        lower_bounds(prefilter, tile, np.int64(0), count, work)
        for r in range(len(tile)):
            ahead = scan.first + queries[min(start + TILE_ROWS + r, len(queries) - 1)]
            prefetch(np.int64(own.codes.ctypes.data) + ahead * own.codes.shape[1], own.codes.shape[1])
            prefetch(np.int64(own.terms.ctypes.data) + 16 * ahead, 1)
            prefetch(list_address(own.lists, ahead - scan.first), own.lists.strides[0])
            i, place = tile[r], tile[r] - scan.first
            line, has_row = work.bounds[r], False
            cap, length = np.float32(np.inf), own.lists.shape[1]
            if last_key(own.lists, place) == EMPTY and count > 4 * length and not scan.exact_scale:
                # Filling a list in the columns' order would insert about ln(count / length) keys for each that stays.
                cap = near_kth_least(line[:count], length + 1)
            limit = splat(min(key_distance(last_key(own.lists, place)), cap))
            for first in range(0, count, 2 * PANEL):
                near = 0
                for u in range(0, 2 * PANEL, 8):
                    near |= lanes_at_most(load(line, first + u), maximum(limit, load(limits, first + u))) << u
                near &= (1 << min(count - first, 2 * PANEL)) - 1
                if not near:
                    continue
                while near:
                    c = first + lowest_bit(near)
                    near &= near - 1
                    j, distance = np.int64(columns[c]), line[c]
                    if scan.skips_self and j == i:
                        continue
                    if scan.exact_scale:
                        wanted = make_key(distance, j) < last_key(own.lists, place)
                        if not (wanted or (len(other.lists) and make_key(distance, i) < last_key(other.lists, j))):
                            continue
                        if not has_row:
                            read_row(own.rows, i, work.row)
                            has_row = True
                        distance = np.float32(squared_to_row(other.rows, j, work.row) * scan.exact_scale)
                    offer_key(own.lists, own.locks, place, make_key(distance, j))
                    if len(other.lists) and distance <= limits[c]:
                        offer_key(other.lists, other.locks, j, make_key(distance, i))
                        limits[c] = key_distance(last_key(other.lists, j))
                limit = splat(min(key_distance(last_key(own.lists, place)), cap))
