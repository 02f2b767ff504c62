"""Estimating a radius from the rows: DBSCAN's eps, and the distance within which a row has some number of rows."""

from typing import Any

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import Metric, parse_metric
from gpuclust.backend.pairs_protocol import PairIndex
from gpuclust.backend.protocol import Backend
from gpuclust.data.dataset import Dataset
from gpuclust.data.inputs import as_dataset
from gpuclust.data.sampling import take_rows
from gpuclust.neighbors.index import open_index
from gpuclust.structures import density_peaks
from gpuclust.structures.density_peaks import pilot_rows

# The kernels exp(-gamma * distance), each with its metric.
DECAYING = {"rbf": "sqeuclidean", "laplacian": "manhattan"}

# The rows whose k-distances stand for all, and those on which trials run where each takes quadratic time.
MEASURED_ROWS, WIDE_TRIAL_ROWS = 2048, 4096
QUICK_FRACTION, MIN_QUICK_ROWS = 8, 1024  # A quick estimate takes one row in so many.
CORE_SHARES = (0.99, 0.95, 0.9, 0.85, 0.8, 0.7, 0.6, 0.5, 0.35, 0.2)


def estimate_eps(X: Any, min_samples: int, metric: Metric, backend: Backend, quick: bool = False) -> float:
    """The k-distance that makes a suitable share of the rows core (Ester, Kriegel, Sander and Xu, 1996).

    The share is chosen by trials on a sample, since it changes far less with the number of rows than eps does.
    A `quick` estimate, for a mere suggestion, takes samples so small that it costs less than a fit by brute force.
    """
    dataset = as_dataset(X)
    size = max(len(dataset) // QUICK_FRACTION, MIN_QUICK_ROWS) if quick else len(dataset)
    index = open_index(dataset, backend, metric, "DBSCAN")
    distances = sampled_k_distances(index, min_samples, backend, min(size, MEASURED_ROWS))
    if metric.name == "precomputed":
        share = _knee(distances)
    else:
        share = _core_share(dataset, min_samples, metric, backend, min(size, WIDE_TRIAL_ROWS))
    return _radius(distances, share)


def typical_radius(X: Any, count: int, metric: Metric, backend: Backend) -> float:
    """The median distance within which a row has `count` rows."""
    return _radius(sampled_k_distances(open_index(X, backend, metric), count, backend), 0.5)


def sampled_k_distances(index: PairIndex, count: int, backend: Backend, size: int = MEASURED_ROWS) -> np.ndarray:
    """For some rows, in ascending order, the distance within which each has `count` rows, and at least one other."""
    if index.size < 2:
        return np.empty(0)
    rows = backend.asarray(pilot_rows(index.size, size), np.int64)
    found = index.neighbors(min(max(count, 2), index.size) - 1, rows=rows)
    distances = np.sort(index.metric.distance(to_host(found.reduced[:, -1])))
    return distances[distances < np.inf]


def _core_share(dataset: Dataset, min_samples: int, metric: Metric, backend: Backend, wide_rows: int) -> float:
    narrow = dataset.shape[1] <= density_peaks.MAX_COLUMNS
    chosen = pilot_rows(len(dataset), density_peaks.MAX_ROWS if narrow else wide_rows)
    rows = take_rows(dataset, chosen, keep_sparse=not narrow)
    index = open_index(rows, backend, metric, "DBSCAN")
    distances = sampled_k_distances(index, min_samples, backend)
    knee = _knee(distances)
    trials = (
        (share, to_host(index.components(_radius(distances, share), min_samples).roots))
        for share in (knee, *CORE_SHARES)
    )
    if not narrow:
        # In many dimensions one cluster swallows the others well before the knee.
        return max(trials, key=lambda trial: _outside_largest(trial[1]))[0]
    pilot = density_peaks.pilot_labels(to_host(backend.points(rows, metric.unit_rows).take()))
    return knee if pilot is None else density_peaks.best_setting(pilot, trials)


def _outside_largest(labels: np.ndarray) -> int:
    sizes = np.bincount(labels[labels >= 0])
    return int(sizes.sum() - sizes.max(initial=0))


def _knee(distances: np.ndarray) -> float:
    """The share of rows at which their ascending distances lie farthest below the chord of the upper half."""
    shares = np.linspace(0.5, 0.995, 100)
    curve = np.quantile(distances, shares) if len(distances) else shares
    return float(shares[np.argmax(np.linspace(curve[0], curve[-1], len(curve)) - curve)])


def _radius(distances: np.ndarray, share: float) -> float:
    """A positive radius that holds this share of the distances."""
    if not distances.any():
        # Every row has enough copies, and any radius short of the other rows parts them.
        return 1e-9
    return float(np.quantile(distances, share, method="inverted_cdf") or distances[distances > 0][0] / 2)


def suitable_gamma(dataset: Dataset, backend: Backend, name: str) -> float:
    """The gamma at which a decaying kernel is 1 / e at the typical row's 30th neighbour."""
    return 1 / typical_radius(dataset, 30, parse_metric(DECAYING[name]), backend)
