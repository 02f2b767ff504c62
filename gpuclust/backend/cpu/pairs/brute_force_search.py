"""The reductions of reductions.py under brute force."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.cpu.pairs import reductions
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
from gpuclust.backend.cpu.pairs.reductions import LowestLabel, RadiusSums, TopK
from gpuclust.backend.pairs_protocol import Progress, quiet
from gpuclust.host.jit import kernel
from gpuclust.host.rows import read_row
from gpuclust.host.top_k import offer

BISECTIONS = 12


class BruteForceSearch(NamedTuple):
    """Queries, in an order in which those of a block are near each other, against tiles of the indexed rows."""

    brute: BruteForce
    rows: np.ndarray  # the queries' row numbers, in that order
    slots: np.ndarray  # the caller's place for each

    @property
    def order(self) -> np.ndarray:
        return self.brute.order

    def least_by_region(self, values: np.ndarray) -> np.ndarray:
        return np.minimum.reduceat(values, self.brute.starts[:-1])

    def top_k(self, job: TopK, progress: Progress) -> None:
        self._run(_top_k, job, self.rows, progress)

    def radius_sums(self, job: RadiusSums) -> None:
        self._run(_radius_sums, job, self.rows, quiet)

    def lowest_label(self, job: LowestLabel, progress: Progress) -> None:
        # Blocks are filled with the queries that have something to gain.
        wanted = np.flatnonzero(job.best >= 0)
        part = job._replace(own=job.own[wanted] if len(job.own) else job.own, best=job.best[wanted])
        self._run(_lowest_label, part, self.rows[wanted], progress)
        job.best[wanted] = part.best

    def _run(self, loop: Any, job: Any, rows: np.ndarray, progress: Progress) -> None:
        def search(start: int, stop: int, scratch: Scratch) -> None:
            loop(self.brute, rows[start:stop], start, job, scratch)

        map_query_blocks(search, self.brute, len(rows), progress)


@kernel(allocates=False)
def _top_k(brute: BruteForce, rows: np.ndarray, first: int, job: TopK, scratch: Scratch) -> None:
    reductions.start_top_k(job, first, first + len(rows))
    for tile in scratch.visits[: plan_tiles(brute, rows, scratch)]:
        lowest = brute.order[brute.starts[tile]]
        for r in range(len(rows)):
            worst = job.reduced[job.slots[first + r], 0]
            scratch.limits[r] = worst if reductions.may_enter_top_k(job, first + r, 0.0, lowest) else -1.0
        hits, ordered = filter_tile(brute, tile, np.int64(0), rows, scratch), np.int64(0)
        for hit in range(hits):
            if hit == ordered:
                ordered = _likeliest_first(scratch, hit, hits, job.rows.shape[1] + (len(job.own) > 0))
            r, other = scratch.slots[hit], brute.order[scratch.positions[hit]]
            if not may_be_within(brute, hit, scratch.limits[r], scratch) or other == reductions.own_row(
                job.own, first + r
            ):
                continue
            if reductions.may_enter_top_k(job, first + r, 0.0, other):
                slot = job.slots[first + r]
                offer(job.reduced[slot], job.rows[slot], refine_hit(brute, hit, rows, scratch), other)
                scratch.limits[r] = job.reduced[slot, 0]
    reductions.finish_top_k(job, first, first + len(rows))


@kernel(allocates=False)
def _likeliest_first(scratch: Scratch, start: int, hits: int, k: int) -> int:
    """Bring about k of the least bounds among a query's hits to their front. Returns where its hits end.

    Refining those first lowers the limit at once, where in the tile's order it would fall step by step.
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


@kernel(allocates=False)
def _radius_sums(brute: BruteForce, rows: np.ndarray, first: int, job: RadiusSums, scratch: Scratch) -> None:
    out = job.out[first:]
    for tile in scratch.visits[: plan_tiles(brute, rows, scratch)]:
        for r in range(len(rows)):
            scratch.limits[r] = job.limit if out[r, 0] < job.enough else -1.0
        for hit in range(filter_tile(brute, tile, np.int64(0), rows, scratch)):
            sums, weight = out[scratch.slots[hit]], reductions.weight_at(job, scratch.positions[hit])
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


@kernel(allocates=False)
def _lowest_label(brute: BruteForce, rows: np.ndarray, first: int, job: LowestLabel, scratch: Scratch) -> None:
    for tile in scratch.visits[: plan_tiles(brute, rows, scratch)]:
        lowest = brute.order[brute.starts[tile]]
        for r in range(len(rows)):
            scratch.limits[r] = job.limit if reductions.may_lower(job, first + r, job.least[tile], lowest) else -1.0
        for hit in range(filter_tile(brute, tile, np.int64(0), rows, scratch)):
            q, label = first + scratch.slots[hit], job.labels[scratch.positions[hit]]
            useful = reductions.may_lower(job, q, label, brute.order[scratch.positions[hit]])
            if useful and is_within(brute, hit, job.limit, rows, scratch):
                job.best[q] = label
