"""Joining close rows into groups without comparing all pairs, and measuring what that misses.

Each row goes into the bucket of its nearest k-means centre, and of the next nearest if it lies near their border.
Each bucket is searched exactly. Two close rows rank the centres almost alike, so they nearly always meet in one.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import gammaincinv
from sklearn.exceptions import ConvergenceWarning

from gpuclust.algorithms.centroid.kmeans import KMeans
from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import Metric
from gpuclust.backend.protocol import Array, Backend, Detail
from gpuclust.curation.rule import rows_within, runs_of
from gpuclust.data.executor import Chunk, Executor

SQUARES = Metric("sqeuclidean")
TRAINING_ROWS_PER_CENTRE, TRAINING_PASSES = 32, 3
# The share of the budget for the rows in hand, and the fewest and the most rows of buckets that are read at once.
HELD_FRACTION, MIN_PIECE, MAX_PIECE = 1 / 4, 256, 2**15
# Real near-duplicates differ along few directions, however wide the rows are.
MAX_DIRECTIONS = 256
RECALL_ROWS_PER_ROOT = 64  # The sample has this many times sqrt(n) rows, so that searching it takes linear time.
MAX_RECALL_PIECES = 4


def exact_roots(backend: Backend, vectors: Array, limit: float) -> np.ndarray:
    """For each vector, the place of the first one that a chain of pairs within `limit` joins it to."""
    return to_host(backend.pairs.index(backend.points(vectors), SQUARES).components(limit).roots)


def approximate_roots(
    executor: Executor,
    limit: float,
    k: int | None,
    probes: int,
    random: np.random.Generator,
    progress: Callable[[float], None],
) -> np.ndarray:
    """For each row, a number below n that it shares with the rows that it was found to be joined to."""
    n, held = executor.shape[0], max(MIN_PIECE, rows_within(HELD_FRACTION, executor))
    # Ranking the centres costs n k pairs, and the buckets about n^2 / k.
    k = min(k or math.ceil(math.sqrt(n)), max(1, min(n, held) // 4))
    model = KMeans(k, metric="cosine", max_iter=TRAINING_PASSES, random_state=int(random.integers(2**32)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Few distinct rows are no fault here.
        model.fit_executor(executor.sample(min(held, TRAINING_ROWS_PER_CENTRE * k), random))
    progress(0.1)
    members, edges = _fill_buckets(executor, model.cluster_centers_, min(probes, k), limit)
    progress(0.3)
    ends, most = [], min(held, MAX_PIECE)
    for run in runs_of(edges, most):
        rows = members[run[0] : run[-1]]
        found = (
            _search_huge(executor, rows, limit, most)
            if len(rows) > most
            else [_search(executor, rows, run - run[0], limit)]
        )
        ends += [pairs[:, pairs[0] != pairs[1]] for pairs in found]
        progress(0.6 * len(rows) / len(members))
    first, second = np.concatenate(ends, axis=1)
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(n, n))
    return connected_components(graph, directed=False)[1]


def measure_recall(
    executor: Executor, keep: np.ndarray, limit: float, random: np.random.Generator
) -> tuple[float, float]:
    """The share of the duplicates that were dropped, and a lower bound on it with 95% confidence.

    An exact search of a random sample of the kept rows sees a missed duplicate if it holds its match too.
    """
    kept = np.flatnonzero(keep)
    wanted = math.ceil(RECALL_ROWS_PER_ROOT * math.sqrt(len(keep)))
    held = max(MIN_PIECE, rows_within(HELD_FRACTION, executor))
    size = min(len(kept), wanted, MAX_RECALL_PIECES * held)
    sample = np.sort(random.choice(kept, size, replace=False))
    missed = [pairs[0, pairs[0] != pairs[1]] for pairs in _search_fully(executor, sample, limit, held)]
    seen, dropped = len(np.unique(np.concatenate(missed))), len(keep) - len(kept)
    most = seen if size == len(kept) else float(gammaincinv(seen + 1, 0.95))  # Poisson's upper limit
    estimate, bound = (min(count * (len(kept) / size) ** 2, len(kept)) for count in (seen, most))
    return (dropped / (dropped + estimate) if estimate else 1.0), (dropped / (dropped + bound) if bound else 1.0)


def _fill_buckets(executor: Executor, centres: np.ndarray, probes: int, limit: float) -> tuple[np.ndarray, np.ndarray]:
    """Bucket b is members[edges[b] : edges[b + 1]], ascending. None is empty."""
    # A step of length sqrt(limit) in a random direction changes a squared distance to a centre by about this much.
    wobble = 2 * math.sqrt(limit / min(executor.shape[1], MAX_DIRECTIONS))
    (buckets,) = executor.map(
        partial(_choose_buckets, executor.backend.asarray(centres, np.float64), probes, probes * wobble)
    )
    places = np.flatnonzero(buckets >= 0)
    chosen = buckets.ravel()[places].astype(np.min_scalar_type(len(centres)))
    return places[np.argsort(chosen, kind="stable")] // probes, np.unique(np.append(0, np.bincount(chosen).cumsum()))


def _choose_buckets(centres: Array, probes: int, margin: float, chunk: Chunk) -> tuple[Array]:
    """Each row's nearest centres, with -1 for those that are more than `margin` farther than the first."""
    backend, xp, points = chunk.backend, chunk.backend.xp, chunk.points
    if probes <= 2:
        # Estimates will do, if they err by far less than the margin.
        found = (points.quantized() if points.rounding < margin / 50 else points).estimate_nearest(
            centres, detail=Detail.RUNNER_UP
        )
        reduced, nearest = xp.stack([found.squared, found.runner_up], 1), xp.stack([found.labels, found.second], 1)
    else:
        reduced, nearest = backend.pairs.index(backend.points(centres), SQUARES).neighbors(probes, points)
    return (xp.where(reduced <= reduced[:, :1] + margin, nearest, -1)[:, :probes].astype(np.int32),)


def _search(executor: Executor, rows: np.ndarray, edges: Any, limit: float) -> np.ndarray:
    """The rows above their roots, each found within its own bucket rows[edges[b] : edges[b + 1]]."""
    backend, vectors, pairs = executor.backend, executor.take(rows), np.stack([rows, rows])

    def search(buckets: slice) -> None:
        for start, stop in pairwise(edges[buckets.start : buckets.stop + 1]):
            pairs[1, start:stop] = rows[start + exact_roots(backend, vectors[start:stop], limit)]

    # A bucket is too small to share out well, so each thread takes whole ones.
    backend.by_blocks(search, len(edges) - 1, vectors.size // (len(edges) - 1))
    return pairs


def _search_fully(executor: Executor, rows: np.ndarray, limit: float, most: int) -> Iterator[np.ndarray]:
    """`_search` for one bucket. If it has more than `most` rows, every two half pieces are searched together."""
    halves = np.array_split(rows, max(2, -(-len(rows) // (most // 2))))
    for both in map(np.concatenate, combinations(halves, 2)):
        yield _search(executor, both, [0, len(both)], limit)


def _search_huge(executor: Executor, rows: np.ndarray, limit: float, most: int) -> Iterator[np.ndarray]:
    """A huge bucket is nearly always copies, so its pieces are searched alone, and then stand in by their roots."""
    while len(rows) > most:
        pieces = np.array_split(rows, -(-len(rows) // most))
        pairs = np.concatenate([_search(executor, piece, [0, len(piece)], limit) for piece in pieces], axis=1)
        roots = rows[pairs[1] == rows]
        if 2 * len(roots) > len(rows):
            break
        yield pairs
        rows = roots
    yield from _search_fully(executor, rows, limit, most)
