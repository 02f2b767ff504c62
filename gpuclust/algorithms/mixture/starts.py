"""Where EM starts: `init_params`, and the parameters that the user gives."""

import math
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array

from gpuclust.algorithms.centroid.kmeans import KMeans
from gpuclust.algorithms.mixture.components import MATRIX_TYPES, Components, regularised_factors
from gpuclust.algorithms.mixture.em import Fitter
from gpuclust.backend.arrays import to_host
from gpuclust.backend.gaussian_protocol import Moments
from gpuclust.centroids.seeding import kmeans_plus_plus
from gpuclust.data.executor import ResidentExecutor
from gpuclust.data.seeds import generator

# Starts that would need all rows at once take a sample of about this many values.
SAMPLE_VALUES = 2**21
# Up to this many rows, drawing some by shuffling all, as scikit-learn does, is cheap.
MAX_SHUFFLED_ROWS = 2**22


class Given(NamedTuple):
    """Checked `weights_init`, `means_init` and `precisions_init`, any of which may be None."""

    weights: Any
    means: Any
    precisions: Any


def checked(given: Given, covariance_type: str, k: int, d: int) -> Given:
    shapes = (k,), (k, d), _covariance_shape(covariance_type, k, d)
    weights, means, precisions = map(_checked_array, given, Given._fields, shapes)
    if weights is not None and (weights.min() < 0 or abs(weights.sum() - 1) > 1e-6):
        raise ValueError(f"weights_init must be in [0, 1] and normalized, but their sum is {weights.sum():.8g}.")
    if precisions is not None and covariance_type in MATRIX_TYPES:
        asymmetry = np.abs(precisions - precisions.swapaxes(-1, -2)).max()
        if asymmetry > 1e-4 * np.abs(precisions).max() or np.linalg.eigvalsh(precisions).min() <= 0:
            raise ValueError("precisions_init must be symmetric and positive-definite.")
    elif precisions is not None and precisions.min() <= 0:
        raise ValueError("precisions_init must be positive.")
    return Given(weights, means, precisions)


def first_components(fitter: Fitter, method: str, k: int, given: Given, random: Any) -> Components:
    """What is `given`, and the rest by `method`. `random` is a RandomState or, for "kmeans", also a seed."""
    parts = {} if all(part is not None for part in given) else _METHODS[method](fitter, k, random)._asdict()
    parts.update({name: part for name, part in given._asdict().items() if part is not None})
    if (precisions := parts.pop("precisions", None)) is not None:
        if fitter.covariance_type in MATRIX_TYPES:
            # The factor is upper triangular: it is Cholesky's with the columns in reverse order.
            parts["factors"] = np.linalg.cholesky(precisions[..., ::-1, ::-1])[..., ::-1, ::-1]
            parts["covariances"] = np.linalg.inv(precisions)
        else:
            parts.update(factors=np.sqrt(precisions), covariances=1 / precisions)
    return Components(**parts)


def _covariance_shape(covariance_type: str, k: int, d: int) -> tuple[int, ...]:
    return {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[covariance_type]


def _checked_array(values: Any, name: str, shape: tuple[int, ...]) -> np.ndarray | None:
    if values is None:
        return None
    array = check_array(to_host(values), dtype=np.float64, ensure_2d=False, allow_nd=True, input_name=f"{name}_init")
    if array.shape != shape:
        raise ValueError(f"{name}_init should have the shape {shape}, but has {array.shape}.")
    return array


def _from_kmeans(fitter: Fitter, k: int, random: np.random.RandomState) -> Components:
    if k == 1:
        return fitter.around(fitter.mean)
    model = KMeans(k, random_state=random)
    model.fit_executor(fitter.executor)
    return fitter.around(model.cluster_centers_.astype(np.float64))


def _from_random_responsibilities(fitter: Fitter, k: int, random: np.random.RandomState) -> Components:
    backend, d = fitter.backend, fitter.executor.shape[1]
    sample = _sample(fitter, k, random)
    shares = random.uniform(size=(sample.shape[0], k))
    shares *= (1 if sample.weights is None else sample.weights[:, None]) / shares.sum(axis=1, keepdims=True)
    total = Moments.zeros(backend.xp, k, d, fitter.covariance_type == "full")
    mean, labels = backend.asarray(fitter.mean), backend.xp.zeros(sample.shape[0], np.int32)
    for j in range(k):
        one = Moments(*(part[j : j + 1] for part in total))
        backend.gaussian.add_labelled(sample.points, mean, labels, one, backend.asarray(shares[:, j]))
    return fitter.maximise(total, np.repeat(fitter.mean, k, axis=0))


def _from_random_rows(fitter: Fitter, k: int, random: np.random.RandomState) -> Components:
    executor = fitter.executor
    if executor.weights is None and executor.shape[0] <= MAX_SHUFFLED_ROWS:
        return _spikes(fitter, to_host(executor.take(random.choice(executor.shape[0], k, replace=False))))
    return _spikes(
        fitter, np.resize(to_host(executor.sample(k, generator(random)).points.take()), (k, executor.shape[1]))
    )


def _from_kmeans_plus_plus(fitter: Fitter, k: int, random: np.random.RandomState) -> Components:
    sample = _sample(fitter, k, random)
    chosen = kmeans_plus_plus(sample, k, generator(random), 1 / 16, 2 + int(math.log(k)))
    return _spikes(fitter, to_host(sample.take(chosen)))


def _sample(fitter: Fitter, k: int, random: np.random.RandomState) -> ResidentExecutor:
    n, d = fitter.executor.shape
    size = max(SAMPLE_VALUES // (d + k), 4 * k)
    return fitter.executor.sample(size, generator(random if size < n else 0))


def _spikes(fitter: Fitter, means: np.ndarray) -> Components:
    """Components of one row each, weighted as scikit-learn does. The first iteration gives rows to the nearest."""
    covariances = np.zeros(_covariance_shape(fitter.covariance_type, *means.shape))
    factors = regularised_factors(covariances, fitter.covariance_type, fitter.reg_covar)
    return Components(np.full(len(means), 1 / fitter.executor.shape[0]), means, covariances, factors)


_METHODS = {
    "kmeans": _from_kmeans,
    "random": _from_random_responsibilities,
    "random_from_data": _from_random_rows,
    "k-means++": _from_kmeans_plus_plus,
}
