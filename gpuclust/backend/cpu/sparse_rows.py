"""`SparseRowPrimitives` on the CPU."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpuclust.backend.sparse_protocol import Csr
from gpuclust.backend.sparse_rows_protocol import CANCELLED, ClusterSums, Side
from gpuclust.host.jit import kernel
from gpuclust.host.reduced_distance import inlined
from gpuclust.host.threads import map_rows

# An inverted index of rows that use few of many features lists those, and finds one by bisection.
MAX_DIRECT_FEATURES = 1 << 18
# A feature that this fraction of the rows have gets a posting for every row, zeros too, which is read in vectors.
COMMON_FRACTION = 1 / 4


class Inverted(NamedTuple):
    postings: Csr  # for each feature's slot, the places among the side's rows of those that have it
    features: np.ndarray  # the slots' features, ascending and then one above all; empty if each is its own slot
    totals: np.ndarray


def invert(side: Side, n_features: int) -> Inverted:
    starts, stops = side.matrix.starts[side.rows], side.matrix.starts[side.rows + 1]
    ends, features = np.cumsum(stops - starts), np.empty(0, np.int32)
    count = int(ends[-1]) if len(ends) else 0
    if n_features > max(MAX_DIRECT_FEATURES, 4 * count):
        entries = np.repeat(stops - ends, stops - starts) + np.arange(count)
        features = np.append(np.unique(side.matrix.columns[entries]), np.int32(n_features))
    slots = np.zeros((len(features) or n_features) + 1, np.int64)
    _place_postings(side, features, slots)
    postings = Csr(slots, np.empty(slots[-1], np.int32), np.zeros(slots[-1]))
    _fill_postings(side, features, postings, slots.copy())
    return Inverted(postings, features, side.totals[side.rows])


def tile(p: float, left: Side, right: Side, inverted: Inverted) -> np.ndarray:
    out = np.empty((len(left.rows), len(right.rows)))
    map_rows(partial(_tile, float(p), left, right, inverted, out), len(out), 6 * out.shape[1] + 100)
    return out


def add_rows(
    matrix: Csr,
    rows: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
    by_feature: bool,
    squares: np.ndarray,
) -> None:
    steps = (1, sums.shape[1]) if by_feature else (sums.shape[1], 1)
    _add_rows(matrix, rows, labels, weights, sums.reshape(-1), *steps, squares)


def best_clusters(
    side: Side, labels: np.ndarray, weights: np.ndarray, clusters: ClusterSums, spherical: bool
) -> np.ndarray:
    out, (_, squares, mass) = np.empty_like(labels), clusters
    # What the cost needs of each cluster alone. An infinite one keeps rows out of an empty cluster.
    own_terms = np.sqrt(np.abs(squares)) if spherical else squares / np.where(mass > 0, mass, 1)
    own_terms[mass <= 0] = np.inf

    def choose(start: int, stop: int) -> None:
        _best_clusters(side, labels, weights, clusters, own_terms, spherical, np.empty(len(mass)), out, start, stop)

    map_rows(choose, len(labels), (len(side.matrix.values) / len(side.totals) + 4) * (len(mass) / 2 + 20))
    return out


@inlined
def _entries(matrix: Csr, row: int) -> range:
    return range(np.uint64(matrix.starts[row]), np.uint64(matrix.starts[row + 1]))


@inlined
def _slot(features: np.ndarray, feature: int) -> int:
    """A feature that is not listed gets the last slot, which has no postings."""
    if not len(features):
        return feature
    low, high = 0, len(features) - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if features[middle] < feature else (low, middle)
    return low if features[low] == feature else len(features) - 1


@kernel(allocates=False)
def _place_postings(side: Side, features: np.ndarray, starts: np.ndarray) -> None:
    for row in side.rows:
        for entry in _entries(side.matrix, row):
            starts[_slot(features, side.matrix.columns[entry]) + 1] += 1
    for slot in range(1, len(starts)):
        is_common = starts[slot] >= COMMON_FRACTION * len(side.rows)
        starts[slot] = starts[slot - 1] + (len(side.rows) if is_common else starts[slot])


@kernel(allocates=False)
def _fill_postings(side: Side, features: np.ndarray, postings: Csr, ends: np.ndarray) -> None:
    matrix, starts = side.matrix, postings.starts
    for place in range(len(side.rows)):
        for entry in _entries(matrix, side.rows[place]):
            slot = _slot(features, matrix.columns[entry])
            at = starts[slot] + place if starts[slot + 1] - starts[slot] == len(side.rows) else ends[slot]
            postings.columns[at], postings.values[at] = place, matrix.values[entry]
            ends[slot] += 1


@inlined
def _term(p: float, gap: float) -> float:
    if p == 2:
        return gap * gap
    if p == 0:
        return 1.0 if gap else 0.0
    return abs(gap) if p == 1 or p == np.inf else abs(gap) ** p


@kernel(allocates=False)
def _direct(p: float, left: Csr, row: int, right: Csr, other: int) -> float:
    i, i_end = left.starts[row], left.starts[row + 1]
    j, j_end = right.starts[other], right.starts[other + 1]
    total = 0.0
    while i < i_end or j < j_end:
        in_left = j == j_end or (i < i_end and left.columns[i] <= right.columns[j])
        in_right = i == i_end or (j < j_end and right.columns[j] <= left.columns[i])
        term = _term(p, (left.values[i] if in_left else 0.0) - (right.values[j] if in_right else 0.0))
        total = max(total, term) if p == np.inf else total + term
        i += in_left
        j += in_right
    return total


@inlined
def _change(p: float, a: float, b: float) -> float:
    return -2 * a * b if p == 2 else _term(p, a - b) - (_term(p, a) + _term(p, b))


@inlined
def _add_shared(p: float, matrix: Csr, row: int, inverted: Inverted, line: np.ndarray) -> None:
    starts, places, values = inverted.postings
    for entry in _entries(matrix, row):
        a, slot = matrix.values[entry], _slot(inverted.features, matrix.columns[entry])
        if starts[slot + 1] - starts[slot] == len(line):
            of_all = values[starts[slot] :]
            for c in range(len(line)):
                line[c] += _change(p, a, of_all[c])
        else:
            for posting in _entries(inverted.postings, slot):
                line[np.uint32(places[posting])] += _change(p, a, values[posting])


@kernel(allocates=False)
def _tile(p: float, left: Side, right: Side, inverted: Inverted, out: np.ndarray, start: int, stop: int) -> None:
    totals = inverted.totals
    for r in range(start, stop):
        row, line = left.rows[r], out[r]
        own = left.totals[row]
        for c in range(len(line)):
            line[c] = own + totals[c] if p < np.inf else np.nan
        # With a constant power, the branches leave the loops.
        if p == 2:
            _add_shared(2.0, left.matrix, row, inverted, line)
        elif p == 0:
            _add_shared(0.0, left.matrix, row, inverted, line)
        elif p < np.inf:
            _add_shared(p, left.matrix, row, inverted, line)
        sound = 0
        for c in range(len(line)):
            sound += line[c] >= CANCELLED * (own + totals[c])
        if sound < len(line):
            for c in range(len(line)):
                if not line[c] >= CANCELLED * (own + totals[c]):
                    line[c] = _direct(p, left.matrix, row, right.matrix, right.rows[c])


@kernel(allocates=False)
def _add_rows(
    matrix: Csr,
    rows: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
    label_step: int,
    feature_step: int,
    squares: np.ndarray,
) -> None:
    for i in range(len(rows)):
        if labels[i] >= 0:
            growth = 0.0
            for entry in _entries(matrix, rows[i]):
                at = labels[i] * label_step + matrix.columns[entry] * feature_step
                added = weights[i] * matrix.values[entry]
                growth += added * (2 * sums[at] + added)
                sums[at] += added
            squares[labels[i]] += growth


@inlined
def _cost(spherical: bool, w: float, square: float, dot: float, mass: float, sum_square: float, own: float) -> float:
    if spherical:
        return w - np.sqrt(abs(sum_square + w * (2 * dot + w * square))) + own
    return w * (mass * square - 2 * dot + own) / (mass + w)


@kernel(allocates=False)
def _best_clusters(
    side: Side,
    labels: np.ndarray,
    weights: np.ndarray,
    clusters: ClusterSums,
    own_terms: np.ndarray,
    spherical: bool,
    line: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    (sums, squares, mass), matrix = clusters, side.matrix
    for i in range(start, stop):
        row, own, w = side.rows[i], labels[i], weights[i]
        out[i], square = own, side.totals[row]
        if not 0 < w < 0.999 * mass[own]:
            continue
        for j in range(len(line)):
            line[j] = 0
        for entry in _entries(matrix, row):
            value, of_feature = matrix.values[entry], sums[matrix.columns[entry]]
            for j in range(len(line)):
                line[j] += value * of_feature[j]
        least = -_cost(spherical, -w, square, line[own], mass[own], squares[own], own_terms[own])
        for j in range(len(line)):
            line[j] = _cost(spherical, w, square, line[j], mass[j], squares[j], own_terms[j])
        line[own] = np.inf
        for j in range(len(line)):
            if line[j] < least:
                out[i], least = j, line[j]
