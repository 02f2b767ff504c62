"""Choosing how to search: by a tree or by brute force, and with which filter. No choice changes an answer.

A small job is decided by its shape. A large one is probed: a few dozen of its own queries show what each way would
cost. The thresholds and the costs are in tuning.py.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuclust.backend.cpu import tuning
from gpuclust.backend.cpu.int8_filter import SQUARE
from gpuclust.backend.cpu.kd_tree import Tree, build_tree, tree_bytes
from gpuclust.backend.cpu.pairs.brute_force_search import BruteForceSearch
from gpuclust.backend.cpu.pairs.distances import distance_matrix
from gpuclust.backend.cpu.pairs.pair_filter import PairFilter, projections
from gpuclust.backend.cpu.pairs.queries import Search, neighbors
from gpuclust.backend.cpu.pairs.tiles import Tiles, grouped_tiles, plain_tiles
from gpuclust.backend.cpu.pairs.tree_search import TreeSearch
from gpuclust.backend.cpu.points import CpuPoints
from gpuclust.backend.metric import Metric
from gpuclust.backend.routes import take_route
from gpuclust.config import memory_budget, require_memory


class Job(NamedTuple):
    """A search for each query's k nearest rows, or else for those within `limit`."""

    queries: CpuPoints | None
    rows: np.ndarray | None
    limit: float = 0.0
    k: int = 0
    halved: bool = False  # whether each pair is seen from one end only
    earlier: bool = False  # whether a query sees only the rows before it


class _Choice(NamedTuple):
    traversal: str
    grouped: bool
    pair_filter: PairFilter | None = None  # None for the quickest on all features
    symmetric: bool = False


