"""Each row's shortlist of near centres, and the best of them by Hartigan's rule, from int8 codes.

A search of all centres leaves the list nearly for free. Trying it again costs a dozen dot products, whatever k is.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend import hartigan_cost
from gpuclust.backend.cpu import int8_filter
from gpuclust.backend.cpu.int8_filter import SCALE, SQUARE
from gpuclust.backend.cpu.rows import CpuRows
from gpuclust.backend.cpu.tile import PANEL, panel_at_most
from gpuclust.host.jit import kernel
from gpuclust.host.memory import aligned_zeros, scratch_row
from gpuclust.host.rows import CODE_ZERO, Rows, dot, rows_of
from gpuclust.host.simd import bit_count, lanes_at_most, load, load_splat, lowest_bit, minimum, prefetch, splat, store
from gpuclust.host.threads import map_rows

# A list has the centres up to the RANK-th least of PANEL minima, each over every PANEL-th centre: 11 on average.
LENGTH, RANK, MIN_PRUNED = 16, 8, 4
NO_SHORTLISTS = np.empty((0, LENGTH), np.int32)

_growth = kernel(hartigan_cost.growth, allocates=False, forceinline=True)
_spherical_growth = kernel(hartigan_cost.spherical_growth, allocates=False, forceinline=True)


@kernel(allocates=False, no_cpython_wrapper=True)
def write_shortlist(line: np.ndarray, k: int, nearest: int, minima: np.ndarray, out: np.ndarray) -> None:
    """List the `nearest` centre, whose entry in this line of estimates is infinite, and then others. Pad with -1."""
    low = high = splat(np.float32(np.inf))
    for j in range(0, k, PANEL):
        low, high = minimum(low, load(line, j)), minimum(high, load(line, j + 8))
    store(minima, 0, low)
    store(minima, 8, high)
    limit = np.float32(np.inf)
    for lane in range(PANEL):
        value = load_splat(minima, lane)
        at_most = bit_count(lanes_at_most(low, value) | lanes_at_most(high, value) << 8)
        limit = min(limit, minima[lane] if at_most >= RANK else limit)
    for place in range(LENGTH):
        out[place] = -1
    out[0], count = nearest, 1
    for panel in range(0, k, PANEL):
        near = panel_at_most(line, panel, limit)
        while near and count < LENGTH and panel + lowest_bit(near) < k:
            out[count] = panel + lowest_bit(near)
            near &= near - 1
            count += 1


class _Means(NamedTuple):
    codes: np.ndarray
    terms: np.ndarray
    mass: np.ndarray  # as it was when the mean was encoded
    squares: np.ndarray  # the squared lengths, if the clusters are spherical


class ShortlistSearch:
    """See `FusedSteps.shortlist_search`. It encodes a mean again only if its rows have changed."""

    def __init__(self, points: CpuRows, lists: np.ndarray, sums: np.ndarray, mass: np.ndarray, spherical: bool) -> None:
        (k, d), self.points, self.lists, self.sums, self.mass = sums.shape, points, lists, sums, mass
        self.chunks, padded = int8_filter.layout(d)
        codes = aligned_zeros(np.uint8, k, padded), np.empty((k, 4), np.float32)
        self.means, self.stale = _Means(*codes, np.empty(k), np.empty(k * spherical)), np.ones(k, bool)

    def __call__(self, rows: np.ndarray, own: np.ndarray, weights: np.ndarray) -> np.ndarray:
        points, means, (origin, scale), d = self.points, self.means, self.points.scaling, self.points.shape[1]
        stale, best, padded = np.flatnonzero(self.stale), np.empty_like(own), means.codes.shape[1]
        means.mass[:] = self.mass
        factors = 1 / np.maximum(self.mass, 1e-300)

        def encode(start: int, stop: int) -> None:
            scratch = scratch_row(d), aligned_zeros(np.float32, padded + 8)
            _encode(rows_of(self.sums, factors), stale[start:stop], origin, scale, self.chunks, means, *scratch)

        def choose(start: int, stop: int) -> None:
            entries, row = (column[start:stop] for column in (rows, own, weights)), aligned_zeros(np.int16, padded)
            _choose(
                points.codes,
                points.terms,
                self.lists,
                *entries,
                means,
                scale**-2,
                row,
                np.empty(LENGTH),
                best[start:stop],
            )

        map_rows(encode, len(stale), 2 * d + 100)
        map_rows(choose, len(rows), d + 300)
        moved = best != own
        self.stale[:] = False
        self.stale[own[moved]] = self.stale[best[moved]] = True
        return best


@kernel(allocates=False)
def _encode(
    sums: Rows,
    chosen: np.ndarray,
    origin: np.ndarray,
    scale: float,
    chunks: int,
    means: _Means,
    row: np.ndarray,
    scaled: np.ndarray,
) -> None:
    for j in chosen:
        int8_filter.encode(sums, j, j + 1, origin, scale, chunks, means.codes, means.terms, row, scaled)
        if len(means.squares):
            means.squares[j] = dot(row, row)  # `encode` has left the mean there.


@kernel(allocates=False)
def _choose(
    codes: np.ndarray,
    terms: np.ndarray,
    lists: np.ndarray,
    rows: np.ndarray,
    own: np.ndarray,
    weights: np.ndarray,
    means: _Means,
    unit: float,
    row: np.ndarray,
    costs: np.ndarray,
    best: np.ndarray,
) -> None:
    width = codes.shape[1]
    for r in range(len(rows)):
        i, ahead, total = rows[r], rows[min(r + 2, len(rows) - 1)], np.int32(0)
        prefetch(np.int64(codes.ctypes.data) + ahead * width, width)
        prefetch(np.int64(lists.ctypes.data) + ahead * lists.strides[0], lists.strides[0])
        for u in range(width):
            row[u] = np.int16(codes[i, u]) - CODE_ZERO
            total = np.int32(total + row[u])
        listed, count = lists[i], 0
        while count < LENGTH and listed[count] >= 0:
            j = listed[count]
            # The sum may wrap, but ends on the true product, which fits in 32 bits.
            product, line = np.int32(-CODE_ZERO * total), means.codes[j]
            for u in range(width):
                product = np.int32(product + np.int32(row[u]) * np.int32(line[u]))
            squared = (
                terms[i, SQUARE] + means.terms[j, SQUARE] - 2.0 * terms[i, SCALE] * means.terms[j, SCALE] * product
            )
            mass, added, squared = means.mass[j], -weights[r] if j == own[r] else weights[r], max(squared * unit, 0.0)
            if len(means.squares):
                cost = _spherical_growth(mass, added, squared, means.squares[j])
            else:
                cost = _growth(mass, added, squared)
            costs[count] = cost if mass > 0 else np.inf
            count += 1
        best[r] = _best_and_prune(listed, costs[:count], own[r])


@kernel(allocates=False, no_cpython_wrapper=True)
def _best_and_prune(listed: np.ndarray, costs: np.ndarray, own: int) -> int:
    """The cluster to go to. A long list then loses the centres of more than its mean cost, which seldom win later."""
    best, saving, least, total = own, 0.0, np.inf, 0.0
    for place in range(len(costs)):
        is_own = listed[place] == own
        saving, costs[place] = (-costs[place], 0.0) if is_own else (saving, costs[place])
        best, least = (listed[place], costs[place]) if (costs[place] < least) & ~is_own else (best, least)
        total += costs[place]
    if len(costs) > MIN_PRUNED:
        kept, limit = 0, max(total / (len(costs) - 1), least)
        for place in range(len(costs)):
            centre, listed[place] = listed[place], -1
            listed[kept] = centre
            kept += (costs[place] <= limit) | (centre == own)
        if kept < len(costs):
            listed[kept] = -1
    return best if least < saving else own
