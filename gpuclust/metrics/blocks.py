"""Rows sorted by cluster and cut into blocks, so that a tile of distances touches few clusters."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.group_sums import Groups, TileSums, sums_of_tile
from gpuclust.backend.pairs_protocol import PairIndex
from gpuclust.backend.protocol import Array, Backend, Points
from gpuclust.config import chosen_memory
from gpuclust.metrics.partition import NOISE
from gpuclust.neighbors.index import has_coordinates

TILE_PAIRS, MIN_SIDE, FEW_CLUSTERS = 2048**2, 64, 512
# A distance, and the sums and masks over it when every row is in a cluster of its own.
BYTES_PER_PAIR = 64


class Block(NamedTuple):
    span: slice  # its places in the sorted order
    rows: Array  # int64 row numbers
    codes: Array  # their clusters, ascending
    clusters: Array  # the distinct codes
    first: int  # the lowest code
    last: int  # the highest
    grouped: Groups


def sorted_blocks(
    backend: Backend, codes: np.ndarray, within: np.ndarray | None = None, pairs: int | None = None
) -> list[Block]:
    """Blocks of the rows that are not left out, by cluster and then by the key `within`."""
    order = np.argsort(codes, kind="stable") if within is None else np.lexsort((within, codes))
    order = order[np.count_nonzero(codes == NOISE) :]
    pairs = min(backend.block_values(pairs or TILE_PAIRS), (chosen_memory() or 2**40) // BYTES_PER_PAIR)
    side = max(MIN_SIDE, math.isqrt(pairs))
    blocks = []
    for start in range(0, len(order), side):
        rows = order[start : start + side]
        clusters, slots = np.unique(codes[rows], return_inverse=True)
        grouped = Groups(*map(backend.asarray, (rows, slots, np.arange(len(clusters)))))
        span, own, distinct = slice(start, start + len(rows)), backend.asarray(codes[rows]), backend.asarray(clusters)
        blocks.append(Block(span, grouped.rows, own, distinct, int(clusters[0]), int(clusters[-1]), grouped))
    return blocks


def tile_pairs(index: PairIndex, clusters: int) -> int:
    """The size of tiles for `tile_sums`. Where it stores only a few sums for each row, larger ones are packed less."""
    return 4 * TILE_PAIRS if _sums_directly(index) and clusters <= FEW_CLUSTERS else TILE_PAIRS


def _sums_directly(index: PairIndex) -> bool:
    return index.metric.name == "euclidean" and has_coordinates(index)


def tile_sums(
    index: PairIndex, backend: Backend, rows: Block, columns: Block, dtype: np.dtype[Any], queries: Points | None = None
) -> TileSums:
    """The sums by cluster of the distances between `rows`, of the queries if given, and the index's `columns`."""
    if _sums_directly(index):
        left = index.points if queries is None else queries
        return backend.group_sums.euclidean_sums(left, rows.grouped, index.points, columns.grouped, dtype)
    distances = index.distances(rows.rows, columns.rows, queries, dtype)
    return sums_of_tile(distances, rows.grouped, columns.grouped, backend.matmul)
