"""Building a kNN graph, or checking one that the caller gives."""

from typing import Any

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import parse_metric
from gpuclust.data.inputs import as_dataset
from gpuclust.neighbors.knn_graph import KnnGraph
from gpuclust.neighbors.search import nearest_neighbors


def neighbor_graph(
    X: Any,
    k: int = 15,
    metric: Any = "euclidean",
    *,
    recall: float = 0.95,
    queries: Any = None,
    random_state: Any = 0,
    device: str = "auto",
    verbose: bool = False,
) -> KnnGraph:
    """The k nearest rows of X to each of its rows, or to each of `queries`, as host arrays of int32 and float32."""
    distances, indices = nearest_neighbors(X, k, metric, queries=queries, device=device, verbose=verbose)
    arrays = to_host(indices).astype(np.int32), to_host(distances).astype(np.float32)
    return KnnGraph(*arrays, len(as_dataset(X)), parse_metric(metric).name, 1.0, queries is not None)


def given_graph(graph: KnnGraph, X: Any, k: int, metric: Any) -> KnnGraph:
    """The first k neighbours of a graph that the caller passed to `fit`, if it is a graph of X under the metric."""
    if len(graph) != len(as_dataset(X)):
        raise ValueError(f"The graph has {len(graph):,} rows, but X has {len(as_dataset(X)):,}.")
    return graph.to_host().checked().nearest(k)
