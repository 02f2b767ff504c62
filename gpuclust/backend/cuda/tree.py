"""A k-d tree of boxes whose nodes have 32 children. kernels/search_tree.cu describes its layout."""

from functools import cached_property

import cupy
import numpy as np

from gpuclust.backend.cuda.launch import LANES, Struct
from gpuclust.backend.cuda.rows import Rows
from gpuclust.backend.metric import Metric
from gpuclust.backend.protocol import Array


class Tree(Struct):
    def __init__(self, rows: Rows, metric: Metric) -> None:
        self.rows, self.metric, self.size = rows, metric, len(rows.values)
        coordinates = coordinates_of(rows, metric)
        self.order = _spatial_order(coordinates).astype(np.int32)
        coordinates = coordinates[self.order]
        lows, highs = _levels(coordinates, "min"), _levels(coordinates, "max")
        starts = np.cumsum([0, *map(len, lows)])
        self.level_starts, self.levels = cupy.asarray(starts, np.int32), len(lows)
        self.lows, self.highs = (cupy.ascontiguousarray(cupy.concatenate(ends).T) for ends in (lows, highs))
        self.coordinates = cupy.ascontiguousarray(coordinates.T)
        super().__init__(
            coordinates=self.coordinates,
            lows=self.lows,
            highs=self.highs,
            order=self.order,
            level_starts=self.level_starts,
            size=self.size,
            nodes=starts[-1],
            axes=coordinates.shape[1],
            levels=self.levels,
        )

    @cached_property
    def float32(self) -> Struct:
        """`Float32Tree` of kernels/search_tree.cu, about the row in the middle of the order."""
        centre = self.coordinates[:, self.size // 2, None].copy()
        return Struct(
            *((part - centre).astype(np.float32) for part in (self.coordinates, self.lows, self.highs)), centre
        )

    @cached_property
    def lowest_row(self) -> Array:
        return cupy.concatenate(_levels(self.order, "min"))

    @cached_property
    def positions(self) -> Array:
        """The place of each row in the order."""
        positions = cupy.empty(self.size, np.int32)
        positions[self.order] = cupy.arange(self.size, dtype=np.int32)
        return positions

    def summarise(self, values: Array, reduction: str) -> Array:
        """For each node, the "min", "max" or "sum" of the values of its rows."""
        return cupy.concatenate(_levels(values[self.order], reduction))


def coordinates_of(rows: Rows, metric: Metric) -> Array:
    """The rows in float64, or under haversine their unit vectors."""
    places = rows.gather()
    if metric.name != "haversine":
        return places
    north, east = places[:, 0], places[:, 1]
    return cupy.stack([cupy.cos(north) * cupy.cos(east), cupy.cos(north) * cupy.sin(east), cupy.sin(north)], axis=1)


def _levels(values: Array, reduction: str) -> list[Array]:
    """The reduction over each 32 values, over each 32 of those, and so on until there are 32 or fewer."""
    levels: list[Array] = []
    while not levels or len(values) > LANES:
        padded = cupy.empty((-(-len(values) // LANES) * LANES, *values.shape[1:]), values.dtype)
        padded[: len(values)], padded[len(values) :] = values, 0 if reduction == "sum" else values[-1]
        values = getattr(padded.reshape(-1, LANES, *values.shape[1:]), reduction)(axis=1)
        levels.append(values)
    return levels


def _spatial_order(coordinates: Array) -> Array:
    """The order of a k-d tree: sort each part along its widest axis, cut it into equal parts, and repeat.

    All parts are sorted at once, by their number plus the coordinate squashed into (0, 1). The order decides only the
    speed of a search, so a sample will do for the axis. Equal rows keep their order, which lets ties prune.
    """
    n, d = coordinates.shape
    order = positions = cupy.arange(n)
    cuts = 4 if d <= 3 else 2  # Cutting in four halves the sorts, but would leave some of many axes uncut.
    size = LANES
    while size < n:
        size *= cuts
    while size > LANES:
        starts = cupy.arange(0, n, size)
        sampled = starts[:, None] + cupy.minimum(n - starts, size)[:, None] * cupy.arange(16) // 16
        sample = coordinates[order[sampled]]
        spread = sample.max(axis=1) - sample.min(axis=1)
        parts, axis = cupy.arange(len(starts)), spread.argmax(axis=1)
        middle, width = cupy.sort(sample[parts, :, axis], axis=1)[:, 8], spread[parts, axis]
        part = positions // size
        offset = coordinates[order, axis[part]] - middle[part]
        order = order[cupy.argsort(part + 0.5 + 0.49 * offset / (cupy.abs(offset) + width[part] + 1e-300))]
        size //= cuts
    return order
