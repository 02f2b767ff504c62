"""What `backend.gaussian` offers: the E-step of a Gaussian mixture, fused with the sums that the M-step needs."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

from gpuclust.backend.points_protocol import Array, OwnPoints

# A score that overflows, or that of a component with no weight. It keeps differences of scores finite.
LOWEST_SCORE = -1e300


class Mixture(NamedTuple):
    """float64 device arrays. Row x has the score constants[j] - |(x - means[j]) F_j|^2 / 2 under component j."""

    covariance_type: str
    means: Array  # (k, d)
    factors: Array  # F: upper triangular (k, d, d) "full" or (d, d) "tied"; (k, d) "diag"; (k,) "spherical"
    constants: Array  # (k,) the logs of weight times normalising constant


class Moments(NamedTuple):
    """float64 sums over rows, with r a row's weight times its responsibility and e = x - means[j].

    They are taken about the means that the pass starts from, so that little cancels when the means move little.
    """

    mass: Array  # (k,) of r
    first: Array  # (k, d) of r e
    squares: Array  # (k, d) of r e^2
    products: Array  # (k, d, d) of r e e^T, right only on and below the diagonal; or (k, 0, 0) if not wanted
    log_likelihood: Array  # (1,) of each row's weight times its log density

    @classmethod
    def zeros(cls, xp: Any, k: int, d: int, products: bool) -> Moments:
        side = d if products else 0
        return cls(xp.zeros(k), xp.zeros((k, d)), xp.zeros((k, d)), xp.zeros((k, side, side)), xp.zeros(1))


class Posterior(NamedTuple):
    """One entry for each row."""

    labels: Array  # int32: the component with the best score, ties to the lower
    best: Array  # float64: that score
    runner_up: Array  # float64: the next best; at most LOWEST_SCORE if there is none
    log_density: Array  # float64: the log of the sum of exp(score)
    probabilities: Array  # (rows, k) responsibilities, if asked for


def negligible(float32: bool) -> tuple[float, float]:
    """Moments may skip an r below the first value times a greater r of the same component, or below the second.

    The first is about the rounding of the arithmetic. Being relative, it lets a component that is far from every
    row still find the nearest ones.
    """
    return (2.0**-24, 1e-14) if float32 else (2.0**-53, 1e-30)


class GaussianPrimitives(Protocol[OwnPoints]):
    """Scores come from direct differences. Nothing of size n x k is stored unless it is the result.

    With `float32`, which is for rows and means that float32 holds exactly, differences, products and sums of a few
    hundred terms are in float32, and may overflow. All else is float64. `weights` are (n,) float64, not negative
    and 1 on average, or None for ones. Equal calls give equal bits, whatever the thread count.

    On a GPU, `posterior` takes any rows and means with `float32`, and rounds them to it.
    """

    def expect(self, points: OwnPoints, mixture: Mixture, total: Moments, weights: Array | None, float32: bool) -> None:
        """Add the moments of all rows under their responsibilities to `total`, in place."""

    def add_labelled(
        self, points: OwnPoints, means: Array, labels: Array, total: Moments, weights: Array | None
    ) -> None:
        """Add the moments about `means` of rows that belong wholly to their int32 `labels`. No likelihood is added."""

    def posterior(
        self, points: OwnPoints, mixture: Mixture, rows: Array | None = None, float32: bool = False, dtype: Any = None
    ) -> Posterior:
        """The scores of `rows` (int64; None for all). With a `dtype`, float32 or float64, also their probabilities."""
