"""Each cluster's cheapest merge under Ward's criterion: the GPU screens all pairs, and the host confirms a few.

See the CPU's ward.py for the cost and its ties.
"""

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.cpu import ward as host
from gpuclust.backend.cpu.ward import MergeSearch, offer
from gpuclust.backend.metric import Metric
from gpuclust.backend.protocol import Backend
from gpuclust.host.jit import kernel

# Two float32 distances, each within a relative 1e-4, and the rounding of their weights.
DOUBT = 1 + 3e-4
# A tile holds three float32 matrices and a mask, and at worst two int64 for each pair in doubt.
PAIR_BYTES, LARGEST_TILE = 32, 2**26


def cheapest_merges(backend: Backend, search: MergeSearch, rows: np.ndarray) -> None:
    """Fill in the partners and costs of the clusters numbered `rows`, which come as -1 and infinity."""
    (m, d), xp = search.centres.shape, backend.xp
    if d <= host.TREE_WIDTH or len(rows) < host.MIN_QUERIES:
        host.cheapest_merges(backend, search, rows)
        return
    # A power of two brings the distances into float32's range without changing their order.
    centres = backend.asarray(search.centres)
    scaled = centres * 2.0 ** min(32 - int(np.frexp(max(float(centres.max()), -float(centres.min())))[1]), 1000)
    del centres
    index = backend.pairs.index(backend.points(scaled), Metric())
    inverses = backend.asarray(1 / search.sizes, np.float32)
    block = max(1, min(LARGEST_TILE, backend.memory_budget() // (2 * PAIR_BYTES)) // m)
    for start in range(0, len(rows), block):
        chosen = backend.asarray(rows[start : start + block])
        roots = index.distances(chosen, dtype=np.float32)
        roots /= xp.sqrt(inverses[chosen][:, None] + inverses)
        roots[xp.arange(len(chosen)), chosen] = np.inf
        # The absolute term covers distances that float32 flushes to zero.
        queries, columns = xp.nonzero(roots <= roots.min(axis=1, keepdims=True) * DOUBT + 1e-15)
        _confirm(search, rows[start + to_host(queries)], np.ascontiguousarray(to_host(columns)))


@kernel(allocates=False)
def _confirm(search: MergeSearch, rows: np.ndarray, columns: np.ndarray) -> None:
    for pair in range(len(rows)):
        offer(search, rows[pair], columns[pair])
