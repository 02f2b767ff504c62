"""An Executor over Dask workers. Each holds one shard with an executor of its own, and only statistics travel.

A shard is a Dask task's result, so Dask sends each step to the worker that has it, and builds it again elsewhere
if that worker dies. Shards are fixed ranges of rows, added up in order, so such a move changes no bit.
"""

from __future__ import annotations

import copy
import inspect
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import pairwise
from typing import Any
from uuid import uuid4

import cloudpickle
import dask
import numpy as np
from distributed import get_worker

from gpuclust.backend.arrays import on_gpu, to_host
from gpuclust.backend.protocol import Array, Backend
from gpuclust.config import chosen_memory, config_context, memory_budget
from gpuclust.data.checkpoint import remembered
from gpuclust.data.dask_dataset import DaskArrayDataset
from gpuclust.data.dataset import ArrayDataset, Dataset, RowRange
from gpuclust.data.executor import Batch, Chunk, Executor, Statistics, join
from gpuclust.errors import RowError

# A worker's part of a batch. Sending the model and the sums costs as much as searching about 15,000 rows.
ROWS_PER_TRIP = 2**17
# Of a worker's memory limit, so that it can also take the shard of one that dies.
SHARD_FRACTION = 0.3
SECONDS_FOR_A_WORKER = 120

OpenExecutor = Callable[[Dataset, np.ndarray | None], Executor]


