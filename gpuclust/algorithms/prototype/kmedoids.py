"""The KMedoids estimator."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from gpuclust.algorithms.prototype.medoid_base import MedoidEstimator
from gpuclust.algorithms.prototype.shortlist_search import search, seed
from gpuclust.algorithms.prototype.space import Space
from gpuclust.algorithms.prototype.swaps import build, serve, swap_best, swap_eagerly
from gpuclust.backend.routes import take_route
from gpuclust.config import require_memory
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import POSITIVE_INTEGER, Interval, StrOptions

# "auto" takes the whole matrix for this many rows, and for up to MAX_ROWS if a shortlist would hold most of them.
FEW_ROWS, MAX_ROWS, ROWS_PER_MEDOID = 3000, 8000, 200


class KMedoids(MedoidEstimator):
    """k-medoids: the k rows with the least sum of distances from every row to its nearest one, in any metric.

    Parameters
    ----------
    n_clusters : int, default=8
    metric : str or callable, default="euclidean"
        Any of gpuclust's metrics. Precomputed distances and a callable must be symmetric.
    method : {"auto", "pam", "fasterpam"}, default="auto"
        "pam" is the textbook's: it makes the best of all swaps until none helps. "fasterpam" makes each helpful
        swap as it finds it. Both hold an n x n matrix. "auto" is "fasterpam" on small sets; on large ones
        it tries only a shortlist of rows, in linear memory.
    init : {"auto", "k-medoids++", "random", "build"} or array of n_clusters row numbers, default="auto"
        "auto" is "build", PAM's greedy choice, for "pam", and else "k-medoids++". "build" needs the matrix.
    n_init : int, default=1
        Runs from random starts, of which the best is kept.
    max_iter : int, default=300
        The most swaps for "pam", passes over all candidates for "fasterpam", or rounds of shortlists.
    p : float, default=2
        For "minkowski".
    metric_params : dict, default=None
        Further arguments of a callable metric.
    random_state : int, RandomState or None, default=None
    device : str, default="auto"
    verbose : bool or int, default=0

    Attributes
    ----------
    medoid_indices_ : array of shape (n_clusters,)
        The medoids' row numbers, ascending.
    cluster_centers_ : array of shape (n_clusters, d)
        Those rows, or None if the metric is "precomputed".
    labels_ : array of shape (n,)
        Equal to `predict(X)`.
    inertia_ : float
        The sum of the distances from the rows to their medoids.
    n_iter_ : int
    device_ : str

    Examples
    --------
    >>> from gpuclust import KMedoids
    >>> KMedoids(2, method="pam").fit([[0], [1], [3], [10], [11], [14]]).medoid_indices_.tolist()
    [1, 4]
    """

    _parameter_constraints = {
        **MedoidEstimator._parameter_constraints,
        "method": [StrOptions({"auto", "pam", "fasterpam"})],
        "init": [StrOptions({"auto", "k-medoids++", "random", "build"}), "array-like"],
        "n_init": [POSITIVE_INTEGER],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: Any = "euclidean",
        method: str = "auto",
        init: Any = "auto",
        n_init: int = 1,
        max_iter: int = 300,
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        random_state: Any = None,
        device: str = "auto",
        verbose: bool | int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.method = method
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.p = p
        self.metric_params = metric_params
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def _find_medoids(self, space: Space, random: np.random.Generator) -> tuple[np.ndarray, int]:
        n, k = space.size, self.n_clusters
        init = self.init if isinstance(self.init, str) else "given"
        init = init if init != "auto" else "build" if self.method == "pam" else "k-medoids++"
        first: Any = self._given_rows(n) if init == "given" else None
        with progress_bar("k-medoids", None, self.verbose) as progress:
            matrix = self._matrix(space, required=self.method != "auto" or init == "build")
            runs = []
            for _ in range(1 if init in ("given", "build") else self.n_init):
                if init == "random":
                    first = random.choice(n, k, replace=False)
                elif init != "given":
                    first = build(matrix, k) if init == "build" else seed(space, k, random)
                if matrix is None:
                    runs.append(search(space, first, self.max_iter, random, progress))
                else:
                    # A fixed start gives a fixed result. Otherwise a random order saves swaps on sorted rows.
                    order = np.arange(n) if init in ("given", "build") else random.permutation(n)
                    runs.append(self._swap(matrix, first, order, progress))
        return runs[0] if len(runs) == 1 else min(runs, key=lambda run: space.assign(run[0])[1].sum())

    def _matrix(self, space: Space, required: bool) -> Any:
        """All distances, or None if the search does better without them."""
        n, k = space.size, self.n_clusters
        needed = (n + k) * n * space.dtype.itemsize
        small = n <= max(FEW_ROWS, min(MAX_ROWS, ROWS_PER_MEDOID * k)) and needed <= space.budget
        preferred = "matrix" if small else "shortlist"
        if not required and take_route("kmedoids", preferred, ("matrix", "shortlist")) == "shortlist":
            return None
        instead = "use method='auto' with its default init, which needs no such matrix"
        require_memory(needed, f"The distance matrix of {n:,} rows", instead, space.budget)
        return space.distances(None, None)

    def _swap(
        self, matrix: np.ndarray, first: Any, order: np.ndarray, progress: Callable[[float], None]
    ) -> tuple[np.ndarray, int]:
        state, n = serve(first, matrix[first]), len(matrix)
        iterations, idle = 0, 0
        while iterations < self.max_iter and idle < n:
            if self.method == "pam":
                idle = 0 if swap_best(state, matrix) else n
            else:
                idle = swap_eagerly(state, matrix, order, order, idle, n)
            iterations += 1
            progress(1)
        return state.ids, iterations

    def _given_rows(self, n: int) -> np.ndarray:
        rows = np.asarray(self.init)
        is_list = rows.shape == (self.n_clusters,) and rows.dtype.kind in "iu"
        if not is_list or rows.min() < 0 or rows.max() >= n or len(np.unique(rows)) < len(rows):
            raise ValueError(f"init must list n_clusters={self.n_clusters} distinct row numbers from 0 to {n - 1}.")
        return rows.astype(np.int64)
