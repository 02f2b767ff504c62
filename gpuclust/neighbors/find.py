"""Choosing among the neighbour searches: exact or approximate, and in memory or streamed."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import PairIndex
from gpuclust.backend.protocol import Array, Backend
from gpuclust.backend.routes import take_route
from gpuclust.config import config_context, memory_budget, require_memory
from gpuclust.data.binding import all_points, cluster_for, open_executor, resident_bytes, stays_sparse
from gpuclust.data.checkpoint import remembered, require_same
from gpuclust.data.dataset import ArrayDataset, Dataset
from gpuclust.data.executor import ResidentExecutor
from gpuclust.data.inputs import as_dataset
from gpuclust.data.seeds import generator
from gpuclust.host.sorted_keys import NO_ROW, list_length
from gpuclust.neighbors import ivf_plan
from gpuclust.neighbors.approximate import Request, approximate_search
from gpuclust.neighbors.correlation import COSINE, CentredRows
from gpuclust.neighbors.index import as_queries, open_index
from gpuclust.neighbors.ivf_stream import Source
from gpuclust.neighbors.knn_graph import KnnGraph
from gpuclust.progress import progress_bar

JOB = "The neighbour search"
PAIR_BYTES = 24  # of an exact search: a reduced distance, a distance and a row number
QUERY_BYTES = 256  # of an approximate search in memory, beside the codes and the lists: mostly the probes
STREAMED_ROW_BYTES = 40  # what a streamed search keeps of every row: its bucket, its place and its ceiling


def find_neighbors(
    X: Any,
    queries: Any,
    k: int,
    metric: Metric,
    recall: float,
    random_state: Any,
    backend: Backend,
    verbose: bool,
    compact: bool,
) -> KnnGraph:
    """The graph, on the device or the host, as int32 and float32 if `compact`, else as int64 and float64."""
    require_count(k, "k")
    if not isinstance(recall, Real) or isinstance(recall, bool) or not 0 < float(recall) <= 1:
        raise ValueError(f"recall must be above 0 and at most 1, not {recall!r}.")
    with backend.active(), progress_bar("Nearest neighbours", 1, verbose) as progress:
        is_sparse = False
        if metric.name != "precomputed":
            X, queries = as_dataset(X), None if queries is None else as_dataset(queries)
            is_sparse = metric.takes_sparse and any(rows and stays_sparse(rows, backend) for rows in (X, queries))
        options = float(recall), random_state, backend, compact, progress
        graph = None
        if recall < 1 and metric.squares and not is_sparse:
            graph = _approximate(X, queries, int(k), metric, *options)
        elif recall < 1 and metric.name == "correlation":
            graph = _approximate(CentredRows(X), queries and CentredRows(queries), int(k), COSINE, *options)
        if graph is not None:
            return replace(graph, metric=metric.name)
        return _exact(open_index(X, backend, metric, JOB, is_sparse), queries, int(k), backend, compact, progress)


def require_count(value: Any, name: str) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")


def _require_rows(k: int, others: int) -> None:
    if k > others:
        raise ValueError(f"k={k} is more than the {others} rows that can be a neighbour.")


def _dtypes(compact: bool, n: int) -> tuple[type, type]:
    return np.int32 if compact and n <= NO_ROW else np.int64, np.float32 if compact else np.float64


def _exact(
    index: PairIndex, queries: Any, k: int, backend: Backend, compact: bool, progress: Callable[[float], None]
) -> KnnGraph:
    metric = index.metric
    asked = None if queries is None else as_queries(queries, index, backend, JOB)
    count = index.size if asked is None else asked.shape[0]
    _require_rows(k, index.size - (asked is None))
    job, instead = f"Keeping {k} neighbours for each of {count:,} rows", "lower k, or ask for a recall below 1"
    require_memory(count * k * PAIR_BYTES, job, instead, backend.memory_budget())
    found = index.neighbors(k, asked, progress=progress)
    if bool((short := found.reduced[:, -1] == np.inf).any()):
        raise ValueError(f"Row {int(short.argmax())} has fewer than k={k} rows at a finite distance.")
    integer, real = _dtypes(compact, index.size)
    arrays = found.rows.astype(integer, copy=False), metric.distance(found.reduced).astype(real, copy=False)
    return KnnGraph(*arrays, index.size, metric.name, 1.0, queries is not None)


def _approximate(
    rows: Dataset,
    queries: Dataset | None,
    k: int,
    metric: Metric,
    recall: float,
    random_state: Any,
    backend: Backend,
    compact: bool,
    progress: Callable[[float], None],
) -> KnnGraph | None:
    """None if all fits in memory and the exact search is as cheap."""
    (n, d), count, datasets = rows.shape, len(queries or rows), [rows, queries] if queries else [rows]
    _require_rows(k, n - (queries is None))
    if queries and queries.shape[1] != d:
        raise ValueError(f"The queries have {queries.shape[1]} columns, but the rows to search have {d}.")
    if max(n, count) >= NO_ROW:
        raise ValueError(f"The approximate search takes fewer than {NO_ROW:,} rows; split the input.")
    dtypes = _dtypes(compact, n)
    result_bytes = count * k * sum(np.dtype(dtype).itemsize for dtype in dtypes)
    budget, on_device = remembered("search budgets", [memory_budget(), backend.memory_budget()])
    is_cheap = ivf_plan.prefers_exact(n, count, d, k)
    work = count * k * PAIR_BYTES if is_cheap else count * (8 * list_length(k + 1) + QUERY_BYTES) + result_bytes
    # The exact search of the sample lays the codes out a second time.
    needed = work + n * d + sum(resident_bytes(dataset, backend) for dataset in datasets)
    fits = needed <= on_device and cluster_for(rows) is None
    fits &= (
        sum(len(dataset) * dataset.row_bytes for dataset in datasets if not isinstance(dataset, ArrayDataset)) <= budget
    )
    preferred = "streamed" if not fits else "exact" if is_cheap else "ivf"
    route = take_route("neighbor search", preferred, ["ivf", "streamed"] if k < n - 1 else [])
    if route == "exact":
        return None
    budget = min(budget, on_device)
    if route == "streamed":
        require_memory(2 * STREAMED_ROW_BYTES * (n + count), f"{JOB} of {n:,} rows", "raise the budget", budget)
        options = {"k": k, "metric": metric.name, "recall": recall, "random_state": random_state}
        require_same("search", lambda: _settings(options, datasets))
    sources = [_source(dataset, backend, metric, budget if route == "streamed" else None) for dataset in datasets]
    request = Request(sources[0], sources[-1], k, recall, budget if route == "streamed" else None)
    on_disk = route == "streamed" and result_bytes > budget / 4
    make = _array_on_disk if on_disk else np.empty if route == "streamed" else backend.xp.empty
    indices, distances = (make((count, k), dtype) for dtype in dtypes)

    def store(numbers: Array, squared: Array, neighbors: Array) -> None:
        put = to_host if route == "streamed" else backend.asarray
        indices[put(numbers)], distances[put(numbers)] = put(neighbors), put(metric.distance(squared))

    reached = approximate_search(request, generator(random_state), store, progress)
    return None if reached is None else KnnGraph(indices, distances, n, metric.name, reached, queries is not None)


def _settings(options: dict[str, Any], datasets: list[Dataset]) -> dict[str, str]:
    plain = {name: repr(value) for name, value in options.items() if not isinstance(value, np.random.RandomState)}
    return plain | {"the input": " ".join(dataset.fingerprint() for dataset in datasets)}


def _source(dataset: Dataset, backend: Backend, metric: Metric, streamed_budget: int | None) -> Source:
    if streamed_budget is None:
        points = all_points(dataset, backend, unit_rows=metric.unit_rows, job=JOB)
        return Source(dataset, ResidentExecutor(backend, points, dataset.dtype, None), metric.unit_rows)
    # An array's codes are kept whole only if they leave most of the budget to the search.
    with config_context(memory=streamed_budget // 4 if isinstance(dataset, ArrayDataset) else None):
        executor = open_executor(dataset, backend, unit_rows=metric.unit_rows, one_pass=True)
    return Source(dataset, executor, metric.unit_rows)


def _array_on_disk(shape: tuple[int, int], dtype: type) -> np.ndarray:
    """An array that is mapped from a file with no name, which goes when the array does."""
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=shape)
