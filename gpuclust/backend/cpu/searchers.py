"""One interface, for use inside a kernel, over three searches for the two nearest of centres that keep changing.

Each thread has a searcher of its own, for the scratch memory. All of them share the prepared centres.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from gpuclust.backend.cpu import int8_filter, nearest, nearest_in_lanes
from gpuclust.backend.cpu.int8_filter import Int8Filter
from gpuclust.backend.cpu.points import CpuPoints
from gpuclust.backend.cpu.tile import PANEL, Workspace
from gpuclust.backend.protocol import Assignment
from gpuclust.host.memory import aligned_zeros
from gpuclust.host.rows import Rows

DIRECT_ROWS = 8  # that `nearest.direct` takes at once


class Direct(NamedTuple):
    block: np.ndarray
    across: np.ndarray


class Lanes(NamedTuple):
    fours: nearest_in_lanes.Fours
    work: nearest_in_lanes.Scratch
    direct: Direct  # for the rows that the filter leaves unsettled


class Int8(NamedTuple):
    prefilter: Int8Filter
    centre_codes: np.ndarray
    centre_terms: np.ndarray
    numbers: np.ndarray  # 0, 1, ... for each centre
    origin: np.ndarray
    scale: float
    refine: bool
    work: Workspace
    scaled: np.ndarray


Searcher = Direct | Lanes | Int8


def searchers(route: str, points: CpuPoints, k: int, batch_rows: int) -> Callable[[], Searcher]:
    """A function that makes a searcher for one more thread. The route is direct, lanes or int8."""
    d = points.shape[1]

    def direct() -> Direct:
        return Direct(np.zeros((DIRECT_ROWS, d)), np.empty((d, DIRECT_ROWS)))

    if route == "direct":
        return direct
    if route == "lanes":
        fours = nearest_in_lanes.empty_fours(k, *points.scaling)
        return lambda: Lanes(fours, nearest_in_lanes.scratch(d), direct())
    (chunks, padded), refine = int8_filter.layout(d), not points.is_quantized
    # The centres' greatest terms only widen the test for labels that need no distance, which is never made here.
    panels, greatest = int8_filter.empty_panels(k, padded, chunks), np.full(4, np.inf, np.float32)
    prefilter = Int8Filter(points.codes, points.terms, panels, greatest, chunks, float(refine))
    shared = prefilter, aligned_zeros(np.uint8, k, padded), np.empty((k, 4), np.float32), np.arange(k, dtype=np.int64)

    def int8() -> Int8:
        work = nearest.workspace_for(prefilter, batch_rows, k, d)
        return Int8(*shared, *points.scaling, refine, work, aligned_zeros(np.float32, padded + 8))

    return int8


def set_centres(searcher: Searcher, as_rows: Rows, centres: Any, penalties: Any, start: int, stop: int) -> None:
    """Prepare the centres start..stop, of which `start` is a multiple of PANEL. `as_rows` describes all centres."""
    raise NotImplementedError("Only kernels call this.")


def search(
    searcher: Searcher, points: Rows, are_centres: bool, rows: Any, centres: Any, penalties: Any, out: Any, lists: Any
) -> None:
    """Fill all of `out` for these rows: of the searcher's points, or of the centres, if those have no penalties.

    The int8 search also writes the rows' shortlists, if `lists` has any.
    """
    raise NotImplementedError("Only kernels call this.")


def _set_nothing(searcher: Any, as_rows: Rows, centres: Any, penalties: Any, start: int, stop: int) -> None:
    pass


def _set_fours(searcher: Any, as_rows: Rows, centres: Any, penalties: Any, start: int, stop: int) -> None:
    nearest_in_lanes.set_centres(searcher.fours, centres, penalties, start, stop)


def _set_panels(searcher: Any, as_rows: Rows, centres: Any, penalties: Any, start: int, stop: int) -> None:
    codes, terms, chunks = searcher.centre_codes, searcher.centre_terms, searcher.prefilter.chunks
    origin, scale, panels = searcher.origin, searcher.scale, searcher.prefilter.panels[start // PANEL :]
    int8_filter.encode(as_rows, start, stop, origin, scale, chunks, codes, terms, searcher.work.row, searcher.scaled)
    int8_filter.add_penalties(terms[start:stop], penalties[start:stop], scale)
    int8_filter.pack_columns(codes, terms, searcher.numbers[start:stop], chunks, panels)


def _directly(
    searcher: Any, points: Rows, are_centres: bool, rows: Any, centres: Any, penalties: Any, out: Any, lists: Any
) -> None:
    nearest.direct(points, rows, centres, penalties, searcher.block, searcher.across, out)


def _in_lanes(
    searcher: Any, points: Rows, are_centres: bool, rows: Any, centres: Any, penalties: Any, out: Any, lists: Any
) -> None:
    nearest_in_lanes.search(points, rows, searcher.fours, searcher.work, out)
    for start in range(len(rows)):
        if out.labels[start] < 0:
            part = slice(start, start + DIRECT_ROWS)
            settled = Assignment(out.labels[part], out.squared[part], out.runner_up[part], out.second[part])
            nearest.direct(
                points, rows[part], centres, penalties, searcher.direct.block, searcher.direct.across, settled
            )


def _by_int8(
    searcher: Any, points: Rows, are_centres: bool, rows: Any, centres: Any, penalties: Any, out: Any, lists: Any
) -> None:
    prefilter = searcher.prefilter
    if are_centres:
        _, _, panels, greatest, chunks, error_weight = prefilter
        prefilter = Int8Filter(searcher.centre_codes, searcher.centre_terms, panels, greatest, chunks, error_weight)
    nearest.filtered(
        prefilter, points, rows, centres, penalties, searcher.scale, searcher.refine, searcher.work, out, lists
    )


@overload(set_centres, jit_options={"_nrt": False}, strict=False)
def _set_centres(searcher: Any, as_rows: Any, centres: Any, penalties: Any, start: Any, stop: Any) -> Any:
    return {Direct: _set_nothing, Lanes: _set_fours, Int8: _set_panels}[searcher.instance_class]


@overload(search, jit_options={"_nrt": False}, strict=False)
def _search(
    searcher: Any, points: Any, are_centres: Any, rows: Any, centres: Any, penalties: Any, out: Any, lists: Any
) -> Any:
    return {Direct: _directly, Lanes: _in_lanes, Int8: _by_int8}[searcher.instance_class]
