"""`SparsePrimitives` on the CPU."""

from functools import partial

import numpy as np

from gpuclust.backend.sparse_protocol import BLOCK_BYTES, Csr
from gpuclust.host.jit import kernel
from gpuclust.host.simd import load, load_splat, multiply_add, splat, store
from gpuclust.host.threads import map_rows


def combine(matrix: Csr, block: np.ndarray, earlier: np.ndarray, weights: tuple[float, float, float]) -> np.ndarray:
    out = np.empty_like(block)
    task = partial(_combine, *matrix, block, earlier, np.array(weights, block.dtype), out)
    map_rows(task, len(block), (len(matrix.columns) / len(block) + 4) * (block[0].nbytes / 16 + 4))
    return out


@kernel(allocates=False)
def _combine(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    block: np.ndarray,
    earlier: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    width, lanes = block.shape[1], BLOCK_BYTES // 2 // block.itemsize
    of_product, of_block, of_earlier = load_splat(weights, 0), load_splat(weights, 1), load_splat(weights, 2)
    for row in range(start, stop):
        for first in range(0, width, 2 * lanes):
            low = high = splat(block.dtype.type(0))
            for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                value, at = splat(values[entry]), columns[entry] * width + first
                low = multiply_add(value, load(block, at), low)
                high = multiply_add(value, load(block, at + lanes), high)
            at = row * width + first
            store(out, at, of_product * low + of_block * load(block, at) + of_earlier * load(earlier, at))
            at += lanes
            store(out, at, of_product * high + of_block * load(block, at) + of_earlier * load(earlier, at))
