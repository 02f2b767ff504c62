"""How far a score in float32 can be from the float64 one, for rows and means that float32 holds exactly.

A score is a constant less |w|^2 / 2, where w = e F and e = x - mean. Let u = 2^-24.
1. For a diagonal F, |w|^2 is a sum of d squares, each with a few roundings. It errs by a fraction (d + 8) u at most.
2. For a triangular F, w also errs by up to (d + 2) u |e| |F|, value by value. As e = w F^-1, that has a length of at
   most r |w|, with r = (d + 2) u c. Here c, Skeel's condition number, is the 2-norm of |F^-1| |F|, which is at most the
   geometric mean of its 1-norm and its infinity-norm. This adds the fraction 2 r + r^2 to the error of |w|^2.
Doubling covers terms of the second order. Factors within RANGE keep underflow and overflow out of the argument.
"""

from gpuclust.backend.gaussian_protocol import Mixture
from gpuclust.backend.protocol import Backend

RANGE = 1e10
MAX_FRACTION = 0.05  # With a wider bound, too many rows would need float64 as well.
MIN_ROWS_PER_FEATURE = 64  # Fewer rows do not repay inverting the factors.


def float32_error(mixture: Mixture, backend: Backend, rows: int) -> float | None:
    """A bound on the error of |w|^2 as a fraction of it, or None where float32 should not go first."""
    xp, factors, d = backend.xp, mixture.factors, mixture.means.shape[1]
    if mixture.covariance_type in ("diag", "spherical"):
        return (d + 8) * 2.0**-23 if 1 / RANGE < float(factors.min()) <= float(factors.max()) < RANGE else None
    # Tied rows are whitened before the means are subtracted, so their error is no fraction of |w|^2.
    if mixture.covariance_type == "tied" or backend.on_host or rows < MIN_ROWS_PER_FEATURE * d:
        return None
    sizes, inverse_sizes = xp.abs(factors), xp.abs(xp.linalg.inv(factors))
    if not (float(sizes.max()) < RANGE and float(inverse_sizes.max()) < RANGE):
        return None
    products = inverse_sizes @ sizes
    condition = float(xp.sqrt(products.sum(axis=1).max(axis=1) * products.sum(axis=2).max(axis=1)).max())
    fraction = (d + 8 + 2 * (d + 2) * condition) * 2.0**-23
    return fraction if fraction < MAX_FRACTION else None
