"""One loop for memory, disk and cluster.

An algorithm writes a step, which takes one Chunk, and an Executor runs it over all rows. So that Dask can send it
to workers, a step is a module-level function, with the model's state bound by `functools.partial`.
Its parameters, and the fields of named tuples among them, are annotated `Array` if they are on the chunk's device
and `np.ndarray` if they are on the host. Any other object holds host data, and uploads it by `chunk.backend`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Backend, Points
from gpuclust.backend.sparse_points import SparsePoints

Statistics = TypeVar("Statistics", bound=tuple[Any, ...])
# Row numbers that the batch sampler makes in one call, on the CPU.
INDICES_AT_ONCE = 1 << 14


class Chunk(NamedTuple):
    backend: Backend
    points: Points
    rows: Array | None  # the rows of `points` that the chunk consists of; None (all) except in a batch
    weights: Array | None  # float64, one for each row of the chunk; None for ones
    start: int  # the number of the first row in the dataset; it means nothing in a batch
    memo: dict[str, Any]  # the step's cache, which lasts from pass to pass if the executor `keeps_memo`


class Batch(ABC):
    """Rows that a step can be folded over."""

    @abstractmethod
    def fold(self, step: Callable[[Chunk, Statistics], None], total: Statistics) -> Statistics:
        """Have `step` add each chunk's statistics to `total`, a tuple of device arrays, in place. Returns `total`.

        The step must only add: a cluster gives each worker zeros, and adds up the results in a fixed order.
        """


class ChunkBatch(Batch):
    def __init__(self, chunks: Iterable[Chunk]) -> None:
        self.chunks = chunks

    def fold(self, step: Callable[[Chunk, Statistics], None], total: Statistics) -> Statistics:
        for chunk in self.chunks:
            step(chunk, total)
        return total


class Executor(Batch):
    """A Dataset with its weights, bound to a backend."""

    backend: Backend
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    weights: np.ndarray | None  # on the host
    keeps_memo = False
    is_sparse = False  # whether its chunks have SparsePoints
    min_batch_rows = 1  # Batches of fewer rows would cost more to dispatch than to work on.

    @abstractmethod
    def map(self, step: Callable[[Chunk], tuple[Array, ...]]) -> tuple[np.ndarray, ...]:
        """Concatenate, in order and on the host, the arrays that `step` returns for each chunk."""

    @abstractmethod
    def batches(self, count: int, seed: int, first: int = 0) -> Iterator[Batch]:
        """One pass in `count` batches, from number `first` on. Each draws evenly on all rows, which may be sorted."""

    @abstractmethod
    def take(self, rows: np.ndarray) -> Array:
        """The rows with these numbers, in that order, as float64 on the device. It may cost a pass."""

    @property
    def values_per_row(self) -> int:
        """The columns, or of sparse rows the mean nonzeros."""
        return self.shape[1]

    @property
    def on_host(self) -> bool:
        """Whether all its steps run on CPUs. Dask's workers may have GPUs where the client has none."""
        return self.backend.on_host

    def quantized(self, tolerance: float) -> Executor:
        """An executor over quantized rows, if their mean squared error is within `tolerance`; else this one."""
        return self

    def sample(self, size: int, random: np.random.Generator) -> ResidentExecutor:
        """`size` rows drawn without replacement from those of positive weight, or all of those, with their weights."""
        eligible = self.shape[0] if self.weights is None else np.flatnonzero(self.weights)
        count = eligible if isinstance(eligible, int) else len(eligible)
        rows = np.sort(random.choice(eligible, min(size, count), replace=False, shuffle=False))
        weights = None if self.weights is None else self.weights[rows]
        return ResidentExecutor(self.backend, self.subset(rows), np.dtype(np.float64), weights)

    def subset(self, rows: np.ndarray, dtype: Any = np.float64) -> Points:
        """`take` as Points, which are sparse if the executor's are, and else of this dtype."""
        return self.backend.points(self.take(rows).astype(dtype, copy=False))


