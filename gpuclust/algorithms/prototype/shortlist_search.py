"""k-medoids with no n x n matrix: FasterPAM's swaps, tried on a shortlist of rows.

Few rows can be good medoids. The good ones are central in their clusters, which successive halving
finds from about a hundred distances a row (Baharav and Tse, 2019). A round tries those, and some rows that are
far from any medoid, against every medoid. Many medoids are split into regions that are improved in turn, so that the
cost stays linear in k. Large sets are searched on a sample, and the medoids then refined on all rows.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpuclust.algorithms.prototype.space import Space
from gpuclust.host.grouping import members_by_label

MIN_SAMPLE, SAMPLE_PER_MEDOID = 16_000, 100
# A region has up to this many medoids, or more while those times all rows of the sample stay within REGION_VALUES.
REGION, REGION_VALUES = 128, 10_000_000
# Candidates in a round, for each cluster: its most central rows, the next that are untried, and random ones.
CENTRAL, FRESH, RANDOM = 3, 5, 3
MIN_CANDIDATES = 320
STALE_FRACTION = 0.1  # A cluster is ranked again once this fraction of its rows has come or gone.
# Halving starts from this many reference rows, and each stage has STRIDE times more and keeps that many times fewer.
FIRST_REFERENCES, STRIDE = 32, 6
# A search ends when PATIENCE rounds in a row, or one refinement, gain less than this fraction of the loss.
TOLERANCE, PATIENCE = 2e-4, 2


class _Shortlists:
    """Each cluster's candidates for a round. Ranking is costly, so it is redone only when a cluster changes."""

    def __init__(self, space: Space, k: int, random: np.random.Generator) -> None:
        self.space, self.random = space, random
        self.more = math.ceil(MIN_CANDIDATES / (k * (CENTRAL + FRESH + RANDOM)))
        self.tried = np.zeros(space.size, bool)
        self.ranked = [np.empty(0, np.int64)] * k

    def next(self, slot: int, members: np.ndarray) -> np.ndarray:
        central = self.more * CENTRAL
        if len(np.setxor1d(members, self.ranked[slot], assume_unique=True)) > STALE_FRACTION * len(members):
            self.ranked[slot] = _most_central(self.space, members, central, self.random)[0]
        rest = self.ranked[slot][central:]
        chosen = np.concatenate([self.ranked[slot][:central], rest[~self.tried[rest]][: self.more * FRESH]])
        self.tried[chosen] = True
        return chosen


def seed(space: Space, k: int, random: np.random.Generator) -> np.ndarray:
    """k distinct rows, drawn in rounds, with odds in proportion to the distance to those drawn before."""
    rows = np.sort(random.choice(space.size, _sample_size(space.size, k), replace=False, shuffle=False))
    chosen = new = random.integers(len(rows), size=1)
    distances = np.full(len(rows), np.inf)
    while len(chosen) < k:
        distances = np.minimum(distances, space.assign(rows[new], rows)[1])
        new = _draw(distances, chosen, min(k - len(chosen), math.ceil(len(chosen) / 2)), random)
        chosen = np.concatenate([chosen, new])
    return rows[chosen]


def search(
    space: Space, medoids: np.ndarray, max_iter: int, random: np.random.Generator, progress: Callable[[float], None]
) -> tuple[np.ndarray, int]:
    """Better medoids, and the number of rounds."""
    medoids, rounds, idle = medoids.copy(), 0, 0
    weighted, rows = _weighted_sample(space, medoids, random)
    shortlists = _Shortlists(weighted, len(medoids), random)
    while rounds < max_iter and idle < PATIENCE:
        labels, distances = space.assign(medoids, rows)
        distances *= 1 if weighted.weights is None else weighted.weights[rows]
        if not distances.any():
            break
        gain = _swap_round(weighted, medoids, rows, labels, distances, shortlists, random)
        rounds, idle = rounds + 1, idle + 1 if gain <= TOLERANCE * distances.sum() else 0
        progress(1)
    improving = len(rows) < space.size
    while rounds < max_iter and improving:
        improving, rounds = _refine(space, medoids, random), rounds + 1
        progress(1)
    return medoids, rounds


def _sample_size(n: int, k: int) -> int:
    size = max(MIN_SAMPLE, SAMPLE_PER_MEDOID * k)
    return n if n <= 1.5 * size else size


