"""Clusters from an OPTICS ordering: by steepness (xi), or at one distance as DBSCAN would find them.

The xi method is figure 19 of Ankerst, Breunig, Kriegel and Sander (1999), with scikit-learn's reading of its
definitions and the predecessor correction of Schubert and Gertz (2018). A place is an index into the ordering.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.host.jit import kernel

# How the plot goes from a place to the next. With an xi of 0, a level step is steep both ways.
DOWN, UP, STEEP_DOWN, STEEP_UP = 1, 2, 4, 8


class Plot(NamedTuple):
    """One entry for each place."""

    reach: np.ndarray  # with an infinite value after the last, so that a valley can end there
    slopes: np.ndarray  # a sum of those flags
    sources: np.ndarray  # the place of the predecessor, or -1


def labels_at(eps: float, ordering: np.ndarray, reachability: np.ndarray, core_distances: np.ndarray) -> np.ndarray:
    """A core row that is out of reach starts a cluster, which runs on while rows are within reach."""
    eps = min(eps, float(np.finfo(np.float64).max))  # An infinite value means "undefined", so it is never within eps.
    unreached, core = reachability[ordering] > eps, core_distances[ordering] <= eps
    labels = np.empty(len(ordering), np.int32)
    labels[ordering] = np.where(unreached & ~core, -1, np.cumsum(unreached & core) - 1)
    return labels


def steep_clusters(
    ordering: np.ndarray,
    reachability: np.ndarray,
    predecessors: np.ndarray,
    xi: float,
    min_samples: int,
    min_cluster_size: int,
    correct: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Labels of the innermost valleys, and the first and last place of every valley, inner ones first."""
    n, kept = len(ordering), np.float64(1 - xi)
    reach, places = np.append(reachability[ordering], np.inf), np.full(n + 1, -1)
    places[ordering] = np.arange(n)
    with np.errstate(invalid="ignore", divide="ignore"):
        ratio = reach[:-1] / reach[1:]
        slopes = DOWN * (ratio > 1) + UP * (ratio < 1) + STEEP_DOWN * (ratio >= 1 / kept) + STEEP_UP * (ratio <= kept)
    plot, scratch = Plot(reach, slopes, places[predecessors[ordering]]), (np.empty((n, 2), np.int64), np.empty(n))
    valleys, count = np.empty((0, 2), np.int64), n
    while count > len(valleys):
        valleys = np.empty((count, 2), np.int64)
        count = _find_valleys(plot, kept, min_samples, min_cluster_size, bool(correct), *scratch, valleys)
    by_place = np.full(n, -1, np.int32)
    _label_innermost(valleys[:count], by_place)
    return by_place[places[:n]], valleys[:count].copy()


@kernel(allocates=False)
def _end_of_area(slopes: np.ndarray, start: int, min_samples: int) -> int:
    """The last steep place before the plot turns, or goes more than `min_samples` places with no steep one."""
    end, (steep, turn) = start, (STEEP_DOWN, UP) if slopes[start] & STEEP_DOWN else (STEEP_UP, DOWN)
    for place in range(start + 1, len(slopes)):
        if slopes[place] & steep:
            end = place
        elif slopes[place] & turn or place - end > min_samples:
            break
    return end


@kernel(allocates=False)
def _trim(plot: Plot, kept: float, down: np.ndarray, up_start: int, up_end: int, correct: bool) -> tuple[int, int]:
    """The valley between a descent and an ascent, with the higher side cut to the level of the lower."""
    reach, first, last = plot.reach, down[0], up_end
    left, right = reach[first], reach[last + 1]
    if left * kept >= right:
        while first < down[1] and reach[first + 1] > right:
            first += 1
    elif right * kept >= left:
        while last > up_start and reach[last - 1] > left:
            last -= 1
    while correct and last >= up_start and not (reach[first] > reach[last] or first <= plot.sources[last] < last):
        last -= 1
    return first, last


@kernel(allocates=False)
def _find_valleys(
    plot: Plot,
    kept: float,
    min_samples: int,
    min_size: int,
    correct: bool,
    downs: np.ndarray,
    highest_since: np.ndarray,
    out: np.ndarray,
) -> int:
    """Count the valleys, and write those that fit in `out`. `downs` holds the descents that may yet start one."""
    reach, place, open_downs, count, highest = plot.reach, 0, 0, 0, 0.0
    while place < len(plot.slopes):
        highest = max(highest, reach[place])
        if not plot.slopes[place] & (STEEP_DOWN | STEEP_UP):
            place += 1
            continue
        if highest == np.inf:
            open_downs = 0
        still_open = 0
        for d in range(open_downs):
            if highest <= reach[downs[d, 0]] * kept:
                downs[still_open, 0], downs[still_open, 1] = downs[d, 0], downs[d, 1]
                highest_since[still_open] = max(highest_since[d], highest)
                still_open += 1
        open_downs, end = still_open, _end_of_area(plot.slopes, place, min_samples)
        if plot.slopes[place] & STEEP_DOWN:
            downs[open_downs, 0], downs[open_downs, 1], highest_since[open_downs] = place, end, 0.0
            open_downs += 1
        else:
            for d in range(open_downs - 1, -1, -1):
                if reach[end + 1] * kept < highest_since[d]:
                    continue
                first, last = _trim(plot, kept, downs[d], place, end, correct)
                if last >= place and last - first + 1 >= min_size:
                    if count < len(out):
                        out[count, 0], out[count, 1] = first, last
                    count += 1
        place, highest = end + 1, 0.0
    return count


@kernel(allocates=False)
def _label_innermost(valleys: np.ndarray, labels: np.ndarray) -> None:
    """Valleys come from left to right by their ascents, so one is free if it starts after the last that is labelled."""
    label, taken = 0, -1
    for v in range(len(valleys)):
        if valleys[v, 0] > taken:
            taken = valleys[v, 1]
            for place in range(valleys[v, 0], taken + 1):
                labels[place] = label
            label += 1
