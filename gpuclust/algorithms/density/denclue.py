"""The DENCLUE estimator (Hinneburg and Keim, 1998), climbing as DENCLUE 2.0 does (Hinneburg and Gabriel, 2007)."""

from functools import partial
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.base import ClusterMixin

from gpuclust.algorithms.base import like_input
from gpuclust.algorithms.density.climbing import (
    Ascents,
    KernelDensity,
    climb,
    distances_to_rank,
    highest_modes,
    length,
    require_room_to_climb,
)
from gpuclust.algorithms.density.fitted_rows import FittedRows, RowKeeper
from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import Metric, parse_metric
from gpuclust.backend.pairs_protocol import PairIndex, Progress, quiet
from gpuclust.backend.protocol import Array, Backend, Detail, Points
from gpuclust.data.executor import Chunk
from gpuclust.persistence.state import saved
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import NON_NEGATIVE, POSITIVE, POSITIVE_INTEGER, Interval, StrOptions
from gpuclust.structures import density_peaks
from gpuclust.structures.dendrogram import number_by_first_row

# In bandwidths: the kernel is cut off where it falls below exp(-8).
CUTOFF = 4
BANDWIDTH_SAMPLE = 256
# Values of `min_density`, over the median density at the rows. Of equally good ones the earliest is taken.
USUAL_FRACTION = 0.75
FRACTIONS = (USUAL_FRACTION, 0.6, 0.9, 0.45, 1.05, 0.3, 1.2, 0.15, 1.4, 1.6, 2.0)


