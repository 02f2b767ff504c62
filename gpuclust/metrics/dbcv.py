"""Density-based clustering validation, DBCV (Moulavi, Jaskowiak, Campello, Zimek and Sander, 2014).

The index depends on which rows are leaves of a cluster's spanning tree, and most edges of that tree tie. They are taken
as the hdbscan package takes them: by Prim's algorithm from the cluster's first row, with ties to the lower row.
"""

from typing import Any

import numpy as np

from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import parse_metric
from gpuclust.backend.pairs_protocol import PairIndex
from gpuclust.backend.protocol import Backend
from gpuclust.config import require_memory
from gpuclust.data.inputs import as_dataset
from gpuclust.host.jit import kernel
from gpuclust.host.threads import map_blocks
from gpuclust.metrics.partition import NOISE, Partition
from gpuclust.neighbors.core_graph import reduced_distances
from gpuclust.neighbors.index import open_index

# Distances in a block: of those that a device computes, and of those that a thread raises to a power.
DEVICE_VALUES, HOST_VALUES = 2**22, 2**16


def validity_index(
    X: Any,
    labels: Any,
    metric: Any = "euclidean",
    d: float | None = None,
    per_cluster_scores: bool = False,
    mst_raw_dist: bool = False,
    *,
    device: str = "auto",
    **options: Any,
) -> Any:
    """DBCV, from -1 to 1: high if each cluster is denser inside than the way to any other. Noise, -1, scores 0.

    It holds the distances within one cluster at a time, which is 8 m^2 bytes for m rows.

    Parameters
    ----------
    X : array of shape (n, d), or (n, n) if the metric is "precomputed"
    labels : array of shape (n,)
    metric : str or callable, default="euclidean"
        Any metric of `pairwise_distances`. Further keywords go to it.
    d : float, default=None
        The dimension in the core distances: by default the columns of X. "precomputed" needs it.
    per_cluster_scores : bool, default=False
        Also return each cluster's score, in the order of the labels.
    mst_raw_dist : bool, default=False
        Use plain distances in place of mutual reachability, which favours long, thin clusters.
    device : str, default="auto"

    Examples
    --------
    >>> from gpuclust.metrics import validity_index
    >>> round(validity_index([[0], [1], [10], [11], [50]], [0, 0, 1, 1, -1]), 2)
    0.72
    """
    parsed, backend, dataset = parse_metric(metric, None, options), get_backend(device), as_dataset(X)
    if d is None and parsed.name == "precomputed":
        raise ValueError("With metric='precomputed', pass the dimension of the data as d.")
    if d is not None and not d > 0:
        raise ValueError(f"d must be positive, not {d!r}.")
    n = len(dataset)
    codes, sizes = Partition.of(labels, n, "exclude", "DBCV")
    largest = int(sizes.max())
    require_memory(8 * largest**2, f"DBCV of a cluster of {largest:,} rows", "score a sample of the rows")
    order = np.argsort(codes, kind="stable")[n - sizes.sum() :]
    # Leaves and noise keep an infinite core distance, so that no separation is measured from them.
    inner_core, sparseness = np.full(n, np.inf), np.empty(len(sizes))
    with backend.active():
        index = open_index(dataset, backend, parsed, "DBCV")
        for cluster, members in enumerate(np.split(order, np.cumsum(sizes)[:-1])):
            matrix = _distances_within(members, index, backend)
            core = np.zeros(len(members)) if mst_raw_dist else _core_distances(matrix, d or dataset.shape[1])
            inner, sparseness[cluster] = _inner_tree(matrix, core)
            inner_core[members[inner]] = core[inner]
            del matrix
        separation = _separations(index, backend, codes, inner_core, len(sizes))
    # (separation - sparseness) / the greater of them, in a form that is right for 0 and infinity too.
    low, high = np.minimum(separation, sparseness), np.maximum(separation, sparseness)
    ratios = np.divide(low, high, out=np.ones(len(sizes)), where=low < high)
    scores = np.where(separation >= sparseness, 1 - ratios, ratios - 1)
    total = float(scores @ sizes / n)
    return (total, scores) if per_cluster_scores else total


def _distances_within(members: np.ndarray, index: PairIndex, backend: Backend) -> np.ndarray:
    matrix, columns = np.empty((len(members), len(members))), backend.asarray(members)
    for start in range(0, len(members), step := max(DEVICE_VALUES // len(members), 1)):
        matrix[start : start + step] = to_host(index.distances(columns[start : start + step], columns))
    np.fill_diagonal(matrix, 0)
    return matrix


def _core_distances(matrix: np.ndarray, d: float) -> np.ndarray:
    """(The mean of distance^-d over the other rows)^(-1/d), to which copies add nothing; 0 if all are copies.

    Distances are divided by the least first, or their powers would overflow in hundreds of dimensions.
    """

    def of_rows(start: int, stop: int) -> np.ndarray:
        distances = np.where(matrix[start:stop] > 0, matrix[start:stop], np.inf)
        least = distances.min(axis=1)
        least[np.isinf(least)] = 0
        sums = np.maximum(((least[:, None] / distances) ** d).sum(axis=1), 1)
        return least * ((len(matrix) - 1) / sums) ** (1 / d)

    return np.concatenate(map_blocks(of_rows, len(matrix), max(HOST_VALUES // len(matrix), 1)))


def _inner_tree(matrix: np.ndarray, core: np.ndarray) -> tuple[np.ndarray, float]:
    """The rows that are no leaves of the spanning tree, and the heaviest edge between them.

    A tree with no such row has its first instead, and one with no such edge has all its edges.
    """
    m = len(core)
    sources, weights = np.zeros(m, np.int64), np.full(m, np.inf)
    _prim(matrix, core, np.arange(1, m), sources, weights)
    inner = np.bincount(sources[1:], minlength=m) + (np.arange(m) > 0) > 1
    inner[0] |= not inner.any()
    between, weights = inner[1:] & inner[sources[1:]], weights[1:]
    return inner, float((weights[between] if between.any() else weights).max(initial=0))


@kernel(allocates=False)
def _prim(matrix: np.ndarray, core: np.ndarray, waiting: np.ndarray, sources: np.ndarray, weights: np.ndarray) -> None:
    """Give each row but the first its edge into the tree. `waiting` lists the rows outside it, ascending."""
    newest, count = 0, len(waiting)
    while count:
        best, left = -1, 0
        for place in range(count):
            row = waiting[place]
            if row == newest:
                continue
            waiting[left] = row
            left += 1
            weight = max(matrix[newest, row], core[newest], core[row])
            if weight < weights[row] or (weight == weights[row] and newest < sources[row]):
                weights[row], sources[row] = weight, newest
            if best < 0 or weights[row] < weights[best]:
                best = row
        newest, count = best, left


def _separations(index: PairIndex, backend: Backend, codes: np.ndarray, core: np.ndarray, count: int) -> np.ndarray:
    """Each cluster's least mutual reachability to another, between rows of finite core distance."""
    rows, reduced = np.flatnonzero(np.isfinite(core)), np.full(len(core), np.inf)
    reduced[rows] = reduced_distances(index.metric, core[rows])
    components = backend.asarray(np.where(codes == NOISE, 0, codes), np.int64)
    ceilings = backend.xp.full(index.size, np.inf)
    found = index.nearest_other(components, backend.asarray(reduced), backend.asarray(rows), ceilings)
    least, reached = np.full(count, np.inf), to_host(found.rows) >= 0
    np.minimum.at(least, codes[rows[reached]], to_host(found.reduced)[reached])
    return index.metric.distance(least)
