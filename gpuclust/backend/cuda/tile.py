"""Tiles of float64 reduced distances, by direct differences. See kernels/tile.cu."""

import cupy

from gpuclust.backend.cuda.launch import Kernel, Struct
from gpuclust.backend.cuda.rows import Rows
from gpuclust.backend.cuda.tuning import TILE_SIDE
from gpuclust.backend.metric import Metric
from gpuclust.backend.protocol import Array

FORMULAS = ("SQUARED_L2", "L1", "LINF", "LP", "HAVERSINE")  # as in kernels/reduced_distance.cuh

DISTANCES = {name: Kernel("tile.cu", f"distance_tile<{name}>") for name in FORMULAS[:-1]}
DISTANCES["HAVERSINE"] = Kernel("tile.cu", "haversine_tile")
MASK = Kernel("tile.cu", "mask_from_distances")


def formula_of(metric: Metric) -> str:
    special = {"manhattan": "L1", "chebyshev": "LINF", "haversine": "HAVERSINE"}
    return "SQUARED_L2" if metric.squares else special.get(metric.name, "LP")


def metric_descriptor(metric: Metric) -> Struct:
    return Struct(power=float(metric.p), formula=FORMULAS.index(formula_of(metric)))


def count_tiles(rows: int, columns: int) -> int:
    return -(-rows // TILE_SIDE) * -(-columns // TILE_SIDE)


def reduced_distances(metric: Metric, left: Rows, rows: Array, right: Rows, columns: Array) -> Array:
    out, kernel = cupy.empty((len(rows), len(columns))), DISTANCES[formula_of(metric)]
    kernel.launch(count_tiles(*out.shape), left, rows, len(rows), right, columns, len(columns), float(metric.p), out)
    return out
