"""The k best (measure, row) pairs of a query so far, the worst first: a sorted list for a small k, else a heap."""

import numpy as np

from gpuclust.host.jit import kernel
from gpuclust.host.reduced_distance import inlined

LONGEST_LIST = 48
NO_ROW = np.iinfo(np.int64).max


@inlined
def precedes(measure: float, row: int, other_measure: float, other_row: int) -> bool:
    return measure < other_measure or (measure == other_measure and row < other_row)


@inlined
def clear(reduced: np.ndarray, rows: np.ndarray) -> None:
    for i in range(len(rows)):
        reduced[i], rows[i] = np.inf, NO_ROW


@inlined
def _sift(reduced: np.ndarray, rows: np.ndarray, size: int, measure: float, row: int) -> None:
    place, child = 0, 1
    while child < size:
        if child + 1 < size:
            child += precedes(reduced[child], rows[child], reduced[child + 1], rows[child + 1])
        if not precedes(measure, row, reduced[child], rows[child]):
            break
        reduced[place], rows[place] = reduced[child], rows[child]
        place, child = child, 2 * child + 1
    reduced[place], rows[place] = measure, row


@inlined
def offer(reduced: np.ndarray, rows: np.ndarray, measure: float, row: int) -> None:
    """Let the pair replace the worst, if it is better."""
    if not precedes(measure, row, reduced[0], rows[0]):
        return
    if len(rows) > LONGEST_LIST:
        _sift(reduced, rows, len(rows), measure, row)
        return
    place = 0
    for i in range(len(rows) - 1):
        if not precedes(measure, row, reduced[i + 1], rows[i + 1]):
            break
        reduced[i], rows[i], place = reduced[i + 1], rows[i + 1], i + 1
    reduced[place], rows[place] = measure, row


@kernel(allocates=False)
def put_in_order(reduced: np.ndarray, rows: np.ndarray) -> None:
    """Sort the pairs, the best first."""
    k = len(rows)
    if k <= LONGEST_LIST:
        for i in range(k // 2):
            reduced[i], reduced[k - 1 - i] = reduced[k - 1 - i], reduced[i]
            rows[i], rows[k - 1 - i] = rows[k - 1 - i], rows[i]
        return
    for last in range(k - 1, 0, -1):
        measure, row = reduced[last], rows[last]
        reduced[last], rows[last] = reduced[0], rows[0]
        _sift(reduced, rows, last, measure, row)
