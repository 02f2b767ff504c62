"""`SparsePrimitives` on a GPU."""

import cupy

from gpuclust.backend.cuda.launch import Kernel
from gpuclust.backend.points_protocol import Array
from gpuclust.backend.sparse_protocol import Csr

COMBINE = {"float32": Kernel("sparse.cu", "combine<float>"), "float64": Kernel("sparse.cu", "combine<double>")}


def combine(matrix: Csr, block: Array, earlier: Array, weights: tuple[float, float, float]) -> Array:
    out = cupy.empty_like(block)
    COMBINE[block.dtype.name].over_threads(block.size, *matrix, block, earlier, *block.shape, *map(float, weights), out)
    return out
