"""What `backend.sparse_rows` offers: distances and sums of rows in CSR form, in time that follows their nonzeros.

With f(x) = |x|^p, and for p = 0 with f(x) = 1 unless x is 0, the reduced distance of two rows is

    sum f(a - b) = sum f(a) + sum f(b) + the sum over the columns that both have of f(a - b) - (f(a) + f(b)).

So a pair costs only the columns that it shares. The sum errs by a rounding of sum f(a) + sum f(b) for each of its
terms. A pair whose result is below CANCELLED times that, and every pair for p = infinity, is computed directly.
"""

from typing import Any, NamedTuple, Protocol

from gpuclust.backend.points_protocol import Array
from gpuclust.backend.sparse_protocol import Csr

CANCELLED = 2.0**-10


class Side(NamedTuple):
    """Some rows of a float64 matrix whose rows list their columns in ascending order."""

    matrix: Csr
    totals: Array  # sum f(a), for every row of the matrix
    rows: Array  # int64


class ClusterSums(NamedTuple):
    """The state of Hartigan's method. The sums lie by feature, so that a nonzero meets all clusters in one run."""

    sums: Array  # (d, k)
    squares: Array  # (k,): the squared length of each cluster's sum
    mass: Array  # (k,)


class SparseRowPrimitives(Protocol):
    """Arrays are C-contiguous: row numbers int64, labels int32 and the rest float64. Equal calls give equal bits."""

    def invert(self, side: Side, n_features: int) -> Any:
        """An inverted index of the rows, if this backend's `tile` uses one."""

    def tile(self, p: float, left: Side, right: Side, inverted: Any) -> Array:
        """The (left rows, right rows) reduced distances, given `invert(right)`. Swapping the sides changes no bit."""

    def add_rows(
        self, matrix: Csr, rows: Array, labels: Array, weights: Array, sums: Array, by_feature: bool, squares: Array
    ) -> None:
        """Add weights[i] * row rows[i] to the sum of labels[i], unless that is negative, in order and in place.

        `sums` is (k, d), or (d, k) if `by_feature`. `squares` gains what each sum's squared length does.
        """

    def best_clusters(self, side: Side, labels: Array, weights: Array, clusters: ClusterSums, spherical: bool) -> Array:
        """For each row, the cluster to which moving it alone would lower the loss most, or else its own label.

        Take a row x of weight w, and a cluster of mass m and sum s. Joining raises the loss by
        w (m |x|^2 - 2 x.s + |s|^2 / m) / (m + w), or if `spherical` by w - |s + w x| + |s|. Leaving is joining with
        the weight -w. No row joins an empty cluster, or leaves one that it all but makes up.
        """
