"""Exact deduplication: all close pairs are joined into groups, and the rule is applied within each."""

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import SQUARED
from gpuclust.backend.pairs_protocol import Progress, quiet
from gpuclust.backend.protocol import Points
from gpuclust.curation import rule
from gpuclust.curation.rule import ROUNDING, Groups, Matches, apply_rule, held_rows
from gpuclust.data.checkpoint import LoopState, resumable
from gpuclust.data.executor import Executor, ResidentExecutor


def exact_roots(executor: Executor, points: Points, limit: float, progress: Progress = quiet) -> np.ndarray:
    """For each of the points, the place of the first one that a chain of pairs within `limit` joins it to."""
    # Groups may be too wide but never too narrow, so they get more room for rounding than the rule does.
    index = executor.backend.pairs.index(points, SQUARED)
    return to_host(index.components(limit + 2 * ROUNDING, progress=progress).roots)


class ExactSearch:
    """The groups at one limit serve any lower one, so the widest limit should be asked for first."""

    def __init__(self, executor: ResidentExecutor) -> None:
        self.executor = executor
        self.held = held_rows(executor)
        self.limit = -1.0
        self.roots = np.arange(executor.shape[0])
        self.keep = np.ones(executor.shape[0], bool)

    def matches(self, order: np.ndarray, limit: float, progress: Progress) -> Matches:
        """The rule for the rows in `order`. Other rows take no part, and get no match."""
        state = LoopState(roots=self.roots, **Matches.none(len(self.roots))._asdict())
        for step in resumable(state, 2, self.executor.backend):
            if step == 1:
                groups = Groups.of(order, state.roots[order])
                apply_rule(self.executor, groups, limit, Matches(state.rows, state.reduced), self.held)
            elif limit > self.limit:
                state.roots = exact_roots(self.executor, self.executor.points, limit, progress)
            else:
                self._split_costly(limit)
        self.roots, self.keep, self.limit = state.roots, state.rows < 0, limit
        return Matches(state.rows, state.reduced)

    def _split_costly(self, limit: float) -> None:
        """The rule costs rows x kept rows, so groups with many of both are searched again at the lower limit."""
        executor, sizes = self.executor, np.bincount(self.roots)
        costly = (sizes * np.bincount(self.roots, self.keep) > rule.MAX_BLOCK**2) & (sizes <= self.held)
        for rows in [np.flatnonzero(self.roots == root) for root in np.flatnonzero(costly)]:
            self.roots[rows] = rows[exact_roots(executor, executor.backend.points(executor.take(rows)), limit)]
