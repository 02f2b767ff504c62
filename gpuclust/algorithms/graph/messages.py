"""Affinity propagation's messages (Frey and Dueck, 2007), computed only where they can matter.

With damping g, and best(i) the greatest a(i, k) + s(i, k) (the second greatest, in the column of the greatest):

    r(i, k) <- g r(i, k) + (1 - g) (s(i, k) - best(i))
    a(i, k) <- g a(i, k) + (1 - g) min(0, total(k) - max(0, r(i, k)))
    a(k, k) <- g a(k, k) + (1 - g) (total(k) - r(k, k)),    total(k) = r(k, k) + sum over i != k of max(0, r(i, k))

Off the diagonal a <= 0, so a pair whose similarity has always been under its row's second best has never been the
greatest, nor had a positive r. Its r is then a multiple of s less a number of its row, and its a is a number of its
column. So each row lists only the pairs above a threshold, and lowers that when its second best falls below it.
The messages are those of the dense iteration, up to rounding.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.host.jit import kernel
from gpuclust.host.threads import map_blocks

# A column (int32), its similarity and two messages, for every pair at worst.
PAIR_BYTES = 28
# A threshold drops this much further than it must, as a fraction of its distance from the row's greatest similarity.
MARGIN = 0.1
BLOCKS, MIN_BLOCK = 32, 256


class _Lists(NamedTuple):
    similarities: np.ndarray  # (n, n), with the preferences on the diagonal
    # Row i of these four has counts[i] entries, off the diagonal.
    columns: np.ndarray
    listed: np.ndarray
    responsibilities: np.ndarray
    availabilities: np.ndarray
    counts: np.ndarray
    thresholds: np.ndarray  # every unlisted similarity is below this
    damped_bests: np.ndarray  # an unlisted r is (1 - g^t) s(i, k) - damped_bests[i]
    shared: np.ndarray  # an unlisted a is shared[k]
    own_responsibilities: np.ndarray
    own_availabilities: np.ndarray
    totals: np.ndarray


class Messages:
    def __init__(self, similarities: np.ndarray, damping: float) -> None:
        n = len(similarities)
        floats, by_row = np.empty((3, n, n)), (np.zeros(n, np.int64), np.full(n, np.inf), *np.zeros((5, n)))
        self.lists = _Lists._make((similarities, np.empty((n, n), np.int32), *floats, *by_row))
        self.damping, self.grown = float(damping), 0.0

    def exchange(self) -> np.ndarray:
        """One iteration. Returns which rows are exemplars after it."""
        lists, damping, n = self.lists, self.damping, len(self.lists.totals)

        def update(start: int, stop: int) -> np.ndarray:
            support = np.zeros(n)
            _update_rows(lists, damping, self.grown, start, stop, support)
            return support

        support = np.sum(map_blocks(update, n, max(-(-n // BLOCKS), MIN_BLOCK)), axis=0)
        lists.totals[:] = support + lists.own_responsibilities
        lists.own_availabilities[:] = damping * lists.own_availabilities + (1 - damping) * support
        lists.shared[:] = damping * lists.shared + (1 - damping) * np.minimum(lists.totals, 0)
        self.grown = damping * self.grown + (1 - damping)
        return lists.own_availabilities + lists.own_responsibilities > 0


@kernel(allocates=False)
def _update_rows(lists: _Lists, damping: float, grown: float, start: int, stop: int, support: np.ndarray) -> None:
    """Finish the last iteration's availabilities, then update the responsibilities and add them to `support`."""
    step = 1 - damping
    for i in range(start, stop):
        columns, listed, r, a = lists.columns[i], lists.listed[i], lists.responsibilities[i], lists.availabilities[i]
        for place in range(lists.counts[i]):
            offered = lists.totals[np.uint32(columns[place])] - max(r[place], 0.0)
            a[place] = damping * a[place] + step * min(offered, 0.0)
        best, second, winner = _best_two(lists, i)
        if second < lists.thresholds[i]:
            _extend(lists, i, best, second, grown)
            best, second, winner = _best_two(lists, i)
        for place in range(lists.counts[i]):
            r[place] = damping * r[place] + step * (listed[place] - (second if place == winner else best))
        for place in range(lists.counts[i]):
            support[np.uint32(columns[place])] += max(r[place], 0.0)
        own = lists.similarities[i, i] - (second if winner < 0 else best)
        lists.own_responsibilities[i] = damping * lists.own_responsibilities[i] + step * own
        lists.damped_bests[i] = damping * lists.damped_bests[i] + step * best


@kernel(allocates=False)
def _best_two(lists: _Lists, i: int) -> tuple[float, float, int]:
    """The two greatest a + s among row i's list and its diagonal, and the place of the first (-1: the diagonal)."""
    best, second, winner = lists.similarities[i, i] + lists.own_availabilities[i], -np.inf, -1
    availabilities, listed = lists.availabilities[i], lists.listed[i]
    for place in range(lists.counts[i]):
        value = availabilities[place] + listed[place]
        if value > second:
            winner = place if value > best else winner
            best, second = max(best, value), min(best, value)
    return best, second, winner


@kernel(allocates=False)
def _extend(lists: _Lists, i: int, best: float, second: float, grown: float) -> None:
    """Lower row i's threshold below its true second best, and list the pairs that pass it."""
    line, threshold, greatest, count = lists.similarities[i], lists.thresholds[i], best, lists.counts[i]
    for k in range(len(line)):
        value = line[k] + lists.shared[k]
        if value > second and line[k] < threshold and k != i:
            best, second = max(best, value), min(best, value)
    for place in range(count):
        greatest = max(greatest, lists.listed[i, place])
    lists.thresholds[i] = lowered = min(second - MARGIN * (max(greatest, best) - second), threshold)
    for k in range(len(line)):
        if (line[k] >= lowered) & (line[k] < threshold) & (k != i):
            lists.columns[i, count], lists.listed[i, count], lists.availabilities[i, count] = (
                k,
                line[k],
                lists.shared[k],
            )
            lists.responsibilities[i, count] = min(grown * line[k] - lists.damped_bests[i], 0.0)
            count += 1
    lists.counts[i] = count
