"""Lower bounds on squared distances from 8-bit codes, for CPUs with AVX2.

Encoding. A scaled vector x (host/scaling.py) is rounded to s * q with q whole, and we keep upper bounds n >= |x| and
e >= |x - s q|. Every vector has its own scale s, so an outlier coarsens no row but itself.

The integer dot product is exact. With VNNI it is summed in 32 bits. The scale then keeps each code within 127, and
their length within 44,000 before rounding and 46,340 after, whose square is below 2^31.

With AVX2 alone the codes are about half as fine. Dimensions come in chunks of at most 128, and a 16-bit sum takes
half of a chunk: the first two or the last two dimensions of every four. The scale keeps each half's length at most
176.9 before rounding, so at most 176.9 + sqrt(64) / 2 < 181 after, and by Cauchy-Schwarz the half's dot product is
within 181^2 < 2^15. Points are stored as q + 128, and each sum starts at -128 * sum(q) of the centre to cancel
that. It may wrap on the way, but arithmetic modulo 2^16 ends on the true value. The scale also keeps adjacent codes
to |q1| + |q2| <= 128, so vpmaddubsw's pair of products, at most 255 * 128, does not saturate. Chunks are added up
in 32 bits.

The bound. With X = s q of x and C that of c, x.c - X.C = (x - X).c + X.(c - C), and so
    |x.c - X.C| <= e_x n_c + (n_x + e_x) e_c =: E
    |x - c|^2  >=  |x|^2 + |c|^2 - 2 X.C - 2 E.
The right side is summed in float32. As e <= n up to rounding, no partial sum passes 8 (|x|^2 + |c|^2), and
its eight roundings cost under 2^-18 (|x|^2 + |c|^2). We lower both squares by 2^-17, which also covers the
float64 rounding of the scaling and of the refined distance, and by TINY, which covers underflow.
A vector too long for float32 gets the square OVERFLOW, which makes all its pairs candidates.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.cpu.int8_tile import STEP, TERMS, TILE_PANELS, WIDE_SUMS, bound_tile
from gpuclust.backend.cpu.tile import PADDING, PANEL, ROWS, Workspace, penalised
from gpuclust.host.jit import kernel
from gpuclust.host.memory import aligned_zeros
from gpuclust.host.rows import CODE_ZERO, Rows, prefetch_row, read_row
from gpuclust.host.scaling import LONGEST_SQUARE, OVERFLOW, TINY, centre_and_scale
from gpuclust.host.simd import (
    CACHE_LINE,
    absolute,
    lane,
    lane_max,
    lane_sum,
    load,
    maximum,
    multiply_add,
    nearest_whole,
    prefetch,
    splat,
    store,
)
from gpuclust.host.threads import map_rows

CHUNK = 128
HALF_LENGTH = 176.9
WHOLE_LENGTH = 44_000
MAX_CODE = 126.9
SLACK = 2.0**-17
SCALE, SQUARE, LENGTH, ERROR = range(TERMS)
PADDING_BITS = int(np.float32(PADDING).view(np.int32))


class Int8Filter(NamedTuple):
    codes: np.ndarray  # (n, padded width) uint8
    terms: np.ndarray  # (n, 4) float32
    panels: np.ndarray  # the columns, as `pack` lays them out
    greatest: np.ndarray  # the greatest of each term among the columns; infinite if one overflows
    chunks: int
    error_weight: float  # 1 for bounds; 0 leaves the error out, for unbiased estimates


def layout(n_features: int) -> tuple[int, int]:
    """The number of equal chunks, and the width padded so that each is a whole number of float32 vectors."""
    chunks = -(-n_features // CHUNK)
    return chunks, chunks * 8 * -(-n_features // (8 * chunks))


@kernel(allocates=False)
def encode(
    rows: Rows,
    start: int,
    stop: int,
    origin: np.ndarray,
    scale: float,
    chunks: int,
    codes: np.ndarray,
    terms: np.ndarray,
    row: np.ndarray,
    scaled: np.ndarray,
) -> None:
    """Fill codes and terms for rows start..stop. `scaled` is float32 zeros, 8 longer than a row of codes."""
    padded, zero = codes.shape[1], splat(np.float32(0))
    chunk = padded // chunks
    for i in range(start, stop):
        read_row(rows, i, row)
        prefetch_row(rows, i + 1)
        square = centre_and_scale(row, origin, scale, scaled)
        if not TINY < square < LONGEST_SQUARE:
            for u in range(padded):
                codes[i, u] = CODE_ZERO
            terms[i, SCALE] = 0
            terms[i, SQUARE] = -TINY if square <= TINY else OVERFLOW
            terms[i, LENGTH] = terms[i, ERROR] = 2 * TINY**0.5
            continue
        code_scale = _wide_scale(scaled, padded, square) if WIDE_SUMS else _short_scale(scaled, padded, chunk)
        inverse = splat(np.float32(1) / code_scale)
        errors = others = zero  # Two sums take turns, so that neither waits for its last addition.
        for u in range(0, padded, 8):
            ratios = load(scaled, u) * inverse
            whole = nearest_whole(ratios)
            errors, others = others, multiply_add(ratios - whole, ratios - whole, errors)
            store(codes, i * padded + u, whole + splat(np.float32(CODE_ZERO)))
        length = np.sqrt(square) * (1 + 2.0**-20)
        terms[i, SCALE], terms[i, SQUARE], terms[i, LENGTH] = code_scale, square * (1 - SLACK) - TINY, length
        # Raised by what float32 loses in summing the errors, and in rounding and scaling the values.
        terms[i, ERROR] = code_scale * np.sqrt(lane_sum(errors + others)) * (1 + padded * 2.0**-23) + length * 2.0**-20


@kernel(allocates=False, forceinline=True)
def _wide_scale(scaled: np.ndarray, padded: int, square: float) -> np.float32:
    """The finest scale for sums of 32 bits."""
    greatest = others = splat(np.float32(0))
    for u in range(0, padded, 8):
        greatest, others = others, maximum(greatest, absolute(load(scaled, u)))
    return np.float32(max(lane_max(maximum(greatest, others)) / MAX_CODE, np.sqrt(square) / WHOLE_LENGTH))


@kernel(allocates=False, forceinline=True)
def _short_scale(scaled: np.ndarray, padded: int, chunk: int) -> np.float32:
    """The finest scale for sums of 16 bits."""
    half, pair = np.float32(0), splat(np.float32(0))
    for first in range(0, padded, chunk):
        squares = splat(np.float32(0))
        for u in range(first, first + chunk, 8):
            values = load(scaled, u)
            squares = multiply_add(values, values, squares)
            pair = maximum(pair, absolute(values) + absolute(load(scaled, u + 1)))
        low = lane(squares, 0) + lane(squares, 1) + lane(squares, 4) + lane(squares, 5)
        half = max(half, max(low, lane_sum(squares) - low))
    return np.float32(max(np.sqrt(half) / HALF_LENGTH, lane_max(pair) / MAX_CODE))


@kernel(allocates=False)
def add_penalties(terms: np.ndarray, penalties: np.ndarray, scale: float) -> None:
    """Add penalties, in the rows' own units, to encoded columns."""
    for j in range(len(penalties)):
        penalty = penalties[j] * (scale * scale)
        terms[j, SQUARE] = penalised(terms[j, SQUARE], penalty, SLACK)
        terms[j, LENGTH] = np.sqrt(np.float64(terms[j, LENGTH]) ** 2 + min(penalty, LONGEST_SQUARE))


