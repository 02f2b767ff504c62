"""What mean shift and DENCLUE share: moving points uphill on a kernel density, and choosing its bandwidth."""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import PairIndex, Progress, quiet
from gpuclust.backend.protocol import Array, Backend, Detail, Points
from gpuclust.backend.routes import take_route
from gpuclust.config import require_memory

# Values in a block of climbers or of distances. It is fixed, so results do not depend on the memory budget.
BLOCK_VALUES = 2**19
# Modes that are compared with each other at once.
MODES_AT_ONCE = 256
# From this width, matrix products over all pairs beat a radius search once this fraction of pairs is within the radius.
PRODUCT_COLUMNS, PRODUCT_FRACTION = 16, 0.25
TILE_ROWS = 2048


class KernelDensity(NamedTuple):
    """The density of the indexed rows under a flat kernel of some radius, or a Gaussian one cut off there."""

    rows: PairIndex
    backend: Backend
    radius: float
    bandwidth: float | None = None  # the Gaussian's standard deviation, as a `length`; None for the flat kernel
    by_products: bool = False

    @classmethod
    def gaussian(cls, rows: PairIndex, backend: Backend, radius: float, bandwidth: float) -> "KernelDensity":
        """In many dimensions distances are so alike that the radius may leave out few rows, and a search is no help."""
        preferred = "search"
        if rows.points.shape[1] >= PRODUCT_COLUMNS:
            sample = backend.asarray(np.random.default_rng(0).integers(rows.size, size=128), np.int64)
            if float((rows.distances(sample, sample) <= radius).mean()) > PRODUCT_FRACTION:
                preferred = "products"
        route = take_route("kernel_density", preferred, ("search", "products"))
        return cls(rows, backend, radius, bandwidth, route == "products")

    def evaluate(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The density at each place, and the kernel-weighted mean of the rows, or the place itself if none is near.

        Under the cosine metric, places and means are unit vectors.
        """
        queries = self.backend.points(places, self.rows.metric.unit_rows)
        if self.by_products:
            found = self._sums_by_products(queries)
        else:
            found = self.rows.radius_sums(self.radius, queries, bandwidth=self.bandwidth, moments=True)
        density, sums = map(to_host, found)
        divisors = np.linalg.norm(sums, axis=1, keepdims=True) if self.rows.metric.unit_rows else density[:, None]
        return density, np.divide(sums, divisors, out=places.copy(), where=divisors > 0)

    def _sums_by_products(self, queries: Points) -> tuple[Array, Array]:
        """What `radius_sums` gives for the Gaussian kernel, from tiles of all the distances."""
        assert self.bandwidth is not None
        xp, (m, d), n = self.backend.xp, queries.shape, self.rows.size
        density, sums = xp.zeros(m), xp.zeros((m, d))
        for start in range(0, n, TILE_ROWS):
            columns = xp.arange(start, min(start + TILE_ROWS, n), dtype=np.int64)
            tile = self.rows.points.take(columns)
            for first in range(0, m, TILE_ROWS):
                last = min(first + TILE_ROWS, m)
                weights = self.rows.distances(xp.arange(first, last, dtype=np.int64), columns, queries)
                within = weights <= self.radius
                # Between unit rows, the squared Euclidean distance is twice the cosine distance.
                weights *= 2 if self.rows.metric.unit_rows else weights
                weights *= -0.5 / self.bandwidth**2
                xp.exp(weights, out=weights)
                weights *= within
                density[first:last] += weights.sum(axis=1)
                sums[first:last] += self.backend.matmul(weights, tile)
        return density, sums


class Ascents(NamedTuple):
    """Where climbers ended, on the host. Those that met on the way share a mode."""

    modes: np.ndarray  # (m, d)
    densities: np.ndarray  # (m,) the density that the last step to each was taken from
    reached: np.ndarray  # for each climber: its mode
    start_densities: np.ndarray  # for each climber: the density at its start
    steps: int  # the most that any took


def require_room_to_climb(starts: Points) -> None:
    """At worst, every climber has a mode of its own."""
    n, d = starts.shape
    require_memory(n * (16 * d + 64), f"Climbing from {n:,} rows", "raise the budget, or fit on a sample")


def climb(
    kde: KernelDensity, starts: Points, tolerance: float, max_steps: int, cell: float = 0, progress: Progress = quiet
) -> Ascents:
    """Move each start to the mean around it until it moves no more than `tolerance`.

    Climbers at the same place go on as one, which under a flat kernel soon leaves few. With `cell`, so do all
    those in one cell of a grid with that side.
    """
    (n, d), xp = starts.shape, kde.backend.xp
    modes: list[np.ndarray] = []
    densities: list[np.ndarray] = []
    reached, start_densities, found, longest = np.empty(n, np.int64), np.empty(n), 0, 0
    for first in range(0, n, size := max(BLOCK_VALUES // (d + 6), 1)):
        climbers = np.arange(first, min(first + size, n))
        places, place_of = to_host(starts.take(xp.asarray(climbers))), np.arange(len(climbers))
        for step in range(1, max_steps + 1):
            kept, joined = distinct_rows(np.floor(places / cell) if cell and step > 1 else places)
            places, place_of = places[kept], joined[place_of]
            density, means = kde.evaluate(places)
            if step == 1:
                start_densities[climbers] = density[place_of]
            ended = (np.linalg.norm(means - places, axis=1) <= tolerance) | (step == max_steps)
            modes.append(means[ended])
            densities.append(density[ended])
            arrived = ended[place_of]
            reached[climbers[arrived]] = found + (np.cumsum(ended) - 1)[place_of[arrived]]
            found, longest = found + len(modes[-1]), max(longest, step)
            climbers, place_of, places = climbers[~arrived], (np.cumsum(~ended) - 1)[place_of[~arrived]], means[~ended]
            progress(np.count_nonzero(arrived) / n)
            if not len(climbers):
                break
    return Ascents(np.concatenate(modes), np.concatenate(densities), reached, start_densities, longest)


def highest_modes(ascents: Ascents, min_density: float, limit: float, backend: Backend) -> np.ndarray:
    """From the densest down to `min_density`, the modes with no denser one chosen within the squared distance `limit`.

    Equal densities go by their coordinates, as in scikit-learn. A mode with no row near it is never chosen.
    """
    modes, densities = ascents.modes, ascents.densities
    count = np.count_nonzero((densities > 0) & (densities >= min_density))
    ranked = np.lexsort((*modes.T[::-1], densities))[::-1][:count]
    chosen = ranked[:1].tolist()
    for start in range(1, len(ranked), MODES_AT_ONCE):
        block = ranked[start : start + MODES_AT_ONCE]
        nearest = backend.points(modes[block]).nearest(backend.asarray(modes[chosen]), detail=Detail.DISTANCES)
        block = block[to_host(nearest.squared) > limit]
        while len(block):
            chosen.append(block[0])
            block = block[1:][np.square(modes[block[1:]] - modes[block[0]]).sum(axis=1) > limit]
    return np.array(chosen, np.int64)


def length(metric: Metric, distance: float) -> float:
    """A Euclidean or cosine distance as the Euclidean distance between the rows, unit ones for cosine."""
    return math.sqrt(2 * distance) if metric.unit_rows else float(distance)


def distances_to_rank(
    index: PairIndex, backend: Backend, rows: np.ndarray, rank: int, progress: Progress
) -> np.ndarray:
    """The distance from each of `rows` to its `rank`-th nearest row, counting itself, with no kNN graph in memory."""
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
