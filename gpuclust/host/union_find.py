"""Union-find that threads share without locks.

A root is only ever hung under a lower number, by compare-and-swap, so there are no cycles and each set's root ends
as its lowest member, in whatever order the threads run. Path halving races harmlessly: it only changes the parent
of a member that is no root, to one of its ancestors.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from gpuclust.host.jit import kernel
from gpuclust.host.reduced_distance import inlined


def _element(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])


@intrinsic
def _replace(_typing: Any, array: Any, index: Any, expected: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        outcome = builder.cmpxchg(_element(context, builder, signature, args), args[2], args[3], "seq_cst")
        return builder.extract_value(outcome, 1)

    return types.boolean(array, types.intp, types.int64, types.int64), generate


@intrinsic
def take_number(_typing: Any, counts: Any, index: Any) -> Any:
    """Add 1 to an element of an int64 array, atomically, and return what it was."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", _element(context, builder, signature, args), args[1].type(1), "seq_cst")

    return types.int64(counts, types.intp), generate


@inlined
def find(parents: np.ndarray, member: int) -> int:
    parent = parents[np.uint64(member)]
    while True:
        above = parents[np.uint64(parent)]
        if above == parent:
            return parent
        parents[np.uint64(member)] = above
        member, parent = above, parents[np.uint64(above)]


@inlined
def unite(parents: np.ndarray, a: int, b: int) -> None:
    while True:
        a, b = find(parents, a), find(parents, b)
        if a == b or _replace(parents, max(a, b), max(a, b), min(a, b)):
            return


def lowest_rows(parents: np.ndarray, core: np.ndarray, order: np.ndarray) -> np.ndarray:
    """For each core member, the lowest of `order` in its set; -1 for the rest. It uses up `parents`."""
    lowest = np.full(len(parents), -1)
    _spread_lowest(parents, core, order, lowest)
    return lowest


@kernel(allocates=False)
def _spread_lowest(parents: np.ndarray, core: np.ndarray, order: np.ndarray, lowest: np.ndarray) -> None:
    for i in range(len(parents)):
        if core[i]:
            root = parents[i] = parents[parents[i]]
            lowest[root] = order[i] if root == i else min(lowest[root], order[i])
    for i in range(len(parents)):
        if core[i]:
            lowest[i] = lowest[parents[i]]