class DENCLUE(ClusterMixin, RowKeeper):
    """Clusters as the peaks of a Gaussian kernel density, joined where a high ridge runs between them.

    The density at x is the sum of exp(-|x - row|^2 / (2 bandwidth^2)) over the rows within 4 bandwidths.
    It counts in rows: a row alone has a density of 1. Each row climbs to an attractor, and is noise if the density
    there is below `min_density`. An attractor within a bandwidth of a higher one gives way to it. Two attractors share
    a cluster if each has a row with `min_density`, and those rows are within a bandwidth of each other.

    Parameters
    ----------
    bandwidth : float, default=None
        The kernel's standard deviation, as a distance in `metric`. By default, half the median distance within
        which a row has sqrt(n) rows; in over 6 columns, less.
    min_density : float, default=None
        By default, three quarters of the median density at the rows. In up to 6 columns, if `bandwidth` is not given
        either, it is the level that best parts the peaks of a kNN density in a sample.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine", the density and the climbs are on the unit sphere.
    tol : float, default=1e-3
        A climb ends at a step of this fraction of the bandwidth.
    max_iter : int, default=300
        The most steps in a climb.
    merge_within : float, default=0
        Climbs that meet in a grid cell whose diagonal is this fraction of the bandwidth go on as one. About 0.1 leaves
        far fewer climbs on large sets in few dimensions, and may move rows that lie on a watershed.
    device : str, default="auto"
    verbose : bool or int, default=0

    Attributes
    ----------
    labels_ : array of shape (n,)
        Clusters are numbered by their first rows.
    densities_ : array of shape (n,)
    attractors_ : array of shape (m, d)
        The peaks that have `min_density`, the highest first.
    attractor_labels_, attractor_densities_ : arrays of shape (m,)
    bandwidth_, min_density_ : float
    n_iter_ : int
        The most steps that a climb took.
    device_ : str

    Examples
    --------
    >>> from gpuclust import DENCLUE
    >>> DENCLUE(bandwidth=1, min_density=1.5).fit_predict([[0], [1], [2], [10], [11], [30]]).tolist()
    [0, 0, 0, 1, 1, -1]
    """

    _saved = saved(
        "densities_",
        "attractors_",
        "attractor_labels_",
        "attractor_densities_",
        "bandwidth_",
        "min_density_",
        "n_iter_",
    )
    _parameter_constraints = {
        **RowKeeper._parameter_constraints,
        "bandwidth": [POSITIVE, None],
        "min_density": [NON_NEGATIVE, None],
        "metric": [StrOptions({"euclidean", "cosine"})],
        "tol": [NON_NEGATIVE],
        "max_iter": [POSITIVE_INTEGER],
        "merge_within": [Interval(Real, 0, 1, closed="both")],
    }

    def __init__(
        self,
        bandwidth: float | None = None,
        min_density: float | None = None,
        *,
        metric: str = "euclidean",
        tol: float = 1e-3,
        max_iter: int = 300,
        merge_within: float = 0.0,
        device: str = "auto",
        verbose: bool | int = 0,
    ) -> None:
        self.bandwidth = bandwidth
        self.min_density = min_density
        self.metric = metric
        self.tol = tol
        self.max_iter = max_iter
        self.merge_within = merge_within
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster X, of shape (n, d). The model keeps a copy of X, for `predict`."""
        self.fit_table(X)
        return self

    def fit_table(self, X: Any, y: Any = None, **options: Any) -> dict[str, np.ndarray]:
        with self._fitting() as backend:
            metric = parse_metric(self.metric)
            points = self._points(X, backend, reset=True, unit_rows=metric.unit_rows)
            require_room_to_climb(points)
            index = backend.pairs.index(points, metric)
            self.bandwidth_ = float(self.bandwidth or _estimate_bandwidth(index, backend))
            with progress_bar("DENCLUE", 1, self.verbose) as progress:
                ascents = self._climber().run(
                    index, backend, points, self.merge_within / np.sqrt(points.shape[1]), progress
                )
            self.densities_, self.n_iter_ = ascents.start_densities, ascents.steps
            self.min_density_ = self._min_density(index, backend, ascents)
            peaks = highest_modes(ascents, self.min_density_, metric.limit(self.bandwidth_), backend)
            self.attractors_, self.attractor_densities_ = ascents.modes[peaks], ascents.densities[peaks]
            reached, self.labels_ = self._label(index, backend, ascents, peaks, self.min_density_)
            self.attractor_labels_ = np.empty(len(peaks), np.int32)
            self.attractor_labels_[reached[reached >= 0]] = self.labels_[reached >= 0]
            self._keep_rows(index)
        return {"label": self.labels_, "density": self.densities_}

    def predict(self, X: Any) -> Array:
        """The cluster of the attractor to which each row climbs on the fitted density, or -1."""
        return like_input(self.predict_table(X)["label"], X)

    def predict_table(self, X: Any) -> dict[str, np.ndarray]:
        with self._predicting() as backend:
            step = partial(_climb_chunk, self._fitted_rows(), self._climber(), self.attractors_, self.min_density_)
            reached, densities = self._executor(X, backend, reset=False, unit_rows=self.metric == "cosine").map(step)
        return {"label": np.append(self.attractor_labels_, np.int32(-1))[reached], "density": densities}

    def _metric(self) -> Metric:
        return parse_metric(self.metric)

    def _climber(self) -> "_Climber":
        return _Climber(self.bandwidth_, self.tol, self.max_iter)

    def _min_density(self, index: PairIndex, backend: Backend, ascents: Ascents) -> float:
        if self.min_density is not None:
            return float(self.min_density)
        median, rows = float(np.median(self.densities_)), density_peaks.pilot_rows(index.size)
        if self.bandwidth is not None or index.points.shape[1] > density_peaks.MAX_COLUMNS:
            return USUAL_FRACTION * median
        pilot = density_peaks.pilot_labels(to_host(index.points.take(backend.asarray(rows))))
        if pilot is None:
            return USUAL_FRACTION * median
        peaks = highest_modes(ascents, min(FRACTIONS) * median, index.metric.limit(self.bandwidth_), backend)
        trials = (
            (level, self._label(index, backend, ascents, peaks[ascents.densities[peaks] >= level], level)[1][rows])
            for level in median * np.array(FRACTIONS)
        )
        return float(density_peaks.best_setting(pilot, trials))

    def _label(
        self, index: PairIndex, backend: Backend, ascents: Ascents, peaks: np.ndarray, min_density: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's attractor among the modes `peaks`, and its cluster."""
        reached = _attractors_reached(ascents, ascents.modes[peaks], min_density, np.inf, backend)
        dense = np.flatnonzero((self.densities_ >= min_density) & (reached >= 0))
        clusters = np.append(self._join_along_ridges(index, backend, reached, dense, len(peaks)), -1)
        return reached, number_by_first_row(clusters[reached])

    def _join_along_ridges(
        self, index: PairIndex, backend: Backend, reached: np.ndarray, dense: np.ndarray, count: int
    ) -> np.ndarray:
        """A cluster for each of `count` attractors, by the links between the rows `dense`."""
        if count < 2 or not len(dense):
            return np.arange(count)
        points = backend.points(index.points.values[backend.asarray(dense)], index.metric.unit_rows)
        roots = to_host(backend.pairs.index(points, index.metric).components(self.bandwidth_).roots)
        links = coo_array((np.ones(len(dense)), (reached[dense], reached[dense[roots]])), (count, count))
        return connected_components(links, directed=False)[1]


