"""The rule: in row order, a row is dropped if a kept earlier row is within the limit.

Rows that no chain of close pairs joins cannot affect each other, so the rule is applied group by group.
Limits and measures are squared distances between unit rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Backend, Detail, Points
from gpuclust.config import memory_budget
from gpuclust.data.executor import Executor
from gpuclust.host.jit import kernel
from gpuclust.host.rows import squared_distance
from gpuclust.host.threads import map_rows

# Up to this many rows, measuring each against the kept ones costs less than setting up a screened search.
LEAF = 96
# Rows in hand at a time: at most, and at least. They and their narrow copies take this share of the budget.
MAX_BLOCK, MIN_BLOCK, BLOCK_FRACTION = 4096, 2 * LEAF, 1 / 8


class Groups(NamedTuple):
    """Group g is rows[edges[g] : edges[g + 1]], ascending. Each has at least two rows."""

    rows: np.ndarray
    edges: np.ndarray

    @classmethod
    def of(cls, roots: np.ndarray) -> "Groups":
        """The groups of rows that share a value of `roots`, which is below their number."""
        sizes = np.bincount(roots)
        rows = np.flatnonzero(sizes[roots] > 1)
        return cls(rows[np.argsort(roots[rows], kind="stable")], np.append(0, sizes[sizes > 1].cumsum()))


class Matches(NamedTuple):
    """For each row, the nearest kept earlier row that is within the limit, with ties to the lower; or -1."""

    rows: np.ndarray  # int64
    reduced: np.ndarray  # float64; infinite for -1

    @classmethod
    def none(cls, n: int) -> "Matches":
        return cls(np.full(n, -1, np.int64), np.full(n, np.inf))

    def part(self, start: int, stop: int) -> "Matches":
        return Matches(self.rows[start:stop], self.reduced[start:stop])


def rows_within(fraction: float, executor: Executor) -> int:
    """How many rows, as float64 with a narrow copy, fit in this share of the budget."""
    return int(fraction * min(memory_budget(), executor.backend.memory_budget()) / (10 * executor.shape[1] + 64))


def runs_of(edges: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """The edges of consecutive groups that have at most `most` rows together, or of one that has more."""
    first = 0
    while first < len(edges) - 1:
        last = max(first + 1, int(np.searchsorted(edges, edges[first] + most, "right")) - 1)
        yield edges[first : last + 1]
        first = last


def apply_rule(executor: Executor, groups: Groups, limit: float) -> Matches:
    """The matches of `groups.rows`, in that order."""
    found, block = Matches.none(len(groups.rows)), max(MIN_BLOCK, min(MAX_BLOCK, rows_within(BLOCK_FRACTION, executor)))
    for edges in runs_of(groups.edges, block):
        rows, part = groups.rows[edges[0] : edges[-1]], found.part(edges[0], edges[-1])
        if len(rows) > block:
            _apply_in_blocks(executor, rows, block, limit, part)
        else:
            _apply_to_many(executor.backend, executor.take(rows), rows, edges - edges[0], limit, part)
    return found


def _apply_in_blocks(executor: Executor, rows: np.ndarray, block: int, limit: float, found: Matches) -> None:
    """One group that is too large to hold. Only kept rows are searched, so copies cost linear time."""
    kept = rows[:0]
    for start in range(0, len(rows), block):
        numbers, part = rows[start : start + block], found.part(start, start + block)
        vectors = executor.take(numbers)
        points = executor.backend.points(vectors)
        for first in range(0, len(kept), block):
            earlier = kept[first : first + block]
            _offer(points, None, executor.take(earlier), earlier, limit, part)
        _apply_to_one(executor.backend, vectors, numbers, limit, part)
        kept = np.concatenate([kept, numbers[part.rows < 0]])


def _apply_to_many(
    backend: Backend, vectors: Array, rows: np.ndarray, edges: np.ndarray, limit: float, found: Matches
) -> None:
    starts, stops, on_host = edges[:-1], edges[1:], to_host(vectors)
    small = stops - starts <= LEAF
    for start, stop in zip(starts[~small].tolist(), stops[~small].tolist(), strict=True):
        _apply_to_one(backend, vectors[start:stop], rows[start:stop], limit, found.part(start, stop))
    if small.any():
        starts, stops = starts[small], stops[small]
        cycles = float(np.mean(np.square(stops - starts))) * on_host.shape[1] / 4
        map_rows(lambda a, b: _leaves(on_host, rows, starts[a:b], stops[a:b], limit, found), len(starts), cycles)


def _apply_to_one(backend: Backend, vectors: Array, rows: np.ndarray, limit: float, found: Matches) -> None:
    """Settle the first half, offer its kept rows to the second, then settle that."""
    on_host, points = to_host(vectors), None

    def settle(start: int, stop: int) -> None:
        nonlocal points
        if found.rows[start:stop].min() >= 0:  # None is kept, so none can be a match.
            return
        if stop - start <= LEAF:
            _leaves(on_host, rows, np.array([start]), np.array([stop]), limit, found)
            return
        middle, points = (start + stop) // 2, points or backend.points(vectors)
        settle(start, middle)
        if len(kept := start + np.flatnonzero(found.rows[start:middle] < 0)):
            later = backend.xp.arange(middle, stop, dtype=np.int64)
            _offer(points, later, vectors[backend.asarray(kept)], rows[kept], limit, found.part(middle, stop))
        settle(middle, stop)

    settle(0, len(rows))


def _offer(points: Points, rows: Array | None, kept: Array, numbers: np.ndarray, limit: float, found: Matches) -> None:
    """Match rows of `points` to these kept vectors where that is an improvement. Offers must come in row order."""
    nearest, reduced = map(to_host, points.nearest(kept, rows, Detail.DISTANCES)[:2])
    better = (reduced <= limit) & (reduced < found.reduced)
    found.rows[better], found.reduced[better] = numbers[nearest[better]], reduced[better]


@kernel(allocates=False)
def _leaves(
    vectors: np.ndarray, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray, limit: float, found: Matches
) -> None:
    for group in range(len(starts)):
        for j in range(starts[group], stops[group]):
            # Every earlier kept row has been offered to j by now, so its fate is settled.
            if found.rows[j] < 0:
                for i in range(j + 1, stops[group]):
                    measure = squared_distance(vectors[i], vectors[j])
                    if measure <= limit and measure < found.reduced[i]:
                        found.rows[i], found.reduced[i] = rows[j], measure
