"""Arrays laid out for vector loads."""

import math
from typing import Any

import numpy as np

from gpuclust.host.simd import CACHE_LINE


def aligned_zeros(dtype: Any, *shape: int) -> np.ndarray:
    """Zeros that start a cache line. A vector that straddles two lines loads at half the speed."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    skipped = -memory.ctypes.data % CACHE_LINE
    return memory[skipped : skipped + size].view(dtype).reshape(shape)
