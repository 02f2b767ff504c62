"""`SubclusterPrimitives` on the CPU."""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.cpu import code_sums, tuning
from gpuclust.backend.cpu.code_sums import Codes, add_decoded, sum_sides
from gpuclust.backend.cpu.points import CpuPoints
from gpuclust.backend.cpu.sums import PREFETCH_ROWS, Part, add_row, in_fixed_order, map_groups, read_if_owned
from gpuclust.backend.protocol import Assignment
from gpuclust.backend.subcluster_protocol import (
    LOPSIDED,
    LOSS,
    MASS,
    REMOVAL,
    SQUARED_MASS,
    TALLIES,
    TINY,
    Clusters,
    Planes,
    Subclusters,
)
from gpuclust.host.grouping import group_by_label
from gpuclust.host.jit import REORDER, kernel
from gpuclust.host.memory import scratch_row
from gpuclust.host.rows import Rows, dot, prefetch_row, read_row
from gpuclust.host.threads import map_rows

NO_SUMS = np.empty((0, 0)), np.empty(0)


class GroupedBatch(NamedTuple):
    """Rows that have been searched, and members[starts[j] : starts[j + 1]], the places of those of cluster j."""

    points: Rows
    codes: Codes
    rows: np.ndarray
    weights: np.ndarray
    found: Assignment
    penalties: np.ndarray
    members: np.ndarray
    starts: np.ndarray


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
    chosen, (k, d) = points.numbered(rows), planes.normals.shape
    weights = np.ones(len(chosen)) if weights is None else np.require(weights, np.float64, ["C", "W"])
    penalties = np.zeros(k) if penalties is None else penalties
    if tuning.groups_subclusters(k, d):
        batch = GroupedBatch(
            points.rows, points.code_parts, chosen, weights, found, penalties, *group_by_label(found.labels, k)
        )

        def add_groups(first: int, last: int) -> None:
            add_clusters(batch, first, last, gain, planes, total, NO_SUMS, scratch_row(d), code_sums.scratch(d))

        return map_groups(add_groups, batch.starts, d)

    def add(part: Part, low: int, high: int, sums: np.ndarray, mass: np.ndarray) -> None:
        entries = chosen[part], found.labels[part], gained[part]
        add_in_order(points.rows, entries, planes, low, high, sums, mass, scratch_row(d))

    gained, mass = gain * weights, np.zeros(2 * k)
    in_fixed_order(add, found.labels, k, total.rows, mass)
    total.tallies[:, MASS] += mass
    tally(found, gained, penalties, total.tallies)


def update(clusters: Clusters) -> None:
    k, d = clusters.centres.shape
    map_rows(lambda start, stop: update_clusters(clusters, start, stop), k, 2 * d + 20)


def penalties(clusters: Clusters, weight: float) -> np.ndarray:
    out = np.empty(len(clusters.centres))
    fill_penalties(clusters, weight, out)
    return out


def turn(clusters: Clusters) -> np.ndarray:
    k, d = clusters.centres.shape
    survey = np.empty((4, k))
    map_rows(lambda a, b: turn_planes(clusters, a, b, scratch_row(d), scratch_row(d), survey), k, 4 * d + 40)
    return survey


@kernel(allocates=False)
def fill_penalties(clusters: Clusters, weight: float, out: np.ndarray) -> None:
    tallies = clusters.subclusters.tallies
    loss = whole_mass = greatest = 0.0
    for j in range(len(out)):
        mass = tallies[2 * j, MASS] + tallies[2 * j + 1, MASS]
        squared_mass = tallies[2 * j, SQUARED_MASS] + tallies[2 * j + 1, SQUARED_MASS]
        out[j] = 1 / (max(mass * mass / max(squared_mass, TINY), 1.0) + 1)
        loss += tallies[2 * j, LOSS] + tallies[2 * j + 1, LOSS]
        whole_mass += mass
        greatest = max(greatest, out[j])
    mean_loss = loss / max(whole_mass, TINY)
    unit = weight * mean_loss * (max(1 - mean_loss / 2, 0.0) if clusters.spherical else 1.0)
    for j in range(len(out)):
        out[j] = unit * (greatest - out[j])


@kernel(allocates=False)
def move(clusters: Clusters, moves: np.ndarray, apart: np.ndarray, normal: np.ndarray) -> None:
    (rows, tallies), centres, (normals, offsets), _ = clusters
    for number in range(moves.shape[1]):
        leaving, parent, merge_target = moves[0, number], moves[1, number], moves[2, number]
        if leaving < 0:
            break
        if merge_target >= 0:
            for side in range(2):
                for u in range(len(normal)):
                    rows[2 * merge_target + side, u] += rows[2 * leaving + side, u]
                tallies[2 * merge_target + side, MASS] += tallies[2 * leaving + side, MASS]
                tallies[2 * merge_target + side, SQUARED_MASS] += tallies[2 * leaving + side, SQUARED_MASS]
            update_clusters(clusters, merge_target, merge_target + 1)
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
            update_clusters(clusters, cluster, cluster + 1)


