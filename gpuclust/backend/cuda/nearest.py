"""The nearest centre of each row."""

import cupy
import numpy as np

from gpuclust.backend.cuda.codes import Codes, encode, round_up
from gpuclust.backend.cuda.expanded import SIDE
from gpuclust.backend.cuda.launch import LANES, Kernel, Struct, current_card
from gpuclust.backend.cuda.marks import MarkSearch
from gpuclust.backend.cuda.memory import scratch_bytes
from gpuclust.backend.cuda.rows import Rows
from gpuclust.backend.cuda.screen import Screening, ScreenKernel
from gpuclust.backend.metric import Metric
from gpuclust.backend.protocol import Array, Assignment, Detail

# Up to this width, measuring every pair costs about what the screen's epilogue alone would.
DIRECT_WIDTH = 8
LEADERS_WORDS, DOUBT_BYTES = 5, 24  # a row's part of `Leaders` and `Doubts` in kernels/nearest.cu
ENOUGH_WARPS = 16_384
# The screen's launches and waits take as long as this many differences would, if float64 were as quick as float32.
SCREEN_OVERHEAD = 4e9
SQUARE_BYTES = 24  # a row's `TwoNearest` in kernels/assignment.cuh

DIRECT = {width: Kernel("nearest_direct.cu", f"nearest_direct<{width}>") for width in (2, 4, DIRECT_WIDTH)}
SEARCH_SQUARES = Kernel("nearest_tiles.cu", "search_squares")
MERGE_SQUARES = Kernel("nearest_tiles.cu", "merge_squares", threads=64)
SCREEN = ScreenKernel("nearest.cu", "screen_leaders")
TRUST = Kernel("nearest.cu", "trust_leaders")
CONFIRM = Kernel("nearest.cu", "confirm_leaders", threads=64)
MEASURE = Kernel("nearest.cu", "measure_to_centres")


def empty_assignment(n: int, detail: Detail) -> Assignment:
    squared = cupy.empty(n) if detail >= Detail.DISTANCES else None
    runner_up = (cupy.empty(n), cupy.empty(n, np.int32)) if detail >= Detail.RUNNER_UP else (None, None)
    return Assignment(cupy.empty(n, np.int32), squared, *runner_up)


def direct(rows: Rows, numbers: Array | None, centres: Array, penalties: Array | None, out: Assignment) -> None:
    n, kernel = len(out.labels), next(kernel for width, kernel in DIRECT.items() if rows.width <= width)
    kernel.over_threads(n, rows, numbers, n, centres, len(centres), penalties, Struct(*out))


def suits_squares(n: int, k: int, d: int) -> bool:
    few = round_up(n, SIDE) * round_up(k, SIDE) * (d + SIDE) <= SCREEN_OVERHEAD / current_card().float64_slowness
    return few and n * -(-k // SIDE) * SQUARE_BYTES <= 1 << 24


def by_squares(rows: Rows, numbers: Array | None, centres: Array, penalties: Array | None, out: Assignment) -> None:
    n, parts = len(out.labels), -(-len(centres) // SIDE)
    nearest = cupy.empty(n * parts * SQUARE_BYTES, np.uint8)
    sides = Struct(rows, numbers, n), Struct(Rows(centres), None, len(centres))
    SEARCH_SQUARES.launch(-(-n // SIDE) * parts, *sides, penalties, nearest)
    MERGE_SQUARES.over_threads(n, nearest, n, parts, Struct(*out))


def screened(
    rows: Rows | None, codes: Codes, numbers: Array | None, centres: Array, penalties: Array | None, out: Assignment
) -> None:
    """Fill `out` exactly from `rows`, which waits for the GPU. If they are None, with the screen's estimates."""
    n, exact_centres = len(out.labels), Rows(centres)
    columns = encode(exact_centres, None, codes.frame, as_columns=True, penalties=penalties)
    job = Screening(codes, numbers, n, columns)
    batch = max(scratch_bytes() // (4 * LEADERS_WORDS * job.parts + DOUBT_BYTES), 1024)
    for start in range(0, n, batch):
        count, results = min(batch, n - start), out
        if count < n:
            part = slice(start, start + count)
            chosen = cupy.arange(start, part.stop) if numbers is None else numbers[part]
            job = Screening(codes, chosen, count, columns)
            results = Assignment(*(None if column is None else column[part] for column in out))
        leaders, described = cupy.empty((job.parts, count, LEADERS_WORDS), np.int32), Struct(*results)
        job.run(SCREEN, leaders)
        if rows is None:
            TRUST.over_threads(count, job, leaders, described)
            continue
        doubts = cupy.zeros(1, np.uint32), cupy.empty(count, np.int64), cupy.empty(count, np.int64), cupy.empty(count)
        rows_in_warp = min(-(-count // ENOUGH_WARPS), LANES)
        exact = rows, exact_centres, penalties
        CONFIRM.over_warps(-(-count // rows_in_warp), job, leaders, described, *exact, rows_in_warp, Struct(*doubts))
        if doubtful := doubts[0].item():
            # A third centre may matter to these rows: screen them again, and measure every centre within their reach.
            _, places, doubted, reach = doubts
            search = MarkSearch(rows, codes, doubted[:doubtful], exact_centres, Metric())
            search.against(None, columns, "NearestTwo", Struct(described, places, penalties), reach)


def squared_to(rows: Rows, numbers: Array | None, centres: Array, labels: Array) -> Array:
    squared = cupy.empty(len(labels))
    MEASURE.over_warps(len(labels), rows, numbers, len(labels), Rows(centres), labels, squared)
    return squared
