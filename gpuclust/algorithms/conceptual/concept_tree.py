"""COBWEB's tree of concepts.

A concept of n rows has a worth: the number of its rows' attributes that one expects to guess right, knowing it.

    worth = sum over nominal values of count^2 / n  +  n * sum over numeric attributes of 1 / sqrt(1 + var / acuity^2)

The category utility of dividing n rows among K concepts is (their total worth - the worth of the whole) / (n K).
A row is itself a concept, held in the node ROW, so every question is about the worth of two concepts joined.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.algorithms.incremental import with_room
from gpuclust.config import require_memory
from gpuclust.host.jit import REORDER, kernel

# Nodes with a fixed use. Nothing links to node 0, so it also ends a list of children.
NONE, ROW, TRIAL, ROOT = range(4)
# The entries of `state`: nodes ever used, the head of the list of freed ones, then how often each operator ran.
USED, FREED, INSERT, CREATE, MERGE, SPLIT = range(6)
# Worths closer than this fraction of the rows at hand are tied, so that rounding decides nothing.
TIE = 1e-11
# A walk returns to Python when it has read about this many values.
WORK_PER_CALL = 1 << 27
# Free nodes before each row. A row takes one for each merge and two at its leaf; it merges no more once two are left.
SPARE = 128


class ConceptTree(NamedTuple):
    state: np.ndarray
    inverse_squares: np.ndarray  # (numeric attributes,) 1 / acuity^2
    first_child: np.ndarray  # (nodes,)
    next_sibling: np.ndarray  # (nodes,)
    counts: np.ndarray  # (nodes,) float64
    worths: np.ndarray  # (nodes,)
    tallies: np.ndarray  # (nodes, nominal values) int32
    means: np.ndarray  # (nodes, numeric attributes)
    scatter: np.ndarray  # (nodes, numeric attributes) the sum of squared deviations from the mean


def empty_tree(numeric: int) -> ConceptTree:
    size = ROOT + 1
    columns = np.zeros(size, np.int64), np.zeros(size, np.int64), np.zeros(size), np.zeros(size)
    statistics = np.zeros((size, 0), np.int32), np.zeros((size, numeric)), np.zeros((size, numeric))
    return ConceptTree(np.array([size, NONE, 0, 0, 0, 0]), np.zeros(numeric), *columns, *statistics)


def resized(tree: ConceptTree, nodes: int, values: int) -> ConceptTree:
    """A copy with room for this many nodes and nominal values."""
    used, node_bytes = tree.state[USED], 32 + 4 * values + 16 * tree.means.shape[1]
    job = f"Growing a tree of {used:,} concepts over {values:,} nominal values and {tree.means.shape[1]} numbers"
    require_memory((nodes + used) * node_bytes, job, "raise cutoff, leave out columns of ids, or fit on a sample")
    parts = [with_room(part, used, nodes, *[values] * (part is tree.tallies)) for part in tree[2:]]
    return ConceptTree(tree.state.copy(), tree.inverse_squares, *parts)


def reopened(tree: ConceptTree, values: int, acuities: np.ndarray) -> ConceptTree:
    """A copy that may be changed, with this many nominal values, and its worths under these acuities."""
    tree = resized(tree, tree.state[USED] + 2 * SPARE, values)
    # An attribute that has not varied yet has no acuity, and no scatter to scale either.
    tree = tree._replace(inverse_squares=1 / np.maximum(np.square(acuities), np.finfo(np.float64).tiny))
    _appraise(tree)
    return tree


def nodes_of(tree: ConceptTree, nodes: slice | list[int]) -> ConceptTree:
    """Some nodes, with their links as they were: a view for a slice, a copy for a list."""
    return ConceptTree(*tree[:2], *(part[nodes] for part in tree[2:]))


def insert(tree: ConceptTree, codes: np.ndarray, numbers: np.ndarray, cutoff: float) -> ConceptTree:
    """Sort rows into the tree, which is returned, as it may have had to grow. Rows are as `classify` takes them."""
    done = 0
    while done < len(codes):
        if tree.state[USED] + SPARE > len(tree.counts):
            tree = resized(tree, len(tree.counts) * 3 // 2 + SPARE, tree.tallies.shape[1])
        done = _insert(tree, codes, numbers, done, float(cutoff))
    return tree


def children(tree: ConceptTree, node: int) -> list[int]:
    found = [int(tree.first_child[node])]
    while found[-1] != NONE:
        found.append(int(tree.next_sibling[found[-1]]))
    return found[:-1]


@kernel(allocates=False)
def classify(tree: ConceptTree, row: ConceptTree, codes: np.ndarray, numbers: np.ndarray, out: np.ndarray) -> None:
    """Walk each row down its best hosts to a leaf. The tree is only read.

    `codes` are columns of the tallies, or -1 for a value that is missing or new. `row` is scratch shaped like a node.
    """
    for i in range(len(codes)):
        _hold(row, codes[i], numbers[i])
        node = np.int64(ROOT)
        while tree.first_child[node] != NONE:
            node = _best_host(tree, row, node, np.int64(NONE))[0]
        out[i] = node


@kernel(allocates=False, fastmath=REORDER)
def joint_worth(tree: ConceptTree, a: int, other: ConceptTree, b: int) -> float:
    """The worth of the rows of node a together with those of node b of `other`."""
    count = tree.counts[a] + other.counts[b]
    squares, sharpness = 0.0, 0.0
    tallies, more = tree.tallies[a], other.tallies[b]
    for v in range(len(tallies)):
        both = np.float64(np.int32(tallies[v] + more[v]))
        squares += both * both
    weight = tree.counts[a] * other.counts[b] / count
    for u in range(len(tree.inverse_squares)):
        gap = tree.means[a, u] - other.means[b, u]
        scatter = tree.scatter[a, u] + other.scatter[b, u] + weight * gap * gap
        sharpness += np.sqrt(count / (count + scatter * tree.inverse_squares[u]))
    return squares / count + count * sharpness


@kernel(allocates=False)
def absorb(tree: ConceptTree, a: int, b: int) -> None:
    """Add the rows of node b to node a."""
    tree.worths[a] = joint_worth(tree, a, tree, b)
    fraction = tree.counts[b] / (tree.counts[a] + tree.counts[b])
    tallies, more = tree.tallies[a], tree.tallies[b]
    for v in range(len(tallies)):
        tallies[v] += more[v]
    for u in range(tree.means.shape[1]):
        gap = tree.means[b, u] - tree.means[a, u]
        tree.scatter[a, u] += tree.scatter[b, u] + tree.counts[a] * fraction * gap * gap
        tree.means[a, u] += fraction * gap
    tree.counts[a] += tree.counts[b]


@kernel(allocates=False)
def cheapest_partner(tree: ConceptTree, a: int) -> tuple[int, float]:
    """The node with rows that loses the least worth by joining node a, and that loss."""
    best, least = a, np.inf
    for b in range(len(tree.counts)):
        if b != a and tree.counts[b]:
            loss = tree.worths[a] + tree.worths[b] - joint_worth(tree, a, tree, b)
            if loss < least:
                best, least = b, loss
    return best, least


@kernel(allocates=False)
def _appraise(tree: ConceptTree) -> None:
    for node in range(ROOT, tree.state[USED]):
        if tree.counts[node]:
            tree.worths[node] = joint_worth(tree, node, tree, np.int64(NONE))


@kernel(allocates=False)
def _copy(tree: ConceptTree, node: int, source: int) -> None:
    """Give a node the statistics of another."""
    tree.counts[node], tree.worths[node] = tree.counts[source], tree.worths[source]
    for v in range(tree.tallies.shape[1]):
        tree.tallies[node, v] = tree.tallies[source, v]
    for u in range(tree.means.shape[1]):
        tree.means[node, u], tree.scatter[node, u] = tree.means[source, u], tree.scatter[source, u]


@kernel(allocates=False)
def _hold(tree: ConceptTree, codes: np.ndarray, numbers: np.ndarray) -> None:
    """Make the node ROW the concept of one row."""
    tree.counts[ROW], tree.worths[ROW] = 1, len(numbers)
    for v in range(tree.tallies.shape[1]):
        tree.tallies[ROW, v] = 0
    for code in codes:
        if code >= 0:
            tree.tallies[ROW, code] = 1
            tree.worths[ROW] += 1
    for u in range(len(numbers)):
        tree.means[ROW, u] = numbers[u]


@kernel(allocates=False)
def _best_host(tree: ConceptTree, row: ConceptTree, node: int, but: int) -> tuple[int, float, float, int]:
    """The child other than `but` whose worth the row raises most, and that gain; all children's worth and number.

    Ties go to the larger child, then to the earlier.
    """
    best, gain, total, number = NONE, -np.inf, 0.0, 0
    child, tie = tree.first_child[node], TIE * tree.counts[node]
    while child != NONE:
        total, number = total + tree.worths[child], number + 1
        if child != but:
            found = joint_worth(tree, child, row, np.int64(ROW)) - tree.worths[child]
            if found > gain + tie or (found >= gain - tie and tree.counts[child] > tree.counts[best]):
                best, gain = child, found
        child = tree.next_sibling[child]
    return best, gain, total, number


@kernel(allocates=False)
def _append(tree: ConceptTree, parent: int, first: int) -> None:
    """Put a list of siblings after the parent's children."""
    last = tree.first_child[parent]
    if last == NONE:
        tree.first_child[parent] = first
        return
    while tree.next_sibling[last] != NONE:
        last = tree.next_sibling[last]
    tree.next_sibling[last] = first


