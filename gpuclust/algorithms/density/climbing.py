"""What mean shift and DENCLUE share: moving points uphill on a kernel density, and choosing its bandwidth."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import PairIndex, Progress, quiet
from gpuclust.backend.protocol import Backend, Detail, Points
from gpuclust.config import require_memory

# Values in a block of climbers or of distances. It depends on nothing else, so neither do the results.
BLOCK_VALUES = 2**19
# Summits that are compared with each other at once.
SUMMITS_AT_ONCE = 256


class Hill(NamedTuple):
    """The density of the indexed rows under a flat kernel of some radius, or a Gaussian one cut off there."""

    rows: PairIndex
    backend: Backend
    radius: float
    bandwidth: float | None = None  # the Gaussian's standard deviation, as a `length`; None for the flat kernel

    def survey(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The density at each place, and the kernel-weighted mean of the rows, or the place itself if none is near.

        Under the cosine metric, places and means are unit vectors.
        """
        queries = self.backend.points(places, self.rows.metric.unit_rows)
        found = self.rows.radius_sums(self.radius, queries, bandwidth=self.bandwidth, moments=True)
        density, sums = map(to_host, found)
        divisors = np.linalg.norm(sums, axis=1, keepdims=True) if self.rows.metric.unit_rows else density[:, None]
        return density, np.divide(sums, divisors, out=places.copy(), where=divisors > 0)


class Ascents(NamedTuple):
    """Where climbers ended, on the host. Those that met on the way share a summit."""

    summits: np.ndarray  # (m, d)
    heights: np.ndarray  # (m,) the density that the last step to each was taken from
    reached: np.ndarray  # for each climber: its summit
    first_heights: np.ndarray  # for each climber: the density at its start
    steps: int  # the most that any took


def require_room_to_climb(starts: Points) -> None:
    """At worst, every climber has a summit of its own."""
    n, d = starts.shape
    require_memory(n * (16 * d + 64), f"Climbing from {n:,} rows", "raise the budget, or fit on a sample")


def climb(
    hill: Hill, starts: Points, tolerance: float, most_steps: int, cell: float = 0, progress: Progress = quiet
) -> Ascents:
    """Move each start to the mean around it until it moves no more than `tolerance`.

    Climbers at the same place go on as one, which under a flat kernel soon leaves few. With `cell`, so do all
    those in one cell of a grid with that side.
    """
    (n, d), xp = starts.shape, hill.backend.xp
    summits: list[np.ndarray] = []
    heights: list[np.ndarray] = []
    reached, first_heights, found, longest = np.empty(n, np.int64), np.empty(n), 0, 0
    for first in range(0, n, size := max(BLOCK_VALUES // (d + 6), 1)):
        climbers = np.arange(first, min(first + size, n))
        places, leaders = to_host(starts.take(xp.asarray(climbers))), np.arange(len(climbers))
        for step in range(1, most_steps + 1):
            kept, joined = distinct_rows(np.floor(places / cell) if cell and step > 1 else places)
            places, leaders = places[kept], joined[leaders]
            density, means = hill.survey(places)
            if step == 1:
                first_heights[climbers] = density[leaders]
            ended = (np.linalg.norm(means - places, axis=1) <= tolerance) | (step == most_steps)
            summits.append(means[ended])
            heights.append(density[ended])
            arrived = ended[leaders]
            reached[climbers[arrived]] = found + (np.cumsum(ended) - 1)[leaders[arrived]]
            found, longest = found + len(summits[-1]), max(longest, step)
            climbers, leaders, places = climbers[~arrived], (np.cumsum(~ended) - 1)[leaders[~arrived]], means[~ended]
            progress(np.count_nonzero(arrived) / n)
            if not len(climbers):
                break
    return Ascents(np.concatenate(summits), np.concatenate(heights), reached, first_heights, longest)


def highest_summits(ascents: Ascents, least: float, limit: float, backend: Backend) -> np.ndarray:
    """From the highest down to the height `least`, the summits that have none chosen before within the measure `limit`.

    Equal heights go by their coordinates, as in scikit-learn. A summit with no row near it is never chosen.
    """
    summits, heights = ascents.summits, ascents.heights
    ranked = np.lexsort((*summits.T[::-1], heights))[::-1][: np.count_nonzero((heights > 0) & (heights >= least))]
    chosen = ranked[:1].tolist()
    for start in range(1, len(ranked), SUMMITS_AT_ONCE):
        block = ranked[start : start + SUMMITS_AT_ONCE]
        nearest = backend.points(summits[block]).nearest(backend.asarray(summits[chosen]), detail=Detail.DISTANCES)
        block = block[to_host(nearest.squared) > limit]
        while len(block):
            chosen.append(block[0])
            block = block[1:][np.square(summits[block[1:]] - summits[block[0]]).sum(axis=1) > limit]
    return np.array(chosen, np.int64)


def length(metric: Metric, distance: float) -> float:
    """The Euclidean distance between the Points of two rows that are `distance` apart in a metric of squares."""
    return math.sqrt(2 * distance) if metric.unit_rows else float(distance)


def distances_to_rank(
    index: PairIndex, backend: Backend, rows: np.ndarray, rank: int, progress: Progress
) -> np.ndarray:
    """The distance from each of `rows` to its `rank`-th nearest row, counting itself, for ranks too high for lists."""
    out, size = np.empty(len(rows)), max(min(8 * BLOCK_VALUES, backend.memory_budget() // 32) // index.size, 1)
    for start in range(0, len(rows), size):
        distances = index.distances(backend.asarray(rows[start : start + size], np.int64))
        distances.partition(rank - 1, axis=1)
        out[start : start + size] = to_host(distances[:, rank - 1])
        progress(len(distances) / len(rows))
    return out


def distinct_rows(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One row of each set of equal rows, and each row's set. Sorting a hash is far quicker than sorting the rows."""
    bits = np.ascontiguousarray(places).view(np.uint64)
    multipliers = np.random.default_rng(0).integers(2**63, size=bits.shape[1], dtype=np.uint64) | np.uint64(1)
    order = np.argsort((bits ^ bits >> np.uint64(32)) @ multipliers, kind="stable")
    ordered, sets = bits[order], np.empty(len(places), np.int64)
    differs = np.append(True, (ordered[1:] != ordered[:-1]).any(axis=1))
    sets[order] = np.cumsum(differs) - 1
    return order[differs], sets
