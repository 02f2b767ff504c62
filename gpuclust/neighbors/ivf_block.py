"""A block of queries in a streamed IVF search, and the pairs that it finds in one chunk of the indexed rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.ann_protocol import Buckets, EncodedRows
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Backend
from gpuclust.data.executor import Chunk, join
from gpuclust.host.sorted_keys import MAX_DISTANCE, NO_ROW, keys_of

ROWS_AT_ONCE = 1 << 15


class Pairs(NamedTuple):
    queries: np.ndarray  # int32
    rows: np.ndarray  # int32
    distances: np.ndarray  # float32: true squared distances times the codes' scale squared


class Encoding(NamedTuple):
    """What any process needs to give rows the same centre and scale."""

    typical: np.ndarray  # some of the indexed rows
    exact: bool

    def model(self, backend: Backend) -> EncodedRows:
        return backend.ann.encode(backend.points(self.typical), self.exact)


class _OnDevice(NamedTuple):
    queries: EncodedRows
    asking: Buckets
    lists: Array  # Between chunks they hold no row.


@dataclass
class Block:
    values: np.ndarray
    unit_rows: bool
    encoding: Encoding
    start: int  # the number of the first query
    own: bool  # whether the queries are the indexed rows of the same numbers
    length: int
    ceilings: np.ndarray  # for each query, the distance beyond which it wants no pair
    asking: Buckets  # for each bucket, the queries that probe it; on the host
    queries: EncodedRows | None
    held: _OnDevice | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A Dask worker makes its own codes."""
        return vars(self) | {"queries": None, "held": None}

    def with_itself(self, backend: Backend, labels: np.ndarray) -> Pairs:
        queries, asking, lists = self._on(backend)
        reverse = lists if backend.ann.SYMMETRIC else None
        backend.ann.scan(queries, 0, asking, lists, queries, self._buckets(backend, labels), reverse)
        return self._listed(backend, queries, _with_rows(lists), lists, self.start, queries, self.start)

    def with_chunk(self, labels: np.ndarray, ceilings: np.ndarray | None, chunk: Chunk) -> Pairs:
        indexed = chunk.backend.ann.encode(chunk.points, self.encoding.exact, like=self._on(chunk.backend).queries)
        return self.with_rows(chunk.backend, labels, ceilings, chunk.start, indexed)

    def with_rows(
        self, backend: Backend, labels: np.ndarray, ceilings: np.ndarray | None, start: int, indexed: EncodedRows
    ) -> Pairs:
        """The pairs below the queries' ceilings and, the other way round, those below the indexed rows' `ceilings`.

        `labels` and `ceilings` are those of all rows, of which `indexed` are the ones from `start` on.
        """
        inside, (queries, asking, lists) = slice(start, start + indexed.points.shape[0]), self._on(backend)
        reverse = None if ceilings is None else _below(backend, ceilings[inside], self.length)
        backend.ann.scan(queries, 0, asking, lists, indexed, self._buckets(backend, labels[inside]), reverse)
        asked = _with_rows(lists)
        found: list[Any] = [self._listed(backend, queries, asked, lists, self.start, indexed, start)]
        lists[backend.asarray(asked)] = _below(backend, self.ceilings[asked], self.length)
        if reverse is not None:
            found.append(self._listed(backend, indexed, _with_rows(reverse), reverse, start, queries, self.start))
        return Pairs(*join(found))

    def _on(self, backend: Backend) -> _OnDevice:
        if self.held is None:
            queries = self.queries or backend.ann.encode(
                backend.points(self.values, self.unit_rows), self.encoding.exact, self.encoding.model(backend)
            )
            asking = Buckets(*map(backend.asarray, self.asking))
            self.held = _OnDevice(queries, asking, _below(backend, self.ceilings, self.length))
        return self.held

    def _buckets(self, backend: Backend, labels: np.ndarray) -> Buckets:
        return backend.ann.group(backend.asarray(labels[:, None]), len(self.asking.starts) - 1)

    def _listed(
        self,
        backend: Backend,
        queries: EncodedRows,
        asked: np.ndarray,
        lists: Array,
        first_query: int,
        indexed: EncodedRows,
        first_row: int,
    ) -> Pairs:
        """The pairs in the lists of the `asked` queries, with their true distances."""
        parts: list[Any] = []
        for some in np.array_split(asked, len(asked) // ROWS_AT_ONCE + 1):
            found = backend.ann.refine(queries.points, backend.asarray(some), lists, indexed.points)
            squared, rows = map(to_host, found)
            real = np.flatnonzero(rows != NO_ROW)
            pairs = some[real // rows.shape[1]] + first_query, rows.take(real) + first_row
            distances = np.minimum(squared.take(real) * queries.scale**2, MAX_DISTANCE / 2).astype(np.float32)
            kept = pairs[0] != pairs[1] if self.own else slice(None)
            parts.append((pairs[0][kept], pairs[1][kept], distances[kept]))
        return Pairs(*join(parts))


def _below(backend: Backend, ceilings: np.ndarray, length: int) -> Array:
    """Lists that hold no row, and that take only pairs below their ceilings."""
    lists = backend.ann.empty_lists(len(ceilings), length)
    lists[:] = backend.asarray(keys_of(np.where(ceilings < MAX_DISTANCE / 2, ceilings, np.inf)[:, None], NO_ROW))
    return lists


def _with_rows(lists: Array) -> np.ndarray:
    return np.flatnonzero(to_host(lists[:, 0].astype(np.int32)) != NO_ROW).astype(np.int32)
