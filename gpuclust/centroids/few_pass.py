"""The default k-means: a few passes of mini-batch moving averages, then full passes where they are cheap.

The moving averages, their cosine decay and the law for their window follow e-means (Bessa et al., arXiv
2611.09501). Each centre is the ratio of a running sum of rows to a running count. A row pulls its own centre,
which traps Lloyd's algorithm in many dimensions. Forgetting old batches removes that pull.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Detail, Points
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
from gpuclust.centroids.moves import first_planes, random_normal, rearrange, rearrange_on_device
from gpuclust.centroids.plan import CLOSING_SLACK, Plan, row_work, with_shortlists
from gpuclust.centroids.replayed import ReplayedBatches, ReplayedPasses
from gpuclust.centroids.steps import Sums, means
from gpuclust.data.checkpoint import LoopState, remembered, resumable
from gpuclust.data.executor import Batch, Chunk, Executor, ResidentExecutor, batch_offsets, batch_order

# Training reads the quantized rows while their squared error is within this fraction of the loss.
MAX_QUANTIZATION_ERROR = 0.005
# The rate falls to this fraction of its first value.
LAST_RATE = 0.1
# The weight of the sub-clusters' `penalties`. Theory gives 1; a bit more favours small clusters, and lowers the loss.
NOISE_WEIGHT = 1.3
LOSS_FALL = 3  # Training seldom divides the seeds' loss by more.
SHORTLIST_FRACTION = 0.15  # of the budget
FUSED_WORK = 5e10  # in one burst of fused steps, in the units of `row_work`: under a second


def few_pass(
    executor: Executor,
    centres: Array,
    plan: Plan,
    tol: float,
    typical_loss: float,
    spherical: bool,
    seed: int,
    progress: Callable[[float], None],
) -> tuple[Array, int]:
    """The centres and the number of passes. `typical_loss` is a guess at a row's squared distance to its centre."""
    planes = first_planes(executor.backend, centres, np.random.default_rng(seed))
    if plan.mini_passes:
        quantized = executor.quantized(tolerance := MAX_QUANTIZATION_ERROR * typical_loss)
        fused = _fused_steps(quantized, tolerance, centres, plan.batches, plan.slack)
        length = _shortlist_length(executor, fused, tolerance) if fused and plan.exchanges else 0
        plan = with_shortlists(plan, *executor.shape, len(centres)) if length else plan
        mini_batches = _MiniBatches(executor, plan, spherical, seed, fused, length)
        centres, planes = mini_batches.run(centres, planes, typical_loss, progress)
    centres, full_passes = _full_passes(executor, centres, planes, plan, tol, typical_loss, spherical, seed, progress)
    return centres, plan.mini_passes + full_passes


def _shortlist_length(executor: Executor, fused: FusedSteps, tolerance: float) -> int:
    """0 if the lists would crowd the budget, or if the quantized rows may be too coarse by the last pass."""
    if not fused.shortlist_length or executor.quantized(tolerance / LOSS_FALL) is executor:
        return 0
    fits = 4 * fused.shortlist_length * executor.shape[0] <= SHORTLIST_FRACTION * executor.backend.memory_budget()
    return fused.shortlist_length if remembered("shortlists fit", fits) else 0


class _MiniBatches:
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
        state.shortlists = np.full(
            (executor.shape[0] * bool(self.shortlist_length), self.shortlist_length), -1, np.int32
        )
        this_pass: Iterator[int] | None = None
        for step in resumable(state, self.steps, self.backend):
            if step and not step % plan.batches:
                totals = _totals(self.clusters.subclusters)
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
        if self.fused and _may_fuse(rows, tolerance):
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
        add = partial(_add_batch, clusters.centres, clusters.planes, penalties, gain, slack, choices)
        subclusters = clusters.subclusters
        batch.fold(add, (*subclusters, state.closing_rows, state.closing_mass) if closing else subclusters)
        self.backend.subclusters.update(clusters)


def _may_fuse(executor: Executor, tolerance: float) -> bool:
    """Fused steps always filter by the quantized rows, which is slow where those are too coarse for training."""
    if not isinstance(executor, ResidentExecutor) or not executor.on_host or executor.is_sparse:
        return False
    return executor.points.rounding <= tolerance


