"""Top-k lists of 64-bit keys, for many rows and many threads at once.

A key is a float32 distance that is not negative, in the high 32 bits, and a row number in the low 32. So keys sort
by distance with ties to the lower row. A list ascends, and holds each row once, with the least key offered for it.
What it holds in the end therefore does not depend on the order of the offers, or on which thread made them.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuclust.host.jit import cgutils, kernel
from gpuclust.host.memory import aligned_zeros
from gpuclust.host.simd import I8, I32, I64, emit_call, emit_splat

LANES = 8  # A list's length is a multiple of this.
ROW_BITS = 0xFFFFFFFF
NO_ROW = 0x7FFFFFFF  # the row of a place that is still empty
MAX_DISTANCE = 1e38  # Keys are capped here, below what pads a tile.
EMPTY = int(np.float32(MAX_DISTANCE).view(np.int32)) << 32 | NO_ROW
KEYS = ir.VectorType(I64, LANES)


def list_length(k: int) -> int:
    return -(-k // LANES) * LANES


def keys_of(distances: Any, rows: Any) -> Any:
    """For NumPy or CuPy arrays."""
    return np.minimum(distances, MAX_DISTANCE).astype(np.float32).view(np.int32).astype(np.int64) << 32 | rows


def distances_of(keys: Any) -> Any:
    return (keys >> 32).astype(np.int32).view(np.float32)


def empty_lists(count: int, length: int) -> np.ndarray:
    lists = aligned_zeros(np.int64, count, length)
    lists[:] = EMPTY
    return lists


@intrinsic
def make_key(_typing: Any, distance: Any, row: Any) -> Any:
    """The key of a float32 distance, which is first put between 0 and MAX_DISTANCE."""

    def generate(_context: Any, b: Any, _signature: Any, args: Any) -> Any:
        bits, cap = b.bitcast(args[0], I32), I32(EMPTY >> 32)
        bits = b.select(b.icmp_signed("<", bits, I32(0)), I32(0), b.select(b.icmp_signed(">", bits, cap), cap, bits))
        return b.or_(b.shl(b.zext(bits, I64), I64(32)), args[1])

    return types.int64(types.float32, types.int64), generate


@intrinsic
def key_distance(_typing: Any, key: Any) -> Any:
    def generate(_context: Any, b: Any, _signature: Any, args: Any) -> Any:
        return b.bitcast(b.trunc(b.lshr(args[0], I64(32)), I32), ir.FloatType())

    return types.float32(types.int64), generate


@intrinsic
def _insert(_typing: Any, address: Any, length: Any, key: Any) -> Any:
    """Place p of the list becomes max(list[p - 1], min(list[p], key)), up to the place that the row had before."""

    def generate(_context: Any, b: Any, _signature: Any, args: Any) -> None:
        vectors, count = b.inttoptr(args[0], KEYS.as_pointer()), b.sdiv(args[1], I64(LANES))
        key, highest = emit_splat(b, args[2], LANES), KEYS([2**63 - 1] * LANES)

        def pick(comparison: str, x: Any, y: Any) -> Any:
            return b.select(b.icmp_signed(comparison, x, y), x, y)

        former = cgutils.alloca_once_value(b, highest)
        with cgutils.for_range(b, count) as loop:
            held = b.load(b.gep(vectors, [loop.index]), align=8)
            same_row = b.icmp_signed("==", b.and_(b.xor(held, key), KEYS([ROW_BITS] * LANES)), KEYS(None))
            b.store(b.select(same_row, held, b.load(former)), former)
        last = emit_splat(b, emit_call(b, f"llvm.vector.reduce.smin.v{LANES}i64", I64, b.load(former)), LANES)
        before = cgutils.alloca_once_value(b, KEYS(None))
        with cgutils.for_range(b, count) as loop:
            place = b.gep(vectors, [loop.index])
            held = b.load(place, align=8)
            shifted = b.shuffle_vector(
                b.load(before), held, ir.Constant(ir.VectorType(I32, LANES), list(range(LANES - 1, 2 * LANES - 1)))
            )
            moved = pick(">", shifted, pick("<", held, key))
            b.store(b.select(b.icmp_signed("<=", held, last), moved, held), place, align=8)
            b.store(held, before)

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def lock(_typing: Any, address: Any) -> Any:
    def generate(_context: Any, b: Any, _signature: Any, args: Any) -> None:
        spin, locked = b.append_basic_block(), b.append_basic_block()
        b.branch(spin)
        b.position_at_end(spin)
        was = b.atomic_rmw("xchg", b.inttoptr(args[0], I8.as_pointer()), I8(1), "acquire")
        b.cbranch(b.icmp_unsigned("==", was, I8(0)), locked, spin)
        b.position_at_end(locked)

    return types.void(types.int64), generate


@intrinsic
def unlock(_typing: Any, address: Any) -> Any:
    def generate(_context: Any, b: Any, _signature: Any, args: Any) -> None:
        b.store_atomic(I8(0), b.inttoptr(args[0], I8.as_pointer()), "release", 1)

    return types.void(types.int64), generate


@kernel(allocates=False, forceinline=True)
def last_key(lists: np.ndarray, row: int) -> int:
    """What a key must be below to enter the list. It only falls, so reading it while others write is harmless."""
    return lists[np.uint64(row), np.uint64(lists.shape[1] - 1)]


@kernel(allocates=False, forceinline=True)
def list_address(lists: np.ndarray, row: int) -> Any:
    return np.int64(lists.ctypes.data) + row * lists.strides[0]


@kernel(allocates=False, forceinline=True)
def offer_key(lists: np.ndarray, locks: np.ndarray, row: int, key: int) -> None:
    """`locks` has a zero byte for each list, or is empty if no other thread writes to this list."""
    if key < last_key(lists, row):
        if len(locks):
            lock(np.int64(locks.ctypes.data) + row)
        _insert(list_address(lists, row), lists.shape[1], key)
        if len(locks):
            unlock(np.int64(locks.ctypes.data) + row)


@kernel(allocates=False)
def offer_pairs(
    lists: np.ndarray, locks: np.ndarray, places: np.ndarray, rows: np.ndarray, distances: np.ndarray
) -> None:
    """Offer rows[i], at the float32 distances[i], to lists[places[i]], if there is such a list."""
    for i in range(len(places)):
        if 0 <= places[i] < len(lists):
            offer_key(lists, locks, places[i], make_key(distances[i], rows[i]))
