"""Exact minimum spanning trees under mutual reachability or plain distance, by Boruvka's method.

The edge between rows i and j weighs max(measure(i, j), core[i], core[j]). In each round, every component but the
largest takes its lightest edge. Most of those are in the neighbour lists. Each row also has a floor under its
unlisted edges, which only rises, and the device searches just the rows whose floor is below their component's
best edge. The bookkeeping runs on the host.

Among edges of equal weight a listed one wins, then the lower row. Searches may give up on different rows from run
to run, but never on one that this rule could choose, so the tree is always the same. Such ties can close a cycle.
Its edges are then all equal, so dropping any one, as the union-find does, leaves a minimum tree.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.pairs_protocol import PairIndex, Progress, quiet
from gpuclust.backend.protocol import Backend
from gpuclust.config import memory_budget, require_memory
from gpuclust.host.jit import kernel
from gpuclust.host.threads import map_rows
from gpuclust.structures.dendrogram import find_root

# Shorter lists leave so many rows to search that they save nothing.
MIN_LISTED = 6
# Bytes for each entry of a list, and for each row in the arrays of a round and in the tree.
ENTRY_BYTES, ROW_BYTES = 16, 200


class Neighborhoods(NamedTuple):
    """Each row's nearest other rows, nearest first, on the host."""

    reduced: np.ndarray  # (n, k) float64
    rows: np.ndarray  # (n, k) int64
    core: np.ndarray  # (n,) float64 measures


class Edges(NamedTuple):
    first: np.ndarray  # int64 rows
    second: np.ndarray
    weights: np.ndarray  # float64


class _Best(NamedTuple):
    """The lightest edge that is known out of each row's component, among some kind of edges from that row."""

    rows: np.ndarray  # the far end, or -1
    weights: np.ndarray


def spanning_tree(index: PairIndex, backend: Backend, min_samples: int = 1, progress: Progress = quiet) -> Edges:
    """The n - 1 edges of a minimum spanning tree, on the host, in no order, with distances for weights.

    A row's core distance is that to its `min_samples`-th nearest row, counting itself: 1 gives plain distances.
    Parts that no finite distance joins are joined at infinity. `linkage_from_edges(*tree)` is single linkage.
    """
    near = neighborhoods(index, backend, min_samples, progress=lambda fraction: progress(fraction / 2))
    tree = boruvka(index, backend, near, lambda fraction: progress(fraction / 2))
    return tree._replace(weights=index.metric.distance(tree.weights))


