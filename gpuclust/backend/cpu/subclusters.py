"""`SubclusterPrimitives` on the CPU."""

from typing import Any

import numpy as np

from gpuclust.backend.cpu.points import CpuPoints
from gpuclust.backend.cpu.sums import Part, add_row, in_fixed_order, read_if_owned
from gpuclust.backend.protocol import Assignment
from gpuclust.backend.subcluster_protocol import (
    LOPSIDED,
    LOSS,
    MASS,
    REMOVAL,
    SQUARED_MASS,
    TINY,
    Clusters,
    Planes,
    Subclusters,
)
from gpuclust.host.jit import REORDER, kernel
from gpuclust.host.memory import scratch_row
from gpuclust.host.rows import Rows, dot
from gpuclust.host.threads import map_rows


def add_rows(
    points: CpuPoints,
    rows: np.ndarray | None,
    found: Assignment,
    weights: np.ndarray | None,
    gain: float,
    planes: Planes,
    penalties: np.ndarray | None,
    total: Subclusters,
) -> None:
    chosen = points.numbered(rows)
    gained = np.full(len(chosen), gain) if weights is None else gain * weights

    def add(part: Part, low: int, high: int, sums: np.ndarray, mass: np.ndarray) -> None:
        entries = chosen[part], found.labels[part], gained[part]
        _add(points.rows, entries, planes, low, high, sums, mass, scratch_row(points.shape[1]))

    mass = np.zeros(len(total.rows))
    in_fixed_order(add, found.labels, len(planes.offsets), total.rows, mass)
    total.tallies[:, MASS] += mass
    _tally(found, gained, np.zeros(len(planes.offsets)) if penalties is None else penalties, total.tallies)


def update(clusters: Clusters) -> None:
    k, d = clusters.centres.shape
    map_rows(lambda start, stop: _update(clusters, start, stop), k, 2 * d + 20)


def penalties(clusters: Clusters, weight: float) -> np.ndarray:
    whole = (clusters.subclusters.tallies[::2] + clusters.subclusters.tallies[1::2]).T
    noise = 1 / (np.maximum(np.square(whole[MASS]) / np.maximum(whole[SQUARED_MASS], TINY), 1.0) + 1)
    return weight * whole[LOSS].sum() / max(whole[MASS].sum(), TINY) * (noise.max() - noise)


def turn(clusters: Clusters) -> np.ndarray:
    k, d = clusters.centres.shape
    report = np.empty((4, k))
    map_rows(lambda start, stop: _turn(clusters, start, stop, scratch_row(d), scratch_row(d), report), k, 4 * d + 40)
    return report


@kernel(allocates=False)
def move(clusters: Clusters, moves: np.ndarray, apart: np.ndarray, normal: np.ndarray) -> None:
    (rows, tallies), centres, (normals, offsets), _ = clusters
    for number in range(moves.shape[1]):
        leaving, parent, merge_target = moves[0, number], moves[1, number], moves[2, number]
        if merge_target >= 0:
            for side in range(2):
                for u in range(len(normal)):
                    rows[2 * merge_target + side, u] += rows[2 * leaving + side, u]
                tallies[2 * merge_target + side, MASS] += tallies[2 * leaving + side, MASS]
                tallies[2 * merge_target + side, SQUARED_MASS] += tallies[2 * leaving + side, SQUARED_MASS]
            _update(clusters, merge_target, merge_target + 1)
        mass = tallies[2 * parent, MASS] + tallies[2 * parent + 1, MASS]
        squared_mass = tallies[2 * parent, SQUARED_MASS] + tallies[2 * parent + 1, SQUARED_MASS]
        for cluster, subcluster in ((leaving, 2 * parent + 1), (parent, 2 * parent)):
            each = tallies[subcluster, MASS] / 2
            offsets[cluster] = dot(normal, rows[subcluster]) / (2 * each)
            for u in range(len(normal)):
                rows[2 * cluster, u] = rows[2 * cluster + 1, u] = rows[subcluster, u] / 2
                centres[cluster, u], normals[cluster, u] = centres[parent, u], normal[u]
            for own in range(2 * cluster, 2 * cluster + 2):
                tallies[own, MASS], tallies[own, REMOVAL] = each, each * apart[parent]
                tallies[own, SQUARED_MASS] = squared_mass * (each / mass)
            _update(clusters, cluster, cluster + 1)


@kernel(allocates=False)
def _add(points: Rows, entries: Any, planes: Planes, low: int, high: int, sums: Any, mass: Any, row: Any) -> None:
    """Add each row of a cluster j in low..high to the sub-cluster on its side of the plane, 2j or 2j + 1."""
    rows, labels, weights = entries
    for i in range(len(rows)):
        if read_if_owned(points, rows, labels, i, low, high, row):
            j = np.int64(labels[i])
            add_row(sums, mass, 2 * j + (dot(row, planes.normals[j]) > planes.offsets[j]), weights[i], row)


@kernel(allocates=False)
def _tally(found: Assignment, weights: np.ndarray, penalties: np.ndarray, tallies: np.ndarray) -> None:
    for i in range(len(weights)):
        label, weight, squared = found.labels[i], weights[i], found.squared[i]
        if len(penalties) > 1:
            tallies[2 * label, REMOVAL] += weight * (found.runner_up[i] - squared)
        tallies[2 * label, SQUARED_MASS] += weight * weight
        tallies[2 * label, LOSS] += weight * max(squared - penalties[label], 0.0)


@kernel(allocates=False)
def _update(clusters: Clusters, start: int, stop: int) -> None:
    rows, tallies = clusters.subclusters
    for j in range(start, stop):
        low, high, centre = rows[2 * j], rows[2 * j + 1], clusters.centres[j]
        divisor = tallies[2 * j, MASS] + tallies[2 * j + 1, MASS]
        if clusters.spherical and divisor > 0:
            divisor = _length_of_sum(low, high)
        if divisor > 0:
            for u in range(len(centre)):
                centre[u] = (low[u] + high[u]) / divisor


@kernel(allocates=False, fastmath=REORDER)
def _length_of_sum(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for u in range(len(a)):
        total += (a[u] + b[u]) * (a[u] + b[u])
    return np.sqrt(total)


@kernel(allocates=False)
def _turn(clusters: Clusters, start: int, stop: int, low: np.ndarray, across: np.ndarray, report: np.ndarray) -> None:
    (rows, tallies), centres, (normals, offsets), _ = clusters
    for j in range(start, stop):
        a, b, centre, normal = tallies[2 * j, MASS], tallies[2 * j + 1, MASS], centres[j], normals[j]
        for u in range(len(centre)):
            low[u] = rows[2 * j, u] / a if a > 0 else centre[u]
            across[u] = (rows[2 * j + 1, u] / b if b > 0 else centre[u]) - low[u]
        apart = dot(across, across)
        if apart > 0:
            for u in range(len(centre)):
                normal[u] = across[u]
        offsets[j] = dot(normal, centre) if min(a, b) < LOPSIDED * (a + b) else dot(normal, low) + apart / 2
        report[0, j], report[1, j] = a + b, tallies[2 * j, REMOVAL] + tallies[2 * j + 1, REMOVAL]
        report[2, j], report[3, j] = a / max(a + b, TINY) * b * apart, apart
