"""The self-organising map, trained by Kohonen's batch rule."""

import math
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, Self

import numpy as np

from gpuclust.algorithms.base import like_input
from gpuclust.algorithms.distance_transformer import DistanceTransformerMixin
from gpuclust.algorithms.prototype.lattice import Lattice
from gpuclust.algorithms.prototype.nearest import VectorQuantizer, metric_distance
from gpuclust.backend.arrays import result_dtype, to_host
from gpuclust.backend.protocol import Array, Backend, Detail
from gpuclust.centroids.steps import Sums, add_to_nearest, means
from gpuclust.config import require_memory
from gpuclust.data.checkpoint import LoopState, resumable
from gpuclust.data.executor import Chunk, Executor, ResidentExecutor
from gpuclust.data.seeds import generator
from gpuclust.persistence.state import saved
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import POSITIVE, POSITIVE_INTEGER, StrOptions

# The last updates see every row, at the final width.
CLOSING_UPDATES = 2
ROWS_PER_UNIT, MIN_BATCH = 12, 2048
PROBE_ROWS = 256
# Quantizing the rows may add this fraction to the squared distance to a unit.
ROUNDING_FRACTION = 0.005
# Once sigma is below FINE_SIGMA, a unit with under IDLE_FRACTION of a neighbour's rows is dead. It moves toward that
# neighbour, to NEAR_FRACTION of its distance.
FINE_SIGMA, IDLE_FRACTION, NEAR_FRACTION = 0.55, 0.05, 0.02


