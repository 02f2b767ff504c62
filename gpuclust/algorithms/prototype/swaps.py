"""Swapping a medoid for another row, on the host.

One pass over a candidate's distances prices its swap with every medoid at once (Schubert and Rousseeuw,
arXiv 2008.05171). Removing a medoid costs what its rows lose by going to their second nearest. A candidate
then matters only to rows that are nearer to it than to their second nearest, which are few.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.host.jit import REORDER, kernel
from gpuclust.host.simd import lanes_at_most, load, lowest_bit
from gpuclust.host.threads import MAX_TASK, map_rows

# A gain below this fraction of the sums that it comes from may be rounding, and could make swaps cycle.
MIN_GAIN = 1e-13


class Medoids(NamedTuple):
    """k medoids and the n rows that they serve. Distances all have one dtype. Swaps change it in place."""

    ids: np.ndarray  # (k,) int64: the row of the dataset in each slot
    lines: np.ndarray  # (k, n) distances from the medoids
    nearest: np.ndarray  # (n,) int32 slots
    first: np.ndarray  # (n,) distances to the nearest
    second: np.ndarray  # (n,) distances to the second nearest; infinite if k is 1
    removal: np.ndarray  # (k + 1,) float64: what removing each medoid would add to the loss, then the loss

    @property
    def loss(self) -> float:
        return float(self.removal[-1])


def serve(ids: np.ndarray, lines: np.ndarray) -> Medoids:
    """The state for medoids with these (k, n) distances, which it takes over."""
    k, n = lines.shape
    first, second = np.full((2, n), np.inf, lines.dtype)
    state = Medoids(ids.astype(np.int64), lines, np.zeros(n, np.int32), first, second, np.empty(k + 1))
    _rank(state)
    return state


def swap_eagerly(
    state: Medoids, block: np.ndarray, places: np.ndarray, ids: np.ndarray, idle: int, patience: int
) -> int:
    """Make each candidate's best swap if it lowers the loss. Row ids[i] has the distances block[places[i]].

    `idle` counts the candidates since the last swap, and is returned. The search stops when it reaches `patience`.
    """
    step = 1 + MAX_TASK // block.shape[1]
    for start in range(0, len(ids), step):
        part = slice(start, start + step)
        idle = _swap_eagerly(state, block, places[part], ids[part], idle, patience, np.empty(len(state.ids)))
    return idle


def swap_best(state: Medoids, matrix: np.ndarray) -> bool:
    """PAM's step: make the best of all swaps, with ties to the lower row. Returns whether one lowers the loss."""
    n, k = len(matrix), len(state.ids)
    changes, slots = np.empty(n), np.empty(n, np.int64)
    map_rows(lambda start, stop: _price_all(state, matrix, start, stop, changes, slots, np.empty(k)), n, n)
    changes[state.ids] = 0
    best = int(np.argmax(changes <= changes.min() * (1 - 1e-12)))
    if changes[best] < 0:
        _swap(state, matrix[best], best, slots[best])
    return bool(changes[best] < 0)


def build(matrix: np.ndarray, k: int) -> np.ndarray:
    """PAM's first medoids: the most central row, then k - 1 times the row that lowers the loss the most.

    A row's gain only falls as medoids are added, so an old gain is a bound, and few need computing again.
    """
    n = len(matrix)
    chosen = [int(matrix.sum(axis=1, dtype=np.float64).argmin())]
    first, gains = matrix[chosen[0]].copy(), np.full(n, np.inf)
    while len(chosen) < k:
        gains[chosen[-1]] = -1
        order, best, size = np.argsort(-gains, kind="stable")[: n - len(chosen)], -1.0, 16
        while len(order) and gains[order[0]] >= best:
            rows, order, size = order[:size], order[size:], 2 * size
            map_rows(lambda start, stop, rows=rows: _gains(matrix, rows[start:stop], first, gains), len(rows), n)  # type: ignore[misc]
            best = max(best, gains[rows].max())
        chosen.append(int(gains.argmax()))
        np.minimum(first, matrix[chosen[-1]], out=first)
    return np.array(chosen)


