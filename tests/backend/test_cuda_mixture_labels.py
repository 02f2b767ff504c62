"""Labels under full covariances, in float32 first."""

import numpy as np
import pytest
import sklearn.mixture

from gpuclust import GaussianMixture


@pytest.mark.parametrize("correlation", [0.5, 0.9999])
def test_rows_on_the_boundary_get_their_float64_labels(cuda, monkeypatch, correlation):
    random, d = np.random.default_rng(0), 4
    root = np.linalg.cholesky(correlation + (1 - correlation) * np.eye(d))
    X = np.r_[random.normal(size=(200, d)) @ root.T, random.normal(size=(200, d)) @ root.T * 1.5 + 3].astype(np.float32)
    model = GaussianMixture(2, random_state=0, device="cpu").fit(X)
    reference = sklearn.mixture.GaussianMixture(2)
    for name in ("weights_", "means_", "precisions_cholesky_"):
        setattr(reference, name, getattr(model, name).astype(np.float64))
    # Bisect between rows of the two components until float32 cannot tell the sides apart.
    labels = reference.predict(X.astype(np.float64))
    low, high = (np.resize(X[labels == side], (150, d)).astype(np.float64) for side in (0, 1))
    for _ in range(30):
        above = reference.predict(middle := (low + high) / 2)[:, None] == 1
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    rows, calls, posterior = np.r_[X, low.astype(np.float32)], [], cuda.gaussian.posterior

    def counted(points, mixture, chosen=None, float32=False):
        calls.append((float32, len(rows if chosen is None else chosen)))
        return posterior(points, mixture, chosen, float32)

    monkeypatch.setattr(cuda.gaussian, "posterior", counted)
    found = model.set_params(device="cuda").predict(rows)
    np.testing.assert_array_equal(found, reference.predict(rows.astype(np.float64)))
    first, (float32, refined) = calls
    assert first == (True, 550) and not float32 and 100 < refined < 170
