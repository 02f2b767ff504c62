"""Silhouettes (Rousseeuw, 1987): (b - a) / max(a, b), from a row's mean distance to the rest of its own cluster, a,
and to the nearest other cluster, b.
"""

import math
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from gpuclust.backend import get_backend
from gpuclust.backend.arrays import result_dtype, to_host
from gpuclust.backend.metric import Metric, parse_metric
from gpuclust.backend.pairs_protocol import PairIndex, Progress, quiet
from gpuclust.backend.protocol import Array, Backend
from gpuclust.backend.sparse_points import SparsePoints, points_of
from gpuclust.data.binding import open_executor
from gpuclust.data.dataset import Dataset
from gpuclust.data.executor import Chunk, Executor
from gpuclust.data.inputs import as_dataset
from gpuclust.data.sampling import take_rows
from gpuclust.errors import RowError
from gpuclust.metrics.blocks import Block, sorted_blocks, tile_pairs, tile_sums
from gpuclust.metrics.partition import NOISE, ROW_RANGE_VALUES, Partition, as_labels, centroids, cluster_means
from gpuclust.neighbors.index import capabilities, index_of, open_index
from gpuclust.neighbors.listed_index import rounding_margin
from gpuclust.progress import progress_bar

NAME = "The silhouette"
# Under these, the mean distance to a cluster is the distance to its centroid plus its variance.
CLOSED_FORMS = ("sqeuclidean", "cosine")
# The most sums that one pass of an estimate keeps: its rows times the clusters.
MAX_SUMS = 2**23


class Estimate(NamedTuple):
    score: float
    standard_error: float


def silhouette_samples(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    noise: str = "cluster",
    device: str = "auto",
    verbose: bool | int = 0,
    **options: Any,
) -> np.ndarray:
    """The exact silhouette of each row, in linear memory. A row that is alone in its cluster has 0.

    Parameters
    ----------
    X : array or Dataset of shape (n, d), or (n, n) if `metric` is "precomputed"
    labels : array of shape (n,)
    metric : str or callable, default="euclidean"
        Any metric of `pairwise_distances`, with its `options`, such as `p`. "cosine" and "sqeuclidean" take time
        in proportion to n times the clusters, and stream; the others measure each pair of rows once.
    noise : {"cluster", "exclude"}, default="cluster"
        The label -1 is one more cluster, as in scikit-learn, or its rows are left out and get NaN.
    device : str, default="auto"
    verbose : bool or int, default=0
        Show a progress bar.

    Examples
    --------
    >>> from gpuclust.metrics import silhouette_samples
    >>> silhouette_samples([[0], [1], [4]], [0, 0, 1]).round(2).tolist()
    [0.75, 0.67, 0.0]
    """
    parsed, backend, dataset = parse_metric(metric, None, options), get_backend(device), _read(X, metric)
    partition = Partition.of(labels, len(dataset), noise, NAME)
    with backend.active(), progress_bar("Silhouette", 1, verbose) as progress:
        return _of_all_rows(dataset, backend, parsed, partition, progress).astype(result_dtype(dataset.dtype))


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    **options: Any,
) -> float:
    """The mean of `silhouette_samples`, which takes the `options`. It is between -1 and 1; higher is better.

    With `sample_size`, it is the score of that many random rows among themselves, as in scikit-learn.
    `silhouette_estimate` measures its rows against all others instead, which is unbiased and has a standard error.
    """
    if sample_size is not None:
        _check_sample_size(sample_size)
        dataset, labels = _read(X, metric), as_labels(labels, "labels")
        Partition.of(labels, len(dataset), options.get("noise", "cluster"), NAME)
        rows = np.sort(check_random_state(random_state).permutation(len(dataset))[:sample_size])
        X, labels = take_rows(dataset, rows, keep_sparse=True), labels[rows]
        try:
            return silhouette_score(X[:, rows] if metric == "precomputed" else X, labels, metric=metric, **options)
        except RowError as error:
            raise dataset.locate(RowError(int(rows[error.row]), error.cause)) from None
    return float(np.nanmean(silhouette_samples(X, labels, metric=metric, **options), dtype=np.float64))


