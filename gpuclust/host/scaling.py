"""Rows in float32, and what that does to their squared distances.

Low-precision filters work on scaled rows, (row - origin) * scale, where the origin is near the data's mean and the
scale is a power of two that brings most lengths near 1.

The bound. |x - c|^2 is the dot product of [x, |x|^2, 1] with [-2 c, 1, |c|^2]. In any order of summation, a float32
dot product of m terms errs by at most g = m u / (1 - m u) times the sum of the terms' magnitudes, with u = 2^-24
(Higham, Accuracy and Stability of Numerical Algorithms, 3.1). That sum is at most (|x| + |c|)^2 <= 2 (|x|^2 + |c|^2).
Rounding the operands adds 2 u to g, and m = d + 2. So lowering both squares by `rounding_fraction` >= 2 g of
themselves makes the product a lower bound.
"""

import numpy as np

from gpuclust.host.jit import REORDER, kernel

# Scaled squared lengths: below TINY float32 underflows, and above LONGEST_SQUARE it may overflow.
TINY = 1e-30
LONGEST_SQUARE = 1e34
# Replaces the squared length of a longer vector. All its bounds are then negative, so all its pairs are refined.
OVERFLOW = -1e37


@kernel(allocates=False, fastmath=REORDER)
def centre_and_scale(row: np.ndarray, origin: np.ndarray, scale: float, out: np.ndarray) -> float:
    """Write (row - origin) * scale as float32, and return its squared length."""
    square = 0.0
    for u in range(len(origin)):
        value = (row[u] - origin[u]) * scale
        out[u] = value
        square += value * value
    return square


@kernel(allocates=False, inline="always")
def rounding_fraction(d: int) -> float:
    """A bound on the float32 error in a squared distance, as a fraction of |x|^2 + |c|^2."""
    rounding = (d + 8) * 2.0**-24
    return 2 * rounding / (1 - rounding) if rounding < 0.2 else 1e3
