"""Running a deduplication at each of its thresholds: the given ones, and those that a target size tries."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import Metric
from gpuclust.curation.approximate import ApproximateSearch
from gpuclust.curation.exact import ExactSearch
from gpuclust.curation.recall import measure_recall
from gpuclust.curation.rule import Matches, limit_of
from gpuclust.curation.target_size import NEIGHBORS, predicted_count, reach_size
from gpuclust.data.dataset import Dataset
from gpuclust.data.executor import Executor
from gpuclust.neighbors.find import find_neighbors
from gpuclust.neighbors.knn_graph import KnnGraph
from gpuclust.progress import progress_bar

# Of the graph that predicts a target size. A row's nearest neighbours, which matter here, are found far more surely.
GRAPH_RECALL = 0.9


class Trial(NamedTuple):
    """The matches at one threshold. A row has at most one of the two."""

    threshold: float
    within: Matches
    leak_threshold: float
    leaks: Matches  # in the reference set

    @property
    def kept(self) -> np.ndarray:
        return np.flatnonzero((self.within.rows < 0) & (self.leaks.rows < 0))


class Outcome(NamedTuple):
    trial: Trial
    dropped_at: dict[float, int]
    recalls: tuple[float, float]


@dataclass
class Job:
    executor: Executor
    leaks: Matches  # each row's nearest row of the reference set, within the widest limit
    order: np.ndarray
    search: ExactSearch | ApproximateSearch | None  # None if rows are not compared with each other
    random: np.random.Generator
    verbose: bool | int

    def solve(self, dataset: Dataset, threshold: float, others: list[float], target_size: int | None) -> Outcome:
        n, graph = len(dataset), self._graph(dataset) if target_size else None
        while True:
            chosen = self._reach(target_size, threshold, graph) if target_size else None
            dropped_at = {chosen.threshold: n - len(chosen.kept)} if chosen else {}
            for level in sorted({*others} - {*dropped_at} if chosen else {*others, threshold}):
                trial = self._try(level, level)
                dropped_at[level] = n - len(trial.kept)
                if not target_size and level == threshold:
                    chosen = trial
            assert chosen is not None
            recalls = 1.0, 1.0
            if isinstance(self.search, ApproximateSearch):
                dropped = int(np.count_nonzero(chosen.within.rows >= 0))
                recalls = measure_recall(self.executor, chosen.kept, dropped, limit_of(chosen.threshold), self.random)
                if not self.search.accepts(*recalls):
                    continue
            return Outcome(chosen, dict(sorted(dropped_at.items())), recalls)

    def _try(self, threshold: float, leak_threshold: float) -> Trial:
        leaked = self.leaks.reduced <= limit_of(leak_threshold)
        leaks = Matches(np.where(leaked, self.leaks.rows, -1), np.where(leaked, self.leaks.reduced, np.inf))
        if self.search is None:
            return Trial(threshold, Matches.none(len(leaked)), leak_threshold, leaks)
        with progress_bar(f"Deduplicating at {threshold:g}", 1, self.verbose) as progress:
            within = self.search.matches(self.order[~leaked[self.order]], limit_of(threshold), progress)
        return Trial(threshold, within, leak_threshold, leaks)

    def _graph(self, dataset: Dataset) -> KnnGraph | None:
        if self.search is None or len(dataset) == 1:
            return None
        k, seed = min(NEIGHBORS, len(dataset) - 1), int(self.random.integers(2**32))
        backend, cosine = self.executor.backend, Metric("cosine")
        graph = find_neighbors(dataset, None, k, cosine, GRAPH_RECALL, seed, backend, bool(self.verbose), compact=True)
        return KnnGraph(
            to_host(graph.indices), to_host(graph.distances), len(dataset), cosine.name, graph.recall, False
        )

    def _reach(self, target_size: int, leak_threshold: float, graph: KnnGraph | None) -> Trial:
        """No target lets a row stay that matches the reference set at `leak_threshold`."""

        def predict(threshold: float) -> int:
            order = self.order[(self.leaks.reduced > limit_of(min(threshold, leak_threshold)))[self.order]]
            return len(order) if graph is None else predicted_count(graph, order, threshold)

        def run(threshold: float) -> tuple[int, Trial]:
            trial = self._try(threshold, min(threshold, leak_threshold))
            return len(trial.kept), trial

        return reach_size(target_size, predict, run)
