"""The mini-batch passes of the default k-means: moving averages of each cluster's sum and count.

The averages, their cosine decay and the law for their window follow e-means (Bessa et al., arXiv
2611.09501). Each centre is the ratio of a running sum of rows to a running count. A row pulls its own centre,
which traps Lloyd's algorithm in many dimensions. Forgetting old batches removes that pull.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from gpuclust.backend.protocol import Array, Points
from gpuclust.backend.subcluster_protocol import (
    LOSS,
    MASS,
    TINY,
    Closing,
    Clusters,
    FusedSteps,
    Planes,
    Schedule,
    Subclusters,
)
from gpuclust.centroids.exchange import exchange
from gpuclust.centroids.moves import random_normal, rearrange, rearrange_on_device
from gpuclust.centroids.plan import CLOSING_SLACK, MAX_QUANTIZATION_ERROR, Plan, row_work
from gpuclust.centroids.replayed import ReplayedBatches
from gpuclust.centroids.steps import Sums, means
from gpuclust.centroids.subcluster_steps import add_batch, may_fuse, total_tallies
from gpuclust.data.checkpoint import LoopState, resumable
from gpuclust.data.executor import Batch, Executor, batch_offsets, batch_order

# The rate falls to this fraction of its first value.
LAST_RATE = 0.1
# The weight of the sub-clusters' `penalties`. Theory gives 1; a bit more favours small clusters, and lowers the loss.
NOISE_WEIGHT = 1.3
FUSED_WORK = 5e10  # in one burst of fused steps, in the units of `row_work`: under a second


class MiniBatches:
    """The mini-batch passes. A step learns from one batch, and then may move centres."""

    def __init__(
        self,
        executor: Executor,
        plan: Plan,
        spherical: bool,
        seed: int,
        fused: FusedSteps | None,
        shortlist_length: int,
    ) -> None:
        self.executor, self.backend, self.plan, self.spherical = executor, executor.backend, plan, spherical
        self.seed, self.steps = seed, plan.mini_passes * plan.batches
        self.gains, self.shrinks = _gains(plan.first_rate, self.steps)
        self.replayed = ReplayedBatches.of(executor, plan.batches, 1 + executor.shape[1])
        self.fused, self.shortlist_length = fused, shortlist_length
        self.state = LoopState()

    def run(
        self, centres: Array, planes: Planes, typical_loss: float, progress: Callable[[float], None]
    ) -> tuple[Array, Planes]:
        executor, xp, (k, d), plan, state = self.executor, self.backend.xp, centres.shape, self.plan, self.state
        vars(state).update(planes._asdict(), **Subclusters.zeros(self.backend, k, d)._asdict())
        state.centres, state.typical_loss = centres, typical_loss
        # The closing batches also keep plain sums and, for the exchanges, each row's two nearest centres.
        state.closing_rows, state.closing_mass = Sums.zeros(self.backend, k, d)
        state.choices = xp.zeros((2, executor.shape[0] if plan.exchanges else 0), np.int32)
        listed_rows = executor.shape[0] if self.shortlist_length else 0
        state.shortlists = np.full((listed_rows, self.shortlist_length), -1, np.int32)
        this_pass: Iterator[int] | None = None
        for step in resumable(state, self.steps, self.backend):
            if step and not step % plan.batches:
                totals = total_tallies(self.clusters.subclusters)
                state.typical_loss = float(totals[LOSS] / max(totals[MASS], TINY))
            if this_pass is None or not step % plan.batches:
                rows = executor.quantized(MAX_QUANTIZATION_ERROR * state.typical_loss)
                this_pass = self._steps_by_route(rows, step)
            count = next(this_pass)
            state.iterations += count - 1  # `resumable` adds the last.
            if self.shrinks[state.iterations] != 1:
                self.clusters.subclusters.scale(self.shrinks[state.iterations])
            progress(count / plan.batches)
        self.replayed = this_pass = None  # This frees the graphs' memory.
        sums = Sums(state.closing_rows, state.closing_mass)
        if plan.exchanges:
            quantized = executor.quantized(MAX_QUANTIZATION_ERROR * state.typical_loss)
            lists = self.fused and self.shortlist_length and state.shortlists[:, 0].min() >= 0
            search = self.fused.shortlist_search(self.closing, self.spherical) if self.fused and lists else None
            exchange(quantized, sums, state.choices, search, plan.exchanges, self.spherical, self.seed)
        return means(xp, sums, state.centres, self.spherical), self.clusters.planes

    @property
    def clusters(self) -> Clusters:
        state = self.state
        planes = Planes(state.normals, state.offsets)
        return Clusters(Subclusters(state.rows, state.tallies), state.centres, planes, self.spherical)

    @property
    def closing(self) -> Closing:
        state = self.state
        return Closing(state.closing_rows, state.closing_mass, state.choices, state.shortlists)

    def _closes(self, step: int) -> bool:
        return step >= self.steps - self.plan.closing

    def _moves(self, step: int) -> bool:
        return not self._closes(step) and (step + 1) % self.plan.move_every == 0

    def _steps_by_route(self, rows: Executor, first: int) -> Iterator[int]:
        """The steps from `first` to the end of its pass. Each item is the number of steps that have just run."""
        k, tolerance = len(self.state.centres), MAX_QUANTIZATION_ERROR * self.state.typical_loss
        if self.replayed and self.replayed.can_search(rows, k):
            return self._replayed_steps(rows, first)
        if self.fused and may_fuse(rows, tolerance):
            return self._fused_steps(self.fused, first)
        return self._steps(rows, first)

    def _steps(self, rows: Executor, first: int) -> Iterator[int]:
        number, place = divmod(first, self.plan.batches)
        for step, batch in enumerate(rows.batches(self.plan.batches, self.seed + number, place), first):
            self._learn(batch, self.gains[step], self._closes(step))
            if self._moves(step):
                rearrange(self.backend, self.clusters, self.plan.trust, np.random.default_rng([self.seed, step]))
            yield 1

    def _fused_steps(self, fused: FusedSteps, first: int) -> Iterator[int]:
        """In bursts, each of which ends where the sums shrink, or soon enough for progress and checkpoints."""
        plan, state, (n, d) = self.plan, self.state, self.executor.shape
        number, place = divmod(first, plan.batches)
        offsets = batch_offsets(n, plan.batches, self.seed + number)
        numbers = batch_order(plan.batches, self.seed + number)[place:]
        longest = max(int(FUSED_WORK * plan.batches / (n * row_work(d, len(state.centres)))), 1)
        while len(numbers):
            count = min(len(numbers), longest)
            count = next((i + 1 for i in range(count) if self.shrinks[first + i] != 1), count)
            steps, normals = range(first, first + count), np.zeros((count, d))
            for step in filter(self._moves, steps):
                normals[step - first] = random_normal(state.centres, np.random.default_rng([self.seed, step]))
            closes, moves = (np.array([test(step) for step in steps]) for test in (self._closes, self._moves))
            each = numbers[:count], np.array(self.gains[first : first + count]), closes, moves, normals
            fused(self.clusters, Schedule(plan.batches, offsets, *each, NOISE_WEIGHT, plan.trust), self.closing)
            first, numbers = first + count, numbers[count:]
            yield count

    def _replayed_steps(self, rows: Any, first: int) -> Iterator[int]:
        """Each as one graph, which reads its gain and its moves' normal from a table."""
        assert self.replayed
        number, place = divmod(first, self.plan.batches)
        inputs = np.zeros((self.plan.batches, 1 + rows.shape[1]))
        for step, line in enumerate(inputs, first - place):
            line[0] = self.gains[step]
            if self._moves(step):
                line[1:] = random_normal(self.state.centres, np.random.default_rng([self.seed, step]))
        for step, run in enumerate(self.replayed.one_pass(rows, self.seed + number, place, inputs), first):
            kind = self._closes(step), self._moves(step)
            # A graph reads the rows that it was captured with, and a later pass may find fp16 too coarse.
            run((*kind, rows is self.executor), partial(self._replayed_step, rows.points, *kind))
            yield 1

    def _replayed_step(self, points: Points, closing: bool, moves: bool, batch: Batch, inputs: Array) -> None:
        self._learn(batch, inputs[:1], closing)
        if moves:
            rearrange_on_device(self.backend, points, self.clusters, self.plan.trust, inputs[1:])

    def _learn(self, batch: Batch, gain: float | Array, closing: bool) -> None:
        clusters, state = self.clusters, self.state
        choices = state.choices if closing and self.plan.exchanges else None
        penalties = self.backend.subclusters.penalties(clusters, NOISE_WEIGHT)
        slack = CLOSING_SLACK if closing else self.plan.slack
        add = partial(add_batch, clusters.centres, clusters.planes, penalties, gain, slack, choices)
        subclusters = clusters.subclusters
        batch.fold(add, (*subclusters, state.closing_rows, state.closing_mass) if closing else subclusters)
        self.backend.subclusters.update(clusters)


def _gains(first_rate: float, steps: int) -> tuple[list[float], list[float]]:
    """For each step, the weight of its rows, and the factor by which the sums shrink after it.

    Rather than shrink the averages at every batch, each batch counts for more than the one before.
    """
    gains, shrinks, inflation = [], [1.0] * steps, 1.0
    for step in range(steps):
        rate = min(0.99, first_rate * (LAST_RATE + (1 - LAST_RATE) * (1 + math.cos(math.pi * step / steps)) / 2))
        inflation /= 1 - rate
        gains.append(rate * inflation)
        if inflation > 1e9:
            shrinks[step] = 1 / inflation
            inflation = 1.0
    return gains, shrinks
