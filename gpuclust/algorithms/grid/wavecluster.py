"""WaveCluster (Sheikholeslami, Chatterjee and Zhang, 1998): regions of the wavelet transform of a grid's counts."""

import math
import warnings
from collections.abc import Iterator
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import ClusterMixin

from gpuclust.algorithms.base import Estimator, like_input
from gpuclust.algorithms.grid.common import FEWER_COLUMNS, GRID_CONSTRAINTS, label_cells
from gpuclust.algorithms.grid.defaults import FRACTIONS, USUAL_FRACTION, Pilot
from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Backend
from gpuclust.config import require_memory
from gpuclust.data.executor import Chunk
from gpuclust.persistence.state import saved
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import NON_NEGATIVE, Interval, StrOptions
from gpuclust.structures import cells
from gpuclust.structures.cells import Grid
from gpuclust.structures.dendrogram import number_by_first_row

# Low-pass analysis filters, up to a factor: Haar, Daubechies' of four taps, and two of Cohen, Daubechies and Feauveau.
WAVELETS = {
    "haar": (1, 1),
    "db2": (1 + 3**0.5, 3 + 3**0.5, 3 - 3**0.5, 1 - 3**0.5),
    "cdf22": (-1, 2, 6, 2, -1),
    "cdf42": (3, -12, 5, 40, 5, -12, 3),
}
MAX_AUTO_CELLS, MAX_USEFUL_AXES = 1 << 20, 6


class Resolution(NamedTuple):
    """The cells in clusters at one level of the transform."""

    low: np.ndarray  # these three are the level's Grid
    high: np.ndarray
    shape: np.ndarray
    keys: np.ndarray  # ascending
    labels: np.ndarray
    density: np.ndarray  # the filtered number of rows in each


