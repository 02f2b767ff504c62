"""`nearest_other` by walking a tree.

A node is skipped if all its rows share the query's component, or if its box or its least core distance is beyond
the query's limit. The least bound that was skipped is what a row that gives up returns: it is often far above
the ceiling, and spares the row the next rounds too.

Threads lower the ceilings without locks. A lost update only leaves a ceiling at the weight of some other real edge.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.cpu.kd_tree import CHILD, LEAF, START, STOP, Tree
from gpuclust.backend.cpu.pairs.tree_walk import Walk, begin, exact, inner, map_packets, outer, pop, push_children, scan
from gpuclust.backend.pairs_protocol import Found
from gpuclust.host.jit import kernel
from gpuclust.host.reduced_distance import add_gap, inlined
from gpuclust.host.simd import (
    absolute,
    lane_min,
    lanes_at_most,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
    where_less,
)
from gpuclust.host.threads import map_rows
from gpuclust.host.top_k import NO_ROW, precedes

MIXED = -1.0


class _Annotations(NamedTuple):
    """Components are float64 here, to be compared in the same vectors as reduced distances."""

    components: np.ndarray  # by position, padded for whole vectors
    core: np.ndarray
    node_components: np.ndarray  # MIXED unless all the node's rows share one
    node_core: np.ndarray  # the least in the node
    wanted: np.ndarray  # by leaf node: the mask of its rows that are queries


class _Packet(NamedTuple):
    """The queries of one leaf, side by side."""

    positions: np.ndarray
    coordinates: np.ndarray  # (d, LEAF)
    components: np.ndarray
    limits: np.ndarray  # the lesser of the best weight and the ceiling
    floors: np.ndarray  # the least bound on anything seen or skipped
    weights: np.ndarray  # of the best edge so far
    rows: np.ndarray


def nearest_other(
    tree: Tree, components: np.ndarray, core: np.ndarray, rows: np.ndarray, ceilings: np.ndarray
) -> Found:
    """See `PairIndex.nearest_other`. It lowers the `ceilings`."""
    n, count = len(tree.order), len(tree.nodes)
    notes = _Annotations(np.empty(n + 8), np.empty(n + 8), np.empty(count), np.empty(count), np.empty(count, np.int64))
    notes.components[n:], notes.core[n:] = MIXED, np.inf
    asked, found = np.zeros(n, bool), Found(np.empty(n), np.empty(n, np.int64))
    asked[rows] = True
    map_rows(
        lambda a, b: _annotate_leaves(tree, tree.leaves[a:b], components, core, asked, notes), len(tree.leaves), 400
    )
    _annotate_branches(tree.nodes, notes)

    def search(leaves: np.ndarray, walk: Walk) -> None:
        positions, best = np.zeros((2, LEAF), np.int64)
        own, limits, floors, weights = np.zeros((4, LEAF))
        packet = _Packet(positions, np.zeros((len(tree.coordinates), LEAF)), own, limits, floors, weights, best)
        _search(tree, leaves, notes, ceilings, walk, packet, found)

    map_packets(search, tree._replace(leaves=tree.leaves[notes.wanted[tree.leaves] != 0]))
    return Found(found.reduced[rows], found.rows[rows])


@kernel(allocates=False)
def _annotate_leaves(
    tree: Tree, leaves: np.ndarray, components: np.ndarray, core: np.ndarray, asked: np.ndarray, notes: _Annotations
) -> None:
    for leaf in leaves:
        start = tree.nodes[leaf, START]
        shared, least, wanted = components[tree.order[start]], np.inf, 0
        for position in range(start, tree.nodes[leaf, STOP]):
            row = tree.order[position]
            notes.components[position], notes.core[position] = components[row], core[row]
            shared, least = shared if components[row] == shared else -1, min(least, core[row])
            wanted |= np.int64(asked[row]) << position - start
        notes.node_components[leaf], notes.node_core[leaf], notes.wanted[leaf] = shared, least, wanted


@kernel(allocates=False)
def _annotate_branches(nodes: np.ndarray, notes: _Annotations) -> None:
    shared, least = notes.node_components, notes.node_core
    for node in range(len(nodes) - 1, -1, -1):
        child = nodes[node, CHILD]
        if child:
            left, right = shared[child], shared[child + 1]
            shared[node] = left if left == right else MIXED
            least[node] = min(least[child], least[child + 1])


@inlined
def _reaching(p: float, tree: Tree, node: int, notes: _Annotations, live: int, walk: Walk, packet: _Packet) -> int:
    """The live queries that could gain from the node. The others take its bound into their floors."""
    zero, never, reaching, v = splat(0.0), splat(np.inf), 0, 0
    shared, least = splat(notes.node_components[node]), splat(notes.node_core[node])
    while live >> v:
        if live >> v & 15:
            bound = zero
            for u in range(len(packet.coordinates)):
                x, low, high = load(packet.coordinates, u * LEAF + v), tree.boxes[node, 0, u], tree.boxes[node, 1, u]
                bound = add_gap(p, bound, maximum(maximum(splat(low) - x, x - splat(high)), zero))
            apart, limit = absolute(load(packet.components, v) - shared), load(walk.outer, v)
            bound = where_less(zero, apart, maximum(bound, least), never)
            store(packet.floors, v, minimum(load(packet.floors, v), where_less(limit, bound, bound, never)))
            reaching |= (lanes_at_most(bound, limit) & ~lanes_at_most(apart, zero)) << v
        v += 4
    return reaching & live


@inlined
def _set_limit(tree: Tree, q: int, limit: float, walk: Walk, packet: _Packet) -> None:
    packet.limits[q], walk.outer[q] = limit, outer(tree, limit)


@inlined
def _scan_leaf(tree: Tree, leaf: int, q: int, notes: _Annotations, walk: Walk, packet: _Packet) -> None:
    position, start = packet.positions[q], tree.nodes[leaf, START]
    count = tree.nodes[leaf, STOP] - start
    scan(tree, leaf, tree, position, np.inf, walk)
    zero, never, own, limit, hits = splat(0.0), splat(np.inf), splat(packet.components[q]), splat(walk.outer[q]), 0
    floor = splat(packet.floors[q])
    # Lanes past the leaf's end hold the next rows, whose edges are as real, or padding with an infinite core.
    for v in range(0, count, 4):
        weight = maximum(load(walk.reduced, v), load(notes.core, start + v))
        weight = where_less(zero, absolute(load(notes.components, start + v) - own), weight, never)
        floor = minimum(floor, weight)
        hits |= lanes_at_most(weight, limit) << v
    packet.floors[q] = lane_min(floor)
    hits &= (1 << count) - 1
    while hits:
        b = lowest_bit(hits)
        hits &= hits - 1
        if walk.reduced[b] <= walk.outer[q] and notes.components[start + b] != packet.components[q]:
            value = exact(tree, start + b, tree, position, walk.reduced[b])
            weight, row = max(value, max(notes.core[start + b], notes.core[position])), tree.order[start + b]
            if precedes(weight, row, packet.weights[q], packet.rows[q]):
                packet.weights[q], packet.rows[q] = weight, row
                _set_limit(tree, q, min(packet.limits[q], weight), walk, packet)


@kernel(allocates=False)
def _search(
    tree: Tree, leaves: np.ndarray, notes: _Annotations, ceilings: np.ndarray, walk: Walk, packet: _Packet, found: Found
) -> None:
    for leaf in leaves:
        wanted, count = notes.wanted[leaf], 0
        while wanted:
            position = tree.nodes[leaf, START] + lowest_bit(wanted)
            wanted &= wanted - 1
            ceiling = ceilings[int(notes.components[position])]
            if notes.core[position] > ceiling:
                found.reduced[tree.order[position]], found.rows[tree.order[position]] = notes.core[position], -1
                continue
            for u in range(len(tree.coordinates)):
                packet.coordinates[u, count] = tree.coordinates[u, position]
            packet.positions[count], packet.components[count] = position, notes.components[position]
            packet.floors[count], packet.weights[count], packet.rows[count] = np.inf, np.inf, NO_ROW
            _set_limit(tree, count, ceiling, walk, packet)
            count += 1
        top = begin(walk, (1 << count) - 1)
        while top:
            top, node, live = pop(walk, top)
            if tree.p == 2:
                live = _reaching(2.0, tree, node, notes, live, walk, packet)
            else:
                live = _reaching(tree.p, tree, node, notes, live, walk, packet)
            if live and tree.nodes[node, CHILD]:
                top = push_children(tree, node, tree, leaf, live, walk, top)
                continue
            while live:
                q = lowest_bit(live)
                live &= live - 1
                own = int(packet.components[q])
                _set_limit(tree, q, min(packet.limits[q], ceilings[own]), walk, packet)
                _scan_leaf(tree, node, q, notes, walk, packet)
                if packet.weights[q] < ceilings[own]:
                    ceilings[own] = packet.weights[q]
        for q in range(count):
            position, row = packet.positions[q], tree.order[packet.positions[q]]
            if packet.rows[q] != NO_ROW and packet.weights[q] <= packet.limits[q]:
                found.reduced[row], found.rows[row] = packet.weights[q], packet.rows[q]
            else:
                floor = min(inner(tree, packet.floors[q]), packet.weights[q])
                found.reduced[row], found.rows[row] = max(floor, notes.core[position]), -1
