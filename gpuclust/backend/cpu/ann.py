"""`AnnPrimitives` on the CPU, in int8 codes. Without AVX2, the tiles are float32 products of the rows."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.ann_protocol import Buckets, EncodedRows, split_into_tasks
from gpuclust.backend.cpu import ann_descent, int8_filter
from gpuclust.backend.cpu.ann_scan import TILE_ROWS, Scan, Scratch, Side, scan_columns, scan_int8
from gpuclust.backend.cpu.filters import has_int8_filter
from gpuclust.backend.cpu.float32_filter import float32_filter
from gpuclust.backend.cpu.int8_filter import ERROR, SCALE, SQUARE
from gpuclust.backend.cpu.points import CpuPoints
from gpuclust.backend.cpu.tile import workspace
from gpuclust.backend.routes import take_route
from gpuclust.config import thread_count
from gpuclust.host.grouping import group_by_label
from gpuclust.host.jit import kernel
from gpuclust.host.memory import scratch_row
from gpuclust.host.rows import Rows, prefetch_row, read_row, squared_to_row
from gpuclust.host.scaling import OVERFLOW
from gpuclust.host.simd import PANEL
from gpuclust.host.sorted_keys import NO_ROW, ROW_BITS
from gpuclust.host.sorted_keys import empty_lists as empty_lists
from gpuclust.host.threads import map_blocks, map_rows

SYMMETRIC = True
# A task's packed columns stay in the second-level cache, and its queries repay the packing.
TASK_COLUMN_BYTES = 1 << 18
TASK_QUERIES = 64 * TILE_ROWS
MAX_GROUP_PAIRS = 1 << 24
GROUPS_PER_THREAD = 16


class Int8Codes(NamedTuple):
    codes: np.ndarray
    terms: np.ndarray
    scaled_like: CpuPoints


def encode(points: CpuPoints, exact: bool, like: EncodedRows | None = None) -> EncodedRows:
    model = points if like is None else like.codes.scaled_like
    codes, terms = (points.codes, points.terms) if like is None else model.encode(points.rows, points.shape[0])
    if not exact:
        # With the codes' own lengths, an estimate errs in proportion to the pair's distance and not to its lengths.
        bounds, terms = terms, np.zeros_like(terms)
        map_rows(lambda a, b: _estimate_terms(codes[a:b], bounds[a:b], terms[a:b]), len(codes), codes.shape[1] / 4)
    return EncodedRows(points, Int8Codes(codes, terms, model), model.scaling[1], exact)


def to_store(rows: EncodedRows) -> list[np.ndarray]:
    factors = rows.points.factors
    return [rows.codes.codes, rows.codes.terms, np.ones(len(rows.codes.terms)) if factors is None else factors]


def restore(values: np.ndarray, unit_rows: bool, stored: list[np.ndarray], like: EncodedRows) -> EncodedRows:
    codes, terms, factors = stored
    points = CpuPoints(values, unit_rows, factors)
    return EncodedRows(points, Int8Codes(codes, terms, like.codes.scaled_like), like.scale, like.exact)


def rounding(points: CpuPoints) -> float:
    if points.terms[:, SQUARE].min() < OVERFLOW / 2:
        return np.inf
    return float(np.square(points.terms[:, ERROR]).mean(dtype=np.float64)) / points.scaling[1] ** 2


def group(labels: np.ndarray, count: int) -> Buckets:
    return Buckets(*group_by_label(labels, count))


def scan(
    queries: EncodedRows,
    first: int,
    asking: Buckets,
    lists: np.ndarray,
    indexed: EncodedRows,
    buckets: Buckets,
    reverse_lists: np.ndarray | None = None,
) -> None:
    codes, n_features = indexed.codes.codes, indexed.points.shape[1]
    max_columns = max(TASK_COLUMN_BYTES // (codes.shape[1] + 128) // (2 * PANEL), 1) * 2 * PANEL
    # A small job is cut finer, so that all threads get some of it.
    max_queries = min(max(len(asking.members) // (4 * thread_count()), 4 * TILE_ROWS), TASK_QUERIES)
    route = take_route("IVF scan", "int8" if has_int8_filter() else "float32", ["float32"])
    # BLAS' bits can depend on a tile's shape, which must then not depend on the threads.
    tasks = split_into_tasks(
        asking.starts, buckets.starts, max_queries if route == "int8" else TASK_QUERIES, max_columns
    )
    if not len(tasks):
        return
    own = _side(queries, lists)
    other = _side(indexed, lists[:0] if reverse_lists is None else reverse_lists)
    if indexed is queries and reverse_lists is not None:
        own = own._replace(locks=other.locks[first:])
    if reverse_lists is None and len(asking.members) <= len(lists) and np.bincount(asking.members).max() == 1:
        own = own._replace(locks=own.locks[:0])  # Each query is then in one group of tasks.
    job = Scan(own, other, first, indexed is queries, queries.scale**2 * queries.exact)
    groups = _in_groups(tasks)

    def run(number: int, _stop: int) -> None:
        work = workspace(TILE_ROWS, max_columns, n_features)
        scratch = Scratch(work, np.empty(TILE_ROWS, np.int64), np.zeros(max_columns, np.float32))
        if route == "int8":
            chunks = int8_filter.layout(n_features)[0]
            panels = int8_filter.empty_panels(max_columns, codes.shape[1], chunks)
            prefilter = int8_filter.Int8Filter(own.codes, own.terms, panels, np.zeros(4, np.float32), chunks, 1.0)
            scan_int8(job, prefilter, groups[number], asking.members, buckets.members, scratch)
            return
        for first_query, end_query, first_member, end_member in groups[number]:
            members = buckets.members[first_member:end_member]
            products = float32_filter(own.rows, other.rows, members.astype(int), *queries.codes.scaled_like.scaling)
            scan_columns(job, products, asking.members[first_query:end_query], members, scratch)

    map_blocks(run, len(groups), 1)


def descend(rows: EncodedRows, lists: np.ndarray, buckets: Buckets, probes: np.ndarray, width: int) -> None:
    probes = np.ascontiguousarray(probes)
    job = ann_descent.Descent(_side(rows, lists), lists[:, :width].astype(np.int32), probes[:, 0].copy(), probes)

    def run(start: int, stop: int) -> None:
        probed_by, seen = np.full(len(buckets.starts), -1, np.int32), np.full(ann_descent.SEEN_SLOTS, -1)
        ann_descent.descend(job, buckets.members[start:stop], probed_by, seen, np.empty(width**2 + 1, np.int32))

    map_rows(run, len(buckets.members), 20 * width**2)


def refine(queries: CpuPoints, rows: np.ndarray, lists: np.ndarray, indexed: CpuPoints) -> tuple[Any, Any]:
    shape, d = (len(rows), lists.shape[1]), queries.shape[1]
    squared, found = np.empty(shape), np.empty(shape, np.int32)

    def run(a: int, b: int) -> None:
        _refine(queries.rows, rows[a:b], lists, indexed.rows, scratch_row(d), squared[a:b], found[a:b])

    map_rows(run, len(rows), shape[1] * (d / 2 + 50))
    return squared, found


def _in_groups(tasks: np.ndarray) -> list[np.ndarray]:
    """Runs of tasks for a thread to take. Those of the same queries stay together, lest two cores share their lists."""
    # The constants stand for the cost of packing a member and of fetching a query.
    pairs = np.cumsum((tasks[:, 1] - tasks[:, 0] + 64) * (tasks[:, 3] - tasks[:, 2] + 32))
    size = min(MAX_GROUP_PAIRS, pairs[-1] // (GROUPS_PER_THREAD * thread_count()) + 1)
    starts = np.flatnonzero(np.diff(tasks[:, 0])) + 1
    return np.split(tasks, starts[np.diff(pairs[starts - 1] // size, prepend=0) > 0])


def _side(rows: EncodedRows, lists: np.ndarray) -> Side:
    return Side(rows.points.rows, rows.codes.codes, rows.codes.terms, lists, np.zeros(len(lists), np.uint8))


@kernel(allocates=False)
def _estimate_terms(codes: np.ndarray, bounds: np.ndarray, terms: np.ndarray) -> None:
    for i in range(len(codes)):
        terms[i, SCALE] = bounds[i, SCALE]
        terms[i, SQUARE] = bounds[i, SCALE] * bounds[i, SCALE] * np.float32(ann_descent.code_dot(codes[i], codes[i]))


@kernel(allocates=False)
def _refine(
    queries: Rows,
    rows: np.ndarray,
    lists: np.ndarray,
    indexed: Rows,
    row: np.ndarray,
    squared: np.ndarray,
    found: np.ndarray,
) -> None:
    for r in range(len(rows)):
        keys, ahead = lists[rows[r]], lists[rows[min(r + 1, len(rows) - 1)]]
        read_row(queries, rows[r], row)
        prefetch_row(queries, rows[min(r + 1, len(rows) - 1)])
        for c in range(len(keys)):
            coming = (keys[c + 2] if c + 2 < len(keys) else ahead[c + 2 - len(keys)]) & ROW_BITS
            if coming != NO_ROW:
                prefetch_row(indexed, coming)
            j, place = keys[c] & ROW_BITS, c
            distance = np.inf if j == NO_ROW else squared_to_row(indexed, j, row)
            # The estimates have nearly sorted the list.
            while place and (distance, j) < (squared[r, place - 1], found[r, place - 1]):
                squared[r, place], found[r, place] = squared[r, place - 1], found[r, place - 1]
                place -= 1
            squared[r, place], found[r, place] = distance, j
