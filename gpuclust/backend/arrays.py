"""Small operations on arrays of either backend."""

from importlib import import_module
from typing import Any

import numpy as np

from gpuclust.backend.points_protocol import LARGEST_VALUE, Array
from gpuclust.errors import RowError

SAMPLE_VALUES = 1 << 15


def on_gpu(values: object) -> bool:
    # Asking a tensor that records gradients for the interface raises an error.
    return getattr(values, "is_cuda", False) is True or hasattr(values, "__cuda_array_interface__")


def adopt(values: Any) -> Array:
    """A CuPy view of an array or a PyTorch tensor that is on a GPU."""
    return import_module("gpuclust.backend.cuda.device").adopt(values)


def to_host(values: Array) -> np.ndarray:
    if hasattr(values, "detach") and hasattr(values, "cpu"):  # A PyTorch tensor, which needs no CuPy.
        values = values.detach().cpu()
        return np.asarray(values.float() if str(values.dtype) == "torch.bfloat16" else values)
    return import_module("gpuclust.backend.cuda.memory").download(values) if on_gpu(values) else np.asarray(values)


def named_dtype(name: str) -> np.dtype[Any]:
    """NumPy's dtype, or one of ml_dtypes', which takes longer to import than a small fit and so waits until now."""
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    return np.dtype(name)


def result_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype of centres and distances: float32 for rows that it holds exactly, else float64."""
    return np.dtype(np.float32 if dtype.itemsize <= 2 or dtype == np.float32 else np.float64)


def sound_fraction(d: int, dtype: Any) -> float:
    """The fraction of |a|^2 + |b|^2 above which |a|^2 + |b|^2 - 2 a.b, in `dtype`, is as accurate as we promise.

    The form errs by some g (|a|^2 + |b|^2), so this is g over the tolerance. In float64, g is the worst case,
    d roundings. In float32 that would spare few pairs, so g allows for 2 sqrt(d) + 16.
    """
    return (2 * d**0.5 + 16) * 2.0**-24 / 1e-4 if dtype == np.float32 else (d + 8) * 2.0**-53 / 1e-9


def exact_offset(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """What columns with these extremes can have subtracted without rounding: their middle, or else 0.

    A difference of two floats within a factor of 2 of each other is exact (Sterbenz's lemma).
    """
    middle = low + (high - low) / 2
    return np.where(((low > 0) & (high <= 2 * low)) | ((high < 0) & (low >= 2 * high)), middle, 0)


def unusable_row(values: Array, row: int) -> RowError:
    """The error for a row that a backend has refused."""
    found = to_host(values[row]).astype(np.float64)
    if np.isnan(found).any():
        return RowError(row, f"contains NaN in column {np.isnan(found).argmax()}")
    if np.isinf(found).any():
        return RowError(row, f"contains infinity in column {np.isinf(found).argmax()}")
    if np.abs(found).max() > LARGEST_VALUE / 2:
        return RowError(row, f"contains {np.abs(found).max():.3g}, which is too large to square in float64")
    return RowError(row, "is zero, so it has no direction for the cosine metric")


def choose_centre_and_scale(values: Array, unit_rows: bool = False, rows: int = 256) -> tuple[np.ndarray, float]:
    """An origin and a power of two such that (row - origin) * scale has a length near 1 for most rows.

    Filters round rows that are scaled so. The choice decides only how many pairs must be refined, never an exact
    answer, so up to `rows` of them will do. The farthest tenth is left out, so that no outlier sets the scale for all.
    """
    count = min(rows, max(SAMPLE_VALUES // values.shape[1], rows // 4, 1))
    sample = to_host(values[:: -(-len(values) // count)]).astype(np.float64)
    with np.errstate(all="ignore"):
        if unit_rows:
            sample /= np.linalg.norm(sample, axis=1, keepdims=True)
        sample[~(np.abs(sample) <= LARGEST_VALUE)] = 0
        order = np.argsort(np.square(sample - sample.mean(axis=0)).sum(axis=1))
        near = sample[order[: len(order) - len(order) // 10]]
        origin = near.mean(axis=0)
        spread = np.sqrt(np.square(near - origin).sum(axis=1).mean()) or np.abs(origin).max() or 1.0
    return origin, float(2.0 ** -np.clip(np.round(np.log2(spread)), -500, 500))
