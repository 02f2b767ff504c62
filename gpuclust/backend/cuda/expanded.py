"""Matrices of Euclidean and cosine distances by cuBLAS. See kernels/expanded.cu."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np

from gpuclust.backend.arrays import sound_fraction
from gpuclust.backend.cuda.launch import Kernel, Struct
from gpuclust.backend.cuda.memory import scratch_bytes
from gpuclust.backend.metric import Metric
from gpuclust.backend.protocol import Array

if TYPE_CHECKING:
    from gpuclust.backend.cuda.points import CudaPoints

SIDE = 64  # as in kernels/distance_tile.cuh
OUTCOMES = ("sqeuclidean", "euclidean", "cosine")  # as in kernels/expanded.cu
# Direct differences cost less for fewer columns, rows or multiply-adds than these.
MIN_FEATURES, MIN_ROWS, MIN_WORK = 24, 32, 1 << 28
# Smaller blocks would idle a large card, and larger ones would waste more of a symmetric matrix's diagonal.
BLOCK_SIDE = 4096

TYPES = {np.dtype(np.float32): "float", np.dtype(np.float64): "double"}
CENTRE_AND_SCALE = {dtype: Kernel("expanded.cu", f"centre_and_scale_rows<{name}>") for dtype, name in TYPES.items()}
FINISH = {dtype: Kernel("expanded.cu", f"finish_distances<{name}>") for dtype, name in TYPES.items()}


def pays(metric: Metric, right: CudaPoints, shape: tuple[int, int]) -> bool:
    d = right.shape[1]
    if not metric.squares or d < MIN_FEATURES or min(shape) < MIN_ROWS or math.prod(shape) * d < MIN_WORK:
        return False
    return 1e-15 < right.scaling.scale < 1e15  # The kernel scales back by this and its square, maybe in float32.


def fill(
    metric: Metric, left: CudaPoints, rows: Array, right: CudaPoints, columns: Array, out: Array, symmetric: bool
) -> None:
    """Write the distances from left's `rows` to right's `columns` to `out`. If `symmetric`, those are the same."""
    (centre, scale), d, dtype = right.scaling, right.shape[1], out.dtype
    room = scratch_bytes() // dtype.itemsize
    width = max(SIDE, min(math.isqrt(room // 2), room // (4 * d), BLOCK_SIDE if symmetric else room))
    height = width if symmetric else max(SIDE, room // (2 * min(width, len(columns)) + 4 * d))

    def scaled(points: CudaPoints, numbers: Array) -> tuple[Any, ...]:
        side = Struct(points.rows, numbers, len(numbers))
        values, squares = cupy.empty((len(numbers), d), dtype), cupy.empty(len(numbers), dtype)
        CENTRE_AND_SCALE[dtype].over_warps(len(numbers), side, centre, scale, values, squares)
        return values, side, squares

    def address(row: int, column: int) -> int:
        return int(out.data.ptr + (row * len(columns) + column) * dtype.itemsize)

    for top in range(0, len(rows), height):
        a, *of_rows = scaled(left, rows[top : top + height])
        for first in range(top if symmetric else 0, len(columns), width):
            b, *of_columns = scaled(right, columns[first : first + width])
            mirror = address(first, top) if symmetric else None
            target = Struct(address(top, first), mirror, len(columns), OUTCOMES.index(metric.name))
            squares = -(-len(a) // SIDE) * -(-len(b) // SIDE)
            FINISH[dtype].launch(squares, a @ b.T, *of_rows, *of_columns, sound_fraction(d, dtype), scale, target)