class ClusterExecutor(Executor):
    def __init__(
        self, client: Any, dataset: Dataset, backend: Backend, weights: np.ndarray | None, open_local: OpenExecutor
    ) -> None:
        self.client, self.backend, self.weights = client, backend, weights
        self.shape, self.dtype, self.tolerance = dataset.shape, dataset.dtype, 0.0
        client.wait_for_workers(1, timeout=SECONDS_FOR_A_WORKER)
        workers = sorted(client.nthreads())
        self.edges = remembered("shards", _shard_edges(dataset, len(workers)))
        self.min_batch_rows = ROWS_PER_TRIP * (len(self.edges) - 1)
        self.shards = []
        for number, (start, stop) in enumerate(pairwise(self.edges)):
            rows = (
                dataset.array[start:stop] if isinstance(dataset, DaskArrayDataset) else RowRange(dataset, start, stop)
            )
            make = partial(_Shard, start, None if weights is None else weights[start:stop], open_local, chosen_memory())
            place = {"workers": [workers[number % len(workers)]], "allow_other_workers": True}
            self.shards.append(client.compute(dask.delayed(make, pure=False)(rows), **place))

    def fold(self, step: Callable[[Chunk, Statistics], None], total: Statistics) -> Statistics:
        return _ClusterBatch(self, None).fold(step, total)

    def map(self, step: Callable[[Chunk], tuple[Array, ...]]) -> tuple[np.ndarray, ...]:
        return join(self.on_shards(partial(_Shard.map, step=self.portable(step))))

    def batches(self, count: int, seed: int, first: int = 0) -> Iterator[Batch]:
        return (_ClusterBatch(self, (self.tolerance, count, seed, number)) for number in range(first, count))

    def take(self, rows: np.ndarray) -> Array:
        distinct, places = np.unique(rows, return_inverse=True)
        return self.backend.asarray(np.concatenate(self.on_shards(partial(_Shard.take, rows=distinct)))[places])

    @cached_property
    def on_host(self) -> bool:
        return all(self.on_shards(lambda shard: shard.executor.on_host))

    def quantized(self, tolerance: float) -> Executor:
        executor = copy.copy(self)
        executor.tolerance = tolerance
        return executor

    def portable(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """The step of a client on the CPU may meet a worker's GPU."""
        return partial(_on_own_device, step) if self.backend.on_host else step

    def on_shards(self, job: Callable[[_Shard], Any]) -> list[Any]:
        message = cloudpickle.dumps((self.backend, job))
        with warnings.catch_warnings():
            # Scattering a large model instead would lose it with the worker that holds it.
            warnings.filterwarnings("ignore", "Sending large graph")
            # Each key starts a task group of its own. Dask spreads the tasks of a large ("root-ish") group
            # over the workers with no regard to where their inputs are.
            futures = [
                self.client.submit(_Shard.run, shard, message, key=(f"step-{uuid4().hex}", 0)) for shard in self.shards
            ]
        return list(self.client.gather(futures))


def _on_own_device(step: Callable[..., Any], chunk: Chunk, *total: Any) -> Any:
    """Run a step with its device arrays on the chunk's device.

    A client on the CPU holds them as NumPy arrays. Only the annotations tell them from the step's host arrays.
    """

    def arguments(function: Callable[..., Any], values: tuple[Any, ...]) -> Iterator[Any]:
        for value, parameter in zip(values, inspect.signature(function).parameters.values(), strict=False):
            yield value if "ndarray" in str(parameter.annotation) else moved(value)

    def moved(value: Any) -> Any:
        if isinstance(value, partial):
            return partial(value.func, *arguments(value.func, value.args), **value.keywords)
        if hasattr(value, "_make"):
            return value._make(arguments(type(value), value))
        return chunk.backend.asarray(value) if isinstance(value, np.ndarray) else value

    return (step if chunk.backend.on_host else moved(step))(chunk, *total)


def _shard_edges(dataset: Dataset, workers: int) -> list[int]:
    edges = np.arange(workers + 1) * len(dataset) // workers
    if isinstance(dataset, DaskArrayDataset):
        block_edges = np.cumsum([0, *dataset.array.chunks[0]])
        edges = block_edges[np.abs(block_edges - edges[:, None]).argmin(axis=1)]
    return list(np.unique(edges).tolist())


BatchKey = tuple[float, int, int, int]  # the tolerance, the pass's count and seed, and the batch's number


class _ClusterBatch(Batch):
    def __init__(self, executor: ClusterExecutor, key: BatchKey | None) -> None:
        self.executor, self.key = executor, key

    def fold(self, step: Callable[[Chunk, Statistics], None], total: Statistics) -> Statistics:
        layouts = [(part.shape, part.dtype) for part in total]
        job = partial(
            _Shard.fold,
            step=self.executor.portable(step),
            make=getattr(total, "_make", tuple),
            layouts=layouts,
            batch=self.key,
        )
        for parts in self.executor.on_shards(job):
            for whole, part in zip(total, parts, strict=True):
                whole += self.executor.backend.asarray(part)
        return total


class _Shard:
    """Consecutive rows on a worker. It is prepared on first use, and again if Dask has moved or spilled it."""

    def __init__(
        self, start: int, weights: np.ndarray | None, open_local: OpenExecutor, memory: int | None, rows: Any
    ) -> None:
        self.start, self.weights, self.open_local, self.memory, self.rows = start, weights, open_local, memory, rows
        self.executor: Any = None
        self.next_batch: BatchKey | None = None
        self.batches: Iterator[Batch] = iter(())

    def __reduce__(self) -> tuple[Any, ...]:
        return _Shard, (self.start, self.weights, self.open_local, self.memory, self.rows)

    def __sizeof__(self) -> int:
        """The bytes that a transfer would send, which Dask weighs before it moves a task."""
        return 1 if isinstance(self.rows, Dataset) else int(self.rows.nbytes)

    def run(self, message: bytes) -> Any:
        backend, job = cloudpickle.loads(message)
        worker = get_worker()
        memory = self.memory or int(SHARD_FRACTION * (worker.memory_manager.memory_limit or memory_budget()))
        with config_context(memory=memory, threads=worker.state.nthreads), backend.active():
            if self.executor is None:
                self.executor = self.open_local(self._dataset(), self.weights)
            return job(self)

    def fold(self, step: Any, make: Any, layouts: list[Any], batch: BatchKey | None) -> tuple[np.ndarray, ...]:
        rows = self.executor
        if batch is not None:
            tolerance, count, seed, number = batch
            if batch != self.next_batch:
                self.batches = self.executor.quantized(tolerance).batches(count, seed + self.start, number)
            rows, self.next_batch = next(self.batches), (tolerance, count, seed, number + 1)
        total = make(self.executor.backend.xp.zeros(*layout) for layout in layouts)
        return tuple(map(to_host, rows.fold(lambda chunk, total: step(self._placed(chunk), total), total)))

    def map(self, step: Any) -> tuple[np.ndarray, ...]:
        return tuple(self.executor.map(lambda chunk: step(self._placed(chunk))))

    def take(self, rows: np.ndarray) -> np.ndarray:
        own = rows[(rows >= self.start) & (rows < self.start + self.executor.shape[0])] - self.start
        return to_host(self.executor.take(own)) if len(own) else np.empty((0, self.executor.shape[1]))

    def _placed(self, chunk: Chunk) -> Chunk:
        return chunk._replace(start=chunk.start + self.start)

    def _dataset(self) -> Dataset:
        return self.rows if isinstance(self.rows, Dataset) else _ArrayShard(self.rows, self.start)


class _ArrayShard(ArrayDataset):
    def __init__(self, values: Array, start: int) -> None:
        super().__init__(values if on_gpu(values) else np.asarray(values))
        self.start = start

    def locate(self, error: RowError) -> RowError:
        return error.at(self.start.__add__)
