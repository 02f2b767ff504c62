"""Walking a tree with a packet of queries: a leaf of the queries' own tree, whose members are bits of a mask.

A search pops a node with the mask of the queries that are still to see it. `touching` keeps those within reach of
its box. They go on to its children, or in a leaf each has `scan` list its hits, whose reduced distances `exact` gives.

Distances to boxes and to rows come from the same operations in the same order, and rounding is monotonic, so a
box's bounds hold as computed. Under haversine they are chords, within `inner` and `outer` of the reduced distance.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.cpu.kd_tree import AXIS, CHILD, LEAF, MAX_DEPTH, START, STOP, Tree
from gpuclust.backend.pairs_protocol import Progress, quiet
from gpuclust.config import thread_count
from gpuclust.host.reduced_distance import add_gap, haversine, inlined
from gpuclust.host.simd import lanes_at_most, load, lowest_bit, maximum, splat, store
from gpuclust.host.threads import TASKS_PER_THREAD, map_blocks

# A chord c that errs by e < 1e-14 has a square that errs by about 2 c e <= 1e-7 c^2 + 1e7 e^2.
CHORD_FRACTION, CHORD_FLOOR = 1e-7, 2e-21
# A task has at most this many packets divided by n_features, so that Ctrl-C is prompt.
MAX_RUN = 1024


class Walk(NamedTuple):
    """One thread's scratch memory."""

    stack: np.ndarray  # pairs of a node and the queries that are still to see it
    outer: np.ndarray  # for each query, the reduced distance beyond which it does not look
    inner: np.ndarray  # for each query, the reduced distance within which `enclosed` takes a box whole
    reduced: np.ndarray  # of the last `scan`, for each row of the leaf


def new_walk() -> Walk:
    return Walk(np.empty(2 * MAX_DEPTH + 4, np.int64), np.zeros(LEAF), np.zeros(LEAF), np.zeros(LEAF))


