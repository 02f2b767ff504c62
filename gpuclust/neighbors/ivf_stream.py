"""An inverted-file (IVF) search of rows that are on disk or on Dask workers.

The queries are held a block at a time, and each block is taken past all the indexed rows. A first, cheap round gives
each query a ceiling: the distance of the last of the candidates that it has found. Later rounds keep only pairs below
a ceiling. Pairs go to files, block by block, which makes the search resumable, and are merged at the end.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuclust.atomic import atomic_write
from gpuclust.backend.ann_protocol import Buckets, EncodedRows
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array
from gpuclust.data.checkpoint import LoopState, resumable, scratch_folder
from gpuclust.data.dataset import Dataset, RowRange
from gpuclust.data.executor import Chunk, Executor, ResidentExecutor, join
from gpuclust.data.stream import StreamedExecutor
from gpuclust.host.sorted_keys import EMPTY, distances_of, empty_lists, list_length, offer_pairs
from gpuclust.host.threads import map_blocks
from gpuclust.neighbors.bucket_file import BucketFile
from gpuclust.neighbors.copies import copy_signatures, in_crowded_buckets, surplus_copies
from gpuclust.neighbors.ivf_block import ROWS_AT_ONCE, Block, Encoding, Pairs
from gpuclust.neighbors.probing import Probing

# Of the budget: for a block of queries, for a chunk of sorted rows, and for the lists that are merged at a time.
BLOCK_FRACTION = 0.45
CHUNK_FRACTION = 0.15
MERGE_FRACTION = 0.25
MERGED_FILES = 2  # at a time
MAX_BLOCK_BYTES = 1 << 30
# A block goes to each Dask worker in a message, which this keeps small.
MAX_MESSAGE_BYTES = 1 << 27


class Source(NamedTuple):
    """Rows to search or to search for."""

    dataset: Dataset
    executor: Executor
    unit_rows: bool


class StreamedSearch:
    """See `ResidentSearch`, whose methods it shares."""

    descends = False

    def __init__(
        self, probing: Probing, indexed: Source, queries: Source, encoding: Encoding, k: int, length: int, budget: int
    ) -> None:
        self.probing, self.backend, self.indexed, self.queries = probing, probing.quantizer.backend, indexed, queries
        self.encoding, self.exact, self.model = encoding, encoding.exact, encoding.model(self.backend)
        self.k, self.length, self.budget = k, length, budget
        self.own = queries is indexed
        self.probed, self.files = 0, list[Path]()
        self.temporary = tempfile.TemporaryDirectory(prefix="gpuclust-")
        self.folder = scratch_folder("pairs") or Path(self.temporary.name)

    def scan(self, probes: int, progress: Callable[[float], None]) -> None:
        if not self.probed:
            self._fill_buckets()
            # For each query, the true distances of the k-th and of the last of its first candidates.
            self.ceilings = np.full((2, len(self.queries.dataset)), np.inf, np.float32)
            # A block of sorted rows is most of its own neighbourhood, so it is first compared with itself alone.
            self.probed = 0 if self.own and self.sorted else 1
            self._round(0, self.probed or probes, True, lambda amount: progress(amount * 0.3))
            self._round(self.probed, probes, False, lambda amount: progress(amount * 0.7))
        else:
            self._round(self.probed, probes, False, progress)
        self.probed = probes

    def descend(self, width: int) -> None:
        """Neighbours' lists are not at hand."""

    def squared_distances(self, queries: np.ndarray) -> np.ndarray:
        slots = np.full(len(self.queries.dataset), -1, np.int32)
        slots[queries] = np.arange(len(queries))
        return self._unpacked(self._merged(slots.take, len(queries)))[0]

    def write(self, store: Callable[[Array, Array, Array], None]) -> None:
        del self.sorted, self.ceilings
        n, step = len(self.queries.dataset), max(int(MERGE_FRACTION * self.budget / (8 * list_length(self.k))), 256)
        for start in range(0, n, step):
            lists = self._merged(partial(np.add, np.int32(-start)), min(step, n - start))
            for first in range(0, len(lists), ROWS_AT_ONCE):
                keys = lists[first : first + ROWS_AT_ONCE]
                store(start + first + np.arange(len(keys)), *self._unpacked(keys))

    def _fill_buckets(self) -> None:
        """Label the indexed rows and, unless workers hold them, sort them by bucket. `order` undoes the sort."""
        (dataset, executor, unit_rows), quantizer = self.indexed, self.probing.quantizer
        labels, signatures = executor.map(partial(_label_chunk, to_host(quantizer.centres), self.exact))
        crowded = in_crowded_buckets(labels, quantizer.size)
        labels[crowded[surplus_copies(signatures[crowded], self.length + 1)]] = quantizer.size
        is_local = isinstance(executor, StreamedExecutor | ResidentExecutor)
        self.order = (np.argsort(labels, kind="stable") if is_local else np.arange(len(labels))).astype(np.int32)
        self.labels, room = labels[self.order], int(CHUNK_FRACTION * self.budget)
        self.sorted = BucketFile(self.backend, dataset, unit_rows, self.model, self.order, room) if is_local else None

    def _round(self, first: int, last: int, sets_ceilings: bool, progress: Callable[[float], None]) -> None:
        """Take every block past the rows of its probes first..last."""
        dataset = self.queries.dataset
        room = min(BLOCK_FRACTION * self.budget, MAX_BLOCK_BYTES if self.sorted else MAX_MESSAGE_BYTES)
        query_bytes = dataset.row_bytes + dataset.shape[1] + 40 * self.length + 12 * self.probing.most(last)
        step = max(int(room / query_bytes), 256)
        blocks = -(-len(dataset) // step) if first < last else 0
        paths = [self.folder / f"pairs-{len(self.files) + number}.npz" for number in range(blocks)]
        state = LoopState(ceilings=self.ceilings)
        for number in resumable(state, blocks, self.backend):
            start, stop = number * step, min((number + 1) * step, len(dataset))
            with atomic_write(paths[number]) as file:
                np.savez(file, **self._pairs(start, stop, first, last, state.ceilings, sets_ceilings)._asdict())
            progress(1 / blocks)
        self.ceilings, self.files = state.ceilings, self.files + paths

    def _pairs(self, start: int, stop: int, first: int, last: int, ceilings: np.ndarray, sets_ceilings: bool) -> Pairs:
        """The pairs that queries start..stop find, by the rows' numbers in the input."""
        symmetric = self.own and self.backend.ann.SYMMETRIC and self.indexed.executor.on_host
        reverse = ceilings[1] if symmetric and not sets_ceilings else None
        pairs = self._search(self._block(start, stop, first, last, ceilings[1]), reverse, sets_ceilings)
        if sets_ceilings:
            lists = empty_lists(stop - start, self.length)
            offer_pairs(lists, np.empty(0, np.uint8), pairs.queries - start, *pairs[1:])
            ceilings[:, start:stop] = distances_of(lists[:, [self.k - 1, -1]]).T
        kept = np.flatnonzero(pairs.distances <= ceilings[0].take(pairs.queries))
        queries, rows, distances = (column.take(kept) for column in pairs)
        return Pairs(self.order.take(queries) if self.own else queries, self.order.take(rows), distances)

    def _block(self, start: int, stop: int, first: int, last: int, ceilings: np.ndarray) -> Block:
        backend, (dataset, _, unit_rows) = self.backend, self.queries
        if self.own and self.sorted:
            values, queries = np.empty(0), self.sorted.rows(start, stop)
        else:
            values = to_host(RowRange(dataset, start, stop).read())
            queries = backend.ann.encode(backend.points(values, unit_rows), self.exact, self.model)
        probes = self.probing.between(*self._ranked(queries, start, self.probing.most(last)), first, last)
        asking = Buckets(*map(to_host, backend.ann.group(probes, self.probing.quantizer.size)))
        return Block(
            values, unit_rows, self.encoding, start, self.own, self.length, ceilings[start:stop], asking, queries
        )

    def _ranked(self, queries: EncodedRows, start: int, count: int) -> tuple[Array, Array]:
        """`Probing.rank` of a block. The first two rounds of sorted rows ask for the same, so a file keeps it."""
        path = Path(self.temporary.name) / f"probes-{start}-{count}.npz"
        if path.exists():
            with np.load(path) as saved:
                return self.backend.asarray(saved["buckets"]), self.backend.asarray(saved["factors"])
        buckets, factors = self.probing.rank(queries, count, 0, queries.points.shape[0])
        if not self.probed:
            np.savez(path, buckets=to_host(buckets), factors=to_host(factors))
        return buckets, factors

    def _search(self, block: Block, reverse: np.ndarray | None, sets_ceilings: bool) -> Pairs:
        if not self.sorted:
            return Pairs(*self.indexed.executor.map(partial(block.with_chunk, self.labels, reverse)))
        labels, inside = self.labels, slice(block.start, block.start + len(block.ceilings))
        if self.own and not self.probed:
            if sets_ceilings:
                return block.with_itself(self.backend, labels[inside])
            labels = labels.copy()
            labels[inside] = self.probing.quantizer.size
        found: list[Any] = [block.with_rows(self.backend, labels, reverse, *chunk) for chunk in self.sorted.chunks()]
        return Pairs(*join(found))

    def _merged(self, places: Callable[[np.ndarray], np.ndarray], count: int) -> np.ndarray:
        """The k least keys of `count` lists, to which `places` assigns the queries."""
        lists, locks = empty_lists(count, list_length(self.k)), np.zeros(count, np.uint8)

        def merge(start: int, stop: int) -> None:
            for path in self.files[start:stop]:
                with np.load(path) as saved:
                    offer_pairs(lists, locks, places(saved["queries"]), saved["rows"], saved["distances"])

        map_blocks(merge, len(self.files), -(-len(self.files) // MERGED_FILES))
        return lists[:, : self.k]

    def _unpacked(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        squared = distances_of(keys).astype(float) / self.model.scale**2
        return np.where(keys == EMPTY, np.inf, squared), keys.astype(np.int32)


def _label_chunk(centres: np.ndarray, exact: bool, chunk: Chunk) -> tuple[Array, Array]:
    backend, points = chunk.backend, chunk.points if exact else chunk.points.quantized()
    return points.estimate_nearest(backend.asarray(centres)).labels, copy_signatures(backend, chunk.points, centres)
