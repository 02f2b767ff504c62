"""The nearest of many centres in few dimensions, by a k-d tree of the centres."""

from collections.abc import Callable

import numpy as np

from gpuclust.backend.cpu.kd_tree import AXIS, CHILD, LEAF, MAX_DEPTH, START, STOP, Tree, build_tree
from gpuclust.backend.cpu.rows import CpuRows
from gpuclust.backend.metric import Metric
from gpuclust.backend.protocol import Assignment
from gpuclust.host.jit import kernel
from gpuclust.host.rows import Rows, read_row
from gpuclust.host.simd import lanes_at_most, load, lowest_bit, multiply_add, splat, store


def searcher(points: CpuRows, centres: np.ndarray, penalties: np.ndarray) -> Callable[[np.ndarray, Assignment], None]:
    """A function that, given row numbers, fills an Assignment as `nearest.direct` would."""
    tree, d = build_tree(CpuRows(centres), Metric()), centres.shape[1]
    placed = np.append(penalties[tree.order], np.zeros(4))

    def search(rows: np.ndarray, out: Assignment) -> None:
        _search(points.rows, rows, tree, placed, np.empty(d), np.empty(MAX_DEPTH + 2, np.int64), np.empty(LEAF), out)

    return search


@kernel(allocates=False)
def _search(
    points: Rows,
    rows: np.ndarray,
    tree: Tree,
    penalties: np.ndarray,
    row: np.ndarray,
    stack: np.ndarray,
    reduced: np.ndarray,
    out: Assignment,
) -> None:
    (d, stride), nodes, boxes, wants_runner_up = tree.coordinates.shape, tree.nodes, tree.boxes, len(out.runner_up) > 0
    for i in range(len(rows)):
        read_row(points, rows[i], row)
        best = second = limit = np.inf
        label, other, stack[0], top = 0, 0, 0, 1
        while top:
            top -= 1
            node, bound = stack[top], 0.0
            for u in range(d):
                gap = max(max(boxes[node, 0, u] - row[u], row[u] - boxes[node, 1, u]), 0.0)
                bound += gap * gap
            # The margin covers the different rounding of a fused sum.
            if bound * (1 - 1e-14) > limit:
                continue
            while nodes[node, CHILD]:
                child, axis = nodes[node, CHILD], max(nodes[node, AXIS], 0)
                side = np.int64(2 * row[axis] > boxes[child, 1, axis] + boxes[child + 1, 0, axis])
                node, stack[top], top = child + side, child + 1 - side, top + 1
            start, count, nearer = nodes[node, START], nodes[node, STOP] - nodes[node, START], 0
            for v in range(0, count, 4):
                total = load(penalties, start + v)
                for u in range(d):
                    gaps = splat(row[u]) - load(tree.coordinates, u * stride + start + v)
                    total = multiply_add(gaps, gaps, total)
                store(reduced, v, total)
                nearer |= lanes_at_most(total, splat(limit)) << v
            nearer &= (1 << count) - 1
            while nearer:
                place = lowest_bit(nearer)
                nearer &= nearer - 1
                if reduced[place] <= limit:
                    squared, j = reduced[place], tree.order[start + place]
                    if squared < best or (squared == best and j < label):
                        best, label, squared, j = squared, j, best, label
                    if squared < second or (squared == second and j < other):
                        second, other = squared, j
                    limit = second if wants_runner_up else best
        out.labels[i] = label
        if len(out.squared):
            out.squared[i] = best
        if wants_runner_up:
            out.runner_up[i], out.second[i] = second, other
