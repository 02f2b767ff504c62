"""Choosing how to find each row's nearest centre. Without slack, no choice changes an answer."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuclust.backend.cpu import nearest, nearest_in_lanes, nearest_ivf
from gpuclust.backend.cpu.float32_filter import Float32Filter
from gpuclust.backend.cpu.int8_filter import Int8Filter
from gpuclust.backend.cpu.tile import ROWS, workspace
from gpuclust.backend.protocol import Assignment, Detail
from gpuclust.host.threads import map_rows

if TYPE_CHECKING:
    from gpuclust.backend.cpu.points import CpuPoints

LANES_WIDTH = 32
# Measuring every pair costs less than screening it, up to this many values in all the centres or this many pairs.
DIRECT_VALUES, DIRECT_PAIRS = 128, 2**16
# In few dimensions a tree of the centres pays from this many for each dimension, if there are rows enough to build it.
TREE_WIDTH, TREE_CENTRES, TREE_ROWS = 4, 1280, 2048
# A measurement costs as much as about this many pairs save in the byte screen over the float screen.
PAIRS_PER_REFINEMENT = 8
PROBE_ROWS = 48


class _Search(NamedTuple):
    points: CpuPoints
    centres: np.ndarray
    rows: np.ndarray | None
    penalties: np.ndarray
    out: Assignment  # in which an empty array is a detail not wanted

    def part(self, start: int, stop: int) -> tuple[np.ndarray, Assignment]:
        return self.points.numbered(self.rows, start, stop), Assignment(*(column[start:stop] for column in self.out))

    def run(self, task: Callable[[np.ndarray, Assignment], Any], cycles_per_row: float, align: int) -> None:
        map_rows(lambda start, stop: task(*self.part(start, stop)), len(self.out.labels), cycles_per_row, align)


def search(
    points: CpuPoints,
    centres: np.ndarray,
    rows: np.ndarray | None,
    detail: Detail,
    penalties: np.ndarray | None,
    slack: float,
) -> Assignment:
    """See `Points.nearest`."""
    n, (k, d) = points.shape[0] if rows is None else len(rows), centres.shape
    wanted = True, detail >= Detail.DISTANCES, detail >= Detail.RUNNER_UP, detail >= Detail.RUNNER_UP
    out = None
    if slack and points.trusts_screen and k >= nearest_ivf.MIN_CENTRES and n >= nearest_ivf.MIN_ROWS:
        out = nearest_ivf.search(points, centres, points.numbered(rows), penalties, slack)
    if out is None:
        out = Assignment(*(np.empty(n * want, kind) for want, kind in zip(wanted, "iddi", strict=True)))
        job = _Search(points, centres, rows, np.zeros(k) if penalties is None else np.array(penalties, np.float64), out)
        if d > LANES_WIDTH:
            _by_filter(job)
        elif k <= 12 or k * (d + 2) <= DIRECT_VALUES or n * k <= DIRECT_PAIRS:
            job.run(lambda *part: _direct(job, *part), k * (d + 2) / 6 + 30, 8)
        elif d <= TREE_WIDTH and k >= TREE_CENTRES * d and n >= TREE_ROWS:
            _by_tree(job)
        else:
            _in_lanes(job)
    return Assignment(*(column if want else None for want, column in zip(wanted, out, strict=True)))


def _direct(job: _Search, rows: np.ndarray, out: Assignment) -> None:
    d = job.centres.shape[1]
    nearest.direct(job.points.rows, rows, job.centres, job.penalties, np.empty(d), np.zeros((d, 8)), out)


def _by_tree(job: _Search) -> None:
    from gpuclust.backend.cpu.nearest_by_tree import searcher

    job.run(searcher(job.points, job.centres, job.penalties), 400 * job.centres.shape[1], 1)


def _in_lanes(job: _Search) -> None:
    (k, d), prefilter = job.centres.shape, job.points.make_filter(job.centres, fine=True, penalties=job.penalties)
    assert isinstance(prefilter, Float32Filter)
    fours = nearest_in_lanes.in_fours(prefilter, job.centres, job.penalties)

    def task(rows: np.ndarray, out: Assignment) -> None:
        if prefilter.greatest_square == np.inf:
            return _direct(job, rows, out)
        nearest_in_lanes.search(prefilter, rows, fours, nearest_in_lanes.scratch(d), out)
        if len(candidates := np.flatnonzero(out.labels < 0)):
            settled = Assignment(*(column[: len(candidates)].copy() for column in out))
            _direct(job, rows[candidates], settled)
            for column, values in zip(out, settled, strict=True):
                column[candidates[: len(values)]] = values

    job.run(task, k * (d + 6) / 20 + 2 * d + 30, nearest_in_lanes.BLOCK)


def _by_filter(job: _Search) -> None:
    points, centres, n, (k, d) = job.points, job.centres, len(job.out.labels), job.centres.shape
    prefilter, scale, refine = (
        points.make_filter(centres, penalties=job.penalties),
        points.scaling[1],
        not points.trusts_screen,
    )

    def task(rows: np.ndarray, out: Assignment) -> int:
        # Bytes reuse a block of rows from the first-level cache; BLAS repacks the centres for each block.
        block = max(8 * ROWS, 16_384 // d) if isinstance(prefilter, Int8Filter) else 256
        work = workspace(min(block, 96 + 2**18 // k, max(2**21 // k, ROWS), len(rows)), k, d)
        return nearest.filtered(prefilter, points.rows, rows, centres, job.penalties, scale, refine, work, out)

    probed = isinstance(prefilter, Int8Filter) and refine and n > 20 * PROBE_ROWS and k > 32
    if probed and task(*job.part(n // 2, n // 2 + PROBE_ROWS)) * PAIRS_PER_REFINEMENT > PROBE_ROWS * (k + 64):
        prefilter = points.make_filter(centres, fine=True, penalties=job.penalties)
    job.run(task, k * (d / (50 if isinstance(prefilter, Int8Filter) else 14) + 0.5) + d + 50, 8 * ROWS)
