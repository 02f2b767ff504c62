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
# Under this silhouette there is too little structure to prefer a few broad clusters to modularity's own choice.
WEAK = 0.3
# Below this silhouette, clusters may hold topics that overlap. The lower it is, the finer step 2 may go.
DISTINCT, MAX_FINER = 0.7, 1.73
# Kaufman and Rousseeuw's "strong structure" of 0.7, for squared distances. Cuts that reach it come before all others.
STRONG = 1 - (1 - 0.7) ** 2
# In few dimensions a walk sharpens little, and arbitrary pieces of a line or a plane stay under this.
STRONG_IN_FEW_FEATURES = 0.83
# Clusters count if their silhouette closes this much of the gap between a Gaussian's and 1. It allows for chance.
NULL_MARGIN = 0.08
MAX_NULL_SCALE = 128  # The sample has too few rows to judge many more clusters.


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
    sample_graph = _own_graph(sample, backend)
    walked = diffuse(sample, sample_graph, backend, SAMPLE_STEPS)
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
    if not few_features and _splits_like_a_gaussian(sample, sample_graph, counts, scale, backend, random):
        return Choice(1)
    if on_sample(cut(scale)) < WEAK:
        scale = max(scale, max(counts, key=quality))
    # The chance that two rows lie in different clusters takes away the silhouette's bias toward very few.
    apart = [1 - (np.bincount(cut(k), between_leaves.masses / graph.masses.sum()) ** 2).sum() for k in counts]
    finer = _smoothed([silhouette(k) for k in counts] * np.array(apart))
    finest = scale * np.clip((DISTINCT / max(silhouette(scale), 0.1)) ** 2, 1, MAX_FINER)
    return Choice(int(counts[np.where((scale <= counts) & (counts <= finest), finer, -np.inf).argmax()]))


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


def _splits_like_a_gaussian(
    sample: Projection, graph: Graph, counts: np.ndarray, scale: int, backend: Backend, random: np.random.Generator
) -> bool:
    """Whether the same steps give one Gaussian of the sample's size and covariance as good cuts, as in SigClust."""
    # A Gaussian with a long axis has good halves too, so finer cuts are compared as well.
    scale = min(scale, MAX_NULL_SCALE)
    counts = counts[(scale / 2 < counts) & (counts <= 4 * scale)][::2]

    def mean_silhouette(rows: Projection, graph: Graph) -> float:
        tree = build_tree(diffuse(rows, graph, backend), graph, backend, random)
        silhouette = Silhouettes(diffuse(rows, graph, backend, SAMPLE_STEPS), tree.leaves, backend, random)
        return float(np.mean([silhouette(tree.cut(min(count, tree.size))) for count in counts]))

    rows = to_host(sample.rows)
    drawn = rows.mean(axis=0) + rows.std(axis=0) * random.standard_normal(rows.shape, np.float32)
    gaussian = sample._replace(rows=backend.asarray(drawn))
    null = mean_silhouette(gaussian, _own_graph(gaussian, backend))
    return mean_silhouette(sample, graph) < null + NULL_MARGIN * (1 - null)
