"""`ReplayPrimitives`: steps of k-means as CUDA graphs, and its choices. See kernels/moves.cu and seeding.cu."""

from collections.abc import Callable, Hashable
from typing import Any

import cupy
import numpy as np

from gpuclust.backend.cuda import nearest, tuning
from gpuclust.backend.cuda.codes import encode
from gpuclust.backend.cuda.launch import Kernel, Struct
from gpuclust.backend.cuda.memory import scratch_bytes
from gpuclust.backend.cuda.points import CudaPoints, CudaQuantizedPoints
from gpuclust.backend.cuda.rows import Rows
from gpuclust.backend.protocol import Array, Assignment, Detail
from gpuclust.backend.routes import take_route
from gpuclust.backend.subcluster_protocol import Clusters

SORT = Kernel("moves.cu", "sort_values")
MAKE_OFFERS = Kernel("moves.cu", "make_offers", threads=128)
PAIR_UP = Kernel("moves.cu", "pair_up", threads=32)
DRAW = Kernel("seeding.cu", "draw_rows")
SUM_SAVINGS = Kernel("seeding.cu", "sum_savings", threads=128)
KEEP_BEST = Kernel("seeding.cu", "keep_best")

# About what the temporaries of a step take for each row. A graph keeps them all.
KEPT_ROW_BYTES = 128


class Recorder:
    """The job "cuda steps" runs as "graphs", or as plain "launches" once a capture has failed."""

    def __init__(self) -> None:
        self.route = take_route("cuda steps", "graphs", ("graphs", "launches"))
        self.graphs: dict[Hashable, Any] = {}
        self.kept: list[Any] = []  # A graph holds addresses, so all that it reads or writes must live as long.

    def __call__(self, key: Hashable, step: Callable[[], None]) -> None:
        if self.route == "graphs" and key not in self.graphs:
            try:
                self.graphs[key] = self._capture(step)
            except Exception:  # Nothing has run. If the step itself is at fault, it fails again below.
                self.route = take_route("cuda steps", "launches", ())
                self.graphs, self.kept = {}, []
        if self.route == "graphs":
            self.graphs[key].launch()
        else:
            step()

    def _capture(self, step: Callable[[], None]) -> Any:
        callers, allocate, kept = cupy.cuda.get_current_stream(), cupy.cuda.get_allocator(), self.kept

        def allocate_and_keep(size: int) -> Any:
            # CuPy's pool reuses a block on the stream that allocated it, which must be the one that the graph runs on.
            with callers:
                kept.append(allocate(size))
            return kept[-1]

        kept.append(step)
        # The null stream cannot be captured, and a blocking one would make other threads' use of it an error.
        with cupy.cuda.Stream(non_blocking=True) as stream, cupy.cuda.using_allocator(allocate_and_keep):
            stream.begin_capture()
            try:
                step()
            finally:
                graph = stream.end_capture()
        return graph


recorder = Recorder


def never_waits(points: CudaPoints, rows: int, k: int) -> bool:
    if isinstance(points, CudaQuantizedPoints):
        return tuning.estimate_route(rows, k) != "ivf"
    if (d := points.shape[1]) <= tuning.MAX_DIRECT_FEATURES:
        return has_room(rows)
    _ = points.codes  # They are made on first use, which waits.
    return tuning.close_calls_route(max(rows, k), k, d, scratch_bytes()) == "device"


def has_room(rows: int) -> bool:
    return rows * KEPT_ROW_BYTES <= scratch_bytes()


def choose_moves(points: CudaPoints, clusters: Clusters, survey: Array, trust: float) -> Array:
    centres, k = clusters.centres, len(clusters.centres)
    near = nearest.empty_assignment(k, Detail.RUNNER_UP)
    if points.shape[1] > tuning.MAX_DIRECT_FEATURES:
        exact = None if isinstance(points, CudaQuantizedPoints) else Rows(centres)
        nearest.by_filter(exact, encode(Rows(centres), None, points.codes.scaling), None, centres, None, near)
    else:
        nearest.direct(Rows(centres), None, centres, None, near)

    orders = cupy.empty((3, k), np.int32)
    costs, partners = cupy.empty(k), cupy.empty((2, k), np.int32)
    offers = Struct(survey, orders[0], orders[1], costs, partners, trust, k)
    SORT.over_warps(2 * k, survey[1:3], k, 2, orders)
    MAKE_OFFERS.over_warps(k, offers, Rows(centres), Struct(*near))
    SORT.over_warps(k, costs, k, 1, orders[2])
    moves = cupy.full((3, k // 2), -1, np.int64)
    PAIR_UP.launch(1, offers, orders[2], cupy.zeros(k, bool), moves)
    return moves


def draw_rows(odds: Array, quantiles: Array, wanted: int, shortage: Array) -> Array:
    n, count = len(odds), len(quantiles)
    scratch = cupy.empty(n), cupy.empty(n, np.int32), cupy.empty(count, np.int64)
    distinct = cupy.empty(count, np.int64)
    DRAW.launch(1, Struct(odds, quantiles, *scratch, distinct, shortage, n, count, wanted))
    return distinct


def keep_best(candidates: Array, found: Assignment, squared: Array, weights: Array | None, best: Array) -> None:
    savings = cupy.empty(len(candidates))
    SUM_SAVINGS.launch(len(candidates), Struct(*found), squared, weights, len(squared), savings)
    KEEP_BEST.over_warps(len(candidates), candidates, savings, len(candidates), len(best), best)
