"""The rule: rows are taken in order of preference, and a row is dropped if a kept earlier row is within the limit.

Rows that no chain of close pairs joins cannot affect each other, so the rule is applied group by group.
Limits and reduced distances are squared distances between unit rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Backend, Detail, Points
from gpuclust.config import memory_budget
from gpuclust.data.checkpoint import remembered
from gpuclust.data.executor import Executor
from gpuclust.host.jit import kernel
from gpuclust.host.rows import squared_distance
from gpuclust.host.threads import map_rows

# A similarity this far below a threshold still meets it. That covers float64's rounding, and at a threshold of 1
# also copies that were scaled and rounded to float32, whose similarity is within 1e-14 of 1.
ROUNDING = 1e-13
# Up to this many rows, comparing each with the kept ones directly costs less than setting up a filtered search.
LEAF = 96
MAX_BLOCK = 4096  # The rule reads at most this many rows at a time.
# A search may hold this fraction of the budget in rows, or else this many rows.
HELD_FRACTION = 1 / 4
MIN_HELD_ROWS = 256


def limit_of(threshold: float) -> float:
    """The squared distance between unit rows of this similarity."""
    return 2 * (1 - float(threshold) + ROUNDING)


class Groups(NamedTuple):
    """Group g is rows[edges[g] : edges[g + 1]], in order of preference. Each has at least two rows."""

    rows: np.ndarray
    edges: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, roots: np.ndarray) -> "Groups":
        """The groups of `rows` whose `roots` are equal."""
        sizes = np.bincount(roots)
        shared = np.flatnonzero(sizes[roots] > 1)
        return cls(rows[shared[np.argsort(roots[shared], kind="stable")]], np.append(0, sizes[sizes > 1].cumsum()))


class Matches(NamedTuple):
    """For each row, the nearest kept earlier row that is within the limit, with ties to the earlier; or -1."""

    rows: np.ndarray  # int64
    reduced: np.ndarray  # float64; infinite for -1

    @classmethod
    def none(cls, n: int) -> "Matches":
        return cls(np.full(n, -1, np.int64), np.full(n, np.inf))

    def part(self, start: int, stop: int) -> "Matches":
        return Matches(self.rows[start:stop], self.reduced[start:stop])


def held_rows(executor: Executor) -> int:
    """How many rows a search may hold, as float64 with a quantized copy. A resumed run keeps its first answer."""
    room = HELD_FRACTION * min(memory_budget(), executor.backend.memory_budget())
    return int(remembered("held rows", max(MIN_HELD_ROWS, int(room / (10 * executor.shape[1] + 64)))))


def runs_of(edges: np.ndarray, max_rows: int) -> Iterator[slice]:
    """Slices of `edges` for consecutive groups that have at most `max_rows` together, or for one that has more."""
    first = 0
    while first < len(edges) - 1:
        last = max(first + 1, int(np.searchsorted(edges, edges[first] + max_rows, "right")) - 1)
        yield slice(first, last + 1)
        first = last


def apply_rule(executor: Executor, groups: Groups, limit: float, found: Matches, held: int) -> None:
    """Settle the rows of `groups`. `found` is for all rows, and may hold matches with earlier rows outside them."""
    block = min(MAX_BLOCK, held // 2)
    for run in runs_of(groups.edges, block):
        edges = groups.edges[run]
        rows = groups.rows[edges[0] : edges[-1]]
        part = Matches(found.rows[rows], found.reduced[rows])
        if len(rows) > block:
            _apply_in_blocks(executor, rows, block, limit, part)
        else:
            _apply_to_many(executor.backend, executor.take(rows), rows, edges - edges[0], limit, part)
        found.rows[rows], found.reduced[rows] = part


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
    """Match rows of `points` to these kept vectors where that is an improvement. Earlier rows must come first."""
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
                    reduced = squared_distance(vectors[i], vectors[j])
                    if reduced <= limit and reduced < found.reduced[i]:
                        found.rows[i], found.reduced[i] = rows[j], reduced
