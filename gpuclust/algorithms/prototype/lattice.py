"""The geometry of a self-organising map. Unit (r, c) has the number r * columns + c."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuclust.algorithms.prototype.nearest import metric_distance
from gpuclust.backend.protocol import Array, Backend

# Smaller factors count as zero: their products would be denormal, which is slow and inexact.
MIN_FACTOR = 1e-60


class Lattice(NamedTuple):
    """Neighbouring units lie 1 apart. On a hexagonal map, odd rows are shifted right by half of that."""

    rows: int
    columns: int
    hexagonal: bool

    @property
    def units(self) -> int:
        return self.rows * self.columns

    def positions(self) -> np.ndarray:
        """The (units, 2) x and y of each unit."""
        row, column = np.divmod(np.arange(self.units), self.columns)
        if self.hexagonal:
            return np.column_stack([column + row % 2 / 2, row * np.sqrt(0.75)])
        return np.column_stack([column, row]).astype(np.float64)

    def adjacent(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Whether the units touch: each has up to 6 such neighbours, or 8 on a rectangular map."""
        x, y = self.positions().T
        return np.square(x[first] - x[second]) + np.square(y[first] - y[second]) < 2.5

    def smooth(self, backend: Backend, values: Array, sigma: float) -> Array:
        """For each unit, the sum of the (units, d) `values` weighted by exp(-gap^2 / (2 sigma^2)), gap on the map.

        The Gaussian is a product of one along y and one along x, so no (units, units) matrix is needed.
        A hexagonal map is two interleaved rectangular ones.
        """
        xp, places = backend.xp, self.positions().reshape(self.rows, self.columns, 2)
        kinds = min(self.rows, 1 + self.hexagonal)
        grid = values.reshape(self.rows, -1)
        result = xp.zeros((self.rows, self.columns, values.shape[1]))

        def factors(targets: np.ndarray, sources: np.ndarray) -> Array:
            gaussian = np.exp(-0.5 * np.square(np.subtract.outer(targets, sources) / max(sigma, 1e-3)))
            return backend.asarray(np.where(gaussian < MIN_FACTOR, 0.0, gaussian))

        for source in range(kinds):
            along_y = xp.matmul(factors(places[:, 0, 1], places[source::kinds, 0, 1]), grid[source::kinds])
            along_y = along_y.reshape(result.shape)
            for target in range(kinds):
                along_x = factors(places[target, :, 0], places[source, :, 0])
                result[target::kinds] += xp.matmul(along_x, along_y[target::kinds])
        return result.reshape(values.shape)

    def links(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Every ordered pair of adjacent units, in groups within which no unit comes first twice."""
        units = np.arange(self.units)
        for step in sorted({1, self.columns - 1, self.columns, self.columns + 1} - {0}):
            first = units[:-step][self.adjacent(units[:-step], units[step:])]
            yield first, first + step
            yield first + step, first

    def busiest_neighbors(self, hits: np.ndarray) -> np.ndarray:
        """For each unit, the adjacent one with the most hits, or itself if none has more."""
        busiest = np.arange(self.units)
        for units, others in self.links():
            busiest[units] = np.where(hits[others] > hits[busiest[units]], others, busiest[units])
        return busiest

    def u_matrix(self, weights: np.ndarray, spherical: bool) -> np.ndarray:
        """For each unit, the mean distance from its row of the (units, d) `weights` to those of adjacent units."""
        total, count = np.zeros(self.units), np.zeros(self.units)
        for units, others in self.links():
            total[units] += metric_distance(np.square(weights[units] - weights[others]).sum(axis=1), spherical)
            count[units] += 1
        return (total / np.maximum(count, 1)).reshape(self.rows, self.columns)
