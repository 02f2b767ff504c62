"""The rule by its definition, in float64, and rows to try it on."""

import numpy as np


def unit(X):
    X = np.asarray(X, np.float64)
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def by_definition(X, threshold):
    X, matches = unit(X), np.full(len(X), -1)
    for row in range(1, len(X)):
        similarity = np.where(matches[:row] < 0, X[:row] @ X[row], -np.inf)
        if similarity.max() >= threshold - 1e-13:
            matches[row] = similarity.argmax()
    return matches


def with_near_copies(n, d, seed=0):
    """A third of the rows are near others, at similarities from about 0.88 to 1."""
    random = np.random.default_rng(seed)
    X = unit(random.standard_normal((n, d)))
    for row in random.choice(n, n // 3, replace=False):
        X[row] = X[random.integers(n)] + random.uniform(0, 0.5) * X[row]
    return X.astype(np.float32)


def assert_sound(X, found, threshold):
    dropped = np.flatnonzero(~found.keep)
    matches = found.duplicate_of[dropped]
    assert (matches < dropped).all() and found.keep[matches].all()
    np.testing.assert_allclose(found.similarity[dropped], (unit(X)[dropped] * unit(X)[matches]).sum(axis=1), atol=1e-12)
    assert (found.similarity[dropped] >= threshold).all()
    assert np.isnan(found.similarity[found.keep]).all() and (found.duplicate_of[found.keep] == -1).all()
