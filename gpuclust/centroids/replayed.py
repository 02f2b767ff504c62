"""Batches that a GPU draws by itself, and passes that it ends by itself, each a single CUDA graph (as in e-means).

A graph's pointers and sizes are fixed. So a pass first uploads what differs between its batches, and a counter on the
device tells each launch which batch is its own. The batches are those of `ResidentExecutor.batches`.
"""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array
from gpuclust.backend.subcluster_protocol import ReplayPrimitives
from gpuclust.centroids.plan import row_work
from gpuclust.data.checkpoint import LoopState
from gpuclust.data.executor import Batch, BatchSampler, Chunk, ChunkBatch, Executor, ResidentExecutor, batch_order

Step = Callable[[Batch, Array], None]  # It takes a batch, and that batch's line of the inputs.
# Passes that are launched after the last one are wasted. So the host looks after this many, or after this much
# `row_work`, which is meant to take several times as long as a wait. No card has timed either.
MAX_BURST, BURST_WORK = 8, 4e10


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


class ReplayedPasses:
    """Full passes, launched in bursts with one wait each. The device counts them, and stops counting once done."""

    @staticmethod
    def suit(executor: Any) -> bool:
        replay = executor.backend.replay
        is_dense = isinstance(executor, ResidentExecutor) and not executor.is_sparse
        return bool(replay and is_dense and replay.has_room(executor.shape[0]))

    def __init__(self, executor: Any, k: int) -> None:
        (n, d), backend = executor.shape, executor.backend
        self.run, self.can_search = backend.replay.recorder(), backend.replay.never_waits(executor.points, n, k)
        self.length = int(min(max(BURST_WORK / (n * row_work(d, k)), 1), MAX_BURST)) if self.can_search else 1
        self.status = backend.xp.zeros(2, np.int64)
        self.counted, self.done = self.status[:1], self.status[1:]  # A step updates these.
        self.seen = 0

    def burst(self, first: int, limit: int) -> range:
        """The numbers of the passes to launch next."""
        return range(first, min(first + self.length, limit))

    def wait(self, state: LoopState) -> int:
        """Set `state.done`, and return how many passes of the burst have counted."""
        before, (self.seen, done) = self.seen, to_host(self.status).tolist()
        state.done = bool(done)
        return self.seen - before
