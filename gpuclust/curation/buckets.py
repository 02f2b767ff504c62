"""Putting rows in overlapping buckets, so that two close rows nearly always share one.

Each row joins the bucket of its nearest coarse centre and, near a border, those of the next nearest, up to `probes`.
"""

import math
from functools import partial

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.coarse_quantizer import TRAINING_ROWS_PER_CENTRE, CoarseQuantizer, train_centres
from gpuclust.backend.metric import SQUARED
from gpuclust.backend.protocol import Array, Points
from gpuclust.curation.rule import held_rows
from gpuclust.data.executor import Chunk, Executor

# Real near-duplicates differ along few directions, however wide the rows are.
MAX_DIRECTIONS = 256
RANKED_AT_ONCE = 1 << 16
TRIAL_PAIRS = 4096
TRIAL_NEIGHBOR = 4  # A trial pair points to the neighbour of this rank, as nearer ones are often copies.


def train_quantizer(executor: Executor, count: int, random: np.random.Generator) -> tuple[CoarseQuantizer, Points]:
    """A quantizer of at most `count` centres, and the sample of rows that it was trained on."""
    size = min(executor.shape[0], TRAINING_ROWS_PER_CENTRE * count, held_rows(executor))
    sample = executor.sample(size, random).points
    centres = train_centres(executor.backend.xp, sample.quantized(), max(1, min(count, size // 4)), random)
    return CoarseQuantizer(executor.backend, centres), sample


def assign_buckets(executor: Executor, quantizer: CoarseQuantizer, probes: int, limit: float) -> np.ndarray:
    """An (n, probes) int32 array of each row's buckets, with `quantizer.size` for none."""
    return executor.map(partial(_assign_chunk, to_host(quantizer.centres), probes, limit))[0]


def more_probes(probes: int) -> int:
    return probes + max(1, probes // 3)


def probes_for_recall(quantizer: CoarseQuantizer, sample: Points, limit: float, recall: float, probes: int) -> int:
    """The fewest probes, from `probes` on, at which the fraction `recall` of trial pairs share a bucket.

    True duplicates may be too rare to sample. So each trial pair is a row of the sample and a point that lies as far
    from it as `limit` allows, in the direction of one of its neighbours.
    """
    backend, n = quantizer.backend, sample.shape[0]
    if quantizer.size == 1:
        return 1
    rows = backend.xp.arange(0, n, -(-n // TRIAL_PAIRS), dtype=np.int64)
    neighbors = backend.pairs.index(sample, SQUARED).neighbors(TRIAL_NEIGHBOR, rows=rows).rows[:, -1]
    own, other = to_host(sample.take(rows)), to_host(sample.take(backend.asarray(neighbors)))
    across = other - own * (own * other).sum(axis=1, keepdims=True)
    across /= np.maximum(np.linalg.norm(across, axis=1, keepdims=True), 1e-9)
    cosine = max(1 - limit / 2, -1)
    ends = backend.points(np.concatenate([own, cosine * own + math.sqrt(1 - cosine**2) * across]))
    while probes < quantizer.size:
        first, second = np.split(to_host(_assign(quantizer, ends, probes, limit)), 2)
        shared = (first[:, :, None] == second[:, None, :]) & (first < quantizer.size)[:, :, None]
        if shared.any(axis=(1, 2)).mean() >= recall:
            break
        probes = more_probes(probes)
    return probes


def _assign_chunk(centres: np.ndarray, probes: int, limit: float, chunk: Chunk) -> tuple[Array]:
    return (_assign(CoarseQuantizer(chunk.backend, chunk.backend.asarray(centres)), chunk.points, probes, limit),)


def _assign(quantizer: CoarseQuantizer, points: Points, probes: int, limit: float) -> Array:
    backend, xp, (n, d) = quantizer.backend, quantizer.backend.xp, points.shape
    # A step of length sqrt(limit) in a random direction changes a squared distance to a centre by about this much.
    margin = probes * 2 * math.sqrt(limit / min(d, MAX_DIRECTIONS))
    count = min(probes, quantizer.size)
    # The codes' distances will do, if they err by far less than the margin.
    encoded = backend.ann.encode(points, exact=backend.ann.rounding(points) > max(margin, 0.05) / 50)
    labels = xp.empty((n, count), np.int32)
    for start in range(0, n, RANKED_AT_ONCE):
        ranked = quantizer.probes(encoded, count, start, start + RANKED_AT_ONCE)
        rows = xp.arange(start, start + len(ranked), dtype=np.int64)
        squared = xp.stack([points.squared_to(quantizer.centres, ranked[:, p].copy(), rows) for p in range(count)], 1)
        labels[start : start + len(ranked)] = xp.where(squared <= squared[:, :1] + margin, ranked, quantizer.size)
    return labels