def _weighted_sample(space: Space, medoids: np.ndarray, random: np.random.Generator) -> tuple[Space, np.ndarray]:
    """Rows whose weighted loss estimates that of all. Half are drawn by distance, lest a small far group be missed."""
    n, size = space.size, _sample_size(space.size, len(medoids))
    if size == n:
        return space, np.arange(n)
    distances = space.assign(medoids)[1]
    chances = np.minimum(size / 2 * (1 / n + distances / (distances.sum() or 1)), 1)
    return replace(space, weights=size / n / chances), np.flatnonzero(random.random(n) < chances)


def _swap_round(
    space: Space,
    medoids: np.ndarray,
    rows: np.ndarray,
    labels: np.ndarray,
    distances: np.ndarray,
    shortlists: _Shortlists,
    random: np.random.Generator,
) -> float:
    """Change `medoids` in place, and return the least by which their loss on `rows` has fallen."""
    k, gain = len(medoids), 0.0
    clusters = members_by_label(labels, k)
    affordable = space.budget // (2 * len(rows) * space.dtype.itemsize)
    max_size = max(2, min(affordable, max(REGION, REGION_VALUES // len(rows))))
    for slots in _regions(replace(space, weights=None), medoids, max_size, random):
        places = np.sort(np.concatenate([clusters[slot] for slot in slots]))
        if not len(places):
            continue
        # Random candidates are drawn in proportion to distance, so that a medoid can reach an uncovered group.
        lists = [rows[places[_draw(distances[places], places[:0], shortlists.more * RANDOM * len(slots), random)]]]
        lists += [shortlists.next(slot, rows[clusters[slot]]) for slot in slots]
        candidates = random.permutation(np.setdiff1d(np.concatenate(lists), medoids))
        served = None if len(places) == space.size else rows[places]
        state = space.serve(medoids[slots], served, "raise the budget")
        before = state.loss
        space.try_candidates(state, candidates, served)
        medoids[slots], gain = state.ids, gain + before - state.loss
    return gain


def _refine(space: Space, medoids: np.ndarray, random: np.random.Generator) -> bool:
    """Move each medoid to the most central of all its rows. Returns whether that was worth repeating."""
    labels, distances = space.assign(medoids)
    gain = 0.0
    for slot, members in enumerate(members_by_label(labels, len(medoids))):
        if (loss := distances[members].sum()) > 0:
            ranked, best = _most_central(space, members, 8, random)
            if best < loss and ranked[0] not in medoids:
                medoids[slot], gain = ranked[0], gain + loss - best
    return bool(gain > TOLERANCE * distances.sum())


def _most_central(
    space: Space, members: np.ndarray, sure: int, random: np.random.Generator
) -> tuple[np.ndarray, float]:
    """The members, most central first, and the first one's sum of distances to all.

    At least the first `sure` are ranked on all members, and the later ones on fewer and fewer.
    """
    if not len(members):
        return members, 0.0
    ranked, references = members.copy(), random.permutation(members)
    sums, alive, used = np.zeros(len(members)), len(members), 0
    while used < len(members):
        stop = max(FIRST_REFERENCES, STRIDE * used)
        stop = len(members) if 3 * stop >= len(members) else stop
        blocks = space.blocks(ranked[:alive], np.sort(references[used:stop]))
        sums[:alive] += np.concatenate([block.sum(axis=1, dtype=np.float64) for _, block in blocks])
        order = np.argsort(sums[:alive], kind="stable")
        ranked[:alive], sums[:alive] = ranked[order], sums[order]
        alive, used = min(alive, max(4 * sure, math.ceil(alive / STRIDE))), stop
    return ranked, float(sums[0])


def _regions(space: Space, medoids: np.ndarray, max_size: int, random: np.random.Generator) -> list[np.ndarray]:
    """The slots in groups of medoids that lie together, by halving between random pairs of them."""
    regions, pending = [], [np.arange(len(medoids))]
    while pending:
        slots = pending.pop()
        if len(slots) <= max_size:
            regions.append(slots)
        else:
            poles = space.distances(medoids[random.choice(slots, 2, replace=False)], medoids[slots])
            pending += np.array_split(slots[np.argsort(poles[0] - poles[1], kind="stable")], 2)
    return regions


def _draw(odds: np.ndarray, barred: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Up to `count` distinct places, none of them `barred`, with these odds. Those with no odds come last."""
    keys = odds / np.maximum(random.standard_exponential(len(odds)), 1e-30)
    keys[barred] = -1
    count = min(count, len(odds))
    return np.sort(np.argpartition(keys, -count)[-count:])
