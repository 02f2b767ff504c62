"""An inverted-file (IVF) search of rows that are all on the device."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gpuclust.backend.ann_protocol import Buckets
from gpuclust.backend.arrays import to_host
from gpuclust.backend.coarse_quantizer import CoarseQuantizer
from gpuclust.backend.protocol import Array, Points
from gpuclust.host.sorted_keys import list_length
from gpuclust.neighbors.copies import copy_signatures, in_crowded_buckets, surplus_copies

# Each row's first probes are kept. Later ones are ranked for a block of rows at a time, in as much memory.
KEPT_PROBES = 40
# Nearer buckets go first, in scans of their own that end at these ranks. Few of the later pairs then enter a list.
STAGES = (1, 4)
REFINED_VALUES = 1 << 22


class ResidentSearch:
    """The lists of `length` candidates of each query, or of each row if there are no queries."""

    def __init__(
        self, quantizer: CoarseQuantizer, points: Points, queries: Points | None, length: int, exact: bool
    ) -> None:
        self.backend, self.quantizer, self.ann = quantizer.backend, quantizer, quantizer.backend.ann
        self.indexed = self.ann.encode(points, exact)
        self.queries = self.indexed if queries is None else self.ann.encode(queries, exact, like=self.indexed)
        self.length, self.exact, self.count = length, exact, self.queries.points.shape[0]
        self.symmetric = queries is None and self.ann.SYMMETRIC
        self.descends = self.symmetric and not exact
        self.probed = 0

    def scan(self, probes: int, progress: Callable[[float], None]) -> None:
        """Compare each query with the rows of its nearest `probes` buckets, but for those that it has probed."""
        if not self.probed:
            self._prepare(probes)
        elif self.probes.shape[1] < min(probes, KEPT_PROBES):
            self._rank(probes * 5 // 4)
        first, kept = self.probed, self.probes.shape[1]
        for stop in sorted({*STAGES, kept, probes}):
            if self.probed < stop <= min(probes, kept):
                self._scan(0, self.probes[:, self.probed : stop])
                progress((stop - self.probed) / (probes - first))
                self.probed = stop
        if self.probed < probes:
            step = -(-self.count * KEPT_PROBES // max(probes, KEPT_PROBES))
            for start in range(0, self.count, step):
                ranked = self.quantizer.probes(self.queries, probes, start, start + step)
                self._scan(start, ranked[:, self.probed :])
                progress((probes - self.probed) / (probes - first) * len(ranked) / self.count)
            self.probed = probes

    def descend(self, width: int) -> None:
        self.ann.descend(self.indexed, self.lists, self.buckets, self.probes[:, : self.probed], width)

    def squared_distances(self, queries: np.ndarray, k: int) -> np.ndarray:
        """To the k nearest rows that these queries have found so far."""
        return to_host(self._refined(self.backend.asarray(queries, np.int32))[0][:, :k])

    def write(self, k: int, store: Callable[[Array, Array, Array], None]) -> None:
        """Call store(queries, squared distances, rows) on blocks of the result, from several threads."""
        # Queries of one bucket have many neighbours in common, which are then read from the cache.
        order = self.ann.group(self.probes[:, :1], self.quantizer.size).members
        del self.probes, self.buckets

        def refine(queries: Array, block: slice) -> None:
            squared, rows = self._refined(queries[block])
            store(queries[block], squared[:, :k], rows[:, :k])

        step = max(self.backend.block_values(REFINED_VALUES) // self.length, 1)
        for start in range(0, self.count, step):
            queries = order[start : start + step]
            self.backend.by_blocks(partial(refine, queries), len(queries), 4 * self.length)

    def _rank(self, probes: int) -> None:
        """Keep each query's nearest buckets, with some to spare for another round."""
        self.probes = self.quantizer.probes(
            self.queries, min(list_length(probes + 1), KEPT_PROBES, self.quantizer.size)
        )

    def _prepare(self, probes: int) -> None:
        count = self.quantizer.size
        self._rank(probes)
        own = self.probes if self.queries is self.indexed else self.quantizer.probes(self.indexed, 1)
        self.buckets = self._fill_buckets(own[:, 0].copy(), count)
        self.lists = self.ann.empty_lists(self.count, self.length)

    def _fill_buckets(self, labels: Array, count: int) -> Buckets:
        if len(rows := in_crowded_buckets(to_host(labels), count)):
            backend, points = self.backend, self.indexed.points
            signatures = to_host(copy_signatures(backend, points, self.quantizer.centres, backend.asarray(rows)))
            labels[self.backend.asarray(rows[surplus_copies(signatures, self.length + 1)])] = count
        return self.ann.group(labels[:, None], count)

    def _scan(self, start: int, probes: Array) -> None:
        # Within its own bucket a row meets each pair from both sides anyway.
        reverse = self.lists if self.symmetric and self.probed else None
        lists = self.lists[start : start + len(probes)]
        asking = self.ann.group(probes, self.quantizer.size)
        self.ann.scan(self.queries, start, asking, lists, self.indexed, self.buckets, reverse)

    def _refined(self, queries: Array) -> tuple[Array, Array]:
        return self.ann.refine(self.queries.points, queries, self.lists, self.indexed.points)
