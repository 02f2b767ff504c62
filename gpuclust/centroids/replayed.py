"""Batches that a GPU draws by itself, so that a step over one is a single CUDA graph (as in e-means).

A graph's pointers and sizes are fixed. So a pass first uploads what differs between its batches, and a counter on the
device tells each launch which batch is its own. The batches are those of `ResidentExecutor.batches`.
"""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np

from gpuclust.backend.protocol import Array
from gpuclust.backend.subcluster_protocol import ReplayPrimitives
from gpuclust.data.executor import Batch, BatchSampler, Chunk, ChunkBatch, Executor, ResidentExecutor, batch_order

Step = Callable[[Batch, Array], None]  # It takes a batch, and that batch's line of the inputs.


class ReplayedBatches:
    """Passes of `count` batches, each of which has `inputs` float64 values of its own."""

    @classmethod
    def of(cls, executor: Executor, count: int, inputs: int = 1) -> Self | None:
        """None unless all rows are on a device that replays."""
        replay = executor.backend.replay
        return cls(executor, replay, count, inputs) if replay and isinstance(executor, ResidentExecutor) else None

    def __init__(self, executor: Executor, replay: ReplayPrimitives[Any], count: int, inputs: int) -> None:
        xp = executor.backend.xp
        self.backend, self.replay, self.count, self.run = executor.backend, replay, count, replay.recorder()
        self.starts = xp.arange(0, executor.shape[0], count, dtype=np.int64)
        self.offsets, self.order = xp.empty_like(self.starts), xp.empty(count, np.int64)
        self.inputs, self.place = xp.zeros((count, inputs)), xp.empty(1, np.int64)

    def can_search(self, executor: Any, k: int) -> bool:
        """Whether a step may estimate the nearest of k centres."""
        return self.replay.never_waits(executor.points, len(self.starts), k)

    def one_pass(
        self, executor: Any, seed: int, first: int = 0, inputs: np.ndarray | None = None
    ) -> Iterator[Callable[[Hashable, Step], None]]:
        """For each batch from `first` on, a function run(key, step) to call once. See `ReplayPrimitives.recorder`."""
        sampler, order = BatchSampler(executor.shape[0], self.count, seed, self.backend), batch_order(self.count, seed)
        self.offsets[...] = sampler.offsets
        self.order[...] = self.backend.asarray(order)
        self.place.fill(first)
        if inputs is not None:
            self.inputs[...] = self.backend.asarray(inputs)
        for number in order[first:].tolist():
            yield partial(self._run, executor.chunk, sampler.size(number))

    def _run(self, chunk: Chunk, size: int, key: Hashable, step: Step) -> None:
        # The recorder keeps this function, which must not refer to `self`, or the graphs would outlive the fit.
        starts, offsets, order, inputs, place = self.starts, self.offsets, self.order, self.inputs, self.place

        def draw_and_step() -> None:
            rows = (offsets[:size] + order[place]) % len(order) + starts[:size]
            weights = None if chunk.weights is None else chunk.weights[rows]
            step(ChunkBatch([chunk._replace(rows=rows, weights=weights, memo={})]), inputs[place][0])
            np.add(place, 1, out=place)

        self.run((key, size), draw_and_step)
