"""A mixture's labels, in float32 first."""

import numpy as np
import pytest
import sklearn.mixture

from gpuclust import GaussianMixture

pytestmark = pytest.mark.cuda

ORDINARY, ON_THE_BOUNDARY, D = 400, 150, 4


@pytest.mark.parametrize(
    ("covariance_type", "dtype", "correlation", "offset", "far_rows"),
    [
        *((kind, "f4", correlation, 0, 0) for kind in ("full", "tied") for correlation in (0.5, 0.9999)),
        ("tied", "f4", 0.5, 0, 300),
        *((kind, "f8", 0.5, offset, 0) for kind in ("full", "tied", "diag", "spherical") for offset in (0, 1000)),
        ("full", "f8", 0.5, 1e9, 0),
    ],
)
def test_rows_on_the_boundary_get_their_float64_labels(
    cuda, monkeypatch, covariance_type, dtype, correlation, offset, far_rows
):
    random = np.random.default_rng(0)
    X = random.normal(size=(ORDINARY, D)) @ np.linalg.cholesky(correlation + (1 - correlation) * np.eye(D)).T
    X[200:] = X[200:] * 1.5 + 3
    # The heaviest component is the origin of tied scores, so a far one costs the other two their digits.
    X = (np.r_[X, random.normal(size=(far_rows, D)) + 1000] + offset).astype(dtype)
    k = 2 + bool(far_rows)
    model = GaussianMixture(k, covariance_type=covariance_type, random_state=0, device="cpu").fit(X)
    reference = sklearn.mixture.GaussianMixture(k, covariance_type=covariance_type)
    for name in ("weights_", "means_", "precisions_cholesky_"):
        setattr(reference, name, getattr(model, name).astype(np.float64))
    reference.means_ -= offset  # scikit-learn's expanded squares lose digits far from the origin.

    def expected(rows):
        return reference.predict(rows.astype(np.float64) - offset)

    # Bisect between rows of the two components until float32 cannot tell the sides apart.
    sides = np.unique(expected(X[:ORDINARY]))
    low, high = (np.resize(X[expected(X) == side], (ON_THE_BOUNDARY, D)).astype(np.float64) for side in sides)
    for _ in range(30):
        above = expected(middle := (low + high) / 2)[:, None] == sides[1]
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    rows, posterior, scored = np.r_[X, low.astype(dtype)], cuda.gaussian.posterior, {True: 0, False: 0}

    def counted(points, mixture, chosen=None, float32=False):
        scored[float32] += len(rows if chosen is None else chosen)
        return posterior(points, mixture, chosen, float32)

    monkeypatch.setattr(cuda.gaussian, "posterior", counted)
    np.testing.assert_array_equal(model.set_params(device="cuda").predict(rows), expected(rows))
    if offset == 1e9:  # float32 holds nothing of such rows.
        assert scored == {True: 0, False: len(rows)}
    else:
        assert scored[True] == len(rows) and 100 < scored[False] < ON_THE_BOUNDARY + 20
