"""The nearest centre in up to a few dozen dimensions, where storing and scanning bounds would cost more than they do.

A vector's lanes are eight rows, and centres come in fours. A four's bound is the least of float32_filter.py's for its
centres, with its number written over the last bits, so each row's three best fours stay in registers by min and max
alone. The best one or two are then refined in float64, and the next one's bound tells whether that was enough.

Bounds compare as integers. That misorders only negative ones among themselves, and a negative bound proves nothing.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.cpu.tile import PADDING, penalised
from gpuclust.backend.protocol import Assignment
from gpuclust.host.jit import kernel
from gpuclust.host.rows import Rows, read_row
from gpuclust.host.scaling import LONGEST_SQUARE, OVERFLOW, TINY, rounding_fraction
from gpuclust.host.simd import (
    bits_maximum,
    bits_minimum,
    lane_min,
    lanes_at_most,
    load,
    load_splat,
    lowest_bit,
    minimum,
    multiply_add,
    prefetch,
    splat,
    store,
    with_low_bits,
)

BLOCK = 16  # rows: two vectors
# Fours are numbered within stretches of this many, so a number moves a bound by less than the fraction TAG_ERROR.
STRETCH, TAG_ERROR = 1 << 9, 2.0**-14
# Adding row i rules out the i-th of eight distances.
RULE_OUT = np.where(np.eye(8), np.inf, 0)


class Scratch(NamedTuple):
    rows: np.ndarray  # (BLOCK, d) float64
    across: np.ndarray  # (d, BLOCK) float32, scaled
    squares: np.ndarray  # (BLOCK,) float32
    stretch: np.ndarray  # (3, BLOCK) float32: the three least bounds of a stretch
    tags: np.ndarray  # the same memory as int32
    least: np.ndarray  # (3, BLOCK) float32: those of all stretches so far
    top_fours: np.ndarray  # (3, BLOCK): their fours
    reduced: np.ndarray  # (BLOCK, 2, 4) float64: of the first two of those


def scratch(d: int) -> Scratch:
    stretch, least = np.empty((2, 3, BLOCK), np.float32)
    block = np.zeros((BLOCK, d)), np.zeros((d, BLOCK), np.float32), np.empty(BLOCK, np.float32)
    return Scratch(
        *block, stretch, stretch.view(np.int32), least, np.empty((3, BLOCK), np.int64), np.empty((BLOCK, 2, 4))
    )


class Fours(NamedTuple):
    """Centres as (fours, 1 + d, 4) arrays: a constant to start from, and then the coordinates."""

    filtered: np.ndarray  # float32: the lowered square and -2 times the coordinates, of the scaled centre
    exact: np.ndarray  # float64, with the penalties, which are infinite past the last centre
    origin: np.ndarray
    scale: float


def empty_fours(k: int, origin: np.ndarray, scale: float) -> Fours:
    shape = -(-k // 4), 1 + len(origin), 4
    filtered, exact = np.zeros(shape, np.float32), np.zeros(shape)
    filtered[:, 0], exact[:, 0] = PADDING, np.inf
    return Fours(filtered, exact, origin, scale)


@kernel(allocates=False)
def set_centres(fours: Fours, centres: np.ndarray, penalties: np.ndarray, start: int, stop: int) -> None:
    """A centre too long for float32 gets a negative bound, which leaves it to float64."""
    d = centres.shape[1]
    for j in range(start, stop):
        filtered, exact, square = fours.filtered[j // 4, :, j % 4], fours.exact[j // 4, :, j % 4], 0.0
        for u in range(d):
            square += ((centres[j, u] - fours.origin[u]) * fours.scale) ** 2
        for u in range(d):
            filtered[1 + u] = -2 * (centres[j, u] - fours.origin[u]) * fours.scale if square < LONGEST_SQUARE else 0
            exact[1 + u] = centres[j, u]
        lowered = square * (1 - rounding_fraction(d)) - TINY if square < LONGEST_SQUARE else OVERFLOW
        filtered[0] = penalised(lowered, penalties[j] * fours.scale**2, rounding_fraction(d))
        exact[0] = penalties[j]


@kernel(allocates=False)
def search(points: Rows, rows: np.ndarray, fours: Fours, work: Scratch, out: Assignment) -> None:
    """Fill `out` as `nearest.direct` does, with -1 for unsettled rows. It needs over four centres."""
    d, wants_runner_up = points.width, len(out.runner_up) > 0
    # Twice the fraction also covers the rounding of a row's square, which is summed in float32 here.
    lowering, margin = np.float32(1 - 2 * rounding_fraction(d)), (1 - 2 * TAG_ERROR) / fours.scale**2
    for start in range(0, len(rows), BLOCK):
        count = min(BLOCK, len(rows) - start)
        for r in range(count):
            prefetch(points.address + rows[min(start + r + BLOCK, len(rows) - 1)] * points.stride, points.size)
            read_row(points, rows[start + r], work.rows[r])
        for u in range(d):
            for r in range(BLOCK):
                work.across[u, r] = (work.rows[r, u] - fours.origin[u]) * fours.scale
        for half in range(0, BLOCK, 8):
            squares = splat(np.float32(0))
            for u in range(d):
                values = load(work.across, u * BLOCK + half)
                squares = multiply_add(values, values, squares)
            store(work.squares, half, squares * splat(lowering) - splat(np.float32(TINY)))
        for first in range(0, len(fours.exact), STRETCH):
            _filter_stretch(fours.filtered, first, min(first + STRETCH, len(fours.exact)), work)
            _merge_stretch(first, work)
        for r in range(BLOCK):
            # Fours that do not exist come from bounds that overflowed.
            one, two = min(work.top_fours[0, r], len(fours.exact) - 1), min(work.top_fours[1, r], len(fours.exact) - 1)
            work.top_fours[0, r], work.top_fours[1, r] = (
                (min(one, two), max(one, two)) if wants_runner_up else (one, two)
            )
        for rank in range(1 + wants_runner_up):
            _refine(fours.exact, rank, work)
        for r in range(count):
            i, one, two = start + r, work.top_fours[0, r], work.top_fours[1, r]
            if wants_runner_up:
                a, b = load(work.reduced, 8 * r), load(work.reduced, 8 * r + 4)
                best, place = _least(a, b)
                farthest, other = _least(a + load(RULE_OUT, 8 * place), b + load(RULE_OUT, 8 * place + 4))
                out.runner_up[i], out.second[i] = farthest, 4 * (one if other < 4 else two) + other % 4
            else:
                a = load(work.reduced, 8 * r)
                best, place = _least(a, a)
                farthest = best
            if len(out.squared):
                out.squared[i] = best
            sure = work.squares[r] < LONGEST_SQUARE and farthest < work.least[2 if wants_runner_up else 1, r] * margin
            out.labels[i] = 4 * (one if place < 4 else two) + place % 4 if sure else -1


@kernel(allocates=False)
def _filter_stretch(terms: np.ndarray, first: int, last: int, work: Scratch) -> None:
    d, low, high, none = len(work.across), load(work.squares, 0), load(work.squares, 8), splat(np.float32(PADDING))
    of_low = of_high = none, none, none
    for four in range(first, last):
        at = 4 * (d + 1) * four
        a, b = load_splat(terms, at), load_splat(terms, at + 1)
        c, e = load_splat(terms, at + 2), load_splat(terms, at + 3)
        a, a2, b, b2, c, c2, e, e2 = low + a, high + a, low + b, high + b, low + c, high + c, low + e, high + e
        for u in range(d):
            at += 4
            x, y, value = load(work.across, u * BLOCK), load(work.across, u * BLOCK + 8), load_splat(terms, at)
            a, a2, value = multiply_add(x, value, a), multiply_add(y, value, a2), load_splat(terms, at + 1)
            b, b2, value = multiply_add(x, value, b), multiply_add(y, value, b2), load_splat(terms, at + 2)
            c, c2, value = multiply_add(x, value, c), multiply_add(y, value, c2), load_splat(terms, at + 3)
            e, e2 = multiply_add(x, value, e), multiply_add(y, value, e2)
        of_low, of_high = _keep(of_low, a, b, c, e, four - first), _keep(of_high, a2, b2, c2, e2, four - first)
    for rank in range(3):
        store(work.stretch, rank * BLOCK, of_low[rank])
        store(work.stretch, rank * BLOCK + 8, of_high[rank])


@kernel(allocates=False, forceinline=True)
def _keep(kept: Any, a: Any, b: Any, c: Any, e: Any, tag: int) -> Any:
    best, second, third = kept
    bound = with_low_bits(bits_minimum(bits_minimum(a, b), bits_minimum(c, e)), STRETCH - 1, tag)
    loser = bits_maximum(best, bound)
    return bits_minimum(best, bound), bits_minimum(second, loser), bits_minimum(third, bits_maximum(second, loser))


@kernel(allocates=False)
def _merge_stretch(first: int, work: Scratch) -> None:
    least, top_fours = work.least, work.top_fours
    for rank in range(3):
        for r in range(BLOCK):
            bound, four, place = work.stretch[rank, r], first + (work.tags[rank, r] & STRETCH - 1), rank
            if first:
                if not bound < least[2, r]:
                    continue
                place = 2
                while place and bound < least[place - 1, r]:
                    least[place, r], top_fours[place, r] = least[place - 1, r], top_fours[place - 1, r]
                    place -= 1
            least[place, r], top_fours[place, r] = bound, four


@kernel(allocates=False)
def _refine(fours: np.ndarray, rank: int, work: Scratch) -> None:
    """Refine each row's four of this rank. Four rows go at a time, so that no sum waits for its last term."""
    d, top_fours = len(work.across), work.top_fours[rank]
    for r in range(0, BLOCK, 4):
        size = 4 * (d + 1)
        p, q, s, t = size * top_fours[r], size * top_fours[r + 1], size * top_fours[r + 2], size * top_fours[r + 3]
        a, b, c, e = load(fours, p), load(fours, q), load(fours, s), load(fours, t)
        for u in range(d):
            at, step = r * d + u, 4 * u + 4
            gap_a = load_splat(work.rows, at) - load(fours, p + step)
            gap_b = load_splat(work.rows, at + d) - load(fours, q + step)
            gap_c = load_splat(work.rows, at + 2 * d) - load(fours, s + step)
            gap_e = load_splat(work.rows, at + 3 * d) - load(fours, t + step)
            a, b = multiply_add(gap_a, gap_a, a), multiply_add(gap_b, gap_b, b)
            c, e = multiply_add(gap_c, gap_c, c), multiply_add(gap_e, gap_e, e)
        for later, reduced in enumerate((a, b, c, e)):
            store(work.reduced, 8 * (r + later) + 4 * rank, reduced)


@kernel(allocates=False, forceinline=True)
def _least(a: Any, b: Any) -> tuple[float, int]:
    """The least of eight distances, and the first place that has it."""
    least = lane_min(minimum(a, b))
    return least, lowest_bit(lanes_at_most(a, splat(least)) | lanes_at_most(b, splat(least)) << 4)
