"""`BitPrimitives` on the CPU. A register tile holds the counts of ROWS rows against a panel of LANES.

The panel is transposed, so a vector has one word of each of its rows and no sum runs across lanes. LLVM lowers
`ctpop` to the best that the CPU has: VPOPCNTQ under AVX-512, a table of nibbles under AVX2, CNT on Arm.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from gpuclust.host.jit import cgutils, kernel, types
from gpuclust.host.memory import aligned_zeros
from gpuclust.host.simd import I32, I64, emit_call, emit_splat, lowest_bit

ROWS, LANES = 4, 16  # Their product is the 64 bits of a mask.


def tile(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    out = np.empty((len(left), len(right)), np.int32)
    _tile(_padded(left, ROWS, 0), right, *_scratch(right), out)
    return out


def within(
    left: np.ndarray, right: np.ndarray, left_limits: np.ndarray, right_limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    # Only the pages that are written take memory.
    places, counts = np.empty(len(left) * len(right), np.int64), np.empty(len(left) * len(right), np.int32)
    limits = _padded(left_limits, ROWS, -1), _padded(right_limits, LANES, -1)
    found = _within(_padded(left, ROWS, 0), len(left), right, *limits, *_scratch(right), places, counts)
    return places[:found], counts[:found]


def _padded(values: np.ndarray, multiple: int, filler: int) -> np.ndarray:
    if not (missing := -len(values) % multiple):
        return values
    return np.concatenate([values, np.full((missing, *values.shape[1:]), filler, values.dtype)])


def _scratch(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return aligned_zeros(np.dtype(np.uint64), rows.shape[1], LANES), np.empty(ROWS * LANES, np.int32)


@intrinsic
def _count(_typing: Any, left: Any, top: Any, panel: Any, counts: Any) -> Any:
    """counts[LANES r + c] = the differing bits of left's row top + r and the panel's row c."""
    words_of = ir.VectorType(I64, LANES)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        rows, across, out = (context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 2, 3))
        width = builder.extract_value(rows.shape, 1)
        firsts = [builder.gep(rows.data, [builder.mul(builder.add(args[1], I64(r)), width)]) for r in range(ROWS)]
        totals = [cgutils.alloca_once_value(builder, ir.Constant(words_of, None)) for _ in range(ROWS)]
        vectors = builder.bitcast(across.data, words_of.as_pointer())
        with cgutils.for_range(builder, width) as loop:
            words = builder.load(builder.gep(vectors, [loop.index]), align=8)
            for first, total in zip(firsts, totals, strict=True):
                differing = builder.xor(
                    words, emit_splat(builder, builder.load(builder.gep(first, [loop.index])), LANES)
                )
                ones = emit_call(builder, f"llvm.ctpop.v{LANES}i64", words_of, differing)
                builder.store(builder.add(builder.load(total), ones), total)
        lines = builder.bitcast(out.data, ir.VectorType(I32, LANES).as_pointer())
        for r, total in enumerate(totals):
            narrow = builder.trunc(builder.load(total), ir.VectorType(I32, LANES))
            builder.store(narrow, builder.gep(lines, [I64(r)]), align=4)

    return types.void(left, types.int64, panel, counts), generate


@intrinsic
def _at_most(_typing: Any, counts: Any, start: Any, limit: Any, limits: Any, first: Any) -> Any:
    """An integer whose bit c says whether counts[start + c] is at most `limit` or limits[first + c]."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def vector(array: int) -> Any:
            data = context.make_array(signature.args[array])(context, builder, args[array]).data
            place = builder.gep(data, [args[array + 1]])
            return builder.load(builder.bitcast(place, ir.VectorType(I32, LANES).as_pointer()), align=4)

        own, theirs = emit_splat(builder, args[2], LANES), vector(3)
        either = builder.select(builder.icmp_signed(">", own, theirs), own, theirs)
        return builder.zext(builder.bitcast(builder.icmp_signed("<=", vector(0), either), ir.IntType(LANES)), I64)

    return types.int64(counts, types.int64, types.int32, limits, types.int64), generate


@kernel(allocates=False)
def _transpose(right: np.ndarray, first: int, panel: np.ndarray) -> int:
    """Fill the panel with the rows from `first` on. Returns how many there are."""
    filled = min(LANES, len(right) - first)
    for c in range(filled):
        for word in range(len(panel)):
            panel[word, c] = right[first + c, word]
    return filled


@kernel(allocates=False)
def _tile(left: np.ndarray, right: np.ndarray, panel: np.ndarray, counts: np.ndarray, out: np.ndarray) -> None:
    for first in range(0, len(right), LANES):
        filled = _transpose(right, first, panel)
        for top in range(0, len(left), ROWS):
            _count(left, top, panel, counts)
            for r in range(min(ROWS, len(out) - top)):
                line = out[top + r, first:]
                for c in range(filled):
                    line[c] = counts[LANES * r + c]


@kernel(allocates=False)
def _within(
    left: np.ndarray,
    n_left: int,
    right: np.ndarray,
    left_limits: np.ndarray,
    right_limits: np.ndarray,
    panel: np.ndarray,
    counts: np.ndarray,
    places: np.ndarray,
    out: np.ndarray,
) -> int:
    found = 0
    for first in range(0, len(right), LANES):
        filled = _transpose(right, first, panel)
        for top in range(0, len(left), ROWS):
            _count(left, top, panel, counts)
            mask = 0
            for r in range(ROWS):
                mask |= _at_most(counts, LANES * r, left_limits[top + r], right_limits, first) << (LANES * r)
            while mask:
                bit = lowest_bit(mask)
                mask &= mask - 1
                row, c = top + bit // LANES, bit % LANES
                if row < n_left and c < filled:
                    places[found], out[found] = row * len(right) + first + c, counts[bit]
                    found += 1
    return found