class ResidentExecutor(Executor):
    """All rows as one chunk on the device."""

    keeps_memo = True

    def __init__(self, backend: Backend, points: Points, dtype: np.dtype[Any], weights: np.ndarray | None) -> None:
        self.backend, self.points, self.weights = backend, points, weights
        self.shape, self.dtype, self.is_sparse = points.shape, dtype, isinstance(points, SparsePoints)
        self.chunk = Chunk(backend, points, None, None if weights is None else backend.asarray(weights), 0, {})

    def fold(self, step: Callable[[Chunk, Statistics], None], total: Statistics) -> Statistics:
        return ChunkBatch([self.chunk]).fold(step, total)

    def map(self, step: Callable[[Chunk], tuple[Array, ...]]) -> tuple[np.ndarray, ...]:
        return tuple(map(to_host, step(self.chunk)))

    def batches(self, count: int, seed: int, first: int = 0) -> Iterator[Batch]:
        return sample_chunk(self.chunk, count, seed, first)

    def take(self, rows: np.ndarray) -> Array:
        return self.points.take(self.backend.asarray(rows, np.int64))

    def subset(self, rows: np.ndarray, dtype: Any = np.float64) -> Points:
        return self.points.subset(rows) if isinstance(self.points, SparsePoints) else super().subset(rows, dtype)

    @property
    def values_per_row(self) -> int:
        n, d = self.shape
        return len(self.points.matrix.values) // n + 1 if isinstance(self.points, SparsePoints) else d

    def quantized(self, tolerance: float) -> ResidentExecutor:
        if not 0 < self.points.rounding <= tolerance:
            return self
        return ResidentExecutor(self.backend, self.points.quantized(), self.dtype, self.weights)

    def sample(self, size: int, random: np.random.Generator) -> ResidentExecutor:
        return self if size >= self.shape[0] and self.weights is None else super().sample(size, random)


def join(results: list[tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
    return tuple(np.concatenate(column) for column in zip(*results, strict=True))


class BatchSampler:
    """A stratified split of the indices 0..n-1 into `count` batches, with no shuffle of all n.

    Each stratum of `count` consecutive indices gives one to every batch, rotated by a random offset. So each batch
    covers sorted data evenly, no period in the data can line up with it, and its indices ascend.
    """

    def __init__(self, n: int, count: int, seed: int, backend: Backend) -> None:
        offsets = batch_offsets(n, count, seed)
        self.count, self.backend = count, backend
        self.last_offset, self.last_size = int(offsets[-1]), n - (len(offsets) - 1) * count
        self.starts = backend.xp.arange(0, n, count, dtype=np.int64)
        self.offsets = backend.asarray(offsets)

    def indices(self, numbers: np.ndarray) -> Iterator[Array]:
        """The indices of each of these batches. Small ones are made many at a time, which spares a GPU launches."""
        step = max(self.backend.block_values(INDICES_AT_ONCE) // len(self.starts), 1)
        for start in range(0, len(numbers), step):
            some = numbers[start : start + step]
            table = self.offsets + self.backend.asarray(some[:, None])
            table %= self.count
            table += self.starts
            for number, indices in zip(some.tolist(), table, strict=True):
                yield indices[: self.size(number)]

    def size(self, number: int) -> int:
        """The last stratum may be too short to give this batch an index."""
        return len(self.starts) - ((self.last_offset + number) % self.count >= self.last_size)


def batch_offsets(n: int, count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(count, size=-(-n // count))


def batch_order(count: int, seed: int) -> np.ndarray:
    return np.random.default_rng([seed, 1]).permutation(count)


def sample_chunk(chunk: Chunk, count: int, seed: int, first: int = 0) -> Iterator[Batch]:
    """A whole chunk as `count` batches, from number `first` on."""
    sampler = BatchSampler(chunk.points.shape[0], count, seed, chunk.backend)
    for rows in sampler.indices(batch_order(count, seed)[first:]):
        batch = chunk._replace(rows=rows, weights=None if chunk.weights is None else chunk.weights[rows], memo={})
        yield ChunkBatch([batch] if len(rows) else [])
