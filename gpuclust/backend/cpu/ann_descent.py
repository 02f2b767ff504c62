"""A step of NN-descent (Dong, Charikar and Li, 2011): a neighbour's neighbour is likely to be a neighbour."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.cpu.ann_scan import Side
from gpuclust.backend.cpu.int8_filter import SCALE, SQUARE
from gpuclust.host.jit import kernel
from gpuclust.host.rows import CODE_ZERO
from gpuclust.host.simd import prefetch
from gpuclust.host.sorted_keys import NO_ROW, list_address, make_key, offer_key

SEEN_SLOTS = 4096


class Descent(NamedTuple):
    rows: Side
    neighbors: np.ndarray  # (n, width) int32: the start of each list as it was before this step
    labels: np.ndarray  # (n,) int32: each row's bucket
    probes: np.ndarray


@kernel(allocates=False, forceinline=True)
def code_dot(a: np.ndarray, b: np.ndarray) -> np.int32:
    """The dot product of two rows of codes. The casts keep the sums in 32 bits, so that they vectorise well."""
    total = np.int32(0)
    for u in range(len(a)):
        total = np.int32(total + np.int32(np.int16(a[u] - CODE_ZERO)) * np.int32(np.int16(b[u] - CODE_ZERO)))
    return total


@kernel(allocates=False)
def descend(job: Descent, order: np.ndarray, probed_by: np.ndarray, seen: np.ndarray, candidates: np.ndarray) -> None:
    """`probed_by` (for each bucket) and `seen` (SEEN_SLOTS) are scratch that starts at -1.

    `seen` is a hash table without chains. A collision only has a pair compared twice.
    """
    codes, terms, lists, locks, neighbors = (
        job.rows.codes,
        job.rows.terms,
        job.rows.lists,
        job.rows.locks,
        job.neighbors,
    )
    for place in range(len(order)):
        i, count = np.int64(order[place]), 0
        for j in neighbors[order[min(place + 1, len(order) - 1)]]:
            prefetch(np.int64(neighbors.ctypes.data) + j * neighbors.strides[0], neighbors.strides[0])
        for bucket in job.probes[i]:
            probed_by[bucket] = i
        for j in neighbors[i]:
            seen[j & (SEEN_SLOTS - 1)] = i << 32 | j
        for j in neighbors[i]:
            if j == NO_ROW:
                break
            for other in neighbors[j]:
                other = other if other != NO_ROW else j
                slot, mark = np.uint64(other & (SEEN_SLOTS - 1)), i << 32 | other
                candidates[np.uint64(count)] = other
                count += (seen[slot] != mark) & (probed_by[np.uint64(job.labels[np.uint64(other)])] != i)
                seen[slot] = mark
        for c in range(-8, count):
            if c + 8 < count:
                ahead = candidates[c + 8]
                prefetch(np.int64(codes.ctypes.data) + ahead * codes.shape[1], codes.shape[1])
                prefetch(np.int64(terms.ctypes.data) + 16 * ahead, 1)
                prefetch(list_address(lists, ahead + 1) - 8, 1)
            if c >= 0:
                j = np.int64(candidates[c])
                product = terms[i, SCALE] * terms[j, SCALE] * np.float32(code_dot(codes[i], codes[j]))
                distance = terms[i, SQUARE] + terms[j, SQUARE] - np.float32(2) * product
                offer_key(lists, locks, i, make_key(distance, j))
                offer_key(lists, locks, j, make_key(distance, i))
