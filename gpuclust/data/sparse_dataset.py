"""A SciPy sparse matrix as a Dataset."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from gpuclust.config import require_memory
from gpuclust.data.dataset import Dataset, digest

MAX_COLUMNS = 2**31 - 1


class SparseDataset(Dataset):
    """Methods that work on CSR take `sparse()`. For the others, `blocks` and `read` give dense rows."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = as_csr(matrix)
        self.shape, self.dtype = self.matrix.shape, self.matrix.dtype

    def sparse(self) -> Any:
        return self.matrix

    def blocks(self, max_rows: int, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        start, stop, _ = slice(start, stop).indices(len(self))
        return (densify(self.matrix[first : min(first + max_rows, stop)]) for first in range(start, stop, max_rows))

    def read(self) -> np.ndarray:
        return densify(self.matrix)

    def fingerprint(self) -> str:
        return digest([self.matrix.indptr, self.matrix.indices, self.matrix.data], self.shape, self.dtype)


def as_csr(X: Any) -> Any:
    """X as a checked CSR matrix whose rows list each column once, in order. X is not changed, but may be shared."""
    if X.ndim != 2 or not X.shape[1] or X.dtype.kind not in "fiub":
        raise ValueError(f"Expected a real 2D sparse matrix with columns, got {X.dtype} of shape {X.shape}.")
    if X.shape[1] > MAX_COLUMNS:
        raise ValueError(f"A sparse matrix may have {MAX_COLUMNS:,} columns at most, not {X.shape[1]:,}.")
    if X.format in ("csr", "csc", "bsr"):
        # Neither SciPy's conversions nor our kernels check an index. The check may trim arrays, so it gets a twin.
        X = type(X)((X.data, X.indices, X.indptr), shape=X.shape)
        X.check_format()
    matrix = X.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    dtype = np.uint8 if matrix.dtype == bool else np.float64 if matrix.dtype.itemsize > 8 else matrix.dtype
    return matrix.astype(dtype, copy=False)


def densify(matrix: Any) -> Any:
    """A sparse matrix as an array, if the budget allows. Any other matrix is returned as it is."""
    if not scipy.sparse.issparse(matrix):
        return matrix
    n, d = matrix.shape
    require_memory(
        n * d * matrix.dtype.itemsize,
        f"This method takes dense rows, and a dense copy of {n:,} x {d:,} sparse values",
        "reduce the columns first, as with TruncatedSVD, or use a method that keeps rows sparse, such as k-means",
    )
    return np.asarray(matrix.toarray(order="C"))
