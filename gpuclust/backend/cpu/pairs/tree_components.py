"""DBSCAN's graph on a tree: uniting the core rows.

A node whose core rows are all known to be in one set has one of them as its representative. A packet skips such a
node once it is in that set, so the work in dense regions does not grow with the number of pairs. A node that is no
wider than the radius has a representative from the start: it is the dense cell of grid methods (Gunawan, 2013;
Prokopenko et al., 2023, for trees).
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.cpu.kd_tree import CHILD, START, STOP, Tree
from gpuclust.backend.cpu.pairs.tree_walk import (
    Walk,
    begin,
    inner,
    map_packets,
    pop,
    push_children,
    scan_exactly,
    set_radius,
    touching,
)
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.host.jit import kernel
from gpuclust.host.reduced_distance import inlined
from gpuclust.host.simd import lowest_bit
from gpuclust.host.union_find import find, lowest_rows, unite

DIVIDED, NO_CORE = -1, -2  # in place of a representative


class _Sets(NamedTuple):
    limit: float
    core: np.ndarray  # by position
    parents: np.ndarray  # by position
    core_masks: np.ndarray  # by node, for leaves
    representatives: np.ndarray  # by node. What one says stays true, so threads may read and write them freely.


def core_roots(tree: Tree, limit: float, core: np.ndarray, progress: Progress) -> np.ndarray:
    """By position, the root of each core row, and -1 for the rest."""
    count = len(tree.nodes)
    sets = _Sets(limit, core, np.arange(len(core)), np.zeros(count, np.int64), np.full(count, DIVIDED))
    map_packets(lambda leaves, walk: _unite_within(tree, leaves, sets, walk), tree)
    _unite_dense_nodes(tree, sets)
    map_packets(lambda leaves, walk: _unite_across(tree, leaves, sets, walk), tree, progress)
    return lowest_rows(sets.parents, core, tree.order)


@kernel(allocates=False)
def _unite_within(tree: Tree, leaves: np.ndarray, sets: _Sets, walk: Walk) -> None:
    """Find the sets within each leaf, by flooding masks."""
    for leaf in leaves:
        start, left = tree.nodes[leaf, START], 0
        for b in range(tree.nodes[leaf, STOP] - start):
            left |= int(sets.core[start + b]) << b
        sets.core_masks[leaf], sets.representatives[leaf] = left, NO_CORE
        dense = tree.spans[leaf] <= inner(tree, sets.limit)
        while left:
            root, frontier = start + lowest_bit(left), left & -left
            sets.representatives[leaf] = root if sets.representatives[leaf] == NO_CORE else DIVIDED
            left ^= frontier
            while frontier:
                position = start + lowest_bit(frontier)
                sets.parents[position] = root
                reached = (
                    left if dense or not left else left & scan_exactly(tree, leaf, tree, position, sets.limit, walk)
                )
                frontier, left = frontier & frontier - 1 | reached, left ^ reached


@inlined
def _shared_representative(sets: _Sets, child: int) -> int:
    """The representative of the parent of `child` and `child + 1`, from theirs."""
    a, b = sets.representatives[child], sets.representatives[child + 1]
    if min(a, b) == NO_CORE:
        return max(a, b)
    return a if min(a, b) >= 0 and find(sets.parents, a) == find(sets.parents, b) else DIVIDED


@kernel(allocates=False)
def _unite_dense_nodes(tree: Tree, sets: _Sets) -> None:
    for node in range(len(tree.nodes) - 1, -1, -1):
        child = tree.nodes[node, CHILD]
        if child:
            a, b = sets.representatives[child], sets.representatives[child + 1]
            if tree.spans[node] <= inner(tree, sets.limit) and min(a, b) >= 0:
                unite(sets.parents, a, b)
            sets.representatives[node] = _shared_representative(sets, child)


@inlined
def _settle_leaf(tree: Tree, leaf: int, sets: _Sets) -> None:
    """Give a leaf a representative, if its core rows have come to be in one set."""
    start, left = tree.nodes[leaf, START], sets.core_masks[leaf]
    root = find(sets.parents, start + lowest_bit(left))
    while left and find(sets.parents, start + lowest_bit(left)) == root:
        left &= left - 1
    if not left:
        sets.representatives[leaf] = root


@kernel(allocates=False)
def _unite_across(tree: Tree, leaves: np.ndarray, sets: _Sets, walk: Walk) -> None:
    """Unite each leaf's core rows with those of the leaves before it, whose sets are the more complete."""
    parents, representatives = sets.parents, sets.representatives
    set_radius(tree, sets.limit, walk)
    for leaf in leaves:
        first = tree.nodes[leaf, START]
        top = begin(walk, sets.core_masks[leaf])
        while top:
            top, node, live = pop(walk, top)
            start, child = tree.nodes[node, START], tree.nodes[node, CHILD]
            ours, theirs = representatives[leaf], representatives[node]
            if start >= first or theirs == NO_CORE:
                continue
            if theirs == DIVIDED and child:
                theirs = _shared_representative(sets, child)
                if theirs >= 0:
                    representatives[node] = theirs
            if min(ours, theirs) >= 0 and find(parents, ours) == find(parents, theirs):
                continue
            live = touching(tree, node, tree, first, live, walk)
            if live and child:
                top = push_children(tree, node, tree, leaf, live, walk, top)
            elif live:
                while live:
                    position = first + lowest_bit(live)
                    live &= live - 1
                    if ours < 0 <= theirs and find(parents, position) == find(parents, theirs):
                        continue
                    hits = scan_exactly(tree, node, tree, position, sets.limit, walk) & sets.core_masks[node]
                    if hits and min(ours, theirs) >= 0:
                        live = 0
                    while hits:
                        unite(parents, position, start + lowest_bit(hits))
                        hits = hits & hits - 1 if theirs < 0 else 0
                if ours < 0:
                    _settle_leaf(tree, leaf, sets)
                if theirs < 0:
                    _settle_leaf(tree, node, sets)
