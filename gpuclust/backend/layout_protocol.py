"""What `backend.layout` offers: one epoch of UMAP's gradient descent.

Every node sums its own forces from the positions of the epoch before, and then takes one step of Adam (Kingma and
Ba). No two threads write to one place, so the result does not depend on their number.

With s the squared distance between nodes i and j plus `tiny`, and p = s^b, node i has the gradient

    sum over its edges   (y_i - y_j) weight_ij p / (s (1 + p))                             attraction
  - sum over the shifts  (y_i - y_j) mass_i mass_j strength / ((s + softening) (1 + p))    repulsion
  + gravity mass_i y_i

where a shift's j is (i + shift) mod n. So the negative samples of consecutive nodes are consecutive in memory.
s^b is approximated by reading a float's bits as its logarithm (Schraudolph, 1999), which is monotonic and, for
b <= 1, within 7%.
"""

from typing import NamedTuple, Protocol

from gpuclust.backend.points_protocol import Array

SLICE = 8  # the nodes whose edges are interleaved, and which a CPU moves at once


class SlicedGraph(NamedTuple):
    """A graph in sliced ELLPACK form: edge e of node i is entry starts[i // SLICE] + SLICE * e + i % SLICE.

    The nodes of a slice are padded to one degree with edges of weight 0.
    """

    n: int
    starts: Array  # int64, one for each slice and one for the end
    targets: Array  # int32
    weights: Array  # float32
    masses: Array  # float32: the rows that each node stands for, padded as the positions are


class Constants(NamedTuple):
    """Of the gradient and of Adam."""

    b: float  # of UMAP's curve 1 / (1 + a d^2b), whose a is 1 in the layout's unit of length
    gravity: float = 1.5e-4  # holds the pieces of a disconnected graph near the rest
    softening: float = 0.05  # bounds the repulsion between close nodes, as umap-learn's clipping does
    tiny: float = 1e-6  # keeps divisors above 0
    beta1: float = 0.8
    beta2: float = 0.95


class LayoutPrimitives(Protocol):
    """The steps of UMAP's layout."""

    def run_epoch(
        self,
        graph: SlicedGraph,
        constants: Constants,
        shifts: Array,
        strengths: Array,
        rate: float,
        positions: Array,
        moments: Array,
        moved: Array,
    ) -> None:
        """Write to `moved` the positions after one step of size `rate`, and update Adam's two `moments` in place.

        `positions` and `moved` are float32 of shape (n_components, padded), and `moments` two such arrays. `padded`
        is n + SLICE: column c repeats node c mod n, and a backend that reads those columns also writes them.
        `shifts` are int64 from 0 to n - 1, each with a float32 strength.
        """
