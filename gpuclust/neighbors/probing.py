"""How many of its nearest buckets each query probes.

A query that is much nearer to its own centre than to the next few has its neighbours in few buckets, and one that is
about as near to all has them in many. So the search sets the probes of the median query, and each other query gets a
multiple of that. Like SPANN's query-aware pruning (Chen et al., 2021), this goes by the distances to the centres alone.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.ann_protocol import EncodedRows
from gpuclust.backend.coarse_quantizer import CoarseQuantizer
from gpuclust.backend.protocol import Array
from gpuclust.host.sorted_keys import distances_of

GAP_CENTRES = 8
MIN_FACTOR, MAX_FACTOR = 1 / 8, 2
RANKED_VALUES = 1 << 19  # that are held as keys at a time


def gaps(nearest: Array, farthest: Array) -> Array:
    """From the squared distances to the first and the last of GAP_CENTRES centres: from 0, if they tie, to 1."""
    return (farthest - nearest) / np.maximum(farthest, 1e-30)


class Probing(NamedTuple):
    quantizer: CoarseQuantizer
    median_gap: float

    def factors(self, gap: Array) -> Array:
        return np.clip(self.median_gap / np.maximum(gap, 1e-9), MIN_FACTOR, MAX_FACTOR)

    def counts(self, factors: Array, probes: int) -> Array:
        """Each query's probes, where the median query has `probes`. At 1 and at all buckets, all queries are alike."""
        if probes in (0, self.quantizer.size):
            return np.full_like(factors, probes, np.int32)
        return (1 + (probes - 1) * factors).astype(np.int32)

    def most(self, probes: int) -> int:
        """The greatest of those counts."""
        return min(1 + (probes - 1) * MAX_FACTOR, self.quantizer.size)

    def rank(self, queries: EncodedRows, count: int, start: int, stop: int) -> tuple[Array, Array]:
        """The `count` nearest buckets of queries start..stop, and the queries' factors."""
        backend, last = self.quantizer.backend, min(GAP_CENTRES, self.quantizer.size) - 1
        buckets = backend.xp.empty((stop - start, count), np.int32)
        factors = backend.xp.empty(stop - start, np.float32)
        step = max(backend.block_values(RANKED_VALUES) // count, 1)
        for first in range(start, stop, step):
            keys = self.quantizer.ranked(queries, max(count, last + 1), first, min(first + step, stop))
            part = slice(first - start, first - start + len(keys))
            buckets[part] = keys[:, :count]
            factors[part] = self.factors(gaps(distances_of(keys[:, 0]), distances_of(keys[:, last])))
        return buckets, factors

    def between(self, buckets: Array, factors: Array, done: int, probes: int, ranks: slice = slice(0, None)) -> Array:
        """buckets[:, ranks], with "none" for each that is among the first `done` probes, or not among `probes`."""
        backend, buckets = self.quantizer.backend, buckets[:, ranks]
        numbers = backend.xp.arange(ranks.start, ranks.start + buckets.shape[1], dtype=np.int32)
        chosen = backend.xp.empty(buckets.shape, np.int32)

        def choose(rows: Any) -> None:
            low, high = (self.counts(factors[rows], count)[:, None] for count in (done, probes))
            chosen[rows] = backend.xp.where((low <= numbers) & (numbers < high), buckets[rows], self.quantizer.size)

        backend.by_blocks(choose, *buckets.shape)
        return chosen
