"""256-bit vectors of float32 or float64 as a Numba type, for loops that LLVM does not vectorise unaided.

They are plain LLVM vectors, so they compile for any CPU. `+`, `-` and `*` work lane by lane.
Indices count elements from the start of an array's memory, and nothing checks them.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model

from gpuclust.host.jit import AbstractTemplate, cgutils, infer_global

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
CACHE_LINE = 64
PANEL = 16  # the columns of a tile that are compared with a row at once


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.llvm = ir.VectorType(ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType(), 256 // dtype.bitwidth)
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def emit_call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    """Call the LLVM intrinsic `name`."""
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def emit_splat(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, lanes), None), value, I32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(I32, lanes), None))


def emit_lanewise(builder: Any, name: str, *operands: Any) -> Any:
    kind = operands[0].type
    suffix = f"v{kind.count}f{32 if kind.element == ir.FloatType() else 64}"
    return emit_call(builder, f"llvm.{name}.{suffix}", kind, *operands)


def _emit_pick(builder: Any, comparison: str, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def _define_operator(operation: Callable[..., Any], instruction: str) -> None:
    @infer_global(operation)
    class _Typing(AbstractTemplate):
        def generic(self, args: Any, _kwargs: Any) -> Any:
            return args[0](*args) if isinstance(args[0], Vector) and args == (args[0],) * 2 else None

    lower_builtin(operation, Vector, Vector)(lambda _c, builder, _s, args: getattr(builder, instruction)(*args))


for _operation, _instruction in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _define_operator(_operation, _instruction)


def _place(context: Any, builder: Any, signature: Any, args: Any, kind: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), kind.as_pointer())


@intrinsic
def load(_typing: Any, array: Any, index: Any) -> Any:
    """The 8 float32 or 4 float64 values from element `index` on."""
    vector = Vector(array.dtype)
    return vector(array, types.intp), lambda c, b, s, args: b.load(_place(c, b, s, args, vector.llvm), align=1)


@intrinsic
def store(_typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write the lanes from element `index` on, converted to the array's dtype (integers must be in range)."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value, lanes = args[2], vector.llvm.count
        kind = ir.VectorType(context.get_data_type(array.dtype), lanes)
        if isinstance(array.dtype, types.Integer):
            value = builder.trunc(builder.fptosi(value, ir.VectorType(I32, lanes)), kind)
        elif array.dtype != vector.dtype:
            value = (builder.fptrunc if array.dtype < vector.dtype else builder.fpext)(value, kind)
        builder.store(value, _place(context, builder, signature, args, kind), align=1)

    return types.void(array, types.intp, vector), generate


@intrinsic
def splat(_typing: Any, value: Any) -> Any:
    """A float32 or float64 in every lane."""
    vector = Vector(value)
    return vector(value), lambda _c, builder, _s, args: emit_splat(builder, args[0], vector.llvm.count)


@intrinsic
def load_splat(_typing: Any, array: Any, index: Any) -> Any:
    """Element `index` in every lane."""
    vector = Vector(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(_place(context, builder, signature, args, vector.llvm.element))
        return emit_splat(builder, value, vector.llvm.count)

    return vector(array, types.intp), generate


@intrinsic
def lane(_typing: Any, vector: Any, index: Any) -> Any:
    return vector.dtype(vector, types.intp), lambda _c, builder, _s, args: builder.extract_element(*args)


@intrinsic
def multiply_add(_typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the CPU can."""
    return a(a, a, a), lambda _c, builder, _s, args: emit_lanewise(builder, "fmuladd", *args)


@intrinsic
def absolute(_typing: Any, a: Any) -> Any:
    return a(a), lambda _c, builder, _s, args: emit_lanewise(builder, "fabs", *args)


@intrinsic
def nearest_whole(_typing: Any, a: Any) -> Any:
    return a(a), lambda _c, builder, _s, args: emit_lanewise(builder, "rint", *args)


@intrinsic
def minimum(_typing: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda _c, builder, _s, args: _emit_pick(builder, "<", *args)


@intrinsic
def maximum(_typing: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda _c, builder, _s, args: _emit_pick(builder, ">", *args)


def _on_bits(builder: Any, operation: Callable[..., Any], *vectors: Any) -> Any:
    kind = vectors[0].type
    return builder.bitcast(operation(*(builder.bitcast(v, ir.VectorType(I32, kind.count)) for v in vectors)), kind)


def _pick_by_bits(comparison: str) -> Any:
    def pick(_typing: Any, a: Any, b: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return _on_bits(builder, lambda x, y: builder.select(builder.icmp_signed(comparison, x, y), x, y), *args)

        return a(a, a), generate

    return intrinsic(pick)


# Of float32 lanes, by their bits as integers, for which more of the CPU's units serve. Negative lanes sort in reverse.
bits_minimum, bits_maximum = _pick_by_bits("<"), _pick_by_bits(">")


@intrinsic
def with_low_bits(_typing: Any, a: Any, mask: Any, bits: Any) -> Any:
    """The float32 lanes with the bits of `mask` replaced by `bits`."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        cleared, added = (emit_splat(builder, builder.trunc(value, I32), 8) for value in args[1:])
        return _on_bits(builder, lambda x: builder.or_(builder.and_(x, builder.not_(cleared)), added), args[0])

    return a(a, types.int64, types.int64), generate


@intrinsic
def where_less(_typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a < b, `otherwise` in the rest."""
    return a(a, a, a, a), lambda _c, ir_, _s, args: ir_.select(ir_.fcmp_ordered("<", *args[:2]), *args[2:])


@intrinsic
def lanes_at_most(_typing: Any, a: Any, b: Any) -> Any:
    """An integer whose bit i says whether a[i] <= b[i]."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered("<=", *args), ir.IntType(a.llvm.count)), I64)

    return types.int64(a, a), generate


@intrinsic
def lowest_bit(_typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _c, builder, _s, args: builder.cttz(args[0], ir.IntType(1)(0))


@intrinsic
def bit_count(_typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _c, builder, _s, args: builder.ctpop(args[0])


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    def reduce_lanes(_typing: Any, vector: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            value, lanes = args[0], vector.llvm.count
            for step in (4, 2, 1)[-(lanes.bit_length() - 1) :]:
                order = ir.Constant(ir.VectorType(I32, lanes), [i ^ step for i in range(lanes)])
                value = combine(builder, value, builder.shuffle_vector(value, value, order))
            return builder.extract_element(value, I32(0))

        return vector.dtype(vector), generate

    return intrinsic(reduce_lanes)


lane_sum = _reduction(lambda builder, a, b: builder.fadd(a, b))
lane_min = _reduction(lambda builder, a, b: _emit_pick(builder, "<", a, b))
lane_max = _reduction(lambda builder, a, b: _emit_pick(builder, ">", a, b))


@intrinsic
def prefetch(_typing: Any, address: Any, size: Any) -> Any:
    """Start fetching `size` bytes into the cache. Any address is safe."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        with cgutils.for_range_slice(builder, args[0], builder.add(*args), I64(CACHE_LINE)) as (line, _):
            place = builder.inttoptr(line, I8.as_pointer())
            emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), place, I32(0), I32(2), I32(1))

    return types.void(types.int64, types.int64), generate
