"""Sums of rows by segment, with bits that repeat and without a wait for the GPU. See kernels/sums.cu."""

import math

import cupy
import numpy as np

from gpuclust.backend.cuda.launch import Kernel, Struct
from gpuclust.backend.cuda.memory import scratch_bytes
from gpuclust.backend.cuda.rows import Rows
from gpuclust.backend.protocol import Array

BAND = 128  # as in kernels/sums.cu
# Pieces fix the order of the sums, so they depend on the number of entries alone. This many fill any card.
MIN_PIECE, PIECES = 64, 4096
MAX_ENTRIES = 1 << 24  # at a time, which bounds the scratch memory

RANK = Kernel("sums.cu", "rank_entries", threads=64)
PLACE = Kernel("sums.cu", "place_segments", threads=64)
ORDER = Kernel("sums.cu", "order_entries")
SUM_PIECES = Kernel("sums.cu", "sum_pieces", threads=128)
SUM_PARTIALS = Kernel("sums.cu", "sum_partials")

NO_ROWS = Struct(None, None, None, 1.0, 0, np.int32(0), np.int32(0))


def add_by_segment(
    rows: Rows | None,
    numbers: Array | None,
    segments: Array,
    tallies: Array | None,
    row_sums: Array | None,
    tally_sums: Array,
) -> None:
    """For each i, add tallies[i] to tally_sums[segments[i]], and row numbers[i] times its first tally to `row_sums`.

    `tallies` is (n,) or (n, t), or None for ones. Negative segments are skipped. All arrays are C-contiguous.
    """
    if (n := len(segments)) > MAX_ENTRIES:
        for start in range(0, n, MAX_ENTRIES):
            part = slice(start, min(start + MAX_ENTRIES, n))
            chosen = cupy.arange(start, part.stop) if numbers is None else numbers[part]
            own_tallies = None if tallies is None else tallies[part]
            add_by_segment(rows, chosen, segments[part], own_tallies, row_sums, tally_sums)
    elif n:
        count, n_features, piece = len(tally_sums), rows.n_features if rows else 0, max(MIN_PIECE, -(-n // PIECES))
        pieces, columns = min(n, count) + n // piece, tally_sums.size // count
        groups = _group(segments, count, piece, pieces)
        # A segment of several pieces has at most two for each whole one.
        totals = Struct(
            tallies, row_sums, tally_sums, cupy.empty((2 * n // piece, n_features + columns)), n_features, columns
        )
        SUM_PIECES.over_warps(pieces * (-(-n_features // BAND) + 1), groups, rows or NO_ROWS, numbers, totals)
        SUM_PARTIALS.over_threads(count * (n_features + columns), groups, totals)


def _group(segments: Array, count: int, piece: int, pieces: int) -> Struct:
    """`Grouping` of kernels/segments.cuh."""
    n = len(segments)
    # A warp walks each stripe, and then a thread walks across all stripes: this evens out the two.
    stripes = max(1, min(math.isqrt(n // 2), min(max(8 * n, 1 << 21), scratch_bytes() // 4) // count))
    memory = cupy.zeros((1 + count + pieces + -(-(stripes * count + 2 * n) // 4), 4), np.int32)
    groups = Struct(segments, memory, n, count, stripes, piece, pieces)
    RANK.over_warps(stripes, groups)
    PLACE.over_threads(count, groups)
    ORDER.over_threads(n, groups)
    return groups
