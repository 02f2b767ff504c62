"""How far a score in float32 can be from the float64 one.

A score is a constant less |w|^2 / 2, where w = e F and e = x - mean. Let u = 2^-24.
1. For a diagonal F, |w|^2 is a sum of d squares, each with a few roundings. It errs by a fraction (d + 8) u at most.
2. For a triangular F, w also errs by up to (d + 3) u |e| |F|, value by value. As e = w F^-1, that has a length of at
   most r |w|, with r = (d + 3) u c. Here c, Skeel's condition number, is the 2-norm of |F^-1| |F|, which is at most the
   geometric mean of its 1-norm and its infinity-norm. This adds the fraction 2 r + r^2 to the error of |w|^2.
3. If x and the mean must be rounded to float32, e errs by u (|x| + |mean|) <= u |e| + 2 u |mean|, value by value.
   1 and 2 allow for the first term. The second moves w by at most 2 u times the length of |mean| |F|.
4. With a tied F, w = y - m, where y = (x - o) F and m = (mean - o) F for an origin o that is one of the means.
   By 2, y errs by r |y| <= r |w| + r |m|, and m is rounded once. So w moves by a further (r + u) |m|.
5. If 3 and 4 move w by at most a, |w|^2 errs by a further 2 a |w| <= a |w|^2 / sqrt(d) + a sqrt(d).
Doubling covers terms of the second order. Factors within RANGE keep underflow and overflow out of the argument.
"""

import math
from typing import NamedTuple

from gpuclust.backend.gaussian_protocol import Mixture
from gpuclust.backend.protocol import Array, Backend

DOUBLED_U = 2.0**-23
RANGE = 1e10
MAX_FRACTION = 0.05  # With a wider bound, too many rows would need float64 as well.
MIN_ROWS_PER_FEATURE = 64  # Fewer rows do not repay inverting the factors.


class Error(NamedTuple):
    """|w|^2 errs by at most `fraction` |w|^2 + `floor`."""

    fraction: float
    floor: float


def float32_error(mixture: Mixture, backend: Backend, rows: int, rounds: bool) -> Error | None:
    """The bound, or None where float32 should not go first. It `rounds` if it cannot hold the rows and the means."""
    xp, (kind, means, factors, _), d = backend.xp, mixture, mixture.means.shape[1]
    diagonal = kind in ("diag", "spherical")
    # A CPU's float64 has half the rate of its float32, which repays only the simplest bound.
    if (rounds or not diagonal) and (backend.on_host or rows < MIN_ROWS_PER_FEATURE * d):
        return None
    if diagonal:
        if not 1 / RANGE < float(factors.min()) <= float(factors.max()) < RANGE:
            return None
        r = 0.0
    else:
        sizes, inverse_sizes = xp.abs(factors), xp.abs(xp.linalg.inv(factors))
        if not (float(sizes.max()) < RANGE and float(inverse_sizes.max()) < RANGE):
            return None
        products = inverse_sizes @ sizes
        norms = products.sum(axis=-2).max(axis=-1) * products.sum(axis=-1).max(axis=-1)
        r = (d + 3) * DOUBLED_U * math.sqrt(float(norms.max()))
    a = 0.0
    if rounds:
        reach = xp.abs(means) * factors.reshape(len(means), -1) if diagonal else xp.abs(means)[:, None] @ sizes
        a += 2 * DOUBLED_U * _longest(reach)
    if kind == "tied":  # No two means are farther apart than twice the farthest is from the first.
        a += (r + DOUBLED_U) * 2 * _longest((means - means[0]) @ factors)
    fraction = (d + 8) * DOUBLED_U + 2 * r + a / math.sqrt(d)
    return Error(fraction, a * math.sqrt(d)) if fraction < MAX_FRACTION else None


def _longest(vectors: Array) -> float:
    return math.sqrt(float((vectors * vectors).sum(axis=-1).max()))
