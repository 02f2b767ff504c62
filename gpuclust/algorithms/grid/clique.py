"""CLIQUE (Agrawal, Gehrke, Gunopulos and Raghavan, 1998): clusters of dense units in subspaces."""

import math
import warnings
from collections.abc import Iterator
from copy import copy
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from scipy.sparse import csc_array, csr_array
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from gpuclust.algorithms.base import Estimator, like_input
from gpuclust.algorithms.grid import row_sets, units
from gpuclust.algorithms.grid.defaults import FRACTIONS, Pilot
from gpuclust.algorithms.grid.distinct import without_projections, without_repeats
from gpuclust.algorithms.grid.units import Cluster, Units
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array
from gpuclust.config import require_memory
from gpuclust.data.executor import Chunk, Executor
from gpuclust.persistence.state import saved
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import POSITIVE_INTEGER, Interval, StrOptions
from gpuclust.structures import cells
from gpuclust.structures.cells import Grid

# A unit of a distinct cluster's core has at least this many times the rows that any of its projections explains.
MIN_LIFT = 1.25
# Judging a cluster takes as long as counting about this many candidate units.
CLUSTER_COST = 50
# In more columns, clusters are sought in subspaces, where a pilot of all the columns would not see them.
MAX_PILOT_COLUMNS = 3


