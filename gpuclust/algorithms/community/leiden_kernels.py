"""The compiled loops of the Leiden algorithm. leiden_steps.py drives them.

A graph is symmetric, in CSR form, with positive weights. A node's mass is its weighted degree. Putting a node of
mass m into a community of mass M gains `link - penalty * m * M`, where link is the weight of the edges between them
and penalty is the resolution over the total mass. That is the change in modularity, times half the total mass.

`links` is scratch space with a zero for each community, and each kernel leaves it so. `seen` lists its entries in use.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray, uint32, uint64

from gpuclust.host.jit import kernel

Edges = tuple[ndarray, ndarray, ndarray]  # CSR: int64 starts, int32 columns, float32 weights
Scratch = tuple[ndarray, ndarray]  # float64 links, int32 seen


class Communities(NamedTuple):
    masses: ndarray  # of the nodes
    penalty: float
    labels: ndarray
    totals: ndarray  # the mass of each community
    sizes: ndarray  # its number of nodes


class Moves(NamedTuple):
    """For each node."""

    targets: ndarray
    link_gains: ndarray
    revisit: ndarray  # whether the next sweep must visit it


@kernel(allocates=False)
def _add_links(edges: Edges, node: int, labels: ndarray, scratch: Scratch, count: int) -> int:
    """Add the node's edges to `links` by the label of their other ends. Returns the new length of `seen`."""
    starts, columns, weights = edges
    links, seen = scratch
    for entry in range(uint64(starts[node]), uint64(starts[node + 1])):
        label = uint32(labels[uint32(columns[entry])])
        # Written always and kept only if new: a branch here would be unpredictable.
        seen[uint64(count)] = label
        count += links[label] == 0
        links[label] += weights[entry]
    return count


@kernel(allocates=False)
def propose_moves(edges: Edges, communities: Communities, nodes: ndarray, moves: Moves, scratch: Scratch) -> None:
    """Find each node's best community, and the link that it would gain there. -1 stands for an empty community.

    Threads write only True to `revisit`, and read it only to skip such a write, so their order does not matter.
    """
    starts, columns = edges[:2]
    masses, penalty, labels, totals, _ = communities
    targets, link_gains, revisit = moves
    links, seen = scratch
    for node in nodes:
        count = _add_links(edges, node, labels, scratch, np.int64(0))
        own, rate = labels[node], penalty * masses[node]
        own_link = links[own]
        stay = own_link - rate * (totals[own] - masses[node])
        target, best = np.int64(own if stay >= 0 else -1), max(stay, 0.0)
        for place in range(uint64(count)):
            label = uint32(seen[place])
            gain = links[label] - rate * totals[label]
            target = np.int64(label) if gain > best else target
            best = max(best, gain)
        targets[node] = target
        link_gains[node] = (links[target] if target >= 0 else 0.0) - own_link
        for place in range(uint64(count)):
            links[uint32(seen[place])] = 0
        if target != own:
            for entry in range(uint64(starts[node]), uint64(starts[node + 1])):
                other = uint32(columns[entry])
                if not revisit[other] and labels[other] != target:
                    revisit[other] = True


@kernel(allocates=False)
def apply_moves(communities: Communities, nodes: ndarray, moves: Moves) -> float:
    """Make, in order, the proposed moves that still gain after those before them. Returns the sum of the gains."""
    masses, penalty, labels, totals, sizes = communities
    targets, link_gains, revisit = moves
    gained = 0.0
    for node in nodes:
        own, target, mass = labels[node], targets[node], masses[node]
        if target == own:
            continue
        if target < 0:
            if sizes[own] == 1:
                continue
            # There are as many labels as nodes, so one is free while any community has two nodes.
            target = node
            while sizes[target]:
                target = (target + 1) % len(sizes)
        elif sizes[target] == 0:  # Its nodes have just left. Following them blindly, two nodes could swap for ever.
            revisit[node] = True
            continue
        gain = link_gains[node] - penalty * mass * (totals[target] - totals[own] + mass)
        if gain <= 0:
            revisit[node] = True
            continue
        labels[node] = target
        totals[own] -= mass
        totals[target] += mass
        sizes[own] -= 1
        sizes[target] += 1
        gained += gain
    return gained


@kernel(allocates=False)
def move_in_turn(edges: Edges, communities: Communities, nodes: ndarray, moves: Moves, scratch: Scratch) -> float:
    """Propose and apply one move at a time."""
    gained = 0.0
    for place in range(len(nodes)):
        one = nodes[place : place + 1]
        propose_moves(edges, communities, one, moves, scratch)
        gained += apply_moves(communities, one, moves)
    return gained


@kernel(allocates=False)
def refine(
    edges: Edges,
    masses: ndarray,
    penalty: float,
    labels: ndarray,
    nodes: ndarray,
    parts: ndarray,
    totals: ndarray,
    alone: ndarray,
    scratch: Scratch,
) -> None:
    """Let each node that is still alone join the best adjacent part of its community. Parts are thus connected.

    `nodes` holds whole communities, and nothing of another community is read but its constant label.
    """
    starts, columns, weights = edges
    links, seen = scratch
    for node in nodes:
        if not alone[node]:
            continue
        count = 0
        for entry in range(uint64(starts[node]), uint64(starts[node + 1])):
            other = uint32(columns[entry])
            if labels[other] == labels[node]:
                part = uint32(parts[other])
                seen[uint64(count)] = part
                count += links[part] == 0
                links[part] += weights[entry]
        target, best = node, 0.0
        for place in range(count):
            part = uint32(seen[place])
            gain = links[part] - penalty * masses[node] * totals[part]
            if gain > best and part != node:
                target, best = part, gain
            links[part] = 0
        if target != node:
            parts[node] = target
            totals[target] += masses[node]
            alone[target] = False


@kernel(allocates=False)
def merge_edges(edges: Edges, labels: ndarray, members: ndarray, bounds: ndarray, out: Edges, scratch: Scratch) -> int:
    """Sum the edges of each group members[bounds[i]:bounds[i + 1]] by label, without those inside the group.

    `out` gets each group's number of edges, and their columns and weights. Returns the number of them all.
    """
    degrees, columns, weights = out
    links, seen = scratch
    filled = 0
    for group in range(len(bounds) - 1):
        count, before = np.int64(0), filled
        for place in range(bounds[group], bounds[group + 1]):
            count = _add_links(edges, members[place], labels, scratch, count)
        own = labels[members[bounds[group]]]
        for place in range(count):
            label = uint32(seen[place])
            if label != own:
                columns[filled] = label
                weights[filled] = links[label]
                filled += 1
            links[label] = 0
        degrees[group] = filled - before
    return filled


@kernel(allocates=False)
def sum_rows(edges: Edges, labels: ndarray, inside: ndarray, start: int, stop: int) -> None:
    """The weight of each node's edges to nodes of its own label."""
    starts, columns, weights = edges
    for node in range(start, stop):
        total = 0.0
        for entry in range(uint64(starts[node]), uint64(starts[node + 1])):
            total += weights[entry] * (labels[uint32(columns[entry])] == labels[node])
        inside[node] = total
