"""`BitPrimitives` on a GPU. See kernels/bits.cu."""

import cupy
import numpy as np

from gpuclust.backend.cuda.launch import Kernel
from gpuclust.backend.points_protocol import Array

SIDE = 64  # as in kernels/bits.cu
COUNT = Kernel("bits.cu", "count_differing_bits")


def tile(left: Array, right: Array) -> Array:
    out = cupy.empty((len(left), len(right)), np.int32)
    blocks = -(-len(left) // SIDE) * -(-len(right) // SIDE)
    COUNT.launch(blocks, left.view(np.uint32), right.view(np.uint32), *out.shape, 2 * left.shape[1], out)
    return out


def within(left: Array, right: Array, left_limits: Array, right_limits: Array) -> tuple[Array, Array]:
    counts = tile(left, right)
    places = cupy.flatnonzero((counts <= left_limits[:, None]) | (counts <= right_limits))
    return places, counts.reshape(-1)[places]
