"""A k-d tree with tight boxes, over a copy of the rows that lies dimension by dimension in the tree's order.

A row's place in that order is its position. Every node is a range of positions, and comes before its children.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.cpu.rows import CpuRows
from gpuclust.backend.metric import Metric
from gpuclust.host.jit import REORDER, kernel
from gpuclust.host.reduced_distance import add_gap, inlined, on_sphere
from gpuclust.host.simd import lane, lane_max, lane_min, load, maximum, minimum, splat
from gpuclust.host.threads import map_blocks

LEAF = 32
# The columns of `nodes`. CHILD is the first of two adjacent children, or 0 in a leaf. AXIS is the dimension
# that parts them, or -1 if the node was merely halved.
START, STOP, CHILD, AXIS, DEPTH = range(5)
# Cutting a box in the middle keeps cells compact and clusters apart. Cutting at the mean fills the leaves of small
# nodes, and copes with heavy tails in deep ones. Halving bounds the depth whatever the data.
SMALL_NODE, MEAN_DEPTH, HALVING_DEPTH = 256, 32, 96
MAX_DEPTH = HALVING_DEPTH + 64
# A subtree of this many rows is built by one thread, within its cache.
SUBTREE = 1 << 14


class Tree(NamedTuple):
    coordinates: np.ndarray  # (d, n and padding) float64, by position; unit vectors under haversine
    order: np.ndarray  # (n,) int64: the row at each position
    nodes: np.ndarray  # (nodes, 5) int64
    boxes: np.ndarray  # (nodes, 2, d): the least and the greatest coordinates
    spans: np.ndarray  # (nodes,): the reduced distance across each box
    lowest: np.ndarray  # (nodes,): the lowest row in each
    leaves: np.ndarray  # the nodes that are leaves, by position
    angles: np.ndarray  # (n, 2) latitudes and longitudes by position under haversine, else empty
    p: float


def tree_bytes(n: int, n_features: int) -> int:
    """About the most that `build_tree` holds at once."""
    return n * (13 * n_features + 32)


def build_tree(points: CpuRows, metric: Metric, rows: np.ndarray | None = None) -> Tree:
    """The tree of the chosen `rows`. Its `order` counts within them. It is the same for any thread count."""
    n, spherical = points.shape[0] if rows is None else len(rows), metric.name == "haversine"
    d = 3 if spherical else points.shape[1]
    # Vectors may read past the last row. An odd number of cache lines spreads the dimensions over the cache.
    coordinates, order = np.empty((d, 8 * (n // 8 + 2 | 1))), np.arange(n)
    coordinates[:, n:] = 0

    def copy(start: int, stop: int) -> None:
        values = points.take(points.numbered(rows, start, stop))
        coordinates[:, start:stop] = (on_sphere(values) if spherical else values).T

    map_blocks(copy, n, max(2**16 // d, 1))
    nodes, boxes = _grow_tree(coordinates, order)
    leaves = np.flatnonzero(nodes[:, CHILD] == 0)
    leaves = leaves[np.argsort(nodes[leaves, START])]
    angles = points.take(order if rows is None else rows[order]) if spherical else np.empty((0, 2))
    spans = np.empty(len(nodes))
    _fill_spans(metric.p, boxes, spans)
    return Tree(coordinates, order, nodes, boxes, spans, least_by_node(nodes, order), leaves, angles, metric.p)


def least_by_node(nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The least in each node of the int64 `values`, which go by position."""
    least = np.empty(len(nodes), np.int64)
    _fold_least(nodes, values, least)
    return least