def silhouette_estimate(
    X: Any,
    labels: Any,
    sample_size: int = 2000,
    *,
    metric: Any = "euclidean",
    random_state: Any = None,
    noise: str = "cluster",
    device: str = "auto",
    verbose: bool | int = 0,
    **options: Any,
) -> Estimate:
    """The mean exact silhouette of `sample_size` random rows, and its standard error as an estimate of all rows'.

    X streams. Where the exact score costs no more, it is returned with an error of 0. The other parameters are
    those of `silhouette_samples`.
    """
    _check_sample_size(sample_size)
    parsed, backend, dataset = parse_metric(metric, None, options), get_backend(device), _read(X, metric)
    partition = Partition.of(labels, len(dataset), noise, NAME)
    eligible = np.flatnonzero(partition.codes != NOISE)
    with backend.active(), progress_bar("Silhouette", 1, verbose) as progress:
        if parsed.name in (*CLOSED_FORMS, "precomputed") or len(eligible) <= 2 * sample_size:
            return Estimate(float(np.nanmean(_of_all_rows(dataset, backend, parsed, partition, progress))), 0.0)
        random = np.random.default_rng(check_random_state(random_state).randint(2**31, size=4))
        rows = np.sort(random.choice(eligible, sample_size, replace=False))
        executor = open_executor(dataset, backend, keep_sparse=parsed.takes_sparse)
        passes = math.ceil(sample_size * len(partition.sizes) / MAX_SUMS)
        parts = np.array_split(rows, min(passes, sample_size))
        values = np.concatenate(
            [_of_some_rows(executor, parsed, partition, part, progress, len(parts)) for part in parts]
        )
    unsampled = 1 - sample_size / len(eligible)
    return Estimate(float(values.mean()), float(values.std(ddof=1) * math.sqrt(unsampled / sample_size)))


def from_centroids(executor: Executor, partition: Partition) -> np.ndarray:
    """Each row's silhouette under the squared distance between the executor's rows, which for unit rows is cosine's."""
    means, squared = centroids(executor, partition)
    # The mean of identical rows differs from them by rounding; squared distances below this count as 0.
    rounding = 1e-26 * float(executor.backend.xp.square(means).sum(axis=1).max())
    step = partial(_mean_squares, partition, means, executor.backend.asarray(cluster_means(partition, squared)))
    own, other = (np.where(column > rounding, column, 0) for column in executor.map(step))
    return _silhouettes(own * partition.sizes[partition.codes], other, partition.codes, partition.sizes)


def from_pairs(
    index: PairIndex, backend: Backend, partition: Partition, dtype: np.dtype[Any], progress: Progress = quiet
) -> np.ndarray:
    """Each row's silhouette from tiles of distances, with the rows sorted by cluster.

    A tile serves its rows and, by symmetry, its columns. Either way, each row meets the blocks in order, so it
    needs to remember only its sum to the one cluster that the last block left unfinished.
    """
    xp, blocks = backend.xp, sorted_blocks(backend, partition.codes, pairs=tile_pairs(index, len(partition.sizes)))
    sizes, n = backend.asarray(partition.sizes), blocks[-1].span.stop
    unfinished, own, other, ends = xp.zeros(n), xp.zeros(n), xp.full(n, np.inf), np.cumsum(partition.sizes)

    def absorb(rows: Block, columns: Block, sums: Array) -> None:
        sums[:, 0] += unfinished[rows.span]
        is_open = int(ends[columns.last] > columns.span.stop)
        unfinished[rows.span] = sums[:, -1] * is_open
        if finished := sums.shape[1] - is_open:
            clusters, sums = columns.clusters[:finished], sums[:, :finished]
            is_own = rows.codes[:, None] == clusters
            own[rows.span] += xp.where(is_own, sums, 0).sum(axis=1)
            other[rows.span] = xp.minimum(
                other[rows.span], xp.where(is_own, np.inf, sums / sizes[clusters]).min(axis=1)
            )

    symmetric = index.points is not None
    fraction = 2 / (len(blocks) * (len(blocks) + (1 if symmetric else len(blocks))))
    for number, rows in enumerate(blocks):
        for columns in blocks[number if symmetric else 0 :]:
            of_rows, of_columns = tile_sums(index, backend, rows, columns, dtype)
            absorb(rows, columns, of_rows)
            if symmetric and rows is not columns:
                absorb(columns, rows, of_columns)
            progress(fraction)
    order, values = np.concatenate([to_host(block.rows) for block in blocks]), np.full(len(partition.codes), np.nan)
    values[order] = _silhouettes(to_host(own), to_host(other), partition.codes[order], partition.sizes)
    return values