class SOM(DistanceTransformerMixin, VectorQuantizer):
    """A self-organising map: a grid of vectors that follow the data, with similar vectors side by side.

    Each update finds the best matching unit of each row, then makes every unit the mean of the rows, weighted by
    a Gaussian of the gap on the map to their best units. The Gaussian narrows from update to update.

    Parameters
    ----------
    rows, columns : int, default=10
        The size of the map.
    topology : {"rectangular", "hexagonal"}, default="rectangular"
    metric : {"euclidean", "cosine"}, default="euclidean"
    sigma : float, default=None
        The Gaussian's first width, in steps on the map. None is a quarter of the longer side.
    final_sigma : float, default=0.3
        Its last width. Raise it to about 1 for a smoother map, at a higher quantization error.
    max_iter : int, default=40
        The number of updates.
    batch_size : "auto", int or None, default="auto"
        About how many rows an update sees, except for the last two, which see all. "auto" is 12 for each unit,
        and at least 2,048. None is the textbook rule, in which every update is an exact pass over all rows.
    init : {"pca", "random"} or array of shape (rows, columns, d), default="pca"
        "pca" spreads the map over the first two principal components of a sample; "random" takes rows.
    random_state : int, RandomState or None, default=None
    device : str, default="auto"
    verbose : bool or int, default=0

    Attributes
    ----------
    weights_ : array of shape (rows, columns, d)
    labels_ : array of shape (n,)
        The best matching unit of each row, as row * columns + column. Equal to `predict(X)`.
    u_matrix_ : array of shape (rows, columns)
        The mean distance from each unit to the adjacent ones. Ridges in it are the borders of clusters.
    positions_ : array of shape (rows, columns, 2)
        The x and y of each unit on the map.
    hits_ : array of shape (rows, columns)
        The number of rows that each unit matches best.
    quantization_error_ : float
        The mean distance from a row to its best unit.
    topographic_error_ : float
        The fraction of rows whose two best units are not adjacent. Diagonal neighbours count as adjacent.
    n_iter_ : int
    device_ : str

    Examples
    --------
    >>> from gpuclust import SOM
    >>> SOM(1, 2, final_sigma=0.1).fit([[0], [2], [10], [12]]).quantization_error_
    1.0
    """

    _saved = saved(
        "weights_", "positions_", "u_matrix_", "hits_", "quantization_error_", "topographic_error_", "n_iter_"
    )
    _parameter_constraints = {
        **VectorQuantizer._parameter_constraints,
        "rows": [POSITIVE_INTEGER],
        "columns": [POSITIVE_INTEGER],
        "topology": [StrOptions({"rectangular", "hexagonal"})],
        "sigma": [POSITIVE, None],
        "final_sigma": [POSITIVE],
        "max_iter": [POSITIVE_INTEGER],
        "batch_size": [StrOptions({"auto"}), POSITIVE_INTEGER, None],
        "init": [StrOptions({"pca", "random"}), "array-like"],
    }

    def __init__(
        self,
        rows: int = 10,
        columns: int = 10,
        *,
        topology: str = "rectangular",
        metric: str = "euclidean",
        sigma: float | None = None,
        final_sigma: float = 0.3,
        max_iter: int = 40,
        batch_size: int | str | None = "auto",
        init: Any = "pca",
        random_state: Any = None,
        device: str = "auto",
        verbose: bool | int = 0,
    ) -> None:
        self.rows = rows
        self.columns = columns
        self.topology = topology
        self.metric = metric
        self.sigma = sigma
        self.final_sigma = final_sigma
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.init = init
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train the map on X, of shape (n, d), and label its rows."""
        self.fit_table(X)
        return self

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        return self.fit(X).labels_

    def fit_table(self, X: Any, y: Any = None) -> dict[str, np.ndarray]:  # type: ignore[override]
        with self._fitting() as backend:
            lattice = Lattice(int(self.rows), int(self.columns), self.topology == "hexagonal")
            executor = self._executor(X, backend, reset=True, unit_rows=self._spherical)
            # The weights, their sums, and the copies that smoothing makes.
            needed = 6 * 8 * lattice.units * executor.shape[1]
            require_memory(needed, f"A map of {lattice.units:,} units", "use a smaller one", backend.memory_budget())
            with progress_bar("self-organising map", self.max_iter + 1, self.verbose) as progress:
                weights = to_host(self._train(executor, lattice, progress)).astype(result_dtype(executor.dtype))
                centres = self._on_device(weights, backend)
                labels, squared, second = executor.map(partial(_two_best, centres))
            shape, distances = (lattice.rows, lattice.columns), metric_distance(squared, self._spherical)
            self.weights_, self.labels_, self.n_iter_ = weights.reshape(*shape, -1), labels, self.max_iter
            self.u_matrix_ = lattice.u_matrix(to_host(centres), self._spherical)
            self.positions_ = lattice.positions().reshape(*shape, 2)
            self.hits_ = np.bincount(labels, minlength=lattice.units).reshape(shape)
            self.quantization_error_ = float(distances.mean())
            self.topographic_error_ = float(np.mean(~lattice.adjacent(labels, second)))
        return {"label": labels, "distance": distances}

    def predict(self, X: Any) -> Array:
        """The best matching unit of each row. `divmod(labels, columns)` gives its row and column."""
        return like_input(self._search(X, "weights_", Detail.LABELS)[0], X)

    def predict_table(self, X: Any) -> dict[str, np.ndarray]:
        labels, squared = self._search(X, "weights_", Detail.DISTANCES)
        return {"label": labels, "distance": metric_distance(squared, self._spherical)}

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the quantization error on X."""
        return -float(self.predict_table(X)["distance"].mean())

    def _centres_and_metric(self) -> tuple[np.ndarray, str]:
        return self.weights_.reshape(self.hits_.size, -1), self.metric

    def _widths(self) -> np.ndarray:
        """The Gaussian's width in each update: it falls geometrically, and stays final for the closing ones."""
        first = self.sigma or max(self.rows / 4, self.columns / 4, self.final_sigma)
        if first < self.final_sigma:
            raise ValueError(f"sigma={first} is below final_sigma={self.final_sigma}; lower that too.")
        closing = min(CLOSING_UPDATES, self.max_iter)
        falling = np.geomspace(first, self.final_sigma, self.max_iter - closing, endpoint=False)
        return np.concatenate([falling, np.full(closing, self.final_sigma)])

    def _train(self, executor: Executor, lattice: Lattice, progress: Callable[[float], None]) -> Array:
        backend, (n, d), widths = executor.backend, executor.shape, self._widths()
        random = generator(self.random_state)
        sample = executor.sample(max(1024, lattice.units + PROBE_ROWS), random)
        state = LoopState(weights=self._first_weights(sample, lattice, random))
        size: Any = max(ROWS_PER_UNIT * lattice.units, MIN_BATCH) if self.batch_size == "auto" else self.batch_size
        falling = max(len(widths) - CLOSING_UPDATES, 0)
        parts = max(1, n // max(size or n, executor.min_batch_rows))
        if parts > 1 and sample.shape[0] >= lattice.units + PROBE_ROWS:
            executor = executor.quantized(ROUNDING_FRACTION * _typical_loss(sample, lattice.units, random))
        # A pass is a number of batches and the updates that they make. The last of the first kind may end early.
        passes = [(parts, widths[first : min(first + parts, falling)]) for first in range(0, falling, parts)]
        passes += [(1, widths[last : last + 1]) for last in range(falling, len(widths))]
        seed = int(random.integers(2**62))
        for number in resumable(state, len(passes), backend):
            count, sigmas = passes[number]
            batches = [executor] if count == 1 else islice(executor.batches(count, seed + number), len(sigmas))
            for sigma, batch in zip(sigmas, batches, strict=False):
                sums = batch.fold(partial(add_to_nearest, state.weights), Sums.zeros(backend, lattice.units, d))
                mass = lattice.smooth(backend, sums.mass[:, None], sigma)[:, 0]
                smoothed = Sums(lattice.smooth(backend, sums.rows, sigma), mass)
                state.weights = means(backend.xp, smoothed, state.weights, self._spherical)
                if sigma < FINE_SIGMA and self.batch_size is not None and number < len(passes) - 1:
                    _relocate_dead_units(backend, lattice, state.weights, to_host(sums.mass), self._spherical)
                progress(1)
        return state.weights

    def _first_weights(self, sample: ResidentExecutor, lattice: Lattice, random: np.random.Generator) -> Array:
        backend, (n, d) = sample.backend, sample.shape
        if not isinstance(self.init, str):
            given = to_host(self.init)
            is_grid = given.ndim == 3 and given.shape[:2] == (lattice.rows, lattice.columns)
            return self._given_init(given.reshape(lattice.units, -1) if is_grid else given, (lattice.units, d), backend)
        if self.init == "random":
            return sample.take(random.choice(n, lattice.units, replace=n < lattice.units))
        rows = to_host(sample.points.take())
        plane = _principal_plane(rows, lattice, random)
        # A unit at the origin has no direction, so it takes a row's.
        return means(
            backend.xp,
            Sums(backend.asarray(plane), backend.xp.ones(lattice.units)),
            backend.asarray(rows[:1]),
            self._spherical,
        )


def _relocate_dead_units(backend: Backend, lattice: Lattice, weights: Array, hits: np.ndarray, spherical: bool) -> None:
    """Move each unit that won hardly a row beside its busiest neighbour, in place. The map keeps its order.

    The batch rule alone would leave it in the gap between two clusters for good.
    """
    busiest = lattice.busiest_neighbors(hits)
    if len(idle := np.flatnonzero(hits <= IDLE_FRACTION * hits[busiest])):
        units, hosts = backend.asarray(idle), backend.asarray(busiest[idle])
        beside = Sums(weights[hosts] + NEAR_FRACTION * (weights[units] - weights[hosts]), backend.xp.ones(len(idle)))
        weights[units] = means(backend.xp, beside, weights[units], spherical)


def _principal_plane(rows: np.ndarray, lattice: Lattice, random: np.random.Generator) -> np.ndarray:
    """Units spread over two standard deviations each way of the main axes, the longer side along the first."""
    mean = rows.mean(axis=0)
    scale = np.abs(rows - mean).max() or 1.0
    centred = (rows - mean) / scale
    basis = random.standard_normal((rows.shape[1], 6))
    for _ in range(4):
        basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
    _, spreads, turns = np.linalg.svd(centred @ basis, full_matrices=False)
    axes = (spreads[:2, None] * turns[:2]) @ basis.T * (scale / math.sqrt(len(rows)))
    places = lattice.positions()[:, :: 1 if lattice.columns >= lattice.rows else -1]
    places = (places - places.mean(axis=0)) / np.maximum(np.ptp(places, axis=0), 1) * 4
    return mean + places[:, : len(axes)] @ axes


def _typical_loss(sample: ResidentExecutor, units: int, random: np.random.Generator) -> float:
    """A guess at the final squared distance from a row to its unit: half of that to the nearest of as many rows."""
    order = random.permutation(sample.shape[0])
    probe = sample.backend.asarray(order[-PROBE_ROWS:])
    return float(sample.points.nearest(sample.take(order[:units]), probe, Detail.DISTANCES).squared.mean()) / 2


def _two_best(centres: Array, chunk: Chunk) -> tuple[Array, ...]:
    """Each row's best unit, its squared distance to that, and its second best unit (the same, if there is one)."""
    found = chunk.points.nearest(centres, detail=Detail.RUNNER_UP)
    return found.labels, found.squared, found.second if len(centres) > 1 else found.labels
