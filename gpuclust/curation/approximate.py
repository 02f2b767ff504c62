"""Approximate deduplication: the rule, among the pairs of rows that share a bucket.

Rows are settled a block at a time, in order. Before its turn, a block has been compared with all kept earlier rows:
after block number b (from 1), with w the greatest power of 2 that divides b, the kept rows of the last w blocks go
to the next w. So each row takes part in about log n scans, and dropped rows are never searched.
"""

import math

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gpuclust.backend.coarse_quantizer import CoarseQuantizer
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.backend.routes import take_route
from gpuclust.curation.bucket_scan import BucketScan
from gpuclust.curation.buckets import assign_buckets, more_probes, probes_for_recall, train_quantizer
from gpuclust.curation.exact import exact_roots
from gpuclust.curation.rule import ROUNDING, Groups, Matches, apply_rule, held_rows
from gpuclust.data.checkpoint import LoopState, resumable
from gpuclust.data.executor import Executor

BLOCK_ROWS = 1 << 13
# A bucket of this many times the usual size, and more than a block, is mostly copies. Scanning it would be quadratic.
CROWDED = 4
# On embeddings and images, trial pairs are missed 3 to 16 times as often as true duplicates are.
TRIAL_PESSIMISM = 4
BOUND_TOLERANCE = 0.01


class ApproximateSearch:
    """The buckets for one limit serve any lower one, so the widest limit should be asked for first."""

    def __init__(
        self,
        executor: Executor,
        n_buckets: int | None,
        probes: int,
        recall: float | None,
        many_limits: bool,
        random: np.random.Generator,
    ) -> None:
        self.executor, self.probes, self.recall, self.many_limits = executor, probes, recall, many_limits
        # Ranking k centres costs n k pairs, and scanning their buckets about n^2 / k.
        count = n_buckets or math.ceil(math.sqrt(executor.shape[0]))
        self.quantizer, self.sample = train_quantizer(executor, count, random)
        self.held = held_rows(executor)
        self.block = min(BLOCK_ROWS, self.held)
        self.limit = -1.0

    def matches(self, order: np.ndarray, limit: float, progress: Progress) -> Matches:
        """The rule for the rows in `order`. Other rows take no part, and get no match."""
        if limit > self.limit:
            self._prepare(limit, lambda fraction: progress(0.6 * fraction))
        if self.nearest is not None:
            order = order[self.nearest[order] <= limit + 2 * ROUNDING]
        blocks = -(-len(order) // self.block)
        state = LoopState(**Matches.none(self.executor.shape[0])._asdict())
        for number in resumable(state, blocks, self.executor.backend):
            found, end = Matches(state.rows, state.reduced), (number + 1) * self.block
            self._settle(order[end - self.block : end], limit, found)
            span = self.block * ((number + 1) & -(number + 1))
            earlier = order[end - span : end]
            self._offer(earlier[found.rows[earlier] < 0], order[end : end + span], limit, found)
            progress(0.4 / blocks)
        return Matches(state.rows, state.reduced)

    def accepts(self, measured: float, bound: float) -> bool:
        """Whether a result of this measured recall and lower bound will do. If not, later ones use more probes."""
        if not self.recall or self.quantizer.size == 1:
            return True
        probes = self.probes
        if measured < self.recall:
            probes = more_probes(probes)
        elif bound < self.recall - BOUND_TOLERANCE:
            # The sample is too small to tell, so the trial pairs alone must show the recall.
            probes = probes_for_recall(self.quantizer, self.sample, self.limit, self.recall, probes)
        if probes == self.probes:
            return True
        self.probes, self.limit = probes, -1.0
        return False

    def _prepare(self, limit: float, progress: Progress) -> None:
        executor = self.executor
        if self.recall:
            hoped = 1 - TRIAL_PESSIMISM * (1 - self.recall)
            self.probes = probes_for_recall(self.quantizer, self.sample, limit, hoped, self.probes)
            if self.probes**2 > 4 * self.quantizer.size:  # Buckets that overlap so much cost more than a single one.
                self.quantizer = CoarseQuantizer(executor.backend, self.quantizer.centres[:1])
        state = LoopState()
        for _ in resumable(state, 1, executor.backend):
            state.labels = assign_buckets(executor, self.quantizer, self.probes, limit)
        self.scan, self.limit = BucketScan(executor, state.labels, self.quantizer.size, self.held), limit
        progress(0.5)
        # One scan of all rows finds those that are near no other. It pays if each later scan must read its rows again.
        preferred = "rows with neighbors" if self.many_limits or not self.scan.resident else "all rows"
        route = take_route("duplicate candidates", preferred, ["rows with neighbors", "all rows"])
        self.nearest = None if route == "all rows" else self._nearest(lambda fraction: progress(fraction / 2))

    def _nearest(self, progress: Progress) -> np.ndarray:
        """Each row's squared distance to the nearest other row, where that is within the limit; 0 if it is unknown."""
        labels, count = self.scan.labels, self.scan.count
        sizes = np.bincount(labels.ravel(), minlength=count + 1)
        is_crowded = sizes > max(self.block, CROWDED * labels.shape[1] * math.sqrt(len(labels)))
        is_crowded[count] = False
        unknown = is_crowded[labels].any(axis=1)
        state = LoopState(nearest=np.where(unknown, 0, np.inf))
        parts = self.scan.parts(np.flatnonzero(~unknown), np.arange(len(labels)), self.limit)
        for number in resumable(state, len(parts), self.executor.backend):
            hits = parts[number]()
            state.nearest[hits.queries] = np.minimum(state.nearest[hits.queries], hits.squared[:, 0])
            progress(1 / len(parts))
        return np.asarray(state.nearest)

    def _offer(self, kept: np.ndarray, later: np.ndarray, limit: float, found: Matches) -> None:
        for part in self.scan.parts(later, kept, limit):
            queries, squared, rows = part()
            better = (squared[:, 0] <= limit) & (squared[:, 0] < found.reduced[queries])
            found.rows[queries[better]], found.reduced[queries[better]] = rows[better, 0], squared[better, 0]

    def _settle(self, block: np.ndarray, limit: float, found: Matches) -> None:
        """Join the block's close rows into groups, and apply the rule within each. Only open rows can be kept."""
        executor, rows = self.executor, np.sort(block)
        pairs, full = [np.empty((2, 0), np.int64)], np.zeros(len(rows), bool)
        for part in self.scan.parts(rows, rows[found.rows[rows] < 0], limit):
            hits = part()
            query, rank = np.nonzero(hits.squared <= limit + 2 * ROUNDING)
            pairs.append(rows.searchsorted([hits.queries[query], hits.rows[query, rank]]))
            full[rows.searchsorted(hits.queries[hits.squared[:, -1] < np.inf])] = True
        # A close pair is in neither row's list only if both lists are full, so those rows get an exact search.
        if len(places := np.flatnonzero(full)):
            roots = exact_roots(executor, executor.backend.points(executor.take(rows[places])), limit)
            pairs.append(np.stack([places, places[roots]]))
        first, second = np.concatenate(pairs, axis=1)
        graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(len(rows), len(rows)))
        roots = connected_components(graph, directed=False)[1]
        apply_rule(executor, Groups.of(block, roots[rows.searchsorted(block)]), limit, found, self.held)
