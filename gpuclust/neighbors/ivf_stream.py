"""An inverted-file (IVF) search of rows that are on disk or on Dask workers.

The queries are held a block at a time, and the executor takes each block past all the indexed rows. A first, cheap
round gives each query a ceiling: the distance of the last of the candidates that it has found. Later rounds keep only
pairs below a ceiling. Pairs go to files, block by block, which makes the search resumable, and are merged at the end.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuclust.atomic import atomic_write
from gpuclust.backend.arrays import choose_centre_and_scale, to_host
from gpuclust.backend.coarse_quantizer import CoarseQuantizer
from gpuclust.backend.protocol import Array
from gpuclust.data.checkpoint import LoopState, resumable, scratch_folder
from gpuclust.data.dataset import Dataset, RowRange
from gpuclust.data.executor import Chunk, Executor, ResidentExecutor
from gpuclust.data.stream import StreamedExecutor
from gpuclust.host.sorted_keys import EMPTY, distances_of, empty_lists, offer_pairs
from gpuclust.neighbors.bucket_file import BucketFile, near_together
from gpuclust.neighbors.copies import copy_signatures, in_crowded_buckets, surplus_copies
from gpuclust.neighbors.ivf_block import ROWS_AT_ONCE, Block, Pairs

# Of the budget: for a block of queries, and for the lists that are merged at a time.
BLOCK_FRACTION = 0.45
MERGE_FRACTION = 0.25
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
        self, quantizer: CoarseQuantizer, indexed: Source, queries: Source, length: int, exact: bool, budget: int
    ) -> None:
        backend = self.backend = quantizer.backend
        centres = to_host(quantizer.centres)
        self.quantizer = CoarseQuantizer(backend, backend.asarray(centres[near_together(centres)]))
        self.indexed, self.queries, self.length, self.exact, self.budget = indexed, queries, length, exact, budget
        self.own = queries is indexed
        self.symmetric = self.own and backend.ann.SYMMETRIC
        self.unit = choose_centre_and_scale(centres)[1] ** 2
        self.probed, self.files = 0, list[Path]()
        self.temporary = tempfile.TemporaryDirectory(prefix="gpuclust-")
        self.folder = scratch_folder("pairs") or Path(self.temporary.name)

    def scan(self, probes: int, progress: Callable[[float], None]) -> None:
        if not self.probed:
            self._fill_buckets()
            self.ceilings = np.full(len(self.queries.dataset), np.inf, np.float32)
            # A block of sorted rows is most of its own neighbourhood, so it is first compared with itself alone.
            self.probed = 0 if self.own and self.is_sorted else 1
            self._round(0, self.probed or probes, True, lambda amount: progress(amount * 0.3))
            self._round(self.probed, probes, False, lambda amount: progress(amount * 0.7))
        else:
            self._round(self.probed, probes, False, progress)
        self.probed = probes

    def descend(self, width: int) -> None:
        """Neighbours' lists are not at hand."""

    def squared_distances(self, queries: np.ndarray, k: int) -> np.ndarray:
        slots = np.full(len(self.queries.dataset), -1, np.int32)
        slots[queries] = np.arange(len(queries))
        return self._unpacked(self._merged(slots.take, len(queries))[:, :k])[0]

    def write(self, k: int, store: Callable[[Array, Array, Array], None]) -> None:
        n, step = len(self.queries.dataset), max(int(MERGE_FRACTION * self.budget / (8 * self.length)), 256)
        for start in range(0, n, step):
            lists = self._merged(partial(np.add, np.int32(-start)), min(step, n - start))
            for first in range(0, len(lists), ROWS_AT_ONCE):
                keys = lists[first : first + ROWS_AT_ONCE, :k]
                store(start + first + np.arange(len(keys)), *self._unpacked(keys))

    def _fill_buckets(self) -> None:
        """Label the indexed rows and, unless workers hold them, sort them by bucket. `order` undoes the sort."""
        dataset, executor, unit_rows = self.indexed
        count = self.quantizer.size
        labels, signatures = executor.map(partial(_label_chunk, self.quantizer.centres, self.exact))
        crowded = in_crowded_buckets(labels, count)
        labels[crowded[surplus_copies(signatures[crowded], self.length + 1)]] = count
        self.is_sorted = isinstance(executor, StreamedExecutor | ResidentExecutor)
        self.order = (np.argsort(labels, kind="stable") if self.is_sorted else np.arange(len(labels))).astype(np.int32)
        self.labels = labels[self.order]
        if self.is_sorted:
            dataset = BucketFile(dataset, self.order, max(self.budget // (8 * dataset.row_bytes), 256))
            self.indexed = Source(dataset, self._stream(dataset), unit_rows)
            self.queries = self.indexed if self.own else self.queries

    def _stream(self, dataset: Dataset) -> Executor:
        return StreamedExecutor(dataset, self.backend, self.indexed.unit_rows, None, True, self.budget)

    def _round(self, first: int, last: int, sets_ceilings: bool, progress: Callable[[float], None]) -> None:
        """Take every block past the rows of its probes first..last."""
        dataset = self.queries.dataset
        room = min(BLOCK_FRACTION * self.budget, MAX_BLOCK_BYTES if self.is_sorted else MAX_MESSAGE_BYTES)
        step = max(int(room / (dataset.row_bytes + 2 * dataset.shape[1] + 40 * self.length + 16 * last)), 256)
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
        backend, (dataset, _, unit_rows) = self.backend, self.queries
        values = to_host(RowRange(dataset, start, stop).read())
        block = Block(values, unit_rows, start, self.own, self.exact, self.length, self.unit, ceilings[start:stop])
        block.choose_probes(self.quantizer, first, last)
        starts_alone = self.own and self.is_sorted and not self.probed
        if starts_alone and sets_ceilings:
            pairs = block.with_itself(backend, self.labels[start:stop])
        else:
            reverse = ceilings if self.symmetric and not sets_ceilings else None
            pairs = Pairs(*self.indexed.executor.map(partial(block.with_chunk, self.labels, reverse, starts_alone)))
        del block, values
        if sets_ceilings:
            lists = empty_lists(stop - start, self.length)
            offer_pairs(lists, np.zeros(len(lists), np.uint8), pairs.queries - start, *pairs[1:])
            ceilings[start:stop] = distances_of(lists[:, -1])
        return Pairs(self.order[pairs.queries] if self.own else pairs.queries, self.order[pairs.rows], pairs.distances)

    def _merged(self, places: Callable[[np.ndarray], np.ndarray], count: int) -> np.ndarray:
        """`count` lists, to which `places` assigns the queries."""
        lists, locks = empty_lists(count, self.length), np.zeros(count, np.uint8)
        for path in self.files:
            with np.load(path) as saved:
                offer_pairs(lists, locks, places(saved["queries"]), saved["rows"], saved["distances"])
        return lists

    def _unpacked(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.where(keys == EMPTY, np.inf, distances_of(keys).astype(float) / self.unit), keys.astype(np.int32)


def _label_chunk(centres: Array, exact: bool, chunk: Chunk) -> tuple[Array, Array]:
    backend = chunk.backend
    labels = CoarseQuantizer(backend, centres).probes(backend.ann.encode(chunk.points, exact), 1)[:, 0]
    return labels, copy_signatures(backend, chunk.points, centres)
