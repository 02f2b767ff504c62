"""`ReplayPrimitives`: steps of k-means as CUDA graphs, and the choice of moves that they need. See kernels/moves.cu."""

from collections.abc import Callable, Hashable
from typing import Any

import cupy
import numpy as np

from gpuclust.backend.cuda import nearest, tuning
from gpuclust.backend.cuda.codes import encode
from gpuclust.backend.cuda.launch import Kernel, Struct, current_card
from gpuclust.backend.cuda.points import CudaPoints, CudaQuantizedPoints
from gpuclust.backend.cuda.rows import Rows
from gpuclust.backend.protocol import Array, Detail
from gpuclust.backend.routes import take_route
from gpuclust.backend.subcluster_protocol import Clusters

SORT = Kernel("moves.cu", "sort_values")
MAKE_OFFERS = Kernel("moves.cu", "make_offers", threads=128)
PAIR_UP = Kernel("moves.cu", "pair_up", threads=32)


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
    return tuning.nearest_route(rows, k, points.shape[1], current_card()) == "direct"


def choose_moves(points: CudaPoints, clusters: Clusters, survey: Array, trust: float) -> Array:
    centres, k = clusters.centres, len(clusters.centres)
    near = nearest.empty_assignment(k, Detail.RUNNER_UP)
    if isinstance(points, CudaQuantizedPoints):
        nearest.by_filter(None, encode(Rows(centres), None, points.codes.scaling), None, centres, None, near)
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
