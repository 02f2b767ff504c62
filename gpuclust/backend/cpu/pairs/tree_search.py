"""The reductions of reductions.py on a k-d tree."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpuclust.backend.cpu.kd_tree import CHILD, START, STOP, Tree, least_by_node
from gpuclust.backend.cpu.pairs import reductions
from gpuclust.backend.cpu.pairs.reductions import LowestLabel, RadiusSums, TopK
from gpuclust.backend.cpu.pairs.tree_walk import (
    Walk,
    begin,
    enclosed,
    exact,
    map_packets,
    new_walk,
    outer,
    packet,
    pop,
    push_children,
    scan,
    scan_exactly,
    set_radius,
    touching,
)
from gpuclust.backend.cpu.real_tiles import exponential
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.host.jit import kernel
from gpuclust.host.reduced_distance import inlined
from gpuclust.host.simd import bit_count, lane_sum, load, lowest_bit, multiply_add, splat, store, where_less
from gpuclust.host.top_k import NO_ROW, offer

LANES = np.arange(4.0)


class TreeSearch(NamedTuple):
    """A tree of queries against the tree of the indexed rows."""

    tree: Tree
    queries: Tree

    @property
    def order(self) -> np.ndarray:
        return self.tree.order

    @property
    def slots(self) -> np.ndarray:
        return self.queries.order

    def least_by_region(self, values: np.ndarray) -> np.ndarray:
        return least_by_node(self.tree.nodes, values)

    def top_k(self, job: TopK, progress: Progress) -> None:
        map_packets(partial(_top_k, *self, job), self.queries, progress)

    def radius_sums(self, job: RadiusSums) -> None:
        totals = np.zeros((len(self.tree.nodes), job.out.shape[1]))
        if not job.decay:
            _total_nodes(self.tree, job, totals)
        map_packets(partial(_radius_sums, *self, job, totals), self.queries, costly=job.decay > 0)

    def lowest_label(self, job: LowestLabel, progress: Progress) -> None:
        map_packets(partial(_lowest_label, *self, job), self.queries, progress)

    def mean_work(self, limits: np.ndarray) -> tuple[float, float, float]:
        """The boxes that a query tests, and the leaves and rows that it scans, to find all rows within its limit."""
        boxes, leaves, rows = _count_work(*self, limits[self.slots], new_walk())
        return boxes / len(limits), leaves / len(limits), rows / len(limits)


@kernel(allocates=False)
def _top_k(tree: Tree, queries: Tree, job: TopK, leaves: np.ndarray, walk: Walk) -> None:
    for leaf in leaves:
        first, live = packet(queries, leaf)
        reductions.start_top_k(job, first, queries.nodes[leaf, STOP])
        set_radius(tree, np.inf, walk)
        top = begin(walk, live)
        while top:
            top, node, live = pop(walk, top)
            live = touching(tree, node, queries, first, live, walk)
            if tree.spans[node] == 0:
                live = _open_to_copies(tree, node, queries, first, live, walk, job)
            if live and tree.nodes[node, CHILD]:
                top = push_children(tree, node, queries, leaf, live, walk, top)
                continue
            start = tree.nodes[node, START]
            while live:
                q = lowest_bit(live)
                live &= live - 1
                hits = scan(tree, node, queries, first + q, walk.outer[q], walk)
                if not hits:
                    continue
                reduced, rows = job.reduced[job.slots[first + q]], job.rows[job.slots[first + q]]
                itself = reductions.own_row(job.own, first + q)
                while hits:
                    b = lowest_bit(hits)
                    hits &= hits - 1
                    if walk.reduced[b] <= outer(tree, reduced[0]) and tree.order[start + b] != itself:
                        value = exact(tree, start + b, queries, first + q, walk.reduced[b])
                        offer(reduced, rows, value, tree.order[start + b])
                walk.outer[q] = outer(tree, reduced[0])
        reductions.finish_top_k(job, first, queries.nodes[leaf, STOP])


@kernel(allocates=False)
def _open_to_copies(tree: Tree, node: int, queries: Tree, first: int, live: int, walk: Walk, job: TopK) -> int:
    """In a node of identical rows, the live queries whose top-k its lowest row could enter."""
    leaf, left = node, live
    while tree.nodes[leaf, CHILD]:
        leaf = tree.nodes[leaf, CHILD]
    while left:
        q = lowest_bit(left)
        left &= left - 1
        scan(tree, leaf, queries, first + q, np.inf, walk)
        value = exact(tree, tree.nodes[leaf, START], queries, first + q, walk.reduced[0])
        if not reductions.may_enter_top_k(job, first + q, value, tree.lowest[node]):
            live ^= 1 << q
    return live


@kernel(allocates=False)
def _total_nodes(tree: Tree, job: RadiusSums, totals: np.ndarray) -> None:
    """Fill in what each node would add to a query's sums."""
    for node in range(len(totals) - 1, -1, -1):
        start, stop, child = tree.nodes[node, START], tree.nodes[node, STOP], tree.nodes[node, CHILD]
        if child:
            for u in range(totals.shape[1]):
                totals[node, u] = totals[child, u] + totals[child + 1, u]
        elif totals.shape[1] == 1 and not len(job.weights):
            totals[node, 0] = stop - start
        else:
            for position in range(start, stop):
                weight = reductions.weight_at(job, position)
                totals[node, 0] += weight
                for u in range(totals.shape[1] - 1):
                    totals[node, 1 + u] += weight * tree.coordinates[u, position]


