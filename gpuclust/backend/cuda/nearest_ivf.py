"""Estimates of the nearest of many centres from an inverted file (IVF) of the centres, as on the CPU.

The coarse quantizer puts the centres in groups, and each row probes its nearest few. Each call sets their number from
a sample of its rows, which sees all centres. On data without structure it would be too large, and the call declines.
"""

from typing import Any

import cupy
import numpy as np

from gpuclust.backend import get_backend
from gpuclust.backend.ann_protocol import EncodedRows
from gpuclust.backend.coarse_quantizer import CoarseQuantizer, train_centres
from gpuclust.backend.cuda import tuning
from gpuclust.backend.cuda.codes import encode
from gpuclust.backend.cuda.memory import contiguous, scratch_bytes
from gpuclust.backend.protocol import Array, Assignment, Detail
from gpuclust.host.sorted_keys import NO_ROW, distances_of

MISSED_ROWS = 0.1  # Whatever the slack, at most this fraction of the rows miss their nearest centre.
PROBE_BYTES = 48  # for each row and group that it probes: a key in its list, and the sort by group


def search(
    points: Any, centres: Array, chosen: Array | None, penalties: Array | None, slack: float
) -> Assignment | None:
    """The two nearest centres of quantized points, or None if the search is declined."""
    backend, k = get_backend("cuda"), len(centres)
    if k not in points.coarse_centres:
        points.coarse_centres[k] = train_centres(cupy, points, round(2 * k**0.5), np.random.default_rng(0))
    quantizer, ann = CoarseQuantizer(backend, points.coarse_centres[k]), backend.ann
    rows: Array = cupy.arange(points.shape[0]) if chosen is None else contiguous(chosen, np.int64)
    scaling = points.codes.scaling

    def encoded(of: Any, numbers: Array | None, added: Array | None = None) -> EncodedRows:
        return EncodedRows(of, encode(of.rows, numbers, scaling, penalties=added), scaling.scale, False)

    def from_all_centres(numbers: Array) -> Assignment:
        return points.estimate_nearest(centres, numbers, Detail.RUNNER_UP, penalties)

    columns = encoded(backend.points(centres), None, contiguous(penalties, np.float64))
    owners = quantizer.probes(columns, 1)
    sample: Array = contiguous(rows[:: max(len(rows) // tuning.IVF_SAMPLE, 1)], np.int64)
    max_probes = max(int(tuning.MAX_IVF_FRACTION * quantizer.size), 1)
    nearest_groups = quantizer.probes(encoded(points, sample), max_probes, stop=len(sample))
    if not (count := _enough_probes(from_all_centres(sample), owners, nearest_groups, slack)):
        return None

    groups, lists = ann.group(owners, quantizer.size), ann.empty_lists(len(rows), 2)
    block = max(scratch_bytes() // (2 * points.codes.depth + PROBE_BYTES * count), 1024)
    for start in range(0, len(rows), block):
        part = rows[start : start + block]
        queries = encoded(points, part)
        asking = ann.group(quantizer.probes(queries, count, stop=len(part)), quantizer.size)
        ann.scan(queries, 0, asking, lists[start : start + block], columns, groups)
    lists = cupy.ascontiguousarray(lists.T)
    labels, squared = lists.astype(np.int32), distances_of(lists).astype(np.float64) / scaling.scale**2
    found = Assignment(labels[0], squared[0], squared[1], labels[1])
    if len(lacking := cupy.flatnonzero(found.second == NO_ROW)):
        for column, values in zip(found, from_all_centres(rows[lacking]), strict=True):
            column[lacking] = values
    return found


def _enough_probes(full: Assignment, owners: Array, nearest_groups: Array, slack: float) -> int:
    """The fewest groups with which the sample's loss grows by at most about `slack`; 0 if all of these are too few."""
    missed = (nearest_groups == owners[full.labels]).get().cumsum(axis=1) == 0
    squared = full.squared.get()
    added = (missed * (full.runner_up.get() - squared)[:, None]).sum(axis=0)
    enough = (added <= slack * squared.sum()) & (missed.mean(axis=0) <= MISSED_ROWS)
    return int(enough.argmax()) + 1 if enough.any() else 0
