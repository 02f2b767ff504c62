"""How many clusters to cut the tree into.

1. The scale. A cut scores its silhouette on the diffused rows times its modularity on the graph. Each alone has a
   bias: the silhouette favours two halves or cliques of paraphrases, and modularity merges small topics.
2. The count. Unless those clusters are distinct, modularity is then dropped, and the silhouette may go finer.
3. One cluster, if a single Gaussian splits as well as the rows do.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from gpuclust.algorithms.community.diffusion import Projection, diffuse
from gpuclust.algorithms.community.leaf_tree import LeafTree, build_tree
from gpuclust.algorithms.community.leiden_steps import Graph, aggregate, modularity
from gpuclust.algorithms.community.silhouettes import Silhouettes
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Backend, Points
from gpuclust.neighbors.fuzzy_graph import fuzzy_graph
from gpuclust.neighbors.graph import neighbor_graph

NEIGHBORS = 15
# The more rows, the less far a walk gets, and the better small cliques look. So the scale is also judged on a sample
# of a fixed size, with its own graph and a longer walk, which sees the same however many rows there are.
SAMPLE_ROWS, SAMPLE_STEPS = 3000, 6
COUNTS_PER_DOUBLING = 4
SMOOTHING = 1.2  # the standard deviation over which scores are averaged, in counts tried
# Below this silhouette, clusters may hold topics that overlap. The lower it is, the finer step 2 may go.
DISTINCT, MAX_FINER = 0.7, 1.73
# Kaufman and Rousseeuw's "strong structure" of 0.7, for squared distances. Cuts that reach it come before all others.
STRONG = 1 - (1 - 0.7) ** 2
# In few dimensions a walk sharpens little, and arbitrary pieces of a line or a plane stay under this.
STRONG_IN_FEW_FEATURES = 0.83
# Clusters count if their silhouette closes this much of the gap between a Gaussian's and 1. It allows for chance.
NULL_MARGIN = 0.08


def neighbors_for(n: int) -> int:
    """Few rows get few neighbours, or every cluster would be joined to every other."""
    return min(NEIGHBORS, max(int(np.sqrt(n)), 2), n - 1)


class Choice(NamedTuple):
    n_clusters: int
    strong: bool = False  # whether the clusters are compact and far apart


def choose_count(
    tree: LeafTree, graph: Graph, projection: Projection, diffused: Points, few_features: bool, backend: Backend
) -> Choice:
    """The best cut of the tree. All seeds are judged on the same samples.

    With `few_features`, step 3 is left to valleys.py, which tests each border.
    """
    random = np.random.default_rng(0)
    most = min(tree.size, graph.size // 2)
    if most < 2:
        return Choice(1)
    rows = np.sort(random.choice(graph.size, min(graph.size, SAMPLE_ROWS), replace=False))
    sample = projection.take(rows, backend)
    walked = diffuse(sample, _own_graph(sample, backend), backend, SAMPLE_STEPS)
    on_sample = Silhouettes(walked, tree.leaves[rows], backend, random)
    on_all = Silhouettes(diffused, tree.leaves, backend, random)
    between_leaves = aggregate(graph, tree.leaves)
    cut = cache(tree.cut)
    silhouette = cache(lambda count: on_all(cut(count)))
    quality = cache(lambda count: modularity(between_leaves, cut(count)))

    counts = np.unique(np.round(2 ** np.arange(1, np.log2(most) + 1e-9, 1 / COUNTS_PER_DOUBLING)).astype(int))
    least = STRONG_IN_FEW_FEATURES if few_features else STRONG
    if strong := [k for k in [*counts, *_at_jumps(tree, most)] if silhouette(k) >= least]:
        return Choice(int(max(strong, key=lambda k: silhouette(k) * quality(k))), strong=True)

    scores = [(max(silhouette(k), 0) + max(on_sample(cut(k)), 0)) * quality(k) for k in counts]
    scale = counts[_smoothed(scores).argmax()]
    if not few_features:
        # A Gaussian with a long axis has good halves too, so the finer cuts are compared as well.
        compared = counts[(scale / 2 < counts) & (counts <= 8 * scale)][:: COUNTS_PER_DOUBLING // 2]
        null = _gaussian_silhouette(sample, compared, backend, random)
        if np.mean([on_sample(cut(k)) for k in compared]) < null + NULL_MARGIN * (1 - null):
            return Choice(1)
    # The chance that two rows lie in different clusters takes away the silhouette's bias toward very few.
    apart = [1 - (np.bincount(cut(k), between_leaves.masses / graph.masses.sum()) ** 2).sum() for k in counts]
    scores = _smoothed([silhouette(k) for k in counts] * np.array(apart))
    finest = scale * np.clip((DISTINCT / max(silhouette(scale), 0.1)) ** 2, 1, MAX_FINER)
    return Choice(int(counts[np.where((scale <= counts) & (counts <= finest), scores, -np.inf).argmax()]))


def _smoothed(scores: np.ndarray | list[float]) -> np.ndarray:
    places = np.arange(len(scores))
    kernel = np.exp(-0.5 * ((places[:, None] - places) / SMOOTHING) ** 2)
    return kernel @ scores / kernel.sum(axis=1)


def _at_jumps(tree: LeafTree, most: int) -> np.ndarray:
    """The few counts at which the cost of merging jumps most. Distinct clusters have such an exact number."""
    counts = np.arange(2, most + 1)
    heights = np.append(tree.linkage[::-1, 2], 0.0)  # heights[k - 1] is that of the merge that leaves k clusters.
    return counts[np.argsort(heights[counts - 1] / np.maximum(heights[counts - 2], 1e-30), kind="stable")[:4]]


def _own_graph(projection: Projection, backend: Backend) -> Graph:
    rows = projection.comparable(backend)
    return Graph.from_sparse(
        fuzzy_graph(neighbor_graph(rows, neighbors_for(len(rows)), recall=1.0, device=backend.name))
    )


def _gaussian_silhouette(
    projection: Projection, counts: np.ndarray, backend: Backend, random: np.random.Generator
) -> float:
    """The mean silhouette that the same steps give one Gaussian of the same size and covariance, as in SigClust."""
    rows = to_host(projection.rows)
    drawn = rows.mean(axis=0) + rows.std(axis=0) * random.standard_normal(rows.shape, np.float32)
    gaussian = projection._replace(rows=backend.asarray(drawn))
    graph = _own_graph(gaussian, backend)
    tree = build_tree(diffuse(gaussian, graph, backend), graph, backend, random)
    walked = diffuse(gaussian, graph, backend, SAMPLE_STEPS)
    silhouette = Silhouettes(walked, tree.leaves, backend, random)
    return float(np.mean([silhouette(tree.cut(min(count, tree.size))) for count in counts]))
