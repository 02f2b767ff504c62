"""Matrices of float64 measures by direct differences, and matrices of distances."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cupy

from gpuclust.backend.cuda import expanded
from gpuclust.backend.cuda.expanded import SIDE
from gpuclust.backend.cuda.launch import Kernel
from gpuclust.backend.cuda.memory import scratch_bytes
from gpuclust.backend.cuda.reductions import FORMULAS, formula_of
from gpuclust.backend.cuda.rows import Rows
from gpuclust.backend.metric import Metric
from gpuclust.backend.protocol import Array

if TYPE_CHECKING:
    from gpuclust.backend.cuda.points import CudaPoints

DISTANCES = {name: Kernel("tile.cu", f"distance_tile<{name}>") for name in FORMULAS[:-1]}
DISTANCES["HAVERSINE"] = Kernel("tile.cu", "haversine_tile")
MASK = Kernel("tile.cu", "mask_from_distances")


def reduced_distances(metric: Metric, left: Rows, rows: Array, right: Rows, columns: Array) -> Array:
    out = cupy.empty((len(rows), len(columns)))
    tiles = -(-len(rows) // SIDE) * -(-len(columns) // SIDE)
    DISTANCES[formula_of(metric)].launch(
        tiles, left, rows, len(rows), right, columns, len(columns), float(metric.p), out
    )
    return out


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
    if expanded.pays(metric, right, out.shape):
        expanded.fill(metric, left, rows, right, columns, out, symmetric)
        return out
    # Measures and the steps of turning them into distances take up to four matrices.
    batch = max(scratch_bytes() // (32 * max(len(columns), 1)), 1)
    batch = batch // SIDE * SIDE or batch
    for start in range(0, len(rows), batch):
        out[start : start + batch] = metric.distance(
            reduced_distances(metric, left.rows, rows[start : start + batch], right.rows, columns)
        )
    return out
