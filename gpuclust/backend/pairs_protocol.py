"""What `backend.pairs` offers: distances and exact searches between rows.

Algorithms get an index from `gpuclust.neighbors.index.open_index`, which also serves precomputed distances and
callables, or from `backend.pairs.index` if they hold Points already.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from gpuclust.backend.metric import Metric
from gpuclust.backend.points_protocol import Array, OwnPoints, Points

Progress: TypeAlias = Callable[[float], None]


def quiet(_fraction: float) -> None:
    """The `progress` of a caller that shows no progress."""


class Found(NamedTuple):
    """Rows of an index, and how far each is from its query."""

    reduced: Array  # float64; `index.metric.distance(reduced)` gives the distances
    rows: Array  # int64


class Components(NamedTuple):
    roots: Array  # (n,) int64: the lowest core row of each row's cluster, or -1 for noise
    core: Array  # (n,) bool


class PairIndex(Protocol[OwnPoints]):
    """n rows under a metric, to be asked many times. Making one costs nothing: it builds what a call first needs.

    Arrays are on the device. The queries of a call are the rows numbered `rows` (int64; None for all) of the
    Points `queries` (made with `metric.unit_rows`; None for the indexed rows themselves), and results have an
    entry for each, in that order. Searches decide by float64 reduced distances (metric.py).
    Within `radius`, a distance, means a reduced one of at most `metric.limit(radius)`, and a row is within any
    radius of itself. `weights` are (n,) float64 and not negative; None stands for ones. Memory is linear in the
    rows, the queries and the result. Equal calls give equal bits, whatever the thread count.
    `progress` is told each fraction of the call that is done; the fractions add up to about 1.
    """

    metric: Metric
    size: int  # n

    @property
    def points(self) -> Points:
        """The indexed rows; None for precomputed distances."""

    def distances(
        self,
        rows: Array | None = None,
        columns: Array | None = None,
        queries: OwnPoints | None = None,
        dtype: Any = np.float64,
    ) -> Array:
        """A new C-contiguous matrix of distances (not reduced) from the queries to the indexed rows `columns`.

        They are within a relative 1e-9 as float64 and 1e-4 as float32, which is about twice as fast, and are 0
        between equal rows. With no arguments but `dtype`, the matrix is exactly symmetric and costs half.
        Each call reads its columns anew, so ask for hundreds of rows at a time where you can.
        """

    def neighbors(
        self, k: int, queries: OwnPoints | None = None, rows: Array | None = None, progress: Progress = quiet
    ) -> Found:
        """(queries, k) arrays of the k nearest rows, nearest first, ties to the lower row.

        Without `queries` each row leaves itself out (but not its copies), so 1 <= k < n; with them, k <= n.
        """

    def radius_sums(
        self,
        radius: float,
        queries: OwnPoints | None = None,
        rows: Array | None = None,
        weights: Array | None = None,
        bandwidth: float | None = None,
        moments: bool = False,
    ) -> tuple[Array, Array]:
        """For each query, the float64 sum of w over the rows within `radius`, which may be infinite, and of w * row.

        w is the row's weight, times exp(-reduced / (2 bandwidth^2)) if a bandwidth is given. The second result
        is (queries, d) with `moments`, else None. Both options need `metric.squares`.
        """

    def components(
        self, radius: float, least: float = 0, weights: Array | None = None, progress: Progress = quiet
    ) -> Components:
        """DBSCAN's graph. A row is core if the weights within `radius` of it add up to at least `least`.

        Core rows within `radius` of each other share a cluster, whose root is its lowest core row. Any other row
        takes the lowest root among the core rows within `radius`. By default, these are plain connected components.
        """

    def lowest_label(
        self,
        radius: float,
        labels: Array,
        queries: OwnPoints | None = None,
        rows: Array | None = None,
        earlier: bool = False,
        progress: Progress = quiet,
    ) -> Array:
        """For each query, the lowest of the (n,) int64 `labels` among the rows within `radius`, or -1, as int64.

        Rows with a negative label are left out. With `earlier` (and no `queries`), row i sees only rows below i.
        """

    def nearest_other(self, components: Array, core: Array, rows: Array | None, ceilings: Array) -> Found:
        """A step of Boruvka's: for each row i of `rows`, its lightest edge to a row j of another component.

        An edge weighs max(reduced(i, j), core[i], core[j]), and ties go to the lower j. `components` is (n,)
        int64 in 0..n-1, and `core` (n,) float64, reduced. `ceilings` is (n,) float64, by component, and is not
        changed. A search may give up on a row whose edges all weigh strictly more than its component's ceiling, or
        than an edge returned for another row of its component. It then returns j = -1 and a lower bound on the
        weight. Which rows are given up may vary from run to run; each component's lightest edge does not.
        """


class PairPrimitives(Protocol[OwnPoints]):
    def index(self, points: OwnPoints, metric: Metric) -> PairIndex[OwnPoints]:
        """An index of Points made with `metric.unit_rows`, for any metric but "precomputed" and "callable".

        For "haversine", the points and any queries are (n, 2) latitudes and longitudes in radians.
        """
