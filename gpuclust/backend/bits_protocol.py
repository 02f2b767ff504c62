"""What `backend.bits` offers: Hamming distances between rows of bits, by population count."""

from typing import Protocol

from gpuclust.backend.points_protocol import Array


class BitPrimitives(Protocol):
    """A set of rows is a C-contiguous uint64 matrix. Counts of bits are int32."""

    def tile(self, left: Array, right: Array) -> Array:
        """The (left rows, right rows) counts of differing bits."""

    def within(self, left: Array, right: Array, left_limits: Array, right_limits: Array) -> tuple[Array, Array]:
        """The flat places in the tile, and the counts, of the pairs that are within the limit of either row."""
