"""Searches in few dimensions, through a `Tree`. See kernels/search_tree.cu."""

import cupy

from gpuclust.backend.cuda import tuning
from gpuclust.backend.cuda.launch import Kernel, Struct
from gpuclust.backend.cuda.reductions import NAMES, Reduction
from gpuclust.backend.cuda.rows import Rows
from gpuclust.backend.cuda.tile import metric_descriptor
from gpuclust.backend.cuda.tree import Tree
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.backend.protocol import Array

SEARCH = {
    (name, float32): Kernel("search_tree.cu", f"search_tree<{name}, {str(float32).lower()}>", threads=128)
    for name in NAMES
    for float32 in (False, True)
}


def search_tree(tree: Tree, queries: Rows, numbers: Array, reduction: Reduction, progress: Progress) -> None:
    count, float32 = len(numbers), tree.metric.name != "minkowski" and tuning.float32_first()
    kernel, rounded = SEARCH[type(reduction).__name__, float32], tree.float32 if float32 else Struct(*[None] * 4)
    arguments = tree.rows, tree, metric_descriptor(tree.metric), reduction.arguments(tree), rounded
    # In the tree's order, warps that run together visit the same nodes, which then stay in the cache.
    slots = cupy.argsort(tree.positions[numbers]) if queries is tree.rows else cupy.arange(count)
    for start in range(0, count, tuning.QUERIES_BETWEEN_WAITS):
        if start:
            cupy.cuda.get_current_stream().synchronize()
        part = slots[start : start + tuning.QUERIES_BETWEEN_WAITS]
        kernel.over_warps(len(part), queries, numbers, part, len(part), *arguments)
        progress(len(part) / count)
