"""COBWEB (Fisher, 1987), with numeric attributes after CLASSIT (Gennari, Langley and Fisher, 1989)."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from gpuclust.algorithms.base import like_input, require_rows
from gpuclust.algorithms.conceptual import concept_tree as concepts
from gpuclust.algorithms.conceptual.concept_tree import ROOT, ConceptTree
from gpuclust.algorithms.conceptual.partition import FIRST_CLUSTER, flat_tree, partition
from gpuclust.algorithms.incremental import MAX_ROWS, rows_in_order
from gpuclust.algorithms.mixed_table import MixedTableEstimator, distinct
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array
from gpuclust.data.executor import Chunk
from gpuclust.host.threads import map_rows
from gpuclust.persistence.state import saved
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import NON_NEGATIVE, POSITIVE, POSITIVE_INTEGER
from gpuclust.structures.cells import column_blocks

Block = tuple[np.ndarray, np.ndarray]  # rows as `concept_tree.classify` takes them: their codes and their numbers


class Concept(NamedTuple):
    size: int
    children: list[int]
    category_utility: float  # of the children, for each attribute; 0 for a leaf
    nominal: dict[Any, dict[Any, float]]  # for each nominal column, the fraction of each value that occurs
    numeric: dict[Any, tuple[float, float]]  # for each numeric column, the mean and the standard deviation


class Cobweb(ClusterMixin, MixedTableEstimator):
    """A hierarchy of probabilistic concepts, grown row by row, from nominal and numeric columns.

    Parameters
    ----------
    n_clusters : int, default=None
        The clusters to cut the tree into. None takes the number with the highest category utility.
    categorical : "auto", "all", or a list of column numbers, column names or booleans, default="auto"
        The nominal columns. "auto" means those that hold text or have a data frame's categorical dtype.
        In these columns a missing value (None or NaN) is evidence for no concept.
    acuity : float, default=0.5
        The spread, in standard deviations of its column, below which a numeric attribute is hardly better known.
    cutoff : float, default=0
        A leaf takes in a row unless keeping them apart has a greater category utility than this, for each attribute.
        0 gives each distinct row a leaf. A value such as 0.01 keeps the tree small.
    device : str, default="auto"
        "auto", "cpu", "cuda" or "cuda:N". The tree is grown and walked on the host.
    verbose : bool or int, default=0
        Show a progress bar.

    Attributes
    ----------
    labels_ : array of shape (n,)
        `predict` of the rows of the latest call.
    clusters_ : list of Concept
        What the rows of each cluster are like. The children of each are the concepts of the tree that it joins.
    category_utility_ : float
        That of the clusters, for each attribute. Without `n_clusters`, it is at least that of the root's children.
    operator_counts_ : dict
        How often "insert", "create", "merge" and "split" were chosen.
    categorical_ : array
        The numbers of the nominal columns.
    device_ : str

    Examples
    --------
    >>> from gpuclust import Cobweb
    >>> Cobweb().fit_predict([["fur", 4], ["fur", 4], ["scales", 0], ["scales", 0]]).tolist()
    [0, 0, 1, 1]
    """

    _saved = saved(
        "categorical_",
        "category_utility_",
        "operator_counts_",
        value_codes="_codes",
        tree="_tree",
        cluster_nodes="_groups",
        flat_tree="_flat",
        cluster_labels="_labels_of",
    )
    _parameter_constraints = {
        **MixedTableEstimator._parameter_constraints,
        "n_clusters": [POSITIVE_INTEGER, None],
        "acuity": [POSITIVE],
        "cutoff": [NON_NEGATIVE],
    }

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        categorical: Any = "auto",
        acuity: float = 0.5,
        cutoff: float = 0.0,
        device: str = "auto",
        verbose: bool | int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.categorical = categorical
        self.acuity = acuity
        self.cutoff = cutoff
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Grow a new tree from the rows of X, of shape (n, d), in order."""
        return self._learn(X, reset=True)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add the rows of X, which may bring new nominal values. Clusters are numbered anew."""
        return self._learn(X, reset=not hasattr(self, "_tree"))

    def predict(self, X: Any) -> Array:
        """The cluster that is each row's best host: the one where it adds the most category utility."""
        check_is_fitted(self)
        return like_input(self._labels_of[self._walk(X, self._flat) - FIRST_CLUSTER], X)

    def apply(self, X: Any) -> Array:
        """The leaf that each row reaches by following its best hosts. `concept` tells what else such rows are like."""
        check_is_fitted(self)
        return like_input(self._walk(X, self._tree) - ROOT, X)

    def concept(self, number: int = 0) -> Concept:
        """A node of the tree. The root is 0; numbers last until the next fit."""
        check_is_fitted(self)
        tree, node = ConceptTree(*self._tree), number + ROOT
        if not (ROOT <= node < len(tree.counts) and tree.counts[node]):
            raise ValueError(f"There is no concept {number}; start from concept(0).children.")
        return self._describe(tree, node, concepts.children(tree, node), tree)

    @property
    def clusters_(self) -> list[Concept]:
        flat, tree = ConceptTree(*self._flat), ConceptTree(*self._tree)
        return [self._describe(flat, FIRST_CLUSTER + at, self._groups[at], tree) for at in np.argsort(self._labels_of)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags

    def _learn(self, X: Any, reset: bool) -> Self:
        with self._fitting():
            self._codes: list[dict[Any, int]] = [] if reset else [dict(known) for known in self._codes]
            n, blocks = self._read(X, reset=reset, learn=True)
            require_rows(n, (self.n_clusters or 1) if reset else 1)
            numeric = self.n_features_in_ - len(self.categorical_)
            tree = concepts.empty_tree(numeric) if reset else ConceptTree(*self._tree)
            tree = concepts.reopened(tree, sum(map(len, self._codes)), self.acuity * _deviations(tree, blocks()))
            with progress_bar("COBWEB", n, self.verbose) as progress:
                for block in blocks():
                    tree = concepts.insert(tree, *block, self.cutoff)
                    progress(len(block[0]))
            self._tree: ConceptTree = concepts.nodes_of(tree, slice(tree.state[concepts.USED]))
            self._label(self._tree, blocks())
            counts = tree.state[concepts.INSERT :].tolist()
            self.operator_counts_ = dict(zip(("insert", "create", "merge", "split"), counts, strict=True))
        return self

    def _label(self, tree: ConceptTree, blocks: Iterable[Block]) -> None:
        self._groups = partition(tree, self.n_clusters)
        if (count := len(self._groups)) < (self.n_clusters or 0):
            message = f"The tree has {count} leaves, fewer than n_clusters={self.n_clusters}."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        self._flat: ConceptTree = flat_tree(tree, self._groups)
        whole = self._describe(self._flat, ROOT, concepts.children(self._flat, ROOT), self._flat)
        self.category_utility_ = whole.category_utility
        found = _classify(self._flat, blocks) - FIRST_CLUSTER
        # Numbering by first row leaves no gap where no row picks a cluster.
        first = np.full(count, len(found))
        np.minimum.at(first, found, np.arange(len(found)))
        self._labels_of: np.ndarray = np.argsort(np.argsort(first, kind="stable")).astype(np.int32)
        self.labels_ = self._labels_of[found]

    def _describe(self, tree: ConceptTree, node: int, below: list[int], tree_below: ConceptTree) -> Concept:
        size = int(tree.counts[node])
        names = np.array(getattr(self, "feature_names_in_", range(self.n_features_in_)), object)
        surplus = tree_below.worths[below].sum() - tree.worths[node] if below else 0
        tallies, spreads = tree.tallies[node], np.sqrt(tree.scatter[node] / size)
        shares = [{key: int(tallies[at]) / size for key, at in known.items() if tallies[at]} for known in self._codes]
        moments = zip(tree.means[node].tolist(), spreads.tolist(), strict=True)
        return Concept(
            size,
            [child - ROOT for child in below],
            float(surplus / (size * max(len(below), 1) * len(names))),
            dict(zip(names[self.categorical_], shares, strict=True)),
            dict(zip(np.delete(names, self.categorical_), moments, strict=True)),
        )

    def _streams(self, X: Any, reset: bool) -> bool:
        """Whether X is a matrix of numeric attributes alone, which is read in blocks."""
        is_matrix = hasattr(X, "dtype") and not hasattr(X, "columns") and getattr(X.dtype, "kind", "f") not in "OUST"
        if reset:
            return is_matrix and (self.categorical is None or np.array_equal(self.categorical, "auto"))
        return is_matrix and not len(self.categorical_)

    def _read(self, X: Any, *, reset: bool, learn: bool) -> tuple[int, Callable[[], Iterator[Block]]]:
        """The number of rows, and a function that starts a pass over them. With `learn`, new values get codes."""
        if self._streams(X, reset):
            dataset, self.categorical_ = self._dataset(X, reset=reset), np.empty(0, np.intp)
            return len(dataset), lambda: map(_numbers_alone, rows_in_order(dataset))
        columns, looks_unordered = self._columns(X, reset=reset)
        if reset:
            self.categorical_ = self._unordered(looks_unordered)
            self._codes = [{} for _ in self.categorical_]
        n, ordered = len(columns[0]), np.setdiff1d(np.arange(len(columns)), self.categorical_)
        codes, numbers = np.empty((n, len(self.categorical_)), np.int32), np.empty((n, len(ordered)))
        for at, place in enumerate(ordered):
            numbers[:, at] = self._numbers(columns, place)
        for at, (place, known) in enumerate(zip(self.categorical_, self._codes, strict=True)):
            values, places = distinct(columns[place])
            new = [value for value in values if learn and value is not None and value not in known]
            known.update({value: code for code, value in enumerate(new, sum(map(len, self._codes)))})
            codes[:, at] = np.array([known.get(value, -1) for value in values])[places]
        return n, lambda: ((codes[at : at + MAX_ROWS], numbers[at : at + MAX_ROWS]) for at in range(0, n, MAX_ROWS))

    def _walk(self, X: Any, stored: ConceptTree) -> np.ndarray:
        with self._predicting() as backend:
            tree = ConceptTree(*(np.require(part, requirements=["C", "W"]) for part in stored))
            if self._streams(X, reset=False):
                return self._executor(X, backend, reset=False).map(partial(_classify_chunk, tree))[0]
            return _classify(tree, self._read(X, reset=False, learn=False)[1]())


def _numbers_alone(rows: np.ndarray) -> Block:
    return np.empty((len(rows), 0), np.int32), np.ascontiguousarray(rows)


def _deviations(tree: ConceptTree, blocks: Iterable[Block]) -> np.ndarray:
    """The standard deviation of each numeric attribute, over the tree's rows and these."""
    count, mean, scatter = tree.counts[ROOT], tree.means[ROOT], tree.scatter[ROOT]
    for _, numbers in blocks:
        gap, fraction = numbers.mean(axis=0) - mean, len(numbers) / (count + len(numbers))
        scatter = scatter + len(numbers) * numbers.var(axis=0) + count * fraction * gap**2
        count, mean = count + len(numbers), mean + fraction * gap
    return np.sqrt(scatter / count)


def _classify(tree: ConceptTree, blocks: Iterable[Block]) -> np.ndarray:
    def walk(block: Block, start: int, stop: int) -> np.ndarray:
        out = np.empty(stop - start, np.int64)
        scratch = concepts.nodes_of(tree, list(range(ROOT)))
        concepts.classify(tree, scratch, block[0][start:stop], block[1][start:stop], out)
        return out

    cycles = 20 * (tree.tallies.shape[1] + 8 * tree.means.shape[1] + 32)
    return np.concatenate([part for block in blocks for part in map_rows(partial(walk, block), len(block[0]), cycles)])


def _classify_chunk(tree: ConceptTree, chunk: Chunk) -> tuple[Array]:
    blocks = (_numbers_alone(to_host(columns).T) for columns in column_blocks(chunk))
    return (chunk.backend.asarray(_classify(tree, blocks)),)
