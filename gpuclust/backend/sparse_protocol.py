"""What `backend.sparse` offers."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuclust.backend.points_protocol import Array

# The width of a block of vectors is a multiple of this many bytes: 8 float64 or 16 float32.
BLOCK_BYTES = 64


class Csr(NamedTuple):
    """A matrix in compressed sparse row form."""

    starts: Array  # int64, one more than the rows
    columns: Array  # int32
    values: Array  # float32 or float64

    @classmethod
    def from_scipy(cls, matrix: Any) -> Csr:
        """Host arrays, shared with the CSR matrix where their dtypes allow."""
        return cls(np.asarray(matrix.indptr, np.int64), np.asarray(matrix.indices, np.int32), matrix.data)


class SparsePrimitives(Protocol):
    """Products with sparse matrices."""

    def combine(self, matrix: Csr, block: Array, earlier: Array, weights: tuple[float, float, float]) -> Array:
        """weights[0] matrix @ block + weights[1] block + weights[2] earlier: a step of a three-term recurrence.

        The blocks are C-contiguous and of the matrix's dtype, and their rows are multiples of BLOCK_BYTES.
        Each sum runs over its row's entries in their order, so equal calls give equal bits.
        """
