"""The MeanShift estimator."""

import warnings
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from gpuclust.algorithms.base import Estimator, like_input
from gpuclust.algorithms.density.climbing import (
    BLOCK_VALUES,
    KernelDensity,
    climb,
    distances_to_rank,
    distinct_rows,
    highest_modes,
    length,
    require_room_to_climb,
)
from gpuclust.algorithms.density.fitted_rows import threads_for
from gpuclust.backend.arrays import result_dtype, to_host
from gpuclust.backend.metric import Metric, parse_metric
from gpuclust.backend.pairs_protocol import PairIndex
from gpuclust.backend.protocol import Array, Backend, Detail, Points
from gpuclust.centroids.steps import label_rows
from gpuclust.data.inputs import as_dataset
from gpuclust.errors import RowError
from gpuclust.persistence.state import saved
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import POSITIVE, POSITIVE_INTEGER, Interval, StrOptions

# As in scikit-learn: the fraction of the bandwidth at which a climb ends, and of the rows within a default one.
TOLERANCE, QUANTILE = 1e-3, 0.3


class MeanShift(ClusterMixin, Estimator):
    """Mean shift with a flat kernel: clusters are the modes of the density, and rows take the nearest.

    Parameters
    ----------
    bandwidth : float, default=None
        The kernel's radius, in `metric`. By default it is the mean distance within which a row has 30% of all
        rows, which takes all n^2 distances to find.
    seeds : array of shape (m, d), default=None
        Where the climbs start. By default, at every row.
    bin_seeding : bool, default=False
        Without `seeds`, start from the occupied cells of a grid whose side is the bandwidth.
    min_bin_freq : int, default=1
        The fewest rows in a cell that is a seed.
    cluster_all : bool, default=True
        If False, `labels_` is -1 for rows beyond the bandwidth of every centre.
    max_iter : int, default=300
        The most steps in a climb, after its first.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine", rows count by direction alone, and centres have unit length.
    n_jobs : int, default=None
        A positive number sets the CPU threads of `fit`.
    device : str, default="auto"
    verbose : bool or int, default=0

    Attributes
    ----------
    cluster_centers_ : array of shape (k, d)
        The modes, with the most rows within the bandwidth first.
    labels_ : array of shape (n,)
    bandwidth_ : float
    n_iter_ : int
        The most steps that a climb took, after its first.
    device_ : str

    Examples
    --------
    >>> from gpuclust import MeanShift
    >>> MeanShift(bandwidth=3).fit([[0], [1], [2], [10], [12]]).cluster_centers_.tolist()
    [[1.0], [11.0]]
    """

    _saved = saved("cluster_centers_", "bandwidth_", "n_iter_")
    _parameter_constraints = {
        **Estimator._parameter_constraints,
        "bandwidth": [POSITIVE, None],
        "seeds": ["array-like", None],
        "bin_seeding": ["boolean"],
        "min_bin_freq": [POSITIVE_INTEGER],
        "cluster_all": ["boolean"],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "metric": [StrOptions({"euclidean", "cosine"})],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        *,
        bandwidth: float | None = None,
        seeds: Any = None,
        bin_seeding: bool = False,
        min_bin_freq: int = 1,
        cluster_all: bool = True,
        max_iter: int = 300,
        metric: str = "euclidean",
        n_jobs: int | None = None,
        device: str = "auto",
        verbose: bool | int = 0,
    ) -> None:
        self.bandwidth = bandwidth
        self.seeds = seeds
        self.bin_seeding = bin_seeding
        self.min_bin_freq = min_bin_freq
        self.cluster_all = cluster_all
        self.max_iter = max_iter
        self.metric = metric
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the modes of X, of shape (n, d), and label its rows."""
        self.fit_table(X)
        return self

    def fit_table(self, X: Any, y: Any = None, **options: Any) -> dict[str, np.ndarray]:
        with self._fitting() as backend, threads_for(self.n_jobs):
            metric = parse_metric(self.metric)
            points = self._points(X, backend, reset=True, unit_rows=metric.unit_rows)
            seeds = None if self.seeds is None else self._given_seeds(backend, metric)
            index = backend.pairs.index(points, metric)
            self.bandwidth_ = float(self.bandwidth or self._estimate_bandwidth(index, backend))
            side = length(metric, self.bandwidth_)
            if seeds is None:
                seeds = self._binned_seeds(points, backend, metric, side) if self.bin_seeding and side else points
            require_room_to_climb(seeds)
            with progress_bar("mean shift", 1, self.verbose) as progress:
                kde = KernelDensity(index, backend, self.bandwidth_)
                ascents = climb(kde, seeds, TOLERANCE * side, self.max_iter + 1, progress=progress)
            if not ascents.densities.any():
                raise ValueError(
                    f"No point was within bandwidth={self.bandwidth_:g} of any seed; raise it, or seed differently."
                )
            modes = ascents.modes[highest_modes(ascents, 0, metric.limit(self.bandwidth_), backend)]
            self.cluster_centers_, self.n_iter_ = modes.astype(result_dtype(points.values.dtype)), ascents.steps - 1
            table = self._table(*map(to_host, points.nearest(self._centres(backend), detail=Detail.DISTANCES)[:2]))
            self.labels_ = table["label"]
        return table

    def predict(self, X: Any) -> Array:
        """The nearest centre of each row. As in scikit-learn, that is never -1, whatever `cluster_all` is."""
        return like_input(self._search(X, Detail.LABELS)[0], X)

    def predict_table(self, X: Any) -> dict[str, np.ndarray]:
        return self._table(*self._search(X, Detail.DISTANCES))

    def _search(self, X: Any, detail: Detail) -> tuple[np.ndarray, ...]:
        with self._predicting() as backend:
            executor = self._executor(X, backend, reset=False, unit_rows=self.metric == "cosine")
            return executor.map(partial(label_rows, self._centres(backend), detail))

    def _centres(self, backend: Backend) -> Array:
        return backend.points(self.cluster_centers_, self.metric == "cosine").take()

    def _table(self, labels: np.ndarray, squared: np.ndarray) -> dict[str, np.ndarray]:
        distances = parse_metric(self.metric).distance(squared)
        return {"label": np.where(self.cluster_all | (distances <= self.bandwidth_), labels, -1), "distance": distances}

    def _estimate_bandwidth(self, index: PairIndex, backend: Backend) -> float:
        rank = max(int(index.size * QUANTILE), 1)
        with progress_bar("bandwidth", 1, self.verbose) as progress:
            return float(distances_to_rank(index, backend, np.arange(index.size), rank, progress).mean())

    def _given_seeds(self, backend: Backend, metric: Metric) -> Points:
        seeds = as_dataset(self.seeds)
        if seeds.shape[1] != self.n_features_in_:
            raise ValueError(f"seeds has {seeds.shape[1]} columns, but X has {self.n_features_in_}.")
        try:
            return backend.points(seeds.read(), metric.unit_rows)
        except RowError as error:
            raise RowError(error.row, error.cause, "seeds") from None

    def _binned_seeds(self, points: Points, backend: Backend, metric: Metric, side: float) -> Points:
        if metric.unit_rows:
            raise ValueError("bin_seeding needs metric='euclidean'; for cosine, pass a sample of the rows as seeds.")
        n, d = points.shape
        blocks = np.array_split(np.arange(n), min(-(-n * d // BLOCK_VALUES), n))
        binned = (np.rint(to_host(points.take(backend.asarray(rows))) / side) + 0.0 for rows in blocks)
        parts, counts = zip(*(_count_cells(cells, None) for cells in binned), strict=True)
        cells, totals = _count_cells(np.concatenate(parts), np.concatenate(counts))
        cells = cells[totals >= self.min_bin_freq]
        if not len(cells):
            raise ValueError(f"No cell has min_bin_freq={self.min_bin_freq} rows; lower it, or raise the bandwidth.")
        if len(cells) == n:
            warnings.warn(f"Binning data failed: at bandwidth={side:g} no rows share a cell.", stacklevel=2)
            return points
        return backend.points(cells * side)


def _count_cells(cells: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    kept, sets = distinct_rows(cells)
    return cells[kept], np.bincount(sets, weights)