@kernel(allocates=False, fastmath=REORDER)
def _gains(matrix: np.ndarray, rows: np.ndarray, first: np.ndarray, gains: np.ndarray) -> None:
    for row in rows:
        line, gain = matrix[row], 0.0
        for i in range(len(first)):
            gain += np.float64(first[i]) - np.float64(line[i] if line[i] < first[i] else first[i])
        gains[row] = gain


@kernel(allocates=False, inline="always")
def _offer(state: Medoids, i: int, slot: int, distance: float) -> None:
    if distance < state.first[i]:
        state.nearest[i], state.first[i], state.second[i] = slot, distance, state.first[i]
    elif distance < state.second[i]:
        state.second[i] = distance


@kernel(allocates=False)
def _rank(state: Medoids) -> None:
    for slot in range(len(state.ids)):
        for i in range(len(state.first)):
            _offer(state, i, slot, state.lines[slot, i])
    _add_up(state)


@kernel(allocates=False)
def _add_up(state: Medoids) -> None:
    removal, loss = state.removal, 0.0
    for slot in range(len(removal)):
        removal[slot] = 0
    for i in range(len(state.first)):
        removal[state.nearest[i]] += np.float64(state.second[i]) - state.first[i]
        loss += state.first[i]
    removal[-1] = loss


@kernel(allocates=False)
def _price(state: Medoids, line: np.ndarray, costs: np.ndarray) -> tuple[float, int]:
    """The change in the loss from the candidate's best swap, or 0 if that is no gain, and the slot that it takes."""
    n, k, lanes, change = len(line), len(costs), 32 // line.itemsize, 0.0
    if k == 1:
        for i in range(n):
            change += np.float64(line[i]) - state.first[i]
        return (change if change < -MIN_GAIN * state.removal[k] else 0.0), 0
    for slot in range(k):
        costs[slot] = state.removal[slot]
    # Testing 64 rows before acting on any leaves one branch in 64 to mispredict.
    for base in range(0, n, 64):
        within = 0
        if base + 64 <= n:
            for u in range(0, 64, lanes):
                within |= lanes_at_most(load(line, base + u), load(state.second, base + u)) << u
        else:
            for u in range(n - base):
                within |= (line[base + u] <= state.second[base + u]) << u
        while within:
            i = base + lowest_bit(within)
            within &= within - 1
            distance, first = np.float64(line[i]), np.float64(state.first[i])
            change += min(distance - first, 0.0)
            costs[state.nearest[i]] += max(distance, first) - state.second[i]
    best = 0
    for slot in range(k):
        best = slot if costs[slot] < costs[best] else best
    change += costs[best]
    return (change if change < -MIN_GAIN * (state.removal[k] + state.removal[best]) else 0.0), best


@kernel(allocates=False)
def _price_all(
    state: Medoids, matrix: np.ndarray, start: int, stop: int, changes: np.ndarray, slots: np.ndarray, costs: np.ndarray
) -> None:
    for row in range(start, stop):
        changes[row], slots[row] = _price(state, matrix[row], costs)


@kernel(allocates=False)
def _swap(state: Medoids, line: np.ndarray, row: int, slot: int) -> None:
    state.ids[slot] = row
    for i in range(len(line)):
        was_top_two = state.lines[slot, i] <= state.second[i]
        state.lines[slot, i] = line[i]
        if was_top_two:
            state.first[i] = state.second[i] = np.inf
            for other in range(len(state.ids)):
                _offer(state, i, other, state.lines[other, i])
        else:
            _offer(state, i, slot, line[i])
    _add_up(state)


@kernel(allocates=False)
def _swap_eagerly(
    state: Medoids, block: np.ndarray, places: np.ndarray, ids: np.ndarray, idle: int, patience: int, costs: np.ndarray
) -> int:
    for i in range(len(ids)):
        if idle >= patience:
            break
        idle += 1
        change, slot = _price(state, block[places[i]], costs)
        if change < 0:
            is_new = True
            for medoid in state.ids:
                is_new &= medoid != ids[i]
            if is_new:
                _swap(state, block[places[i]], ids[i], slot)
                idle = 0
    return idle
