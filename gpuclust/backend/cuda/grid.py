"""`GridSearch` on a GPU. See kernels/grid.cu."""

import cupy
import numpy as np

from gpuclust.backend.cuda.launch import Kernel, Struct
from gpuclust.backend.cuda.memory import contiguous
from gpuclust.backend.cuda.reductions import NO_ROW
from gpuclust.backend.cuda.rows import Rows
from gpuclust.backend.cuda.sums import add_by_segment
from gpuclust.backend.cuda.tree import coordinates_of
from gpuclust.backend.grid import BAND, MARGIN, Cells, Layout
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import Components
from gpuclust.backend.points_protocol import Array

MAKE_KEYS = Kernel("grid.cu", "make_keys")
PLACE_ROWS = Kernel("grid.cu", "place_rows")
FIND_CORE = Kernel("grid.cu", "find_core", threads=128)
UNITE_CELLS = Kernel("grid.cu", "unite_cells", threads=128)
ROOT_CELLS = Kernel("grid.cu", "root_cells")
LABEL_ROWS = Kernel("grid.cu", "label_rows", threads=128)


class CudaGridSearch:
    def __init__(self, rows: Rows, metric: Metric, limit: float, weights: Array | None) -> None:
        self.xp, self.rows, self.metric, self.limit = cupy, rows, metric, limit
        self.weights = contiguous(weights, np.float64)
        self.coordinates = cupy.ascontiguousarray(coordinates_of(rows, metric).T)
        self.axes, self.n = self.coordinates.shape

    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        # CuPy reduces a whole contiguous array on all multiprocessors, but each of a few rows on only one.
        found = cupy.stack([extreme for axis in self.coordinates for extreme in (axis.min(), axis.max())]).get()
        return found[::2].copy(), found[1::2].copy()

    def sort(self, layout: Layout) -> Array:
        low, strides, self.runs = (cupy.asarray(part) for part in (layout.low, layout.strides, layout.runs))
        described = Struct(self.coordinates, low, strides, layout.scale, self.n, self.axes)
        keys = cupy.empty(self.n, np.int64)
        MAKE_KEYS.over_threads(self.n, described, keys)
        self.order = cupy.argsort(keys)
        keys = keys[self.order]
        starts_cell = cupy.ones(self.n, bool)
        cupy.not_equal(keys[1:], keys[:-1], out=starts_cell[1:])
        self.places = cupy.empty((self.n, 4), np.int32)
        PLACE_ROWS.over_threads(self.n, described, self.order, cupy.cumsum(starts_cell, dtype=np.int32), self.places)
        self.weights = None if self.weights is None else self.weights[self.order]
        del self.coordinates
        return keys

    def masses(self, starts: Array) -> Array:
        masses = cupy.zeros(len(starts) - 1)
        add_by_segment(None, None, cupy.ascontiguousarray(self.places[:, 3]), self.weights, None, masses)
        return masses

    def find_core(self, cells: Cells, least: float) -> None:
        self.cell_count, squared_radius = len(cells.keys), self.axes / (1 - MARGIN) ** 2
        self.grid = Struct(
            rows=self.rows,
            places=self.places,
            order=self.order,
            keys=cells.keys,
            starts=cells.starts,
            runs=self.runs,
            core=cupy.empty(self.n, bool),
            lowest=cupy.full(self.cell_count, NO_ROW, np.int32),
            limit=self.limit,
            size=self.n,
            cell_count=self.cell_count,
            run_count=len(self.runs),
            haversine=int(self.metric.name == "haversine"),
            inner=np.float32(squared_radius * (1 - BAND)),
            outer=np.float32(squared_radius * (1 + BAND)),
        )
        FIND_CORE.over_threads(self.n, self.grid, cells.dense, self.weights, least)
        self.parents = cupy.arange(self.n, dtype=np.int32)

    def unite(self) -> bool:
        long_scans = cupy.zeros(self.cell_count + 1, np.int32)
        UNITE_CELLS.over_threads(self.n, self.grid, self.parents, long_scans)
        return not long_scans[-1].item()

    def label(self) -> Components:
        found = Components(cupy.empty(self.n, np.int64), cupy.empty(self.n, bool))
        ROOT_CELLS.over_threads(self.cell_count, self.grid, self.parents)
        LABEL_ROWS.over_threads(self.n, self.grid, *found)
        return found