def _fused_steps(executor: Any, tolerance: float, centres: Array, batches: int, slack: float) -> FusedSteps | None:
    if not _may_fuse(executor, tolerance):
        return None
    batch_rows = -(-executor.shape[0] // batches)
    return executor.backend.fused_steps(executor.points, executor.chunk.weights, centres, batch_rows, slack)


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


def _add_batch(
    centres: Array,
    planes: Planes,
    penalties: Array | None,
    gain: float | Array,
    slack: float,
    choices: Array | None,
    chunk: Chunk,
    totals: tuple[Any, ...],
) -> None:
    """Add a batch to the sub-clusters in totals[:2], and to the plain sums in totals[2:], if there are any."""
    found = chunk.points.estimate_nearest(centres, chunk.rows, Detail.RUNNER_UP, penalties, slack)
    subclusters = Subclusters(*totals[:2])
    chunk.backend.subclusters.add_rows(
        chunk.points, chunk.rows, found, chunk.weights, gain, planes, penalties, subclusters
    )
    if closing := totals[2:]:
        chunk.points.add_sums(closing[0], closing[1], found.labels, chunk.rows, chunk.weights)
    if choices is not None:
        choices[0][chunk.rows], choices[1][chunk.rows] = found.labels, found.second


def _full_passes(
    executor: Executor,
    centres: Array,
    planes: Planes,
    plan: Plan,
    tol: float,
    typical_loss: float,
    spherical: bool,
    seed: int,
    progress: Callable[[float], None],
) -> tuple[Array, int]:
    """Lloyd's iterations with moves, until no move pays and the loss changes by less than the fraction `tol`."""
    backend, state = executor.backend, LoopState(centres=centres, loss=math.inf, **planes._asdict())
    replays = plan.full_passes > 1 and ReplayedPasses.suit(executor)
    if replays and (passes := ReplayedPasses(executor, len(centres))).can_search:
        return _replayed_full_passes(executor, passes, state, plan.full_passes, tol, spherical, seed, progress)
    tolerance = MAX_QUANTIZATION_ERROR * typical_loss
    fused = _fused_steps(executor, tolerance, centres, 1, 0.0) if plan.full_passes else None
    for number in resumable(state, plan.full_passes, backend):
        subclusters, random = Subclusters.zeros(backend, *centres.shape), np.random.default_rng([seed, number, 1])
        clusters = Clusters(subclusters, state.centres, Planes(state.normals, state.offsets), spherical)
        moves = number + 1 < plan.full_passes  # A move needs a pass after it to settle.
        if fused:
            moved = fused(clusters, _one_batch(moves, random_normal(centres, random)))
        else:
            add = partial(_add_batch, state.centres, clusters.planes, None, 1.0, 0.0, None)
            clusters = clusters._replace(subclusters=executor.fold(add, subclusters))
            backend.subclusters.update(clusters)
            moved = moves and rearrange(backend, clusters, 1.0, random)
        loss, before = float(_totals(clusters.subclusters)[LOSS]), state.loss
        state.loss, state.done = loss, not moved and abs(before - loss) <= tol * loss
        progress(1)
    return state.centres, state.iterations


def _one_batch(moves: bool, normal: np.ndarray) -> Schedule:
    """A full pass, with no penalties."""
    each = np.zeros(1, np.int64), np.ones(1), np.array([False]), np.array([moves]), normal[None]
    return Schedule(1, np.empty(0, np.int64), *each, 0.0, 1.0)


def _replayed_full_passes(
    executor: Any,
    passes: ReplayedPasses,
    state: LoopState,
    limit: int,
    tol: float,
    spherical: bool,
    seed: int,
    progress: Callable[[float], None],
) -> tuple[Array, int]:
    """The same, each as one graph. Passes after the last go on with a copy of the centres, and do not count."""
    backend, xp, (k, d) = executor.backend, executor.backend.xp, state.centres.shape
    counted, done, centres, last_loss = passes.counted, passes.done, xp.empty((k, d)), xp.empty(1)
    normals = xp.empty((passes.length, d))  # for the moves of a burst

    def step(moves: bool) -> None:
        clusters = Clusters(Subclusters.zeros(backend, k, d), centres, Planes(state.normals, state.offsets), spherical)
        executor.fold(partial(_add_batch, centres, clusters.planes, None, 1.0, 0.0, None), clusters.subclusters)
        backend.subclusters.update(clusters)
        loss = clusters.subclusters.tallies[:, LOSS].sum()
        settled = xp.abs(last_loss - loss) <= tol * loss
        if moves:
            normal = normals[counted % len(normals)][0]
            settled &= rearrange_on_device(backend, executor.points, clusters, 1.0, normal)[0, 0] < 0
        counts = done == 0
        xp.copyto(state.centres, centres, where=counts)
        xp.copyto(last_loss, loss, where=counts)
        counted[...] += counts
        done[...] |= settled

    for first in resumable(state, limit, backend):
        if not passes.seen:
            centres[...] = state.centres
            last_loss[...] = state.loss
            state.loss = last_loss
        burst = passes.burst(first, limit)
        drawn = [random_normal(centres, np.random.default_rng([seed, number, 1])) for number in burst]
        normals[: len(burst)] = backend.asarray(np.array(drawn))
        for number in burst:
            moves = number + 1 < limit and k > 1
            passes.run(moves, partial(step, moves))
        progress(count := passes.wait(state))
        state.iterations += count - 1  # `resumable` adds the last.
    return state.centres, state.iterations


def _totals(subclusters: Subclusters) -> np.ndarray:
    return to_host(subclusters.tallies).sum(axis=0)