class WaveCluster(ClusterMixin, Estimator):
    """Clusters of any shape in a few dimensions, at several resolutions, from a wavelet transform of a grid.

    Parameters
    ----------
    n_cells : "auto", int or array of shape (d,), default="auto"
        Intervals on each axis before the transform.
    wavelet : {"cdf22", "cdf42", "db2", "haar"} or array, default="cdf22"
        The wavelet, or the taps of its low-pass filter.
    level : int, default=1
        The resolution of `labels_`. Each level halves the cells on each axis; 0 is the grid as it is.
    n_levels : int, default=3
        Levels 1 to `n_levels` are clustered as well, for `predict(X, level)`.
    threshold : "auto" or float, default="auto"
        A cell is significant if its density is at least this fraction of that around the typical row. If `n_cells` is
        "auto" too, they are the pair that best parts the peaks of the density in a sample, at level 1. Alone,
        `n_cells="auto"` puts several rows in the typical row's cell of level 1, and `threshold="auto"` is 0.25.
    min_cluster_size : "auto" or int, default="auto"
        Regions with a lower filtered count are noise. "auto" is two typical cells' worth, and at most 5% of the rows.
    borders : bool, default=True
        Whether the sparser cells that touch a cluster join it. False is the paper's rule.
    bounds : array of shape (2, d), default=None
        The grid's lower and upper corners. By default it spans all rows but far outliers.
    device : str, default="auto"
        "auto", "cpu", "cuda" or "cuda:N".
    verbose : bool or int, default=0
        Show a progress bar.

    Attributes
    ----------
    labels_ : array of shape (n,)
        Equal to `predict(X)`; -1 is noise.
    resolutions_ : dict from level to Resolution
    n_cells_ : array of shape (d,)
    threshold_ : float
    bounds_ : array of shape (2, d)
    device_ : str

    Examples
    --------
    >>> from gpuclust import WaveCluster
    >>> WaveCluster(n_cells=16).fit_predict([[0], [0.5], [1], [9], [9.5], [10]]).tolist()
    [0, 0, 0, 1, 1, 1]
    """

    _saved = saved("n_cells_", "threshold_", "bounds_", resolutions="_resolutions")
    _parameter_constraints = {
        **GRID_CONSTRAINTS,
        "wavelet": [StrOptions(set(WAVELETS)), "array-like"],
        "level": [Interval(Integral, 0, 32, closed="both")],
        "n_levels": [Interval(Integral, 1, 32, closed="both")],
        "threshold": [StrOptions({"auto"}), NON_NEGATIVE],
    }

    def __init__(
        self,
        n_cells: Any = "auto",
        *,
        wavelet: Any = "cdf22",
        level: int = 1,
        n_levels: int = 3,
        threshold: float | str = "auto",
        min_cluster_size: int | str = "auto",
        borders: bool = True,
        bounds: Any = None,
        device: str = "auto",
        verbose: bool | int = 0,
    ) -> None:
        self.n_cells = n_cells
        self.wavelet = wavelet
        self.level = level
        self.n_levels = n_levels
        self.threshold = threshold
        self.min_cluster_size = min_cluster_size
        self.borders = borders
        self.bounds = bounds
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Count the rows of X, of shape (n, d), into the grid, and find the clusters of each level."""
        with self._fitting() as backend, progress_bar("WaveCluster", 4, self.verbose) as progress:
            taps, executor = self._taps(), self._executor(X, backend, reset=True)
            self.bounds_, sample = cells.survey(executor, self.bounds)
            n_cells, self.threshold_ = self._choose_grid(sample)
            grid = Grid.over(self.bounds_, n_cells)
            job = f"A grid of {grid.shape.max()} cells on each of {executor.shape[1]} axes"
            # The counts with their filtered copies, and the coordinates of the finest level that is clustered.
            clustered = math.prod((grid.shape // 2 + 1).tolist()) if self.level else grid.size
            needed = min(40 * grid.size + 32 * executor.shape[1] * clustered, 10**300)
            require_memory(needed, job, FEWER_COLUMNS, backend.memory_budget())
            if isinstance(self.n_cells, str) and np.count_nonzero(grid.shape > 1) > MAX_USEFUL_AXES:
                message = f"{job} is too coarse to part most clusters; use fewer columns (PCA), STING or HDBSCAN."
                warnings.warn(message, stacklevel=2)
            self.n_cells_ = grid.shape
            progress(1)
            (counts,) = executor.fold(partial(_add_counts, grid), (backend.xp.zeros(grid.size + 1),))
            density, reach, self._resolutions = counts[1:], counts[1:], {}
            progress(1)
            for level in range(max(self.level, self.n_levels) + 1):
                if level:
                    # Negative taps can cancel a cell's rows exactly, so the cells that rows reach are followed apart.
                    reach, _ = approximate(backend.xp, reach, grid, taps, absolute=True)
                    density, grid = approximate(backend.xp, density, grid, taps)
                if level or not self.level:
                    self._resolutions[level] = self._regions(backend, density, reach, grid, executor.shape[0])
            progress(1)
            chosen = self._resolutions[self.level]
            labels = cells.label_by_cell(executor, Grid(*chosen[:3]), chosen.keys, chosen.labels)
            # Filtering can raise a region that holds no row. The last entry is for the label -1.
            used = np.zeros(chosen.labels.max(initial=-1) + 2, bool)
            used[labels], used[-1] = True, False
            names = number_by_first_row(np.where(used, np.arange(len(used)), -1))
            self._resolutions[self.level] = chosen._replace(labels=names[chosen.labels])
            self.labels_ = names[labels]
        return self

    @property
    def resolutions_(self) -> dict[int, Resolution]:
        return {level: Resolution(*found) for level, found in self._resolutions.items()}

    def predict(self, X: Any, level: int | None = None) -> Array:
        """The cluster of each row's cell at `level` (by default that of `labels_`), or -1."""
        with self._predicting() as backend:
            found = self.resolutions_.get(self.level if level is None else level)
            if found is None:
                raise ValueError(f"level must be one that was fitted, {list(self._resolutions)}; raise n_levels.")
            executor = self._executor(X, backend, reset=False)
            return like_input(cells.label_by_cell(executor, Grid(*found[:3]), found.keys, found.labels), X)

    def _taps(self) -> np.ndarray:
        """The filter, with a sum of 2: halving an axis then keeps the number of rows."""
        taps = np.array(WAVELETS[self.wavelet] if isinstance(self.wavelet, str) else self.wavelet, np.float64)
        if (
            taps.ndim != 1
            or not np.isfinite(taps).all()
            or not 0 <= taps @ np.arange(len(taps)) < len(taps) * taps.sum()
        ):
            raise ValueError("wavelet must be a name, or a low-pass filter: finite taps with a positive sum.")
        return 2 * taps / taps.sum()

    def _choose_grid(self, sample: np.ndarray) -> tuple[Any, float]:
        """The intervals on each axis, and the threshold."""
        threshold = USUAL_FRACTION if isinstance(self.threshold, str) else float(self.threshold)
        if not isinstance(self.n_cells, str):
            return self.n_cells, threshold
        most = cells.finest(self.bounds_, MAX_AUTO_CELLS)
        usual = min(2 * cells.choose_n_cells(self.bounds_, sample, MAX_AUTO_CELLS), most)
        pilot = Pilot.of(self.bounds_, sample) if isinstance(self.threshold, str) else None
        return (usual, threshold) if pilot is None else pilot.choose(usual, most, partial(self._trials, pilot.columns))

    def _trials(self, columns: np.ndarray, n_cells: int) -> Iterator[tuple[float, np.ndarray]]:
        grid, backend, n = Grid.over(self.bounds_, n_cells), get_backend("cpu"), columns.shape[1]
        counts = np.bincount(grid.keys(np, columns), minlength=grid.size)
        keys = np.flatnonzero(approximate(np, counts, grid, self._taps(), absolute=True)[0])
        density, grid = approximate(np, counts, grid, self._taps())
        density, coordinates = density[keys], cells.cell_coordinates(keys, grid.shape)
        typical, places = cells.typical(density[density > 0]), cells.find_keys(keys, grid.keys(np, columns))
        for threshold in FRACTIONS:
            labels = label_cells(backend, coordinates, density, threshold * typical, "auto", n, self.borders)
            yield threshold, np.append(labels, -1)[places]

    def _regions(self, backend: Backend, density: Array, reach: Array, grid: Grid, n: int) -> Resolution:
        keys = backend.xp.flatnonzero(reach)
        keys, density = to_host(keys), to_host(density[keys])
        least, coordinates = (
            self.threshold_ * cells.typical(density[density > 0]),
            cells.cell_coordinates(keys, grid.shape),
        )
        labels = label_cells(backend, coordinates, density, least, self.min_cluster_size, n, self.borders)
        return Resolution(*grid, keys[labels >= 0], labels[labels >= 0], density[labels >= 0])


