"""Searches in few dimensions, through a `Tree`. See kernels/search_tree.cu."""

import cupy

from gpuclust.backend.cuda import tuning
from gpuclust.backend.cuda.launch import Kernel
from gpuclust.backend.cuda.reductions import NAMES, Reduction
from gpuclust.backend.cuda.rows import Rows
from gpuclust.backend.cuda.tree import Tree
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.backend.protocol import Array

SEARCH = {name: Kernel("search_tree.cu", f"search_tree<{name}>", threads=128) for name in NAMES}


def search_tree(tree: Tree, queries: Rows, numbers: Array, reduction: Reduction, progress: Progress) -> None:
    count, arguments = len(numbers), reduction.arguments(tree)
    kernel = SEARCH[type(reduction).__name__]
    # In the tree's order, warps that run together visit the same nodes, which then stay in the cache.
    slots = cupy.argsort(tree.positions[numbers]) if queries is tree.rows else cupy.arange(count)
    for start in range(0, count, tuning.QUERIES_BETWEEN_WAITS):
        if start:
            cupy.cuda.get_current_stream().synchronize()
        part = slots[start : start + tuning.QUERIES_BETWEEN_WAITS]
        kernel.over_warps(len(part), queries, numbers, part, len(part), tree.rows, tree, tree.descriptor, arguments)
        progress(len(part) / count)