def _grow_tree(coordinates: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In rounds, each of which grows a subtree from every node that is too large for a leaf."""
    nodes, boxes = np.array([[0, len(order), 0, -1, 0]]), np.empty((1, 2, len(coordinates)))
    pending = np.zeros(1, np.int64)
    while len(pending):
        tops = nodes[pending]
        subtrees = map_blocks(lambda i, _, tops=tops: _grow_subtree(coordinates, order, tops[i]), len(tops), 1)  # type: ignore[misc]
        first_new = count = len(nodes)
        for top, (more, more_boxes) in zip(pending, subtrees, strict=True):
            more[:, CHILD] += (count - 1) * (more[:, CHILD] > 0)
            nodes[top], boxes[top] = more[0], more_boxes[0]
            count += len(more) - 1
        nodes = np.concatenate([nodes, *(more[1:] for more, _ in subtrees)])
        boxes = np.concatenate([boxes, *(more[1:] for _, more in subtrees)])
        new = nodes[first_new:]
        pending = first_new + np.flatnonzero((new[:, CHILD] == 0) & (new[:, STOP] - new[:, START] > LEAF))
    return nodes, boxes


def _grow_subtree(coordinates: np.ndarray, order: np.ndarray, top: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size = int(top[STOP] - top[START])
    largest = LEAF if size <= SUBTREE else max(size // 3, SUBTREE)
    nodes, boxes, spare = top[None], np.empty((1, 2, len(coordinates))), np.empty(size + 2, np.int64)
    done, used = 0, 1
    while done < used:
        room = used + 4 * size // largest + 2
        nodes, boxes = (np.concatenate([a, np.empty((room, *a.shape[1:]), a.dtype)]) for a in (nodes, boxes))
        done, used = _grow(coordinates, order, nodes, boxes, done, used, largest, spare)
    return nodes[:used], boxes[:used]


@kernel(allocates=False)
def _grow(
    coordinates: np.ndarray,
    order: np.ndarray,
    nodes: np.ndarray,
    boxes: np.ndarray,
    done: int,
    used: int,
    largest: int,
    spare: np.ndarray,
) -> tuple[int, int]:
    """Split the nodes from `done` on, until none is above `largest` or there is no room. Returns the new counts."""
    while done < used and used + 2 <= len(nodes):
        start, stop, depth = nodes[done, START], nodes[done, STOP], nodes[done, DEPTH]
        axis, widest = -1, 0.0
        # A node that a later round will split gets its box then.
        if not LEAF < stop - start <= largest:
            for u in range(len(coordinates)):
                low, high = _extremes(coordinates[u, start:stop])
                boxes[done, 0, u], boxes[done, 1, u] = low, high
                if high - low > widest and depth < HALVING_DEPTH:
                    axis, widest = u, high - low
        if stop - start > largest:
            middle = (start + stop) // 2
            if axis >= 0:
                line, low, high = coordinates[axis, start:stop], boxes[done, 0, axis], boxes[done, 1, axis]
                pivot = _mean(line) if stop - start <= SMALL_NODE or depth >= MEAN_DEPTH else (low + high) / 2
                middle = _partition(coordinates, order, start, line, pivot if low <= pivot < high else low, spare)
            nodes[done, CHILD], nodes[done, AXIS] = used, axis
            for side in range(2):
                nodes[used, START], nodes[used, STOP] = (middle, stop) if side else (start, middle)
                nodes[used, CHILD], nodes[used, AXIS], nodes[used, DEPTH] = 0, -1, depth + 1
                used += 1
        done += 1
    return done, used


@inlined
def _extremes(line: np.ndarray) -> tuple[float, float]:
    low = high = splat(line[0])
    if len(line) < 4:
        for value in line:
            low, high = minimum(low, splat(value)), maximum(high, splat(value))
    else:
        low = high = load(line, len(line) - 4)
        for i in range(0, len(line) - 4, 4):
            low, high = minimum(low, load(line, i)), maximum(high, load(line, i))
    return lane_min(low), lane_max(high)


@kernel(allocates=False, fastmath=REORDER)
def _mean(line: np.ndarray) -> float:
    total = 0.0
    for i in range(len(line)):
        total += line[i]
    return total / len(line)


@inlined
def _partition(
    coordinates: np.ndarray, order: np.ndarray, start: int, line: np.ndarray, pivot: float, spare: np.ndarray
) -> int:
    """Move the rows with line <= pivot first, and return where the rest begin. No branch depends on the data."""
    lower = 0
    for i in range(len(line)):
        lower += line[i] <= pivot
    left, right, misplaced = line[:lower], line[lower:], np.uint64(0)
    for i in range(len(left)):
        spare[misplaced] = start + i
        misplaced += np.uint64(left[i] > pivot)
    partners, found = spare[np.int64(misplaced) :], np.uint64(0)
    for i in range(len(right)):
        partners[found] = start + lower + i
        found += np.uint64(right[i] <= pivot)
    for u in range(len(coordinates)):
        values = coordinates[u]
        for swap in range(misplaced):
            a, b = np.uint64(spare[swap]), np.uint64(partners[swap])
            values[a], values[b] = values[b], values[a]
    for swap in range(misplaced):
        a, b = np.uint64(spare[swap]), np.uint64(partners[swap])
        order[a], order[b] = order[b], order[a]
    return start + lower


@kernel(allocates=False)
def _fill_spans(p: float, boxes: np.ndarray, spans: np.ndarray) -> None:
    for node in range(len(boxes)):
        total = splat(0.0)
        for u in range(boxes.shape[2]):
            total = add_gap(p, total, splat(boxes[node, 1, u] - boxes[node, 0, u]))
        spans[node] = lane(total, 0)


@kernel(allocates=False)
def _fold_least(nodes: np.ndarray, values: np.ndarray, least: np.ndarray) -> None:
    for node in range(len(nodes) - 1, -1, -1):
        child = nodes[node, CHILD]
        part = least[child : child + 2] if child else values[nodes[node, START] : nodes[node, STOP]]
        found = part[0]
        for i in range(len(part)):
            found = min(found, part[i])
        least[node] = found
