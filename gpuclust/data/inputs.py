"""Turning whatever a user passes as X or as weights into a Dataset or an array."""

import sys
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from gpuclust.backend import adopt
from gpuclust.backend.arrays import named_dtype, on_gpu, to_host
from gpuclust.data.dask_dataset import DaskArrayDataset
from gpuclust.data.dataset import ArrayDataset, Dataset
from gpuclust.data.sparse_dataset import SparseDataset
from gpuclust.data.vector_columns import is_instance, unpack_vectors


def as_dataset(X: Any) -> Dataset:
    """Check X's shape and dtype, without copying an array. Its values are checked when they are first read."""
    if isinstance(X, Dataset):
        dataset = X
    elif is_instance(X, "dask.array", "Array"):
        dataset = DaskArrayDataset(X)
    elif scipy.sparse.issparse(X):
        dataset = SparseDataset(X)
    elif is_instance(X, "cupyx.scipy.sparse", "spmatrix"):
        dataset = SparseDataset(X.get())
    else:
        dataset = ArrayDataset(_as_matrix(unpack_vectors(X)))
    if not dataset.shape[0]:
        raise ValueError(f"The input has no rows: found 0 sample(s) (shape={dataset.shape}).")
    return dataset


def _as_matrix(X: Any) -> Any:
    if on_gpu(X):
        X = adopt(X)
        if X.ndim != 2 or not X.shape[1] or X.dtype.kind == "c":
            raise ValueError(f"Expected a real 2D array with columns, got {X.dtype} of shape {X.shape}.")
        return X
    if is_instance(X, "torch", "Tensor"):
        X, torch = X.detach().cpu(), sys.modules["torch"]
        X = X.view(torch.int16).numpy().view(named_dtype("bfloat16")) if X.dtype == torch.bfloat16 else X.numpy()
    if np.ma.is_masked(X):
        raise ValueError("The input has masked values; fill them or drop their rows.")
    is_numeric = isinstance(X, np.ndarray) and (X.dtype.kind in "fiu" or X.dtype.name == "bfloat16")
    if is_numeric and X.ndim == 2 and X.shape[1]:
        return np.asarray(X)
    X = check_array(X, dtype="numeric", ensure_all_finite=False, ensure_min_samples=0, input_name="X")
    if X.dtype.kind in "mM":
        raise ValueError(f"Expected numbers, got {X.dtype}; convert times to numbers in the unit that you mean.")
    return X.view(np.uint8) if X.dtype == bool else X if X.dtype.kind in "fiu" else X.astype(np.float64)


def as_weights(sample_weight: Any, n: int) -> np.ndarray | None:
    """n finite float64 weights on the host that are not negative and not all zero, or None if all are 1."""
    if sample_weight is None:
        return None
    weights = np.array(to_host(sample_weight), np.float64)
    weights = np.full(n, weights) if weights.ndim == 0 else weights
    if weights.shape != (n,):
        raise ValueError(f"sample_weight has shape {weights.shape}, expected ({n},): one weight for each row.")
    if len(bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise ValueError(f"sample_weight must be finite and not negative, but row {bad[0]} has {weights[bad[0]]}.")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row; at least one weight must be non-zero.")
    return None if (weights == 1).all() else weights
