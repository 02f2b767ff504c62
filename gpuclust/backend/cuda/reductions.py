"""The state and the arguments of the reductions in kernels/reductions.cuh."""

import math
from abc import ABC, abstractmethod

import cupy
import numpy as np

from gpuclust.backend.cuda.launch import Struct
from gpuclust.backend.cuda.rows import Rows
from gpuclust.backend.cuda.tree import Tree
from gpuclust.backend.protocol import Array

NO_ROW, NO_LABEL = np.iinfo(np.int32).max, np.iinfo(np.int64).max
NAMES = ("Neighbors", "RadiusSums", "LowestLabel", "NearestOther", "Connect")


class Reduction(ABC):
    """Results with a slot for each query. A subclass has the name of its struct in CUDA."""

    shrinks_radius = False  # whether a query's pruning radius shrinks as rows are found
    earlier = False  # whether a query needs only the rows below it
    columns: Array | None = None  # a mask of the indexed rows that can matter; None for all

    @abstractmethod
    def arguments(self, tree: Tree | None) -> Struct: ...

    @abstractmethod
    def pruning_radii(self, count: int) -> Array:
        """For each query, the reduced distance beyond which no row matters now; negative if none does."""


class Neighbors(Reduction):
    shrinks_radius = True

    def __init__(self, count: int, k: int, leaves_out_self: bool = False) -> None:
        self.reduced, self.rows = cupy.full((count, k), np.inf), cupy.full((count, k), NO_ROW, np.int64)
        self.k, self.leaves_out_self = int(k), leaves_out_self

    def arguments(self, tree: Tree | None) -> Struct:
        return Struct(
            reduced=self.reduced,
            rows=self.rows,
            node_lowest_row=tree and tree.lowest_row,
            k=self.k,
            leaves_out_self=int(self.leaves_out_self),
        )

    def pruning_radii(self, count: int) -> Array:
        return cupy.ascontiguousarray(self.reduced[:, -1])


class RadiusSums(Reduction):
    def __init__(
        self,
        count: int,
        indexed: Rows,
        limit: float,
        weights: Array | None,
        decay: float = 0.0,
        moments: bool = False,
        enough: float = math.inf,
    ) -> None:
        self.totals, self.moments = cupy.zeros(count), cupy.zeros((count, indexed.n_features)) if moments else None
        self.indexed, self.limit, self.weights, self.decay, self.enough = indexed, limit, weights, decay, enough

    def arguments(self, tree: Tree | None) -> Struct:
        node_weight = None
        if tree and not self.decay and self.moments is None:
            node_weight = tree.summarise(cupy.ones(tree.size) if self.weights is None else self.weights, "sum")
        return Struct(
            indexed=self.indexed,
            totals=self.totals,
            moments=self.moments,
            weights=self.weights,
            node_weight=node_weight,
            limit=self.limit,
            decay=float(self.decay),
            enough=float(self.enough),
        )

    def pruning_radii(self, count: int) -> Array:
        return cupy.where(self.totals < self.enough, self.limit, -1.0)


class LowestLabel(Reduction):
    def __init__(self, count: int, limit: float, labels: Array, earlier: bool = False) -> None:
        self.limit, self.earlier, self.columns = limit, earlier, labels >= 0
        self.labels = cupy.where(self.columns, labels.astype(np.int64), NO_LABEL)
        self.lowest = cupy.full(count, NO_LABEL, np.int64)

    def arguments(self, tree: Tree | None) -> Struct:
        return Struct(
            lowest=self.lowest,
            labels=self.labels,
            node_lowest_label=tree and tree.summarise(self.labels, "min"),
            node_lowest_row=tree and tree.lowest_row,
            limit=self.limit,
            earlier=int(self.earlier),
        )

    def pruning_radii(self, count: int) -> Array:
        return cupy.full(count, self.limit)

    def result(self) -> Array:
        return cupy.where(self.lowest == NO_LABEL, -1, self.lowest)


class NearestOther(Reduction):
    shrinks_radius = True

    def __init__(self, numbers: Array, components: Array, core: Array, ceilings: Array) -> None:
        self.components, self.core, self.ceilings = components, core, ceilings.astype(np.float64, order="C")
        self.own_component, self.own_core = components[numbers], core[numbers]
        self.weights, self.rows = cupy.full(len(numbers), np.inf), cupy.full(len(numbers), NO_ROW, np.int64)

    def arguments(self, tree: Tree | None) -> Struct:
        node_component = None
        if tree:
            lowest, highest = (tree.summarise(self.components, extreme) for extreme in ("min", "max"))
            node_component = cupy.where(lowest == highest, lowest, -1)
        return Struct(
            weights=self.weights,
            ceilings=self.ceilings,
            rows=self.rows,
            components=self.components,
            node_component=node_component,
            core=self.core,
            node_min_core=tree and tree.summarise(self.core, "min"),
            node_lowest_row=tree and tree.lowest_row,
        )

    def pruning_radii(self, count: int) -> Array:
        ceiling = self.ceilings[self.own_component]
        return cupy.where(self.own_core <= ceiling, ceiling, -1.0)


class Connect(Reduction):
    earlier = True

    def __init__(self, limit: float, core: Array, tree: Tree | None) -> None:
        self.limit, self.columns, self.parents = limit, core, cupy.arange(len(core), dtype=np.int32)
        self.node_lowest_core = tree and tree.summarise(cupy.where(core, self.parents, np.int32(NO_ROW)), "min")
        self.node_flagged = tree and cupy.zeros(len(tree.lowest_row), bool)

    def arguments(self, tree: Tree | None) -> Struct:
        return Struct(
            sets=self.parents,
            core=self.columns,
            node_lowest_core=self.node_lowest_core,
            node_flagged=self.node_flagged,
            limit=self.limit,
        )

    def pruning_radii(self, count: int) -> Array:
        return cupy.full(count, self.limit)
