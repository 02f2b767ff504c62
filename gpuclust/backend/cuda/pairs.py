"""`PairPrimitives` on a GPU. Each search is a reduction over the candidates that a tree or brute force finds."""

import math
from functools import cached_property, partial
from typing import Any

import cupy
import numpy as np

from gpuclust.backend.cuda import tuning
from gpuclust.backend.cuda.brute_force import BruteForceSearch
from gpuclust.backend.cuda.distances import distances
from gpuclust.backend.cuda.grid import CudaGridSearch
from gpuclust.backend.cuda.launch import Kernel
from gpuclust.backend.cuda.memory import contiguous
from gpuclust.backend.cuda.points import CudaPoints
from gpuclust.backend.cuda.reductions import (
    NO_ROW,
    Connect,
    LowestLabel,
    NearestOther,
    Neighbors,
    RadiusSums,
    Reduction,
)
from gpuclust.backend.cuda.tree import Tree
from gpuclust.backend.cuda.tree_search import search_tree
from gpuclust.backend.grid import grid_components
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import Components, Found, Progress, quiet
from gpuclust.backend.protocol import Array
from gpuclust.backend.routes import take_route

JOIN_FLAGGED = Kernel("union_find.cu", "join_flagged")
READ_ROOTS = Kernel("union_find.cu", "read_roots")


class CudaIndex:
    """See `PairIndex`."""

    def __init__(self, points: CudaPoints, metric: Metric) -> None:
        self.points, self.metric, self.size = points, metric, points.shape[0]
        if self.size >= NO_ROW:
            raise ValueError(f"A search on the GPU takes fewer than {NO_ROW:,} rows; use device='cpu'.")

    @cached_property
    def route(self) -> str:
        preferred = tuning.search_route(self.points.shape[1], self.metric)
        possible = ("tiles", "fp16 filter") if self.metric.squares else ()
        return take_route("cuda search", preferred, possible)

    @cached_property
    def tree(self) -> Tree | None:
        return Tree(self.points.rows, self.metric) if self.route == "tree" else None

    def distances(
        self,
        rows: Array | None = None,
        columns: Array | None = None,
        queries: CudaPoints | None = None,
        dtype: Any = np.float64,
    ) -> Array:
        symmetric = queries is None and rows is columns
        rows, columns = self._numbers(queries, rows), self._numbers(None, columns)
        return distances(self.metric, queries or self.points, rows, self.points, columns, dtype, symmetric)

    def neighbors(
        self, k: int, queries: CudaPoints | None = None, rows: Array | None = None, progress: Progress = quiet
    ) -> Found:
        numbers = self._numbers(queries, rows)
        found = Neighbors(len(numbers), k, leaves_out_self=queries is None)
        self._search(queries, numbers, found, progress)
        return Found(found.reduced, found.rows)

    def radius_sums(
        self,
        radius: float,
        queries: CudaPoints | None = None,
        rows: Array | None = None,
        weights: Array | None = None,
        bandwidth: float | None = None,
        moments: bool = False,
    ) -> tuple[Array, Array]:
        numbers, decay = self._numbers(queries, rows), 0 if bandwidth is None else 0.5 / bandwidth / bandwidth
        limit = math.inf if radius == math.inf else self.metric.limit(radius)
        sums = RadiusSums(len(numbers), self.points.rows, limit, contiguous(weights, np.float64), decay, moments)
        self._search(queries, numbers, sums, quiet)
        return sums.totals, sums.moments

    def components(
        self, radius: float, least: float = 0, weights: Array | None = None, progress: Progress = quiet
    ) -> Components:
        n, limit = self.size, self.metric.limit(radius)
        grid = partial(CudaGridSearch, self.points.rows, self.metric, limit, weights)
        preferred = tuning.dbscan_route(self.points.shape[1], self.metric)
        if found := grid_components(self, preferred, grid, limit, least, weights is not None, progress):
            return found

        if least > (1 if weights is None else 0):
            sums = RadiusSums(n, self.points.rows, limit, contiguous(weights, np.float64), enough=least)
            self._search(None, cupy.arange(n), sums, lambda fraction: progress(fraction / 2))
            core = sums.totals >= least
        else:
            core = cupy.ones(n, bool)
            progress(1 / 2)

        connect = Connect(limit, core, self.tree)
        self._search(None, cupy.flatnonzero(core), connect, lambda fraction: progress(fraction / 2))
        if tree := self.tree:
            JOIN_FLAGGED.over_threads(n, tree.order, n, tree.level_starts, tree.levels, connect.arguments(tree))
        roots = cupy.empty(n, np.int64)
        READ_ROOTS.over_threads(n, connect.parents, core, n, roots)

        if len(others := cupy.flatnonzero(~core)):
            roots[others] = self.lowest_label(radius, roots, rows=others)
        return Components(roots, core)

    def lowest_label(
        self,
        radius: float,
        labels: Array,
        queries: CudaPoints | None = None,
        rows: Array | None = None,
        earlier: bool = False,
        progress: Progress = quiet,
    ) -> Array:
        numbers = self._numbers(queries, rows)
        lowest = LowestLabel(len(numbers), self.metric.limit(radius), labels, earlier)
        self._search(queries, numbers, lowest, progress)
        return lowest.result()

    def nearest_other(self, components: Array, core: Array, rows: Array | None, ceilings: Array) -> Found:
        numbers = self._numbers(None, rows)
        edges = NearestOther(numbers, contiguous(components, np.int64), contiguous(core, np.float64), ceilings)
        self._search(None, numbers, edges, quiet)
        return Found(edges.weights, cupy.where(edges.rows == NO_ROW, -1, edges.rows))

    def _numbers(self, queries: CudaPoints | None, rows: Array | None) -> Array:
        return cupy.arange((queries or self.points).shape[0]) if rows is None else contiguous(rows, np.int64)

    def _search(self, queries: CudaPoints | None, numbers: Array, reduction: Reduction, progress: Progress) -> None:
        queries = queries or self.points
        if not len(numbers):
            progress(1)
        elif self.tree:
            search_tree(self.tree, queries.rows, numbers, reduction, progress)
        else:
            codes = queries.codes if self.route == "fp16 filter" else None
            BruteForceSearch(queries.rows, codes, numbers, self.points.rows, self.metric).run(reduction, progress)


index = CudaIndex
