"""Nearest rows, sums and lowest labels by sweeping screened tiles. Results come in the order of `rows`."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.cpu.pairs.sweep import (
    Pad,
    Sweep,
    is_within,
    map_sweep,
    may_be_within,
    measure_hit,
    plan_tiles,
    screen_tile,
)
from gpuclust.backend.pairs_protocol import Found, Progress
from gpuclust.host.jit import kernel
from gpuclust.host.rows import read_row
from gpuclust.host.top_k import clear, offer, put_in_order

BISECTIONS = 12


def neighbors(sweep: Sweep, rows: np.ndarray, slots: np.ndarray, k: int, leave_out: bool, progress: Progress) -> Found:
    """The k nearest rows of each query, which go to its place in `slots`."""
    found = Found(np.empty((len(rows), k)), np.empty((len(rows), k), np.int64))

    def search(start: int, stop: int, pad: Pad) -> None:
        _neighbors(sweep, rows[start:stop], slots[start:stop], leave_out, pad, found)

    map_sweep(search, sweep, len(rows), progress)
    return found


@kernel(allocates=False)
def _neighbors(sweep: Sweep, rows: np.ndarray, slots: np.ndarray, leave_out: bool, pad: Pad, found: Found) -> None:
    for r in range(len(rows)):
        clear(found.reduced[slots[r]], found.rows[slots[r]])
    for tile in pad.visits[: plan_tiles(sweep, rows, pad)]:
        for r in range(len(rows)):
            # Rows ascend within a tile. Among copies of the query, only a lower one than the worst kept could count.
            worst, lowest = found.reduced[slots[r], 0], sweep.order[sweep.starts[tile]]
            pad.limits[r] = -1.0 if worst == 0 and found.rows[slots[r], 0] < lowest else worst
        hits, ordered = screen_tile(sweep, tile, np.int64(0), rows, pad), np.int64(0)
        for hit in range(hits):
            if hit == ordered:
                ordered = _likeliest_first(pad, hit, hits, found.rows.shape[1] + leave_out)
            r, other = pad.slots[hit], sweep.order[pad.positions[hit]]
            if may_be_within(sweep, hit, pad.limits[r], pad) and not (leave_out and other == rows[r]):
                reduced, nearest = found.reduced[slots[r]], found.rows[slots[r]]
                if reduced[0] or other < nearest[0]:
                    offer(reduced, nearest, measure_hit(sweep, hit, rows, pad), other)
                    pad.limits[r] = reduced[0]
    for slot in slots:
        put_in_order(found.reduced[slot], found.rows[slot])


@kernel(allocates=False)
def _likeliest_first(pad: Pad, start: int, hits: int, k: int) -> int:
    """Bring about k of the least bounds among a query's hits to their front. Returns where its hits end.

    Measuring those first lowers the limit at once, where in the tile's order it would fall step by step.
    """
    stop, low, high = start, np.float32(np.inf), np.float32(-np.inf)
    while stop < hits and pad.slots[stop] == pad.slots[start]:
        low, high = min(low, pad.bounds[stop]), max(high, pad.bounds[stop])
        stop += 1
    bounds, count = pad.bounds[start:stop], stop - start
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
        if pad.bounds[hit] <= high:
            pad.bounds[hit], pad.bounds[start] = pad.bounds[start], pad.bounds[hit]
            pad.positions[hit], pad.positions[start] = pad.positions[start], pad.positions[hit]
            start += 1
    return stop


class _Sums(NamedTuple):
    limit: float
    decay: float  # w is the weight times exp(-decay * measure)
    enough: float  # a query may stop at this mass
    weights: np.ndarray  # by position


def radius_sums(
    sweep: Sweep,
    rows: np.ndarray,
    limit: float,
    weights: np.ndarray | None,
    decay: float = 0.0,
    moments: bool = False,
    enough: float = np.inf,
) -> np.ndarray:
    """The mass within `limit` of each query, and in further columns the moments if they are wanted."""
    job = _Sums(limit, decay, enough, np.ones(len(sweep.order)) if weights is None else weights[sweep.order])
    out = np.zeros((len(rows), 1 + moments * sweep.points.width))
    map_sweep(lambda a, b, pad: _radius_sums(sweep, rows[a:b], job, pad, out[a:b]), sweep, len(rows))
    return out


@kernel(allocates=False)
def _radius_sums(sweep: Sweep, rows: np.ndarray, job: _Sums, pad: Pad, out: np.ndarray) -> None:
    for tile in pad.visits[: plan_tiles(sweep, rows, pad)]:
        for r in range(len(rows)):
            pad.limits[r] = job.limit if out[r, 0] < job.enough else -1.0
        for hit in range(screen_tile(sweep, tile, np.int64(0), rows, pad)):
            sums, weight = out[pad.slots[hit]], job.weights[pad.positions[hit]]
            if not weight or sums[0] >= job.enough:
                continue
            if job.decay:
                measure = measure_hit(sweep, hit, rows, pad)
                if measure > job.limit:
                    continue
                weight *= np.exp(-job.decay * measure)
            elif not is_within(sweep, hit, job.limit, rows, pad):
                continue
            if len(sums) > 1:
                read_row(sweep.points, sweep.order[pad.positions[hit]], pad.column)
            sums[0] += weight
            moments, column = sums[1:], pad.column
            for u in range(len(moments)):
                moments[u] += weight * column[u]


class _Labels(NamedTuple):
    limit: float
    earlier: bool
    labels: np.ndarray  # by position; NO_ROW for a row that is left out
    least: np.ndarray  # by tile


def lower_labels(
    sweep: Sweep,
    rows: np.ndarray,
    limit: float,
    labels: np.ndarray,
    earlier: bool,
    best: np.ndarray,
    progress: Progress,
) -> None:
    """Lower each of `best` to the least of the `labels`, which go by position, within `limit`."""
    job = _Labels(limit, earlier, labels, np.minimum.reduceat(labels, sweep.starts[:-1]))
    map_sweep(lambda a, b, pad: _lower_labels(sweep, rows[a:b], job, pad, best[a:b]), sweep, len(rows), progress)


@kernel(allocates=False)
def _lower_labels(sweep: Sweep, rows: np.ndarray, job: _Labels, pad: Pad, best: np.ndarray) -> None:
    for tile in pad.visits[: plan_tiles(sweep, rows, pad)]:
        lowest = sweep.order[sweep.starts[tile]]
        for r in range(len(rows)):
            useless = best[r] <= job.least[tile] or (job.earlier and rows[r] <= lowest)
            pad.limits[r] = -1.0 if useless else job.limit
        for hit in range(screen_tile(sweep, tile, np.int64(0), rows, pad)):
            r, position = pad.slots[hit], pad.positions[hit]
            useful = job.labels[position] < best[r] and not (job.earlier and rows[r] <= sweep.order[position])
            if useful and is_within(sweep, hit, job.limit, rows, pad):
                best[r] = job.labels[position]
