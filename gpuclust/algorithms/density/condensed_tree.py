"""HDBSCAN's condensed tree, and the clusters and scores that are read from it.

The method is that of Campello, Moulavi, Zimek and Sander (2015). As there, lambda is 1 / distance.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.host.grouping import members_by_label
from gpuclust.host.jit import kernel
from gpuclust.structures.dendrogram import number_by_first_row


class CondensedTree(NamedTuple):
    """Cluster 0 is the root, and a parent has a lower number than its two children."""

    parents: np.ndarray  # for each cluster
    births: np.ndarray  # the lambda at which it splits from its parent
    sizes: np.ndarray  # its rows at birth
    last_cluster: np.ndarray  # for each row: the last cluster that holds it
    lambdas: np.ndarray  # the lambda at which it leaves that cluster


class Selection(NamedTuple):
    labels: np.ndarray  # for each row
    min_lambdas: np.ndarray  # for each label: the least lambda of a member
    max_lambdas: np.ndarray  # the lambda from which a member has probability 1
    clusters: np.ndarray  # its cluster in the tree


def condense(linkage: np.ndarray, min_cluster_size: int) -> CondensedTree:
    """Keep the splits that leave `min_cluster_size` rows on both sides. Rows at distance 0 are never split."""
    n = len(linkage) + 1
    most = 2 * (n // min_cluster_size) + 1
    tree = CondensedTree(
        np.zeros(most, np.int64),
        np.zeros(most),
        np.full(most, n),
        np.zeros(2 * n - 1, np.int64),
        np.full(2 * n - 1, -1.0),
    )
    count = _condense(np.require(linkage, np.float64, ["C", "W"]), min(min_cluster_size, n + 1), tree)
    return CondensedTree(
        tree.parents[:count], tree.births[:count], tree.sizes[:count], tree.last_cluster[:n], tree.lambdas[:n]
    )


def select(
    tree: CondensedTree, leaves: bool, allow_single_cluster: bool, epsilon: float, max_cluster_size: int | None
) -> Selection:
    """The clusters of greatest total stability, or the `leaves`, with those born within `epsilon` merged."""
    parents, births, count = tree.parents, tree.births, len(tree.parents)
    if leaves:
        chosen = np.bincount(parents, minlength=count) == 0
    else:
        stability = np.bincount(tree.last_cluster, tree.lambdas - births[tree.last_cluster], count)
        stability += np.bincount(parents, tree.sizes * (births - births[parents]), count)
        chosen = tree.sizes <= (max_cluster_size or np.inf)
        # Rows that leave the root before it splits will not be labelled, so they do not count against the cap.
        chosen[0] = allow_single_cluster and tree.sizes[1:3].sum() <= (max_cluster_size or np.inf)
        _keep_most_stable(parents, stability, np.zeros(count), chosen)
    owners = np.empty(count, np.int64)
    _find_owners(parents, chosen, owners)
    if epsilon:
        with np.errstate(divide="ignore"):
            distances = 1 / births
        chosen = owners == np.arange(count)
        _climb(parents, distances <= epsilon, chosen & (distances < epsilon), chosen)
        chosen[1:3] |= chosen[0]
        chosen[0] &= allow_single_cluster
        _find_owners(parents, chosen, owners)

    min_lambdas, groups = births.copy(), owners[tree.last_cluster]
    if owners[0] == 0:
        min_lambdas[0] = (
            1 / epsilon if epsilon else max(births[:2].max(), tree.lambdas[tree.last_cluster == 0].max(initial=0))
        )
        groups[tree.lambdas < min_lambdas[0]] = -1
    labels = number_by_first_row(groups)
    clusters = np.empty(labels.max() + 2, np.int64)
    clusters[labels] = groups
    return Selection(labels, min_lambdas[clusters[:-1]], _max_lambdas(tree)[clusters[:-1]], clusters[:-1])


def exemplars(tree: CondensedTree, labels: np.ndarray) -> list[np.ndarray]:
    """For each label, the rows that stay longest in each leaf under its cluster."""
    ends = np.zeros(len(tree.parents))
    np.maximum.at(ends, tree.last_cluster, tree.lambdas)
    ends[tree.parents[1:]] = np.nan
    rows = np.flatnonzero(tree.lambdas == ends[tree.last_cluster])
    return [rows[members] for members in members_by_label(labels[rows] + 1, labels.max() + 2)[1:]]


def probabilities(labels: np.ndarray, lambdas: np.ndarray, max_lambdas: np.ndarray) -> np.ndarray:
    """Each row's lambda as a fraction of its cluster's greatest, and 0 for noise."""
    return np.where(labels >= 0, _ratio(lambdas, np.append(max_lambdas, 0)[labels]), 0)


def outlier_scores(tree: CondensedTree) -> np.ndarray:
    """GLOSH: how far each row's lambda falls short of the highest under the last cluster that holds it."""
    max_lambdas = _max_lambdas(tree)
    _raise_to_descendants(tree.parents, max_lambdas)
    return 1 - _ratio(tree.lambdas, max_lambdas[tree.last_cluster])


