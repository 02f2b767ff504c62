"""An inverted-file (IVF) search of rows that are all on the device."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from gpuclust.backend.ann_protocol import Buckets
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Points
from gpuclust.host.sorted_keys import LANES, list_length
from gpuclust.neighbors.copies import copy_signatures, in_crowded_buckets, surplus_copies
from gpuclust.neighbors.probing import Probing

# Nearer buckets go first, in scans of their own that end at these ranks. Few of the later pairs then enter a list.
STAGES = (1, 4)
REFINED_VALUES = 1 << 22


def kept_probes(d: int, k: int) -> int:
    """A probe takes about 12 bytes while it is scanned. These take about what the codes and the graph do."""
    return max((d + 8 * k) // 14 // LANES, 2) * LANES


class ResidentSearch:
    """The lists of `length` candidates of each query, or of each row if there are no queries."""

    def __init__(
        self, probing: Probing, points: Points, queries: Points | None, k: int, length: int, exact: bool
    ) -> None:
        self.probing, self.quantizer, self.backend = probing, probing.quantizer, probing.quantizer.backend
        self.ann = self.backend.ann
        self.indexed = self.ann.encode(points, exact)
        self.queries = self.indexed if queries is None else self.ann.encode(queries, exact, like=self.indexed)
        self.k, self.length, self.exact, self.count = k, length, exact, self.queries.points.shape[0]
        self.symmetric = queries is None and self.ann.SYMMETRIC
        self.descends = self.symmetric and not exact
        self.probed = 0
        # Each query's nearest buckets are kept. Further ones are ranked for a block at a time, in less memory.
        self.nearest: Array = None
        self.max_kept = min(kept_probes(points.shape[1], k), self.quantizer.size)

    def scan(self, probes: int, progress: Callable[[float], None]) -> None:
        """Compare each query with the rows of its first `probes` (see probing.py), but for those that it has probed."""
        probing, done, most = self.probing, self.probed, self.probing.most(probes)
        if probes == done:
            return
        if not done or self.nearest.shape[1] < min(most, self.max_kept):
            kept = min(
                list_length(most * 5 // 4 if done else most), self.max_kept
            )  # A third round may follow a second.
            self.nearest, self.factors = probing.rank(self.queries, kept, 0, self.count)
        if not done:
            self._prepare()
        kept = min(most, self.nearest.shape[1])
        for first, stop in pairwise(rank for rank in sorted({0, *STAGES, kept}) if rank <= kept):
            self._scan(0, probing.between(self.nearest, self.factors, done, probes, slice(first, stop)), first > 0)
            progress((stop - first) / most)
        if kept < most:
            step = -(-self.count * self.max_kept // (3 * most))
            for start in range(0, self.count, step):
                ranked = probing.rank(self.queries, most, start, min(start + step, self.count))
                self._scan(start, probing.between(*ranked, done, probes, slice(kept, most)), True)
                progress((most - kept) / most * len(ranked[0]) / self.count)
        self.probed = probes

    def descend(self, width: int) -> None:
        probes = self.probing.between(self.nearest, self.factors, 0, self.probed)
        self.ann.descend(self.indexed, self.lists, self.buckets, probes, width)

    def squared_distances(self, queries: np.ndarray) -> np.ndarray:
        """To the k nearest rows that these queries have found so far."""
        return to_host(self._refined(self.backend.asarray(queries, np.int32))[0])

    def write(self, store: Callable[[Array, Array, Array], None]) -> None:
        """Call store(queries, squared distances, rows) on blocks of the result, from several threads."""
        # Queries of one bucket have many neighbours in common, which are then read from the cache.
        order = self.ann.group(self.nearest[:, :1], self.quantizer.size).members
        del self.nearest, self.buckets

        def refine(queries: Array, block: slice) -> None:
            store(queries[block], *self._refined(queries[block]))

        step = max(self.backend.block_values(REFINED_VALUES) // self.length, 1)
        for start in range(0, self.count, step):
            queries = order[start : start + step]
            self.backend.by_blocks(partial(refine, queries), len(queries), 4 * self.length)

    def _prepare(self) -> None:
        own = self.nearest if self.queries is self.indexed else self.quantizer.probes(self.indexed, 1)
        self.buckets = self._fill_buckets(own[:, 0].copy(), self.quantizer.size)
        self.lists = self.ann.empty_lists(self.count, self.length)

    def _fill_buckets(self, labels: Array, count: int) -> Buckets:
        if len(rows := in_crowded_buckets(to_host(labels), count)):
            backend, points = self.backend, self.indexed.points
            signatures = to_host(copy_signatures(backend, points, self.quantizer.centres, backend.asarray(rows)))
            labels[self.backend.asarray(rows[surplus_copies(signatures, self.length + 1)])] = count
        return self.ann.group(labels[:, None], count)

    def _scan(self, start: int, probes: Array, beyond_own: bool) -> None:
        # Within its own bucket a row meets each pair from both sides anyway.
        reverse = self.lists if self.symmetric and beyond_own else None
        lists = self.lists[start : start + len(probes)]
        asking = self.ann.group(probes, self.quantizer.size)
        self.ann.scan(self.queries, start, asking, lists, self.indexed, self.buckets, reverse)

    def _refined(self, queries: Array) -> tuple[Array, Array]:
        squared, rows = self.ann.refine(self.queries.points, queries, self.lists, self.indexed.points)
        return squared[:, : self.k], rows[:, : self.k]
