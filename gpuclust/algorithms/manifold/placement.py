"""Placing new rows on a finished map."""

import numpy as np

from gpuclust.algorithms.density.fitted_rows import FittedRows
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array
from gpuclust.data.dataset import Dataset
from gpuclust.data.executor import Chunk
from gpuclust.host.threads import map_blocks
from gpuclust.neighbors.fuzzy_graph import directed_weights
from gpuclust.neighbors.index import check_chunk

STARTS, STEPS, BLOCK_VALUES = 8, 5, 2**17


def same_rows(dataset: Dataset, rows: np.ndarray) -> bool:
    if dataset.shape != rows.shape:
        return False
    first = 0
    for block in dataset.blocks(4096):
        if not np.array_equal(to_host(block), rows[first : first + len(block)]):
            return False
        first += len(block)
    return True


def search_chunk(fitted: FittedRows, k: int, chunk: Chunk) -> tuple[Array, Array]:
    """The indices and distances of the k fitted rows that are nearest to each row of the chunk."""
    check_chunk(chunk, fitted.metric)
    reduced, indices = fitted.index(chunk.backend).neighbors(k, chunk.points)
    return indices, fitted.metric.distance(reduced)


def place(embedding: np.ndarray, indices: np.ndarray, distances: np.ndarray, unit: float, local: float) -> np.ndarray:
    """A position for each row of (m, k) fitted neighbours, which depends on no other new row.

    The neighbours may lie in several parts of the map, with their mean in the void between. So a row starts at the
    one that has most weight around it, and climbs by mean shift, under a kernel as wide as the map's `unit`.
    A copy of a fitted row takes that row's place.
    """
    m, k = indices.shape
    # As in umap-learn: a new row need not be fully connected to any fitted one.
    weights = directed_weights(distances, np.log2(max(k, 2)), max(local - 1, 0))

    def task(start: int, stop: int) -> np.ndarray:
        near = embedding[indices[start:stop]].transpose(2, 0, 1).copy()  # (axes, rows, k)

        def pulls(positions: np.ndarray) -> np.ndarray:
            squared = np.square((near - positions[:, :, None]) / unit).sum(axis=0)
            return weights[start:stop] / np.square(1 + squared)

        densities = [pulls(near[:, :, j]).sum(axis=1) for j in range(min(k, STARTS))]
        positions = near[:, np.arange(stop - start), np.argmax(densities, axis=0)]
        for _ in range(STEPS):
            pull = pulls(positions)
            positions = (near * pull).sum(axis=2) / pull.sum(axis=1)
        return np.where(distances[start:stop, 0] == 0, near[:, :, 0], positions).T

    return np.concatenate(map_blocks(task, m, max(1, BLOCK_VALUES // (k * embedding.shape[1]))))
