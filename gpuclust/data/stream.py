"""An Executor for rows that do not fit the memory budget: chunks are read one ahead of the work on them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Backend, Points
from gpuclust.data.dataset import Dataset
from gpuclust.data.executor import Batch, BatchSampler, Chunk, ChunkBatch, Executor, Statistics, join, sample_chunk
from gpuclust.data.row_ranges import RowRangeReader, row_numbers, row_range_reader
from gpuclust.errors import RowError

# Three chunks are alive at a time, with their quantized copies and a step's results. That leaves room for the rest.
CHUNK_FRACTION = 1 / 16
CACHE_FRACTION = 0.45  # of the budget, for quantized chunks that stay in memory
MAX_CHUNK_BYTES, MIN_ROWS = 2**26, 256
STEP_BYTES_PER_ROW = 64
# A mixed chunk is this many row ranges, from all over the dataset.
ROW_RANGES = 1024


class StreamedExecutor(Executor):
    def __init__(
        self,
        dataset: Dataset,
        backend: Backend,
        unit_rows: bool,
        weights: np.ndarray | None,
        one_pass: bool,
        budget: int,
    ) -> None:
        self.dataset, self.backend, self.weights = dataset, backend, weights
        self.shape, self.dtype, self.unit_rows, self.one_pass = dataset.shape, dataset.dtype, unit_rows, one_pass
        chunk_bytes = min(MAX_CHUNK_BYTES, int(budget * CHUNK_FRACTION))
        self.chunk_rows = max(MIN_ROWS, chunk_bytes // (dataset.row_bytes + STEP_BYTES_PER_ROW))
        self.tolerance = 0.0
        # Quantized mixed chunks, with their mean squared error. Keeping one spares a read, and changes no result.
        self.cache: dict[tuple[int, int], tuple[Points, float]] = {}
        quantized_bytes = backend.points_bytes(self.shape[1], self.dtype, False)[1]
        self.max_cached_rows = quantized_bytes and int(budget * CACHE_FRACTION / quantized_bytes)

    @cached_property
    def reader(self) -> RowRangeReader:
        return row_range_reader(self.dataset, self.backend, self.chunk_rows)

    def fold(self, step: Callable[[Chunk, Statistics], None], total: Statistics) -> Statistics:
        with closing(self._in_order()) as chunks:
            return ChunkBatch(chunks).fold(step, total)

    def map(self, step: Callable[[Chunk], tuple[Array, ...]]) -> tuple[np.ndarray, ...]:
        with closing(self._in_order()) as chunks:
            return join([tuple(map(to_host, step(chunk))) for chunk in chunks])

    def batches(self, count: int, seed: int, first: int = 0) -> Iterator[Batch]:
        """Each batch must be folded before the next is asked for."""
        needed = -(-self.shape[0] // self.chunk_rows)
        if count <= needed:
            each = -(-needed // count)
            order = np.random.default_rng(seed).permutation(each * count)
            with closing(self._mixed(len(order), order[first * each :].tolist())) as chunks:
                for _ in range(first, count):
                    yield ChunkBatch(islice(chunks, each))
            return
        # Chunk i of the order gives batches edges[i]..edges[i + 1].
        order, edges = np.random.default_rng(seed).permutation(needed), np.arange(needed + 1) * count // needed
        skipped = int(np.searchsorted(edges, first, "right")) - 1
        with closing(self._mixed(needed, order[skipped:].tolist())) as chunks:
            for i, chunk in enumerate(chunks, skipped):
                yield from sample_chunk(chunk, int(edges[i + 1] - edges[i]), seed + i, max(first - edges[i], 0))

    def take(self, rows: np.ndarray) -> Array:
        distinct, places = np.unique(rows, return_inverse=True)
        points = self._checked(self.reader(distinct, distinct + 1), distinct.__getitem__)
        return points.take(self.backend.asarray(places, np.int64))

    def quantized(self, tolerance: float) -> Executor:
        executor = copy.copy(self)
        executor.reader, executor.tolerance = self.reader, tolerance
        return executor

    def _in_order(self) -> Generator[Chunk, None, None]:
        n, start = self.shape[0], 0
        if self.one_pass:
            blocks = self.dataset.blocks(self.chunk_rows)
        else:
            edges, read = np.append(np.arange(0, n, self.chunk_rows), n), self.reader
            blocks = (read(edges[i : i + 1], edges[i + 1 : i + 2]) for i in range(len(edges) - 1))
        with closing(_one_ahead(blocks, self.backend)) as ready:
            for block in filter(len, ready):
                points = self._checked(block, start.__add__)
                yield self._chunk(points, slice(start, start + len(block)), start)
                start += len(block)

    def _mixed(self, count: int, numbers: list[int]) -> Generator[Chunk, None, None]:
        """Some of `count` chunks, each of row ranges from the whole dataset. They are the same in every pass."""
        n, read = self.shape[0], self.reader
        range_rows = max(1, n // (count * ROW_RANGES))
        sampler = BatchSampler(-(-n // range_rows), count, 0, get_backend("cpu"))

        def row_ranges(number: int) -> tuple[np.ndarray, np.ndarray]:
            starts = next(sampler.indices(np.array([number]))) * range_rows
            return starts, np.minimum(starts + range_rows, n)

        usable = {
            key[1]: points for key, (points, error) in self.cache.items() if key[0] == count and error <= self.tolerance
        }
        unread = (read(*row_ranges(number)) for number in numbers if number not in usable)
        with closing(_one_ahead(unread, self.backend)) as blocks:
            for number in numbers:
                rows = row_numbers(*row_ranges(number))
                if (points := usable.get(number)) is None:
                    points = self._checked(next(blocks), rows.__getitem__)
                    if 0 < (error := points.rounding) <= self.tolerance:
                        points = points.quantized()
                        if (
                            len(rows) + sum(cached.shape[0] for cached, _ in self.cache.values())
                            <= self.max_cached_rows
                        ):
                            self.cache[count, number] = points, error
                yield self._chunk(points, rows, 0)

    def _checked(self, block: Array, row_in_dataset: Callable[[int], int]) -> Points:
        try:
            return self.backend.points(block, self.unit_rows)
        except RowError as error:
            raise self.dataset.locate(error.at(row_in_dataset)) from None

    def _chunk(self, points: Points, rows: slice | np.ndarray, start: int) -> Chunk:
        weights = None if self.weights is None else self.backend.asarray(self.weights[rows])
        return Chunk(self.backend, points, None, weights, start, {})


def _one_ahead(blocks: Iterable[Array], backend: Backend) -> Generator[Array, None, None]:
    """The blocks, each read and uploaded by another thread while the one before it is in use."""
    source = map(backend.prefetch, blocks)

    def read(as_caller: AbstractContextManager[Any]) -> Array | None:
        with as_caller:  # A new thread would use device 0 and the null stream.
            return next(source, None)

    with ThreadPoolExecutor(1, thread_name_prefix="gpuclust-reader") as reader:
        coming = reader.submit(read, backend.as_caller())
        while (block := coming.result()) is not None:
            coming = reader.submit(read, backend.as_caller())
            yield block
