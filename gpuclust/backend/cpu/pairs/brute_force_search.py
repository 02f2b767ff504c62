"""The reductions of reductions.py under brute force. Top-k has a file of its own."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.cpu.pairs import brute_force_top_k, reductions
from gpuclust.backend.cpu.pairs.brute_force import (
    BruteForce,
    Scratch,
    filter_tile,
    is_within,
    map_query_blocks,
    plan_tiles,
    refine_hit,
)
from gpuclust.backend.cpu.pairs.reductions import LowestLabel, RadiusSums, TopK
from gpuclust.backend.pairs_protocol import Progress, quiet
from gpuclust.host.jit import kernel
from gpuclust.host.rows import read_row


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
        brute_force_top_k.top_k(self.brute, self.rows, job, progress)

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