def _add_counts(grid: Grid, chunk: Chunk, total: tuple[Array]) -> None:
    """Entry 0 counts the rows outside the grid."""
    (keys,) = cells.map_columns(grid.keys, chunk)
    keys += 1
    total[0][:] += chunk.backend.xp.bincount(keys, minlength=grid.size + 1)


def approximate(xp: Any, density: Array, grid: Grid, taps: np.ndarray, absolute: bool = False) -> tuple[Array, Grid]:
    """One level of the transform: the low-pass band along every axis, flat, and the grid that it lies on.

    out[i] = sum over t of taps[t] * in[2i + t - delay], with zeros beyond the ends. Each new cell is centred on
    its filter's centre of mass, so that no wavelet shifts the clusters against the rows. With `absolute`, the taps
    lose their signs, and the grid is the same.
    """
    centre = float(taps @ np.arange(len(taps))) / 2
    delay = math.ceil(centre - 0.5)
    edge = centre - delay - 0.5  # where the first new cell starts, in old cells: within (-1, 0]
    low, high, shape = (part.copy() for part in grid)
    for axis in np.flatnonzero(grid.shape > 1):
        old, new = int(shape[axis]), math.ceil((shape[axis] - edge) / 2)
        lines = density.reshape(math.prod(shape[:axis].tolist()), old, -1)
        out = xp.zeros((lines.shape[0], new, lines.shape[2]))
        for t, tap in enumerate(taps.tolist()):
            first = max(-((t - delay) // 2), 0)
            source = lines[:, 2 * first + t - delay :: 2][:, : max(new - first, 0)]
            out[:, first : first + source.shape[1]] += (abs(tap) if absolute else tap) * source
        width = grid.widths[axis]
        low[axis] += edge * width
        high[axis] += (edge + 2 * new - old) * width
        density, shape[axis] = out.reshape(-1), new
    return density, Grid(low, high, shape)
