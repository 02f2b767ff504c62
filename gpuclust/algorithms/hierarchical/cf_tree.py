"""BIRCH's tree of clustering features.

A feature is kept as a count, a mean and the squared deviations from that mean, as in BETULA (Lang and Schubert,
2020). The paper's sums of squares say the same, but cancel when the rows lie far from the origin.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.algorithms.incremental import with_room
from gpuclust.config import require_memory
from gpuclust.host.jit import kernel
from gpuclust.host.rows import squared_distance

ROOT, NODES, ENTRIES, HEIGHT = range(4)
NONE = -1
# Below this many features a plain loop beats the vectorised one.
SHORT = 8


class CFTree(NamedTuple):
    """Nodes list entries. An entry sums up its child or, in a leaf, is a subcluster. Node 0 is the first leaf."""

    state: np.ndarray  # ROOT, the NODES and ENTRIES in use, and the HEIGHT in nodes
    slots: np.ndarray  # (nodes, branching_factor + 1) entry numbers
    filled: np.ndarray  # (nodes,) slots in use
    next_leaf: np.ndarray  # (nodes,)
    child: np.ndarray  # (entries,) NONE in a leaf
    counts: np.ndarray  # (entries,) float64
    scatter: np.ndarray  # (entries,) the sum of squared distances to the mean; kept for subclusters only
    means: np.ndarray  # (entries, d)


def empty_tree(n_features: int, branching_factor: int) -> CFTree:
    nodes = np.zeros((1, branching_factor + 1), np.int64), np.zeros(1, np.int64), np.full(1, NONE)
    return CFTree(
        np.array([0, 1, 0, 1]), *nodes, np.zeros(0, np.int64), np.zeros(0), np.zeros(0), np.zeros((0, n_features))
    )


def resized(tree: CFTree, nodes: int, entries: int) -> CFTree:
    """A copy with room for this many nodes and entries, which is at least those in use."""
    needed = 8 * (nodes * (tree.slots.shape[1] + 2) + entries * (tree.means.shape[1] + 3))
    job = f"Growing a CF tree of {tree.state[ENTRIES]:,} entries"
    require_memory(needed + tree.means.nbytes, job, "raise threshold, so that there are fewer subclusters")
    return CFTree(
        tree.state.copy(),
        *(with_room(part, tree.state[NODES], nodes) for part in tree[1:4]),
        *(with_room(part, tree.state[ENTRIES], entries) for part in tree[4:]),
    )


def trimmed(tree: CFTree) -> CFTree:
    """Views of the parts in use. With no room to spare, the next `insert` works on a copy."""
    nodes, entries = tree.state[NODES], tree.state[ENTRIES]
    return CFTree(tree.state, *(part[:nodes] for part in tree[1:4]), *(part[:entries] for part in tree[4:]))


def insert(tree: CFTree, rows: np.ndarray, threshold: float) -> CFTree:
    """Insert contiguous float64 rows in order. Returns the tree, which is another if it had to grow."""
    done = 0
    while done < len(rows):
        nodes, entries, spare = tree.state[NODES], tree.state[ENTRIES], tree.state[HEIGHT] + 2
        if nodes + spare > len(tree.filled) or entries + spare > len(tree.child):
            tree = resized(tree, nodes * 3 // 2 + spare + 16, entries * 3 // 2 + spare + 256)
        path = np.empty((tree.state[HEIGHT], 2), np.int64)
        done = _insert(tree, rows, done, float(threshold) ** 2, path)
    return tree


def subclusters(tree: CFTree) -> np.ndarray:
    """The entries of the leaves, from left to right."""
    leaves, following = [0], tree.next_leaf.tolist()
    while following[leaves[-1]] != NONE:
        leaves.append(following[leaves[-1]])
    return tree.slots[leaves][np.arange(tree.slots.shape[1]) < tree.filled[leaves][:, None]]


@kernel(allocates=False)
def _insert(tree: CFTree, rows: np.ndarray, start: int, limit: float, path: np.ndarray) -> int:
    """Insert rows until the tree grows taller or may lack room. Returns the first row that is not in."""
    state, height = tree.state, len(path)
    for i in range(start, len(rows)):
        if (
            state[HEIGHT] > height
            or min(len(tree.filled) - state[NODES], len(tree.child) - state[ENTRIES]) < height + 2
        ):
            return i
        row, node, entry, squared = rows[i], state[ROOT], NONE, 0.0
        for depth in range(height):
            entry, squared = _closest(tree.means, tree.slots[node, : tree.filled[node]], row)
            path[depth, 0], path[depth, 1] = node, entry
            if depth < height - 1:
                _absorb(tree, entry, row, 1.0)
                node = tree.child[entry]
        if entry != NONE:
            count = tree.counts[entry]
            scatter = tree.scatter[entry] + squared * count / (count + 1)
            if scatter <= limit * (count + 1):
                tree.scatter[entry] = scatter
                _absorb(tree, entry, row, 1.0)
                continue
        _absorb(tree, _new_entry(tree, node), row, 1.0)
        for depth in range(height - 1, -1, -1):
            node = path[depth, 0]
            if tree.filled[node] < tree.slots.shape[1]:
                break
            sibling = _split(tree, node, depth == height - 1)
            if depth:
                parent, entry = path[depth - 1, 0], path[depth - 1, 1]
            else:
                parent = state[ROOT] = state[NODES]
                state[NODES] += 1
                state[HEIGHT] += 1
                entry = _new_entry(tree, parent)
            _summarise(tree, entry, node)
            _summarise(tree, _new_entry(tree, parent), sibling)
    return len(rows)


@kernel(allocates=False)
def _closest(means: np.ndarray, entries: np.ndarray, row: np.ndarray) -> tuple[int, float]:
    best, least = NONE, np.inf
    for entry in entries:
        if len(row) == 2:
            squared = (means[entry, 0] - row[0]) ** 2 + (means[entry, 1] - row[1]) ** 2
        elif len(row) < SHORT:
            squared = 0.0
            for u in range(len(row)):
                squared += (means[entry, u] - row[u]) ** 2
        else:
            squared = squared_distance(row, means[entry])
        if squared < least:
            best, least = entry, squared
    return best, least


@kernel(allocates=False)
def _absorb(tree: CFTree, entry: int, mean: np.ndarray, count: float) -> None:
    """Add `count` rows with this mean to an entry. An empty entry must have a mean of zero."""
    tree.counts[entry] += count
    fraction, target = count / tree.counts[entry], tree.means[entry]
    for u in range(len(target)):
        target[u] += (mean[u] - target[u]) * fraction


@kernel(allocates=False)
def _new_entry(tree: CFTree, node: int) -> int:
    entry = tree.state[ENTRIES]
    tree.state[ENTRIES] += 1
    tree.child[entry] = NONE
    tree.slots[node, tree.filled[node]] = entry
    tree.filled[node] += 1
    return entry


@kernel(allocates=False)
def _summarise(tree: CFTree, entry: int, node: int) -> None:
    tree.child[entry], tree.counts[entry] = node, 0
    for u in range(tree.means.shape[1]):
        tree.means[entry, u] = 0
    for part in tree.slots[node, : tree.filled[node]]:
        _absorb(tree, entry, tree.means[part], tree.counts[part])


@kernel(allocates=False)
def _split(tree: CFTree, node: int, is_leaf: bool) -> int:
    """Share a full node's entries between its farthest two. Returns the new node, which has the second of them."""
    entries, means = tree.slots[node], tree.means
    first, second, widest = entries[0], entries[1], -1.0
    for a in range(len(entries)):
        for b in range(a + 1, len(entries)):
            squared = squared_distance(means[entries[a]], means[entries[b]])
            if squared > widest:
                first, second, widest = entries[a], entries[b], squared
    sibling = tree.state[NODES]
    tree.state[NODES] += 1
    tree.filled[node] = 0
    for entry in entries:
        closer = squared_distance(means[entry], means[first]) < squared_distance(means[entry], means[second])
        side = node if closer or entry == first else sibling
        tree.slots[side, tree.filled[side]] = entry
        tree.filled[side] += 1
    if is_leaf:
        tree.next_leaf[sibling], tree.next_leaf[node] = tree.next_leaf[node], sibling
    return sibling
