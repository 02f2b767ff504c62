"""Sums of rows by label, in float64, with bits that do not depend on the number of threads."""

import numpy as np

from gpuclust.backend.subcluster_protocol import Planes
from gpuclust.config import thread_count
from gpuclust.host.jit import kernel
from gpuclust.host.rows import Rows, dot, prefetch_row, read_row
from gpuclust.host.threads import map_blocks

# Up to this many sums, each block of rows gets sums of its own; beyond it, each thread owns some labels.
PRIVATE_SUMS = 16_384
BLOCK_VALUES, MAX_BLOCKS = 1 << 19, 256
NO_PLANES = Planes(np.empty((0, 0)), np.empty(0))


def add_sums(
    points: Rows,
    sums: np.ndarray,
    mass: np.ndarray,
    labels: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray | None,
    planes: Planes | None = None,
) -> None:
    """`Points.add_sums`. With `planes`, a row of cluster j goes to its half, 2j or 2j + 1."""
    n, d = len(rows), points.width
    k = len(sums) if planes is None else len(sums) // 2
    given = np.empty(0) if weights is None else weights

    def add(start: int, stop: int, low: int, high: int, sums: np.ndarray, mass: np.ndarray) -> None:
        part = slice(start, stop)
        _add(
            points,
            rows[part],
            labels[part],
            given[part],
            planes or NO_PLANES,
            low,
            high,
            sums,
            mass,
            np.empty(d),
        )

    def add_privately(start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        private = np.zeros_like(sums), np.zeros_like(mass)
        add(start, stop, 0, k, *private)
        return private

    block = max(BLOCK_VALUES // (d + 16), n // MAX_BLOCKS, 1)
    if n <= block:
        add(0, n, 0, k, sums, mass)
    elif sums.size <= PRIVATE_SUMS:
        for block_sums, block_mass in map_blocks(add_privately, n, block):
            sums += block_sums
            mass += block_mass
    else:
        # However the labels are shared out, each sum takes its rows in order.
        map_blocks(lambda low, high: add(0, n, low, high, sums, mass), k, -(-k // thread_count()))


def sum_by_label(labels: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros(count)
    _add_values(np.require(labels, np.int32, ["C", "W"]), np.require(values, np.float64, ["C", "W"]), sums)
    return sums


@kernel(allocates=False)
def _add_values(labels: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(labels)):
        sums[labels[i]] += values[i]


@kernel(allocates=False)
def _add(
    points: Rows,
    rows: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    planes: Planes,
    low: int,
    high: int,
    sums: np.ndarray,
    mass: np.ndarray,
    row: np.ndarray,
) -> None:
    """Add the rows whose labels are in low..high. Empty `weights` and `planes` stand for None."""
    ahead = 6
    for i in range(len(rows)):
        if i + ahead < len(rows) and low <= labels[i + ahead] < high:
            prefetch_row(points, rows[i + ahead])
        segment = np.int64(labels[i])
        if low <= segment < high:
            read_row(points, rows[i], row)
            if len(planes.offsets):
                segment = 2 * segment + (dot(row, planes.normals[segment]) > planes.offsets[segment])
            weight, total = weights[i] if len(weights) else 1.0, sums[segment]
            mass[segment] += weight
            for u in range(len(row)):
                total[u] += weight * row[u]
