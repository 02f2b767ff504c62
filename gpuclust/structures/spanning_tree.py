"""Boruvka's method for a minimum spanning tree, on the host, for any way of finding each component's lightest edge.

In each round, every component but the largest takes its lightest edge. Ties can close a cycle. Its edges are then all
equal, so dropping any one, as the union-find does, leaves a minimum tree.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuclust.backend.pairs_protocol import Progress
from gpuclust.host.jit import kernel
from gpuclust.structures.dendrogram import find_root


class Edges(NamedTuple):
    first: np.ndarray  # int64 rows
    second: np.ndarray
    weights: np.ndarray  # float64


# search(components, sizes, lightest) writes into lightest[c] an edge from a row of component c to a row outside it.
# An entry starts with the row -1 and an infinite weight. That of the largest component is not used.
EdgeSearch = Callable[[np.ndarray, np.ndarray, Edges], None]


def boruvka(n: int, search: EdgeSearch, progress: Progress) -> Edges:
    """The n - 1 edges of the tree, in no order. Parts that no edge joins are joined at an infinite weight."""
    tree = Edges(np.empty(n - 1, np.int64), np.empty(n - 1, np.int64), np.empty(n - 1))
    components, sizes = np.arange(n), np.ones(n, np.int64)
    while (count := len(sizes)) > 1:
        lightest = Edges(np.full(count, -1), np.full(count, -1), np.full(count, np.inf))
        search(components, sizes, lightest)
        lightest.first[sizes.argmax()] = -1
        left = _merge(lightest, components, sizes, np.arange(count), np.empty(count, np.int64), tree)
        if left == count:
            members = np.unique(components, return_index=True)[1]
            tree.first[n - count :], tree.second[n - count :] = members[0], members[1:]
            tree.weights[n - count :], left = np.inf, 1
        sizes = sizes[:left]
        progress(np.log(count / left) / np.log(n))
    return tree


@kernel(allocates=False)
def _merge(
    lightest: Edges, components: np.ndarray, sizes: np.ndarray, parents: np.ndarray, names: np.ndarray, tree: Edges
) -> int:
    """Add the edges to the tree, number the merged components from 0, and return how many there are."""
    edges = len(components) - len(sizes)
    for own in range(len(sizes)):
        i, j = lightest.first[own], lightest.second[own]
        if i < 0:
            continue
        a, b = find_root(parents, own), find_root(parents, components[j])
        if a != b:
            parents[max(a, b)] = min(a, b)
            tree.first[edges], tree.second[edges], tree.weights[edges] = i, j, lightest.weights[own]
            edges += 1
    # A parent is lower than its child, so it has its new name first.
    count = 0
    for own in range(len(sizes)):
        if parents[own] == own:
            names[own], sizes[count] = count, sizes[own]
            count += 1
        else:
            names[own] = names[parents[own]]
            sizes[names[own]] += sizes[own]
    for i in range(len(components)):
        components[i] = names[components[i]]
    return count