def _read(X: Any, metric: Any) -> Dataset:
    """As in scikit-learn, a precomputed distance that a sparse matrix leaves out is 0. A kNN graph is refused."""
    dataset = as_dataset(X)
    if metric != "precomputed" or dataset.sparse() is None:
        return dataset
    matrix = dataset.read()
    for row, distances in enumerate(matrix):
        # Only a copy is at distance 0, and it has the same distances as the row.
        if not np.allclose(distances, matrix[min(distances.argmin(), len(matrix) - 1)], 1e-3, 1e-3 * distances.max()):
            raise RowError(row, "lacks distances, but the silhouette needs every pair's, which a sparse graph has not")
    return as_dataset(matrix)


def _check_sample_size(sample_size: int) -> None:
    if not isinstance(sample_size, Integral) or sample_size < 2:
        raise ValueError(f"sample_size must be a whole number of at least 2, not {sample_size!r}.")


def _of_all_rows(
    dataset: Dataset, backend: Backend, metric: Metric, partition: Partition, progress: Progress
) -> np.ndarray:
    if metric.name in CLOSED_FORMS:
        return from_centroids(open_executor(dataset, backend, unit_rows=metric.unit_rows, keep_sparse=True), partition)
    index = open_index(dataset, backend, metric, "The exact silhouette, unlike silhouette_estimate,")
    if (matrix := capabilities(index).stored) is not None:
        _check_matrix(matrix)
    return from_pairs(index, backend, partition, result_dtype(dataset.dtype), progress)


def _of_some_rows(
    executor: Executor, metric: Metric, partition: Partition, rows: np.ndarray, progress: Progress, passes: int
) -> np.ndarray:
    codes, each = partition.codes[rows], np.arange(len(rows))
    sample = executor.subset(rows).values
    step = partial(_add_distances, sample, metric, partition, result_dtype(executor.dtype))
    sums = to_host(executor.fold(step, (executor.backend.xp.zeros((len(rows), len(partition.sizes))),))[0])
    own = sums[each, codes]
    sums[each, codes] = np.inf
    progress(1 / passes)
    return _silhouettes(own, (sums / partition.sizes).min(axis=1), codes, partition.sizes)


def _add_distances(
    sample: Array,
    metric: Metric,
    partition: Partition,
    dtype: np.dtype[Any],
    chunk: Chunk,
    total: tuple[Array],
) -> None:
    """Add the distances from the sampled rows to each cluster's rows in the chunk."""
    backend = chunk.backend
    try:
        index = index_of(chunk.points, backend, metric)
    except RowError as error:
        raise RowError(error.row + chunk.start, error.cause) from None
    queries, every = points_of(sample, backend), sorted_blocks(backend, np.zeros(sample.shape[0], np.int32))
    for columns in sorted_blocks(backend, partition.of_chunk(chunk)):
        for rows in every:
            total[0][rows.span, columns.clusters] += tile_sums(index, backend, rows, columns, dtype, queries).of_rows


def _mean_squares(partition: Partition, means: Array, variances: Array, chunk: Chunk) -> tuple[Array, Array]:
    """Each row's mean squared distance to its own cluster, itself included, and to the nearest other."""
    backend, xp, n = chunk.backend, chunk.backend.xp, chunk.points.shape[0]
    index = index_of(
        backend.points(means), backend, Metric("sqeuclidean"), sparse_queries=isinstance(chunk.points, SparsePoints)
    )
    codes, own, other = backend.asarray(np.maximum(partition.of_chunk(chunk), 0)), xp.empty(n), xp.empty(n)
    row_range = max(256, backend.block_values(2 * ROW_RANGE_VALUES) // len(means))
    for start in range(0, n, row_range):
        part, rows = slice(start, start + row_range), xp.arange(start, min(start + row_range, n))
        squares = index.distances(rows, queries=chunk.points)
        squares += variances
        own[part] = squares[rows - start, codes[part]]
        squares[rows - start, codes[part]] = np.inf
        other[part] = squares.min(axis=1)
    return own, other


def _check_matrix(distances: np.ndarray) -> None:
    if np.isinf(farthest := distances.max(axis=1)).any():
        raise RowError(int(farthest.argmax()), "has an infinite distance, which leaves its mean distance undefined")
    row = int(distances.diagonal().argmax())
    if distances[row, row] > max(1e-5 * farthest[row], rounding_margin(distances[row])):
        raise RowError(row, "is not at distance 0 from itself: precomputed distances need a zero diagonal")


def _silhouettes(own_sums: np.ndarray, other: np.ndarray, codes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    companions = sizes[codes] - 1
    own = own_sums / np.maximum(companions, 1)
    greater = np.maximum(own, other)
    values = np.divide(other - own, greater, out=np.zeros(len(codes)), where=(companions > 0) & (greater > 0))
    return np.where(codes == NOISE, np.nan, values)
