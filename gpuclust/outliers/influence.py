"""Leverage and Cook's distance, from a few passes over the rows and matrices of d x d.

With A the design matrix, the passes find W such that Q = A W has orthonormal columns. A row's leverage is the
squared length of its row of Q, and the fitted values are Q Q^T y.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from gpuclust.algorithms.base import like_input
from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array
from gpuclust.centroids.steps import column_means, squared_lengths
from gpuclust.config import require_memory
from gpuclust.data.binding import open_executor
from gpuclust.data.dataset import Dataset
from gpuclust.data.executor import Chunk, Executor
from gpuclust.data.inputs import as_dataset
from gpuclust.errors import RowError

ROW_RANGE_VALUES, ROW_RANGE_ROWS, MIN_ROW_RANGE_ROWS, FEW_FEATURES = 2**19, 2**15, 256, 12
# A Gram matrix squares the condition number. Past this, it is formed again from the columns that it has whitened.
MAX_CONDITION = 1e5
# The first whitening stretches no direction more than 1e7 times, so this drops singular values below about 1e-12.
MIN_EIGENVALUE, MIN_WHITENED_EIGENVALUE = 1e-14, 1e-10


class _Design(NamedTuple):
    """Rows of X become [x - origin, 1] @ whitening, without the 1 if there is no origin."""

    origin: Array | None
    whitening: Array | None = None

    def row_ranges(self, chunk: Chunk) -> Iterator[tuple[slice, Array]]:
        backend, xp, (n, d) = chunk.backend, chunk.backend.xp, chunk.points.shape
        size = max(MIN_ROW_RANGE_ROWS, backend.block_values(min(ROW_RANGE_VALUES, ROW_RANGE_ROWS * d)) // d)
        for start in range(0, n, size):
            rows = chunk.points.take(xp.arange(start, min(start + size, n)))
            if self.origin is not None:
                # NumPy's inner loops follow the layout, and are slow along a few columns.
                extended = xp.empty((len(rows), d + 1), order="F" if d < FEW_FEATURES else "C")
                xp.subtract(rows.T, self.origin.T, out=extended.T[:d])
                extended[:, d], rows = 1, extended
            if self.whitening is not None:
                rows = (self.whitening.T @ rows.T).T if d < FEW_FEATURES else backend.matmul(rows, self.whitening)
            yield slice(start, start + size), rows


def leverage(X: Any, *, intercept: bool = True, device: str = "auto") -> Array:
    """The diagonal of the hat matrix: how far each row lies from the others, as the columns' covariance sees it.

    The values are between 0 and 1, and add up to the rank. A constant column is added unless `intercept=False`.
    Columns that depend on others change nothing. X streams.

    Examples
    --------
    >>> from gpuclust.outliers import leverage
    >>> leverage([[0], [0], [0], [0], [1]]).round(6).tolist()
    [0.25, 0.25, 0.25, 0.25, 1.0]
    """
    backend = get_backend(device)
    with backend.active():
        executor = open_executor(_checked(X), backend)
        (leverages,) = executor.map(partial(_leverages, _orthonormal(executor, intercept), None))
    return like_input(leverages, X)


def cooks_distance(X: Any, y: Any, *, intercept: bool = True, device: str = "auto") -> Array:
    """How much the least-squares fit of y, of shape (n,), on X would move without each row.

    It is e^2 h / (p s^2 (1 - h)^2), with e the row's residual, h its `leverage`, p the rank and s^2 the residual
    variance. A row that alone decides a coefficient has infinity; if the fit is perfect, the others have 0.
    """
    backend, dataset = get_backend(device), _checked(X)
    target = _checked_target(y, len(dataset))
    # Scaling y changes nothing, and keeps its squares finite. Centring it keeps the digits of the residuals.
    target = np.ldexp(target, -np.frexp(np.abs(target).max())[1])
    target -= target.mean() if intercept else 0
    with backend.active():
        executor = open_executor(dataset, backend)
        design = _orthonormal(executor, intercept)
        n, rank = len(dataset), design.whitening.shape[1]  # type: ignore[union-attr]
        if not 0 < rank < n:
            raise ValueError(f"Cook's distance needs more rows than independent columns, but has {n} and {rank}.")
        (coefficients,) = executor.fold(partial(_add_projections, design, target), (backend.xp.zeros(rank),))
        leverages, fitted = executor.map(partial(_leverages, design, coefficients))
    squares, decides = np.square(np.subtract(target, fitted, out=fitted), out=fitted), leverages > 1 - 1e-10
    variance = squares.sum() / (n - rank) if squares.sum() > 1e-26 * np.einsum("i,i", target, target) else np.inf
    leverages[decides] = 0
    squares *= leverages / (rank * variance * np.square(1 - leverages))
    squares[decides] = np.inf
    return like_input(squares, X)


def _checked(X: Any) -> Dataset:
    dataset = as_dataset(X)
    require_memory(48 * dataset.shape[1] ** 2, f"The covariance of {dataset.shape[1]:,} columns", "use fewer columns")
    return dataset


def _checked_target(y: Any, n: int) -> np.ndarray:
    target = to_host(y).astype(np.float64)
    if target.shape not in ((n,), (n, 1)):
        raise ValueError(f"y has shape {target.shape}, expected ({n},): one number for each row.")
    if not np.isfinite(target).all():
        raise RowError(int(np.isfinite(target).argmin()), "is NaN or infinite", "y")
    return target.ravel()


def _orthonormal(executor: Executor, intercept: bool) -> _Design:
    backend, (n, d) = executor.backend, executor.shape
    mean = column_means(executor) if intercept else np.zeros((1, d))
    origin, width = backend.asarray(mean) if intercept else None, d + bool(intercept)

    def gram(whitening: np.ndarray | None) -> np.ndarray:
        design = _Design(origin, None if whitening is None else backend.asarray(whitening))
        return to_host(executor.fold(partial(_add_gram, design), (backend.xp.zeros((width, width)),))[0])

    products = gram(None)
    # Columns get unit length, but one whose spread is only the rounding of its values must not be stretched so.
    lengths = np.sqrt(products.diagonal())
    lengths[:d] = np.maximum(lengths[:d], 1e-3 * np.sqrt(n) * np.abs(mean[0]))
    lengths[lengths == 0] = 1
    scaled = products / lengths / lengths[:, None]
    # Where it is accurate, Cholesky's factor whitens as well as eigenvectors do, in a fifth of the time.
    factor, failed = lapack.dpotrf(scaled)
    if not failed and lapack.dpocon(factor, np.abs(scaled).sum(axis=0).max())[0] * MAX_CONDITION > 1:
        return _Design(origin, backend.asarray(lapack.dtrtri(factor)[0] / lengths[:, None]))
    values, vectors = np.linalg.eigh(scaled)
    whitening = vectors / np.sqrt(np.maximum(values, MIN_EIGENVALUE)) / lengths[:, None]
    if not values[0] * MAX_CONDITION > values[-1]:
        values, vectors = np.linalg.eigh(gram(whitening))
        kept = values > MIN_WHITENED_EIGENVALUE
        whitening = whitening @ (vectors[:, kept] / np.sqrt(values[kept]))
    return _Design(origin, backend.asarray(whitening))


def _add_gram(design: _Design, chunk: Chunk, total: tuple[Array]) -> None:
    for _, rows in design.row_ranges(chunk):
        total[0][...] += rows.T @ rows


def _add_projections(design: _Design, target: np.ndarray, chunk: Chunk, total: tuple[Array]) -> None:
    own = chunk.backend.asarray(target[chunk.start : chunk.start + chunk.points.shape[0]])
    for part, rows in design.row_ranges(chunk):
        total[0][...] += own[part] @ rows


def _leverages(design: _Design, coefficients: Array | None, chunk: Chunk) -> tuple[Array, ...]:
    """The leverages and, given the coefficients of the orthonormal columns, the fitted values."""
    xp, n = chunk.backend.xp, chunk.points.shape[0]
    leverages, fitted = xp.empty(n), xp.empty(n)
    for part, rows in design.row_ranges(chunk):
        leverages[part] = xp.minimum(squared_lengths(xp, rows), 1)
        if coefficients is not None:
            fitted[part] = rows @ coefficients
    return (leverages,) if coefficients is None else (leverages, fitted)
