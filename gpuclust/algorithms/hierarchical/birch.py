"""BIRCH (Zhang, Ramakrishnan and Livny, 1996), with scikit-learn's parameters and tree."""

import warnings
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from gpuclust.algorithms.base import Estimator, like_input
from gpuclust.algorithms.distance_transformer import DistanceTransformerMixin
from gpuclust.algorithms.hierarchical import cf_tree
from gpuclust.algorithms.hierarchical.cf_nodes import Node
from gpuclust.algorithms.incremental import rows_in_order
from gpuclust.backend.arrays import result_dtype, to_host
from gpuclust.backend.metric import parse_metric
from gpuclust.backend.protocol import Array, Backend
from gpuclust.backend.routes import take_route
from gpuclust.data.binding import open_executor
from gpuclust.data.dataset import Dataset
from gpuclust.data.executor import Chunk
from gpuclust.persistence.state import saved
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import POSITIVE, POSITIVE_INTEGER, Interval

# With so few features and so many subclusters, a tree search is quicker than brute force.
MAX_TREE_FEATURES, MIN_TREE_CENTRES = 4, 2048


class Birch(DistanceTransformerMixin, ClusterMixin, Estimator):
    """One pass that sums rows up in small subclusters, which are then clustered themselves.

    Parameters
    ----------
    threshold : float, default=0.5
        The greatest radius (root mean squared distance to the centre) of a subcluster, in the data's units.
    branching_factor : int, default=50
        The most entries in a node.
    n_clusters : int, clusterer or None, default=3
        How the subclusters' centres are grouped: by Ward linkage into this many, by a copy of the clusterer, or not.
    compute_labels : bool, default=True
        Whether a fit makes a second pass for `labels_`.
    device : str, default="auto"
        "auto", "cpu", "cuda" or "cuda:N". The tree grows on the host; grouping and labelling run on the device.
    verbose : bool or int, default=0
        Show a progress bar.

    Attributes
    ----------
    subcluster_centers_ : array of shape (subclusters, d)
    subcluster_labels_, subcluster_sizes_, subcluster_radii_ : arrays of shape (subclusters,)
    root_, dummy_leaf_ : Node
        Read-only views of the tree: its root, and the node whose `next_leaf_` is the first leaf.
    labels_ : array of shape (n,)
        `predict` of the rows of the latest call.
    device_ : str

    Examples
    --------
    >>> from gpuclust import Birch
    >>> Birch(threshold=1, n_clusters=None).fit([[0], [1], [10], [11]]).subcluster_centers_.tolist()
    [[0.5], [10.5]]
    """

    _tree: cf_tree.CFTree
    _saved = saved("subcluster_centers_", "subcluster_labels_", "subcluster_sizes_", "subcluster_radii_", tree="_tree")
    _parameter_constraints = {
        **Estimator._parameter_constraints,
        "threshold": [POSITIVE],
        "branching_factor": [Interval(Integral, 2, None, closed="left")],
        "n_clusters": [None, ClusterMixin, POSITIVE_INTEGER],
        "compute_labels": ["boolean"],
    }

    def __init__(
        self,
        *,
        threshold: float = 0.5,
        branching_factor: int = 50,
        n_clusters: Any = 3,
        compute_labels: bool = True,
        device: str = "auto",
        verbose: bool | int = 0,
    ) -> None:
        self.threshold = threshold
        self.branching_factor = branching_factor
        self.n_clusters = n_clusters
        self.compute_labels = compute_labels
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Grow a new tree from the rows of X, of shape (n, d), in order."""
        return self._learn(X, reset=True)

    def partial_fit(self, X: Any = None, y: Any = None) -> Self:
        """Add the rows of X to the tree, and group the subclusters again. With no X, only group them."""
        if X is not None:
            return self._learn(X, reset=not hasattr(self, "_tree"))
        check_is_fitted(self)
        with self._fitting():
            self.subcluster_labels_ = self._group()
        return self

    def fit_predict(self, X: Any, y: Any = None) -> np.ndarray:
        """`fit`, and the labels of X whatever `compute_labels` is."""
        self.fit(X)
        return self.labels_ if self.compute_labels else to_host(self.predict(X))

    def fit_table(self, X: Any, y: Any = None, **options: Any) -> dict[str, np.ndarray]:
        return {"label": self.fit_predict(X, **options)}

    def predict(self, X: Any) -> Array:
        """The label of each row's nearest subcluster, exactly as float64 finds it."""
        with self._predicting() as backend:
            return like_input(self._label(self._dataset(X, reset=False), backend), X)

    @property
    def root_(self) -> Node:
        check_is_fitted(self)
        tree = cf_tree.CFTree(*self._tree)
        return Node(tree, int(tree.state[cf_tree.ROOT]))

    @property
    def dummy_leaf_(self) -> Node:
        return Node(self.root_.tree, cf_tree.NONE)

    def _centres_and_metric(self) -> tuple[np.ndarray, str]:
        return self.subcluster_centers_, "euclidean"

    def _learn(self, X: Any, reset: bool) -> Self:
        with self._fitting() as backend:
            dataset = self._dataset(X, reset=reset)
            tree = cf_tree.empty_tree(dataset.shape[1], self.branching_factor) if reset else cf_tree.CFTree(*self._tree)
            if tree.slots.shape[1] != self.branching_factor + 1:
                raise ValueError("branching_factor cannot change between calls of partial_fit; use fit to start anew.")
            with progress_bar("BIRCH", len(dataset), self.verbose) as progress:
                for rows in rows_in_order(dataset):
                    tree = cf_tree.insert(tree, rows, self.threshold)
                    progress(len(rows))
            self._tree, entries = cf_tree.trimmed(tree), cf_tree.subclusters(tree)
            dtype = result_dtype(dataset.dtype) if reset else self.subcluster_centers_.dtype
            self.subcluster_centers_: np.ndarray = tree.means[entries].astype(dtype, copy=False)
            self.subcluster_sizes_ = tree.counts[entries].astype(np.int64)
            self.subcluster_radii_ = np.sqrt(tree.scatter[entries] / tree.counts[entries])
            self.subcluster_labels_ = self._group()
            self.__dict__.pop("labels_", None)
            if self.compute_labels:
                self.labels_ = self._label(dataset, backend)
        return self

    def _group(self) -> np.ndarray:
        centres, wanted = self.subcluster_centers_, self.n_clusters
        if isinstance(wanted, ClusterMixin):
            return to_host(clone(wanted).fit_predict(centres))
        if wanted is not None and wanted < len(centres):
            from gpuclust.algorithms.hierarchical.agglomerative import AgglomerativeClustering

            return AgglomerativeClustering(wanted, device=self.device, verbose=self.verbose).fit(centres).labels_
        if wanted is not None and wanted > len(centres):
            message = f"Number of subclusters found ({len(centres)}) by BIRCH is less than ({wanted})."
            warnings.warn(f"{message} Decrease the threshold.", ConvergenceWarning, stacklevel=4)
        return np.arange(len(centres), dtype=np.int32)

    def _label(self, dataset: Dataset, backend: Backend) -> np.ndarray:
        step = partial(_nearest, backend.asarray(self.subcluster_centers_, np.float64))
        return self.subcluster_labels_[open_executor(dataset, backend, one_pass=True).map(step)[0]]


def _nearest(centres: Array, chunk: Chunk) -> tuple[Array]:
    preferred = "tree" if centres.shape[1] <= MAX_TREE_FEATURES and len(centres) >= MIN_TREE_CENTRES else "brute_force"
    if take_route("birch.labels", preferred, ("tree", "brute_force")) == "brute_force":
        return (chunk.points.nearest(centres).labels,)
    index = chunk.backend.pairs.index(chunk.backend.points(centres), parse_metric("euclidean"))
    return (index.neighbors(1, chunk.points).rows[:, 0],)
