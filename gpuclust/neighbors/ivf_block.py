"""A block of queries in a streamed IVF search, and the pairs that it finds in one chunk of the indexed rows."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.ann_protocol import Buckets, EncodedRows
from gpuclust.backend.arrays import to_host
from gpuclust.backend.coarse_quantizer import CoarseQuantizer
from gpuclust.backend.protocol import Array, Backend
from gpuclust.data.executor import Chunk, join
from gpuclust.data.row_ranges import row_numbers
from gpuclust.host.sorted_keys import MAX_DISTANCE, NO_ROW, ROW_BITS, keys_of

ROWS_AT_ONCE = 1 << 15


class Pairs(NamedTuple):
    queries: np.ndarray  # int32
    rows: np.ndarray  # int32
    distances: np.ndarray  # float32: true squared distances times the block's `unit`


class _OnDevice(NamedTuple):
    queries: EncodedRows
    asking: Buckets
    lists: Array


@dataclass
class Block:
    values: np.ndarray
    unit_rows: bool
    start: int  # the number of the first query
    own: bool  # whether the queries are the indexed rows of the same numbers
    exact: bool
    length: int
    unit: float  # a factor that brings squared distances into float32's range
    ceilings: np.ndarray  # for each query, the distance beyond which it wants no pair
    asking: Buckets = field(init=False)  # for each bucket, the queries that probe it; on the host
    held: _OnDevice | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A Dask worker makes its own codes."""
        return vars(self) | {"held": None}

    def choose_probes(self, quantizer: CoarseQuantizer, first: int, last: int) -> None:
        backend = quantizer.backend
        queries = self._encoded(backend)
        asking = backend.ann.group(quantizer.probes(queries, last)[:, first:], quantizer.size)
        self.asking = Buckets(*map(to_host, asking))
        self.held = _OnDevice(queries, asking, backend.ann.empty_lists(len(self.values), self.length))

    def with_itself(self, backend: Backend, labels: np.ndarray) -> Pairs:
        queries, asking, lists = self._on(backend)
        reverse = lists if backend.ann.SYMMETRIC else None
        backend.ann.scan(queries, 0, asking, lists, queries, self._buckets(backend, labels), reverse)
        return self._listed(backend, queries, np.arange(len(labels)), lists, self.start, queries, self.start)

    def with_chunk(self, labels: np.ndarray, ceilings: np.ndarray | None, skips_itself: bool, chunk: Chunk) -> Pairs:
        """The pairs below the queries' ceilings and, the other way round, those below the indexed rows' `ceilings`."""
        backend, inside = chunk.backend, slice(chunk.start, chunk.start + chunk.points.shape[0])
        labels, no_bucket = labels[inside].copy(), len(self.asking.starts) - 1
        if skips_itself:
            labels[max(self.start - chunk.start, 0) : max(self.start + len(self.values) - chunk.start, 0)] = no_bucket
        present = np.flatnonzero(np.bincount(labels, minlength=no_bucket)[:no_bucket])
        is_asked = np.zeros(len(self.values), bool)
        is_asked[self.asking.members[row_numbers(self.asking.starts[present], self.asking.starts[present + 1])]] = True
        asked, (queries, asking, lists) = np.flatnonzero(is_asked), self._on(backend)
        if not len(asked):
            return Pairs(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))
        indexed, reverse = backend.ann.encode(chunk.points, self.exact, like=queries), None
        lists[backend.asarray(asked)] = backend.asarray(self._empty_keys(self.ceilings[asked], queries))
        if ceilings is not None:
            reverse = backend.ann.empty_lists(len(labels), self.length)
            reverse[:] = backend.asarray(self._empty_keys(ceilings[inside], queries))
        backend.ann.scan(queries, 0, asking, lists, indexed, self._buckets(backend, labels), reverse)
        found: list[Any] = [self._listed(backend, queries, asked, lists, self.start, indexed, chunk.start)]
        if reverse is not None:
            every = np.arange(len(labels))
            found.append(self._listed(backend, indexed, every, reverse, chunk.start, queries, self.start))
        return Pairs(*join(found))

    def _encoded(self, backend: Backend) -> EncodedRows:
        return backend.ann.encode(backend.points(self.values, self.unit_rows), self.exact)

    def _on(self, backend: Backend) -> _OnDevice:
        if self.held is None:
            lists = backend.ann.empty_lists(len(self.values), self.length)
            self.held = _OnDevice(self._encoded(backend), Buckets(*map(backend.asarray, self.asking)), lists)
        return self.held

    def _buckets(self, backend: Backend, labels: np.ndarray) -> Buckets:
        return backend.ann.group(backend.asarray(labels[:, None]), len(self.asking.starts) - 1)

    def _empty_keys(self, ceilings: np.ndarray, queries: EncodedRows) -> np.ndarray:
        """A column of keys that hold no row, and that only nearer pairs displace."""
        scaled = np.where(ceilings < MAX_DISTANCE / 2, ceilings.astype(float) * (queries.scale**2 / self.unit), np.inf)
        return keys_of(scaled[:, None], NO_ROW)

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
        asked = asked[to_host(lists[:, 0][backend.asarray(asked)]) & ROW_BITS != NO_ROW].astype(np.int32)
        for some in np.array_split(asked, len(asked) // ROWS_AT_ONCE + 1):
            found = backend.ann.refine(queries.points, backend.asarray(some), lists, indexed.points)
            squared, rows = map(to_host, found)
            real = rows != NO_ROW
            if self.own:
                real &= rows != some[:, None] + (first_query - first_row)
            distances = np.minimum(squared[real] * self.unit, MAX_DISTANCE / 2).astype(np.float32)
            parts.append((some.repeat(real.sum(axis=1)) + first_query, rows[real] + first_row, distances))
        return Pairs(*join(parts))
