"""The last passes of the default k-means, where they are cheap: Lloyd's iterations with moves."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpuclust.backend.protocol import Array
from gpuclust.backend.subcluster_protocol import LOSS, Clusters, Planes, Schedule, Subclusters
from gpuclust.centroids.moves import random_normal, rearrange, rearrange_on_device
from gpuclust.centroids.plan import MAX_QUANTIZATION_ERROR, Plan
from gpuclust.centroids.replayed import ReplayedPasses
from gpuclust.centroids.subcluster_steps import add_batch, open_fused_steps, total_tallies
from gpuclust.data.checkpoint import LoopState, resumable
from gpuclust.data.executor import Executor


def full_passes(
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
    """The centres and the passes, which end when no move pays and the loss changes by under the fraction `tol`."""
    backend, state = executor.backend, LoopState(centres=centres, loss=math.inf, **planes._asdict())
    replays = plan.full_passes > 1 and ReplayedPasses.suit(executor)
    if replays and (passes := ReplayedPasses(executor, len(centres))).can_search:
        return _replayed_full_passes(executor, passes, state, plan.full_passes, tol, spherical, seed, progress)
    tolerance = MAX_QUANTIZATION_ERROR * typical_loss
    fused = open_fused_steps(executor, tolerance, centres, 1, 0.0) if plan.full_passes else None
    for number in resumable(state, plan.full_passes, backend):
        subclusters, random = Subclusters.zeros(backend, *centres.shape), np.random.default_rng([seed, number, 1])
        clusters = Clusters(subclusters, state.centres, Planes(state.normals, state.offsets), spherical)
        moves = number + 1 < plan.full_passes  # A move needs a pass after it to settle.
        if fused:
            moved = fused(clusters, _one_batch(moves, random_normal(centres, random)))
        else:
            add = partial(add_batch, state.centres, clusters.planes, None, 1.0, 0.0, None)
            clusters = clusters._replace(subclusters=executor.fold(add, subclusters))
            backend.subclusters.update(clusters)
            moved = moves and rearrange(backend, clusters, 1.0, random)
        loss, before = float(total_tallies(clusters.subclusters)[LOSS]), state.loss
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
        executor.fold(partial(add_batch, centres, clusters.planes, None, 1.0, 0.0, None), clusters.subclusters)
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