@inlined
def _add_leaf(tree: Tree, leaf: int, job: RadiusSums, reduced: np.ndarray, sums: np.ndarray) -> None:
    """Add a leaf's mass and moments, from the `reduced` distances of its scan, which become the rows' factors."""
    start, zero, limit, rate = tree.nodes[leaf, START], splat(0.0), splat(job.limit), splat(-job.decay)
    count, mass = tree.nodes[leaf, STOP] - start, zero
    for v in range(0, count, 4):
        factors = load(job.weights, start + v) if len(job.weights) else splat(1.0)
        if job.decay:
            factors = factors * exponential(rate * load(reduced, v))
        factors = where_less(limit, load(reduced, v), zero, factors)
        factors = where_less(load(LANES, 0), splat(np.float64(count - v)), factors, zero)
        store(reduced, v, factors)
        mass = mass + factors
    sums[0] += lane_sum(mass)
    for u in range(len(sums) - 1):
        moment, first = zero, u * tree.coordinates.shape[1] + start
        for v in range(0, count, 4):
            moment = multiply_add(load(reduced, v), load(tree.coordinates, first + v), moment)
        sums[1 + u] += lane_sum(moment)


@kernel(allocates=False)
def _radius_sums(
    tree: Tree, queries: Tree, job: RadiusSums, totals: np.ndarray, leaves: np.ndarray, walk: Walk
) -> None:
    set_radius(tree, job.limit, walk)
    for leaf in leaves:
        first, wanting = packet(queries, leaf)
        top = begin(walk, wanting)
        while top and wanting:
            top, node, live = pop(walk, top)
            live = touching(tree, node, queries, first, live & wanting, walk)
            whole = 0 if job.decay else enclosed(tree, node, queries, first, live, walk)
            if tree.nodes[node, CHILD]:
                if live != whole:
                    top = push_children(tree, node, queries, leaf, live ^ whole, walk, top)
                live = whole
            while live:
                q = lowest_bit(live)
                live &= live - 1
                sums = job.out[first + q]
                if whole >> q & 1:
                    for u in range(len(sums)):
                        sums[u] += totals[node, u]
                elif job.decay or len(sums) > 1:
                    if scan(tree, node, queries, first + q, job.limit, walk):
                        _add_leaf(tree, node, job, walk.reduced, sums)
                else:
                    hits = scan_exactly(tree, node, queries, first + q, job.limit, walk)
                    if not len(job.weights):
                        sums[0] += bit_count(hits)
                    while hits and len(job.weights):
                        sums[0] += job.weights[tree.nodes[node, START] + lowest_bit(hits)]
                        hits &= hits - 1
                wanting &= ~(int(sums[0] >= job.enough) << q)


@kernel(allocates=False)
def _lowest_label(tree: Tree, queries: Tree, job: LowestLabel, leaves: np.ndarray, walk: Walk) -> None:
    set_radius(tree, job.limit, walk)
    for leaf in leaves:
        first, live, labelled = packet(queries, leaf)[0], 0, -1 if len(job.own) else 0
        best = job.best[first : queries.nodes[leaf, STOP]]
        for q in range(len(best)):
            live |= int(best[q] > job.least[0]) << q
        top = begin(walk, live)
        while top:
            top, node, live = pop(walk, top)
            if job.least[node] == NO_ROW:
                continue
            live = left = touching(tree, node, queries, first, live, walk)
            whole = 0 if len(job.own) else enclosed(tree, node, queries, first, live, walk)
            # Above the leaves, nothing can change for a query that has found no label yet.
            left &= labelled | whole if tree.nodes[node, CHILD] else -1
            while left:
                q = lowest_bit(left)
                left &= left - 1
                if whole >> q & 1:
                    best[q] = min(best[q], job.least[node])
                if not reductions.may_lower(job, first + q, job.least[node], tree.lowest[node]):
                    live ^= 1 << q
                elif not tree.nodes[node, CHILD]:
                    hits = scan_exactly(tree, node, queries, first + q, job.limit, walk)
                    while hits:
                        position = tree.nodes[node, START] + lowest_bit(hits)
                        hits &= hits - 1
                        if reductions.may_lower(job, first + q, job.labels[position], tree.order[position]):
                            best[q] = job.labels[position]
                labelled |= int(best[q] != NO_ROW) << q
            child = tree.nodes[node, CHILD]
            if live and child:
                top = push_children(tree, node, queries, leaf, live, walk, top)
                # The lower labels first, as they may spare the other child.
                if job.least[walk.stack[top - 4]] < job.least[walk.stack[top - 2]]:
                    walk.stack[top - 4], walk.stack[top - 2] = walk.stack[top - 2], walk.stack[top - 4]


@kernel(allocates=False)
def _count_work(tree: Tree, queries: Tree, limits: np.ndarray, walk: Walk) -> tuple[int, int, int]:
    boxes = leaves = rows = 0
    for leaf in queries.leaves:
        first, live = packet(queries, leaf)
        for q in range(bit_count(live)):
            walk.outer[q] = limits[first + q]
        top = begin(walk, live)
        while top:
            top, node, live = pop(walk, top)
            boxes += bit_count(live)
            live = touching(tree, node, queries, first, live, walk)
            if not tree.nodes[node, CHILD]:
                leaves += bit_count(live)
                rows += bit_count(live) * (tree.nodes[node, STOP] - tree.nodes[node, START])
            elif live:
                top = push_children(tree, node, queries, leaf, live, walk, top)
    return boxes, leaves, rows
