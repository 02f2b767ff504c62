"""`PairPrimitives` on the CPU: each call of an index is planned, then run by a tree or by brute force."""

from functools import partial
from typing import Any

import numpy as np

from gpuclust.backend.cpu import tuning
from gpuclust.backend.cpu.grid import CpuGridSearch
from gpuclust.backend.cpu.kd_tree import tree_bytes
from gpuclust.backend.cpu.pairs.distances import distance_matrix
from gpuclust.backend.cpu.pairs.planner import Job, Planner
from gpuclust.backend.cpu.pairs.queries import (
    NO_ROWS,
    components,
    in_callers_order,
    lowest_label,
    neighbors,
    radius_sums,
)
from gpuclust.backend.cpu.points import CpuPoints
from gpuclust.backend.grid import grid_components
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import Components, Found, Progress, quiet
from gpuclust.backend.routes import take_route
from gpuclust.config import memory_budget


class CpuIndex:
    """See `PairIndex`."""

    def __init__(self, points: CpuPoints, metric: Metric) -> None:
        self.points, self.metric, self.size = points, metric, points.shape[0]
        self.planner = Planner(points, metric)

    def distances(
        self,
        rows: np.ndarray | None = None,
        columns: np.ndarray | None = None,
        queries: CpuPoints | None = None,
        dtype: Any = np.float64,
    ) -> np.ndarray:
        source, symmetric = queries or self.points, queries is None and rows is columns
        sides = source, source.numbered(rows), self.points, self.points.numbered(columns)
        return distance_matrix(self.metric, *sides, dtype, symmetric)

    def neighbors(
        self, k: int, queries: CpuPoints | None = None, rows: np.ndarray | None = None, progress: Progress = quiet
    ) -> Found:
        if not 1 <= k <= self.size - (queries is None):
            raise ValueError(f"Cannot find {k} neighbours among {self.size - (queries is None)} other rows.")
        if _none(rows):
            return Found(np.empty((0, k)), np.empty((0, k), np.int64))
        search = self.planner.plan(Job(queries, rows, k=k))
        return neighbors(search, k, self._own_rows(rows, search.slots) if queries is None else NO_ROWS, progress)

    def counts_to(self, k: int) -> bool:
        n, d = self.points.shape
        preferred = tuning.core_distances_route(d, k, tree_bytes(n, d), memory_budget())
        return take_route("core_distances", preferred, ["counted", "listed"]) == "counted"

    def kth_nearest(self, k: int, progress: Progress = quiet) -> np.ndarray:
        from gpuclust.backend.cpu.pairs import tree_kth

        return tree_kth.kth_nearest(self.planner.tree, k, progress)

    def radius_sums(
        self,
        radius: float,
        queries: CpuPoints | None = None,
        rows: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        bandwidth: float | None = None,
        moments: bool = False,
    ) -> tuple[np.ndarray, Any]:
        if _none(rows):
            return np.empty(0), np.empty((0, self.points.shape[1])) if moments else None
        limit, decay = self.metric.limit(radius), 0.0 if bandwidth is None else 0.5 / float(bandwidth) ** 2
        search = self.planner.plan(Job(queries, rows, limit))
        sums = in_callers_order(search, radius_sums(search, limit, weights, decay, moments * self.points.shape[1]))
        return np.ascontiguousarray(sums[:, 0]), np.ascontiguousarray(sums[:, 1:]) if moments else None

    def components(
        self, radius: float, least: float = 0, weights: np.ndarray | None = None, progress: Progress = quiet
    ) -> Components:
        limit = self.metric.limit(radius)
        grid = partial(CpuGridSearch, self.points, self.metric, limit, weights)
        preferred = tuning.dbscan_route(self.size, memory_budget())
        if found := grid_components(self, preferred, grid, limit, least, weights is not None, progress):
            return found
        return components(
            self.planner.plan(Job(None, None, limit, halved=True)), limit, float(least), weights, progress
        )

    def lowest_label(
        self,
        radius: float,
        labels: np.ndarray,
        queries: CpuPoints | None = None,
        rows: np.ndarray | None = None,
        earlier: bool = False,
        progress: Progress = quiet,
    ) -> np.ndarray:
        if _none(rows):
            return np.empty(0, np.int64)
        limit = self.metric.limit(radius)
        search = self.planner.plan(Job(queries, rows, limit, earlier=earlier))
        own, wanted = self._own_rows(rows, search.slots) if earlier else NO_ROWS, np.ones(len(search.slots), bool)
        return in_callers_order(search, lowest_label(search, limit, labels[search.order], wanted, own, progress))

    def nearest_other(
        self, components: np.ndarray, core: np.ndarray, rows: np.ndarray | None, ceilings: np.ndarray
    ) -> Found:
        from gpuclust.backend.cpu.pairs import brute_force_boruvka, tree_boruvka

        if _none(rows):
            return Found(np.empty(0), np.empty(0, np.int64))
        rows = self.points.numbered(rows)
        if self.points.shape[1] <= tuning.MAX_TREE_FEATURES:
            job = Job(None, rows, k=min(tuning.BORUVKA_NEIGHBORS, self.size - 1))
        else:
            job = Job(None, rows, float(np.median(ceilings[components[rows]])))
        if search := self.planner.brute_force_if_better(job):
            return brute_force_boruvka.nearest_other(search, components, core, ceilings.copy())
        return tree_boruvka.nearest_other(self.planner.tree, components, core, rows, ceilings.copy())

    def _own_rows(self, rows: np.ndarray | None, slots: np.ndarray) -> np.ndarray:
        return slots if rows is None else self.points.numbered(rows)[slots]


def index(points: CpuPoints, metric: Metric) -> CpuIndex:
    return CpuIndex(points, metric)


def _none(rows: np.ndarray | None) -> bool:
    return rows is not None and not len(rows)