class _Climber(NamedTuple):
    bandwidth: float
    tol: float
    max_iter: int

    def run(self, index: PairIndex, backend: Backend, starts: Points, cell: float, progress: Progress) -> Ascents:
        sigma = length(index.metric, self.bandwidth)
        radius = self.bandwidth * (CUTOFF**2 if index.metric.unit_rows else CUTOFF)
        return climb(
            KernelDensity.gaussian(index, backend, radius, sigma),
            starts,
            self.tol * sigma,
            self.max_iter,
            cell * sigma,
            progress,
        )


def _climb_chunk(
    rows: FittedRows, climber: _Climber, attractors: np.ndarray, min_density: float, chunk: Chunk
) -> tuple[Array, Array]:
    backend, index = chunk.backend, rows.index(chunk.backend)
    ascents = climber.run(index, backend, chunk.points, 0, quiet)
    reached = _attractors_reached(ascents, attractors, min_density, index.metric.limit(climber.bandwidth), backend)
    return backend.asarray(reached), backend.asarray(ascents.start_densities)


def _attractors_reached(
    ascents: Ascents, attractors: np.ndarray, min_density: float, limit: float, backend: Backend
) -> np.ndarray:
    """For each climber, the attractor nearest its mode; -1 if that is too low, or has none within `limit`."""
    if not len(attractors):
        return np.full(len(ascents.reached), -1)
    nearest = backend.points(ascents.modes).nearest(backend.asarray(attractors), detail=Detail.DISTANCES)
    found = (ascents.densities > 0) & (ascents.densities >= min_density) & (to_host(nearest.squared) <= limit)
    return np.where(found, to_host(nearest.labels), -1)[ascents.reached]


def _estimate_bandwidth(index: PairIndex, backend: Backend) -> float:
    n = index.size
    sample = np.random.default_rng(0).choice(n, min(n, BANDWIDTH_SAMPLE), replace=False)
    rank = min(round(np.sqrt(n)) + 1, n)
    if typical := float(np.median(distances_to_rank(index, backend, sample, rank, quiet))):
        if index.points.shape[1] <= density_peaks.MAX_COLUMNS:
            return typical / 2
        # In many dimensions other clusters are hardly farther than a row's own, and a wide kernel blends them. Under
        # this one, sqrt(n) rows at the typical distance weigh as much as the row itself. Cosine distances are squares.
        squared_ratio = max(np.log(n), 4)
        return float(typical / (squared_ratio if index.metric.unit_rows else np.sqrt(squared_ratio)))
    # Most rows lie in groups of copies. A kernel too narrow to reach from one to another keeps them apart.
    distances = to_host(index.distances(backend.asarray(sample), backend.asarray(sample)))
    return float(distances[distances > 0].min()) / CUTOFF**3 if distances.any() else 1.0
