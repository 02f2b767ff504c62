"""The inverted-file (IVF) scan of the neighbour search, with a radius, between any two lists of rows."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuclust.backend.ann_protocol import Buckets, split_into_tasks
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Backend, Points
from gpuclust.backend.routes import take_route
from gpuclust.curation.rule import runs_of
from gpuclust.data.executor import Executor, ResidentExecutor
from gpuclust.data.row_ranges import row_numbers
from gpuclust.host.sorted_keys import LANES, NO_ROW, ROW_BITS, keys_of

# The float32 rounding of an estimated squared distance between unit rows is below this.
ESTIMATE_ROUNDING = 1e-5
# Rows that are on the device are scanned in parts of this many, which bounds the results and paces the checkpoints.
RESIDENT_PART_ROWS = 1 << 19


class Hits(NamedTuple):
    """The queries that may have a row within the radius, each with its LANES nearest such rows, nearest first."""

    queries: np.ndarray
    squared: np.ndarray  # true float64 distances, some of them beyond the radius; infinite where a list is not full
    rows: np.ndarray


class BucketScan:
    """Compares rows that share a bucket. `labels` has each row's buckets, with `count` for none.

    Unless all rows are on the device, it reads a few buckets at a time, of at most `held` rows.
    """

    def __init__(self, executor: Executor, labels: np.ndarray, count: int, held: int) -> None:
        self.executor, self.labels, self.count = executor, labels, count
        self.resident = None
        self.part_rows = held
        preferred = "resident" if isinstance(executor, ResidentExecutor) else "streamed"
        if take_route("duplicate scan", preferred, ["streamed"]) == "resident":
            assert isinstance(executor, ResidentExecutor)
            self.resident, self.part_rows = _OnDevice(executor.backend, executor.points), RESIDENT_PART_ROWS

    def parts(self, queries: np.ndarray, members: np.ndarray, limit: float) -> list[Callable[[], Hits]]:
        """Jobs that together compare each query with the members that share a bucket with it, itself aside."""
        asking = self._group(queries)
        buckets = asking if members is queries else self._group(members)
        tasks = split_into_tasks(asking.starts, buckets.starts, self.part_rows // 2, self.part_rows // 2)
        edges = np.append(0, np.cumsum(tasks[:, 1] - tasks[:, 0] + tasks[:, 3] - tasks[:, 2]))
        runs = (tasks[run.start : run.stop - 1] for run in runs_of(edges, self.part_rows))
        return [partial(self._scan, asking.members, buckets.members, run, limit) for run in runs]

    def _group(self, rows: np.ndarray) -> Buckets:
        backend = self.executor.backend
        places, starts = map(to_host, backend.ann.group(backend.asarray(self.labels[rows]), self.count))
        return Buckets(rows[places[: starts[-1]]].astype(np.int32), starts)

    def _scan(self, queries: np.ndarray, members: np.ndarray, tasks: np.ndarray, limit: float) -> Hits:
        sides = [
            Buckets(rows[row_numbers(first, end)], np.append(0, np.cumsum(end - first)))
            for rows, (first, end) in ((queries, tasks.T[:2]), (members, tasks.T[2:]))
        ]
        if self.resident:
            return self.resident.scan(sides[0], sides[1], limit)
        backend, rows = self.executor.backend, np.union1d(sides[0].members, sides[1].members)
        asking, buckets = (side._replace(members=rows.searchsorted(side.members).astype(np.int32)) for side in sides)
        hits = _OnDevice(backend, backend.points(self.executor.take(rows))).scan(asking, buckets, limit)
        return Hits(rows[hits.queries], hits.squared, rows.take(hits.rows, mode="clip"))


class _OnDevice:
    def __init__(self, backend: Backend, points: Points) -> None:
        self.backend, self.points = backend, points
        self.encoded = backend.ann.encode(points, exact=False)
        self.code_error = math.sqrt(backend.ann.rounding(points))
        self.lists = backend.ann.empty_lists(points.shape[0], LANES)

    def scan(self, asking: Buckets, buckets: Buckets, limit: float) -> Hits:
        backend, encoded = self.backend, self.encoded
        is_query = np.zeros(len(self.lists), bool)
        is_query[asking.members] = True
        queries = backend.asarray(np.flatnonzero(is_query), np.int32)
        # Lists start full of keys at the radius, which only nearer pairs displace. Each row's code may add its error.
        ceiling = (math.sqrt(limit) + 2 * self.code_error) ** 2 + ESTIMATE_ROUNDING
        self.lists[queries] = int(keys_of(np.array([ceiling * encoded.scale**2]), NO_ROW)[0])
        asking, buckets = (Buckets(*map(backend.asarray, side)) for side in (asking, buckets))
        backend.ann.scan(encoded, 0, asking, self.lists, encoded, buckets)
        queries = queries[self.lists[:, 0][queries] & ROW_BITS != NO_ROW]
        return Hits(to_host(queries), *map(to_host, backend.ann.refine(self.points, queries, self.lists, self.points)))
