import numpy as np
import pytest
from scipy.special import logsumexp

import gpuclust
from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.gaussian_protocol import Mixture, Moments


def random_mixture(kind, k, d, random):
    triangles = np.eye(d) + np.triu(random.normal(size=(k, d, d))) / d
    scales = 1 + random.normal(size=(k, d)) / d
    factors = {"full": triangles, "tied": triangles[0], "diag": scales, "spherical": scales[:, 0]}[kind]
    as_matrices = {"full": factors, "tied": [factors] * k}.get(kind)
    matrices = np.array([np.eye(d) * factor for factor in factors] if as_matrices is None else as_matrices)
    means = (random.normal(size=(k, d)) * 3 / np.sqrt(d)).astype(np.float32).astype(np.float64)
    return Mixture(kind, means, factors, random.normal(size=k)), matrices


@pytest.mark.parametrize("float32", [False, True])
@pytest.mark.parametrize(
    ("kind", "n", "d", "k", "memory"),
    [
        ("full", 600, 33, 2, "1GB"),
        ("full", 300, 65, 2, "100kB"),
        ("tied", 300, 15, 9, "100kB"),
        ("diag", 520, 131, 3, "1GB"),
        ("diag", 40, 385, 1, "1GB"),
        ("spherical", 270, 2, 129, "100kB"),
    ],
)
def test_against_the_definition(kind, n, d, k, memory, float32, device):
    random, backend = np.random.default_rng(0), get_backend(device)
    X, weights = random.normal(size=(n, d)).astype(np.float32), random.uniform(0, 2, n)
    mixture, matrices = random_mixture(kind, k, d, random)
    deviations = X - mixture.means[:, None]
    scores = mixture.constants[:, None] - np.square(deviations @ matrices).sum(axis=2) / 2
    log_density = logsumexp(scores, axis=0)
    shares = np.exp(scores - log_density)
    weighted = (shares * weights)[:, :, None] * deviations
    products = np.tril(weighted.transpose(0, 2, 1) @ deviations)
    sums = (
        shares @ weights,
        weighted.sum(axis=1),
        (weighted * deviations).sum(axis=1),
        products,
        [weights @ log_density],
    )

    with gpuclust.config_context(memory=memory), backend.active():
        points, mixture = backend.points(X), Mixture(kind, *map(backend.asarray, mixture[1:]))
        total, rows = Moments.zeros(backend.xp, k, d, True), np.arange(n)[::-3].copy()
        backend.gaussian.expect(points, mixture, total, backend.asarray(weights), float32)
        found = backend.gaussian.posterior(points, mixture, backend.asarray(rows), float32, np.float64)

    tolerance, total = 5e-5 if float32 else 1e-12, Moments(*map(to_host, total))
    for ours, expected in zip(total._replace(products=np.tril(total.products)), sums, strict=True):
        np.testing.assert_allclose(ours, expected, atol=tolerance * np.abs(expected).max(), rtol=0)
    np.testing.assert_array_equal(to_host(found.labels), scores.argmax(axis=0)[rows])
    np.testing.assert_allclose(to_host(found.log_density), log_density[rows], rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(to_host(found.probabilities), shares.T[rows], atol=tolerance, rtol=0)
    if k > 1:
        np.testing.assert_allclose(to_host(found.runner_up), np.sort(scores, axis=0)[-2, rows], tolerance, tolerance)
