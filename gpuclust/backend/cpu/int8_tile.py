"""The int8 filter's inner loop: the dot products of ROWS rows with a few panels of columns, in registers.

With AVX2, `vpmaddubsw` multiplies 32 unsigned bytes of points by 32 signed bytes of centres and adds neighbouring
products, and `vpaddw` accumulates them in 16 bits. That is two instructions for 32 multiply-adds, where float32 takes
four. int8_filter.py chooses the codes so that neither loses anything. With VNNI, `vpdpbusd` does 32 or 64 in one,
and sums them in 32 bits. That allows finer codes.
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
WIDE_SUMS = "+avx512vnni" in FEATURES or "+avxvnni" in FEATURES
LANES = 16 if "+avx512vnni" in FEATURES else 8
VECTORS = PANEL // LANES  # in a panel
# With AVX2, 12 sums, 2 vectors of centres, a point and a product fill the 16 registers. With AVX-512, a tile of one
# panel would need a load for each product. Two need 8 loads for 12, and 768 features of them fit the first-level cache.
TILE_PANELS = 2 if LANES == 16 else 1
STEP = 4  # dimensions that one instruction covers
TERMS = 4  # that go with each vector's codes

BYTES, SHORTS, INTS = ir.VectorType(I8, 32), ir.VectorType(I16, 16), ir.VectorType(I32, LANES)
FLOATS = ir.VectorType(ir.FloatType(), LANES)


def _at(b: Any, address: Any, kind: Any, index: Any) -> Any:
    return b.gep(b.inttoptr(address, kind.as_pointer()), [I64(index) if isinstance(index, int) else index])


def _line(b: Any, panels: list[Any], kind: Any, index: Any) -> list[Any]:
    """The vectors of line `index` of the panels, side by side."""
    first = b.mul(index, I64(VECTORS))
    return [b.load(_at(b, panel, kind, b.add(first, I64(v))), align=1) for panel in panels for v in range(VECTORS)]


def _emit_multiply_add(b: Any, total: Any, point: Any, centres: Any) -> Any:
    if WIDE_SUMS:
        return emit_call(b, f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", INTS, total, point, centres)
    operands = b.bitcast(point, BYTES), b.bitcast(centres, BYTES)
    return b.add(total, emit_call(b, "llvm.x86.avx2.pmadd.ub.sw", SHORTS, *operands))


def _emit_chunk(b: Any, rows: list[Any], panels: list[Any], chunk: Any, steps: Any) -> list[Any]:
    """The dot products over one chunk, row by row."""
    first_step = b.mul(chunk, steps)
    first_line = b.add(b.add(first_step, chunk), I64(TERMS))
    starts = _line(b, panels, INTS if WIDE_SUMS else SHORTS, first_line)
    sums = [[cgutils.alloca_once_value(b, start) for start in starts] for _ in rows]
    with cgutils.for_range(b, steps) as step:
        centres = _line(b, panels, INTS, b.add(b.add(first_line, I64(1)), step.index))
        for row, places in zip(rows, sums, strict=True):
            point = emit_splat(b, b.load(_at(b, row, I32, b.add(first_step, step.index)), align=1), LANES)
            for place, vector in zip(places, centres, strict=True):
                b.store(_emit_multiply_add(b, b.load(place), point, vector), place)
    return [b.load(place) for places in sums for place in places]


def _emit_dots(b: Any, rows: list[Any], panels: list[Any], chunks: Any, steps: Any) -> list[Any]:
    if WIDE_SUMS:
        return _emit_chunk(b, rows, panels, I64(0), steps)
    totals = [cgutils.alloca_once_value(b, INTS(None)) for _ in range(len(rows) * len(panels) * VECTORS)]
    with cgutils.for_range(b, chunks) as chunk:
        for total, sums in zip(totals, _emit_chunk(b, rows, panels, chunk.index, steps), strict=True):
            widened = emit_call(b, "llvm.x86.avx2.pmadd.wd", INTS, sums, SHORTS([1] * 16))
            b.store(b.add(b.load(total), widened), total)
    return [b.load(total) for total in totals]


def _emit_tile(b: Any, count: int, args: Any) -> None:
    codes, row_terms, panel, panel_size, _, chunks, steps, out, stride = args
    panels = [b.add(panel, b.mul(panel_size, I64(p))) for p in range(count)]
    dots = iter(_emit_dots(b, [b.load(_at(b, codes, I64, r)) for r in range(ROWS)], panels, chunks, steps))
    columns = [_line(b, panels, FLOATS, I64(term)) for term in range(TERMS)]
    for r in range(ROWS):
        terms = [emit_splat(b, b.load(_at(b, row_terms, FLOATS.element, TERMS * r + t)), LANES) for t in range(TERMS)]
        for v in range(count * VECTORS):
            bound = b.fadd(terms[1], columns[1][v])
            for t in (2, 3):
                bound = emit_lanewise(b, "fmuladd", terms[t], columns[t][v], bound)
            bound = emit_lanewise(b, "fmuladd", b.fmul(terms[0], columns[0][v]), b.sitofp(next(dots), FLOATS), bound)
            b.store(bound, _at(b, b.add(out, b.mul(stride, I64(r))), FLOATS, v), align=1)


@intrinsic
def bound_tile(
    _typing: Any,
    codes: Any,
    row_terms: Any,
    panel: Any,
    panel_size: Any,
    count: Any,
    chunks: Any,
    steps: Any,
    out: Any,
    stride: Any,
) -> Any:
    """out[r, j] = (R0 * C0) * dot(r, j) + R1 + C1 + R2 * C2 + R3 * C3, with R and C the terms of r and j.

    `codes` is the address of ROWS addresses of rows of codes, `row_terms` of ROWS x TERMS floats, and `panel` of the
    first of `count` panels, which is 1 or TILE_PANELS. `panel_size` and `stride` are in bytes. A panel has lines of
    PANEL words: TERMS of column terms, then for each chunk one of starting sums and `steps` of codes.
    """

    def generate(_context: Any, b: Any, _signature: Any, args: Any) -> None:
        for size in sorted({1, TILE_PANELS}):
            with b.if_then(b.icmp_signed("==", args[4], I64(size))):
                _emit_tile(b, size, args)

    return types.void(*[types.int64] * 9), generate
