"""`LayoutPrimitives` on a GPU. An epoch is one launch, with no wait. See kernels/layout.cu."""

from gpuclust.backend.cuda.launch import Kernel, Struct
from gpuclust.backend.layout_protocol import Constants, SlicedGraph
from gpuclust.backend.points_protocol import Array

AXES_PER_THREAD = 8
RUN_EPOCH = Kernel("layout.cu", "run_epoch", threads=128)


def run_epoch(
    graph: SlicedGraph,
    constants: Constants,
    shifts: Array,
    strengths: Array,
    rate: float,
    positions: Array,
    moments: Array,
    moved: Array,
) -> None:
    threads = graph.n * -(-len(positions) // AXES_PER_THREAD)
    problem = Struct(*graph), Struct(*constants), shifts, strengths, len(shifts)
    RUN_EPOCH.over_threads(threads, *problem, rate, *positions.shape, positions, moments, moved)
