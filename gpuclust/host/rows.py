"""Reading one row of any dtype as float64.

Kernels take `Rows` instead of an array. The dtype is then a value rather than a type, so each kernel is
compiled once for all inputs, and no input is ever widened or normalised as a whole.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuclust.host.jit import REORDER, cgutils, cpu_features, kernel
from gpuclust.host.simd import I32, I64, prefetch

DTYPES = ("float64", "float32", "float16", "bfloat16", "uint8", "int8", "uint16", "int16", "int32", "int64")
CODES = len(DTYPES)  # The kind of the int8 filter's codes: bytes that stand for their value minus 128.
CODE_ZERO = 128
F32, F64 = ir.FloatType(), ir.DoubleType()
CONVERTS_FLOAT16 = "+f16c" in cpu_features()


class Rows(NamedTuple):
    """Row i is its stored values, times factors[i], plus the shift. Whoever makes this keeps the memory alive."""

    address: int
    stride: int  # bytes from one row to the next
    size: int  # bytes in a row
    kind: int  # the place of the dtype in DTYPES, or CODES
    width: int  # n_features
    factors: int = 0  # the address of a float64 for each row, or 0
    shift: int = 0  # the address of a float64 for each column, or 0

    def __reduce__(self) -> Any:
        raise TypeError("Rows hold addresses, which mean nothing in another process.")


def rows_of(values: np.ndarray, factors: np.ndarray | None = None) -> Rows:
    """Describe a matrix of one of DTYPES whose rows are each contiguous."""
    width = values.shape[1]
    kind = DTYPES.index(values.dtype.name)
    factors_at = 0 if factors is None else factors.ctypes.data
    return Rows(values.ctypes.data, values.strides[0], width * values.itemsize, kind, width, factors_at)


def _emit_widened(builder: Any, kind: str, address: Any, index: Any) -> Any:
    def fetch(stored: Any) -> Any:
        return builder.load(builder.gep(builder.inttoptr(address, stored.as_pointer()), [index]), align=1)

    if kind == "codes":
        return builder.sitofp(builder.sub(builder.zext(fetch(ir.IntType(8)), I32), I32(CODE_ZERO)), F64)
    if "int" in kind:
        convert = builder.uitofp if kind.startswith("u") else builder.sitofp
        return convert(fetch(ir.IntType(8 * np.dtype(kind).itemsize)), F64)
    if kind in ("float64", "float32"):
        return fetch(F64) if kind == "float64" else builder.fpext(fetch(F32), F64)
    if kind == "float16" and CONVERTS_FLOAT16:
        return builder.fpext(builder.fpext(fetch(ir.HalfType()), F32), F64)
    bits = builder.shl(builder.zext(fetch(ir.IntType(16)), I32), I32(16))
    if kind == "bfloat16":
        return builder.fpext(builder.bitcast(bits, F32), F64)
    # float16, without the instruction that some CPUs lack: move its fields to float32's places, keep
    # infinity and NaN what they are, and mend the exponent's bias of 15 to 127 by a product.
    moved = builder.and_(builder.ashr(bits, I32(3)), I32(-0x70002000))
    special = builder.icmp_unsigned("==", builder.and_(bits, I32(0x7C000000)), I32(0x7C000000))
    moved = builder.select(special, builder.or_(moved, I32(0x7F800000)), moved)
    return builder.fmul(builder.fpext(builder.bitcast(moved, F32), F64), F64(2.0**112))


def _emit_for_each_value(builder: Any, source: Rows, row: Any, use: Callable[[Any, Any], None]) -> None:
    """Emit use(column, float64 value) in a loop over the row, once for each dtype."""
    address = builder.add(source.address, builder.mul(row, source.stride))
    factor = cgutils.alloca_once_value(builder, F64(1))
    with builder.if_then(builder.icmp_unsigned("!=", source.factors, I64(0))):
        factors = builder.inttoptr(source.factors, F64.as_pointer())
        builder.store(builder.load(builder.gep(factors, [row])), factor)
    factor, done = builder.load(factor), builder.append_basic_block()
    switch = builder.switch(source.kind, done)
    for number, kind in enumerate((*DTYPES, "codes")):
        case = builder.append_basic_block()
        switch.add_case(number, case)
        builder.position_at_end(case)
        with cgutils.for_range(builder, source.width) as loop:
            value = builder.fmul(_emit_widened(builder, kind, address, loop.index), factor)
            if kind == "codes":
                shift = builder.inttoptr(source.shift, F64.as_pointer())
                value = builder.fadd(value, builder.load(builder.gep(shift, [loop.index])))
            use(loop.index, value)
        builder.branch(done)
    builder.position_at_end(done)


@intrinsic
def _read(_typing: Any, rows: Any, row: Any, out: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source = Rows(*cgutils.unpack_tuple(builder, args[0]))
        target = context.make_array(signature.args[2])(context, builder, args[2]).data
        _emit_for_each_value(builder, source, args[1], lambda u, value: builder.store(value, builder.gep(target, [u])))

    return types.void(rows, types.int64, out), generate


@intrinsic
def _squared_to(_typing: Any, rows: Any, row: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        other = context.make_array(signature.args[2])(context, builder, args[2]).data
        total = cgutils.alloca_once_value(builder, F64(0))

        # The difference is not fused with the row's factor, or a row's distance from its own copy would not be 0.
        def add(u: Any, value: Any) -> None:
            gap = builder.fsub(builder.load(builder.gep(other, [u])), value)
            square = builder.fmul(gap, gap, flags=sorted(REORDER))
            builder.store(builder.fadd(builder.load(total), square, flags=sorted(REORDER)), total)

        _emit_for_each_value(builder, Rows(*cgutils.unpack_tuple(builder, args[0])), args[1], add)
        return builder.load(total)

    return types.float64(rows, types.int64, vector), generate


@kernel(allocates=False)
def squared_to_row(rows: Rows, row: int, vector: np.ndarray) -> float:
    """`squared_distance` from a contiguous float64 vector to a row, in one pass over it."""
    return _squared_to(rows, row, vector)


@kernel(allocates=False)
def read_row(rows: Rows, row: int, out: np.ndarray) -> None:
    """Write the row to the start of the contiguous float64 array `out`."""
    _read(rows, row, out)


@kernel(allocates=False, inline="always")
def prefetch_row(rows: Rows, row: int) -> None:
    prefetch(rows.address + row * rows.stride, min(rows.size, 4096))


@kernel(allocates=False)
def are_one_run(rows: Rows) -> bool:
    """Whether consecutive rows can be read as one long row. For short rows, that saves a call for each."""
    return rows.stride == rows.size and not rows.factors and not rows.shift


@kernel(allocates=False)
def read_run(rows: Rows, first: int, count: int, out: np.ndarray) -> None:
    run = Rows(
        rows.address + first * rows.stride,
        rows.stride,
        rows.size,
        rows.kind,
        count * rows.width,
        rows.factors,
        rows.shift,
    )
    _read(run, 0, out)


@kernel(allocates=False)
def gather(rows: Rows, chosen: np.ndarray, out: np.ndarray) -> None:
    """Write the chosen rows to the C-contiguous float64 matrix `out`."""
    consecutive = are_one_run(rows) and len(chosen) > 0
    for i in range(len(chosen)):
        consecutive &= chosen[i] == chosen[0] + i
    if consecutive:
        read_run(rows, chosen[0], len(chosen), out[0])
        return
    for i in range(len(chosen)):
        read_row(rows, chosen[i], out[i])


@kernel(allocates=False, fastmath=REORDER)
def squared_distance(a: np.ndarray, b: np.ndarray) -> float:
    """The computation that defines "exact": direct differences of two float64 vectors, over the length of b."""
    total = 0.0
    for u in range(len(b)):
        total += (a[u] - b[u]) * (a[u] - b[u])
    return total


@kernel(allocates=False, fastmath=REORDER)
def dot(a: np.ndarray, b: np.ndarray) -> float:
    """The dot product of two float64 vectors, over the length of b."""
    total = 0.0
    for u in range(len(b)):
        total += a[u] * b[u]
    return total
