"""Distance matrices: by direct differences, or for Euclidean and cosine ones by cuBLAS (kernels/expanded.cu)."""

import math
from typing import Any

import cupy
import numpy as np

from gpuclust.backend.arrays import sound_fraction
from gpuclust.backend.cuda import tuning
from gpuclust.backend.cuda.launch import Kernel, Struct
from gpuclust.backend.cuda.memory import scratch_bytes
from gpuclust.backend.cuda.points import CudaPoints
from gpuclust.backend.cuda.tile import count_tiles, reduced_distances
from gpuclust.backend.cuda.tuning import TILE_SIDE
from gpuclust.backend.metric import Metric
from gpuclust.backend.protocol import Array
from gpuclust.backend.routes import take_route

OUTCOMES = ("sqeuclidean", "euclidean", "cosine")  # as in kernels/expanded.cu
TYPES = {np.dtype(np.float32): "float", np.dtype(np.float64): "double"}
CENTRE_AND_SCALE = {dtype: Kernel("expanded.cu", f"centre_and_scale_rows<{name}>") for dtype, name in TYPES.items()}
FINISH = {dtype: Kernel("expanded.cu", f"finish_distances<{name}>") for dtype, name in TYPES.items()}


def distances(
    metric: Metric,
    left: CudaPoints,
    rows: Array,
    right: CudaPoints,
    columns: Array,
    dtype: Any,
    symmetric: bool = False,
) -> Array:
    """The distances from left's `rows` to right's `columns`. If `symmetric`, those are the same."""
    out = cupy.empty((len(rows), len(columns)), dtype)
    preferred = tuning.distances_route(len(rows), len(columns), right.shape[1], metric)
    route = take_route("cuda distances", preferred, ("tiles", "product") if metric.squares and out.size else ())
    # The product's kernel divides by the scale and by its square, which may be in float32.
    if route == "product" and 1e-15 < right.scaling.scale < 1e15:
        _by_product(metric, left, rows, right, columns, out, symmetric)
        return out
    # Reduced distances and the steps of turning them into distances take up to four matrices.
    batch = max(scratch_bytes() // (32 * max(len(columns), 1)), 1)
    batch = batch // TILE_SIDE * TILE_SIDE or batch
    for start in range(0, len(rows), batch):
        part = slice(start, start + batch)
        out[part] = metric.distance(reduced_distances(metric, left.rows, rows[part], right.rows, columns))
    return out


def _by_product(
    metric: Metric, left: CudaPoints, rows: Array, right: CudaPoints, columns: Array, out: Array, symmetric: bool
) -> None:
    (centre, scale), d, dtype = right.scaling, right.shape[1], out.dtype
    room = scratch_bytes() // dtype.itemsize
    width = max(
        TILE_SIDE, min(math.isqrt(room // 2), room // (4 * d), tuning.PRODUCT_BLOCK_SIDE if symmetric else room)
    )
    height = width if symmetric else max(TILE_SIDE, room // (2 * min(width, len(columns)) + 4 * d))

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
            tiles = count_tiles(len(a), len(b))
            FINISH[dtype].launch(tiles, a @ b.T, *of_rows, *of_columns, sound_fraction(d, dtype), scale, target)
