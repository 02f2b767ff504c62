"""`PairIndex` on the CPU: each call is planned, then handed to a tree or to a sweep."""

from typing import Any

import numpy as np

from gpuclust.backend.cpu.pairs import brute_force_components, brute_force_search, tree_components, tree_search
from gpuclust.backend.cpu.pairs.distances import distance_matrix
from gpuclust.backend.cpu.pairs.planner import Planner, TreeSearch
from gpuclust.backend.cpu.points import CpuPoints
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import Components, Found, Progress, quiet
from gpuclust.host.top_k import NO_ROW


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
        job = self.planner.plan(queries, rows, k=k)
        if isinstance(job, TreeSearch):
            own = self.points.numbered(rows) if queries is None else np.empty(0, np.int64)
            return tree_search.neighbors(*job, own, k, progress)
        return brute_force_search.neighbors(*job, k, queries is None, progress)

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
        job = self.planner.plan(queries, rows, limit=limit)
        if isinstance(job, TreeSearch):
            sums = _placed(tree_search.radius_sums(*job, limit, weights, decay, moments), job.queries.order)
        else:
            sums = _placed(
                brute_force_search.radius_sums(job.brute, job.rows, limit, weights, decay, moments), job.slots
            )
        return np.ascontiguousarray(sums[:, 0]), np.ascontiguousarray(sums[:, 1:]) if moments else None

    def components(
        self, radius: float, least: float = 0, weights: np.ndarray | None = None, progress: Progress = quiet
    ) -> Components:
        limit = self.metric.limit(radius)
        job = self.planner.plan(None, None, limit=limit, halved=True)
        if isinstance(job, TreeSearch):
            return tree_components.components(job.tree, limit, float(least), weights, progress)
        return brute_force_components.components(job.brute, limit, float(least), weights, progress)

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
        limit, labels = self.metric.limit(radius), np.where(labels < 0, NO_ROW, labels.astype(np.int64, copy=False))
        job = self.planner.plan(queries, rows, limit=limit, earlier=earlier)
        slots = job.queries.order if isinstance(job, TreeSearch) else job.slots
        best = np.full(len(slots), NO_ROW)
        if isinstance(job, TreeSearch):
            below = self.points.numbered(rows)[slots] if earlier else np.empty(0, np.int64)
            tree_search.lower_labels(*job, limit, labels[job.tree.order], below, best, progress)
        else:
            brute_force_search.lower_labels(
                job.brute, job.rows, limit, labels[job.brute.order], earlier, best, progress
            )
        return _placed(np.where(best == NO_ROW, -1, best), slots)

    def nearest_other(
        self, components: np.ndarray, core: np.ndarray, rows: np.ndarray | None, ceilings: np.ndarray
    ) -> Found:
        from gpuclust.backend.cpu.pairs.brute_force_boruvka import nearest_other

        return nearest_other(self, components, core, rows, ceilings)


def _none(rows: np.ndarray | None) -> bool:
    return rows is not None and not len(rows)


def _placed(values: np.ndarray, slots: np.ndarray) -> np.ndarray:
    out = np.empty_like(values)
    out[slots] = values
    return out
