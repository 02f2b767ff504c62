"""`AnnPrimitives` on a GPU, in fp16 codes. See kernels/ann.cu.

Dense tiles cost a GPU less than scattered writes do, so it probes more buckets in place of reverse lists and descent.
"""

from typing import cast

import cupy
import numpy as np

from gpuclust.backend import get_backend
from gpuclust.backend.ann_protocol import Buckets, EncodedRows, split_into_tasks
from gpuclust.backend.cuda.codes import encode as encode_rows
from gpuclust.backend.cuda.launch import Kernel, Struct
from gpuclust.backend.cuda.points import CudaPoints
from gpuclust.backend.points_protocol import Array
from gpuclust.host.sorted_keys import EMPTY

SYMMETRIC = False
TASK_QUERIES = 128  # as in kernels/ann.cu
TASK_MEMBERS = 4096

SCAN = {exact: Kernel("ann.cu", f"scan_buckets<{str(exact).lower()}>", threads=128) for exact in (False, True)}
REFINE = Kernel("ann.cu", "refine_lists")


def encode(points: CudaPoints, exact: bool, like: EncodedRows | None = None) -> EncodedRows:
    codes = points.codes if like is None else encode_rows(points.rows, None, like.codes.scaling)
    return EncodedRows(points, codes, codes.scaling.scale, exact)


def to_store(rows: EncodedRows) -> list[np.ndarray]:
    return []


def restore(values: np.ndarray, unit_rows: bool, stored: list[np.ndarray], like: EncodedRows) -> EncodedRows:
    return encode(cast(CudaPoints, get_backend("cuda").points(values, unit_rows)), like.exact, like)


def rounding(points: CudaPoints) -> float:
    return points.codes.mean_squared_error()


def empty_lists(count: int, length: int) -> Array:
    return cupy.full((count, length), EMPTY, np.int64)


def group(labels: Array, count: int) -> Buckets:
    # Sorting label and row as one number needs no stable sort.
    keys = (labels.astype(np.int64) << 32 | cupy.arange(len(labels), dtype=np.int64)[:, None]).ravel()
    keys.sort()
    starts = cupy.searchsorted(keys, cupy.arange(count + 1, dtype=np.int64) << 32)
    return Buckets(keys.astype(np.int32), starts)


def scan(
    queries: EncodedRows,
    first: int,
    asking: Buckets,
    lists: Array,
    indexed: EncodedRows,
    buckets: Buckets,
    reverse_lists: Array | None = None,
) -> None:
    assert reverse_lists is None
    tasks = cupy.asarray(split_into_tasks(asking.starts.get(), buckets.starts.get(), TASK_QUERIES, TASK_MEMBERS))
    sides = (Struct(rows.points.rows, rows.codes, by.members) for rows, by in ((queries, asking), (indexed, buckets)))
    SCAN[queries.exact].launch(len(tasks), Struct(*sides, tasks, lists, lists.shape[1], first, int(indexed is queries)))


def descend(rows: EncodedRows, lists: Array, buckets: Buckets, probes: Array, width: int) -> None:
    raise NotImplementedError("Only a SYMMETRIC backend descends.")


def refine(queries: CudaPoints, rows: Array, lists: Array, indexed: CudaPoints) -> tuple[Array, Array]:
    count, length = len(rows), lists.shape[1]
    unsorted, squared = cupy.empty((2, count, length))
    found = cupy.empty((count, length), np.int32)
    REFINE.over_warps(
        count, queries.rows, rows, count, lists.view(np.uint64), length, indexed.rows, unsorted, squared, found
    )
    return squared, found
