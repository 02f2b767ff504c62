"""Kohonen's LVQ1 rule, one row at a time, on the host.

Each step finds the nearest prototype exactly. From scaled float32 copies, |w|^2 - 2 x.w errs by less than
slack * (|x|^2 + |w|^2), by the bound of host/scaling.py. Only the prototypes that this leaves as candidates are refined
in float64. A prototype moves at every step, so a backend's `nearest`, which packs all centres first, would not do.

Reading the prototypes would be the bottleneck, so BLOCK rows are filtered at once. After each step, the rows still
to come are filtered again against the one prototype that has moved.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.host.jit import REORDER, kernel
from gpuclust.host.memory import aligned_zeros
from gpuclust.host.rows import Rows, dot, read_row, squared_distance
from gpuclust.host.scaling import LONGEST_SQUARE, OVERFLOW, TINY, centre_and_scale, rounding_fraction
from gpuclust.host.simd import lane_sum, load, multiply_add, prefetch, splat

# BLOCK x GROUP sums, a vector of each prototype and one of a row fill the 16 registers.
BLOCK, GROUP, LANES = 4, 3, 8


class Learner(NamedTuple):
    """Where an array has k + BLOCK entries, those of the current rows follow those of the prototypes."""

    prototypes: np.ndarray  # (k, d) float64, changed in place
    classes: np.ndarray  # (k,) int32
    spherical: bool
    origin: np.ndarray
    scale: float
    slack: float
    scaled: np.ndarray  # (k + BLOCK, d padded to LANES) float32, scaled
    squares: np.ndarray  # (k + BLOCK,) float64 scaled squared lengths
    offsets: np.ndarray  # (k,) float32: the prototypes' squares, lowered by the slack
    dots: np.ndarray  # (BLOCK, k + GROUP) float32
    row: np.ndarray  # (d,) float64


def learner(prototypes: np.ndarray, classes: np.ndarray, spherical: bool, origin: np.ndarray, scale: float) -> Learner:
    k, d = prototypes.shape
    scaled = aligned_zeros(np.float32, k + BLOCK, -(-d // LANES) * LANES)
    scratch = np.empty(k + BLOCK), np.empty(k, np.float32), np.empty((BLOCK, k + GROUP), np.float32), np.empty(d)
    return Learner(prototypes, classes, spherical, origin, scale, rounding_fraction.py_func(d), scaled, *scratch)


@kernel(allocates=False)
def learn(model: Learner, rows: Rows, order: np.ndarray, classes: np.ndarray, first_rate: float, fall: float) -> None:
    """Present the rows `order`, whose classes are `classes`, the i-th of them at the rate first_rate - i * fall."""
    k, scaled, row = len(model.prototypes), model.scaled, model.row
    for j in range(k):
        _note_square(model, j, centre_and_scale(model.prototypes[j], model.origin, model.scale, scaled[j]))
    lead = BLOCK * (1 + 256 // rows.size)
    for first in range(0, len(order), BLOCK):
        count = min(BLOCK, len(order) - first)
        for r in range(count):
            _read(rows, order[first + r], model.spherical, row)
            model.squares[k + r] = centre_and_scale(row, model.origin, model.scale, scaled[k + r])
        _filter(scaled, model.dots, rows, order[first + lead : first + lead + BLOCK])
        for r in range(count):
            _read(rows, order[first + r], model.spherical, row)
            winner, rate = _refine(model, r), first_rate - (first + r) * fall
            signed = rate if model.classes[winner] == classes[first + r] else -rate
            square = _move(model.prototypes[winner], row, signed, model.origin, model.scale, scaled[winner])
            if model.spherical:
                _normalise(model.prototypes[winner])
                square = centre_and_scale(model.prototypes[winner], model.origin, model.scale, scaled[winner])
            _note_square(model, winner, square)
            for later in range(r + 1, count):
                model.dots[later, winner] = _float32_dot(scaled[k + later], scaled[winner])


@kernel(allocates=False, inline="always")
def _read(rows: Rows, number: int, spherical: bool, out: np.ndarray) -> None:
    read_row(rows, number, out)
    if spherical:
        _normalise(out)


@kernel(allocates=False)
def _normalise(vector: np.ndarray) -> None:
    square = dot(vector, vector)
    if square < 1e-250:
        for u in range(len(vector)):
            vector[u] *= 2.0**500
        square = dot(vector, vector)
    inverse = 1 / np.sqrt(square)
    for u in range(len(vector)):
        vector[u] *= inverse


@kernel(allocates=False, inline="always")
def _note_square(model: Learner, j: int, square: float) -> None:
    """A prototype too long for float32 gets the least bound, and then all prototypes are refined."""
    model.squares[j], model.offsets[j] = square, square * (1 - model.slack)
    if not square < LONGEST_SQUARE:
        model.offsets[j] = OVERFLOW
        for u in range(model.scaled.shape[1]):
            model.scaled[j, u] = 0


@kernel(allocates=False)
def _times_group(x: Any, group: Any, sums: Any) -> Any:
    return multiply_add(x, group[0], sums[0]), multiply_add(x, group[1], sums[1]), multiply_add(x, group[2], sums[2])


@kernel(allocates=False, inline="always")
def _put(line: np.ndarray, j: int, sums: Any) -> None:
    line[j], line[j + 1], line[j + 2] = lane_sum(sums[0]), lane_sum(sums[1]), lane_sum(sums[2])


@kernel(allocates=False)
def _filter(scaled: np.ndarray, dots: np.ndarray, rows: Rows, coming: np.ndarray) -> None:
    """The dot products of the current rows with all prototypes, while fetching the rows `coming`."""
    k, width = scaled.shape[0] - BLOCK, scaled.shape[1]
    # More fetches at once than the core can track would stall it, so they are spread over the work.
    stride, fetched = 64 * -(-rows.size * GROUP // (64 * k)), 0
    for j in range(0, k, GROUP):
        for number in coming:
            prefetch(rows.address + number * rows.stride + fetched, min(stride, rows.size + 63 - fetched))
        fetched += stride
        a = b = c = e = (splat(np.float32(0)), splat(np.float32(0)), splat(np.float32(0)))
        for u in range(0, width, LANES):
            w, x = j * width + u, k * width + u
            group = load(scaled, w), load(scaled, w + width), load(scaled, w + 2 * width)
            a, b = _times_group(load(scaled, x), group, a), _times_group(load(scaled, x + width), group, b)
            c = _times_group(load(scaled, x + 2 * width), group, c)
            e = _times_group(load(scaled, x + 3 * width), group, e)
        _put(dots[0], j, a)
        _put(dots[1], j, b)
        _put(dots[2], j, c)
        _put(dots[3], j, e)


@kernel(allocates=False, fastmath=REORDER)
def _float32_dot(a: np.ndarray, b: np.ndarray) -> np.float32:
    total = np.float32(0)
    for u in range(len(a)):
        total += a[u] * b[u]
    return total


@kernel(allocates=False, inline="always")
def _refine(model: Learner, r: int) -> int:
    """The nearest prototype of the r-th current row, which is in `model.row`, with ties to the lower index."""
    dots, offsets, k = model.dots[r], model.offsets, len(model.offsets)
    winner, least, second = 0, np.float32(np.inf), np.float32(np.inf)
    for j in range(k):
        value = offsets[j] - (dots[j] + dots[j])
        if value < second:
            winner, least, second = (j, value, least) if value < least else (winner, least, value)
    both = model.squares[k + r] + model.squares[winner]
    limit = least + 3 * (model.slack * both + TINY) if both < LONGEST_SQUARE else np.inf
    if not second > limit:
        best = np.inf
        for j in range(k):
            if not offsets[j] - (dots[j] + dots[j]) > limit:
                squared = squared_distance(model.row, model.prototypes[j])
                if squared < best:
                    winner, best = j, squared
    return winner


@kernel(allocates=False, fastmath={"contract"})
def _step(value: float, target: float, rate: float) -> float:
    """Kept apart from `_move`, whose freedom to reorder sums must not reach this one."""
    return value + rate * (target - value)


@kernel(allocates=False, fastmath=REORDER)
def _move(vector: np.ndarray, row: np.ndarray, rate: float, origin: np.ndarray, scale: float, out: np.ndarray) -> float:
    """Move the prototype and, in the same loop, do what `centre_and_scale` does."""
    square = 0.0
    for u in range(len(row)):
        moved = _step(vector[u], row[u], rate)
        value = (moved - origin[u]) * scale
        vector[u], out[u] = moved, value
        square += value * value
    return square
