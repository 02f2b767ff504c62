"""`recall=` and `fit(X, graph=...)`, for the estimators that can work on an approximate kNN graph."""

from numbers import Real
from typing import Any

from gpuclust.algorithms.base import Estimator
from gpuclust.backend.pairs_protocol import PairIndex
from gpuclust.neighbors.graph import given_graph, neighbor_graph
from gpuclust.neighbors.knn_graph import KnnGraph
from gpuclust.persistence.state import saved
from gpuclust.sklearn_private import Interval

RECALL_CONSTRAINTS = {"recall": [Interval(Real, 0, 1, closed="right")], "random_state": ["random_state"]}
# A spanning tree on shorter approximate lists is noticeably heavier than the exact one.
MIN_TREE_NEIGHBORS = 15


class RecallEstimator(Estimator):
    recall: float
    random_state: Any
    verbose: bool | int
    _saved = saved("recall_")

    def _approximate_graph(self, index: PairIndex, graph: KnnGraph | None, k: int) -> KnnGraph | None:
        """k neighbours from the caller's graph, or from a search at `recall`. None asks for the exact search."""
        k = min(k, index.size - 1)
        if graph is not None and index.points is None:
            raise ValueError("graph= needs the rows that it was built from, but X holds precomputed distances.")
        has_approximate_search = index.metric.squares or index.metric.name == "correlation"
        if not k or (graph is None and (self.recall == 1 or not has_approximate_search)):
            graph = None
        elif graph is not None:
            graph = given_graph(graph, index.points.values, k, index.metric)
        else:
            options = {"random_state": self.random_state, "device": self.device_, "verbose": bool(self.verbose)}
            graph = neighbor_graph(index.points.values, k, index.metric, recall=self.recall, **options).to_host()
        self.recall_ = 1.0 if graph is None else float(graph.recall)
        return graph

    def _graph_for_tree(self, index: PairIndex, graph: KnnGraph | None, min_samples: int) -> KnnGraph | None:
        """`_approximate_graph` for a spanning tree, which uses all that a given graph lists."""
        k = graph.k if isinstance(graph, KnnGraph) else MIN_TREE_NEIGHBORS
        return self._approximate_graph(index, graph, max(k, min_samples - 1))

    def _require_exact(self, graph: KnnGraph | None, needed: str) -> None:
        """For settings under which the method uses no kNN graph."""
        if graph is not None or self.recall < 1:
            raise ValueError(f"{'recall below 1' if graph is None else 'graph='} needs {needed}.")
        self.recall_ = 1.0
