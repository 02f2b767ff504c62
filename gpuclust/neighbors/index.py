"""An index of the user's rows under any metric."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from gpuclust.backend.arrays import on_gpu, to_host
from gpuclust.backend.metric import MINKOWSKI_FAMILY, Metric
from gpuclust.backend.pairs_protocol import PairIndex
from gpuclust.backend.protocol import Backend, Points
from gpuclust.backend.sparse_points import ENTRY_BYTES, SparsePoints
from gpuclust.config import memory_budget, require_memory
from gpuclust.data.binding import all_points
from gpuclust.data.dataset import Dataset
from gpuclust.data.executor import Chunk
from gpuclust.data.inputs import as_dataset
from gpuclust.errors import RowError
from gpuclust.neighbors.correlation import CorrelationIndex, check_variation
from gpuclust.neighbors.graph_index import GraphIndex, as_graph
from gpuclust.neighbors.listed_index import ListedIndex
from gpuclust.neighbors.matrix_index import CallableIndex, Matrix, PrecomputedIndex, check_distances
from gpuclust.neighbors.tiled_index import TiledIndex
from gpuclust.neighbors.tiles import check_bytes

# float32's nearest value to a right angle is a little above it.
MAX_LATITUDE, MAX_LONGITUDE = math.pi / 2 + 1e-6, 2 * math.pi + 1e-6


class Capabilities(NamedTuple):
    """What an index offers beyond `PairIndex`. One of precomputed distances has no `points`."""

    all_pairs: bool  # every pair has a distance, which is not so in a sparse graph
    geometric: bool  # distances come from a built-in metric, so they are symmetric, and equal for copies of a row
    stored: Any  # the precomputed matrix or sparse graph, on the host, or None


def capabilities(index: PairIndex) -> Capabilities:
    if isinstance(index, ListedIndex) and not isinstance(index, TiledIndex):
        return Capabilities(not scipy.sparse.issparse(index.stored), False, index.stored)
    return Capabilities(True, True, None)


def has_coordinates(index: PairIndex) -> bool:
    """Whether the index has dense `points`, and its reduced distance is a sum or maximum of their differences."""
    return index.metric.name in MINKOWSKI_FAMILY and not isinstance(index, TiledIndex)


def open_index(
    X: Any, backend: Backend, metric: Metric, job: str = "This method", sparse_queries: bool = False
) -> PairIndex:
    """Check X and index it. It is anything that `as_dataset` takes, or under "precomputed" a sparse graph."""
    dataset = as_dataset(X)
    if metric.name == "precomputed" and dataset.sparse() is not None:
        _require_square(dataset.shape)
        return GraphIndex(as_graph(dataset.sparse()), backend, metric)
    return index_of(_read(dataset, backend, metric, job, True), backend, metric, dataset, sparse_queries)


def index_of(
    points: Points, backend: Backend, metric: Metric, source: Dataset | None = None, sparse_queries: bool = False
) -> PairIndex:
    """The index of Points that were made with `metric.unit_rows`. `source` gives a refused row its file.

    An index of dense rows takes SparsePoints as queries only if it was made for `sparse_queries`.
    """
    check_rows(points, backend, metric, source)
    if metric.name == "precomputed":
        _require_square(points.shape)
        return PrecomputedIndex(points, backend, metric)
    if metric.counts or isinstance(points, SparsePoints) or (sparse_queries and metric.takes_sparse):
        return TiledIndex(points, backend, metric)
    if metric.name == "correlation":
        return CorrelationIndex(points, backend, metric)
    return CallableIndex(points, backend, metric) if metric.function else backend.pairs.index(points, metric)


def as_queries(X: Any, index: PairIndex, backend: Backend, job: str = "This method") -> Points:
    """Check X as queries for the index. Under "precomputed", they are distances to each of its rows."""
    dataset = as_dataset(X)
    sparse = index.metric.name == "precomputed" and dataset.sparse() is not None
    if sparse == capabilities(index).all_pairs:
        raise ValueError("Precomputed distances must be sparse for both the indexed rows and the queries, or neither.")
    source: Any = as_graph(dataset.sparse()) if sparse else dataset
    _require_n_features(source.shape[1], index)
    if sparse:
        return source
    queries = _read(source, backend, index.metric, job, isinstance(index, TiledIndex))
    check_rows(queries, backend, index.metric, source)
    return queries


def query_blocks(dataset: Dataset, index: PairIndex, backend: Backend, row_bytes: int) -> Iterator[tuple[int, Points]]:
    """The first row number and the checked queries of each block, sized for results of `row_bytes` a row."""
    _require_n_features(dataset.shape[1], index)
    start, room = 0, min(memory_budget(), backend.memory_budget()) // 4
    if isinstance(index, TiledIndex) and index.metric.takes_sparse and (matrix := dataset.sparse()) is not None:
        step = max(room // (row_bytes + ENTRY_BYTES * matrix.nnz // len(dataset) + 64), 1)
        blocks: Iterable[Any] = (matrix[first : first + step] for first in range(0, len(dataset), step))
    else:
        blocks = dataset.blocks(max(room // (row_bytes + 3 * dataset.row_bytes + 64), 1))
    for block in blocks:
        try:
            queries = as_queries(block, index, backend)
        except RowError as error:
            raise dataset.locate(RowError(start + error.row, error.cause)) from None
        yield start, queries
        start += block.shape[0]


def precomputed_queries(X: Any, size: int, backend: Backend) -> tuple[PairIndex, Points]:
    """For distances, dense or sparse, to `size` rows that are no longer at hand: an index to ask, and X as queries."""
    metric, shape = Metric("precomputed"), (size, size)
    index: PairIndex = PrecomputedIndex(Matrix(None, shape), backend, metric)
    if (X := as_dataset(X)).sparse() is not None:
        index = GraphIndex(scipy.sparse.csr_array(shape), backend, metric)
    return index, as_queries(X, index, backend)


def given_rows(index: PairIndex, rows: np.ndarray, backend: Backend) -> Any:
    """A copy on the host of these rows of what was indexed, in its own dtype, and sparse if it was."""
    values = capabilities(index).stored if index.points is None else index.points.values
    if scipy.sparse.issparse(values):
        return values[rows]
    needed = len(rows) * values.shape[1] * values.dtype.itemsize
    require_memory(needed, f"Keeping {len(rows):,} rows in the model", "raise the budget, or fit on a sample")
    if on_gpu(values):
        return to_host(values[backend.asarray(rows)])
    return values.take(rows, axis=0) if values.flags.c_contiguous else values[rows]


def check_rows(points: Points, backend: Backend, metric: Metric, source: Dataset | None = None) -> None:
    """Refuse rows that mean nothing under the metric, such as negative distances, or angles that are not radians."""
    try:
        if metric.name == "precomputed":
            check_distances(points.values)
        elif metric.name == "haversine":
            _check_radians(points, backend)
        elif metric.name == "correlation":
            check_variation(points.values)
        elif metric.packed:
            check_bytes(points.values, backend, metric)
    except RowError as error:
        raise (error if source is None else source.locate(error)) from None


def check_chunk(chunk: Chunk, metric: Metric) -> None:
    """`check_rows` in a step of an Executor."""
    try:
        check_rows(chunk.points, chunk.backend, metric)
    except RowError as error:
        raise RowError(chunk.start + error.row, error.cause) from None


def _read(dataset: Dataset, backend: Backend, metric: Metric, job: str, keep_sparse: bool) -> Any:
    if metric.name == "precomputed":
        return Matrix.read(dataset, job)
    return all_points(
        dataset, backend, unit_rows=metric.unit_rows, job=job, keep_sparse=keep_sparse and metric.takes_sparse
    )


def _require_n_features(n_features: int, index: PairIndex) -> None:
    expected = index.size if index.points is None else index.points.shape[1]
    if n_features != expected:
        raise ValueError(f"X has {n_features} columns, but the rows that it is compared with call for {expected}.")


def _require_square(shape: tuple[int, int]) -> None:
    if shape[0] != shape[1]:
        raise ValueError(f"A precomputed matrix must be square, but its shape is {shape}.")


def _check_radians(points: Points, backend: Backend) -> None:
    if points.shape[1] != 2:
        raise ValueError(f"The haversine metric needs 2 columns, latitude and longitude, not {points.shape[1]}.")
    angles = points.take()
    sizes = backend.xp.abs(angles)
    bad = (sizes[:, 0] > MAX_LATITUDE) | (sizes[:, 1] > MAX_LONGITUDE)
    if bool(bad.any()):
        row = int(bad.argmax())
        north, east = to_host(angles[row])
        raise RowError(
            row,
            f"is ({north:.6g}, {east:.6g}), not a latitude and a longitude in radians; convert degrees with np.radians",
        )
