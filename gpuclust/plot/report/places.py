"""Where the map puts each row."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from gpuclust.algorithms.manifold.umap import UMAP
from gpuclust.algorithms.mixed_table import distinct
from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import Metric
from gpuclust.config import memory_budget
from gpuclust.neighbors.knn_graph import KnnGraph

# The most rows of a map: with an approximate search, with one that measures all pairs, and from a matrix of pairs.
MAX_ROWS, MAX_ROWS_ALL_PAIRS, MAX_ROWS_MATRIX = 200_000, 20_000, 6000
MIN_ROWS = 1000
WORK_BYTES = 2000  # for each row: its neighbours and their weights
COMMON_VALUES = 32
MAX_EQUAL_ASPECT = 5  # Two columns whose ranges differ by less than this are drawn to one scale.
BLOCK_VALUES = 2**22


class Axes(NamedTuple):
    titles: tuple[str, str] | None  # None where the coordinates have no meaning
    aspect: float | None  # the length of a unit of y over that of x; None to fill the frame


LAYOUT_AXES = Axes(None, 1.0)


def max_rows(rows: Any, metric: Metric, needs_layout: bool) -> int:
    """How many rows a page may hold, so that its map is quick to make and within the memory budget."""
    if not needs_layout or (rows.shape[1] <= 2 and rows.dtype != object):
        most = MAX_ROWS
    elif metric.name in ("precomputed", "callable"):
        return MAX_ROWS_MATRIX
    else:
        most = MAX_ROWS if metric.squares and rows.dtype != object else MAX_ROWS_ALL_PAIRS
    # The rows are held as they are, in floats for the search, and once more for its index.
    row_bytes = WORK_BYTES + 3 * rows.shape[1] * max(rows.dtype.itemsize, 4)
    return min(most, max(memory_budget() // row_bytes, MIN_ROWS))


def map_rows(
    values: np.ndarray, rows: np.ndarray, metric: Metric, names: Sequence[str], levels: np.ndarray, **options: Any
) -> tuple[np.ndarray, Axes]:
    """The (m, 2) places of the `values` of the rows numbered `rows`. `options` are those of UMAP."""
    if metric.name == "haversine":
        degrees = np.degrees(values.astype(np.float64))[:, ::-1]
        latitude = np.clip((degrees[:, 1].min() + degrees[:, 1].max()) / 2, -75, 75)
        return degrees, Axes(("longitude", "latitude"), float(1 / np.cos(np.radians(latitude))))
    if values.dtype == object:
        values = np.column_stack([_as_numbers(column) for column in values.T]).astype(np.float32)
    elif values.shape[1] <= 2 and metric.name != "precomputed":
        d = values.shape[1]
        titles = [*(names if len(names) == d and all(names) else (f"column {u}" for u in range(d))), "row"]
        places = np.column_stack([values.astype(np.float64), rows])[:, :2]
        shorter, longer = np.sort(np.ptp(places, axis=0))
        return places, Axes((titles[0], titles[1]), 1.0 if d == 2 and longer < MAX_EQUAL_ASPECT * shorter else None)
    return lay_out(values, metric, levels, **options).embedding_, LAYOUT_AXES


def lay_out(X: Any, metric: Metric, levels: np.ndarray, graph: Any = None, **options: Any) -> UMAP:
    """A UMAP that starts from the clusters. Its points stand further apart than usual, to be easier to point at."""
    chosen = metric.function or metric.name
    keywords = {"p": metric.p} if metric.name == "minkowski" else None
    model = UMAP(metric=chosen, metric_kwds=keywords, min_dist=0.3, prediction_data=False).set_params(**options)
    is_enough = isinstance(graph, KnnGraph) and graph.k >= model.n_neighbors - 1
    return model.fit(X, graph=graph if is_enough else None, levels=levels)


def distances_among(matrix: Any, rows: np.ndarray, is_similarity: bool) -> np.ndarray:
    """Those between the ascending `rows`, from a Dataset or sparse matrix of all pairs. Absent pairs are far apart."""
    if scipy.sparse.issparse(matrix):
        stored = matrix.tocsr()[rows][:, rows].tocoo()
        pairs = np.full(stored.shape, 0 if is_similarity else np.inf, np.float32)
        pairs[stored.row, stored.col] = stored.data
    else:
        parts, start = [], 0
        for block in matrix.blocks(max(1, BLOCK_VALUES // len(matrix))):
            inside = rows[(start <= rows) & (rows < start + len(block))] - start
            parts.append(to_host(block)[np.ix_(inside, rows)].astype(np.float32))
            start += len(block)
        pairs = np.concatenate(parts)
    if is_similarity:
        np.fill_diagonal(pairs, -np.inf)
        np.subtract(pairs.max(), pairs, out=pairs, where=np.isfinite(pairs))
    is_finite = np.isfinite(pairs)
    pairs[~is_finite] = 2 * pairs.max(where=is_finite, initial=0) or 1
    np.fill_diagonal(pairs, 0)
    return pairs


def coordinates(values: np.ndarray) -> list[float]:
    """With digits enough to tell rows apart, even if they lie far from the origin or from an outlier."""
    values = values.astype(np.float64)
    # Nine gaps in ten between neighbouring values are kept.
    gaps = np.diff(np.unique(values[:1000]))
    decimals = 1 - int(np.floor(np.log10(np.quantile(gaps, 0.1)))) if len(gaps) else 15
    return list(np.round(values, decimals).tolist() if abs(decimals) < 15 else values.tolist())


def _as_numbers(column: np.ndarray) -> np.ndarray:
    """A numeric column in standard deviations, or a column of 0 and 1 for each common value of a nominal one."""
    if any(isinstance(value, str) for value in column):
        codes = distinct(column.astype(str))[1]
        return codes[:, None] == np.argsort(-np.bincount(codes), kind="stable")[:COMMON_VALUES]
    numbers = np.nan_to_num(column.astype(np.float64))
    return numbers / (numbers.std() or 1)
