"""Running the route that finds each row's nearest centre."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.cpu import nearest, nearest_by_tree, nearest_in_lanes, tuning
from gpuclust.backend.cpu.filters import Filter
from gpuclust.backend.cpu.rows import CpuRows
from gpuclust.backend.cpu.shortlists import NO_SHORTLISTS
from gpuclust.backend.cpu.tile import ROWS
from gpuclust.backend.protocol import Assignment, Detail
from gpuclust.backend.routes import take_route
from gpuclust.host.threads import map_rows

# The least detail that has each column of an Assignment.
LEVELS = Detail.LABELS, Detail.DISTANCES, Detail.RUNNER_UP, Detail.RUNNER_UP


class _Search(NamedTuple):
    points: CpuRows
    centres: np.ndarray
    rows: np.ndarray | None
    penalties: np.ndarray
    out: Assignment  # in which an empty array is a detail not wanted

    def part(self, start: int, stop: int) -> tuple[np.ndarray, Assignment]:
        return self.points.numbered(self.rows, start, stop), Assignment(*(column[start:stop] for column in self.out))

    def run(self, task: Callable[[np.ndarray, Assignment], Any], cycles_per_row: float, align: int) -> None:
        map_rows(lambda start, stop: task(*self.part(start, stop)), len(self.out.labels), cycles_per_row, align)


def search(points: CpuRows, centres: np.ndarray, rows: Any, detail: Detail, penalties: Any, refine: bool) -> Assignment:
    """`Points.nearest`, or without `refine` the estimates of the int8 filter."""
    n, (k, d) = points.shape[0] if rows is None else len(rows), centres.shape
    out = Assignment(*(np.empty(n * (detail >= level), kind) for level, kind in zip(LEVELS, "iddi", strict=True)))
    penalties = np.zeros(k) if penalties is None else np.array(penalties, np.float64)
    job = _Search(points, np.require(centres, np.float64, ["C", "W"]), rows, penalties, out)
    possible = ["direct", "tree", "filter"] + ["lanes"] * (k > 4)
    route = take_route("nearest", tuning.nearest_route(n, k, d), possible) if refine else "filter"
    if route == "direct":
        job.run(lambda *part: _direct(job, *part), tuning.nearest_cycles("direct", k, d), 8)
    elif route == "tree":
        job.run(nearest_by_tree.searcher(points, job.centres, penalties), 400 * d, 1)
    elif route == "lanes":
        _in_lanes(job)
    else:
        _by_filter(job, refine)
    return at_detail(out, detail)


def at_detail(found: Assignment, detail: Detail) -> Assignment:
    return Assignment(*(column if detail >= level else None for level, column in zip(LEVELS, found, strict=True)))


def _direct(job: _Search, rows: np.ndarray, out: Assignment) -> None:
    d = job.centres.shape[1]
    nearest.direct(job.points.rows, rows, job.centres, job.penalties, np.zeros((8, d)), np.empty((d, 8)), out)


def _in_lanes(job: _Search) -> None:
    k, d = job.centres.shape
    fours = nearest_in_lanes.empty_fours(k, *job.points.scaling)
    nearest_in_lanes.set_centres(fours, job.centres, job.penalties, 0, k)

    def task(rows: np.ndarray, out: Assignment) -> None:
        nearest_in_lanes.search(job.points.rows, rows, fours, nearest_in_lanes.scratch(d), out)
        if len(unsettled := np.flatnonzero(out.labels < 0)):
            settled = Assignment(*(column[: len(unsettled)].copy() for column in out))
            _direct(job, rows[unsettled], settled)
            for column, values in zip(out, settled, strict=True):
                column[unsettled[: len(values)]] = values

    job.run(task, tuning.nearest_cycles("lanes", k, d), nearest_in_lanes.BLOCK)


def _by_filter(job: _Search, refine: bool) -> None:
    points, centres, n, (k, d) = job.points, job.centres, len(job.out.labels), job.centres.shape
    scale = points.scaling[1]

    def task(prefilter: Filter, rows: np.ndarray, out: Assignment) -> int:
        work = nearest.workspace_for(prefilter, len(rows), k, d)
        return nearest.filtered(
            prefilter, points.rows, rows, centres, job.penalties, scale, refine, work, out, NO_SHORTLISTS
        )

    # The int8 bounds hold for the original rows, not for the decoded ones.
    possible = ["int8", "float32"] if points.has_codes and not points.is_quantized else ["float32"]
    first = preferred = possible[0] if refine else "int8"
    prefilter = points.make_filter(centres, first, job.penalties)
    if refine and first == "int8" and tuning.probes_nearest(n, k):
        preferred = tuning.nearest_filter(k, task(prefilter, *job.part(n // 2, n // 2 + tuning.PROBE_ROWS)))
    kind = take_route("filter", preferred, possible if refine else [])
    if kind != first:
        prefilter = points.make_filter(centres, kind, job.penalties)
    job.run(partial(task, prefilter), tuning.nearest_cycles(kind, k, d), 8 * ROWS)