class CLIQUE(ClusterMixin, Estimator):
    """Clusters that exist in some of the columns only. They may overlap, and each has its own subspace.

    Parameters
    ----------
    n_cells : "auto" or int, default="auto"
        Intervals on each axis (the paper's xi). "auto" is 10, or fewer for under 200 rows.
    threshold : "auto" or float, default="auto"
        A unit is dense if it holds more than this fraction of the rows (the paper's tau).
        "auto" is 1.5 / n_cells^2, so that a plane filled evenly is not dense, and at least 2 rows.
        In up to 3 columns, if both are "auto", they are the pair that best parts the peaks of the density in a sample.
    keep : {"distinct", "all"}, default="distinct"
        "all" is the paper's answer, which has every projection of every cluster. "distinct" leaves out units
        that their projections explain, and clusters whose rows are mostly in wider or earlier ones that share columns.
    prune : bool, default=False
        Drop subspaces that cover few rows, by the paper's minimal description length. Quicker, but can lose clusters.
    max_dimensions : int, default=None
        The largest subspaces to search.
    max_candidates : int, default=1_000_000
        The search stops, with a warning, before a number of dimensions that has more candidate units than this.
        Each cluster found so far counts as 50 of them.
    bounds : array of shape (2, d), default=None
        The grid's lower and upper corners. By default it spans all values but far outliers.
    device : str, default="auto"
        "auto", "cpu", "cuda" or "cuda:N".
    verbose : bool or int, default=0
        Show a progress bar.

    Attributes
    ----------
    labels_ : array of shape (n,)
        The first cluster that holds each row, or -1. Clusters are in descending order of the evidence for them:
        their size times the logarithm of their density over that of rows spread evenly.
    subspaces_ : list of tuples
        The columns of each cluster.
    units_ : list of arrays of shape (units, len(subspace))
        The interval numbers of each cluster's dense units.
    overlaps_ : sparse array of shape (clusters, clusters)
        The rows that two clusters share. The diagonal holds their sizes.
    n_cells_ : int
    threshold_ : float
    bounds_ : array of shape (2, d)
    device_ : str

    Examples
    --------
    >>> import numpy as np
    >>> from gpuclust import CLIQUE
    >>> X = np.random.default_rng(0).random((2000, 6))
    >>> X[:500, [1, 4]] = 0.55
    >>> CLIQUE().fit(X).subspaces_
    [(1, 4)]
    """

    _saved = saved("n_cells_", "threshold_", "bounds_", "subspaces_", "units_", "overlaps_")
    _parameter_constraints = {
        **Estimator._parameter_constraints,
        "n_cells": [StrOptions({"auto"}), Interval(Integral, 2, 2**16, closed="left")],
        "threshold": [StrOptions({"auto"}), Interval(Real, 0, 1, closed="left")],
        "keep": [StrOptions({"distinct", "all"})],
        "prune": ["boolean"],
        "max_dimensions": [POSITIVE_INTEGER, None],
        "max_candidates": [POSITIVE_INTEGER],
        "bounds": ["array-like", None],
    }

    def __init__(
        self,
        n_cells: int | str = "auto",
        *,
        threshold: float | str = "auto",
        keep: str = "distinct",
        prune: bool = False,
        max_dimensions: int | None = None,
        max_candidates: int = 1_000_000,
        bounds: Any = None,
        device: str = "auto",
        verbose: bool | int = 0,
    ) -> None:
        self.n_cells = n_cells
        self.threshold = threshold
        self.keep = keep
        self.prune = prune
        self.max_dimensions = max_dimensions
        self.max_candidates = max_candidates
        self.bounds = bounds
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the clusters in every subspace of X, of shape (n, d)."""
        with self._fitting() as backend, progress_bar("CLIQUE", None, self.verbose):
            executor = self._executor(X, backend, reset=True)
            n, auto = executor.shape[0], isinstance(self.n_cells, str)
            self.n_cells_ = min(max(math.isqrt(n // 2), 3), 10) if auto else int(self.n_cells)
            min_count = max(1.5 * n / self.n_cells_**2, 1.5) if isinstance(self.threshold, str) else self.threshold * n
            self.threshold_ = min_count / n
            self.bounds_, sample = cells.survey(executor, self.bounds)
            if auto and isinstance(self.threshold, str) and (pilot := self._pilot(sample)):
                self.n_cells_, self.threshold_ = self._choose_grid(pilot)
            sets = self._interval_sets(executor)
            clusters, rows = self._choose(self._search(sets, n), sets)
            self.subspaces_ = [tuple((items[0] // self._slots).tolist()) for items in clusters]
            self.units_ = [items % self._slots for items in clusters]
            self.labels_, self.overlaps_ = (
                _first_holders(iter(rows), n, sets.shape[1]),
                _overlaps(rows, self.subspaces_),
            )
        return self

    def predict(self, X: Any) -> Array:
        """The first cluster that holds each row, or -1."""
        with self._predicting() as backend:
            step = partial(_label_rows, self._grid, self._slots, self._items())
            return like_input(self._executor(X, backend, reset=False).map(step)[0], X)

    def memberships(self, X: Any) -> csr_array:
        """A sparse (n, clusters) array of booleans, on the host: every cluster that holds each row."""
        with self._predicting() as backend:
            executor = self._executor(X, backend, reset=False)
            sets = self._interval_sets(executor)
        rows = [np.empty(0, np.intp), *(row_sets.members(row_sets.union_of(sets, items)) for items in self._items())]
        ends = np.cumsum([len(part) for part in rows])
        return csc_array(
            (np.ones(ends[-1], bool), np.concatenate(rows), ends), (executor.shape[0], len(ends) - 1)
        ).tocsr()

    def describe(self, cluster: int) -> list[dict[Any, tuple[float, float]]]:
        """Few boxes whose union is the cluster. Each maps a column, by name if it has one, to its range."""
        check_is_fitted(self)
        columns, grid = list(self.subspaces_[cluster]), self._grid
        names = self.feature_names_in_[columns] if hasattr(self, "feature_names_in_") else columns
        boxes = grid.low[columns] + (units.cover(self.units_[cluster]) + np.array([[0], [1]])) * grid.widths[columns]
        return [dict(zip(names, map(tuple, box.T.tolist()), strict=True)) for box in boxes]

    @property
    def _grid(self) -> Grid:
        return Grid.over(self.bounds_, self.n_cells_)

    @property
    def _slots(self) -> int:
        return self.n_cells_ + 1

    def _items(self) -> list[np.ndarray]:
        return [np.array(axes) * self._slots + at for axes, at in zip(self.subspaces_, self.units_, strict=True)]

    def _interval_sets(self, executor: Executor) -> np.ndarray:
        n, d = executor.shape
        job = f"Marking {n:,} rows in {self.n_cells_} intervals of each of {d} columns"
        require_memory(n * d * (4 + self._slots / 8), job, "use fewer cells, or fit on a sample and predict the rest")
        (codes,) = executor.map(partial(cells.map_columns, partial(_codes, self._grid, self._slots)))
        return row_sets.interval_sets(codes, self._slots)

    def _pilot(self, sample: np.ndarray) -> Pilot | None:
        searches_all = self.keep == "distinct" and self.max_dimensions is None
        return Pilot.of(self.bounds_, sample) if searches_all and len(sample) <= MAX_PILOT_COLUMNS else None

    def _choose_grid(self, pilot: Pilot) -> tuple[int, float]:
        usual = cells.choose_n_cells(self.bounds_, pilot.columns, self.max_candidates // 32)
        return pilot.choose(
            usual, cells.finest(self.bounds_, self.max_candidates // 4), partial(self._trials, pilot.columns)
        )

    def _trials(self, columns: np.ndarray, n_cells: int) -> Iterator[tuple[float, np.ndarray]]:
        trial, m = copy(self), columns.shape[1]
        trial.n_cells_ = n_cells
        sets = row_sets.interval_sets(_codes(trial._grid, trial._slots, np, columns), trial._slots)
        typical = cells.typical(np.unique(trial._grid.keys(np, columns), return_counts=True)[1])
        for min_count in dict.fromkeys(math.ceil(fraction * typical) for fraction in FRACTIONS):
            trial.threshold_ = (min_count - 0.5) / m
            _, rows = trial._choose(trial._search(sets, m), sets)
            yield trial.threshold_, _first_holders(iter(rows), m, sets.shape[1])

    def _search(self, sets: np.ndarray, n: int) -> list[Cluster]:
        """The clusters of all subspaces, the most evident first."""
        # The margin keeps a fraction such as 0.29 of 100 rows, which rounds to 28.999..., from admitting 29.
        min_count = self.threshold_ * n * (1 + 1e-12)
        shape = self._grid.shape
        # A constant column would only double every subspace.
        columns = np.flatnonzero(shape == shape.max())
        items = (columns[:, None] * self._slots + np.arange(shape.max())).reshape(-1, 1)
        level, below = Units(items, np.zeros_like(items)), np.array([n])
        found: list[Cluster] = []
        for k in range(1, (self.max_dimensions or len(columns)) + 1):
            if k > 1:
                first, partners = units.join_ranges(level, self._slots)
                tried = int(partners.sum())
                if tried and tried + CLUSTER_COST * len(found) > self.max_candidates:
                    warnings.warn(
                        f"CLIQUE stopped after subspaces of {k - 1} dimensions, with {len(found):,} clusters in them "
                        f"and {tried:,} units to try next: raise threshold or max_candidates, "
                        "or set max_dimensions or prune.",
                        ConvergenceWarning,
                        stacklevel=3,
                    )
                    break
                require_memory(tried * 64 * k, f"Trying {tried:,} units of {k} dimensions", "raise threshold")
                level = units.candidates(level, first, partners)
            counts = row_sets.count_common(sets, level.items)
            dense, tried = np.flatnonzero(counts > min_count), len(counts)
            if not len(dense):
                break
            if self.prune and k > 1:
                dense = dense[units.in_covering_subspaces(level.items[dense] // self._slots, counts[dense])]
            level, counts = level.select(dense), counts[dense]
            found += self._clusters(level, counts, below, tried, n)
            below = counts
        return sorted(found, key=lambda cluster: -cluster.evidence)

    def _clusters(self, level: Units, counts: np.ndarray, below: np.ndarray, tried: int, n: int) -> list[Cluster]:
        """The clusters of one level's dense units. `below` has the counts of the level below."""
        # The rows that each unit would hold if those of one of its projections were spread evenly along the rest.
        even, keeps_all = below[level.faces].max(axis=1) / self.n_cells_, self.keep == "all"
        is_core = keeps_all | (counts >= MIN_LIFT * even)
        labels = units.connect(level, is_core)
        sizes, even, volumes = (np.bincount(labels[is_core], of[is_core]) for of in (counts, even, is_core))
        evidence = sizes * (np.log(sizes / (n * volumes)) + level.items.shape[1] * math.log(self.n_cells_))
        # The greatest of `tried` counts lies about sqrt(2 ln tried) deviations above their mean by chance.
        chosen = np.flatnonzero(keeps_all | (sizes - even >= np.sqrt(2 * math.log(tried) * even)))
        order = np.argsort(labels, kind="stable")
        spans = np.searchsorted(labels[order], [chosen, chosen + 1]).T
        members = (order[start:stop] for start, stop in spans)
        return [
            Cluster(evidence[label], level.items[places[is_core[places]]], level.items[places])
            for label, places in zip(chosen, members, strict=True)
        ]

    def _choose(self, found: list[Cluster], sets: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """The items of the clusters to keep, and their sets of rows."""
        if self.keep == "distinct":
            found = without_repeats(without_projections(found, sets, self._slots), sets, self._slots)
        needed = len(found) * (sets[0].nbytes + 32 * len(found))
        require_memory(needed, f"Comparing {len(found):,} clusters", "raise threshold, or use keep='distinct'")
        rows = np.empty((len(found), sets.shape[1]), np.int64)
        for label, cluster in enumerate(found):
            rows[label] = row_sets.union_of(sets, cluster.items)
        return [cluster.items for cluster in found], rows


def _codes(grid: Grid, slots: int, xp: Any, columns: Array) -> Array:
    """(m, d) interval numbers, with the last slot for values outside the grid."""
    places, outside = grid.intervals(xp, columns)
    xp.copyto(places, slots - 1, where=outside)
    return xp.ascontiguousarray(places.astype(np.uint16).T)


def _label_rows(grid: Grid, slots: int, clusters: list[np.ndarray], chunk: Chunk) -> tuple[Array]:
    labels = []
    for columns in cells.column_blocks(chunk):
        sets = row_sets.interval_sets(to_host(_codes(grid, slots, chunk.backend.xp, columns)), slots)
        rows = (row_sets.union_of(sets, items) for items in clusters)
        labels.append(_first_holders(rows, columns.shape[1], sets.shape[1]))
    return (chunk.backend.asarray(np.concatenate(labels)),)


def _first_holders(clusters: Iterator[np.ndarray], n: int, words: int) -> np.ndarray:
    labels, free = np.full(n, -1, np.int32), np.full(words, -1, np.int64)
    for label, rows in enumerate(clusters):
        labels[row_sets.members(rows & free)] = label
        free &= ~rows
    return labels


def _overlaps(rows: np.ndarray, subspaces: list[tuple[int, ...]]) -> csr_array:
    numbers = {subspace: number for number, subspace in enumerate(subspaces)}
    spaces = np.array([numbers[subspace] for subspace in subspaces])
    # Clusters of one subspace share no row.
    pairs = np.argwhere(np.triu(spaces[:, None] != spaces) | np.eye(len(spaces), dtype=bool))
    shared = np.zeros((len(spaces),) * 2, np.int64)
    shared[pairs[:, 0], pairs[:, 1]] = shared[pairs[:, 1], pairs[:, 0]] = row_sets.count_common(rows, pairs)
    return csr_array(shared)