def map_packets(
    search: Callable[[np.ndarray, Walk], Any], queries: Tree, progress: Progress = quiet, costly: bool = False
) -> list[Any]:
    """search(leaves, walk) for runs of the leaves of `queries`, on all threads. `costly` walks may see every row."""
    leaves = queries.leaves

    def task(start: int, stop: int) -> Any:
        result = search(leaves[start:stop], new_walk())
        progress((stop - start) / len(leaves))
        return result

    run = min(len(leaves) // (TASKS_PER_THREAD * thread_count()), MAX_RUN // len(queries.coordinates))
    return map_blocks(task, len(leaves), min(max(run, 4), 16) if costly else max(run, 16))


@inlined
def outer(tree: Tree, limit: float) -> float:
    """No pair within `limit` has coordinates further apart than this."""
    return limit * (1 + CHORD_FRACTION) + CHORD_FLOOR if len(tree.angles) else limit


@inlined
def inner(tree: Tree, limit: float) -> float:
    """Any pair whose coordinates are no further apart than this is within `limit`."""
    return limit * (1 - CHORD_FRACTION) - CHORD_FLOOR if len(tree.angles) else limit


@inlined
def exact(tree: Tree, position: int, queries: Tree, query: int, scanned: float) -> float:
    """The reduced distance of a pair, given what `scan` made of it."""
    return haversine(queries.angles[query], tree.angles[position]) if len(tree.angles) else scanned


@inlined
def packet(queries: Tree, leaf: int) -> tuple[int, int]:
    """The first position of a leaf, and the mask of all its members."""
    first = queries.nodes[leaf, START]
    return first, (1 << (queries.nodes[leaf, STOP] - first)) - 1


@inlined
def set_radius(tree: Tree, limit: float, walk: Walk) -> None:
    """Give all queries the same limit."""
    for q in range(LEAF):
        walk.outer[q], walk.inner[q] = outer(tree, limit), inner(tree, limit)


@inlined
def begin(walk: Walk, live: int) -> int:
    walk.stack[0], walk.stack[1] = 0, live
    return 2 if live else 0


@inlined
def pop(walk: Walk, top: int) -> tuple[int, int, int]:
    """The new top of the stack, and the node and the mask that were there."""
    return top - 2, walk.stack[top - 2], walk.stack[top - 1]


@inlined
def push_children(tree: Tree, node: int, queries: Tree, leaf: int, live: int, walk: Walk, top: int) -> int:
    """Stack both children so that the one on the packet's side, or else the one with the lowest row, is next."""
    child, axis = tree.nodes[node, CHILD], tree.nodes[node, AXIS]
    if axis < 0:
        side = np.int64(tree.lowest[child + 1] < tree.lowest[child])
    else:
        middle = queries.boxes[leaf, 0, axis] + queries.boxes[leaf, 1, axis]
        side = np.int64(middle > tree.boxes[child, 1, axis] + tree.boxes[child + 1, 0, axis])
    walk.stack[top], walk.stack[top + 1] = child + 1 - side, live
    walk.stack[top + 2], walk.stack[top + 3] = child + side, live
    return top + 4


@inlined
def _against_box(
    p: float, farthest: bool, box: np.ndarray, coordinates: np.ndarray, first: int, live: int, limits: np.ndarray
) -> int:
    (d, stride), zero, found, v = coordinates.shape, splat(0.0), 0, 0
    while live >> v:
        if live >> v & 255:
            a = b = zero
            for u in range(d):
                low, high = splat(box[0, u]), splat(box[1, u])
                x, y = load(coordinates, u * stride + first + v), load(coordinates, u * stride + first + v + 4)
                if farthest:
                    x, y = maximum(x - low, high - x), maximum(y - low, high - y)
                else:
                    x, y = maximum(maximum(low - x, x - high), zero), maximum(maximum(low - y, y - high), zero)
                a, b = add_gap(p, a, x), add_gap(p, b, y)
            found |= (lanes_at_most(a, load(limits, v)) | lanes_at_most(b, load(limits, v + 4)) << 4) << v
        v += 8
    return found & live


@inlined
def touching(tree: Tree, node: int, queries: Tree, first: int, live: int, walk: Walk) -> int:
    """The live queries that have some of the node's box within their `walk.outer`."""
    # With a constant power, the branches of `add_gap` leave the loop.
    if tree.p == 2:
        return _against_box(2.0, np.bool_(False), tree.boxes[node], queries.coordinates, first, live, walk.outer)
    return _against_box(tree.p, np.bool_(False), tree.boxes[node], queries.coordinates, first, live, walk.outer)


@inlined
def enclosed(tree: Tree, node: int, queries: Tree, first: int, live: int, walk: Walk) -> int:
    """Live queries that have all of the node's box within the radius of `set_radius`. Wide boxes are not tried."""
    if not tree.spans[node] <= 3 * walk.inner[0]:
        return 0
    return _against_box(tree.p, np.bool_(True), tree.boxes[node], queries.coordinates, first, live, walk.inner)


@inlined
def _scan(p: float, tree: Tree, leaf: int, queries: Tree, query: int, limit: float, reduced: np.ndarray) -> int:
    coordinates, start = tree.coordinates, tree.nodes[leaf, START]
    (d, stride), count, limits, hits = coordinates.shape, tree.nodes[leaf, STOP] - start, splat(limit), 0
    for v in range(0, count, 8):
        a = b = splat(0.0)
        for u in range(d):
            x, place = splat(queries.coordinates[u, np.uint64(query)]), u * stride + start + v
            a, b = add_gap(p, a, load(coordinates, place) - x), add_gap(p, b, load(coordinates, place + 4) - x)
        store(reduced, v, a)
        store(reduced, v + 4, b)
        hits |= (lanes_at_most(a, limits) | lanes_at_most(b, limits) << 4) << v
    return hits & (1 << count) - 1


@inlined
def scan(tree: Tree, leaf: int, queries: Tree, query: int, limit: float, walk: Walk) -> int:
    """Fill `walk.reduced` from the query at position `query`. Returns the mask of the leaf's rows within `limit`."""
    if tree.p == 2:
        return _scan(2.0, tree, leaf, queries, query, limit, walk.reduced)
    return _scan(tree.p, tree, leaf, queries, query, limit, walk.reduced)


@inlined
def scan_exactly(tree: Tree, leaf: int, queries: Tree, query: int, limit: float, walk: Walk) -> int:
    """The mask of the leaf's rows whose exact reduced distance is within `limit`."""
    hits = scan(tree, leaf, queries, query, outer(tree, limit), walk)
    if len(tree.angles):
        candidates, sure = hits, splat(inner(tree, limit))
        for v in range(0, LEAF, 4):
            candidates &= ~(lanes_at_most(load(walk.reduced, v), sure) << v)
        while candidates:
            b = lowest_bit(candidates)
            candidates &= candidates - 1
            if exact(tree, tree.nodes[leaf, START] + b, queries, query, 0.0) > limit:
                hits ^= 1 << b
    return hits
