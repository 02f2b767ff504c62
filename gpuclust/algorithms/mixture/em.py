"""Expectation-maximisation over an Executor, one pass an iteration.

Rows that float32 holds exactly are summed in float32 for as long as that is accurate. A pass whose result shows
that it was not is repeated in float64.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gpuclust.algorithms.mixture.components import (
    CollapseError,
    Components,
    Spread,
    column_precisions,
    diagonals,
    estimate,
    regularised_factors,
)
from gpuclust.backend.arrays import result_dtype, to_host
from gpuclust.backend.gaussian_protocol import Mixture, Moments
from gpuclust.backend.protocol import Array
from gpuclust.centroids.steps import column_means
from gpuclust.data.checkpoint import LoopState, resumable
from gpuclust.data.executor import Chunk, Executor

# A column's mean square times its precision is the factor by which cancellation magnifies the sums' rounding.
MAX_FLOAT32_MAGNIFICATION = 1e4
# Precisions whose squared distances are far from float32's overflow and underflow.
FLOAT32_PRECISIONS = 1e-24, 1e20


class Run(NamedTuple):
    components: Components
    lower_bounds: list[float]  # the mean log-likelihood that each iteration started from
    converged: bool


class Fitter:
    """The passes of one fit. Means are kept in the dtype of the results, so that float32 differences are true."""

    def __init__(self, executor: Executor, covariance_type: str, reg_covar: float) -> None:
        self.executor, self.backend, self.covariance_type, self.reg_covar = (
            executor,
            executor.backend,
            covariance_type,
            reg_covar,
        )
        self.dtype = result_dtype(executor.dtype)

    def run(self, start: Components, bound: float, max_iter: int, tol: float, progress: Callable[[float], None]) -> Run:
        """Iterate from `start`, whose mean log-likelihood is `bound` if known, until that changes by under `tol`."""
        start = start._replace(means=self.rounded(start.means))
        state = LoopState(
            **start._asdict(), bound=bound, bounds=np.empty(0), float32_sums=self._suits_float32(start, None)
        )

        def current() -> Components:
            return Components(*(getattr(state, name) for name in Components._fields))

        for _ in resumable(state, max_iter, self.backend):
            components, bound, state.float32_sums = self._iterate(current(), state.float32_sums)
            state.done = abs(bound - state.bound) < tol
            vars(state).update(components._asdict(), bound=bound, bounds=np.append(state.bounds, bound))
            progress(1)
        return Run(current(), state.bounds.tolist(), bool(state.done))

    def around(self, centres: np.ndarray) -> Components:
        """The components of the rows nearest to each centre."""
        return self.maximise(self._nearest_moments(centres, self.covariance_type == "full"), centres)

    def maximise(self, moments: Moments, about: np.ndarray) -> Components:
        spread = self.spread if self.covariance_type == "tied" else None
        weights, centres, covariances = estimate(moments, about, self.covariance_type, spread)
        factors = regularised_factors(covariances, self.covariance_type, self.reg_covar)
        return Components(weights, self.rounded(centres), covariances, factors)

    def rounded(self, centres: np.ndarray) -> np.ndarray:
        return centres.astype(self.dtype).astype(np.float64)

    @cached_property
    def mean(self) -> np.ndarray:
        return column_means(self.executor)

    @cached_property
    def spread(self) -> Spread:
        _, mean, covariance = estimate(self._nearest_moments(self.mean, True), self.mean, "full", None)
        return Spread(mean[0], covariance[0])

    def _nearest_moments(self, centres: np.ndarray, products: bool) -> Moments:
        total = Moments.zeros(self.backend.xp, len(centres), self.executor.shape[1], products)
        return self.executor.fold(partial(_add_nearest, self.backend.asarray(centres)), total)

    def _iterate(self, old: Components, float32_sums: bool) -> tuple[Components, float, bool]:
        """The next components, the mean log-likelihood of the old ones, and whether float32 suits the next pass."""
        mixture = old.on_device(self.covariance_type, self.backend)
        if float32_sums:
            moments, bound = self._expect(mixture, float32_sums=True)
            if bound > -1e30 and np.isfinite(moments.squares).all():
                with suppress(CollapseError):
                    new = self.maximise(moments, old.means)
                    if self._suits_float32(new, moments):
                        return new, bound, True
        moments, bound = self._expect(mixture, float32_sums=False)
        new = self.maximise(moments, old.means)
        return new, bound, self._suits_float32(new, None)

    def _expect(self, mixture: Mixture, float32_sums: bool) -> tuple[Moments, float]:
        total = Moments.zeros(
            self.backend.xp, len(mixture.means), self.executor.shape[1], self.covariance_type == "full"
        )
        with np.errstate(over="ignore", invalid="ignore"):
            moments = Moments(*map(to_host, self.executor.fold(partial(_add_expected, mixture, float32_sums), total)))
        weights = self.executor.weights
        return moments, float(
            moments.log_likelihood[0] / (self.executor.shape[0] if weights is None else weights.sum())
        )

    def _suits_float32(self, components: Components, moments: Moments | None) -> bool:
        """Whether the `moments` behind these components were accurate in float32 or, without them, the next will be."""
        if self.dtype != np.float32:
            return False
        precisions = column_precisions(components.factors, self.covariance_type)
        if self.covariance_type == "tied":
            mean_squares = diagonals(self.spread.covariance)
        elif moments is not None:
            mean_squares = moments.squares / np.maximum(moments.mass, 1e-300)[:, None]
        else:
            mean_squares = diagonals(components.covariances) if self.covariance_type == "full" else np.zeros(1)
        low, high = FLOAT32_PRECISIONS
        in_range = low < precisions.min() and precisions.max() < high
        return bool(in_range and (mean_squares * precisions).max() < MAX_FLOAT32_MAGNIFICATION)


def _add_expected(mixture: Mixture, float32_sums: bool, chunk: Chunk, total: Moments) -> None:
    chunk.backend.gaussian.expect(chunk.points, mixture, Moments(*total), chunk.weights, float32_sums)


def _add_nearest(centres: Array, chunk: Chunk, total: Moments) -> None:
    labels = chunk.points.nearest(centres).labels
    chunk.backend.gaussian.add_labelled(chunk.points, centres, labels, Moments(*total), chunk.weights)
