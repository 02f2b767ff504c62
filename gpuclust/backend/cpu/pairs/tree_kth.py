"""Each row's distance to its k-th nearest row, by counting in a k-d tree, with no list of the k.

Rows that are close have nearly the same answer, so one row's answer gives the next a band in which to expect its own.
Rows nearer than the band are only counted, whole nodes at a time, and the answer is selected among those in the band.
If the counts show that it lies to one side, the next band is on that side, and the third is all of that side.
No guess changes an answer.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.cpu.kd_tree import CHILD, LEAF, START, STOP, Tree
from gpuclust.backend.cpu.pairs.tree_walk import (
    Walk,
    begin,
    enclosed,
    exact,
    inner,
    map_packets,
    outer,
    packet,
    pop,
    push_children,
    scan,
    touching,
)
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.host.jit import kernel
from gpuclust.host.reduced_distance import inlined
from gpuclust.host.simd import bit_count, lanes_at_most, load, lowest_bit, splat

# The band reaches this factor below and above the guessed reduced distance.
BAND = 1.2


class _Bands(NamedTuple):
    """For each query of a packet, the reduced distances in (low, high]."""

    low: np.ndarray
    high: np.ndarray
    nearer: np.ndarray  # how many rows are at most `low` away
    values: np.ndarray  # (LEAF, 2 * rank + LEAF)
    held: np.ndarray  # how many of the values are in use


def kth_nearest(tree: Tree, k: int, progress: Progress) -> np.ndarray:
    """By row, the reduced distance to the k-th nearest other row."""
    out, rank = np.empty(len(tree.order)), k + 1  # A row is its own nearest.

    def search(leaves: np.ndarray, walk: Walk) -> None:
        (low, high), (nearer, held) = np.zeros((2, LEAF)), np.zeros((2, LEAF), np.int64)
        _search(tree, leaves, rank, _Bands(low, high, nearer, np.empty((LEAF, 2 * rank + LEAF)), held), walk, out)

    map_packets(search, tree, progress)
    return out


@kernel(allocates=False)
def _search(tree: Tree, leaves: np.ndarray, rank: int, bands: _Bands, walk: Walk, out: np.ndarray) -> None:
    guess = 0.0
    for leaf in leaves:
        first, members = packet(tree, leaf)
        # The leaf's first row goes ahead, to give the others their guess.
        for live in (members & 1, members & ~1):
            for q in range(LEAF):
                bands.low[q], bands.high[q] = guess / BAND, guess * BAND
            for reach in (BAND**2, np.inf, np.inf):
                _fill_bands(tree, leaf, live, rank, bands, walk)
                live = _settle(tree, first, live, rank, reach, bands, out)
            guess = out[tree.order[first]]


@inlined
def _settle(tree: Tree, first: int, live: int, rank: int, reach: float, bands: _Bands, out: np.ndarray) -> int:
    """Answer the queries whose band holds the answer. Returns the others, whose next bands span `reach`."""
    missed = 0
    while live:
        q = lowest_bit(live)
        live &= live - 1
        wanted = rank - bands.nearer[q]
        if wanted > bands.held[q]:
            bands.low[q], bands.high[q] = bands.high[q], bands.high[q] * reach if reach < np.inf else np.inf
            missed |= 1 << q
        elif wanted > 0:
            out[tree.order[first + q]] = _select(bands.values[q, : bands.held[q]], wanted - 1)
        elif bands.low[q] > 0:
            bands.low[q], bands.high[q] = bands.low[q] / reach, bands.low[q]
            missed |= 1 << q
        else:
            out[tree.order[first + q]] = 0.0
    return missed


@kernel(allocates=False)
def _fill_bands(tree: Tree, leaf: int, wanting: int, rank: int, bands: _Bands, walk: Walk) -> None:
    first = tree.nodes[leaf, START]
    for q in range(LEAF):
        walk.inner[q], walk.outer[q] = inner(tree, bands.low[q]), outer(tree, bands.high[q])
        bands.nearer[q] = bands.held[q] = 0
    top = begin(walk, wanting)
    while top and wanting:
        top, node, live = pop(walk, top)
        live = touching(tree, node, tree, first, live & wanting, walk)
        whole = enclosed(tree, node, tree, first, live, walk)
        if tree.nodes[node, CHILD]:
            if live != whole:
                top = push_children(tree, node, tree, leaf, live ^ whole, walk, top)
            live = whole
        while live:
            q = lowest_bit(live)
            live &= live - 1
            if whole >> q & 1:
                bands.nearer[q] += tree.nodes[node, STOP] - tree.nodes[node, START]
            else:
                _scan_leaf(tree, node, first, q, bands, walk)
            wanted = rank - bands.nearer[q]
            if wanted <= 0:
                wanting &= ~(1 << q)
            elif bands.held[q] >= 2 * wanted:
                # The nearest `wanted` stay, and only a row that is strictly nearer than the last can change the answer.
                bands.high[q] = np.nextafter(_select(bands.values[q, : bands.held[q]], wanted - 1), 0.0)
                bands.held[q], walk.outer[q] = wanted, outer(tree, bands.high[q])


@inlined
def _scan_leaf(tree: Tree, leaf: int, first: int, q: int, bands: _Bands, walk: Walk) -> None:
    hits, start = scan(tree, leaf, tree, first + q, walk.outer[q], walk), tree.nodes[leaf, START]
    if not hits:
        return
    sure, limit = 0, splat(walk.inner[q])
    for v in range(0, LEAF, 4):
        sure |= lanes_at_most(load(walk.reduced, v), limit) << v
    nearer, held, low, high = bit_count(hits & sure), bands.held[q], bands.low[q], bands.high[q]
    hits &= ~sure
    while hits:
        b = lowest_bit(hits)
        hits &= hits - 1
        value = exact(tree, start + b, tree, first + q, walk.reduced[b])
        bands.values[q, np.uint64(held)] = value
        held += (low < value) & (value <= high)
        nearer += value <= low
    bands.nearer[q] += nearer
    bands.held[q] = held


@kernel(allocates=False)
def _select(values: np.ndarray, place: int) -> float:
    """Quickselect: the value that sorting would put at `place`. It goes there, with none greater before it."""
    start, stop = 0, len(values)
    while True:
        a, b, c = values[start], values[(start + stop) // 2], values[stop - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        middle = _move_ahead(values, start, stop, pivot)
        if place < middle:
            stop = middle
        elif middle > start:
            start = middle
        else:  # The pivot is the least value, so its copies go first.
            start = _move_ahead(values, start, stop, np.nextafter(pivot, np.inf))
            if place < start or pivot == np.inf:
                return pivot


@inlined
def _move_ahead(values: np.ndarray, start: int, stop: int, pivot: float) -> int:
    """Put the values below the pivot first, and return where the rest begin. No branch depends on the data."""
    end = np.uint64(start)
    for i in range(np.uint64(start), np.uint64(stop)):
        value = values[i]
        values[i] = values[end]
        values[end] = value
        end += np.uint64(value < pivot)
    return np.int64(end)  # type: ignore[return-value]
