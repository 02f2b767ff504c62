"""Sets of rows as bits, 64 to a word. The rows of a unit are the intersection of the sets of its intervals."""

import numpy as np

from gpuclust.host.jit import kernel
from gpuclust.host.simd import bit_count
from gpuclust.host.threads import map_blocks, map_rows

# Words of each set that are worked on at a time, so that the sets of all intervals stay in the cache.
STRIP = 512


def interval_sets(codes: np.ndarray, slots: int) -> np.ndarray:
    """Set u * slots + c holds the rows whose code in column u of the (n, d) uint16 `codes` is c."""
    sets = np.zeros((codes.shape[1] * slots, -(-len(codes) // 64)), np.int64)
    codes = np.require(codes, np.uint16, ["C", "W"])
    map_rows(lambda start, stop: _pack(codes, start, stop, slots, sets), len(codes), 3 * codes.shape[1], align=512)
    return sets


def count_common(sets: np.ndarray, units: np.ndarray) -> np.ndarray:
    """For each row of the (m, k) set numbers `units`, the size of the intersection. Sorted rows are quickest."""
    counts, units, words = np.zeros(len(units), np.int64), np.ascontiguousarray(units, np.int32), sets.shape[1]
    if not words:
        return counts

    def count(start: int, stop: int) -> None:
        _count(sets, units[start:stop], np.empty(STRIP, np.int64), counts[start:stop])

    map_blocks(count, len(units), max(min(len(units) // 16, 2**25 // words), 2**17 // words, 16))
    return counts


def union_of(sets: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The rows that lie in any of the units."""
    out = np.zeros(sets.shape[1], np.int64)
    _unite(sets, np.ascontiguousarray(units, np.int32), np.empty(STRIP, np.int64), out)
    return out


def size_of(rows: np.ndarray) -> int:
    return int(np.bitwise_count(rows.view(np.uint64)).sum())


def members(rows: np.ndarray) -> np.ndarray:
    """The numbers of the rows in a set, ascending."""
    return np.flatnonzero(np.unpackbits(rows.astype("<i8", copy=False).view(np.uint8), bitorder="little").view(bool))


@kernel(allocates=False)
def _pack(codes: np.ndarray, start: int, stop: int, slots: int, sets: np.ndarray) -> None:
    for first in range(start, stop, 64):
        for u in range(codes.shape[1]):
            for row in range(first, min(first + 64, stop)):
                sets[u * slots + codes[row, u], first >> 6] |= 1 << (row - first)


@kernel(allocates=False)
def _intersect(sets: np.ndarray, unit: np.ndarray, start: int, out: np.ndarray) -> None:
    for w in range(len(out)):
        out[w] = -1
    for item in unit:
        words = sets[item, start:]
        for w in range(len(out)):
            out[w] &= words[w]


@kernel(allocates=False)
def _count(sets: np.ndarray, units: np.ndarray, scratch: np.ndarray, counts: np.ndarray) -> None:
    last = units.shape[1] - 1
    for start in range(0, sets.shape[1], STRIP):
        prefix = scratch[: min(STRIP, sets.shape[1] - start)]
        for i in range(len(units)):
            same = i > 0
            for j in range(last):
                same = same and units[i, j] == units[i - 1, j]
            if not same:
                _intersect(sets, units[i, :last], start, prefix)
            words, total = sets[units[i, last], start:], 0
            for w in range(len(prefix)):
                total += bit_count(prefix[w] & words[w])
            counts[i] += total


@kernel(allocates=False)
def _unite(sets: np.ndarray, units: np.ndarray, scratch: np.ndarray, out: np.ndarray) -> None:
    for start in range(0, len(out), STRIP):
        common, part = scratch[: min(STRIP, len(out) - start)], out[start:]
        for i in range(len(units)):
            _intersect(sets, units[i], start, common)
            for w in range(len(common)):
                part[w] |= common[w]
