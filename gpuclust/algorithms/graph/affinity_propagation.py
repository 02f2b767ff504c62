"""The AffinityPropagation estimator."""

import warnings
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from gpuclust.algorithms.base import Estimator, like_input
from gpuclust.algorithms.graph.messages import PAIR_BYTES, Messages
from gpuclust.algorithms.graph.square_input import read_square
from gpuclust.algorithms.hierarchical.distance_matrix import host_distances
from gpuclust.backend.arrays import result_dtype, to_host
from gpuclust.backend.metric import Metric
from gpuclust.backend.protocol import Array, Detail
from gpuclust.centroids.steps import label_rows
from gpuclust.config import require_memory
from gpuclust.data.binding import all_points
from gpuclust.data.inputs import as_dataset
from gpuclust.persistence.state import saved
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import POSITIVE_INTEGER, Interval, StrOptions


class AffinityPropagation(ClusterMixin, Estimator):
    """Finds exemplars, and their number, by passing messages between rows. It follows scikit-learn's iterations.

    It needs up to 36 n^2 bytes, and works in float64 whatever the input.

    Parameters
    ----------
    damping : float in [0.5, 1), default=0.5
        The fraction of a message that is kept at each iteration. Raise it if the fit does not converge.
    max_iter : int, default=200
    convergence_iter : int, default=15
        The fit ends when the exemplars have stayed the same for this many iterations.
    copy : bool, default=True
        Accepted for scikit-learn's sake. X is never changed, whatever its value.
    preference : float or array of shape (n,), default=None
        Each row's similarity to itself: higher gives more clusters. None is the median similarity.
    affinity : {"euclidean", "precomputed"}, default="euclidean"
        Minus the squared distance, or an (n, n) matrix of similarities, which need not be symmetric.
    random_state : int, RandomState or None, default=None
        Seeds the noise in the last bit of the similarities, which breaks ties.
    device : str, default="auto"
    verbose : bool or int, default=False

    Attributes
    ----------
    cluster_centers_indices_ : array of shape (k,)
    cluster_centers_ : array of shape (k, d)
        Absent for precomputed similarities.
    labels_ : array of shape (n,)
        All -1 if no exemplar was found.
    affinity_matrix_ : array of shape (n, n)
        With the preferences on its diagonal. `save` and pickle leave it out.
    n_iter_ : int
    device_ : str

    Examples
    --------
    >>> from gpuclust import AffinityPropagation
    >>> AffinityPropagation(random_state=0).fit([[0], [1], [2], [10], [11], [12]]).cluster_centers_indices_.tolist()
    [1, 4]
    """

    _saved = saved("cluster_centers_indices_", "cluster_centers_", "n_iter_")
    _parameter_constraints = {
        **Estimator._parameter_constraints,
        "damping": [Interval(Real, 0.5, 1.0, closed="left")],
        "max_iter": [POSITIVE_INTEGER],
        "convergence_iter": [POSITIVE_INTEGER],
        "copy": ["boolean"],
        "preference": ["array-like", Interval(Real, None, None, closed="neither"), None],
        "affinity": [StrOptions({"euclidean", "precomputed"})],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        *,
        damping: float = 0.5,
        max_iter: int = 200,
        convergence_iter: int = 15,
        copy: bool = True,
        preference: Any = None,
        affinity: str = "euclidean",
        random_state: Any = None,
        device: str = "auto",
        verbose: bool | int = False,
    ) -> None:
        self.damping = damping
        self.max_iter = max_iter
        self.convergence_iter = convergence_iter
        self.copy = copy
        self.preference = preference
        self.affinity = affinity
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    @property
    def affinity_matrix_(self) -> np.ndarray:
        return self._cached_affinity

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the exemplars of X, of shape (n, d), or (n, n) if the affinity is "precomputed"."""
        with self._fitting() as backend:
            dataset = self._dataset(X, reset=True)
            n, preference = len(dataset), self._checked_preference(len(dataset))
            require_memory(
                (8 + PAIR_BYTES) * n * n,
                f"Affinity propagation between all pairs of {n:,} rows",
                "fit on a sample (--sample, or X[rows]) and predict the rest, or use KMedoids for exemplars",
            )
            points = None if self.affinity == "precomputed" else all_points(dataset, backend, job="AffinityPropagation")
            if points is None:
                similarities = read_square(dataset)
            else:
                similarities = host_distances(backend.pairs.index(points, Metric("sqeuclidean")), backend)
                np.negative(similarities, out=similarities)
            self._cached_affinity = similarities
            exemplars = self._find_exemplars(
                similarities, np.median(similarities) if preference is None else preference
            )
            self.cluster_centers_indices_, self.labels_ = exemplars, _join(similarities, exemplars)
            self.__dict__.pop("cluster_centers_", None)
            if points is not None:
                centres = (
                    to_host(points.take(backend.asarray(exemplars)))
                    if len(exemplars)
                    else np.empty((0, points.shape[1]))
                )
                self.cluster_centers_ = centres.astype(result_dtype(dataset.dtype))
        return self

    def fit_table(self, X: Any, y: Any = None, **options: Any) -> dict[str, np.ndarray]:
        labels, exemplars = self.fit(X).labels_, self.cluster_centers_indices_
        if self.affinity == "precomputed" or not len(exemplars):
            return {"label": labels}
        squared = np.abs(self.affinity_matrix_[np.arange(len(labels)), exemplars[labels]])
        squared[exemplars] = 0
        return {"label": labels, "distance": np.sqrt(squared)}

    def predict(self, X: Any) -> Array:
        """The nearest exemplar of each row."""
        return like_input(self._search(X, Detail.LABELS)[0], X)

    def predict_table(self, X: Any) -> dict[str, np.ndarray]:
        labels, *squared = self._search(X, Detail.DISTANCES)
        return {"label": labels, "distance": np.sqrt(squared[0])} if squared else {"label": labels}

    def _search(self, X: Any, detail: Detail) -> tuple[np.ndarray, ...]:
        with self._predicting() as backend:
            if not hasattr(self, "cluster_centers_"):
                raise ValueError("Predict method is not supported when affinity='precomputed'.")
            executor = self._executor(X, backend, reset=False)
            if self.cluster_centers_.shape[0]:
                centres = backend.asarray(as_dataset(self.cluster_centers_).read(), np.float64)
                return executor.map(partial(label_rows, centres, detail))
        warnings.warn(
            "The fit did not converge and found no exemplars: all labels are -1.", ConvergenceWarning, stacklevel=3
        )
        return (np.full(executor.shape[0], -1, np.int32),)

    def _checked_preference(self, n: int) -> np.ndarray | None:
        if self.preference is None:
            return None
        preference = np.asarray(to_host(self.preference), np.float64).ravel()
        if len(preference) not in (1, n) or not np.isfinite(preference).all():
            raise ValueError(f"preference must be one finite number, or one for each of the {n} rows.")
        return preference

    def _find_exemplars(self, similarities: np.ndarray, preference: Any) -> np.ndarray:
        """The exemplars' rows, ascending. The similarities gain the preferences and the noise."""
        n, first = len(similarities), similarities[0, -1]
        np.fill_diagonal(similarities, first)
        all_equal = np.ptp(preference) == 0 and all((line == first).all() for line in similarities)
        np.fill_diagonal(similarities, preference)
        if all_equal:
            warnings.warn("All samples have mutually equal similarities, so the exemplars are arbitrary.", stacklevel=3)
            self.n_iter_ = 0
            return np.arange(n if np.max(preference) > first else 1)
        random, limits = check_random_state(self.random_state), np.finfo(np.float64)
        for block in np.array_split(similarities, -(-n * n // 2**15)):
            block += (limits.eps * block + 100 * limits.tiny) * random.standard_normal(block.shape)
        exemplars = self._iterate(similarities)
        labels = _join(similarities, exemplars)
        # Each cluster's exemplar becomes the member to which the others are most similar.
        for label in range(len(exemplars)):
            members = np.flatnonzero(labels == label)
            exemplars[label] = members[similarities[np.ix_(members, members)].sum(axis=0).argmax()]
        return np.sort(exemplars)

    def _iterate(self, similarities: np.ndarray) -> np.ndarray:
        messages, chosen, steady = Messages(similarities, self.damping), np.zeros(len(similarities), bool), 0
        with progress_bar("Affinity propagation", self.max_iter, self.verbose) as progress:
            for iteration in range(self.max_iter):
                before, chosen, self.n_iter_ = chosen, messages.exchange(), iteration + 1
                steady = steady + 1 if np.array_equal(before, chosen) else 1
                progress(1)
                if min(iteration, steady) >= self.convergence_iter and chosen.any():
                    return np.flatnonzero(chosen)
        outcome = "its clusters may be degenerate" if chosen.any() else "it has no exemplars, so all labels are -1"
        message = f"Affinity propagation did not converge, and {outcome}. Raise damping or max_iter."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return np.flatnonzero(chosen)


def _join(similarities: np.ndarray, exemplars: np.ndarray) -> np.ndarray:
    """Each row's most similar exemplar. An exemplar is its own."""
    if not len(exemplars):
        return np.full(len(similarities), -1, np.int32)
    labels = similarities[:, exemplars].argmax(axis=1).astype(np.int32)
    labels[exemplars] = np.arange(len(exemplars))
    return labels
