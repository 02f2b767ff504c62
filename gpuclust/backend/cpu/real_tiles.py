"""Register tiles for float32 or float64, and an exponential of vectors, for mixtures and silhouettes.

A panel is two registers wide. Indices count elements from the start of an array's memory, and nothing checks them.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuclust.host.jit import cgutils, cpu_features
from gpuclust.host.simd import I64, Vector, emit_lanewise, emit_splat

# Each tile fills the 16 registers of AVX2 with its sums and operands.
PRODUCT_LINES, DISTANCE_LINES = 6, 4
PANEL_BYTES = 128 if any(feature.startswith("+avx512") for feature in cpu_features()) else 64


class _Memory:
    """An array argument, read and written a register at a time."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.builder, self.data = builder, context.make_array(kind)(context, builder, value).data
        self.vector = ir.VectorType(context.get_data_type(kind.dtype), 4 * PANEL_BYTES // kind.dtype.bitwidth)

    def at(self, index: Any, offset: int, kind: Any) -> Any:
        return self.builder.bitcast(
            self.builder.gep(self.data, [self.builder.add(index, I64(offset))]), kind.as_pointer()
        )

    def panel(self, index: Any) -> list[Any]:
        return [self.builder.load(self.at(index, half * self.vector.count, self.vector), align=1) for half in (0, 1)]

    def spread(self, index: Any, offset: int) -> Any:
        return emit_splat(
            self.builder, self.builder.load(self.at(index, offset, self.vector.element)), self.vector.count
        )

    def add_widened(self, index: Any, offset: int, value: Any) -> None:
        wide = ir.VectorType(ir.DoubleType(), value.type.count)
        place, value = self.at(index, offset, wide), value if value.type == wide else self.builder.fpext(value, wide)
        self.builder.store(self.builder.fadd(self.builder.load(place, align=1), value), place, align=1)


def _zero_sums(builder: Any, vector: Any, lines: int) -> list[list[Any]]:
    return [[cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in (0, 1)] for _ in range(lines)]


def _accumulate(builder: Any, total: Any, a: Any, b: Any) -> None:
    builder.store(emit_lanewise(builder, "fmuladd", a, b, builder.load(total)), total)


@intrinsic
def lanes_of(_typing: Any, array: Any) -> Any:
    """The lanes in a vector of the array's dtype, as a constant."""
    return types.int64(array), lambda *_: I64(Vector(array.dtype).llvm.count)


@intrinsic
def panel_of(_typing: Any, array: Any) -> Any:
    """The values in a panel of the array's dtype, as a constant. It is a whole number of vectors."""
    return types.int64(array), lambda *_: I64(8 * PANEL_BYTES // array.dtype.bitwidth)


@intrinsic
def square_root(_typing: Any, vector: Any) -> Any:
    return vector(vector), lambda _c, builder, _s, args: emit_lanewise(builder, "sqrt", *args)


@intrinsic
def add_widened(_typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Add the lanes to a float64 array, from element `index` on."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        _Memory(context, builder, array, args[0]).add_widened(args[1], 0, args[2])

    return types.void(array, types.int64, vector), generate


def _product_tile(of_differences: bool) -> Any:
    def tile(_typing: Any, left: Any, right: Any, walk: Any, out: Any) -> Any:
        """out[c, :] = the sum over p < count of left[i + p * left_step + c] * the panel at right[j + p * right_step].

        `walk` is (i, left_step, j, right_step, count), and `out` has PRODUCT_LINES panels. With
        `of_differences`, the terms are squared differences instead of products.
        """

        def generate(context: Any, b: Any, _signature: Any, args: Any) -> None:
            factors, panels, result = (
                _Memory(context, b, kind, args[i]) for i, kind in ((0, left), (1, right), (3, out))
            )
            i, left_step, j, right_step, count = cgutils.unpack_tuple(b, args[2])
            sums = _zero_sums(b, panels.vector, PRODUCT_LINES)
            with cgutils.for_range(b, count) as step:
                halves = panels.panel(b.add(j, b.mul(step.index, right_step)))
                for line, pair in enumerate(sums):
                    factor = factors.spread(b.add(i, b.mul(step.index, left_step)), line)
                    for total, half in zip(pair, halves, strict=True):
                        _accumulate(b, total, *([b.fsub(factor, half)] * 2 if of_differences else [factor, half]))
            for place, total in enumerate(total for pair in sums for total in pair):
                b.store(b.load(total), result.at(I64(0), place * panels.vector.count, panels.vector), align=1)

        return types.void(left, right, walk, out), generate

    return intrinsic(tile)


product_tile, difference_tile = _product_tile(False), _product_tile(True)


def _distance_tile(scaled: bool) -> Any:
    def tile(_typing: Any, terms: Any, panels: Any, walk: Any, out: Any) -> Any:
        """Add to DISTANCE_LINES lines of float64 `out` the sums over `count` columns of ((x - mean) * scale)^2.

        `walk` is (the place in terms, in panels and in out, out's stride, count). For each column, `terms` has
        DISTANCE_LINES means and then as many scales, and `panels` one panel of rows.
        """

        def generate(context: Any, b: Any, _signature: Any, args: Any) -> None:
            model, rows, result = (
                _Memory(context, b, kind, args[i]) for i, kind in ((0, terms), (1, panels), (3, out))
            )
            term, row, place, stride, count = cgutils.unpack_tuple(b, args[2])
            lanes, sums = rows.vector.count, _zero_sums(b, rows.vector, DISTANCE_LINES)
            with cgutils.for_range(b, count) as column:
                halves = rows.panel(b.add(row, b.mul(column.index, I64(2 * lanes))))
                first = b.add(term, b.mul(column.index, I64(2 * DISTANCE_LINES)))
                for line, pair in enumerate(sums):
                    mean, scale = model.spread(first, line), model.spread(first, DISTANCE_LINES + line)
                    for total, half in zip(pair, halves, strict=True):
                        difference = b.fmul(b.fsub(half, mean), scale) if scaled else b.fsub(half, mean)
                        _accumulate(b, total, difference, difference)
            for line, pair in enumerate(sums):
                for half, total in enumerate(pair):
                    result.add_widened(b.add(place, b.mul(stride, I64(line))), half * lanes, b.load(total))

        return types.void(terms, panels, walk, out), generate

    return intrinsic(tile)


scaled_distance_tile, plain_distance_tile = _distance_tile(True), _distance_tile(False)


@intrinsic
def exponential(_typing: Any, vector: Any) -> Any:
    """exp of float64 lanes that are not positive, to a relative 1e-13. It is 0 below -700."""

    def generate(_context: Any, b: Any, _signature: Any, args: Any) -> Any:
        def every(value: float) -> Any:
            return vector.llvm([value] * 4)

        # exp(x) = 2^m exp(f), with m whole and |f| <= log(2) / 2. Adding 2^52 rounds m into the lowest bits.
        in_range = b.fcmp_ordered(">", args[0], every(-700.0))
        x, offset = b.select(in_range, args[0], every(0.0)), every(2.0**52 + 1023)
        shifted = emit_lanewise(b, "fmuladd", x, every(1 / math.log(2)), offset)
        f = emit_lanewise(b, "fmuladd", b.fsub(offset, shifted), every(math.log(2)), x)
        series = every(1 / math.factorial(12))
        for power in reversed(range(12)):
            series = emit_lanewise(b, "fmuladd", series, f, every(1 / math.factorial(power)))
        words = ir.VectorType(I64, 4)
        scale = b.bitcast(b.shl(b.bitcast(shifted, words), words([52] * 4)), vector.llvm)
        return b.select(in_range, b.fmul(series, scale), every(0.0))

    return vector(vector), generate
