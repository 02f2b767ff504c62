"""Matrix products on the thread pool, with the same bits for any number of threads."""

import numpy as np

from gpuclust.host.threads import map_blocks

TASK_WORK = 1 << 24  # multiply-adds
MIN_TASK_ROWS = 256  # Fewer would keep BLAS from its peak.


def matmul(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    out = np.empty((len(left), right.shape[1]), np.result_type(left, right))
    block = max(MIN_TASK_ROWS, TASK_WORK // max(right.size, 1))
    map_blocks(lambda start, stop: np.matmul(left[start:stop], right, out=out[start:stop]), len(left), block)
    return out
