"""Clusters kept as two sub-clusters each: the state of the default k-means, and the steps that a backend takes on it.

A plane cuts every cluster in two, and follows the sub-clusters' means as a running 2-means. Splitting a cluster whose
sub-clusters have masses a, b and means p, q saves a b / (a + b) |p - q|^2. Each step is a primitive because a fit
takes hundreds of them, which as array operations would cost more than its searches.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuclust.backend.points_protocol import Array, Assignment, OwnPoints

# The tallies of a sub-cluster are sums over its rows, of weight w: w, w (runner-up - squared), w^2 and w squared.
# Of all but the mass, only a cluster's total means anything.
MASS, REMOVAL, SQUARED_MASS, LOSS, TALLIES = range(5)
TINY = float(np.finfo(float).tiny)
LOPSIDED = 0.05  # A cluster is lopsided if a sub-cluster has less than this fraction of its mass.


class Subclusters(NamedTuple):
    """The sub-clusters of cluster j are 2j and 2j + 1."""

    rows: Array  # (2k, d) weighted sums
    tallies: Array  # (2k, TALLIES)

    @classmethod
    def zeros(cls, backend: Any, k: int, d: int) -> "Subclusters":
        return cls(backend.zeros(2 * k, d), backend.zeros(2 * k, TALLIES))

    def scale(self, factor: float) -> None:
        """Multiply the weight of every row so far."""
        for total in (*self, self.tallies[:, SQUARED_MASS]):
            total *= factor


class Planes(NamedTuple):
    """Row x of cluster j is in sub-cluster 2j + 1 if x . normals[j] > offsets[j]."""

    normals: Array  # (k, d)
    offsets: Array  # (k,)


class Clusters(NamedTuple):
    """Every array is C-contiguous float64, and the steps change them in place."""

    subclusters: Subclusters
    centres: Array
    planes: Planes
    spherical: bool  # whether centres are directions


class SubclusterPrimitives(Protocol[OwnPoints]):
    """Equal calls give equal bits."""

    def add_rows(
        self,
        points: OwnPoints,
        rows: Array | None,
        found: Assignment,
        weights: Array | None,
        gain: float | Array,
        planes: Planes,
        penalties: Array | None,
        total: Subclusters,
    ) -> None:
        """Add each row to its sub-cluster, with its weight times `gain`. Its loss leaves its penalty out.

        In a replayed step, `gain` is an array of one value.
        """

    def update(self, clusters: Clusters) -> None:
        """Set each centre to its cluster's mean or direction, if it has one."""

    def penalties(self, clusters: Clusters, weight: float) -> Array:
        """What evens out the noise in centres that rest on few rows, as amounts to add to the others' distances.

        A mean of m = mass^2 / squared mass rows lies off its true place by loss / m in squared distance, and so seems
        that much farther from every new row. Left alone, this starves small clusters. With noise = weight * mean loss
        / (max(m, 1) + 1), a penalty is the greatest noise less the centre's own.

        A direction can lose no more than it has in common with its rows. So on the sphere, the noise is multiplied by
        the mean cosine, 1 - mean loss / 2. Without that, penalties alone would assign rows that have little structure.
        """

    def turn(self, clusters: Clusters) -> Array:
        """Put each plane midway between its sub-clusters' means. An empty one counts as the centre.

        Means that coincide give no direction, so their plane keeps its own. A sub-cluster whose rows have gone to
        another centre keeps its mean for ever, so the plane of a LOPSIDED cluster goes through the centre instead.
        Returns (4, k): each cluster's mass, its cost of removal, what a split saves, and |p - q|^2.
        """

    def move(self, clusters: Clusters, moves: Array, apart: Array, normal: Array) -> None:
        """Make the (3, m) int64 `moves`: a centre that leaves, a cluster that it splits, and its merge target or -1.

        The target takes over the leaving centre's sums. That centre then takes one sub-cluster of the split cluster,
        which keeps the other. Both get planes with this `normal`, and as their cost of removal mass times `apart`.
        The moves may be padded with -1.
        """


class Schedule(NamedTuple):
    """Consecutive steps of one pass, on the host. The batches are those of data/executor.py's `BatchSampler`."""

    batches: int  # in the pass
    offsets: np.ndarray  # the sampler's, or empty if the one batch is all rows
    numbers: np.ndarray  # (steps,) each step's batch
    gains: np.ndarray  # (steps,)
    closes: np.ndarray  # (steps,) whether the batch is added to the `Closing` too
    moves: np.ndarray  # (steps,) whether centres may move after it
    normals: np.ndarray  # (steps, d) for those moves
    noise_weight: float  # of the `penalties`
    trust: float  # the fraction of a saving that a move may count on


class Closing(NamedTuple):
    """What the last batches record."""

    rows: Array  # (k, d) weighted sums, with no gain
    mass: Array  # (k,)
    choices: Array  # (2, n) int32: each row's two nearest centres; or (2, 0)
    shortlists: Array  # (n, length) int32: near centres, from the nearest on, padded with -1; or no rows


class FusedSteps(Protocol):
    shortlist_length: int  # 0 if it cannot fill shortlists

    def __call__(self, clusters: Clusters, schedule: Schedule, closing: Closing | None = None) -> int:
        """Run the steps, and return how many centres the last moves took elsewhere.

        A step is `penalties`, `estimate_nearest`, `add_rows` and `update`, and then centroids/moves.py's `rearrange`.
        """

    def shortlist_search(self, closing: Closing, spherical: bool) -> Callable[[Array, Array, Array], Array]:
        """A function of rows, their clusters and their weights, which gives each row's best cluster on its shortlist.

        That is by Hartigan's rule, from quantized rows and the closing sums. Between calls, those may change only by
        moves that it has proposed.
        """


class ReplayPrimitives(Protocol[OwnPoints]):
    """What lets a GPU seed k-means, and repeat each of its steps as one CUDA graph, with no word from the host."""

    def recorder(self) -> Callable[[Hashable, Callable[[], None]], None]:
        """A function run(key, step), which does what the first step given with that key does.

        That step's Python code may run only once, so all that varies must be in device arrays, which it changes in
        place. It must not wait for the device.
        """

    def never_waits(self, points: OwnPoints, rows: int, k: int) -> bool:
        """Whether `estimate_nearest` for so many rows and centres can be in such a step. `choose_moves` then can.

        It prepares the points for that, so it is called before a step is recorded.
        """

    def has_room(self, rows: int) -> bool:
        """Whether the scratch memory holds what a recorded step over so many rows keeps."""

    def choose_moves(self, points: OwnPoints, clusters: Clusters, survey: Array, trust: float) -> Array:
        """The rule of centroids/moves.py, from the result of `turn`. It pads the moves with -1, which `move` skips."""

    def draw_rows(self, odds: Array, quantiles: Array, wanted: int, shortage: Array) -> Array:
        """The distinct rows at these quantiles of the summed odds, in order, padded with copies of the first.

        If they are fewer than `wanted`, it sets the int64 `shortage` to 1.
        """

    def keep_best(
        self, candidates: Array, found: Assignment, squared: Array, weights: Array | None, best: Array
    ) -> None:
        """Fill `best` with the int64 candidates that save the most, in descending order, with ties to the earlier.

        Each row has `found` its nearest candidate, which saves what that takes off its `squared` distance so far.
        """
