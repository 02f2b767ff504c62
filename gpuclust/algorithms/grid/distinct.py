"""Dropping CLIQUE's redundant clusters, as judged by the rows of their core units."""

from collections import defaultdict
from itertools import combinations

import numpy as np

from gpuclust.algorithms.grid.row_sets import size_of, union_of
from gpuclust.algorithms.grid.units import Cluster

# Projections are detected on a sample of this many 64-row words, since each subspace needs a bitset of its own.
SAMPLE_WORDS = 256
PROJECTED_FRACTION, REPEATED_FRACTION = 0.7, 0.5


def without_projections(clusters: list[Cluster], sets: np.ndarray, slots: int) -> list[Cluster]:
    """All but those with most of their rows in clusters of the same columns and more. The order is kept."""
    sets = np.ascontiguousarray(sets[:, :: -(-sets.shape[1] // SAMPLE_WORDS)])
    by_dimensions, kept, nothing = defaultdict(list), [], np.zeros(sets.shape[1], np.int64)
    for number, cluster in enumerate(clusters):
        by_dimensions[cluster.core.shape[1]].append(number)
    held: dict[tuple[int, ...], np.ndarray] = {}
    for k in range(max(by_dimensions, default=0), 0, -1):
        above: dict[tuple[int, ...], np.ndarray] = {}
        for wider, rows in held.items():
            for subspace in combinations(wider, k):
                above[subspace] = above.get(subspace, nothing) | rows
        held = dict(above)
        for number in by_dimensions[k]:
            core = clusters[number].core
            rows, subspace = union_of(sets, core), tuple((core[0] // slots).tolist())
            if not _lies_in(rows, above.get(subspace, nothing), PROJECTED_FRACTION):
                held[subspace] = held.get(subspace, nothing) | union_of(sets, clusters[number].items)
                kept.append(number)
    return [clusters[number] for number in sorted(kept)]


def without_repeats(clusters: list[Cluster], sets: np.ndarray, slots: int) -> list[Cluster]:
    """All but those with most of their rows in earlier clusters that share a column with them."""
    claimed, kept = np.zeros((len(sets) // slots, sets.shape[1]), np.int64), []
    for cluster in clusters:
        rows, columns = union_of(sets, cluster.core), cluster.core[0] // slots
        if not _lies_in(rows, np.bitwise_or.reduce(claimed[columns]), REPEATED_FRACTION):
            claimed[columns] |= rows
            kept.append(cluster)
    return kept


def _lies_in(rows: np.ndarray, others: np.ndarray, fraction: float) -> bool:
    return size_of(rows & others) > fraction * size_of(rows)