@kernel(allocates=False)
def _detach(tree: ConceptTree, parent: int, child: int) -> None:
    before = tree.first_child[parent]
    if before == child:
        tree.first_child[parent] = tree.next_sibling[child]
    else:
        while tree.next_sibling[before] != child:
            before = tree.next_sibling[before]
        tree.next_sibling[before] = tree.next_sibling[child]
    tree.next_sibling[child] = NONE


@kernel(allocates=False)
def _new_child(tree: ConceptTree, parent: int, source: int) -> int:
    node = tree.state[FREED]
    if node != NONE:
        tree.state[FREED] = tree.next_sibling[node]
    else:
        node = tree.state[USED]
        tree.state[USED] += 1
    tree.first_child[node] = tree.next_sibling[node] = NONE
    _copy(tree, node, source)
    _append(tree, parent, node)
    return node


@kernel(allocates=False)
def _choose(tree: ConceptTree, node: int) -> tuple[int, int, int, int]:
    """The operator of highest category utility, the two best hosts, and the number of children.

    Ties go to the first of insert, create, merge and split. After a merge, TRIAL holds the two hosts joined.
    """
    row, none, trial = np.int64(ROW), np.int64(NONE), np.int64(TRIAL)
    best, gain, total, number = _best_host(tree, tree, node, none)
    second, second_gain = _best_host(tree, tree, node, best)[:2]
    surplus, tie = total - joint_worth(tree, node, tree, row), TIE * tree.counts[node]
    create, merge, split = (surplus + tree.worths[row]) / (number + 1), -np.inf, -np.inf
    if number > 2 and tree.state[USED] + 2 < len(tree.counts):
        _copy(tree, trial, best)
        absorb(tree, trial, second)
        merge = (surplus - tree.worths[best] - tree.worths[second] + joint_worth(tree, trial, tree, row)) / (number - 1)
    if tree.first_child[best] != NONE:
        _, inner_gain, inner_total, inner_number = _best_host(tree, tree, best, none)
        split = (surplus - tree.worths[best] + inner_total + max(inner_gain, second_gain)) / (number - 1 + inner_number)
    operator, utility = INSERT, (surplus + gain) / number
    for other, value in enumerate((create, merge, split)):
        if value > utility + tie:
            operator, utility = CREATE + other, value
    return operator, best, second, number


