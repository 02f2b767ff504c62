"""The hierarchy of AutoCluster: small Leiden communities (leaves), joined by Ward's linkage on the diffused rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuclust.algorithms.community.leiden_steps import Graph, leiden
from gpuclust.algorithms.hierarchical.ward import ward_linkage
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Backend, Points
from gpuclust.centroids.steps import Sums, means
from gpuclust.host.grouping import group_by_label
from gpuclust.structures.dendrogram import cut_by_count, linkage_from_merges, number_by_first_row

# Up to this many rows, each is a leaf.
MAX_SINGLE_ROWS = 256
# These resolutions give leaves of about 5 rows, and of more once there are a few thousand. Larger leaves make the
# tree depend on the seed.
ROWS_PER_RESOLUTION, MIN_RESOLUTION, MAX_RESOLUTION = 35, 30.0, 500.0
MAX_LEAVES = 8192
LLOYD_STEPS = 8


class LeafTree(NamedTuple):
    leaves: np.ndarray  # each row's leaf; none is empty
    linkage: np.ndarray  # SciPy's linkage matrix of the leaves

    @property
    def size(self) -> int:
        return len(self.linkage) + 1

    def cut(self, count: int) -> np.ndarray:
        """Each leaf's cluster, of exactly `count`."""
        return cut_by_count(self.linkage, count)

    def with_leaves(self, leaves: np.ndarray) -> tuple[LeafTree, np.ndarray]:
        """The tree after rows have moved, and the old number of each leaf. Empty leaves go.

        Leaves are numbered by their lowest rows, so every cut's clusters are too.
        """
        numbered = number_by_first_row(leaves)
        old_numbers = np.empty(numbered.max() + 1, np.int64)
        old_numbers[numbered] = leaves
        names = np.full(self.size, -1)
        names[old_numbers] = np.arange(len(old_numbers))
        merges = self.merges(names)
        kept = merges.min(axis=1) >= 0
        linkage = linkage_from_merges(merges[kept, 0], merges[kept, 1], self.linkage[kept, 2])
        return LeafTree(numbered, linkage), old_numbers

    def merges(self, names: np.ndarray | None = None) -> np.ndarray:
        """For each merge, the highest-numbered leaf on either side, or the highest of their `names`."""
        highest = list(range(self.size)) if names is None else names.tolist()
        children = self.linkage[:, :2].astype(int)
        for left, right in children.tolist():
            highest.append(max(highest[left], highest[right]))
        return np.array(highest)[children]


def sum_rows(points: Points, labels: np.ndarray, backend: Backend, rows: Array | None = None) -> Sums:
    """The sum and the number of the rows of each host label."""
    sums = Sums.zeros(backend, int(labels.max()) + 1, points.shape[1])
    points.add_sums(*sums, backend.asarray(labels, np.int32), rows)
    return sums


def build_tree(
    diffused: Points, graph: Graph, backend: Backend, random: np.random.Generator, min_leaves: int = 1
) -> LeafTree:
    """A tree with at least `min_leaves`, or a leaf for each row if there are fewer."""
    leaves = np.arange(graph.size, dtype=np.int32)
    resolution = min(max(graph.size / ROWS_PER_RESOLUTION, MIN_RESOLUTION), MAX_RESOLUTION)
    while graph.size > max(MAX_SINGLE_ROWS, resolution):
        found = leiden(graph, resolution, random, iterations=1)
        if found.max() + 1 >= min_leaves:
            leaves = found
            break
        resolution *= 4
    tree = link_leaves(diffused, leaves, backend)
    if tree.size > (most := max(MAX_LEAVES, min_leaves)):  # The graph is in very many pieces.
        tree = link_leaves(diffused, tree.cut(most)[leaves], backend)
    return tree


def link_leaves(diffused: Points, leaves: np.ndarray, backend: Backend) -> LeafTree:
    """Ward's linkage of groups of rows."""
    sums = sum_rows(diffused, leaves, backend)
    centres = backend.points(sums.rows / sums.mass[:, None])
    return LeafTree(leaves, ward_linkage(centres, backend, lambda _fraction: None, to_host(sums.mass)))


def polish(tree: LeafTree, count: int, diffused: Points, spherical: bool, backend: Backend) -> LeafTree:
    """Mend the borders of the cut into `count` by Lloyd's steps, then give each row the nearest leaf of its cluster.

    A leaf is a hard choice made on few edges. Moving rows rather than leaves undoes its errors, and keeps the nesting.
    """
    if tree.size == len(tree.leaves):
        return tree
    xp, cluster_of_leaf = backend.xp, tree.cut(count)
    labels = cluster_of_leaf[tree.leaves]
    centres = xp.zeros((count, diffused.shape[1]))
    for _ in range(LLOYD_STEPS):
        sums = Sums.zeros(backend, *centres.shape)
        diffused.add_sums(*sums, backend.asarray(labels))
        centres = means(xp, sums, centres, spherical)
        labels = diffused.nearest(centres).labels

    sums = sum_rows(diffused, tree.leaves, backend)
    leaf_centres = sums.rows / sums.mass[:, None]
    members, bounds = group_by_label(to_host(labels), int(labels.max()) + 1)
    leaves = np.empty_like(tree.leaves)
    for cluster in np.flatnonzero(np.diff(bounds)):
        rows, own = members[bounds[cluster] : bounds[cluster + 1]], np.flatnonzero(cluster_of_leaf == cluster)
        nearest = diffused.nearest(leaf_centres[backend.asarray(own)], backend.asarray(rows, np.int64)).labels
        leaves[rows] = own[to_host(nearest)]
    return tree.with_leaves(leaves)[0]
