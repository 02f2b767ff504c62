"""`SubclusterPrimitives` on a GPU. None of them waits for it. See kernels/subclusters.cu."""

from typing import Protocol

import cupy
import numpy as np

from gpuclust.backend.cuda.launch import Kernel, Struct
from gpuclust.backend.cuda.rows import Rows
from gpuclust.backend.cuda.sums import add_by_segment
from gpuclust.backend.protocol import Array, Assignment
from gpuclust.backend.subcluster_protocol import TALLIES, Clusters, Planes, Subclusters

TALLY = Kernel("subclusters.cu", "tally_rows")
UPDATE = Kernel("subclusters.cu", "update_centres", threads=128)
WEIGH_NOISE = Kernel("subclusters.cu", "weigh_noise", threads=1024)
TURN = Kernel("subclusters.cu", "turn_planes", threads=128)
MOVE = Kernel("subclusters.cu", "move_centres", threads=128)


class HasRows(Protocol):
    rows: Rows


def add_rows(
    points: HasRows,
    rows: Array | None,
    found: Assignment,
    weights: Array | None,
    gain: float | Array,
    planes: Planes,
    penalties: Array | None,
    total: Subclusters,
) -> None:
    n, k = len(found.labels), len(planes.offsets)
    subclusters, tallies = cupy.empty(n, np.int32), cupy.empty((n, TALLIES))
    gains = (1.0, gain) if isinstance(gain, cupy.ndarray) else (gain, None)
    TALLY.over_warps(
        n, points.rows, rows, n, Struct(*found), weights, *gains, *planes, penalties, k, subclusters, tallies
    )
    add_by_segment(points.rows, rows, subclusters, tallies, *total)


def update(clusters: Clusters) -> None:
    UPDATE.over_warps(len(clusters.centres), _described(clusters))


def penalties(clusters: Clusters, weight: float) -> Array:
    out = cupy.empty(len(clusters.centres))
    WEIGH_NOISE.launch(1, _described(clusters), weight, out)
    return out


def turn(clusters: Clusters) -> Array:
    survey = cupy.empty((4, len(clusters.centres)))
    TURN.over_warps(len(clusters.centres), _described(clusters), survey)
    return survey


def move(clusters: Clusters, moves: Array, apart: Array, normal: Array) -> None:
    MOVE.over_warps(moves.shape[1], _described(clusters), moves, moves.shape[1], apart, normal)


def _described(clusters: Clusters) -> Struct:
    subclusters, centres, planes, spherical = clusters
    return Struct(*subclusters, centres, *planes, *centres.shape, int(spherical))
