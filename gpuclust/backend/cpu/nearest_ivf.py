"""Estimates of the nearest of many centres from an inverted file (IVF) of the centres.

A coarse quantizer, which is a rough k-means of the points, puts the centres in groups. A row probes the groups whose
coarse centres are within a factor of its nearest one's squared distance. Each call sets that factor from a sample of
its rows, which sees all centres. On data without structure the factor would take in most groups, and the search is
declined.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.cpu import tuning
from gpuclust.backend.cpu.int8_filter import SQUARE, Int8Filter, int8_bounds, pack
from gpuclust.backend.cpu.rows import CpuRows
from gpuclust.backend.cpu.tile import PADDING, PANEL, ROWS, Workspace, panel_at_most, top_two, workspace
from gpuclust.backend.protocol import Assignment
from gpuclust.host.jit import kernel
from gpuclust.host.scaling import TINY
from gpuclust.host.simd import lowest_bit
from gpuclust.host.threads import map_rows

# Whatever the slack, at most this fraction of the rows miss their nearest centre.
MISSED_ROWS = 0.1
# A group is filtered against all its rows of a block at once, whose codes stay in the cache meanwhile.
BLOCK_BYTES = 1 << 19
TILE_ROWS = 8 * ROWS


class _Groups(NamedTuple):
    coarse: Int8Filter
    centres: Int8Filter  # by group, each padded to whole panels
    starts: np.ndarray  # the first column of each group, and the end
    numbers: np.ndarray  # the centre in each column


def search(
    points: CpuRows, quantizer: np.ndarray, centres: np.ndarray, rows: np.ndarray, penalties: Any, slack: float
) -> Assignment | None:
    """The two nearest centres of quantized points, or None if the search is declined."""
    if (planned := _plan(points, quantizer, centres, rows, penalties, slack)) is None:
        return None
    groups, factor = planned
    found = _search(groups, rows, factor)
    if len(lacking := np.flatnonzero(found.runner_up > PADDING / 2)):
        for column, values in zip(found, _search(groups, rows[lacking], np.inf), strict=True):
            column[lacking] = values
    for squared in (found.squared, found.runner_up):
        squared /= points.scaling[1] ** 2
    return found


def pays(points: CpuRows, quantizer: np.ndarray, centres: np.ndarray, slack: float) -> bool:
    """Whether a search of all rows would be accepted."""
    return _plan(points, quantizer, centres, points.numbered(None), None, slack) is not None


def _plan(
    points: CpuRows, quantizer: np.ndarray, centres: np.ndarray, rows: np.ndarray, penalties: Any, slack: float
) -> tuple[_Groups, float] | None:
    """The groups and the factor."""
    coarse, count = points.make_filter(quantizer), len(quantizer)
    assert isinstance(coarse, Int8Filter)
    codes, terms = points.encode_columns(centres, penalties)
    if not (np.abs(terms[:, SQUARE]) < 1e30).all():
        return None
    owners = _bounds(coarse._replace(codes=codes, terms=terms), np.arange(len(centres)), count).argmin(axis=1)
    groups = _grouped(coarse, codes, terms, owners, count)

    sample = np.ascontiguousarray(rows[:: len(rows) // tuning.IVF_SAMPLE])
    full, to_coarse = _search(groups, sample, np.inf), np.maximum(_bounds(coarse, sample, count), TINY, dtype=float)
    ratios = to_coarse / to_coarse.min(axis=1, keepdims=True)
    needed = ratios[np.arange(len(sample)), owners[full.labels]]
    worst_first = np.argsort(-needed, kind="stable")[: int(MISSED_ROWS * len(sample))]
    added = np.cumsum((full.runner_up - full.squared)[worst_first])
    factor = needed[worst_first[np.searchsorted(added[:-1], slack * full.squared.sum())]]
    if count + (ratios <= factor).mean(axis=0) @ np.diff(groups.starts) > tuning.MAX_IVF_FRACTION * len(centres):
        return None
    return groups, factor


def _bounds(prefilter: Int8Filter, rows: np.ndarray, count: int) -> np.ndarray:
    def part(start: int, stop: int) -> np.ndarray:
        work = workspace(stop - start, count, 0)
        int8_bounds(prefilter, rows[start:stop], 0, count, work)
        return work.bounds[: stop - start, :count]

    return np.concatenate(
        map_rows(part, len(rows), count * tuning.pair_cycles("int8", prefilter.codes.shape[1]), align=ROWS)
    )


def _grouped(coarse: Int8Filter, codes: np.ndarray, terms: np.ndarray, owners: np.ndarray, count: int) -> _Groups:
    sizes, order = np.bincount(owners, minlength=count), np.argsort(owners, kind="stable")
    starts = np.concatenate([[0], np.cumsum(-(-sizes // PANEL) * PANEL)])
    numbers = np.full(starts[-1], -1, np.int32)
    numbers[np.arange(len(order)) + np.repeat(starts[:-1] - (np.cumsum(sizes) - sizes), sizes)] = order
    placed = terms[numbers]
    placed[numbers < 0] = 0, PADDING, 0, 0
    return _Groups(coarse, coarse._replace(panels=pack(codes[numbers], placed, coarse.chunks)), starts, numbers)


def _search(groups: _Groups, rows: np.ndarray, factor: float) -> Assignment:
    """The two nearest among the groups that each row sees, with scaled squared distances."""
    n, count, width = len(rows), len(groups.starts) - 1, groups.coarse.codes.shape[1]
    out = Assignment(
        np.zeros(n, np.int32), np.full(n, float(PADDING)), np.full(n, float(PADDING)), np.zeros(n, np.int32)
    )
    block, widest = min(max(BLOCK_BYTES // width, 512), 4096), max(count, int(np.diff(groups.starts).max()))

    def task(start: int, stop: int) -> None:
        lists, work = np.empty((count, 1 + block), np.int16), workspace(TILE_ROWS, widest, 0)
        for first in range(start, stop, block):
            part = slice(first, min(first + block, stop))
            _list_rows(groups.coarse, rows[part], factor, work, lists)
            results = Assignment(*(column[part] for column in out))
            _filter_lists(groups, rows[part], lists, work, np.empty(TILE_ROWS, np.int64), results)

    map_rows(task, n, len(groups.numbers) * tuning.pair_cycles("int8", width), align=min(block, -(-n // 4)))
    return out


@kernel(allocates=False)
def _list_rows(coarse: Int8Filter, rows: np.ndarray, factor: float, work: Workspace, lists: np.ndarray) -> None:
    """lists[g] becomes the number of rows that see group g, followed by their places in `rows`."""
    count = len(lists)
    for group in range(count):
        lists[group, 0] = 0
    for start in range(0, len(rows), TILE_ROWS):
        tile = rows[start : start + TILE_ROWS]
        int8_bounds(coarse, tile, np.int64(0), count, work)
        for r in range(len(tile)):
            line = work.bounds[r]
            limit = min(max(top_two(line, count)[1], TINY) * factor, PADDING / 2)
            for panel in range(0, count, PANEL):
                seen = panel_at_most(line, panel, limit)
                while seen:
                    members = lists[panel + lowest_bit(seen)]
                    seen &= seen - 1
                    members[0] += 1
                    members[members[0]] = start + r


@kernel(allocates=False)
def _filter_lists(
    groups: _Groups, rows: np.ndarray, lists: np.ndarray, work: Workspace, tile: np.ndarray, out: Assignment
) -> None:
    for group in range(len(lists)):
        first, last, listed = groups.starts[group], groups.starts[group + 1], lists[group, 1 : 1 + lists[group, 0]]
        if first == last:
            continue
        for start in range(0, len(listed), TILE_ROWS):
            places = listed[start : start + TILE_ROWS]
            for r in range(len(places)):
                tile[r] = rows[places[r]]
            int8_bounds(groups.centres, tile[: len(places)], first, last, work)
            for r in range(len(places)):
                i, line = places[r], work.bounds[r]
                for panel in range(0, last - first, PANEL):
                    nearer = panel_at_most(line, panel, out.runner_up[i])
                    while nearer:
                        column = panel + lowest_bit(nearer)
                        nearer &= nearer - 1
                        squared, centre = max(line[column], 0.0), groups.numbers[first + column]
                        if squared < out.squared[i]:
                            out.squared[i], squared = squared, out.squared[i]
                            out.labels[i], centre = centre, out.labels[i]
                        if squared < out.runner_up[i]:
                            out.runner_up[i], out.second[i] = squared, centre
