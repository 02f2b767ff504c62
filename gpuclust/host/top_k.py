"""A query's top-k (reduced distance, row) pairs, the worst first: a sorted list for a small k, else a heap."""

import numpy as np

from gpuclust.host.jit import kernel
from gpuclust.host.reduced_distance import inlined

MAX_LIST = 48
BISECTIONS = 12
NO_ROW = np.iinfo(np.int64).max


@inlined
def precedes(value: float, row: int, other_value: float, other_row: int) -> bool:
    return value < other_value or (value == other_value and row < other_row)


@kernel(allocates=False)
def near_kth_least(values: np.ndarray, k: int) -> np.float32:
    """A float32 that at least k of the values do not exceed, and seldom many more. There must be k."""
    low, high = np.int32(2**31 - 1), np.int32(0)
    # Floats that are not negative sort as their bits do, and loops over integers vectorise.
    for i in range(len(values)):
        bits = max(np.float32(values[i]).view(np.int32), np.int32(0))
        low, high = min(low, bits), max(high, bits)
    least, limit = np.int32(low).view(np.float32), np.int32(high).view(np.float32)
    for _ in range(BISECTIONS):
        middle, below = least / np.float32(2) + limit / np.float32(2), np.int32(0)
        for i in range(len(values)):
            below = np.int32(below + np.int32(values[i] <= middle))
        least, limit = (middle, limit) if below < k else (least, middle)
        if k <= below <= k + k // 4:
            break
    return limit


@inlined
def clear(reduced: np.ndarray, rows: np.ndarray) -> None:
    for i in range(len(rows)):
        reduced[i], rows[i] = np.inf, NO_ROW


@inlined
def _sift_down(reduced: np.ndarray, rows: np.ndarray, size: int, value: float, row: int) -> None:
    place, child = 0, 1
    while child < size:
        if child + 1 < size:
            child += precedes(reduced[child], rows[child], reduced[child + 1], rows[child + 1])
        if not precedes(value, row, reduced[child], rows[child]):
            break
        reduced[place], rows[place] = reduced[child], rows[child]
        place, child = child, 2 * child + 1
    reduced[place], rows[place] = value, row


@inlined
def offer(reduced: np.ndarray, rows: np.ndarray, value: float, row: int) -> None:
    """Let the pair replace the worst, if it is better."""
    if not precedes(value, row, reduced[0], rows[0]):
        return
    if len(rows) > MAX_LIST:
        _sift_down(reduced, rows, len(rows), value, row)
        return
    place = 0
    for i in range(len(rows) - 1):
        if not precedes(value, row, reduced[i + 1], rows[i + 1]):
            break
        reduced[i], rows[i], place = reduced[i + 1], rows[i + 1], i + 1
    reduced[place], rows[place] = value, row


@kernel(allocates=False)
def put_in_order(reduced: np.ndarray, rows: np.ndarray) -> None:
    """Sort the pairs, the best first."""
    k = len(rows)
    if k <= MAX_LIST:
        for i in range(k // 2):
            reduced[i], reduced[k - 1 - i] = reduced[k - 1 - i], reduced[i]
            rows[i], rows[k - 1 - i] = rows[k - 1 - i], rows[i]
        return
    for last in range(k - 1, 0, -1):
        value, row = reduced[last], rows[last]
        reduced[last], rows[last] = reduced[0], rows[0]
        _sift_down(reduced, rows, last, value, row)
