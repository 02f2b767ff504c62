"""Making arrays: laid out for vector loads, or filled on all threads."""

import ctypes
import math
from typing import Any

import numpy as np

from gpuclust.host.simd import CACHE_LINE
from gpuclust.host.threads import map_rows


def aligned_zeros(dtype: Any, *shape: int) -> np.ndarray:
    """Zeros that start a cache line. A vector that straddles two lines loads at half the speed."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    skipped = -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % CACHE_LINE
    return np.ndarray(shape, dtype, memory, skipped)


def scratch_row(n_features: int) -> np.ndarray:
    """Room for one row as float64."""
    return aligned_zeros(np.float64, n_features)


def copy_of(values: np.ndarray) -> np.ndarray:
    """Most of a large copy's time goes to the first touch of its pages, which threads can share."""
    out = np.empty(values.shape, values.dtype)
    map_rows(lambda start, stop: np.copyto(out[start:stop], values[start:stop]), len(values), values[:1].nbytes)
    return out