def _max_lambdas(tree: CondensedTree) -> np.ndarray:
    """The lambda at which each cluster ends. Infinite ones, of copies, are left out: they would make all ratios 0."""
    max_lambdas = tree.births.copy()
    np.maximum.at(max_lambdas, tree.last_cluster, np.where(np.isfinite(tree.lambdas), tree.lambdas, 0))
    np.maximum.at(max_lambdas, tree.parents, tree.births)
    return max_lambdas


def _ratio(lambdas: np.ndarray, max_lambdas: np.ndarray) -> np.ndarray:
    return np.divide(lambdas, max_lambdas, out=np.ones(len(lambdas)), where=lambdas < max_lambdas)


@kernel(allocates=False)
def _condense(linkage: np.ndarray, min_size: int, tree: CondensedTree) -> int:
    """Walk down the dendrogram. `last_cluster` and `lambdas` are by node; -1 is a node still in its cluster."""
    n, count = len(linkage) + 1, 1
    for t in range(n - 2, -1, -1):
        cluster, left_at, lambda_ = tree.last_cluster[n + t], tree.lambdas[n + t], 1 / abs(linkage[t, 2])
        first = int(linkage[t, 0])
        first_size = int(linkage[first - n, 3]) if first >= n else 1
        sizes = (first_size, int(linkage[t, 3]) - first_size)
        splits = min(sizes[0], sizes[1]) >= min_size and lambda_ < np.inf
        for side in range(2):
            child = int(linkage[t, side])
            tree.last_cluster[child] = cluster
            if left_at >= 0:
                tree.lambdas[child] = left_at
            elif splits:
                tree.parents[count], tree.births[count], tree.sizes[count] = cluster, lambda_, sizes[side]
                tree.last_cluster[child] = count
                count += 1
            elif sizes[side] < min_size:
                tree.lambdas[child] = lambda_
    return count


@kernel(allocates=False)
def _keep_most_stable(parents: np.ndarray, stability: np.ndarray, below: np.ndarray, chosen: np.ndarray) -> None:
    """Unmark each cluster that is less stable than the best choice among its descendants."""
    for c in range(len(parents) - 1, -1, -1):
        chosen[c] = chosen[c] and not below[c] > stability[c]
        below[parents[c]] += stability[c] if chosen[c] else below[c]


@kernel(allocates=False)
def _climb(parents: np.ndarray, close: np.ndarray, climbing: np.ndarray, chosen: np.ndarray) -> None:
    """From each `climbing` cluster, mark the ancestors up to the first that was not born `close` to its sibling."""
    for c in range(len(parents) - 1, 0, -1):
        if climbing[c]:
            chosen[parents[c]] = True
            climbing[parents[c]] = close[parents[c]]


@kernel(allocates=False)
def _find_owners(parents: np.ndarray, chosen: np.ndarray, owners: np.ndarray) -> None:
    """The highest chosen cluster at or above each cluster, or -1."""
    for c in range(len(parents)):
        inherited = owners[parents[c]] if c else -1
        owners[c] = c if inherited < 0 and chosen[c] else inherited


@kernel(allocates=False)
def _raise_to_descendants(parents: np.ndarray, max_lambdas: np.ndarray) -> None:
    for c in range(len(parents) - 1, 0, -1):
        max_lambdas[parents[c]] = max(max_lambdas[parents[c]], max_lambdas[c])
