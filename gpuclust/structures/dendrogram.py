"""Dendrograms as SciPy's linkage matrix: building one from edges or merges, and cutting it.

Line t of the (n - 1, 4) float64 matrix joins two nodes, the lower first, at a height, into node n + t of
some size. Nodes below n are the rows. Everything here runs on the host.
"""

import numpy as np

from gpuclust.host.jit import kernel


def linkage_from_edges(first: np.ndarray, second: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """The linkage matrix of n - 1 edges in any order: those of a spanning tree, or merges that never descend.

    Edge t joins the clusters of rows first[t] and second[t]. Edges of equal height keep their order.
    """
    # NumPy's stable sort is not vectorised. Two that are take a third of its time: by height, then ties by place.
    order = np.argsort(heights)
    ascending = heights[order]
    ranks = np.cumsum(ascending > np.roll(ascending, 1)) * len(order)
    order = np.sort(ranks + order) - ranks
    return linkage_from_merges(first[order], second[order], heights[order])


def linkage_from_merges(first: np.ndarray, second: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """The linkage matrix of n - 1 merges in the order given, whose heights may descend (as centroid linkage's do).

    Merge t joins the cluster that holds row first[t] to the one that holds row second[t].
    """
    n = len(heights) + 1
    first, second = np.require(first, np.int64, ["C", "W"]), np.require(second, np.int64, ["C", "W"])
    if n > 1 and (min(first.min(), second.min()) < 0 or max(first.max(), second.max()) >= n):
        raise ValueError(f"{n - 1} merges must join rows numbered from 0 to {n - 1}.")
    linkage = np.empty((n - 1, 4))
    linkage[:, 2] = heights
    if (cycle := _link(first, second, np.arange(n), np.arange(n), np.ones(n, np.int64), linkage)) >= 0:
        raise ValueError(f"Merge {cycle} joins rows {first[cycle]} and {second[cycle]}, which share a cluster already.")
    return linkage


def cut_by_count(linkage: np.ndarray, count: int) -> np.ndarray:
    """Labels of the `count` clusters that undoing the last merges leaves, numbered by their lowest rows."""
    n = len(linkage) + 1
    if not 1 <= count <= n:
        raise ValueError(f"Cannot cut {n} rows into {count} clusters.")
    return _cut(linkage, np.arange(n - 1) < n - count)


def cut_by_height(linkage: np.ndarray, height: float, inclusive: bool = False) -> np.ndarray:
    """Labels of the largest subtrees whose merges all lie below `height`, numbered by their lowest rows.

    That is scikit-learn's `distance_threshold`. With `inclusive`, merges at `height` count, as in SciPy's `fcluster`.
    """
    return _cut(linkage, linkage[:, 2] <= height if inclusive else linkage[:, 2] < height)


def number_by_first_row(groups: np.ndarray) -> np.ndarray:
    """Rename groups 0, 1, ... (int32) in the order of their lowest rows. Negative groups are noise, and become -1."""
    labels = np.empty(len(groups), np.int32)
    _number(np.require(groups, np.int64, ["C", "W"]), np.full(groups.max(initial=-1) + 1, -1, np.int32), labels)
    return labels


@kernel(allocates=False, inline="always")
def find_root(parents: np.ndarray, row: int) -> int:
    """The root of a row in a union-find forest, halving the path on the way."""
    while parents[row] != row:
        parents[row] = parents[parents[row]]
        row = parents[row]
    return row


def _cut(linkage: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    n = len(linkage) + 1
    tops = np.arange(2 * n - 1)
    _find_tops(linkage[:, :2].astype(np.int64, order="C"), np.concatenate([np.ones(n, bool), allowed]), tops)
    return number_by_first_row(tops[:n])


@kernel(allocates=False)
def _link(
    first: np.ndarray, second: np.ndarray, parents: np.ndarray, nodes: np.ndarray, sizes: np.ndarray, out: np.ndarray
) -> int:
    """Fill in the nodes and sizes of `out`. Returns the first merge that closes a cycle, or -1."""
    for t in range(len(out)):
        a, b = find_root(parents, first[t]), find_root(parents, second[t])
        if a == b:
            return t
        if sizes[a] < sizes[b]:
            a, b = b, a
        out[t, 0], out[t, 1] = min(nodes[a], nodes[b]), max(nodes[a], nodes[b])
        parents[b], nodes[a] = a, len(parents) + t
        sizes[a] += sizes[b]
        out[t, 3] = sizes[a]
    return -1


@kernel(allocates=False)
def _find_tops(children: np.ndarray, whole: np.ndarray, tops: np.ndarray) -> None:
    """Point each node at its highest ancestor under which every merge is allowed, which `whole` says at first."""
    n = len(children) + 1
    for t in range(n - 1):
        whole[n + t] = whole[n + t] and whole[children[t, 0]] and whole[children[t, 1]]
    for t in range(n - 2, -1, -1):
        if whole[n + t]:
            tops[children[t, 0]] = tops[children[t, 1]] = tops[n + t]


@kernel(allocates=False)
def _number(groups: np.ndarray, names: np.ndarray, labels: np.ndarray) -> None:
    count = 0
    for i in range(len(groups)):
        if groups[i] >= 0 and names[groups[i]] < 0:
            names[groups[i]] = count
            count += 1
        labels[i] = names[groups[i]] if groups[i] >= 0 else -1