@kernel(allocates=False)
def _insert(tree: ConceptTree, codes: np.ndarray, numbers: np.ndarray, start: int, cutoff: float) -> int:
    """Insert rows from `start` on, until the free nodes or WORK_PER_CALL run out. Returns the first that is not in."""
    row, attributes = np.int64(ROW), codes.shape[1] + numbers.shape[1]
    budget = WORK_PER_CALL // (tree.tallies.shape[1] + 8 * numbers.shape[1] + 32)
    for i in range(start, len(codes)):
        if budget < 0 or tree.state[USED] + SPARE > len(tree.counts):
            return i
        _hold(tree, codes[i], numbers[i])
        node = np.int64(ROOT)
        while tree.first_child[node] != NONE:
            operator, best, second, number = _choose(tree, node)
            tree.state[operator] += 1
            budget -= 3 * number
            if operator == SPLIT:
                _detach(tree, node, best)
                _append(tree, node, tree.first_child[best])
                tree.counts[best], tree.next_sibling[best], tree.state[FREED] = 0, tree.state[FREED], best
                continue
            absorb(tree, node, row)
            if operator == INSERT:
                node = best
            elif operator == CREATE:
                node = _new_child(tree, node, np.int64(NONE))
            else:
                _detach(tree, node, best)
                _detach(tree, node, second)
                node = _new_child(tree, node, np.int64(TRIAL))
                _append(tree, node, best)
                _append(tree, node, second)
        # A leaf forks into its former self and the row, unless that has a utility within the cutoff, as for a copy.
        apart = tree.worths[node] + tree.worths[row] - joint_worth(tree, node, tree, row)
        if tree.counts[node] and apart / (2 * attributes) > (cutoff + TIE) * (tree.counts[node] + 1):
            _new_child(tree, node, node)
            _new_child(tree, node, row)
        absorb(tree, node, row)
    return len(codes)
