"""`GridSearch` on the CPU. grid_kernels.py has its loops."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust.backend.cpu import grid_kernels as kernels
from gpuclust.backend.cpu.grid_kernels import LOOKAHEAD, NO_ROOT, WIDTH, CellList, Reach, SortedRows
from gpuclust.backend.cpu.points import CpuPoints
from gpuclust.backend.grid import BAND, MAX_AXES, MAX_KEY, REACH, Cells, Layout
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import Components
from gpuclust.config import thread_count
from gpuclust.host.reduced_distance import on_sphere
from gpuclust.host.threads import map_blocks, map_rows
from gpuclust.host.union_find import lowest_rows

MIN_SORTED_PART = 1 << 15  # keys; fewer do not repay a thread


class CpuGridSearch:
    xp: Any = np

    def __init__(self, points: CpuPoints, metric: Metric, limit: float, weights: np.ndarray | None) -> None:
        self.n, self.limit, self.weights = points.shape[0], limit, weights
        as_given = not metric.unit_rows and points.values.dtype == np.float64
        self.coordinates = np.require(points.values, requirements=["C", "A", "W"]) if as_given else points.take()
        self.angles = np.empty((0, 2))
        if metric.name == "haversine":
            self.angles, self.coordinates = self.coordinates, np.empty((self.n, 3))
            map_rows(self._put_on_sphere, self.n, 200)

    def _put_on_sphere(self, start: int, stop: int) -> None:
        self.coordinates[start:stop] = on_sphere(self.angles[start:stop])

    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        parts = np.array(map_rows(lambda start, stop: kernels.extremes(self.coordinates[start:stop]), self.n, 4))
        return parts[:, 0].min(axis=0), parts[:, 1].max(axis=0)

    def sort(self, layout: Layout) -> np.ndarray:
        n, given, self.layout = self.n, self.coordinates, layout
        # With the row's number in the key's low bits, a plain sort serves, which is several times as fast.
        row_bits = n.bit_length() if layout.key_bits + n.bit_length() < 64 else 0
        keys, numbering = np.empty(n, np.int64), (layout.low, layout.scale, layout.strides, row_bits)
        map_rows(lambda start, stop: kernels.make_keys(given, *numbering, start, stop, keys), n, 10)
        if row_bits:
            _sort_on_all_threads(keys)
            order = np.empty(n, np.int64)
        else:
            order = np.argsort(keys)
            keys = keys[order]
        coordinates = np.zeros((given.shape[1], n + WIDTH))
        map_rows(lambda start, stop: kernels.gather(given, row_bits, start, stop, keys, order, coordinates), n, 20)
        del self.coordinates
        weights = np.empty(0) if self.weights is None else self.weights[order]
        band = BAND if len(self.angles) else 0.0
        limits = self.limit * (1 - band), self.limit, self.limit * (1 + band)
        self.rows = SortedRows(coordinates, order, weights, self.angles, np.zeros(n, bool), *limits)
        return keys

    def masses(self, starts: np.ndarray) -> np.ndarray:
        return np.add.reduceat(self.rows.weights, starts[:-1])

    def find_core(self, cells: Cells, least: float) -> None:
        self.cells = CellList(_padded(cells.keys), cells.starts, cells.starts[1:])
        lowest = np.empty(len(cells.keys), np.int64)
        self._walk(kernels.find_core, self.cells, self.cells, cells.dense, least, lowest)
        kept = np.flatnonzero(lowest != NO_ROOT)
        self.core_cells = CellList(_padded(cells.keys[kept]), cells.starts[kept], cells.starts[1:][kept])
        self.lowest, self.parents = lowest[kept], np.arange(len(kept))

    def unite(self) -> bool:
        def unite(*arguments: Any) -> bool:
            return kernels.unite_cells(*arguments, self.parents, np.empty((2, MAX_AXES)))

        # Each pair of cells is seen from the later one.
        return all(self._walk(unite, self.core_cells, self.core_cells, earlier_only=True))

    def label(self) -> Components:
        roots = lowest_rows(self.parents, np.ones(len(self.parents), bool), self.lowest)
        found = Components(np.full(self.n, -1), np.zeros(self.n, bool))
        self._walk(kernels.label_rows, self.cells, self.core_cells, roots, *found)
        return found

    def _walk(
        self, kernel: Callable[..., Any], own: CellList, others: CellList, *more: Any, earlier_only: bool = False
    ) -> list[Any]:
        """Run a kernel over the cells `own`, on all threads, with cursors into `others`."""
        runs, strides = self.layout.runs, self.layout.strides
        runs = runs[runs[:, 0] <= 0] if earlier_only else runs
        bounds, wide = runs[:, :1] + [-REACH, REACH + 1], 0
        if len(strides) == MAX_AXES:
            planes = bounds[runs[:, 1] == 0] + REACH * strides[1] * np.array([-1, 1])
            bounds, wide = np.concatenate([planes, bounds]), len(planes)
        bounds = np.minimum(bounds, 0) if earlier_only else bounds

        def task(start: int, stop: int) -> Any:
            cursors = np.searchsorted(others.keys, own.keys[start] + bounds)
            return kernel(self.rows, own, start, stop, others, Reach(bounds, cursors, wide), *more)

        count = len(own.keys) - LOOKAHEAD
        return map_rows(task, count, 200 + 20 * self.n / max(count, 1))


def _padded(keys: np.ndarray) -> np.ndarray:
    return np.concatenate([keys, np.full(LOOKAHEAD, MAX_KEY)])


def _sort_on_all_threads(keys: np.ndarray) -> None:
    """Split at medians until each thread has a part, then sort the parts. NumPy does both without the GIL."""
    parts = [keys]

    def split(i: int, _: int) -> list[np.ndarray]:
        middle = len(parts[i]) // 2
        parts[i].partition(middle)
        return [parts[i][:middle], parts[i][middle:]]

    while len(parts) < thread_count() and len(parts[0]) >= 2 * MIN_SORTED_PART:
        parts = [half for halves in map_blocks(split, len(parts), 1) for half in halves]
    map_blocks(lambda i, _: parts[i].sort(), len(parts), 1)
