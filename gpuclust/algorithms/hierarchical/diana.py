"""DIANA, the divisive analysis of Kaufman and Rousseeuw (Finding Groups in Data, 1990, chapter 6).

Each row carries its sum of distances to its cluster from split to split, and its farthest row as an upper bound on
the diameter. A split then costs the cluster's size times the splinter group's, so the whole tree takes about
O(n^2) time however lopsided it is.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from gpuclust.algorithms.hierarchical.dendrogram_estimator import DendrogramEstimator
from gpuclust.algorithms.hierarchical.distance_matrix import ENTRIES_PER_CALL, blank_merges, host_distances
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.backend.protocol import Backend
from gpuclust.config import require_memory
from gpuclust.data.dataset import Dataset
from gpuclust.host.jit import kernel
from gpuclust.neighbors.index import open_index
from gpuclust.persistence.state import saved
from gpuclust.progress import progress_bar
from gpuclust.structures.dendrogram import linkage_from_edges
from gpuclust.structures.spanning_tree import Edges

# A sum that subtraction has shrunk by this factor has lost digits, and is added up again.
SHRINKAGE = 16
# Mean distances this close, relative to the diameter, are a tie that rounding must not decide.
TIE = 1e-13


class DIANA(DendrogramEstimator):
    """Top-down hierarchical clustering: the widest cluster sheds a splinter group, until all rows are apart.

    It keeps all distances, 8 n^2 bytes.

    Parameters
    ----------
    n_clusters : int or None, default=2
        None to cut at `distance_threshold`.
    metric : str or callable, default="euclidean"
        Any of gpuclust's, "precomputed" included.
    p : float, default=None
        The power of the "minkowski" metric.
    distance_threshold : float, default=None
        Clusters of this diameter or more are split.
    device : str, default="auto"
    verbose : bool or int, default=0

    Attributes
    ----------
    labels_ : array of shape (n,)
        Clusters are numbered by their lowest rows.
    linkage_matrix_ : array of shape (n - 1, 4)
        The tree in SciPy's form, with diameters for heights. `cut` gives the labels of any other count or height.
    children_, distances_ : its first two columns, and its third
    divisive_coefficient_ : float
        The mean over rows of 1 - (diameter of the row's last cluster) / (diameter of all). Near 1 is clear structure.
    n_clusters_, n_leaves_ : int
    device_ : str

    Examples
    --------
    >>> from gpuclust import DIANA
    >>> DIANA(2).fit([[0], [1], [9], [12]]).distances_.tolist()
    [1.0, 3.0, 12.0]
    """

    _saved = saved("divisive_coefficient_")

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: Any = "euclidean",
        p: float | None = None,
        distance_threshold: float | None = None,
        device: str = "auto",
        verbose: bool | int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.p = p
        self.distance_threshold = distance_threshold
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the whole tree of X, of shape (n, d), or (n, n) if the metric is "precomputed", and cut it."""
        return self._fit(X, self._build)

    def _build(self, dataset: Dataset, metric: Metric, backend: Backend) -> np.ndarray:
        n = len(dataset)
        require_memory(
            8 * n * n,
            f"DIANA of {n:,} rows keeps all their distances, which",
            "use AgglomerativeClustering with linkage='ward', which takes linear memory, or fit on a sample",
        )
        with progress_bar("DIANA", 1, self.verbose) as progress:
            linkage = _divide(host_distances(open_index(dataset, backend, metric, job="DIANA"), backend), progress)
        last_diameters, diameter = (linkage[:, :2] < n).sum(axis=1) @ linkage[:, 2], linkage[:, 2].max(initial=0)
        self.divisive_coefficient_ = float(1 - last_diameters / (n * diameter)) if diameter else 0.0
        return linkage


class _Division(NamedTuple):
    matrix: np.ndarray
    order: np.ndarray  # every cluster is a range of this, with its rows ascending
    stops: np.ndarray  # where the cluster that starts at each place stops
    # The rest go by row.
    starts: np.ndarray  # where the row's cluster starts
    sums: np.ndarray  # of distances to the row's cluster
    fresh_sums: np.ndarray  # the same when last added up
    farthest: np.ndarray  # the farthest row of its cluster at that time
    spans: np.ndarray  # the distance to it
    to_splinter: np.ndarray  # sums of distances to the splinter group
    splinter: np.ndarray  # scratch: the rows of the splinter group


def _divide(matrix: np.ndarray, progress: Progress) -> np.ndarray:
    n = len(matrix)
    starts, farthest, splinter = np.zeros((3, n), np.int64)
    sums, spans, to_splinter = np.zeros((3, n))
    division = _Division(
        matrix, np.arange(n), np.full(n, n), starts, sums, np.full(n, np.inf), farthest, spans, to_splinter, splinter
    )
    splits = blank_merges(n)
    place, left = 0, n - 1
    while left:
        place, now_left = _split_some(division, splits, place, left)
        progress((left - now_left) / n)
        left = now_left
    return linkage_from_edges(*splits)


@kernel(allocates=False)
def _split_some(division: _Division, splits: Edges, place: int, left: int) -> tuple[int, int]:
    """Split clusters from `place` on, up to a bound on the work. Splits are listed backwards, parts first."""
    order, entries = division.order, 0
    while left and entries < ENTRIES_PER_CALL:
        stop = division.stops[place]
        if stop - place == 1:
            place = stop
            continue
        left -= 1
        splits.weights[left] = _diameter(division, order[place:stop])
        middle = _split(division, place, stop, TIE * splits.weights[left])
        splits.first[left], splits.second[left] = order[place], order[middle]
        division.stops[place], division.stops[middle] = middle, stop
        entries += (stop - place) * (stop - middle + 2)
    return place, left


@kernel(allocates=False)
def _refresh(division: _Division, rows: np.ndarray, row: int) -> None:
    line, total, farthest, greatest = division.matrix[row], 0.0, row, 0.0
    for other in rows:
        total += line[other]
        if line[other] > greatest:
            farthest, greatest = other, line[other]
    division.sums[row], division.fresh_sums[row], division.farthest[row] = total, total, farthest
    division.spans[row] = greatest


@kernel(allocates=False)
def _diameter(division: _Division, rows: np.ndarray) -> float:
    """Bring the sums up to date, and find the diameter, refreshing only rows whose bound could beat it."""
    diameter = 0.0
    for row in rows:
        if division.sums[row] * SHRINKAGE < division.fresh_sums[row]:
            _refresh(division, rows, row)
        if division.starts[division.farthest[row]] == division.starts[row]:
            diameter = max(diameter, division.spans[row])
    for row in rows:
        if division.spans[row] > diameter:
            _refresh(division, rows, row)
            diameter = max(diameter, division.spans[row])
    return diameter


@kernel(allocates=False)
def _split(division: _Division, start: int, stop: int, tie: float) -> int:
    """Move the splinter group to the end of the range, and return where it starts."""
    order, sums, to_splinter = division.order, division.sums, division.to_splinter
    mover = order[start]
    for row in order[start:stop]:
        to_splinter[row] = 0
        if sums[row] > sums[mover] + tie * (stop - start):
            mover = row
    middle = stop
    while mover >= 0:
        moved, mover, greatest, line, place = mover, -1, 0.0, division.matrix[mover], start
        division.splinter[stop - middle] = moved
        middle -= 1
        per_other, per_splinter = 1 / max(middle - start - 1, 1), 1 / (stop - middle)
        for row in order[start : middle + 1]:
            if row != moved:
                order[place] = row
                place += 1
                to_splinter[row] += line[row]
                gain = (sums[row] - to_splinter[row]) * per_other - to_splinter[row] * per_splinter
                if gain > greatest + tie and middle - start > 1:
                    mover, greatest = row, gain
    for row in order[start:middle]:
        sums[row] -= to_splinter[row]
    for row in division.splinter[: stop - middle]:
        division.starts[row], division.fresh_sums[row] = middle, np.inf
    # The splinter group is put in ascending order by insertion, which costs less than finding it did.
    for count in range(stop - middle):
        row, place = division.splinter[count], middle + count
        while place > middle and order[place - 1] > row:
            order[place] = order[place - 1]
            place -= 1
        order[place] = row
    return middle
