"""The stages of AutoCluster's fit, on rows that are in memory."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.algorithms.community.copies import find_copies
from gpuclust.algorithms.community.diffusion import Projection, diffuse, project
from gpuclust.algorithms.community.leaf_tree import LeafTree, build_tree, polish
from gpuclust.algorithms.community.leiden_steps import Graph, aggregate
from gpuclust.algorithms.community.level_choice import NEIGHBORS, choose_count, neighbors_for
from gpuclust.algorithms.community.prototypes import Prototypes, fit_prototypes, outlier_scores, threshold_of
from gpuclust.algorithms.community.valleys import MAX_VALLEY_FEATURES, OVERSEGMENTATION, join_without_valleys
from gpuclust.backend.protocol import Array, Backend, Points
from gpuclust.data.checkpoint import LoopState, resumable
from gpuclust.neighbors.fuzzy_graph import fuzzy_graph
from gpuclust.neighbors.graph import given_graph, neighbor_graph
from gpuclust.neighbors.knn_graph import KnnGraph
from gpuclust.progress import progress_bar

# Copies crowd other rows out of the lists of neighbours. Past this fraction, only the distinct rows are searched.
MAX_COPIES = 0.05
# A few distinct rows that are repeated this often, on average, are each a cluster.
MIN_REPEATS = 4
# A row's strength is a vote of this many of its neighbours, and its outlier score rests on the first few.
VOTERS, OUTLIER_NEIGHBORS = 8, 3


class Fit(NamedTuple):
    tree: LeafTree
    n_clusters: int  # at the chosen level
    voters: np.ndarray  # (n, VOTERS or fewer): the leaves of each row's nearest rows
    outlier_scores: np.ndarray
    prototypes: Prototypes
    recall: float = 1.0
    graph: KnnGraph | None = None  # of all rows, if they were all searched


def fit_points(
    points: Points,
    knn: KnnGraph | None,
    metric: str,
    min_clusters: int,
    backend: Backend,
    random: np.random.Generator,
    verbose: Any,
) -> Fit:
    """Cluster the distinct rows, each counted once, and give copies the results of their first."""
    rows, groups = find_copies(points, backend)
    n, distinct = len(groups), len(rows)
    if min_clusters > distinct:
        raise ValueError(f"n_clusters={min_clusters} is more than the {distinct:,} distinct rows (n_samples={n}).")
    if distinct == 1:
        prototypes = fit_prototypes(points, rows, groups[:1], backend, random)
        return Fit(LeafTree(groups, np.empty((0, 4))), 1, groups[:, None], np.zeros(n, np.float32), prototypes)

    k, seed = neighbors_for(distinct), int(random.integers(2**32))
    if knn is not None:
        knn = given_graph(knn, points.values, k, metric)
    searches_all = distinct >= (1 - MAX_COPIES) * n
    if knn is None or not searches_all:
        values = points.values if searches_all else points.values[backend.asarray(rows)]
        knn = _searched(values, k, metric, seed, backend, verbose)
    graph = Graph.from_sparse(fuzzy_graph(knn))
    neighbors, distances = knn.indices, knn.distances
    if searches_all and distinct < n:
        graph = aggregate(graph, groups)
        neighbors, distances = groups[neighbors[rows]], distances[rows]

    with progress_bar("Clusters", 4, verbose) as progress:
        projection = project(points, rows, backend)
        diffused = diffuse(projection, graph, backend)
        progress(1)
        # Twice the leaves that are needed, as polishing empties a few.
        tree = build_tree(diffused, graph, backend, random, 2 * min_clusters)
        progress(1)
        if distinct <= NEIGHBORS and n >= MIN_REPEATS * distinct:
            count = distinct
        else:
            tree, count = _settle_level(
                tree, graph, projection, diffused, neighbors, distances, points.shape[1], backend
            )
        progress(1)
        prototypes = fit_prototypes(points, rows, tree.leaves, backend, random)

    isolation = distances[:, :OUTLIER_NEIGHBORS].mean(axis=1, dtype=np.float64)
    scores = outlier_scores(isolation, threshold_of(isolation))
    voters = tree.leaves.astype(np.min_scalar_type(tree.size))[neighbors[:, :VOTERS]]
    tree = tree._replace(leaves=tree.leaves[groups])
    return Fit(
        tree, count, voters[groups], scores[groups], prototypes, float(knn.recall), knn if searches_all else None
    )


def _searched(values: Array, k: int, metric: str, seed: int, backend: Backend, verbose: Any) -> KnnGraph:
    """The neighbour graph, which a checkpoint keeps."""
    state = LoopState()
    for _ in resumable(state, 1, backend):
        knn = neighbor_graph(values, k, metric, random_state=seed, device=backend.name, verbose=verbose).to_host()
        state.indices, state.distances, state.recall = knn.indices, knn.distances, knn.recall
    return KnnGraph(state.indices, state.distances, len(values), metric, state.recall)


def _settle_level(
    tree: LeafTree,
    graph: Graph,
    projection: Projection,
    diffused: Points,
    neighbors: np.ndarray,
    distances: np.ndarray,
    n_features: int,
    backend: Backend,
) -> tuple[LeafTree, int]:
    """The tree, mended at the chosen cut, and the number of clusters there."""
    few_features = n_features <= MAX_VALLEY_FEATURES
    count, strong = choose_count(tree, graph, projection, diffused, few_features, backend)
    by_valleys = few_features and not strong
    if by_valleys:
        count = min(OVERSEGMENTATION * count, tree.size)
    polished = polish(tree, count, diffused, projection.spherical, backend)
    count = min(count, polished.size)
    if not by_valleys:
        return polished, count
    radii = distances.mean(axis=1, dtype=np.float64)
    return join_without_valleys(polished, count, neighbors, radii, n_features, diffused, backend)
