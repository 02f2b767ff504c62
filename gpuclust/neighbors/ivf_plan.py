"""Choosing an IVF search's buckets, list length and probes. Costs are in pairs of rows compared, for each query."""

import math

import numpy as np

from gpuclust.backend.arrays import choose_centre_and_scale, to_host
from gpuclust.backend.coarse_quantizer import CoarseQuantizer
from gpuclust.backend.metric import SQUARED
from gpuclust.data.executor import Executor
from gpuclust.host.sorted_keys import LANES, MAX_DISTANCE, list_length
from gpuclust.neighbors.probing import GAP_CENTRES, Probing, gaps
from gpuclust.neighbors.recall import RecallSample

# Half of these queries steer the search, and the other half measure it.
SAMPLE_QUERIES = 1024
# Up to this many columns a tree is quicker than buckets, and with fewer rows or queries than these, brute force.
MAX_TREE_FEATURES = 8
MIN_ROWS = 8192
MIN_QUERIES = 4 * SAMPLE_QUERIES
BUCKETS_PER_ROOT = 1.6
STREAMED_BUCKETS_PER_ROOT = 2.1  # With no descent, more buckets are probed, so smaller ones pay.
PAIRS_PER_PROBE = 100  # what fetching a query for one more bucket costs
EXACT_PAIR_COST = 0.8  # of a pair in the exact search, which has no lists to fetch
SYMMETRIC_PAIR_COST = 0.35  # the same for a set against itself on the CPU, where it sees each pair once
PAIRS_PER_DESCENT_CANDIDATE = 8
DESCENT_MISSES = 0.42  # the fraction of its misses that a search still has after a first descent, on embeddings
MAX_SPARE_PLACES = 48
TRACED_NEIGHBORS = 8  # of each sample query, to see which probe would find them


def prefers_exact(n: int, queries: int, d: int, k: int) -> bool:
    """Whether an exact search is as cheap as any other, before anything is known of the data."""
    return d <= MAX_TREE_FEATURES or n < MIN_ROWS or queries < MIN_QUERIES or n < 64 * k


def bucket_count(n: int, queries: int, k: int, streamed: bool) -> int:
    """Ranking b buckets costs b pairs a row, and scanning a few of them some n / b a query."""
    per_root = STREAMED_BUCKETS_PER_ROOT if streamed else BUCKETS_PER_ROOT
    return max(1, min(round(per_root * math.sqrt(min(n, 2 * queries))), n // (2 * k)))


def descent_width(k: int) -> int:
    """How many of each list's neighbours a descent follows. Its cost is the square of this."""
    return 16 if k <= 20 else 24


def candidate_count(squared: np.ndarray, k: int, recall: float, rounding: float, d: int) -> int | None:
    """How long a list sorted by the codes' distances must be to hold the true k nearest. None if codes are too coarse.

    `squared` are sample queries' true distances to more than k rows. Codes that are off by e = sqrt(rounding), in
    random directions, change a squared distance s by about 2 e sqrt(2 s / d). That is some number m of places in the
    list, and with r spare places about 0.4 m exp(-1.5 r / m) of the k rows then fall off its end.
    """
    spacing = (squared[:, -1] - squared[:, k - 1]) / (squared.shape[1] - k)
    with np.errstate(all="ignore"):
        # Among tied rows, any is a hit.
        places = np.where(spacing > 0, 2 * np.sqrt(2 * rounding * squared[:, k - 1] / d) / spacing, 0)
        for length in range(list_length(max(k + 1, 2 * LANES)), k + MAX_SPARE_PLACES, LANES):
            lost = np.minimum(0.4 * places * np.exp(1.5 * (k - length) / places) / k, 1)
            if rounding < np.inf and lost.mean() <= (1 - recall) / 4:
                return length
    return None


class Coverage:
    """What each number of probes would find of a sample's true neighbours, and what it would cost."""

    def __init__(
        self, quantizer: CoarseQuantizer, sample: RecallSample, queries: Executor, indexed: Executor, symmetric: bool
    ) -> None:
        backend, k = quantizer.backend, sample.nearest.rows.shape[1]
        traced = sample.nearest.rows[:, np.unique(np.linspace(0, k - 1, TRACED_NEIGHBORS).round().astype(int))]
        scale = choose_centre_and_scale(quantizer.centres)[1]  # It brings the distances into float32's range.
        centres = backend.pairs.index(backend.points(quantizer.centres * scale), SQUARED)

        def to_centres(rows: Executor, numbers: np.ndarray) -> np.ndarray:
            vectors = rows.take(numbers.ravel())
            vectors *= scale
            distances = to_host(centres.distances(queries=backend.points(vectors), dtype=np.float32))
            return np.minimum(distances, MAX_DISTANCE, out=distances)

        def gaps_of(distances: np.ndarray) -> np.ndarray:
            last = min(GAP_CENTRES, quantizer.size) - 1
            return gaps(distances.min(axis=1), np.partition(distances, last, axis=1)[:, last])

        def needed(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
            """For each row, the fewest probes that reach each bucket in its line of `labels`."""
            ranks = (distances[:, None] < np.take_along_axis(distances, labels, axis=1)[:, :, None]).sum(axis=2)
            return np.ceil(1 + ranks / self.probing.factors(gaps_of(distances))[:, None])

        own = to_centres(queries, sample.queries)
        self.probing, probes = Probing(quantizer, float(np.median(gaps_of(own)))), []
        for part in np.array_split(np.arange(len(traced)), min(4, len(traced))):
            other = to_centres(indexed, traced[part])
            forward = needed(own[part], other.argmin(axis=1).reshape(len(part), -1)).ravel()
            labels = own[part].argmin(axis=1).repeat(traced.shape[1])[:, None]
            probes.append(np.minimum(forward, needed(other, labels).ravel()) if symmetric else forward)
        least = np.minimum(np.concatenate(probes), quantizer.size).astype(int)
        found = np.bincount(least, minlength=quantizer.size + 1).cumsum()
        # misses[p] is for p probes. A sample cannot show that none is left, so half a miss stays until the last.
        self.misses = (found[-1] - found + np.linspace(0.5, 0, len(found))) / found[-1]
        # A query is more likely to be near a large bucket than a small one.
        bucket_cost = 1.3 * indexed.shape[0] / quantizer.size + PAIRS_PER_PROBE
        self.probe_cost = bucket_cost * float(self.probing.factors(gaps_of(own)).mean())
        self.exact_cost = (SYMMETRIC_PAIR_COST if symmetric else EXACT_PAIR_COST) * indexed.shape[0]

    def probes_for(self, misses: float) -> int:
        """The fewest probes that miss at most this fraction."""
        return max(1, int(np.argmax(self.misses <= misses)))
