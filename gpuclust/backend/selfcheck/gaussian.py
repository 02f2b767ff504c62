"""Checks of the Gaussian mixture's E-step."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpuclust.backend.gaussian_protocol import Mixture, Moments
from gpuclust.backend.protocol import Array, Backend
from gpuclust.backend.selfcheck import Check, blobs


def checks(n: int) -> Iterator[Check]:
    for covariance_type in ("diag", "full"):
        step = partial(_gaussian, blobs(n, 20), covariance_type)
        yield Check(f"Gaussian E-step, {covariance_type}, float64", partial(step, False))
        yield Check(f"Gaussian E-step, {covariance_type}, float32", partial(step, True), 1e-2)


def _gaussian(values: np.ndarray, covariance_type: str, in_float32: bool, backend: Backend) -> list[Array]:
    k, d, random = 6, values.shape[1], np.random.default_rng(0)
    full = covariance_type == "full"
    factors = np.triu(random.normal(size=(k, d, d))) / 20 + np.eye(d) / 3 if full else random.uniform(0.2, 0.4, (k, d))
    parameters = (backend.asarray(part, np.float64) for part in (values[:k], factors, -random.random(k)))
    points, mixture = backend.points(values), Mixture(covariance_type, *parameters)
    total = Moments.zeros(backend.xp, k, d, full)
    backend.gaussian.expect(points, mixture, total, None, in_float32)
    moments = total._replace(products=backend.xp.tril(total.products))
    posterior = backend.gaussian.posterior(points, mixture, None, in_float32, np.float64)
    return [*moments, *posterior[1 if in_float32 else 0 :]]  # Rounding to float32 may change a label.
