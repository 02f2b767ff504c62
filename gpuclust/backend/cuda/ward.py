"""`WardPrimitives` on a GPU, which filters all pairs in float32. The host refines the few that are left."""

import numpy as np

from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.cuda.tuning import ward_route
from gpuclust.backend.metric import Metric
from gpuclust.backend.protocol import Backend
from gpuclust.backend.routes import take_route
from gpuclust.backend.ward_cost import offer
from gpuclust.backend.ward_protocol import MergeSearch
from gpuclust.host.jit import kernel

# Covers two float32 distances, each within a relative 1e-4, and the rounding of their weights.
SLACK = 1 + 3e-4
# A tile holds three float32 matrices and a mask, and at worst two int64 for each candidate.
PAIR_BYTES, MAX_TILE_PAIRS = 32, 2**26


def cheapest_merges(backend: Backend, search: MergeSearch, rows: np.ndarray) -> None:
    (m, d), xp, host = search.centres.shape, backend.xp, get_backend("cpu")
    if take_route("cuda ward", ward_route(len(rows), d), ("host", "device")) == "host":
        host.ward.cheapest_merges(host, search, rows)
        return
    # A power of two brings the distances into float32's range without changing their order.
    centres = backend.asarray(search.centres)
    scaled = centres * 2.0 ** min(32 - int(np.frexp(max(float(centres.max()), -float(centres.min())))[1]), 1000)
    del centres
    index = backend.pairs.index(backend.points(scaled), Metric())
    inverses = backend.asarray(1 / search.sizes, np.float32)
    block = max(1, min(MAX_TILE_PAIRS, backend.memory_budget() // (2 * PAIR_BYTES)) // m)
    for start in range(0, len(rows), block):
        chosen = backend.asarray(rows[start : start + block])
        roots = index.distances(chosen, dtype=np.float32)
        roots /= xp.sqrt(inverses[chosen][:, None] + inverses)
        roots[xp.arange(len(chosen)), chosen] = np.inf
        # The absolute term covers distances that float32 flushes to zero.
        queries, columns = xp.nonzero(roots <= roots.min(axis=1, keepdims=True) * SLACK + 1e-15)
        _refine(search, rows[start + to_host(queries)], np.ascontiguousarray(to_host(columns)))


@kernel(allocates=False)
def _refine(search: MergeSearch, rows: np.ndarray, columns: np.ndarray) -> None:
    for pair in range(len(rows)):
        offer(search, rows[pair], columns[pair])
