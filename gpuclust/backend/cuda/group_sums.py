"""`GroupSumPrimitives` on a GPU, which stores the tile and sums it by two products."""

from typing import Any

import cupy

from gpuclust.backend.cuda.distances import distances
from gpuclust.backend.cuda.points import CudaPoints
from gpuclust.backend.group_sums import Groups, TileSums, sums_of_tile
from gpuclust.backend.metric import Metric


def euclidean_sums(left: CudaPoints, rows: Groups, right: CudaPoints, columns: Groups, dtype: Any) -> TileSums:
    tile = distances(Metric(), left, rows.rows, right, columns.rows, dtype)
    return sums_of_tile(tile, rows, columns, cupy.matmul)
