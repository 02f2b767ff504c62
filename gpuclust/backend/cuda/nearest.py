"""The nearest centre of each row."""

import cupy
import numpy as np

from gpuclust.backend.cuda.brute_force import BruteForceSearch
from gpuclust.backend.cuda.codes import Codes, encode
from gpuclust.backend.cuda.fp16_filter import FilterJob, FilterKernel
from gpuclust.backend.cuda.launch import LANES, Kernel, Struct
from gpuclust.backend.cuda.memory import scratch_bytes
from gpuclust.backend.cuda.rows import Rows
from gpuclust.backend.cuda.tuning import ENOUGH_WARPS, MAX_DIRECT_FEATURES, TILE_SIDE, close_calls_route, float32_first
from gpuclust.backend.metric import Metric
from gpuclust.backend.protocol import Array, Assignment, Detail
from gpuclust.backend.routes import take_route

# The sizes, for each row, of `Top2` and `RowsToRefine` in kernels/nearest.cu, and of `TwoNearest`.
TOP2_WORDS, REFINE_BYTES, TWO_NEAREST_BYTES = 5, 24, 24

DIRECT = {d: Kernel("nearest_direct.cu", f"nearest_direct<{d}>") for d in (2, 4, MAX_DIRECT_FEATURES)}
DIRECT_FLOAT32 = {d: Kernel("nearest_float32.cu", f"nearest_float32<{d}>") for d in DIRECT}
NEAREST_IN_TILES = Kernel("nearest_tiles.cu", "nearest_in_tiles")
MERGE_TILES = Kernel("nearest_tiles.cu", "merge_tiles", threads=64)
FILTER = FilterKernel("nearest.cu", "filter_top2")
ESTIMATE = Kernel("nearest.cu", "estimate_top2")
SETTLE = Kernel("nearest.cu", "settle_top2", threads=64)
REFINE = Kernel("nearest.cu", "refine_top2", threads=64)
DISTANCES = Kernel("nearest.cu", "distances_to_centres")


def empty_assignment(n: int, detail: Detail) -> Assignment:
    squared = cupy.empty(n) if detail >= Detail.DISTANCES else None
    runner_up = (cupy.empty(n), cupy.empty(n, np.int32)) if detail >= Detail.RUNNER_UP else (None, None)
    return Assignment(cupy.empty(n, np.int32), squared, *runner_up)


def direct(rows: Rows, numbers: Array | None, centres: Array, penalties: Array | None, out: Assignment) -> None:
    n = len(out.labels)
    kernel = (DIRECT_FLOAT32 if float32_first() else DIRECT)[min(d for d in DIRECT if d >= rows.n_features)]
    kernel.over_threads(n, rows, numbers, n, centres, len(centres), penalties, Struct(*out))


def by_tiles(rows: Rows, numbers: Array | None, centres: Array, penalties: Array | None, out: Assignment) -> None:
    n, parts = len(out.labels), -(-len(centres) // TILE_SIDE)
    nearest = cupy.empty(n * parts * TWO_NEAREST_BYTES, np.uint8)
    sides = Struct(rows, numbers, n), Struct(Rows(centres), None, len(centres))
    NEAREST_IN_TILES.launch(-(-n // TILE_SIDE) * parts, *sides, penalties, nearest)
    MERGE_TILES.over_threads(n, nearest, n, parts, Struct(*out))


def by_filter(
    rows: Rows | None, codes: Codes, numbers: Array | None, centres: Array, penalties: Array | None, out: Assignment
) -> None:
    """Fill `out` exactly from `rows`. If they are None, with the filter's estimates."""
    n, exact_centres = len(out.labels), Rows(centres)
    columns = encode(exact_centres, None, codes.scaling, as_columns=True, penalties=penalties)
    job = FilterJob(codes, numbers, n, columns)
    batch = max(scratch_bytes() // (4 * TOP2_WORDS * job.parts + REFINE_BYTES), 1024)
    for start in range(0, n, batch):
        count, results = min(batch, n - start), out
        if count < n:
            part = slice(start, start + count)
            chosen = cupy.arange(start, part.stop) if numbers is None else numbers[part]
            job = FilterJob(codes, chosen, count, columns)
            results = Assignment(*(None if column is None else column[part] for column in out))
        top2, described = cupy.empty((job.parts, count, TOP2_WORDS), np.int32), Struct(*results)
        job.run(FILTER, top2)
        if rows is None:
            ESTIMATE.over_threads(count, job, top2, described)
            continue
        counter, listed = cupy.zeros(1, np.uint32), cupy.zeros((3, count), np.int64)
        places, row_numbers, pruning_radii = listed[0], listed[1], listed[2].view(np.float64)
        to_refine = Struct(counter, places, row_numbers, pruning_radii)
        rows_in_warp = min(-(-count // ENOUGH_WARPS), LANES)
        warps, exact = -(-count // rows_in_warp), (rows, exact_centres, penalties)
        if out.runner_up is None and float32_first():
            SETTLE.over_warps(warps, job, top2, *exact, rows_in_warp)
        REFINE.over_warps(warps, job, top2, described, *exact, rows_in_warp, to_refine)
        if len(centres) <= 2:
            continue
        # A third centre may matter to the listed rows: filter them again, and refine every candidate.
        preferred = close_calls_route(count, len(centres), rows.n_features, scratch_bytes())
        on_device = take_route("cuda close calls", preferred, {preferred, "host"}) == "device"
        if unresolved := count if on_device else counter.item():
            search = BruteForceSearch(rows, codes, row_numbers[:unresolved], exact_centres, Metric())
            arguments = Struct(described, places, penalties)
            search.against(None, columns, "NearestTwo", arguments, pruning_radii, listed=counter if on_device else None)


def squared_to(rows: Rows, numbers: Array | None, centres: Array, labels: Array) -> Array:
    squared = cupy.empty(len(labels))
    DISTANCES.over_warps(len(labels), rows, numbers, len(labels), Rows(centres), labels, squared)
    return squared
