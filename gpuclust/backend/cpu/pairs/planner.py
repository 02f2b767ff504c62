"""Choosing how to search: by a tree or by a sweep, and with which screen. No choice changes an answer.

Few dimensions take the tree and many the sweep. In between, and among the screens, a large job is decided by
what a few dozen of its own queries would cost each way. Costs are counted, not timed, so they are repeatable.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuclust.backend.cpu.pairs import brute_force_search, tree_search
from gpuclust.backend.cpu.pairs.brute_force import BruteForce
from gpuclust.backend.cpu.pairs.distances import distance_matrix
from gpuclust.backend.cpu.pairs.pair_filter import PairFilter, projections
from gpuclust.backend.cpu.pairs.tiles import Tiles, grouped_tiles, plain_tiles
from gpuclust.backend.cpu.pairs.tree import Tree, build_tree, tree_bytes
from gpuclust.backend.cpu.points import CpuPoints
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import quiet
from gpuclust.config import memory_budget, require_memory

ALWAYS_TREE, NEVER_TREE = 5, 33  # widths
UNPROBED_TREE = 16  # the greatest width at which a job too small to probe takes the tree
PROBES, SAMPLE, PROBED_QUERIES = 48, 2048, 192
# A probe, balls for the tiles and a projection must each be repaid: these are the least jobs that try them.
PROBED_PAIRS, MANY_QUERIES, PROJECTED_PAIRS = 2e7, 2048, 3e8
CROWD = 0.02  # of all rows
CHEAP_WALK = 5000  # cycles for a query that no sweep would beat by much


class TreeSearch(NamedTuple):
    """A job for the tree."""

    tree: Tree
    queries: Tree  # whose `order` counts within the job's queries


class BruteForceSearch(NamedTuple):
    """A job for a sweep. Its queries are put in an order in which those of a block are near each other."""

    brute: BruteForce
    rows: np.ndarray  # the queries' row numbers, in that order
    slots: np.ndarray  # the place of each among the job's queries


class Planner:
    """The structures over one set of rows, each built when a job first needs it."""

    def __init__(self, points: CpuPoints, metric: Metric) -> None:
        self.points, self.metric = points, metric

    def plan(
        self,
        queries: CpuPoints | None,
        rows: np.ndarray | None,
        *,
        limit: float = 0.0,
        k: int = 0,
        halved: bool = False,
        earlier: bool = False,
    ) -> TreeSearch | BruteForceSearch:
        """For finding each query's k nearest rows, or else those within `limit`: of half the pairs, if `halved`."""
        (n, d), source = self.points.shape, queries or self.points
        count = source.shape[0] if rows is None else len(rows)
        can_filter = d > ALWAYS_TREE and self._plain_filters[0].kind != "direct"
        grouped = can_filter and min(count, n) >= MANY_QUERIES
        may_walk = d < NEVER_TREE and tree_bytes(n, d) <= memory_budget() / 2
        probed = can_filter and count * n >= PROBED_PAIRS and count >= PROBED_QUERIES
        if d <= ALWAYS_TREE or (may_walk and not probed and (d <= UNPROBED_TREE or not can_filter)):
            return self._tree_search(queries, rows)
        if not probed:
            return self._brute_force(self._plain_filters[0], grouped and not earlier, source, rows)
        chosen = np.random.default_rng(0).choice(count, min(PROBES, count), replace=False)
        probes = CpuPoints(source.take(chosen if rows is None else rows[chosen]))
        probe_tree = build_tree(probes, self.metric) if may_walk else None
        limits = (
            self._kth_reduced(probes, probe_tree, min(k + (queries is None), n)) if k else np.full(len(chosen), limit)
        )
        walk = np.inf if probe_tree is None else tree_search.walk_cycles(self.tree, probe_tree, limits)
        # The limits of a search for neighbours start high, which about doubles its work.
        walk *= 2 if k else 0.5 if halved else 1
        if walk <= CHEAP_WALK:
            return self._tree_search(queries, rows)
        fraction = self._fraction_of_tiles(probes, limits) if grouped else 1.0
        if earlier and fraction > 0.5:
            grouped, fraction = False, 0.5
        filters = self._plain_filters + (
            self._projections if grouped + earlier and count * n >= PROJECTED_PAIRS else []
        )
        if halved:
            probes, limits = self._without_crowded(probes, limits)
        costs = [
            fraction * pair_filter.pair_cycles
            + pair_filter.refine_cycles(probes, limits, self._sample, k > 0) * (2 if k else 1)
            for pair_filter in filters
        ]
        if walk <= n * min(costs) * (0.5 if halved else 1):
            return self._tree_search(queries, rows)
        return self._brute_force(filters[int(np.argmin(costs))], grouped, source, rows)

    @cached_property
    def tree(self) -> Tree:
        n, d = self.points.shape
        needed = tree_bytes(n, 4 if self.metric.name == "haversine" else d)
        require_memory(needed, f"A search tree of {n:,} rows", "raise the budget, or fit on a sample")
        return build_tree(self.points, self.metric)

    def _tree_search(self, queries: CpuPoints | None, rows: np.ndarray | None) -> TreeSearch:
        if queries is None and rows is None:
            return TreeSearch(self.tree, self.tree)
        return TreeSearch(self.tree, build_tree(queries or self.points, self.metric, rows))

    def _brute_force(
        self, pair_filter: PairFilter, grouped: bool, source: CpuPoints, rows: np.ndarray | None
    ) -> BruteForceSearch:
        tiles, chosen = self._grouped_tiles if grouped else self._plain_tiles, source.numbered(rows)
        if source is self.points:
            slots = tiles.order if rows is None else np.argsort(tiles.positions[chosen], kind="stable")
        elif grouped:
            slots = np.argsort(source.quantized().nearest(tiles.centres, chosen).labels, kind="stable")
        else:
            slots = np.arange(len(chosen))
        return BruteForceSearch(pair_filter.brute_force(tiles, source), chosen[slots], slots)

    def _kth_reduced(self, probes: CpuPoints, probe_tree: Tree | None, k: int) -> np.ndarray:
        if probe_tree is not None:
            return tree_search.neighbors(self.tree, probe_tree, np.empty(0, np.int64), k, quiet).reduced[:, -1]
        job = self._brute_force(self._plain_filters[0], False, probes, None)
        return brute_force_search.neighbors(*job, k, False, quiet).reduced[:, -1]

    def _without_crowded(self, probes: CpuPoints, limits: np.ndarray) -> tuple[CpuPoints, np.ndarray]:
        """Rows in a crowd are soon united, and then measured no more, so they should not choose the screen."""
        sides = probes, probes.numbered(None), self._sample, self._sample.numbered(None)
        within = distance_matrix(Metric("sqeuclidean"), *sides, np.float64, False) <= limits[:, None]
        sparse = np.flatnonzero(within.mean(axis=1) < CROWD)
        return (CpuPoints(probes.take(sparse)), limits[sparse]) if 0 < len(sparse) < len(limits) else (probes, limits)

    def _fraction_of_tiles(self, probes: CpuPoints, limits: np.ndarray) -> float:
        """The share of all rows that lie in balls within the probes' limits."""
        tiles = self._grouped_tiles
        sides = probes, probes.numbered(None), CpuPoints(tiles.centres), np.arange(len(tiles.radii))
        gaps = distance_matrix(Metric(), *sides, np.float64, False) - tiles.radii
        return float(np.average((gaps <= np.sqrt(limits)[:, None]).mean(axis=0), weights=np.diff(tiles.starts)))

    @cached_property
    def _plain_tiles(self) -> Tiles:
        return plain_tiles(*self.points.shape)

    @cached_property
    def _grouped_tiles(self) -> Tiles:
        return grouped_tiles(self.points)

    @cached_property
    def _sample(self) -> CpuPoints:
        n = self.points.shape[0]
        return CpuPoints(self.points.take(np.random.default_rng(1).choice(n, min(n, SAMPLE), replace=False)))

    @cached_property
    def _plain_filters(self) -> list[PairFilter]:
        """The sieves of full width whose copy of the rows fits the budget, the quickest first."""
        (n, d), budget = self.points.shape, memory_budget()
        kinds = ["bytes"] if self.metric.squares and self.points.has_codes and 2 * n * d <= budget else []
        kinds += ["floats"] if self.metric.squares and 4 * n * (d + 2) <= budget / 2 else []
        return [PairFilter(self.points, self.metric, kind) for kind in kinds or ["direct"]]

    @cached_property
    def _projections(self) -> list[PairFilter]:
        return projections(self.points, self.metric, self._sample) if self.points.has_codes else []
