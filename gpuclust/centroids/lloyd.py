"""Lloyd's algorithm with exact passes, following scikit-learn's iterations and its rule for empty clusters."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Detail
from gpuclust.centroids.replayed import ReplayedPasses
from gpuclust.centroids.steps import Sums, assign, column_means, farthest_rows, means
from gpuclust.data.checkpoint import LoopState, resumable
from gpuclust.data.executor import Chunk, Executor

# Moving rows between sums leaves rounding behind, so the sums are made afresh this often.
FRESH_SUMS_EVERY = 16


class Members(NamedTuple):
    rows: Array
    mass: Array
    count: Array  # of rows with weight: unlike the mass, it returns to exactly zero


def lloyd(
    executor: Executor, centres: Array, max_iter: int, tol: float, spherical: bool, progress: Callable[[float], None]
) -> tuple[Array, int]:
    """The centres and the number of iterations. It ends once their squared shift is within tol * mean variance."""
    xp, (k, d) = executor.backend.xp, centres.shape
    tolerance = tol * _mean_variance(executor) if tol else 0.0
    state = LoopState(centres=centres, previous=centres, rows=xp.zeros((k, d)), mass=xp.zeros(k), count=xp.zeros(k))
    replayed = _ReplayedLloyd(executor, centres, tolerance, spherical) if ReplayedPasses.suit(executor) else None
    for iteration in resumable(state, max_iter, executor.backend):
        members = Members(state.rows, state.mass, state.count)
        afresh = not executor.keeps_memo or iteration % FRESH_SUMS_EVERY == 0
        if afresh:
            for total in members:
                total.fill(0)
        if not replayed:
            executor.fold(partial(_update_members, state.centres, None if afresh else state.previous), members)
        elif replayed.advance(state, members, afresh, max_iter, progress):
            continue
        sums = Sums(members.rows, xp.where(members.count > 0, members.mass, 0.0))
        if len(empty := np.flatnonzero(to_host(members.count) == 0)):
            sums = _refill(executor, state.centres, sums, empty)
        state.previous, state.centres = state.centres, means(xp, sums, state.centres, spherical)
        state.done = float(xp.square(state.centres - state.previous).sum()) <= tolerance
        progress(1)
    return state.centres, state.iterations


class _ReplayedLloyd:
    """Iterations as CUDA graphs. One that is past the end, or finds a cluster empty, leaves the centres as they are.

    Those after it then find the same labels. The host refills empty clusters, for NumPy's order of the farthest rows.
    """

    def __init__(self, executor: Any, centres: Array, tolerance: float, spherical: bool) -> None:
        self.executor, self.tolerance, self.spherical = executor, tolerance, spherical
        xp, self.passes = executor.backend.xp, ReplayedPasses(executor, len(centres))
        self.centres, self.previous = xp.empty(centres.shape), xp.empty(centres.shape)
        self.labels, self.found = xp.empty((2, executor.shape[0]), np.int32)  # as in the sums, and the newest
        self.step: Callable[[], None] | None = None

    def advance(
        self, state: LoopState, members: Members, afresh: bool, max_iter: int, progress: Callable[[float], None]
    ) -> bool:
        """Run a burst. If False, it ended in an iteration that has updated `members` and found a cluster empty."""
        points, passes, first = self.executor.points, self.passes, state.iterations
        if afresh:
            self.labels.fill(-1)
        elif not self.step:  # The fit has just been resumed.
            self.labels[...] = points.nearest(state.previous).labels
        if state.centres is not self.centres:
            self.previous[...] = state.previous
            self.centres[...] = state.centres
        self.step = self.step or self._step(members)
        burst = passes.burst(first, min(max_iter, first - first % FRESH_SUMS_EVERY + FRESH_SUMS_EVERY))
        for _ in burst:
            if not passes.can_search:
                self.found[...] = points.nearest(self.centres).labels
            passes.run(None, self.step)
        progress(counted := passes.wait(state))
        whole = state.done or counted == len(burst)
        # `resumable` adds the iteration that is under way.
        state.iterations += counted - whole
        state.centres, state.previous = self.centres, self.previous
        return whole

    def _step(self, members: Members) -> Callable[[], None]:
        # The recorder keeps the step, which must not refer to `self`, or the graph would outlive the fit.
        backend, points, _, weights, *_ = self.executor.chunk
        xp, centres, previous, labels, found = backend.xp, self.centres, self.previous, self.labels, self.found
        counted, done, can_search = self.passes.counted, self.passes.done, self.passes.can_search
        tolerance, spherical = self.tolerance, self.spherical
        negated = xp.full(len(labels), -1.0) if weights is None else -weights

        def step() -> None:
            new = points.nearest(centres).labels if can_search else found
            # Listing the rows that move would wait for the device, so the others get a label that sums skip.
            moved = new != labels
            for ends, signed in ((labels, negated), (new, weights)):
                points.add_sums(members.rows, members.mass, xp.where(moved, ends, np.int32(-1)), None, signed)
            labels[...] = new
            count = members.mass if weights is None else backend.sum_by_label(new, xp.sign(weights), len(centres))
            members.count[...] = count
            counts = (done == 0) & (count.min() > 0)
            updated = means(xp, Sums(members.rows, members.mass), centres, spherical)
            done[...] |= counts & (xp.square(updated - centres).sum() <= tolerance)
            counted[...] += counts
            xp.copyto(previous, centres, where=counts)
            xp.copyto(centres, updated, where=counts)

        return step


def _update_members(centres: Array, previous: Array | None, chunk: Chunk, total: Members) -> None:
    """Add every row to its cluster or, if `total` holds the clusters of `previous` centres, move those that left."""
    xp, points = chunk.backend.xp, chunk.points
    labels = points.nearest(centres).labels
    if previous is None:
        rows, changed, weights = None, labels, xp.ones(len(labels)) if chunk.weights is None else chunk.weights
    else:
        # The memo is missing after a resumption.
        old = chunk.memo["labels"] if chunk.memo.get("centres") is previous else points.nearest(previous).labels
        moved = xp.flatnonzero(labels != old)
        rows, changed = xp.concatenate([moved, moved]), xp.concatenate([old[moved], labels[moved]])
        weights = xp.ones(len(moved)) if chunk.weights is None else chunk.weights[moved]
        weights = xp.concatenate([-weights, weights])
    chunk.memo.update(centres=centres, labels=labels)
    if len(changed):
        points.add_sums(total.rows, total.mass, changed, rows, weights)
        total.count[...] += chunk.backend.sum_by_label(changed, xp.sign(weights), len(centres))


def _refill(executor: Executor, centres: Array, sums: Sums, empty: np.ndarray) -> Sums:
    """A copy of the sums in which each empty cluster has taken one of the rows farthest from their centres."""
    labels, squared = assign(executor, centres)
    far = farthest_rows(squared, executor.weights, len(empty))
    if not len(far):
        return sums
    weights = np.ones(len(far)) if executor.weights is None else executor.weights[far]
    taken = to_host(executor.take(far)) * weights[:, None]
    rows, mass = to_host(sums.rows).copy(), to_host(sums.mass).copy()
    np.subtract.at(rows, labels[far], taken)
    np.subtract.at(mass, labels[far], weights)
    rows[empty[: len(far)]], mass[empty[: len(far)]] = taken, weights
    return Sums(executor.backend.asarray(rows), executor.backend.asarray(mass))


def _mean_variance(executor: Executor) -> float:
    xp, (n, d) = executor.backend.xp, executor.shape
    mean = executor.backend.asarray(column_means(executor, weighted=False))
    return float(executor.fold(partial(_add_squares, mean), (xp.zeros(1),))[0][0]) / (n * d)


def _add_squares(mean: Array, chunk: Chunk, total: tuple[Array]) -> None:
    total[0][...] += chunk.points.nearest(mean, detail=Detail.DISTANCES).squared.sum()
