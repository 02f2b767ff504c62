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
from gpuclust.backend.protocol import Array, Detail
from gpuclust.backend.subcluster_protocol import LOSS, MASS, TINY, Clusters, Planes, Subclusters
from gpuclust.centroids.exchange import exchange
from gpuclust.centroids.moves import first_planes, rearrange
from gpuclust.centroids.plan import CLOSING_SLACK, Plan
from gpuclust.centroids.steps import Sums, means
from gpuclust.data.checkpoint import LoopState, resumable
from gpuclust.data.executor import Batch, Chunk, Executor

# Training reads the quantized rows while their squared error is within this fraction of the loss.
MAX_QUANTIZATION_ERROR = 0.005
# The rate falls to this fraction of its first value.
LAST_RATE = 0.1
MOVE_EVERY = 4  # batches
# The weight of the sub-clusters' `penalties`. Theory gives 1; a bit more favours small clusters, and lowers the loss.
NOISE_WEIGHT = 1.3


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
        centres, planes = _mini_batches(executor, centres, planes, plan, typical_loss, spherical, seed, progress)
    centres, full_passes = _full_passes(executor, centres, planes, plan, tol, spherical, seed, progress)
    return centres, plan.mini_passes + full_passes


def _mini_batches(
    executor: Executor,
    centres: Array,
    planes: Planes,
    plan: Plan,
    typical_loss: float,
    spherical: bool,
    seed: int,
    progress: Callable[[float], None],
) -> tuple[Array, Planes]:
    backend, xp, (k, d), steps = executor.backend, executor.backend.xp, centres.shape, plan.mini_passes * plan.batches
    state = LoopState(centres=centres, typical_loss=typical_loss, inflation=1.0)
    vars(state).update(planes._asdict(), **Subclusters.zeros(xp, k, d)._asdict())
    # The closing batches also keep plain sums and, for the exchanges, each row's two nearest centres.
    state.closing_rows, state.closing_mass = Sums.zeros(xp, k, d)
    state.choices = xp.zeros((2, executor.shape[0] if plan.exchanges else 0), np.int32)
    batches: Iterator[Batch] | None = None
    for step in resumable(state, steps, backend):
        subclusters, planes = Subclusters(state.rows, state.tallies), Planes(state.normals, state.offsets)
        clusters, closing = Clusters(subclusters, state.centres, planes, spherical), step >= steps - plan.closing
        number, place = divmod(step, plan.batches)
        if step and not place:
            totals = _totals(subclusters)
            state.typical_loss = float(totals[LOSS] / max(totals[MASS], TINY))
        if batches is None or not place:
            batches = executor.quantized(MAX_QUANTIZATION_ERROR * state.typical_loss).batches(
                plan.batches, seed + number, place
            )
        rate = min(0.99, plan.first_rate * (LAST_RATE + (1 - LAST_RATE) * (1 + math.cos(math.pi * step / steps)) / 2))
        # Rather than shrink the averages at every batch, let each batch count for more than the one before.
        state.inflation /= 1 - rate
        choices = state.choices if closing and plan.exchanges else None
        penalties = backend.subclusters.penalties(clusters, NOISE_WEIGHT)
        slack = CLOSING_SLACK if closing else plan.slack
        add = partial(_add_batch, state.centres, planes, penalties, rate * state.inflation, slack, choices)
        next(batches).fold(add, (*subclusters, state.closing_rows, state.closing_mass) if closing else subclusters)
        backend.subclusters.update(clusters)
        if not closing and (step + 1) % MOVE_EVERY == 0:
            rearrange(backend, clusters, plan.trust, np.random.default_rng([seed, step]))
        if state.inflation > 1e9:
            subclusters.scale(1 / state.inflation)
            state.inflation = 1.0
        progress(1 / plan.batches)
    sums = Sums(state.closing_rows, state.closing_mass)
    if plan.exchanges:
        quantized = executor.quantized(MAX_QUANTIZATION_ERROR * state.typical_loss)
        exchange(quantized, sums, state.choices, plan.exchanges, spherical, seed)
    return means(xp, sums, state.centres, spherical), Planes(state.normals, state.offsets)


def _add_batch(
    centres: Array,
    planes: Planes,
    penalties: Array | None,
    gain: float,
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
    spherical: bool,
    seed: int,
    progress: Callable[[float], None],
) -> tuple[Array, int]:
    """Lloyd's iterations with moves, until no move pays and the loss changes by less than the fraction `tol`."""
    backend, state = executor.backend, LoopState(centres=centres, loss=math.inf, **planes._asdict())
    for number in resumable(state, plan.full_passes, backend):
        planes = Planes(state.normals, state.offsets)
        add = partial(_add_batch, state.centres, planes, None, 1.0, 0.0, None)
        subclusters = executor.fold(add, Subclusters.zeros(backend.xp, *centres.shape))
        clusters, moved = Clusters(subclusters, state.centres, planes, spherical), 0
        backend.subclusters.update(clusters)
        if number + 1 < plan.full_passes:  # A move needs a pass after it to settle.
            moved = rearrange(backend, clusters, 1.0, np.random.default_rng([seed, number, 1]))
        loss, before = float(_totals(subclusters)[LOSS]), state.loss
        state.loss, state.done = loss, not moved and abs(before - loss) <= tol * loss
        progress(1)
    return state.centres, state.iterations


def _totals(subclusters: Subclusters) -> np.ndarray:
    return to_host(subclusters.tallies).sum(axis=0)