@kernel(allocates=False)
def add_in_order(
    points: Rows, entries: Any, planes: Planes, low: int, high: int, sums: Any, mass: Any, row: Any
) -> None:
    """Add each row of a cluster j in low..high to the sub-cluster on its side of the plane, 2j or 2j + 1."""
    rows, labels, weights = entries
    for i in range(len(rows)):
        if read_if_owned(points, rows, labels, i, low, high, row):
            add_row(sums, mass, _subcluster(planes, np.int64(labels[i]), row), weights[i], row)


@kernel(allocates=False)
def add_clusters(
    batch: GroupedBatch,
    first: int,
    last: int,
    gain: float,
    planes: Planes,
    total: Subclusters,
    plain: tuple[np.ndarray, np.ndarray],
    row: np.ndarray,
    work: np.ndarray,
) -> None:
    """`add_rows` for the clusters first..last. Without the gain, it also adds to `plain` sums and masses, if any."""
    rows, weights, members, codes, mass = batch.rows, batch.weights, batch.members, batch.codes, total.tallies[:, MASS]
    for j in range(first, last):
        start, stop = batch.starts[j], batch.starts[j + 1]
        for i in members[start:stop]:
            _tally_row(batch.found, i, gain * weights[i], batch.penalties, total.tallies)
        while len(codes.codes) and stop - start >= code_sums.MIN_ROWS:
            count, plane = min(stop - start, code_sums.MAX_ROWS), (planes.normals[j], planes.offsets[j])
            unit, low, high = sum_sides(codes, rows, weights, members[start:], count, plane, work)
            for side, added in enumerate((low, high)):
                if added > 0:
                    add_decoded(total.rows[2 * j + side], work[side], gain * unit, gain * added, codes.origin)
                    mass[2 * j + side] += gain * added
                    if len(plain[1]):
                        add_decoded(plain[0][j], work[side], unit, added, codes.origin)
                        plain[1][j] += added
            start += count
        for place in range(start, stop):
            i = members[place]
            prefetch_row(batch.points, rows[members[min(place + PREFETCH_ROWS, len(members) - 1)]])
            read_row(batch.points, rows[i], row)
            add_row(total.rows, mass, _subcluster(planes, j, row), gain * weights[i], row)
            if len(plain[1]):
                add_row(plain[0], plain[1], j, weights[i], row)


@kernel(allocates=False, no_cpython_wrapper=True)
def merge_blocks(blocks: Subclusters, j: int, gain: float, total: Subclusters, plain: tuple[Any, Any]) -> None:
    """As `add_clusters` for cluster j, from sums without the gain that have a first axis for the blocks of rows."""
    for block in range(len(blocks.rows)):
        for own in range(2 * j, 2 * j + 2):
            rows, tallies = blocks.rows[block, own], blocks.tallies[block, own]
            for u in range(len(rows)):
                total.rows[own, u] += gain * rows[u]
            for kind in range(TALLIES):
                total.tallies[own, kind] += gain * tallies[kind] * (gain if kind == SQUARED_MASS else 1.0)
            if len(plain[1]):
                for u in range(len(rows)):
                    plain[0][j, u] += rows[u]
                plain[1][j] += tallies[MASS]


@kernel(allocates=False, forceinline=True, no_cpython_wrapper=True)
def _subcluster(planes: Planes, j: int, row: np.ndarray) -> int:
    return 2 * j + (dot(row, planes.normals[j]) > planes.offsets[j])


@kernel(allocates=False)
def tally(found: Assignment, weights: np.ndarray, penalties: np.ndarray, tallies: np.ndarray) -> None:
    for i in range(len(weights)):
        _tally_row(found, i, weights[i], penalties, tallies)


@kernel(allocates=False, forceinline=True, no_cpython_wrapper=True)
def _tally_row(found: Assignment, i: int, weight: float, penalties: np.ndarray, tallies: np.ndarray) -> None:
    label, squared = found.labels[i], found.squared[i]
    if len(penalties) > 1:
        tallies[2 * label, REMOVAL] += weight * (found.runner_up[i] - squared)
    tallies[2 * label, SQUARED_MASS] += weight * weight
    tallies[2 * label, LOSS] += weight * max(squared - penalties[label], 0.0)


@kernel(allocates=False)
def update_clusters(clusters: Clusters, start: int, stop: int) -> None:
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
def turn_planes(
    clusters: Clusters, start: int, stop: int, low: np.ndarray, across: np.ndarray, survey: np.ndarray
) -> None:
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
        survey[0, j], survey[1, j] = a + b, tallies[2 * j, REMOVAL] + tallies[2 * j + 1, REMOVAL]
        survey[2, j], survey[3, j] = a / max(a + b, TINY) * b * apart, apart
