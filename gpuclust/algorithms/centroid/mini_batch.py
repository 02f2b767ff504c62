"""The MiniBatchKMeans estimator."""

from numbers import Integral
from typing import Any, Self

import numpy as np

from gpuclust.algorithms.centroid.kmeans import KMeans
from gpuclust.data.executor import Executor
from gpuclust.persistence.state import saved
from gpuclust.sklearn_private import NON_NEGATIVE, POSITIVE_INTEGER, Interval


class MiniBatchKMeans(KMeans):
    """`KMeans` under the name and the parameters of scikit-learn's class. Its default training is by mini-batches.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random"}, array of shape (n_clusters, d) or callable, default="k-means++"
    max_iter : int, default=100
        The most passes over the data in a run.
    tol : float, default=0
        The full passes that end a small fit stop when the loss falls by no more than this fraction.
    n_init : "auto" or int, default="auto"
        Whole runs, of which the best is kept. "auto" is 3 for "random" or a callable, else 1.
    batch_size, max_no_improvement, init_size, reassignment_ratio
        Accepted for scikit-learn's sake, and of no use here. The batches, their number and the sample for seeding
        follow from the shape of X, and a centre moves when that lowers the loss.
    compute_labels : bool, default=True
        Likewise: the labels and the exact loss are always computed.
    metric : {"euclidean", "cosine"}, default="euclidean"
    random_state : int, RandomState or None, default=None
    device : str, default="auto"
    verbose : bool or int, default=0

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_, device_
        As in `KMeans`.
    n_steps_ : int
        The passes of `fit`, plus the calls of `partial_fit`.

    Examples
    --------
    >>> from gpuclust import MiniBatchKMeans
    >>> model = MiniBatchKMeans(2, random_state=0).partial_fit([[0], [10]]).partial_fit([[2], [12]])
    >>> sorted(model.cluster_centers_.tolist()), model.n_steps_
    ([[1.0], [11.0]], 2)
    """

    algorithm = "auto"
    max_cluster_size = None
    _random_runs = 3
    _saved = saved("n_steps_")
    _parameter_constraints = {
        **{
            name: constraint
            for name, constraint in KMeans._parameter_constraints.items()
            if name not in ("algorithm", "max_cluster_size", "copy_x")
        },
        "batch_size": [POSITIVE_INTEGER],
        "compute_labels": ["boolean"],
        "max_no_improvement": [Interval(Integral, 0, None, closed="left"), None],
        "init_size": [POSITIVE_INTEGER, None],
        "reassignment_ratio": [NON_NEGATIVE],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: bool | int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
        device: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.device = device

    def fit_executor(self, executor: Executor) -> np.ndarray:
        squared = super().fit_executor(executor)
        self.n_steps_ = self.n_iter_
        return squared

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch, as `KMeans.partial_fit` does."""
        steps = getattr(self, "n_steps_", 0)
        super().partial_fit(X, y, sample_weight)
        self.n_steps_ = steps + 1
        return self