class Planner:
    """The structures over one set of rows, each built when a job first needs it."""

    def __init__(self, points: CpuPoints, metric: Metric) -> None:
        self.points, self.metric = points, metric

    def plan(self, job: Job) -> Search:
        if search := self.brute_force_if_better(job):
            return search
        if job.queries is None and job.rows is None:
            return TreeSearch(self.tree, self.tree)
        return TreeSearch(self.tree, build_tree(job.queries or self.points, self.metric, job.rows))

    def brute_force_if_better(self, job: Job) -> BruteForceSearch | None:
        (n, d), source = self.points.shape, job.queries or self.points
        count = source.shape[0] if job.rows is None else len(job.rows)
        can_filter = d > tuning.ALWAYS_TREE_FEATURES and self._plain_filters[0].kind != "direct"
        tree_allowed = tuning.may_use_tree(d, tree_bytes(n, d), memory_budget())
        grouped = can_filter and tuning.groups_tiles(count, n)
        if can_filter and take_route("pairs.plan", tuning.planning(count, n), ["by_shape", "probed"]) == "probed":
            choice = self._probe(job, count, tree_allowed, grouped)
        else:
            choice = _Choice(tuning.traversal_by_shape(d, tree_allowed, can_filter), grouped and not job.earlier)
        possible = ["tree"] if self.metric.name == "haversine" else ["tree", "brute_force"]
        if take_route("pairs", choice.traversal, possible) == "tree":
            return None
        tiles = take_route(
            "pairs.tiles", "grouped" if choice.grouped else "plain", ["plain"] + ["grouped"] * can_filter
        )
        search = self._brute_force(self._take_filter(choice.pair_filter), tiles == "grouped", source, job.rows)
        if not self._may_be_symmetric(job):
            return search
        route = take_route("top_k", "symmetric" if choice.symmetric else "one_way", ["symmetric", "one_way"])
        return search._replace(brute=search.brute._replace(symmetric=route == "symmetric"))

    def _may_be_symmetric(self, job: Job) -> bool:
        all_rows = job.queries is None and job.rows is None
        return all_rows and job.k > 0 and tuning.lists_fit(self.points.shape[0], job.k, memory_budget())

    def _take_filter(self, preferred: PairFilter | None) -> PairFilter:
        preferred = preferred or self._plain_filters[0]
        plain = {each.kind: each for each in self._plain_filters}
        projects = "int8" in plain and self.points.shape[1] >= 2 * tuning.PROJECTED_FEATURES[0]
        kind = take_route("filter", preferred.kind, [*plain] + ["projected"] * projects)
        return preferred if kind == preferred.kind else plain.get(kind) or self._projections[0]

    def _probe(self, job: Job, count: int, tree_allowed: bool, grouped: bool) -> _Choice:
        (n, d), top_k = self.points.shape, job.k > 0
        seen = 0.5 if job.halved else 1.0  # the fraction of the pairs
        chosen = np.random.default_rng(0).choice(count, min(tuning.PROBE_ROWS, count), replace=False)
        probes = CpuPoints((job.queries or self.points).take(chosen if job.rows is None else job.rows[chosen]))
        by_tree = TreeSearch(self.tree, build_tree(probes, self.metric)) if tree_allowed else None
        limits = self._top_k_limits(job, probes, by_tree, grouped) if top_k else np.full(len(chosen), job.limit)
        tree_cost = seen * tuning.tree_cycles(d, *by_tree.mean_work(limits), top_k) if by_tree else np.inf
        if tree_cost <= tuning.CHEAP_TREE_CYCLES:
            return _Choice("tree", grouped)
        visited = self._fraction_of_tiles(probes, limits) if grouped else 1.0
        # Plain tiles are in the rows' order, so a query that sees only earlier rows skips half of them.
        if job.earlier and visited > 0.5:
            grouped, visited = False, 0.5
        filters = self._plain_filters
        if (grouped or job.earlier) and tuning.tries_projections(seen * count * n, self._relative(limits)):
            filters = filters + self._projections
        if job.halved:
            probes, limits = self._without_dense(probes, limits)
        best, least = _Choice("tree", grouped), tree_cost / (seen * n)
        encoded = (n + count * (job.queries is not None)) / (seen * count * n)  # rows for each pair
        for each in filters:
            symmetric = self._may_be_symmetric(job) and visited > tuning.SYMMETRIC_FRACTION
            pair_cycles = tuning.pair_cycles(each.kind, each.n_features)
            fixed = encoded * tuning.projection_cycles(d, each.n_features) if each.kind == "projected" else 0.0
            if fixed + (tuning.SYMMETRIC_FRACTION if symmetric else visited) * pair_cycles >= least:
                continue
            candidates = each.candidate_fraction(probes, limits, self._sample, top_k)
            # One way, a row with k copies stops early. Both ways, it would list them all.
            symmetric = symmetric and candidates < tuning.DENSE_FRACTION
            cost = fixed + (tuning.SYMMETRIC_FRACTION if symmetric else visited) * pair_cycles
            cost += tuning.refine_cycles(each.kind, d, candidates, top_k)
            if cost < least:
                best, least = _Choice("brute_force", grouped, each, symmetric), cost
        return best

    def _top_k_limits(self, job: Job, probes: CpuPoints, by_tree: TreeSearch | None, grouped: bool) -> np.ndarray:
        """How far each probe must look."""
        n, k = self.points.shape[0], job.k + (job.queries is None)
        if by_tree or grouped:
            search = by_tree or self._brute_force(self._plain_filters[0], True, probes, None)
            return neighbors(search, min(k, n)).reduced[:, -1]
        # For so few queries a real search would be much of the job. The sample's limits err on the long side.
        squared = np.sort(self._squared_to_sample(probes), axis=1)
        return squared[:, min(k * squared.shape[1] // n + 1, squared.shape[1] - 1)]

    def _squared_to_sample(self, probes: CpuPoints) -> np.ndarray:
        sides = probes, probes.numbered(None), self._sample, self._sample.numbered(None)
        return distance_matrix(Metric("sqeuclidean"), *sides, np.float64, False)

    def _relative(self, limits: np.ndarray) -> float:
        """The typical limit as a fraction of the typical squared distance between rows."""
        typical = 2 * float(np.median(self._sample.terms[:, SQUARE])) / self._sample.scaling[1] ** 2
        return float(np.median(limits)) / typical if typical > 0 else np.inf

    @cached_property
    def tree(self) -> Tree:
        n, d = self.points.shape
        needed = tree_bytes(n, 4 if self.metric.name == "haversine" else d)
        require_memory(needed, f"A search tree of {n:,} rows", "raise the budget, or fit on a sample")
        return build_tree(self.points, self.metric)

    def _brute_force(
        self, pair_filter: PairFilter, grouped: bool, source: CpuPoints, rows: np.ndarray | None
    ) -> BruteForceSearch:
        tiles, chosen = self._grouped_tiles if grouped else self._plain_tiles, source.numbered(rows)
        if source is self.points:
            slots = tiles.order if rows is None else np.argsort(tiles.positions[chosen], kind="stable")
        elif grouped:
            slots = np.argsort(source.quantized().estimate_nearest(tiles.centres, chosen).labels, kind="stable")
        else:
            slots = np.arange(len(chosen))
        return BruteForceSearch(pair_filter.brute_force(tiles, source), chosen[slots], slots)

    def _without_dense(self, probes: CpuPoints, limits: np.ndarray) -> tuple[CpuPoints, np.ndarray]:
        """Rows in dense regions are soon united, and then never refined, so they should not choose the filter."""
        within = self._squared_to_sample(probes) <= limits[:, None]
        sparse = np.flatnonzero(within.mean(axis=1) < tuning.DENSE_FRACTION)
        return (CpuPoints(probes.take(sparse)), limits[sparse]) if 0 < len(sparse) < len(limits) else (probes, limits)

    def _fraction_of_tiles(self, probes: CpuPoints, limits: np.ndarray) -> float:
        """The fraction of all rows that lie in balls within the probes' limits."""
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
        return CpuPoints(
            self.points.take(np.random.default_rng(1).choice(n, min(n, tuning.PROBE_COLUMNS), replace=False))
        )

    @cached_property
    def _plain_filters(self) -> list[PairFilter]:
        """The filters on all features, the quickest first."""
        kinds = tuning.pair_filters(*self.points.shape, self.points.has_codes, memory_budget())
        return [PairFilter(self.points, self.metric, kind) for kind in (self.metric.squares and kinds) or ["direct"]]

    @cached_property
    def _projections(self) -> list[PairFilter]:
        return projections(self.points, self.metric, self._sample) if self.points.has_codes else []
