"""A mixture's parameters on the host, and the M-step that makes them from moments."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from gpuclust.backend.arrays import to_host
from gpuclust.backend.gaussian_protocol import Mixture, Moments
from gpuclust.backend.protocol import Backend
from gpuclust.host.threads import map_rows

EPSILON = float(np.finfo(np.float64).eps)
MATRIX_TYPES = ("full", "tied")


class CollapseError(ValueError):
    def __init__(self, *_: object) -> None:
        super().__init__(
            "A component has an ill-defined empirical covariance, as its rows are too few or lie in a subspace. "
            "Give reg_covar a positive value, or lower n_components."
        )


class Components(NamedTuple):
    """float64 arrays in the shapes of scikit-learn's attributes."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    factors: np.ndarray  # precisions_cholesky_

    def on_device(self, covariance_type: str, backend: Backend) -> Mixture:
        factors, d = self.factors.astype(np.float64, copy=False), self.means.shape[1]
        if covariance_type in MATRIX_TYPES:
            log_determinants = np.log(diagonals(factors)).sum(axis=-1)
        else:
            log_determinants = np.log(factors).sum(axis=1) if covariance_type == "diag" else d * np.log(factors)
        with np.errstate(divide="ignore"):
            constants = np.log(self.weights, dtype=np.float64) + log_determinants - d * math.log(2 * math.pi) / 2
        return Mixture(
            covariance_type, *(backend.asarray(part, np.float64) for part in (self.means, factors, constants))
        )


class Spread(NamedTuple):
    """The scatter of all rows. A tied covariance is this minus the scatter of the means, so it is summed once."""

    mean: np.ndarray
    covariance: np.ndarray


def diagonals(matrices: np.ndarray) -> np.ndarray:
    """A view that can be written to."""
    return np.einsum("...ii->...i", matrices)


def estimate(
    moments: Moments, about: np.ndarray, covariance_type: str, spread: Spread | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weights, means and unregularised covariances. A component with no mass stays where it is, with no spread."""
    mass = to_host(moments.mass) + 10 * EPSILON
    divisor = np.maximum(to_host(moments.mass), 1e-300)[:, None]
    weights, shifts = mass / mass.sum(), to_host(moments.first) / divisor
    means = about + shifts
    if spread is not None:
        apart = ((about - spread.mean) + shifts) * np.sqrt(divisor / divisor.sum())
        covariances = spread.covariance - apart.T @ apart
    elif covariance_type == "full":
        products, (k, d) = to_host(moments.products), shifts.shape
        covariances, lower = np.empty((k, d, d)), np.tri(d, dtype=bool)

        def centre(start: int, stop: int) -> None:
            whole, shift = products[start:stop], shifts[start:stop]
            np.divide(np.where(lower, whole, whole.swapaxes(1, 2)), divisor[start:stop, None], covariances[start:stop])
            covariances[start:stop] -= shift[:, :, None] * shift[:, None, :]

        map_rows(centre, k, 15 * d * d)
    else:
        variances = np.maximum(to_host(moments.squares) / divisor - np.square(shifts), 0)
        return weights, means, variances if covariance_type == "diag" else variances.mean(axis=1)
    np.maximum(diagonals(covariances), 0, out=diagonals(covariances))
    return weights, means, covariances


def regularised_factors(covariances: np.ndarray, covariance_type: str, reg_covar: float) -> np.ndarray:
    """Add `reg_covar` to the variances in place, and return F such that F F^T is the precision."""
    if covariance_type not in MATRIX_TYPES:
        covariances += reg_covar
        if not (covariances > 0).all():
            raise CollapseError
        return 1 / np.sqrt(covariances)
    diagonals(covariances)[...] += reg_covar
    d = covariances.shape[-1]
    matrices = covariances.reshape(-1, d, d)
    factors = np.empty_like(matrices)

    def factorise(start: int, stop: int) -> None:
        for j in range(start, stop):
            factors[j] = dtrtri(_cholesky(matrices[j], mend=reg_covar > 0).T)[0]

    map_rows(factorise, len(matrices), d**3 / 8)
    return factors.reshape(covariances.shape)


def _cholesky(covariance: np.ndarray, mend: bool) -> np.ndarray:
    """Where large values have swamped the regularisation, `mend` raises the variances just past their rounding."""
    variances = diagonals(covariance)
    for fraction in (0.0, *(EPSILON * 10.0 ** np.arange(2, 18) if mend else ())):
        # Scaling each variance respects the columns' units; only gross errors need the greatest variance added.
        variances += fraction * (variances if fraction < 1e-8 else np.abs(covariance).max())
        try:
            return np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:
            continue
    raise CollapseError


def precisions_of(factors: np.ndarray, covariance_type: str) -> np.ndarray:
    return factors @ factors.swapaxes(-1, -2) if covariance_type in MATRIX_TYPES else np.square(factors)


def column_precisions(factors: np.ndarray, covariance_type: str) -> np.ndarray:
    """The diagonals of the precisions, in a shape that broadcasts to (k, d)."""
    if covariance_type in MATRIX_TYPES:
        return np.einsum("...ij,...ij->...i", factors, factors)
    return np.square(factors).reshape(len(factors), -1)


def parameter_count(k: int, d: int, covariance_type: str) -> int:
    triangle = d * (d + 1) // 2
    return {"full": k * triangle, "tied": triangle, "diag": k * d, "spherical": k}[covariance_type] + k * d + k - 1