def neighborhoods(
    index: PairIndex,
    backend: Backend,
    min_samples: int,
    fewest: int = MIN_LISTED,
    whole: bool = False,
    progress: Progress = quiet,
) -> Neighborhoods:
    """Core measures, and lists of the min_samples - 1 nearest rows, or of `fewest` if that is more.

    Lists that would strain the memory budget are cut short, unless the caller needs them `whole`.
    """
    n = index.size
    if n == 1:
        return Neighborhoods(np.empty((1, 0)), np.empty((1, 0), np.int64), np.zeros(1))
    k = min(max(min_samples - 1, fewest), n - 1)
    room = min(memory_budget(), backend.memory_budget()) // 2
    kept = k if whole or n * k * ENTRY_BYTES <= room else min(k, MIN_LISTED)
    require_memory(
        n * (kept * ENTRY_BYTES + ROW_BYTES),
        f"A spanning tree of {n:,} rows with {kept} neighbours each",
        "raise the budget, or fit on a sample (--sample, or X[rows]) and predict the rest",
    )

    def search(rows: np.ndarray | None) -> Neighborhoods:
        fraction = 1 if rows is None else len(rows) / n
        chosen = None if rows is None else backend.asarray(rows)
        reduced, found = map(to_host, index.neighbors(k, rows=chosen, progress=lambda done: progress(done * fraction)))
        core = reduced[:, min_samples - 2].copy() if min_samples > 1 else np.zeros(len(found))
        return Neighborhoods(np.ascontiguousarray(reduced[:, :kept]), np.ascontiguousarray(found[:, :kept]), core)

    if kept == k:
        return search(None)
    blocks = np.array_split(np.arange(n), min(n, -(-2 * n * k * ENTRY_BYTES // room)))
    return Neighborhoods(*map(np.concatenate, zip(*map(search, blocks), strict=True)))


def boruvka(index: PairIndex, backend: Backend, near: Neighborhoods, progress: Progress = quiet) -> Edges:
    """`spanning_tree` for given neighbourhoods, whose core measures may be any, with measures for weights."""
    n, k = near.rows.shape
    tree = Edges(np.empty(n - 1, np.int64), np.empty(n - 1, np.int64), np.empty(n - 1))
    if n == 1:
        return tree
    components, sizes, core = np.arange(n), np.ones(n, np.int64), backend.asarray(near.core)
    floors = np.maximum(near.core, near.reduced[:, -1]) if k < n - 1 else np.full(n, np.inf)
    if index.metric.name not in ("precomputed", "callable"):
        # A copy of a lower row joins it in the first round, and has no edge that the lower row lacks.
        floors[(near.reduced[:, 0] == 0) & (near.rows[:, 0] < components)] = np.inf
    # A row that points at itself is stale, and gets its first edge as it will get later ones.
    listed, searched = _Best(np.arange(n), np.empty(n)), _Best(np.full(n, -1), floors)
    ceilings, doubtful = np.empty(n), np.empty(n, np.int64)
    while (count := len(sizes)) > 1:
        map_rows(lambda start, stop: _renew_listed(near, components, start, stop, listed), n, 20 + 4 * k)
        lightest = Edges(np.full(count, -1), np.full(count, -1), np.full(count, np.inf))
        _offer(listed, components, lightest)
        resting = int(sizes.argmax())
        rows = doubtful[: _find_doubtful(searched, components, lightest.weights, resting, ceilings, doubtful)]
        if len(rows):
            found = index.nearest_other(
                backend.asarray(components), core, backend.asarray(rows), backend.asarray(ceilings)
            )
            searched.rows[rows], floors[rows] = to_host(found.rows), np.maximum(floors[rows], to_host(found.reduced))
        _offer(searched, components, lightest)
        lightest.first[resting] = -1
        left = _merge(lightest, components, sizes, np.arange(count), np.empty(count, np.int64), tree)
        if left == count:
            members = np.unique(components, return_index=True)[1]
            tree.first[n - count :], tree.second[n - count :] = members[0], members[1:]
            tree.weights[n - count :], left = np.inf, 1
        sizes = sizes[:left]
        progress(np.log(count / left) / np.log(n))
    return tree


@kernel(allocates=False)
def _renew_listed(near: Neighborhoods, components: np.ndarray, start: int, stop: int, listed: _Best) -> None:
    """Replace the edges that now lie inside a component by the lightest listed ones that leave it, nearest first."""
    for i in range(start, stop):
        own = components[i]
        if listed.rows[i] < 0 or components[listed.rows[i]] != own:
            continue
        best, least = -1, np.inf
        for place in range(near.rows.shape[1]):
            bound = max(near.reduced[i, place], near.core[i])
            if bound >= least:
                break
            j = near.rows[i, place]
            if components[j] != own and max(bound, near.core[j]) < least:
                best, least = j, max(bound, near.core[j])
        listed.rows[i], listed.weights[i] = best, least


@kernel(allocates=False)
def _offer(best: _Best, components: np.ndarray, lightest: Edges) -> None:
    for i in range(len(components)):
        own = components[i]
        if best.rows[i] >= 0 and best.weights[i] < lightest.weights[own]:
            lightest.first[own], lightest.second[own], lightest.weights[own] = i, best.rows[i], best.weights[i]


@kernel(allocates=False)
def _find_doubtful(
    searched: _Best, components: np.ndarray, listed: np.ndarray, resting: int, ceilings: np.ndarray, out: np.ndarray
) -> int:
    """List the rows that could beat their component's `listed` weight, and match its best searched edge."""
    for own in range(len(listed)):
        ceilings[own] = listed[own]
    for i in range(len(components)):
        own, j = components[i], searched.rows[i]
        if j >= 0 and components[j] == own:
            searched.rows[i] = -1
        elif j >= 0:
            ceilings[own] = min(ceilings[own], searched.weights[i])
    count = 0
    for i in range(len(components)):
        own, floor = components[i], searched.weights[i]
        out[count] = i
        count += (searched.rows[i] < 0) & (own != resting) & (floor < listed[own]) & (floor <= ceilings[own])
    return count


@kernel(allocates=False)
def _merge(
    lightest: Edges, components: np.ndarray, sizes: np.ndarray, parents: np.ndarray, names: np.ndarray, tree: Edges
) -> int:
    """Add the edges to the tree, number the merged components from 0, and return how many there are."""
    edges = len(components) - len(sizes)
    for own in range(len(sizes)):
        i, j = lightest.first[own], lightest.second[own]
        if i < 0:
            continue
        a, b = find_root(parents, own), find_root(parents, components[j])
        if a != b:
            parents[max(a, b)] = min(a, b)
            tree.first[edges], tree.second[edges], tree.weights[edges] = i, j, lightest.weights[own]
            edges += 1
    # A parent is lower than its child, so it has its new name first.
    count = 0
    for own in range(len(sizes)):
        if parents[own] == own:
            names[own], sizes[count] = count, sizes[own]
            count += 1
        else:
            names[own] = names[parents[own]]
            sizes[names[own]] += sizes[own]
    for i in range(len(components)):
        components[i] = names[components[i]]
    return count
