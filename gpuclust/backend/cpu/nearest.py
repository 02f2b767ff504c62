"""The nearest centre of each row: by filtering and refining, by the filter alone, or directly."""

from typing import Any

import numpy as np

from gpuclust.backend.cpu.filters import Filter, lower_bounds, pair_width
from gpuclust.backend.cpu.float32_filter import Float32Filter
from gpuclust.backend.cpu.shortlists import write_shortlist
from gpuclust.backend.cpu.tile import PANEL, ROWS, Workspace, panel_at_most, top_two, workspace
from gpuclust.backend.cpu.tuning import int8_block_rows
from gpuclust.backend.protocol import Assignment
from gpuclust.host.jit import kernel
from gpuclust.host.rows import Rows, gather, prefetch_row, read_row, squared_distance
from gpuclust.host.simd import (
    lane,
    lanes_at_most,
    load,
    load_splat,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    splat,
    where_less,
)


def workspace_for(prefilter: Filter, n: int, k: int, d: int) -> Workspace:
    """Scratch memory for `filtered`, on up to n rows at a time."""
    # BLAS repacks the centres for each block; int8 reuses a block of rows from the cache for each panel of centres.
    block = 256 if isinstance(prefilter, Float32Filter) else max(int8_block_rows(d), 16_384 // d)
    return workspace(min(block, 96 + 2**18 // k, max(2**21 // k, ROWS), n), k, d)


@kernel(allocates=False)
def filtered(
    prefilter: Filter,
    points: Rows,
    rows: np.ndarray,
    centres: np.ndarray,
    penalties: np.ndarray,
    scale: float,
    refine: bool,
    work: Workspace,
    out: Assignment,
    shortlists: np.ndarray,
) -> int:
    """Fill `out`, in which an empty array is a detail not wanted. Returns the number of further candidates refined.

    The centre with the least bound is refined first. Any centre as near has a bound within that distance,
    so only those are refined too. Without `refine`, the filter's values are taken as they are.
    A search for runners-up also writes the rows' lines of `shortlists`, if that has any.
    """
    k, block, squared_scale, refined = len(centres), len(work.bounds), scale * scale, 0
    wants_distance, wants_runner_up = len(out.squared) > 0, len(out.runner_up) > 0
    for start in range(0, len(rows), block):
        chosen = rows[start : start + block]
        lower_bounds(prefilter, chosen, np.int64(0), k, work)
        for r in range(len(chosen)):
            if not refine:  # These rows are the codes.
                prefetch_row(points, rows[min(start + block + r, len(rows) - 1)])
            line = work.bounds[r]
            label, least, next_least = top_two(line, k)
            best, second, other = max(least, 0.0) / squared_scale, max(next_least, 0.0) / squared_scale, 0
            if wants_runner_up and k > 1:
                line[label] = np.inf
                other = _first_at_most(line, k, next_least)
                if len(shortlists):
                    write_shortlist(line, k, label, work.floats, shortlists[chosen[r]])
            if refine and (
                wants_distance or next_least <= least + pair_width(prefilter, chosen[r], label, work.widths[r])
            ):
                read_row(points, chosen[r], work.row)
                prefetch_row(points, rows[min(start + r + 1, len(rows) - 1)])
                best, second = squared_distance(work.row, centres[label]) + penalties[label], np.inf
                first, limit = label, best * squared_scale
                if wants_runner_up and k > 1:
                    limit = max(best, squared_distance(work.row, centres[other]) + penalties[other]) * squared_scale
                columns_to_scan = k if next_least <= limit else 0
                for panel in range(0, columns_to_scan, PANEL):
                    candidates = panel_at_most(line, panel, limit)
                    while candidates:
                        j = panel + lowest_bit(candidates)
                        candidates &= candidates - 1
                        if j == first or j >= k or line[j] > limit:
                            continue
                        squared = squared_distance(work.row, centres[j]) + penalties[j]
                        refined += 1
                        if squared < best or (squared == best and j < label):
                            best, label, squared, j = squared, j, best, label
                        if squared < second or (squared == second and j < other):
                            second, other = squared, j
                        limit = min(limit, (second if wants_runner_up else best) * squared_scale)
            out.labels[start + r] = label
            if wants_distance:
                out.squared[start + r] = best
            if wants_runner_up:
                out.runner_up[start + r], out.second[start + r] = second, other
    return refined


@kernel(allocates=False)
def _first_at_most(line: np.ndarray, count: int, limit: float) -> int:
    limits = splat(np.float32(limit))
    for j in range(0, count, 8):
        found = lanes_at_most(load(line, j), limits)
        if found:
            return j + lowest_bit(found)
    return 0


@kernel(allocates=False)
def direct(
    points: Rows,
    rows: np.ndarray,
    centres: np.ndarray,
    penalties: np.ndarray,
    block: np.ndarray,
    across: np.ndarray,
    out: Assignment,
) -> None:
    """Direct differences for few dimensions, with eight rows in two vectors.

    `block` (8, d) and `across` (d, 8) are scratch.
    """
    k, d = centres.shape
    zero = splat(0.0)
    for start in range(0, len(rows), 8):
        count = min(8, len(rows) - start)
        for r in range(count):
            prefetch_row(points, rows[min(start + r + 16, len(rows) - 1)])
        gather(points, rows[start : start + count], block)
        for u in range(d):
            for r in range(8):
                across[u, r] = block[r, u]
        low = high = splat(np.inf), zero, splat(np.inf), zero
        for j in range(0, k, 2):
            # Two centres at a time give four sums, so that none waits for its last term.
            other = min(j + 1, k - 1)
            a = b = splat(penalties[j])
            c = e = splat(penalties[other] if other > j else np.inf)
            for u in range(d):
                x, y = load(across, 8 * u), load(across, 8 * u + 4)
                coordinate, next_coordinate = load_splat(centres, j * d + u), load_splat(centres, other * d + u)
                a, b = _add_square(a, x - coordinate), _add_square(b, y - coordinate)
                c, e = _add_square(c, x - next_coordinate), _add_square(e, y - next_coordinate)
            number, next_number = splat(np.float64(j)), splat(np.float64(other))
            low = _keep_two(_keep_two(low, a, number), c, next_number)
            high = _keep_two(_keep_two(high, b, number), e, next_number)
        for r in range(count):
            best, label, second, second_label = low if r < 4 else high
            out.labels[start + r] = lane(label, r & 3)
            if len(out.squared):
                out.squared[start + r] = lane(best, r & 3)
            if len(out.runner_up):
                out.runner_up[start + r], out.second[start + r] = lane(second, r & 3), lane(second_label, r & 3)


@kernel(allocates=False, forceinline=True, no_cpython_wrapper=True)
def _add_square(total: Any, gap: Any) -> Any:
    return multiply_add(gap, gap, total)


@kernel(allocates=False, forceinline=True, no_cpython_wrapper=True)
def _keep_two(kept: Any, squared: Any, number: Any) -> Any:
    """In each lane, the least distance and its centre, and then the next. Ties stay with the earlier centre."""
    best, label, second, second_label = kept
    second_label = where_less(squared, best, label, where_less(squared, second, number, second_label))
    return (
        minimum(best, squared),
        where_less(squared, best, number, label),
        minimum(second, maximum(best, squared)),
        second_label,
    )


@kernel(allocates=False)
def squared_to(
    points: Rows, rows: np.ndarray, centres: np.ndarray, labels: np.ndarray, row: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(rows)):
        prefetch_row(points, rows[min(i + 2, len(rows) - 1)])
        read_row(points, rows[i], row)
        out[i] = squared_distance(row, centres[labels[i]])
