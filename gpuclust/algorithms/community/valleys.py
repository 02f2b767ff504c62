"""Clusters of any shape, in few dimensions: pieces with no valley of density between them are one cluster.

The silhouette cuts a ring or a spiral into round pieces. In few dimensions the distances to neighbours measure
density well, so pieces are joined again by the persistence of their peaks, as in ToMATo (Chazal et al., 2013).
"""

import numpy as np

from gpuclust.algorithms.community.leaf_tree import LeafTree, link_leaves
from gpuclust.backend.protocol import Backend, Points
from gpuclust.host.grouping import renumber
from gpuclust.structures.dendrogram import find_root, linkage_from_merges

# A valley is a border whose density is less than this fraction of the lower of the peaks beside it.
# Chance alone makes shallower ones.
VALLEY = 0.45
# The pieces are this many times the silhouette's clusters, so that few of them straddle a valley.
OVERSEGMENTATION = 2
BORDER_NEIGHBORS = 11
# With more features, distances to neighbours say too little about density.
MAX_VALLEY_FEATURES = 5


def join_without_valleys(
    tree: LeafTree,
    count: int,
    neighbors: np.ndarray,
    radii: np.ndarray,
    n_features: int,
    diffused: Points,
    backend: Backend,
) -> tuple[LeafTree, int]:
    """The tree with the joins made next after its cut into `count`, and the number of clusters that they leave.

    `neighbors` lists a few nearest rows of each row, and `radii` has its mean distance to them.
    """
    piece_of_leaf = tree.cut(count)
    pieces = piece_of_leaf[tree.leaves]
    # The log of the density, up to a constant, averaged over each row and its neighbours.
    density = -n_features * np.log(np.maximum(radii, radii.max() * 1e-9 + 1e-300))
    density = (density + density[neighbors].sum(axis=1)) / (1 + neighbors.shape[1])
    peaks = _upper_quartiles(density, pieces)

    # Only rows that list each other make a border: a sparse piece reaches across a gap, but is not reached back.
    neighbors = neighbors[:, :BORDER_NEIGHBORS]
    first, rank = np.nonzero(pieces[:, None] < pieces[neighbors])
    second = neighbors[first, rank]
    mutual = (neighbors[second] == first[:, None]).any(axis=1)
    first, second = first[mutual], second[mutual]
    passes = np.minimum(density[first], density[second])
    pairs, border = np.unique(np.column_stack([pieces[first], pieces[second]]), axis=0, return_inverse=True)
    passes = _upper_quartiles(passes, border.ravel())

    parents, joins = np.arange(count), []
    order = np.argsort(-passes, kind="stable")
    for pair, height in zip(pairs[order], passes[order], strict=True):
        low, high = sorted((find_root(parents, piece) for piece in pair.astype(np.int64)), key=peaks.__getitem__)
        if low != high and height >= peaks[low] + np.log(VALLEY):
            parents[low] = high
            joins.append(pair)
    if not joins:
        return tree, count

    groups = renumber(np.array([find_root(parents, piece) for piece in range(count)]))
    above = link_leaves(diffused, groups[pieces], backend)
    leaf_of_piece = np.unique(piece_of_leaf, return_index=True)[1]
    leaf_of_group = leaf_of_piece[np.unique(groups, return_index=True)[1]]
    merges = [tree.merges()[: tree.size - count], leaf_of_piece[np.array(joins)], leaf_of_group[above.merges()]]
    first, second = np.concatenate(merges).T
    return tree._replace(linkage=linkage_from_merges(first, second, tree.linkage[:, 2])), above.size


def _upper_quartiles(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Of each group. Its very highest value is mostly chance."""
    sizes = np.bincount(groups)
    return values[np.lexsort([values, groups])[np.cumsum(sizes) - sizes + 3 * sizes // 4]]
