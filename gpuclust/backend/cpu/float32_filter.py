"""Lower bounds on squared distances from float32 BLAS: for any CPU, and for data too fine for int8.

One matrix product of the scaled rows [x, |x|^2, 1] with the columns [-2 c, 1, |c|^2] gives |x - c|^2. Both squares
are first lowered by the rounding error, which host/scaling.py proves to be enough.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import get_cython_function_address, intrinsic

from gpuclust.backend.cpu.tile import PADDING, PANEL, Workspace, penalised
from gpuclust.host.jit import cgutils, kernel
from gpuclust.host.rows import Rows, read_row
from gpuclust.host.scaling import LONGEST_SQUARE, OVERFLOW, TINY, centre_and_scale, rounding_fraction
from gpuclust.host.simd import I8, I32


class Float32Filter(NamedTuple):
    rows: Rows
    origin: np.ndarray
    scale: float
    columns: np.ndarray  # (k padded to whole panels, d + 2) float32
    greatest_square: float  # among the columns; infinite if one overflows
    sgemm: int  # The routine's address is a value, because code that links to it cannot be cached.


@cache
def _sgemm_address() -> int:
    return int(get_cython_function_address("scipy.linalg.cython_blas", "sgemm"))


def float32_filter(
    rows: Rows, columns: Rows, chosen: np.ndarray, origin: np.ndarray, scale: float, penalties: np.ndarray | None = None
) -> Float32Filter:
    """A filter of `rows` against the `chosen` rows of `columns`, which it copies as float32."""
    count, d = len(chosen), rows.width
    extended = np.zeros((-(-count // PANEL) * PANEL, d + 2), np.float32)
    _extend(columns, chosen, origin, scale, np.empty(d), extended.reshape(-1))
    squares = extended[:count, d].copy()
    if penalties is not None:
        _add_penalties(squares, penalties * scale**2, d)
    extended[:, :d] *= -2
    extended[:, d], extended[:count, d + 1], extended[count:, d + 1] = 1, squares, PADDING
    greatest = float(squares.max()) if squares.min() > OVERFLOW / 2 else np.inf
    return Float32Filter(rows, origin, scale, extended, greatest, _sgemm_address())


@kernel(allocates=False)
def _add_penalties(squares: np.ndarray, penalties: np.ndarray, d: int) -> None:
    for j in range(len(squares)):
        squares[j] = penalised(squares[j], penalties[j], rounding_fraction(d))


@kernel(allocates=False)
def _extend(rows: Rows, chosen: np.ndarray, origin: np.ndarray, scale: float, row: np.ndarray, out: np.ndarray) -> None:
    d = rows.width
    for r in range(len(chosen)):
        line = out[r * (d + 2) :]
        read_row(rows, chosen[r], row)
        square = centre_and_scale(row, origin, scale, line)
        line[d], line[d + 1] = square * (1 - rounding_fraction(d)) - TINY, 1
        if not square < LONGEST_SQUARE:
            for u in range(d):
                line[u] = 0
            line[d] = OVERFLOW


@intrinsic
def _multiply(_typing: Any, sgemm: Any, addresses: Any, sizes: Any) -> Any:
    """out = rows @ columns.T, from addresses (rows, columns, out) and sizes (rows, columns, depth, out's stride)."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        pointer = I8.as_pointer()

        def by_reference(value: Any) -> Any:
            return builder.bitcast(cgutils.alloca_once_value(builder, value), pointer)

        rows, columns, out = (builder.inttoptr(a, pointer) for a in cgutils.unpack_tuple(builder, args[1]))
        n, m, depth, stride = (by_reference(builder.trunc(s, I32)) for s in cgutils.unpack_tuple(builder, args[2]))
        transposed, plain = by_reference(I8(ord("T"))), by_reference(I8(ord("N")))
        one, zero = by_reference(ir.FloatType()(1)), by_reference(ir.FloatType()(0))
        # BLAS is column-major, so it is asked for the transpose.
        operands = [transposed, plain, m, n, depth, one, columns, depth, rows, depth, zero, out, stride]
        routine = builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [pointer] * 13).as_pointer())
        builder.call(routine, operands)

    return types.void(types.int64, addresses, sizes), generate


@kernel(allocates=False)
def float32_bounds(prefilter: Float32Filter, rows: np.ndarray, first: int, last: int, work: Workspace) -> None:
    d = prefilter.rows.width
    _extend(prefilter.rows, rows, prefilter.origin, prefilter.scale, work.row, work.floats)
    for r in range(len(rows)):
        square = work.floats[r * (d + 2) + d]
        work.widths[r] = (
            8 * (rounding_fraction(d) * (square + prefilter.greatest_square) + TINY)
            if square > OVERFLOW / 2
            else np.inf
        )
    addresses = (work.floats.ctypes.data, prefilter.columns[first:].ctypes.data, work.bounds.ctypes.data)
    sizes = (len(rows), -(-(last - first) // PANEL) * PANEL, d + 2, work.bounds.shape[1])
    _multiply(prefilter.sgemm, addresses, sizes)
