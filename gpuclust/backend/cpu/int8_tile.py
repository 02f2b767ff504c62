"""The int8 filter's inner loop: ROWS x PANEL dot products of 8-bit codes in registers.

With AVX2, `vpmaddubsw` multiplies 32 unsigned bytes of points by 32 signed bytes of centres and adds neighbouring
products, and `vpaddw` accumulates them in 16 bits. That is two instructions for 32 multiply-adds, where float32 takes
four. int8_filter.py chooses the codes so that neither loses anything. With AVX-512 VNNI, `vpdpbusd` does 64 in one,
and sums them in 32 bits. Both give the same numbers.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuclust.backend.cpu.tile import PANEL, ROWS
from gpuclust.host.jit import cgutils, cpu_features
from gpuclust.host.simd import I8, I16, I32, I64, emit_call, emit_lanewise, emit_splat

# What Numba compiles for, which NUMBA_CPU_NAME=generic and NUMBA_CPU_FEATURES can restrict.
FEATURES = cpu_features()
WIDE_SUMS = "+avx512vnni" in FEATURES
# With AVX2, 12 sums, 2 vectors of centres, a point and a product fill the 16 registers.
LANES = 16 if WIDE_SUMS else 8
VECTORS = PANEL // LANES
STEP = 4  # dimensions that one instruction covers

BYTES, SHORTS, INTS = ir.VectorType(I8, 32), ir.VectorType(I16, 16), ir.VectorType(I32, LANES)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
CELLS = [(r, v) for r in range(ROWS) for v in range(VECTORS)]


def _at(b: Any, address: Any, kind: Any, index: Any) -> Any:
    return b.gep(b.inttoptr(address, kind.as_pointer()), [I64(index) if isinstance(index, int) else index])


def _group(b: Any, panel: Any, kind: Any, index: Any) -> list[Any]:
    first = b.mul(index, I64(VECTORS))
    return [b.load(_at(b, panel, kind, b.add(first, I64(v))), align=1) for v in range(VECTORS)]


def _point(b: Any, row: Any, step: Any) -> Any:
    return emit_splat(b, b.load(_at(b, row, I32, step), align=1), LANES)


def _add_to(b: Any, place: Any, value: Any) -> None:
    b.store(b.add(b.load(place), value), place)


def _emit_dots(b: Any, rows: list[Any], panel: Any, chunks: Any, steps: Any) -> dict[tuple[int, int], Any]:
    # Odd and even steps of `vpdpbusd` have sums of their own, or each would wait for the one before.
    totals, others = ({cell: cgutils.alloca_once_value(b, INTS(None)) for cell in CELLS} for _ in range(2))
    with cgutils.for_range(b, chunks) as chunk:
        first_step = b.mul(chunk.index, steps)
        starts = _at(b, panel, ir.ArrayType(I32, PANEL), b.add(b.add(first_step, chunk.index), I64(4)))
        own_rows = [b.ptrtoint(_at(b, row, I32, first_step), I64) for row in rows]
        if WIDE_SUMS:
            _emit_wide_chunk(b, own_rows, b.ptrtoint(starts, I64), steps, (totals, others))
        else:
            _emit_short_chunk(b, own_rows, b.ptrtoint(starts, I64), steps, totals)
    return {cell: b.add(b.load(totals[cell]), b.load(others[cell])) for cell in CELLS}


def _emit_short_chunk(b: Any, rows: list[Any], groups: Any, steps: Any, totals: Any) -> None:
    sums, starts = {cell: cgutils.alloca_once(b, SHORTS) for cell in CELLS}, _group(b, groups, SHORTS, I64(0))
    for r, v in CELLS:
        b.store(starts[v], sums[r, v])
    with cgutils.for_range(b, steps) as step:
        centres = _group(b, groups, BYTES, b.add(step.index, I64(1)))
        for r in range(ROWS):
            point = b.bitcast(_point(b, rows[r], step.index), BYTES)
            for v in range(VECTORS):
                _add_to(b, sums[r, v], emit_call(b, "llvm.x86.avx2.pmadd.ub.sw", SHORTS, point, centres[v]))
    for cell in CELLS:
        _add_to(b, totals[cell], emit_call(b, "llvm.x86.avx2.pmadd.wd", INTS, b.load(sums[cell]), SHORTS([1] * 16)))


def _emit_wide_chunk(b: Any, rows: list[Any], groups: Any, steps: Any, by_parity: tuple[Any, Any]) -> None:
    (start,) = _group(b, groups, INTS, I64(0))
    for cell in CELLS:
        _add_to(b, by_parity[0][cell], start)
    with cgutils.for_range(b, b.lshr(steps, I64(1))) as pair:
        for parity, totals in enumerate(by_parity):
            step = b.add(b.shl(pair.index, I64(1)), I64(parity))
            (centres,) = _group(b, groups, INTS, b.add(step, I64(1)))
            for r in range(ROWS):
                operands = b.load(totals[r, 0]), _point(b, rows[r], step), centres
                b.store(emit_call(b, "llvm.x86.avx512.vpdpbusd.512", INTS, *operands), totals[r, 0])


@intrinsic
def bound_tile(
    _typing: Any, codes: Any, row_terms: Any, panel: Any, chunks: Any, steps: Any, out: Any, stride: Any
) -> Any:
    """out[r, j] = (R0 * C0) * dot(r, j) + R1 + C1 + R2 * C2 + R3 * C3, with R and C the terms of r and j.

    All but `chunks` and `steps` (even, in a chunk) are addresses or sizes in bytes. `codes` points at ROWS addresses
    of rows of codes, and `row_terms` at ROWS x 4 floats. `panel` points at groups of VECTORS vectors: four of
    column terms, then for each chunk one of starting sums and `steps` of codes.
    """

    def generate(_context: Any, b: Any, _signature: Any, args: Any) -> None:
        codes, row_terms, panel, chunks, steps, out, stride = args
        totals = _emit_dots(b, [b.load(_at(b, codes, I64, r)) for r in range(ROWS)], panel, chunks, steps)
        columns = [_group(b, panel, FLOATS, I64(term)) for term in range(4)]
        for r in range(ROWS):
            terms = [emit_splat(b, b.load(_at(b, row_terms, FLOATS.element, 4 * r + t)), LANES) for t in range(4)]
            for v in range(VECTORS):
                bound = b.fadd(terms[1], columns[1][v])
                for t in (2, 3):
                    bound = emit_lanewise(b, "fmuladd", terms[t], columns[t][v], bound)
                dots = b.sitofp(totals[r, v], FLOATS)
                bound = emit_lanewise(b, "fmuladd", b.fmul(terms[0], columns[0][v]), dots, bound)
                b.store(bound, _at(b, b.add(out, b.mul(stride, I64(r))), FLOATS, v), align=1)

    return types.void(*[types.int64] * 7), generate
