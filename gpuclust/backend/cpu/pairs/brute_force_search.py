"""Nearest rows, sums and lowest labels by sweeping screened tiles. Results come in the order of `rows`."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.cpu.pairs.brute_force import (
    BruteForce,
    Scratch,
    filter_tile,
    is_within,
    map_query_blocks,
    may_be_within,
    plan_tiles,
    refine_hit,
)
from gpuclust.backend.pairs_protocol import Found, Progress
from gpuclust.host.jit import kernel
from gpuclust.host.rows import read_row
from gpuclust.host.top_k import clear, offer, put_in_order

BISECTIONS = 12


def neighbors(
    brute: BruteForce, rows: np.ndarray, slots: np.ndarray, k: int, leave_out: bool, progress: Progress
) -> Found:
    """The k nearest rows of each query, which go to its place in `slots`."""
    found = Found(np.empty((len(rows), k)), np.empty((len(rows), k), np.int64))

    def search(start: int, stop: int, scratch: Scratch) -> None:
        _neighbors(brute, rows[start:stop], slots[start:stop], leave_out, scratch, found)

    map_query_blocks(search, brute, len(rows), progress)
    return found


@kernel(allocates=False)
def _neighbors(
    brute: BruteForce, rows: np.ndarray, slots: np.ndarray, leave_out: bool, scratch: Scratch, found: Found
) -> None:
    for r in range(len(rows)):
        clear(found.reduced[slots[r]], found.rows[slots[r]])
    for tile in scratch.visits[: plan_tiles(brute, rows, scratch)]:
        for r in range(len(rows)):
            # Rows ascend within a tile. Among copies of the query, only a lower one than the worst kept could count.
            worst, lowest = found.reduced[slots[r], 0], brute.order[brute.starts[tile]]
            scratch.limits[r] = -1.0 if worst == 0 and found.rows[slots[r], 0] < lowest else worst
        hits, ordered = filter_tile(brute, tile, np.int64(0), rows, scratch), np.int64(0)
        for hit in range(hits):
            if hit == ordered:
                ordered = _likeliest_first(scratch, hit, hits, found.rows.shape[1] + leave_out)
            r, other = scratch.slots[hit], brute.order[scratch.positions[hit]]
            if may_be_within(brute, hit, scratch.limits[r], scratch) and not (leave_out and other == rows[r]):
                reduced, nearest = found.reduced[slots[r]], found.rows[slots[r]]
                if reduced[0] or other < nearest[0]:
                    offer(reduced, nearest, refine_hit(brute, hit, rows, scratch), other)
                    scratch.limits[r] = reduced[0]
    for slot in slots:
        put_in_order(found.reduced[slot], found.rows[slot])


@kernel(allocates=False)
def _likeliest_first(scratch: Scratch, start: int, hits: int, k: int) -> int:
    """Bring about k of the least bounds among a query's hits to their front. Returns where its hits end.

    Measuring those first lowers the limit at once, where in the tile's order it would fall step by step.
    """
    stop, low, high = start, np.float32(np.inf), np.float32(-np.inf)
    while stop < hits and scratch.slots[stop] == scratch.slots[start]:
        low, high = min(low, scratch.bounds[stop]), max(high, scratch.bounds[stop])
        stop += 1
    bounds, count = scratch.bounds[start:stop], stop - start
    if count <= 2 * k:
        return stop
    for _ in range(BISECTIONS):
        middle, below = (low + high) / np.float32(2), 0
        for i in range(len(bounds)):
            below += bounds[i] <= middle
        low, high, count = (middle, high, count) if below < k else (low, middle, below)
        if 4 * count <= 5 * k:
            break
    for hit in range(start, stop):
        if scratch.bounds[hit] <= high:
            scratch.bounds[hit], scratch.bounds[start] = scratch.bounds[start], scratch.bounds[hit]
            scratch.positions[hit], scratch.positions[start] = scratch.positions[start], scratch.positions[hit]
            start += 1
    return stop


class _Sums(NamedTuple):
    limit: float
    decay: float  # w is the weight times exp(-decay * measure)
    enough: float  # a query may stop at this mass
    weights: np.ndarray  # by position


def radius_sums(
    brute: BruteForce,
    rows: np.ndarray,
    limit: float,
    weights: np.ndarray | None,
    decay: float = 0.0,
    moments: bool = False,
    enough: float = np.inf,
) -> np.ndarray:
    """The mass within `limit` of each query, and in further columns the moments if they are wanted."""
    job = _Sums(limit, decay, enough, np.ones(len(brute.order)) if weights is None else weights[brute.order])
    out = np.zeros((len(rows), 1 + moments * brute.points.width))
    map_query_blocks(lambda a, b, scratch: _radius_sums(brute, rows[a:b], job, scratch, out[a:b]), brute, len(rows))
    return out


@kernel(allocates=False)
def _radius_sums(brute: BruteForce, rows: np.ndarray, job: _Sums, scratch: Scratch, out: np.ndarray) -> None:
    for tile in scratch.visits[: plan_tiles(brute, rows, scratch)]:
        for r in range(len(rows)):
            scratch.limits[r] = job.limit if out[r, 0] < job.enough else -1.0
        for hit in range(filter_tile(brute, tile, np.int64(0), rows, scratch)):
            sums, weight = out[scratch.slots[hit]], job.weights[scratch.positions[hit]]
            if not weight or sums[0] >= job.enough:
                continue
            if job.decay:
                value = refine_hit(brute, hit, rows, scratch)
                if value > job.limit:
                    continue
                weight *= np.exp(-job.decay * value)
            elif not is_within(brute, hit, job.limit, rows, scratch):
                continue
            if len(sums) > 1:
                read_row(brute.points, brute.order[scratch.positions[hit]], scratch.column)
            sums[0] += weight
            moments, column = sums[1:], scratch.column
            for u in range(len(moments)):
                moments[u] += weight * column[u]


class _Labels(NamedTuple):
    limit: float
    earlier: bool
    labels: np.ndarray  # by position; NO_ROW for a row that is left out
    least: np.ndarray  # by tile


def lower_labels(
    brute: BruteForce,
    rows: np.ndarray,
    limit: float,
    labels: np.ndarray,
    earlier: bool,
    best: np.ndarray,
    progress: Progress,
) -> None:
    """Lower each of `best` to the least of the `labels`, which go by position, within `limit`."""
    job = _Labels(limit, earlier, labels, np.minimum.reduceat(labels, brute.starts[:-1]))
    map_query_blocks(
        lambda a, b, scratch: _lower_labels(brute, rows[a:b], job, scratch, best[a:b]), brute, len(rows), progress
    )


@kernel(allocates=False)
def _lower_labels(brute: BruteForce, rows: np.ndarray, job: _Labels, scratch: Scratch, best: np.ndarray) -> None:
    for tile in scratch.visits[: plan_tiles(brute, rows, scratch)]:
        lowest = brute.order[brute.starts[tile]]
        for r in range(len(rows)):
            useless = best[r] <= job.least[tile] or (job.earlier and rows[r] <= lowest)
            scratch.limits[r] = -1.0 if useless else job.limit
        for hit in range(filter_tile(brute, tile, np.int64(0), rows, scratch)):
            r, position = scratch.slots[hit], scratch.positions[hit]
            useful = job.labels[position] < best[r] and not (job.earlier and rows[r] <= brute.order[position])
            if useful and is_within(brute, hit, job.limit, rows, scratch):
                best[r] = job.labels[position]
