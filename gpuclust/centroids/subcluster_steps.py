"""What the mini-batches and the full passes of the default k-means share."""

from typing import Any

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Detail
from gpuclust.backend.subcluster_protocol import FusedSteps, Planes, Subclusters
from gpuclust.data.executor import Chunk, Executor, ResidentExecutor


def add_batch(
    centres: Array,
    planes: Planes,
    penalties: Array | None,
    gain: float | Array,
    slack: float,
    choices: Array | None,
    chunk: Chunk,
    totals: tuple[Any, ...],
) -> None:
    """Add a batch to the sub-clusters in totals[:2], and to the plain sums in totals[2:], if there are any."""
    found = chunk.points.estimate_nearest(centres, chunk.rows, Detail.RUNNER_UP, penalties, slack)
    subclusters = Subclusters(*totals[:2])
    chunk.backend.subclusters.add_rows(
        chunk.points, chunk.rows, found, chunk.weights, gain, planes, penalties, subclusters
    )
    if closing := totals[2:]:
        chunk.points.add_sums(closing[0], closing[1], found.labels, chunk.rows, chunk.weights)
    if choices is not None:
        choices[0][chunk.rows], choices[1][chunk.rows] = found.labels, found.second


def total_tallies(subclusters: Subclusters) -> np.ndarray:
    return to_host(subclusters.tallies).sum(axis=0)


def may_fuse(executor: Executor, tolerance: float) -> bool:
    """Fused steps always filter by the quantized rows, which is slow where those are too coarse for training."""
    if not isinstance(executor, ResidentExecutor) or not executor.on_host or executor.is_sparse:
        return False
    return executor.points.rounding <= tolerance


def open_fused_steps(executor: Any, tolerance: float, centres: Array, batches: int, slack: float) -> FusedSteps | None:
    if not may_fuse(executor, tolerance):
        return None
    batch_rows = -(-executor.shape[0] // batches)
    return executor.backend.fused_steps(executor.points, executor.chunk.weights, centres, batch_rows, slack)
