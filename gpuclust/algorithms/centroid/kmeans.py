"""The KMeans estimator."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning

from gpuclust.algorithms.base import Estimator, like_input, require_rows
from gpuclust.algorithms.distance_transformer import DistanceTransformerMixin
from gpuclust.backend.arrays import result_dtype, to_host
from gpuclust.backend.protocol import Array, Backend, Detail
from gpuclust.centroids.capped import cap_clusters
from gpuclust.centroids.few_pass import few_pass
from gpuclust.centroids.hartigan import hartigan, seed_count, suits_hartigan
from gpuclust.centroids.lloyd import lloyd
from gpuclust.centroids.plan import MAX_QUANTIZATION_ERROR, Plan, plan_fit
from gpuclust.centroids.seeding import first_centres
from gpuclust.centroids.steps import (
    Sums,
    add_to_nearest,
    assign,
    farthest_rows,
    label_rows,
    means,
    reassign,
    squared_lengths,
    weighted_total,
)
from gpuclust.config import require_memory
from gpuclust.data.binding import all_points, open_executor
from gpuclust.data.executor import Executor, ResidentExecutor
from gpuclust.data.inputs import as_weights
from gpuclust.data.seeds import generator
from gpuclust.host.threads import map_blocks
from gpuclust.persistence.state import saved
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import NON_NEGATIVE, POSITIVE_INTEGER, StrOptions, check_parameters

REFILL_ROUNDS = 8
# Training holds about this many float64 arrays of the centres' size. Smaller needs are not checked against the budget.
WORKING_COPIES, NEGLIGIBLE_BYTES = 10, 2**26


class _Run(NamedTuple):
    loss: float
    centres: np.ndarray
    labels: np.ndarray
    squared: np.ndarray
    mass: np.ndarray
    passes: int


class KMeans(DistanceTransformerMixin, ClusterMixin, Estimator):
    """k-means with exact labels, on the CPU or a GPU.

    Parameters
    ----------
    n_clusters : int, default=8
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine", rows count by direction alone, centres have unit length, and the loss is 1 - cosine.
    algorithm : {"auto", "lloyd", "elkan"}, default="auto"
        "auto" seeks the lowest loss in the least time. "lloyd" follows scikit-learn's iterations from the
        same `init`, and "elkan" is another name for it.
    init : {"k-means++", "random"}, array of shape (n_clusters, d) or callable, default="k-means++"
        A callable gets (rows, n_clusters, random_state), where rows is a sample if X is large.
    n_init : "auto" or int, default="auto"
        Runs, of which the best is kept. "auto" is 10 for "random" or a callable, else 1.
    max_iter : int, default=300
        The most passes over the data in a run.
    tol : float, default=1e-4
        "lloyd" ends when the centres' squared shift is within `tol` times the columns' mean variance.
        "auto" ends its full passes when the loss falls by less than this fraction.
    max_cluster_size : int, default=None
        A cap on the rows of each cluster in `labels_`. `predict` still gives the nearest centre.
    random_state : int, RandomState or None, default=None
    copy_x : bool, default=True
        Accepted for scikit-learn's sake. X is never changed, whatever its value.
    device : str, default="auto"
        "auto", "cpu", "cuda" or "cuda:N".
    verbose : bool or int, default=0
        Show a progress bar.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, d)
    labels_ : array of shape (n,)
        Without a cap, equal to `predict(X)`.
    inertia_ : float
        The weighted sum of squared distances (or of 1 - cosine) from each row to the centre of its label.
    n_iter_ : int
        Passes over the data in the run that was kept.
    device_ : str

    Examples
    --------
    >>> from gpuclust import KMeans
    >>> KMeans(2, random_state=0).fit([[0], [2], [10], [12]]).inertia_
    4.0
    """

    _random_runs = 10  # what n_init="auto" means for a start other than k-means++
    _saved = saved("cluster_centers_", "inertia_", "n_iter_", cluster_weights="_mass")
    _parameter_constraints = {
        **Estimator._parameter_constraints,
        "n_clusters": [POSITIVE_INTEGER],
        "metric": [StrOptions({"euclidean", "cosine"})],
        "algorithm": [StrOptions({"auto", "lloyd", "elkan"})],
        "init": [StrOptions({"k-means++", "random"}), callable, "array-like"],
        "n_init": [StrOptions({"auto"}), POSITIVE_INTEGER],
        "max_iter": [POSITIVE_INTEGER],
        "tol": [NON_NEGATIVE],
        "max_cluster_size": [POSITIVE_INTEGER, None],
        "random_state": ["random_state"],
        "copy_x": ["boolean"],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: str = "euclidean",
        algorithm: str = "auto",
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        max_cluster_size: int | None = None,
        random_state: Any = None,
        copy_x: bool = True,
        device: str = "auto",
        verbose: bool | int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.algorithm = algorithm
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.max_cluster_size = max_cluster_size
        self.random_state = random_state
        self.copy_x = copy_x
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres of X, of shape (n, d), dense or sparse, and label its rows."""
        self._fit(X, sample_weight)
        return self

    def fit_table(self, X: Any, y: Any = None, **options: Any) -> dict[str, np.ndarray]:
        squared = self._fit(X, options.get("sample_weight"))
        return self._table(self.labels_, squared)

    def fit_executor(self, executor: Executor) -> np.ndarray:
        """`fit` for callers that have prepared the rows, to fit many times. Returns each row's squared distance."""
        check_parameters(self)
        self._check_size(*executor.shape, executor.backend)
        random = generator(self.random_state)
        best = min((self._run(executor, random) for _ in range(self._n_init)), key=lambda run: run.loss)
        self._mass = best.mass
        if (found := np.count_nonzero(self._mass)) < self.n_clusters:
            message = f"Only {found} distinct clusters of {self.n_clusters} have rows; X may have too many duplicates."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self.cluster_centers_, self.labels_, self.n_iter_ = best.centres, best.labels, best.passes
        self.inertia_ = best.loss
        self.n_features_in_, self.device_ = executor.shape[1], executor.backend.name
        return best.squared

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch: each centre stays the mean of all the rows that it has been given.

        The first batch is fitted whole, so it needs n_clusters rows, and should resemble those to come.
        `labels_` and `inertia_` describe the latest batch.
        """
        if self.max_cluster_size is not None:
            raise ValueError("partial_fit cannot keep to max_cluster_size, which needs all rows; use fit.")
        if not hasattr(self, "cluster_centers_"):
            return self.fit(X, sample_weight=sample_weight)
        with self._fitting() as backend:
            executor = self._executor(X, backend, reset=False, sample_weight=sample_weight, **self._reading)
            centres = self._on_device(self.cluster_centers_, backend)
            mass = backend.asarray(self._mass.copy())
            sums = executor.fold(partial(add_to_nearest, centres), Sums(centres * mass[:, None], mass))
            updated = to_host(means(backend.xp, sums, centres, self._spherical))
            self.cluster_centers_ = updated.astype(self.cluster_centers_.dtype)
            self._mass = to_host(sums.mass)
            self.labels_, squared = assign(executor, self._on_device(self.cluster_centers_, backend))
            self.inertia_ = self._loss(squared, executor.weights)
        return self

    def predict(self, X: Any) -> Array:
        """The nearest centre of each row, exactly as float64 finds it, with ties to the lower label."""
        (labels,), _ = self._search(X, Detail.LABELS)
        return like_input(labels, X)

    def predict_table(self, X: Any) -> dict[str, np.ndarray]:
        return self._table(*self._search(X, Detail.DISTANCES)[0])

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the loss of X under these centres."""
        (_, squared), weights = self._search(X, Detail.DISTANCES, sample_weight)
        return -self._loss(squared, weights)

    @property
    def _spherical(self) -> bool:
        return self.metric == "cosine"

    @property
    def _reading(self) -> dict[str, Any]:
        return {"unit_rows": self._spherical, "keep_sparse": True}

    def _centres_and_metric(self) -> tuple[np.ndarray, str]:
        return self.cluster_centers_, self.metric

    def _fit(self, X: Any, sample_weight: Any) -> np.ndarray:
        with self._fitting() as backend:
            dataset = self._dataset(X, reset=True)
            self._check_size(*dataset.shape, backend)
            weights = as_weights(sample_weight, len(dataset))
            if self.max_cluster_size is None:
                return self.fit_executor(open_executor(dataset, backend, weights=weights, **self._reading))
            points = all_points(dataset, backend, job="A cap on cluster size", **self._reading)
            return self.fit_executor(ResidentExecutor(backend, points, dataset.dtype, weights))

    def _check_size(self, n: int, d: int, backend: Backend) -> None:
        k, cap = self.n_clusters, self.max_cluster_size
        require_rows(n, k)
        if cap is not None and k * cap < n:
            raise ValueError(
                f"max_cluster_size={cap} cannot be met: {n} rows in {k} clusters need {-(-n // k)} or more."
            )
        if (needed := WORKING_COPIES * 8 * k * d) > NEGLIGIBLE_BYTES:
            job = f"Training {k:,} centres of {d:,} dimensions"
            require_memory(needed, job, "raise the budget or lower n_clusters", backend.memory_budget())

    @property
    def _n_init(self) -> int:
        if not isinstance(self.init, str) and not callable(self.init):
            if self.n_init not in ("auto", 1):
                message = "init gives the centres, so there is one run, whatever n_init is."
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            return 1
        if self.n_init == "auto":
            return 1 if self.init == "k-means++" else self._random_runs
        return int(self.n_init)

    def _run(self, executor: Executor, random: np.random.Generator) -> _Run:
        plan = plan_fit(executor, self.n_clusters, self.max_iter)
        backend, cap, spherical = executor.backend, self.max_cluster_size, self._spherical
        is_planned = self.algorithm == "auto" and not executor.is_sparse
        max_passes = plan.mini_passes + plan.full_passes if is_planned else self.max_iter
        with progress_bar("k-means", max_passes + 1, self.verbose) as progress:
            centres, passes = self._train(executor, plan, random, progress)
            run = self._label(executor, centres.astype(result_dtype(executor.dtype)), passes)
            if cap is None or np.bincount(run.labels).max() <= cap:
                return run
            assert isinstance(executor, ResidentExecutor)
            quick = executor.quantized(MAX_QUANTIZATION_ERROR * float(run.squared.mean()))
            centres, labels = cap_clusters(quick, self._on_device(run.centres, backend), cap, spherical, progress)
            centres = to_host(centres).astype(run.centres.dtype)
            squared = to_host(executor.points.squared_to(self._on_device(centres, backend), backend.asarray(labels)))
            mass = _masses(labels, executor.weights, len(centres))
            return _Run(self._loss(squared, executor.weights), centres, labels, squared, mass, passes)

    def _train(
        self, executor: Executor, plan: Plan, random: np.random.Generator, progress: Callable[[float], None]
    ) -> tuple[Array, int]:
        """The centres and the number of passes."""
        k, spherical, is_auto = self.n_clusters, self._spherical, self.algorithm == "auto"
        count = seed_count(k, *executor.shape) if is_auto and executor.is_sparse and isinstance(self.init, str) else k
        centres, typical_loss = first_centres(executor, count, self.init, spherical, random, not is_auto)
        if not is_auto or (executor.is_sparse and not suits_hartigan(executor, typical_loss)):
            return lloyd(executor, centres[:k], self.max_iter, self.tol, spherical, progress)
        seed = int(random.integers(2**62))
        if executor.is_sparse:
            return hartigan(executor, centres, k, self.max_iter, self.tol, spherical, seed, progress)
        return few_pass(executor, centres, plan, self.tol, typical_loss, spherical, seed, progress)

    def _label(self, executor: Executor, centres: Array, passes: int) -> _Run:
        """Exact labels for the centres as they are returned. Under "auto", empty clusters take the farthest rows."""
        labels, squared = assign(executor, self._on_device(centres, executor.backend))
        for rounds_left in reversed(range(REFILL_ROUNDS if self.algorithm == "auto" else 1)):
            empty = np.flatnonzero((mass := _masses(labels, executor.weights, len(centres))) == 0)
            if not (rounds_left and len(empty) and len(far := farthest_rows(squared, executor.weights, len(empty)))):
                break
            refilled = empty[: len(far)]
            centres[executor.backend.asarray(refilled)] = executor.take(far)
            labels, squared = reassign(executor, self._on_device(centres, executor.backend), refilled, labels, squared)
        return _Run(self._loss(squared, executor.weights), to_host(centres), labels, squared, mass, passes)

    def _search(self, X: Any, detail: Detail, sample_weight: Any = None) -> tuple[tuple[np.ndarray, ...], Any]:
        with self._predicting() as backend:
            executor = self._executor(X, backend, reset=False, sample_weight=sample_weight, **self._reading)
            step = partial(label_rows, self._on_device(self.cluster_centers_, backend), detail)
            return executor.map(step), executor.weights

    def _on_device(self, centres: Array, backend: Backend) -> Array:
        """Centres in float64. Directions get their unit length back, which rounding to float32 has spoilt."""
        wide = backend.asarray(centres).astype(np.float64)
        return wide / backend.xp.sqrt(squared_lengths(backend.xp, wide))[:, None] if self._spherical else wide

    def _loss(self, squared: np.ndarray, weights: np.ndarray | None) -> float:
        # Between unit vectors, |x - c|^2 = 2 (1 - cosine).
        return float(weighted_total(squared, weights)) / (2 if self._spherical else 1)

    def _table(self, labels: np.ndarray, squared: np.ndarray) -> dict[str, np.ndarray]:
        return {"label": labels, "distance": squared / 2 if self._spherical else np.sqrt(squared)}


def _masses(labels: np.ndarray, weights: np.ndarray | None, k: int) -> np.ndarray:
    def count(start: int, stop: int) -> np.ndarray:
        return np.bincount(labels[start:stop], None if weights is None else weights[start:stop], k)

    return sum(map_blocks(count, len(labels), max(2**19, 16 * k)), np.zeros(k))