def against_columns(
    codes: np.ndarray,
    terms: np.ndarray,
    column_codes: np.ndarray,
    column_terms: np.ndarray,
    chunks: int,
    order: np.ndarray | None = None,
) -> Int8Filter:
    """A filter of encoded rows against encoded columns, which it holds in the given `order`."""
    overflows = not column_terms[:, SQUARE].min() > OVERFLOW / 2
    greatest = np.array([np.inf if overflows else term.max() for term in column_terms.T], np.float32)
    return Int8Filter(codes, terms, pack(column_codes, column_terms, chunks, order), greatest, chunks, 1.0)


def empty_panels(count: int, padded_width: int, chunks: int) -> np.ndarray:
    """Zeroed panels for `count` vectors."""
    shape = (-(-count // PANEL), TERMS + (1 if WIDE_SUMS else chunks) + padded_width // STEP, PANEL)
    return aligned_zeros(np.int32, *shape)


def pack(codes: np.ndarray, terms: np.ndarray, chunks: int, order: np.ndarray | None = None) -> np.ndarray:
    """Lay vectors out as the panels that `bound_tile` reads."""
    chosen = np.arange(len(codes)) if order is None else order
    panels = empty_panels(len(chosen), codes.shape[1], chunks)

    def pack_part(start: int, stop: int) -> None:
        pack_columns(codes, terms, chosen[start:stop], chunks, panels[start // PANEL :])

    map_rows(pack_part, len(chosen), codes.shape[1] / 2 + 20, align=PANEL)
    return panels


@kernel(allocates=False)
def pack_columns(codes: np.ndarray, terms: np.ndarray, chosen: np.ndarray, chunks: int, panels: np.ndarray) -> None:
    """Write the chosen vectors to the first panels. The columns that pad the last one never win."""
    words, term_bits = codes.view(np.int32), terms.view(np.int32)
    # Sums of 32 bits need no chunks.
    chunks = 1 if WIDE_SUMS else chunks
    steps = words.shape[1] // chunks
    for c in range(-(-len(chosen) // PANEL) * PANEL):
        j, ahead = chosen[min(c, len(chosen) - 1)], chosen[min(c + 4, len(chosen) - 1)]
        prefetch(np.int64(codes.ctypes.data) + ahead * codes.shape[1], codes.shape[1])
        prefetch(np.int64(terms.ctypes.data) + ahead * terms.strides[0], 1)
        panel, column = c // PANEL, c % PANEL
        for term in range(TERMS):
            panels[panel, term, column] = term_bits[j, term]
        if c >= len(chosen):
            panels[panel, SQUARE, column] = PADDING_BITS
        for chunk in range(chunks):
            line = TERMS + chunk * (steps + 1)
            low = high = np.int32(-2 * steps * CODE_ZERO)
            for step in range(steps):
                word = words[j, np.uint64(chunk * steps + step)]
                low = np.int32(low + (word & 0xFF) + (word >> 8 & 0xFF))
                high = np.int32(high + (word >> 16 & 0xFF) + (word >> 24 & 0xFF))
            for step in range(steps):
                word = words[j, np.uint64(chunk * steps + step)]
                panels[panel, np.uint64(line + 1 + step), column] = word ^ 0x80808080
            low, high = -CODE_ZERO * low, -CODE_ZERO * high
            panels[panel, line, column] = low + high if WIDE_SUMS else (low & 0xFFFF) | (high << 16)


@kernel(allocates=False)
def int8_bounds(prefilter: Int8Filter, rows: np.ndarray, first: int, last: int, work: Workspace) -> None:
    """See `lower_bounds` in filters.py."""
    codes, terms, bounds, count = prefilter.codes, prefilter.terms, work.bounds, len(rows)
    addresses, row_terms, error_weight = work.addresses, work.floats, np.float32(-2 * prefilter.error_weight)
    for r in range(-(-count // ROWS) * ROWS):
        i = rows[min(r, count - 1)]
        addresses[r] = np.int64(codes.ctypes.data) + i * codes.shape[1]
        prefetch(addresses[r], min(codes.shape[1], 256))
        square, length, error = terms[i, SQUARE], terms[i, LENGTH], terms[i, ERROR]
        row_terms[4 * r], row_terms[4 * r + 1] = -2 * terms[i, SCALE], square
        row_terms[4 * r + 2], row_terms[4 * r + 3] = error_weight * error, error_weight * (length + error)
        width = _width(length, error, prefilter.greatest[LENGTH], prefilter.greatest[ERROR])
        work.widths[r] = width if square > OVERFLOW / 2 else np.inf
    panels, chunks = prefilter.panels, 1 if WIDE_SUMS else prefilter.chunks
    steps, j = codes.shape[1] // (STEP * chunks), first
    # While the rows pass over some panels, each tile fetches its share of the next ones.
    share = (TILE_PANELS * panels.strides[0] * ROWS // max(count, ROWS) // CACHE_LINE + 1) * CACHE_LINE
    while j < last:
        n_panels = TILE_PANELS if last - j > (TILE_PANELS - 1) * PANEL else 1
        panel = np.int64(panels.ctypes.data) + j // PANEL * panels.strides[0]
        out = np.int64(bounds.ctypes.data) + 4 * (j - first)
        j += n_panels * PANEL
        for r in range(0, count, ROWS):
            if j < last:
                prefetch(panel + n_panels * panels.strides[0] + r // ROWS * share, share)
            bound_tile(
                np.int64(addresses.ctypes.data) + 8 * r,
                np.int64(row_terms.ctypes.data) + 16 * r,
                panel,
                panels.strides[0],
                n_panels,
                chunks,
                steps,
                out + r * bounds.strides[0],
                bounds.strides[0],
            )


@kernel(allocates=False, forceinline=True)
def _width(length: float, error: float, other_length: float, other_error: float) -> float:
    """From a pair's lower bound to its upper bound: 4 E, and twice what each bound allows for rounding."""
    worst = error * other_length + (length + error) * other_error
    return 4 * (worst + SLACK * (length * length + other_length * other_length) + TINY)


@kernel(allocates=False, forceinline=True)
def int8_pair_width(prefilter: Int8Filter, row: int, column: int, row_width: float) -> float:
    """See `pair_width` in filters.py."""
    if row_width == np.inf:
        return row_width
    panel, c = np.uint64(column) // np.uint64(PANEL), np.uint64(column) % np.uint64(PANEL)
    length = np.int32(prefilter.panels[panel, LENGTH, c]).view(np.float32)
    error = np.int32(prefilter.panels[panel, ERROR, c]).view(np.float32)
    return _width(prefilter.terms[row, LENGTH], prefilter.terms[row, ERROR], length, error)
