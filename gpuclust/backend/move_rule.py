"""Which centres move, and where to: the rule of centroids/moves.py on the host. kernels/moves.cu is its twin.

The centres that are cheapest to take away are paired with the clusters whose splits save the most.
A `survey` is the result of `SubclusterPrimitives.turn`.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.points_protocol import Assignment
from gpuclust.backend.subcluster_protocol import TINY
from gpuclust.host.jit import kernel


class Ranking(NamedTuple):
    """Scratch memory, with an entry for each cluster in each array."""

    by_removal: np.ndarray  # ascending; it starts with the candidates
    by_saving: np.ndarray
    by_cost: np.ndarray  # places among the candidates
    costs: np.ndarray  # of taking each candidate away
    busy: np.ndarray

    @classmethod
    def empty(cls, k: int) -> "Ranking":
        by_removal, by_saving, by_cost = np.empty((3, k), np.int64)
        return cls(by_removal, by_saving, by_cost, np.empty(k), np.empty(k, bool))


@kernel(allocates=False)
def rank_candidates(survey: np.ndarray, trust: float, ranking: Ranking) -> int:
    """How many centres might pay to move."""
    removal, savings, k, count = survey[1], survey[2], survey.shape[1], 0
    _argsort(removal, ranking.by_removal)
    _argsort(savings, ranking.by_saving)
    # Of two neighbours, merging costs about half of removing the lighter, or more.
    while count < k and removal[ranking.by_removal[count]] / 2 < trust * savings[ranking.by_saving[k - 1 - count]]:
        count += 1
    return count if k > 1 else 0


@kernel(allocates=False)
def pair_up(survey: np.ndarray, trust: float, ranking: Ranking, near: Assignment, moves: np.ndarray) -> int:
    """Fill the (3, k) `moves`, padded with -1, and return how many there are.

    `near` has each candidate's two nearest centres, one of which is itself unless it has copies. Each candidate in
    turn takes the unused cluster whose split saves most, while the saving passes the cost.
    """
    mass, removal, savings, candidates, busy = survey[0], survey[1], survey[2], len(near.labels), ranking.busy
    for j in range(len(busy)):
        busy[j], moves[0, j] = False, -1
    for c in range(candidates):
        centre = ranking.by_removal[c]
        a, b = mass[centre], mass[near.second[c] if near.labels[c] == centre else near.labels[c]]
        ranking.costs[c] = min(removal[centre], a / max(a + b, TINY) * b * near.runner_up[c])
    _argsort(ranking.costs, ranking.by_cost[:candidates])
    count, unused = 0, len(busy)
    for c in ranking.by_cost[:candidates]:
        centre, cost = ranking.by_removal[c], ranking.costs[c]
        neighbor = np.int64(near.second[c] if near.labels[c] == centre else near.labels[c])
        merge_target = neighbor if 0 < cost < removal[centre] else -1
        # A cost holds only while the neighbour that inherits the rows stays where it is.
        stays = neighbor if cost > 0 else centre
        while unused and not (busy[centre] or busy[stays]):
            unused -= 1
            target = ranking.by_saving[unused]
            if trust * savings[target] <= cost:
                return count
            if not busy[target] and target != centre and target != merge_target:
                moves[0, count], moves[1, count], moves[2, count] = centre, target, merge_target
                busy[centre] = busy[stays] = busy[target] = True
                count += 1
    return count


@kernel(allocates=False, no_cpython_wrapper=True)
def _argsort(keys: np.ndarray, order: np.ndarray) -> None:
    """Shell's sort of the first len(order) keys, with ties by index. Numba's own sorts allocate."""
    for i in range(len(order)):
        order[i] = i
    gap = 1
    while gap < len(order) // 3:
        gap = 3 * gap + 1
    while gap:
        for place in range(gap, len(order)):
            moved = order[place]
            while place >= gap:
                other = order[place - gap]
                if not (keys[moved] < keys[other] or (keys[moved] == keys[other] and moved < other)):
                    break
                order[place] = other
                place -= gap
            order[place] = moved
        gap //= 3
