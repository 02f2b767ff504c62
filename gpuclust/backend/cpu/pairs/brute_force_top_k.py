"""Top-k by brute force: list each query's candidates, and refine them last, when its limit is nearly final.

A query's limit only falls, and a pair is dropped only if its lower bound proves it to be beyond the limit. So the
answer is exact if the k-th refined distance ends within the limit, however the limit was chosen. That leaves us free to
guess: the limit follows the k-th least of the pairs' *likely* upper bounds, which cost no refinement. The few queries
that fail the final check are searched again without guesses. A list that fills up is refined at once.

In a `symmetric` search of all rows against themselves, a query sees only its own tile and the earlier ones, and offers
each pair of an earlier tile to the other row too, under that row's lock. The lists then vary with the threads' timing,
but the answer does not.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.cpu import tuning
from gpuclust.backend.cpu.filters import pair_width
from gpuclust.backend.cpu.pairs import reductions
from gpuclust.backend.cpu.pairs.brute_force import (
    BruteForce,
    Scratch,
    filter_tile,
    map_query_blocks,
    new_scratch,
    plan_tiles,
    pruning_radius,
    refine,
)
from gpuclust.backend.cpu.pairs.reductions import TopK
from gpuclust.backend.pairs_protocol import Progress, quiet
from gpuclust.host.jit import kernel
from gpuclust.host.reduced_distance import inlined
from gpuclust.host.rows import prefetch_row
from gpuclust.host.scaling import TINY
from gpuclust.host.simd import CACHE_LINE, PANEL, load, maximum, minimum, prefetch, splat, store
from gpuclust.host.sorted_keys import list_address, lock, unlock
from gpuclust.host.threads import map_rows
from gpuclust.host.top_k import NO_ROW, near_kth_least, offer

AHEAD = 12  # hits, whose lists are fetched in advance
WHOLE_COLUMNS = 2 * PANEL  # It divides TILE, so that no tile grows beyond that.


class _Lists(NamedTuple):
    """The candidates of the queries from `first` on."""

    first: int
    likely_fraction: float  # of the width between a pair's bounds, below which its distance is likely to lie
    limits: np.ndarray  # reduced distances
    cutoffs: np.ndarray  # float32: no pair within the limit has a greater bound
    guesses: np.ndarray  # float32, scaled: minus infinity, then the k least likely upper bounds, ascending
    counts: np.ndarray
    bounds: np.ndarray  # (queries, capacity) float32
    positions: np.ndarray
    locks: np.ndarray


def top_k(brute: BruteForce, rows: np.ndarray, job: TopK, progress: Progress) -> None:
    """Fill `job`. In a symmetric search, the queries are the indexed rows in their order."""
    guessing = brute.two_sided and job.rows.shape[1] <= tuning.MAX_GUESSED_NEIGHBORS
    limits = (_both_ways if brute.symmetric else _one_way)(brute, rows, job, guessing, progress)
    if len(unproven := np.flatnonzero(job.reduced[job.slots, -1] > limits)):
        again = job._replace(slots=job.slots[unproven], own=job.own[unproven] if len(job.own) else job.own)
        _one_way(brute._replace(symmetric=False), rows[unproven], again, False, quiet)


def _one_way(brute: BruteForce, rows: np.ndarray, job: TopK, guessing: bool, progress: Progress) -> np.ndarray:
    """Returns the final limits."""
    limits = np.empty(len(rows))

    def search(start: int, stop: int, scratch: Scratch) -> None:
        lists = _new_lists(brute, job, start, stop, guessing)
        _collect(brute, rows, start, stop, job, lists, scratch)
        _finish(brute, rows, start, stop, job, lists, scratch)
        limits[start:stop] = lists.limits

    map_query_blocks(search, brute, len(rows), progress)
    return limits


def _both_ways(brute: BruteForce, rows: np.ndarray, job: TopK, guessing: bool, progress: Progress) -> np.ndarray:
    """Returns the final limits."""
    n = len(rows)
    # No tile is skipped, so none need keep to its ball. Tiles of whole register tiles waste no products at their ends.
    brute = brute._replace(starts=np.minimum(-(-brute.starts // WHOLE_COLUMNS) * WHOLE_COLUMNS, n))
    lists = _new_lists(brute, job, 0, n, guessing)

    def collect(start: int, stop: int, scratch: Scratch) -> None:
        _collect(brute, rows, start, stop, job, lists, scratch)
        progress((stop**2 - start**2) / n**2)

    def finish(start: int, stop: int) -> None:
        _finish(brute, rows, start, stop, job, lists, new_scratch(brute, 1))

    map_query_blocks(collect, brute, n)
    map_rows(finish, n, 2 * job.rows.shape[1] * (brute.points.width + tuning.REFINE_CYCLES))
    return lists.limits


def _finish(
    brute: BruteForce, rows: np.ndarray, start: int, stop: int, job: TopK, lists: _Lists, scratch: Scratch
) -> None:
    _shorten(brute, rows, start, stop, job, lists, 0, scratch)
    reductions.finish_top_k(job, start, stop)


def _new_lists(brute: BruteForce, job: TopK, start: int, stop: int, guessing: bool) -> _Lists:
    """Empty lists for these queries, whose results are cleared too."""
    count, k, slots = stop - start, job.rows.shape[1], job.slots[start:stop]
    job.reduced[slots], job.rows[slots] = np.inf, NO_ROW
    guesses = np.full((count, 1 + -(-k // 8) * 8 * guessing), np.inf, np.float32)
    guesses[:, 0] = -np.inf
    shape = count, tuning.listed_candidates(k)
    return _Lists(
        start,
        tuning.likely_fraction(brute.points.width),
        np.full(count, np.inf),
        np.full(count, np.inf, np.float32),
        guesses,
        np.zeros(count, np.int64),
        np.empty(shape, np.float32),
        np.empty(shape, np.uint32 if len(brute.order) < 2**32 else np.int64),
        np.zeros(count, np.uint8),
    )


@kernel(allocates=False)
def _collect(
    brute: BruteForce, rows: np.ndarray, start: int, stop: int, job: TopK, lists: _Lists, scratch: Scratch
) -> None:
    """List the candidates of one block of queries."""
    block, symmetric, k = rows[start:stop], brute.symmetric, job.rows.shape[1]
    for tile in scratch.visits[: plan_tiles(brute, block, scratch)]:
        first, last = brute.starts[tile], brute.starts[tile + 1]
        if symmetric and first >= stop:
            continue
        for q in range(start, stop):
            wanted = first <= q if symmetric else reductions.may_enter_top_k(job, q, 0.0, brute.order[first])
            scratch.limits[q - start] = lists.limits[q - lists.first] if wanted else -1.0
        if symmetric:
            cutoffs, others = scratch.cutoffs[first % PANEL :], lists.cutoffs[first:last]
            for c in range(len(others)):
                cutoffs[c] = others[c] if last < stop else -np.inf
        hits, ordered = filter_tile(brute, tile, np.int64(0), block, scratch), 0
        for hit in range(hits):
            r = scratch.slots[hit]
            if hit == ordered:
                while ordered < hits and scratch.slots[ordered] == r:
                    ordered += 1
                if ordered - hit > 2 * k:
                    _likeliest_first(scratch.bounds[hit:ordered], scratch.positions[hit:ordered], k)
            if symmetric and hit + AHEAD < hits:
                _prefetch_list(lists, scratch.positions[hit + AHEAD])
            q, position, bound = start + r, scratch.positions[hit], scratch.bounds[hit]
            # The pair goes to the query's list, and then, with the roles swapped, to the other row's.
            for _ in range(2 if symmetric and last <= q else 1):
                own = q - lists.first
                if bound <= lists.cutoffs[own] and brute.order[position] != reductions.own_row(job.own, q):
                    width = pair_width(brute.prefilter, block[r], scratch.positions[hit], scratch.widths[r])
                    guess = np.float32(bound + lists.likely_fraction * width)
                    if symmetric:
                        lock(np.int64(lists.locks.ctypes.data) + own)
                    if lists.counts[own] == lists.bounds.shape[1]:
                        _shorten(brute, rows, q, q + 1, job, lists, 3 * lists.counts[own] // 4, scratch)
                    place = lists.counts[own]
                    lists.bounds[own, place], lists.positions[own, place] = bound, position
                    lists.counts[own] = place + 1
                    if lists.guesses.shape[1] > 1 and guess < lists.guesses[own, k]:
                        _insert(lists.guesses, own, guess)
                        _lower_limit(brute, lists, own, max(lists.guesses[own, k], 0.0) / (brute.scale * brute.scale))
                    if symmetric:
                        unlock(np.int64(lists.locks.ctypes.data) + own)
                q, position = position, q


@inlined
def _prefetch_list(lists: _Lists, own: int) -> None:
    prefetch(list_address(lists.bounds, own) + lists.counts[own] * lists.bounds.itemsize, 1)
    prefetch(list_address(lists.positions, own) + lists.counts[own] * lists.positions.itemsize, 1)
    prefetch(list_address(lists.guesses, own), 2 * CACHE_LINE)


@inlined
def _insert(guesses: np.ndarray, own: int, guess: np.float32) -> None:
    """Each place takes max(the one before, min(its own, guess)), from the end backwards."""
    first = own * guesses.shape[1]
    for place in range(first + guesses.shape[1] - 8, first, -8):
        store(guesses, place, maximum(load(guesses, place - 1), minimum(load(guesses, place), splat(guess))))


@inlined
def _lower_limit(brute: BruteForce, lists: _Lists, own: int, limit: float) -> None:
    if limit < lists.limits[own]:
        lists.limits[own] = limit
        lists.cutoffs[own] = pruning_radius(brute, limit) * (1 + 2.0**-22) + TINY


@kernel(allocates=False)
def _shorten(
    brute: BruteForce, rows: np.ndarray, start: int, stop: int, job: TopK, lists: _Lists, room: int, scratch: Scratch
) -> None:
    """Drop these queries' candidates beyond the limit. Where more than `room` remain, refine them all."""
    vectors = scratch.query, scratch.column, scratch.loaded
    for q in range(start, stop):
        own, slot, count = q - lists.first, job.slots[q], 0
        bounds, positions = lists.bounds[own], lists.positions[own]
        for i in range(lists.counts[own]):
            bounds[count], positions[count] = bounds[i], positions[i]
            count += bounds[i] <= lists.cutoffs[own]
        lists.counts[own] = count if count <= room else 0
        if count <= room:
            continue
        _likeliest_first(bounds[:count], positions, job.rows.shape[1])
        for i in range(count):
            if i + 2 < count and bounds[i + 2] <= lists.cutoffs[own]:
                prefetch_row(brute.points, brute.order[positions[i + 2]])
            other = brute.order[positions[i]]
            if bounds[i] <= lists.cutoffs[own] and reductions.may_enter_top_k(job, q, 0.0, other):
                reduced = refine(brute.queries, rows[q], brute.points, other, brute.p, vectors)
                offer(job.reduced[slot], job.rows[slot], reduced, other)
                _lower_limit(brute, lists, own, job.reduced[slot, 0])


@kernel(allocates=False)
def _likeliest_first(bounds: np.ndarray, positions: np.ndarray, k: int) -> None:
    """Bring about k of the least bounds to the front. Refining those first lowers the limit at once."""
    if len(bounds) <= 2 * k:
        return
    high, front = near_kth_least(bounds, k), 0
    for i in range(len(bounds)):
        if bounds[i] <= high:
            bounds[i], bounds[front] = bounds[front], bounds[i]
            positions[i], positions[front] = positions[front], positions[i]
            front += 1
