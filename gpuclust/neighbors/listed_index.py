"""Searches over pairs whose distances are simply given. They run on the host, whatever the backend.

They only read each distance once, so moving them to a GPU would cost more than the search.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import Components, Found, Progress, quiet
from gpuclust.backend.protocol import Array, Backend
from gpuclust.host.jit import kernel
from gpuclust.host.top_k import NO_ROW, clear, offer, put_in_order
from gpuclust.host.union_find import lowest_rows, unite

# Pairs as three arrays: the query's place among the queries, the indexed row, and their float64 distance.
Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]

# Precomputed distances may fall this fraction of their scale below 0, as 1 - X @ X.T does in float32.
ROUNDING = 1e-5
ROUNDING_IN_16_BITS = {"float16": 2.0**-8, "bfloat16": 2.0**-5}


def rounding_margin(values: np.ndarray) -> float:
    """How far below 0 these distances may be and still count as 0.

    Their scale is their median, so that a huge stand-in for "far" hides no error, but at least 1, since small
    distances are often differences of numbers near 1.
    """
    finite = np.abs(values[np.isfinite(values)].astype(np.float64))
    return ROUNDING_IN_16_BITS.get(values.dtype.name, ROUNDING) * max(float(np.median(finite)) if len(finite) else 0, 1)


def valid_distances(values: np.ndarray) -> np.ndarray:
    """A mask of the values that are neither NaN nor negative beyond rounding."""
    valid = values >= -ROUNDING  # The least margin needs no median.
    return valid if valid.all() else values >= -rounding_margin(values)


class ListedIndex(ABC):
    """A `PairIndex` of whatever can list its pairs. Query i's distance to row j need not equal j's to i."""

    points: Any = None
    stored: Any = None  # precomputed distances, dense or sparse

    def __init__(self, size: int, backend: Backend, metric: Metric) -> None:
        self.size, self.backend, self.metric = size, backend, metric

    @abstractmethod
    def pairs(self, queries: Any, rows: np.ndarray, limit: float, progress: Progress) -> Iterator[Pairs]:
        """All pairs within `limit`, in batches of bounded size. Without `queries`, a row is at 0 from itself."""

    @abstractmethod
    def distances(self, rows: Any = None, columns: Any = None, queries: Any = None, dtype: Any = np.float64) -> Array:
        """See `PairIndex`."""

    def neighbors(self, k: int, queries: Any = None, rows: Array | None = None, progress: Progress = quiet) -> Found:
        """A query with fewer than k pairs listed has its list padded with row 0, at an infinite distance."""
        rows = self.numbered(queries, rows)
        found = Found(np.empty((len(rows), k)), np.empty((len(rows), k), np.int64))
        clear(found.reduced.reshape(-1), found.rows.reshape(-1))
        for pairs in self.pairs(queries, rows, np.inf, progress):
            _offer_pairs(*pairs, rows if queries is None else np.full(len(rows), -1), found)
        sort_found(found)
        found.rows[found.rows == NO_ROW] = 0
        return Found(*map(self.backend.asarray, found))

    def radius_sums(
        self,
        radius: float,
        queries: Any = None,
        rows: Array | None = None,
        weights: Array | None = None,
        bandwidth: float | None = None,
        moments: bool = False,
    ) -> tuple[Array, Array]:
        if moments or bandwidth is not None:
            raise ValueError(f"Kernel sums need a Euclidean metric, not a {self.metric.name} one.")
        rows, weights = self.numbered(queries, rows), None if weights is None else to_host(weights)
        mass = np.zeros(len(rows))
        for slots, others, _ in self.pairs(queries, rows, radius, quiet):
            np.add.at(mass, slots, 1.0 if weights is None else weights[others])
        return self.backend.asarray(mass), None

    def components(
        self, radius: float, least: float = 0, weights: Array | None = None, progress: Progress = quiet
    ) -> Components:
        core = to_host(self.radius_sums(radius, weights=weights)[0]) >= least if least else np.ones(self.size, bool)
        parents, members = np.arange(self.size), np.flatnonzero(core)
        for slots, others, _ in self.pairs(None, members, radius, lambda fraction: progress(fraction / 2)):
            _unite_pairs(members[slots], others, core, parents)
        roots, reached = lowest_rows(parents, core, np.arange(self.size)), np.full(self.size, NO_ROW)
        # It is the core row's distance that counts: a neighbour graph may list a pair under one end alone.
        if not core.all():
            for slots, others, _ in self.pairs(None, members, radius, lambda fraction: progress(fraction / 2)):
                np.minimum.at(reached, others, roots[members[slots]])
        roots = np.where(core | (reached == NO_ROW), roots, reached)
        return Components(self.backend.asarray(roots), self.backend.asarray(core))

    def lowest_label(
        self,
        radius: float,
        labels: Array,
        queries: Any = None,
        rows: Array | None = None,
        earlier: bool = False,
        progress: Progress = quiet,
    ) -> Array:
        rows, labels = self.numbered(queries, rows), to_host(labels)
        best = np.full(len(rows), NO_ROW)
        for slots, others, _ in self.pairs(queries, rows, radius, progress):
            counts = (labels[others] >= 0) & (others < rows[slots] if earlier else True)
            np.minimum.at(best, slots[counts], labels[others[counts]])
        return self.backend.asarray(np.where(best == NO_ROW, -1, best))

    def nearest_other(self, components: Array, core: Array, rows: Array | None, ceilings: Array) -> Found:
        """A row that is listed with no row of another component gets an infinite weight and the row -1."""
        rows, components, core = self.numbered(None, rows), to_host(components), to_host(core)
        found, nobody = Found(np.full((len(rows), 1), np.inf), np.full((len(rows), 1), NO_ROW)), np.full(len(rows), -1)
        for slots, others, distances in self.pairs(None, rows, np.inf, quiet):
            apart = components[others] != components[rows[slots]]
            slots, others = slots[apart], others[apart]
            weights = np.maximum(distances[apart], np.maximum(core[others], core[rows[slots]]))
            _offer_pairs(slots, others, weights, nobody, found)
        found.rows[found.rows == NO_ROW] = -1
        return Found(*(self.backend.asarray(column[:, 0]) for column in found))

    def numbered(self, queries: Any, rows: Array | None) -> np.ndarray:
        """The queries' row numbers, on the host."""
        if rows is None:
            return np.arange(self.size if queries is None else queries.shape[0])
        return np.ascontiguousarray(to_host(rows), np.int64)


@kernel(allocates=False)
def _offer_pairs(slots: np.ndarray, others: np.ndarray, reduced: np.ndarray, own: np.ndarray, found: Found) -> None:
    for i in range(len(slots)):
        if others[i] != own[slots[i]]:
            offer(found.reduced[slots[i]], found.rows[slots[i]], reduced[i], others[i])


@kernel(allocates=False)
def sort_found(found: Found) -> None:
    for slot in range(len(found.rows)):
        put_in_order(found.reduced[slot], found.rows[slot])


@kernel(allocates=False)
def _unite_pairs(rows: np.ndarray, others: np.ndarray, core: np.ndarray, parents: np.ndarray) -> None:
    for i in range(len(rows)):
        if core[others[i]]:
            unite(parents, rows[i], others[i])
