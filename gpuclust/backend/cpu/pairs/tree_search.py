"""Nearest rows, sums and lowest labels by walking a tree. Results that go by position say so."""

from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from gpuclust.backend.cpu.pairs.tree import CHILD, START, STOP, Tree, least_by_node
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
from gpuclust.backend.pairs_protocol import Found, Progress
from gpuclust.host.jit import kernel
from gpuclust.host.reduced_distance import inlined
from gpuclust.host.simd import lane_sum, load, lowest_bit, multiply_add, splat, store, where_less
from gpuclust.host.top_k import NO_ROW, clear, offer, precedes, put_in_order

LANES = np.arange(4.0)


@intrinsic
def _count_bits(_typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _c, builder, _s, args: builder.ctpop(args[0])


def neighbors(tree: Tree, queries: Tree, own: np.ndarray, k: int, progress: Progress) -> Found:
    """The k nearest rows of each query. Unless `own` is empty, it has the row that each leaves out."""
    found = Found(np.empty((len(queries.order), k)), np.empty((len(queries.order), k), np.int64))
    map_packets(lambda leaves, walk: _neighbors(tree, queries, leaves, own, walk, found), queries, progress)
    return found


@kernel(allocates=False)
def _neighbors(tree: Tree, queries: Tree, leaves: np.ndarray, own: np.ndarray, walk: Walk, found: Found) -> None:
    for leaf in leaves:
        first, live = packet(queries, leaf)
        slots = queries.order[first : queries.nodes[leaf, STOP]]
        for q in range(len(slots)):
            clear(found.reduced[slots[q]], found.rows[slots[q]])
            walk.outer[q] = np.inf
        top = begin(walk, live)
        while top:
            top, node, live = pop(walk, top)
            live = touching(tree, node, queries, first, live, walk)
            if tree.spans[node] == 0:
                live = _untied(tree, node, queries, first, live, walk, found)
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
                reduced, rows = found.reduced[slots[q]], found.rows[slots[q]]
                itself = own[slots[q]] if len(own) else -1
                while hits:
                    b = lowest_bit(hits)
                    hits &= hits - 1
                    if walk.reduced[b] <= outer(tree, reduced[0]) and tree.order[start + b] != itself:
                        value = exact(tree, start + b, queries, first + q, walk.reduced[b])
                        offer(reduced, rows, value, tree.order[start + b])
                walk.outer[q] = outer(tree, reduced[0])
        for slot in slots:
            put_in_order(found.reduced[slot], found.rows[slot])


@kernel(allocates=False)
def _untied(tree: Tree, node: int, queries: Tree, first: int, live: int, walk: Walk, found: Found) -> int:
    """In a node of identical rows, the live queries that its lowest row would do something for."""
    leaf, left = node, live
    while tree.nodes[leaf, CHILD]:
        leaf = tree.nodes[leaf, CHILD]
    while left:
        q = lowest_bit(left)
        left &= left - 1
        scan(tree, leaf, queries, first + q, np.inf, walk)
        value = exact(tree, tree.nodes[leaf, START], queries, first + q, walk.reduced[0])
        slot = queries.order[first + q]
        if not precedes(value, tree.lowest[node], found.reduced[slot, 0], found.rows[slot, 0]):
            live ^= 1 << q
    return live


class _Sums(NamedTuple):
    limit: float
    decay: float  # w is the weight times exp(-decay * measure)
    enough: float  # a query may stop at this mass
    weights: np.ndarray  # by position, and padded to be read in vectors; empty for ones
    totals: np.ndarray  # (nodes, 1 or 1 + d): each node's mass, and its moments if they are wanted
    out: np.ndarray  # (queries, as many), by position


def radius_sums(
    tree: Tree,
    queries: Tree,
    limit: float,
    weights: np.ndarray | None,
    decay: float = 0.0,
    moments: bool = False,
    enough: float = np.inf,
) -> np.ndarray:
    """By the queries' positions: the mass within `limit`, and in further columns the moments if they are wanted."""
    width = 1 + moments * len(tree.coordinates)
    placed = np.empty(0) if weights is None else np.append(weights[tree.order], np.zeros(4))
    job = _Sums(limit, decay, enough, placed, np.zeros((len(tree.nodes), width)), np.zeros((len(queries.order), width)))
    if not decay:
        _total_nodes(tree, job)
    map_packets(lambda leaves, walk: _radius_sums(tree, queries, leaves, job, walk), queries, costly=decay > 0)
    return job.out


@kernel(allocates=False)
def _total_nodes(tree: Tree, job: _Sums) -> None:
    totals = job.totals
    for node in range(len(totals) - 1, -1, -1):
        start, stop, child = tree.nodes[node, START], tree.nodes[node, STOP], tree.nodes[node, CHILD]
        if child:
            for u in range(totals.shape[1]):
                totals[node, u] = totals[child, u] + totals[child + 1, u]
        elif totals.shape[1] == 1 and not len(job.weights):
            totals[node, 0] = stop - start
        else:
            for position in range(start, stop):
                weight = job.weights[position] if len(job.weights) else 1.0
                totals[node, 0] += weight
                for u in range(totals.shape[1] - 1):
                    totals[node, 1 + u] += weight * tree.coordinates[u, position]


@inlined
def _add_leaf(tree: Tree, leaf: int, job: _Sums, reduced: np.ndarray, sums: np.ndarray) -> None:
    """Add a leaf's mass and moments, from the `measures` of its scan, which become the rows' factors."""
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
def _radius_sums(tree: Tree, queries: Tree, leaves: np.ndarray, job: _Sums, walk: Walk) -> None:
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
                        sums[u] += job.totals[node, u]
                elif job.decay or len(sums) > 1:
                    if scan(tree, node, queries, first + q, job.limit, walk):
                        _add_leaf(tree, node, job, walk.reduced, sums)
                else:
                    hits = scan_exactly(tree, node, queries, first + q, job.limit, walk)
                    if not len(job.weights):
                        sums[0] += _count_bits(hits)
                    while hits and len(job.weights):
                        sums[0] += job.weights[tree.nodes[node, START] + lowest_bit(hits)]
                        hits &= hits - 1
                wanting &= ~(int(sums[0] >= job.enough) << q)


class _Labels(NamedTuple):
    limit: float
    labels: np.ndarray  # by position; NO_ROW for a row that is left out
    least: np.ndarray  # by node
    below: np.ndarray  # by the queries' positions, the row that each sees only those below; or empty
    best: np.ndarray  # by the queries' positions


def lower_labels(
    tree: Tree, queries: Tree, limit: float, labels: np.ndarray, below: np.ndarray, best: np.ndarray, progress: Progress
) -> None:
    """Lower each of `best` to the least label within `limit`. All arrays go by position: see `_Labels`."""
    job = _Labels(limit, labels, least_by_node(tree.nodes, labels), below, best)
    map_packets(lambda leaves, walk: _lower_labels(tree, queries, leaves, job, walk), queries, progress)


@kernel(allocates=False)
def _lower_labels(tree: Tree, queries: Tree, leaves: np.ndarray, job: _Labels, walk: Walk) -> None:
    set_radius(tree, job.limit, walk)
    for leaf in leaves:
        first, live, labelled = packet(queries, leaf)[0], 0, -1 if len(job.below) else 0
        best = job.best[first : queries.nodes[leaf, STOP]]
        for q in range(len(best)):
            live |= int(best[q] > job.least[0]) << q
        top = begin(walk, live)
        while top:
            top, node, live = pop(walk, top)
            if job.least[node] == NO_ROW:
                continue
            live = left = touching(tree, node, queries, first, live, walk)
            whole = 0 if len(job.below) else enclosed(tree, node, queries, first, live, walk)
            # Above the leaves, nothing can change for a query that has found no label yet.
            left &= labelled | whole if tree.nodes[node, CHILD] else -1
            while left:
                q = lowest_bit(left)
                left &= left - 1
                below = job.below[first + q] if len(job.below) else NO_ROW
                if whole >> q & 1:
                    best[q] = min(best[q], job.least[node])
                if best[q] <= job.least[node] or below <= tree.lowest[node]:
                    live ^= 1 << q
                elif not tree.nodes[node, CHILD]:
                    hits = scan_exactly(tree, node, queries, first + q, job.limit, walk)
                    while hits:
                        position = tree.nodes[node, START] + lowest_bit(hits)
                        hits &= hits - 1
                        if tree.order[position] < below:
                            best[q] = min(best[q], job.labels[position])
                labelled |= int(best[q] != NO_ROW) << q
            child = tree.nodes[node, CHILD]
            if live and child:
                top = push_children(tree, node, queries, leaf, live, walk, top)
                # The lower labels first, as they may spare the other child.
                if job.least[walk.stack[top - 4]] < job.least[walk.stack[top - 2]]:
                    walk.stack[top - 4], walk.stack[top - 2] = walk.stack[top - 2], walk.stack[top - 4]


def walk_cycles(tree: Tree, queries: Tree, limits: np.ndarray) -> float:
    """About how many cycles it takes, for each of these queries, to find all rows within its limit."""
    return _count_cycles(tree, queries, limits[queries.order], new_walk()) / len(limits)


@kernel(allocates=False)
def _count_cycles(tree: Tree, queries: Tree, limits: np.ndarray, walk: Walk) -> float:
    d, cycles = len(tree.coordinates), 0.0
    for leaf in queries.leaves:
        first, live = packet(queries, leaf)
        for q in range(_count_bits(live)):
            walk.outer[q] = limits[first + q]
        top = begin(walk, live)
        while top:
            top, node, live = pop(walk, top)
            cycles += _count_bits(live) * (d + 4)
            live = touching(tree, node, queries, first, live, walk)
            if not tree.nodes[node, CHILD]:
                cycles += _count_bits(live) * (25 + (tree.nodes[node, STOP] - tree.nodes[node, START] + 4) * d / 3)
            elif live:
                top = push_children(tree, node, queries, leaf, live, walk, top)
    return cycles
