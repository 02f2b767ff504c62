"""`LayoutPrimitives` on the CPU. Each SIMD lane is one node of a slice."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from gpuclust.backend.layout_protocol import SLICE, Constants, SlicedGraph
from gpuclust.backend.points_protocol import Array
from gpuclust.host.jit import kernel, types
from gpuclust.host.memory import aligned_zeros
from gpuclust.host.simd import I32, I64, Vector, emit_lanewise, load, maximum, minimum, multiply_add, splat, store
from gpuclust.host.threads import map_rows


def run_epoch(
    graph: SlicedGraph,
    constants: Constants,
    shifts: Array,
    strengths: Array,
    rate: float,
    positions: Array,
    moments: Array,
    moved: Array,
) -> None:
    def task(start: int, stop: int) -> None:
        # The inner loops write to these, so they fill cache lines that no other thread shares.
        gaps, gradient = aligned_zeros(np.float32, 2, len(positions) * SLICE)
        _move(*graph, *constants, shifts, strengths, rate, positions, moments, moved, gaps, gradient, start, stop)

    n, slices = graph.n, len(graph.starts) - 1
    pairs = len(graph.targets) / slices + SLICE * len(shifts)
    map_rows(task, slices, pairs * (1 + len(positions) / 2), align=2)
    moved[:, n:] = moved[:, :n].take(np.arange(moved.shape[1] - n), axis=1, mode="wrap")


@intrinsic
def _gather(_typing: Any, array: Any, offset: Any, indices: Any, first: Any) -> Any:
    """Element offset + indices[first + lane] in each lane. Scalar loads beat the gather instruction on most CPUs."""
    vector = Vector(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, numbers = (
            builder.gep(context.make_array(signature.args[i])(context, builder, args[i]).data, [args[i + 1]])
            for i in (0, 2)
        )
        result = ir.Constant(vector.llvm, None)
        for lane in map(I32, range(SLICE)):
            index = builder.zext(builder.load(builder.gep(numbers, [lane])), I64)
            result = builder.insert_element(result, builder.load(builder.gep(values, [index])), lane)
        return result

    return vector(array, types.intp, indices, types.intp), generate


@intrinsic
def _divide(_typing: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda _c, builder, _s, args: builder.fdiv(*args)


@intrinsic
def _root(_typing: Any, a: Any) -> Any:
    return a(a), lambda _c, builder, _s, args: emit_lanewise(builder, "sqrt", *args)


_BITS = ir.VectorType(I32, SLICE)


@intrinsic
def _bits_of(_typing: Any, a: Any) -> Any:
    """The bits of each lane, read as an integer and rounded to float32."""
    return a(a), lambda _c, builder, _s, args: builder.sitofp(builder.bitcast(args[0], _BITS), a.llvm)


@intrinsic
def _from_bits(_typing: Any, a: Any) -> Any:
    return a(a), lambda _c, builder, _s, args: builder.bitcast(builder.fptosi(args[0], _BITS), a.llvm)


@kernel(allocates=False)
def _all(value: float) -> Any:
    return splat(np.float32(value))


@kernel(allocates=False)
def _power(squared: Any, b: Any, offset: Any) -> Any:
    """squared^b, kept between 2^-60 and 2^60. A float's bits are about 2^23 (126.957 + its base-2 logarithm)."""
    bits = multiply_add(_bits_of(squared), b, offset)
    return _from_bits(minimum(maximum(bits, _all(67 * 2.0**23)), _all(187 * 2.0**23)))


@kernel(allocates=False)
def _move(
    n: int,
    starts: Any,
    targets: Any,
    weights: Any,
    masses: Any,
    b: float,
    gravity: float,
    softening: float,
    tiny: float,
    beta1: float,
    beta2: float,
    shifts: Any,
    strengths: Any,
    rate: float,
    positions: Any,
    moments: Any,
    moved: Any,
    gaps: Any,
    gradient: Any,
    start: int,
    stop: int,
) -> None:
    axes, padded = positions.shape
    one, exponent, offset = _all(1.0), _all(b), _all(2.0**23 * 126.957 * (1 - b))
    for part in range(start, stop):
        first = part * SLICE
        mass = load(masses, first)
        for axis in range(axes):
            store(gradient, axis * SLICE, load(positions, axis * padded + first) * mass * _all(gravity))

        for edge in range(starts[part], starts[part + 1], SLICE):
            squared = _all(tiny)
            for axis in range(axes):
                gap = load(positions, axis * padded + first) - _gather(positions, axis * padded, targets, edge)
                store(gaps, axis * SLICE, gap)
                squared = multiply_add(gap, gap, squared)
            p = _power(squared, exponent, offset)
            pull = _divide(load(weights, edge) * p, squared * (one + p))
            for axis in range(0, axes * SLICE, SLICE):
                store(gradient, axis, multiply_add(pull, load(gaps, axis), load(gradient, axis)))

        for sample in range(len(shifts)):
            other = first + shifts[sample]
            other -= n * (other >= n)
            squared = _all(tiny)
            for axis in range(axes):
                gap = load(positions, axis * padded + other) - load(positions, axis * padded + first)
                store(gaps, axis * SLICE, gap)
                squared = multiply_add(gap, gap, squared)
            p = _power(squared, exponent, offset)
            push = _divide(
                mass * load(masses, other) * splat(strengths[sample]), (squared + _all(softening)) * (one + p)
            )
            for axis in range(0, axes * SLICE, SLICE):
                store(gradient, axis, multiply_add(push, load(gaps, axis), load(gradient, axis)))

        for axis in range(axes):
            place, slope = axis * padded + first, load(gradient, axis * SLICE)
            mean = load(moments, place) * _all(beta1) + slope * _all(1 - beta1)
            variance = load(moments, axes * padded + place) * _all(beta2)
            variance = variance + (slope * slope + _all(tiny * tiny)) * _all(1 - beta2)
            store(moments, place, mean)
            store(moments, axes * padded + place, variance)
            store(moved, place, load(positions, place) - _all(rate) * _divide(mean, _root(variance)))
