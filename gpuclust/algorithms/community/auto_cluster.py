"""The AutoCluster estimator."""

import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from gpuclust.algorithms.base import Estimator, like_input, require_rows
from gpuclust.algorithms.community.auto_fit import Fit, fit_points
from gpuclust.algorithms.community.budget import rows_within_budget
from gpuclust.algorithms.community.leaf_tree import LeafTree
from gpuclust.algorithms.community.prototypes import Prototypes
from gpuclust.backend.protocol import Backend
from gpuclust.config import format_size, memory_budget
from gpuclust.data.binding import all_points, open_executor
from gpuclust.data.checkpoint import remembered
from gpuclust.data.dataset import ArrayDataset, Dataset
from gpuclust.data.sampling import take_rows
from gpuclust.data.seeds import generator
from gpuclust.errors import RowError
from gpuclust.neighbors.knn_graph import KnnGraph
from gpuclust.persistence.state import saved
from gpuclust.sklearn_private import Interval, StrOptions

# Each level has about this many times the clusters of the one before, down to clusters of about this many rows.
LEVEL_RATIO, MIN_MEAN_SIZE = 2, 20


class AutoCluster(ClusterMixin, Estimator):
    """Clusters of embeddings without k: nested levels from broad themes to fine topics, of which it chooses one.

    Small Leiden communities of the neighbour graph are joined by Ward's linkage, on rows that a random walk on the
    graph has smoothed. Every row gets a cluster, and copies get the same one. If the rows do not fit the memory
    budget, it warns, fits a sample, and labels all rows in one streamed pass.

    Parameters
    ----------
    n_clusters : int, default=None
        Cut at exactly this many clusters, in place of the chosen level.
    metric : {"cosine", "euclidean"}, default="cosine"
    random_state : int, RandomState or None, default=0
    device : str, default="auto"
    verbose : bool or int, default=False

    Attributes
    ----------
    labels_ : array of shape (n,)
        `levels_[level_]`. There is no noise, and clusters are numbered by their lowest rows.
    n_clusters_ : int
    levels_ : array of shape (levels, n)
        Labels from coarse to fine. Each cluster lies within one cluster of the level before.
    level_ : int
    level_counts_ : array of shape (levels,)
        The number of clusters at each level.
    max_clusters_ : int
        The most clusters that `recut` can give.
    probabilities_ : array of shape (n,)
        A row's strength, in (0, 1]: the vote for its cluster among itself and its nearest rows.
    outlier_scores_ : array of shape (n,)
        In [0, 1], rising with the distance to the nearest rows. About 2% of rows are above 0.5.
    graph_ : KnnGraph or None
        The graph of all rows, for a map. None after `load`, or if a sample or only the distinct rows were searched.
    n_sampled_ : int
        The rows that were fitted: n, unless they were sampled.
    recall_ : float
        The measured recall of the neighbour graph.
    device_ : str

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from gpuclust import AutoCluster
    >>> X, _ = make_blobs(600, 32, centers=5, random_state=0)
    >>> model = AutoCluster().fit(X)
    >>> model.n_clusters_, model.level_counts_.tolist()
    (5, [2, 5, 10, 20])
    >>> model.recut(n_clusters=3).n_clusters_
    3
    """

    _prototypes: tuple[Any, ...]  # the fields of Prototypes
    _voting_leaves: np.ndarray | None  # the leaves of the rows that have voters, if those are a sample
    _saved = saved(
        "n_clusters_",
        "level_",
        "level_counts_",
        "outlier_scores_",
        "n_sampled_",
        "recall_",
        chosen_count="_chosen_count",
        leaves="_leaves",
        linkage="_linkage",
        voters="_voters",
        voting_leaves="_voting_leaves",
        prototypes="_prototypes",
    )
    _parameter_constraints = {
        **Estimator._parameter_constraints,
        "n_clusters": [Interval(Integral, 1, None, closed="left"), None],
        "metric": [StrOptions({"cosine", "euclidean"})],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        metric: str = "cosine",
        random_state: Any = 0,
        device: str = "auto",
        verbose: bool | int = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, graph: KnnGraph | None = None) -> Self:
        """Cluster X, of shape (n, d). `graph`, its `neighbor_graph` with 15 or more neighbours, spares the search."""
        with self._fitting() as backend:
            dataset, random = self._dataset(X, reset=True), generator(self.random_state)
            require_rows(len(dataset), self.n_clusters or 1)
            self.n_sampled_ = remembered("sampled rows", int(rows_within_budget(dataset, backend)))
            self._voting_leaves = None
            if self.n_sampled_ == len(dataset):
                fit = self._fit_rows(dataset, graph, backend, random)
            else:
                fit = self._fit_sample(dataset, backend, random)
            self._leaves, self._linkage = fit.tree.leaves.astype(np.min_scalar_type(fit.tree.size)), fit.tree.linkage
            self._chosen_count = fit.n_clusters
            self._voters = fit.voters
            self._prototypes = tuple(fit.prototypes)
            self.outlier_scores_ = fit.outlier_scores
            self.recall_ = fit.recall
            self._cached_graph = fit.graph
            self._cut(self.n_clusters or fit.n_clusters)
        return self

    def recut(self, n_clusters: int | None = None, *, level: int | None = None) -> Self:
        """Move to exactly `n_clusters`, which becomes a level, or to one of the present levels. It needs no rows.

        With neither, return to the chosen level. A negative level counts from the finest.
        """
        check_is_fitted(self)
        if level is None:
            if n_clusters is not None and not (_is_whole(n_clusters) and n_clusters >= 1):
                raise ValueError(f"n_clusters must be a whole number of at least 1, not {n_clusters!r}.")
            self._cut(n_clusters or self._chosen_count)
            self.n_clusters = n_clusters
            return self
        counts = self.level_counts_
        if n_clusters is not None:
            raise ValueError("recut takes n_clusters or level, not both.")
        if not (_is_whole(level) and -len(counts) <= level < len(counts)):
            raise ValueError(f"level must be a whole number from 0 to {len(counts) - 1}, not {level!r}.")
        self._cut(int(counts[level]), counts)
        self.n_clusters = self.n_clusters_
        return self

    def predict(self, X: Any, unknown: bool = True) -> Any:
        """Each row's cluster, or -1 for a row unlike the fitted ones, unless `unknown` is False.

        About 2% of new rows from the fitted distribution get -1.
        """
        leaves, scores = self._nearest_leaves(X)
        labels = self._tree.cut(self.n_clusters_)[leaves]
        return like_input(np.where(scores > 0.5, np.int32(-1), labels) if unknown else labels, X)

    def table(self) -> dict[str, np.ndarray]:
        """The fitted rows' `label`, `probability`, `outlier_score`, and `level_0`, `level_1`, ..."""
        return _columns(self.levels_, self.level_, self.probabilities_, self.outlier_scores_)

    def fit_table(self, X: Any, y: Any = None, **options: Any) -> dict[str, np.ndarray]:
        return self.fit(X, y, **options).table()

    def predict_table(self, X: Any, unknown: bool = True) -> dict[str, np.ndarray]:
        """The columns of `table` for new rows. A row's probability is the mean of the fitted rows around it."""
        leaves, scores = self._nearest_leaves(X)
        levels, strengths = self._cuts()[:, leaves], self._leaf_strengths()[leaves]
        if unknown:
            levels[:, scores > 0.5], strengths[scores > 0.5] = -1, 0
        return _columns(levels, self.level_, strengths, scores)

    @property
    def levels_(self) -> np.ndarray:
        if getattr(self, "_cached_levels", None) is None:
            self._cached_levels: Any = self._cuts().take(self._leaves, axis=1)
        return self._cached_levels

    @property
    def probabilities_(self) -> np.ndarray:
        check_is_fitted(self)
        return self._votes(self._leaves) if self._voting_leaves is None else self._leaf_strengths()[self._leaves]

    @property
    def graph_(self) -> KnnGraph | None:
        check_is_fitted(self)
        return getattr(self, "_cached_graph", None)

    @property
    def max_clusters_(self) -> int:
        return self._tree.size

    @property
    def _tree(self) -> LeafTree:
        check_is_fitted(self)
        return LeafTree(self._leaves, self._linkage)

    def _fit_rows(self, dataset: Dataset, graph: KnnGraph | None, backend: Backend, random: np.random.Generator) -> Fit:
        points = all_points(dataset, backend, unit_rows=self.metric == "cosine", job="AutoCluster")
        return fit_points(points, graph, self.metric, self.n_clusters or 1, backend, random, self.verbose)

    def _fit_sample(self, dataset: Dataset, backend: Backend, random: np.random.Generator) -> Fit:
        warnings.warn(
            f"The memory budget of {format_size(min(memory_budget(), backend.memory_budget()))} allows a fit on "
            f"{self.n_sampled_:,} of the {len(dataset):,} rows. Each row then gets its nearest cluster.",
            stacklevel=3,
        )
        chosen = np.sort(random.choice(len(dataset), self.n_sampled_, replace=False, shuffle=False))
        sample = ArrayDataset(take_rows(dataset, chosen))
        try:
            fit = self._fit_rows(sample, None, backend, random)
        except RowError as error:
            raise dataset.locate(RowError(int(chosen[error.row]), error.cause)) from None
        del sample
        # The sampled rows are labelled again too, so that they agree with their copies outside the sample.
        executor = open_executor(dataset, backend, unit_rows=self.metric == "cosine", one_pass=True)
        leaves, scores = fit.prototypes.nearest(executor)
        tree, kept = fit.tree.with_leaves(leaves)
        renamed = np.empty(fit.tree.size, fit.voters.dtype)
        renamed[kept] = np.arange(len(kept))
        voting = leaves[chosen]
        # A voter whose leaf is now empty votes as the row itself does.
        voters = np.where(np.isin(fit.voters, kept), fit.voters, voting[:, None])
        self._voting_leaves = renamed[voting]
        count = len(np.unique(fit.tree.cut(fit.n_clusters)[kept]))
        return Fit(tree, count, renamed[voters], scores, fit.prototypes.take(kept), fit.recall)

    def _cut(self, count: int, level_counts: np.ndarray | None = None) -> None:
        most = len(self._linkage) + 1
        if count > most:
            raise ValueError(
                f"n_clusters={count} is more than the {most:,} clusters that this fit can be cut into. "
                "A new fit with that n_clusters builds a finer tree, if there are so many distinct rows."
            )
        if level_counts is None:
            ladder = np.round(self._chosen_count * float(LEVEL_RATIO) ** np.arange(-16, 16)).astype(int)
            ladder = ladder[(ladder >= 2) & (ladder <= min(most, len(self._leaves) // MIN_MEAN_SIZE))]
            level_counts = np.union1d(ladder, [self._chosen_count, count])
        self.n_clusters_, self.level_counts_ = int(count), level_counts
        self.level_ = int(np.searchsorted(level_counts, count))
        self.labels_ = self._tree.cut(count)[self._leaves]
        self._cached_levels = None

    def _cuts(self) -> np.ndarray:
        """Each leaf's cluster at each level."""
        tree = self._tree
        return np.array([tree.cut(count) for count in self.level_counts_])

    def _votes(self, leaves: np.ndarray) -> np.ndarray:
        """The strengths of the rows that have voters. A row and its nearest have weights 1, 1/2, 1/3, ..."""
        cut = self._tree.cut(self.n_clusters_)
        own, votes, total = cut[leaves], np.ones(len(leaves)), 1.0
        for rank, voters in enumerate(self._voters.T, 2):
            votes += (cut[voters] == own) * (1 / rank)
            total += 1 / rank
        return (votes / total).astype(np.float32)

    def _leaf_strengths(self) -> np.ndarray:
        """The mean strength in each leaf. The mean of all rows counts as one more row, for leaves with few or none."""
        leaves = self._leaves if self._voting_leaves is None else self._voting_leaves
        votes, size = self._votes(leaves), self.max_clusters_
        sums = np.bincount(leaves, votes, size) + votes.mean(dtype=np.float64)
        return (sums / (np.bincount(leaves, minlength=size) + 1)).astype(np.float32)

    def _nearest_leaves(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        with self._predicting() as backend:
            executor = self._executor(X, backend, reset=False, unit_rows=self.metric == "cosine")
            return Prototypes(*self._prototypes).nearest(executor)


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _columns(levels: np.ndarray, level: int, strengths: np.ndarray, scores: np.ndarray) -> dict[str, np.ndarray]:
    columns = {"label": levels[level], "probability": strengths, "outlier_score": scores}
    return columns | {f"level_{number}": labels for number, labels in enumerate(levels)}
