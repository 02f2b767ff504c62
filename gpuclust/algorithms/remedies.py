"""For each method, the settings to try after a degenerate result, the likeliest first."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuclust.algorithms.outcomes import ONE_CLUSTER, rounded
from gpuclust.algorithms.radius import DECAYING, estimate_eps, suitable_gamma, typical_radius
from gpuclust.backend import get_backend
from gpuclust.backend.metric import Metric, parse_metric
from gpuclust.data.dataset import Dataset

Settings = Iterator[dict[str, Any]]
USUAL_MIN_SAMPLES = 5


class Remedy(NamedTuple):
    parameter: str  # the one that matters most
    settings: Callable[[Any, Dataset, str], Settings]
    max_values: int = 20_000  # the largest input, in rows times columns (at least 4), on which settings are tried


def remedy_for(model: Any, outcome: str) -> Remedy | None:
    """None if the user asked for such a result, or the method has no parameter that would change it."""
    name = next((cls.__name__ for cls in type(model).__mro__ if cls.__name__ in REMEDIES), None)
    k = getattr(model, "n_clusters", None)
    if name == "SpectralClustering":
        return REMEDIES[name] if k != 1 and outcome == ONE_CLUSTER and not model._precomputed else None
    if name is None or k is not None or (outcome == ONE_CLUSTER and getattr(model, "allow_single_cluster", False)):
        return None
    # One cluster in a subspace, amid noise, is a finding.
    if name == "CLIQUE" and outcome == ONE_CLUSTER and len(model.subspaces_[0]) < model.n_features_in_:
        return None
    return REMEDIES[name]


def _metric(model: Any) -> Metric:
    return parse_metric(
        getattr(model, "metric", "euclidean"), getattr(model, "p", None), getattr(model, "metric_params", None)
    )


def _eps(model: Any, dataset: Dataset, min_samples: int) -> float:
    return rounded(estimate_eps(dataset, min_samples, _metric(model), get_backend(model.device_), quick=True))


def _radii(model: Any, dataset: Dataset, factors: tuple[float, ...]) -> list[float]:
    """Multiples of the distance within which the typical row has sqrt(n) rows, or 100 if that is fewer."""
    count = min(math.isqrt(len(dataset)), 100)
    radius = typical_radius(dataset, count, _metric(model), get_backend(model.device_))
    return [rounded(radius * factor) for factor in factors]


def _dbscan(model: Any, dataset: Dataset, outcome: str) -> Settings:
    if model.min_samples < len(dataset) / 4:
        yield {"eps": _eps(model, dataset, model.min_samples)}
    if model.min_samples != USUAL_MIN_SAMPLES:
        yield {"eps": _eps(model, dataset, USUAL_MIN_SAMPLES), "min_samples": USUAL_MIN_SAMPLES}


def _optics(model: Any, dataset: Dataset, outcome: str) -> Settings:
    if model.cluster_method == "dbscan":
        eps = _eps(model, dataset, USUAL_MIN_SAMPLES)
        yield {"eps": eps, "max_eps": max(eps, model.max_eps), "min_samples": USUAL_MIN_SAMPLES}
        return
    if outcome != ONE_CLUSTER:
        yield {"max_eps": math.inf}
    yield {"xi": 0.05, "min_samples": USUAL_MIN_SAMPLES, "min_cluster_size": None}
    yield {"xi": 0.01, "min_samples": 3, "min_cluster_size": None}


def _hdbscan(model: Any, dataset: Dataset, outcome: str) -> Settings:
    if outcome == ONE_CLUSTER:
        yield {"cluster_selection_epsilon": 0.0}
        yield {"cluster_selection_method": "leaf", "cluster_selection_epsilon": 0.0}
    else:
        yield {"min_cluster_size": min(model.min_cluster_size, 15), "min_samples": None, "max_cluster_size": None}
        yield {"min_cluster_size": min(model.min_cluster_size, 5), "min_samples": 2}


def _mean_shift(model: Any, dataset: Dataset, outcome: str) -> Settings:
    return ({"bandwidth": radius} for radius in _radii(model, dataset, (2, 1, 0.7)))


def _denclue(model: Any, dataset: Dataset, outcome: str) -> Settings:
    return ({"bandwidth": radius, "min_density": None} for radius in _radii(model, dataset, (0.5, 0.3, 0.2)))


def _birch(model: Any, dataset: Dataset, outcome: str) -> Settings:
    return ({"threshold": radius} for radius in _radii(model, dataset, (2, 1, 0.7)))


def _grid(model: Any, dataset: Dataset, outcome: str) -> Settings:
    """The defaults, and then grids of a few rows a cell."""
    given = model.get_params()
    defaults: dict[str, Any] = {
        name: "auto" for name in ("n_cells", "threshold", "min_count", "min_cluster_size") if name in given
    }
    defaults |= {"level": 1} if "level" in given else {}
    yield defaults
    n, d = dataset.shape
    for rows_in_cell in (4, 1):
        yield defaults | {"n_cells": max(round((n / rows_in_cell) ** (1 / d)), 3)}


def _height(model: Any, dataset: Dataset, outcome: str) -> Settings:
    """Cuts between the last joins, the widest gap first."""
    heights = np.sort(model.distances_)[-math.isqrt(len(dataset)) :]
    for place in np.argsort(-np.diff(heights), kind="stable"):
        # Undoing the joins of a few outliers would still leave one cluster.
        height = rounded((heights[place] + heights[place + 1]) / 2)
        if np.bincount(model.cut(distance_threshold=height)).max() < 0.9 * len(dataset):
            yield {"distance_threshold": height}
            return


def _affinity_propagation(model: Any, dataset: Dataset, outcome: str) -> Settings:
    similarities = model.affinity_matrix_[np.triu_indices(min(len(dataset), 1000), 1)]
    for share in (0.5, 0.9, 0.1):
        yield {"preference": rounded(np.quantile(similarities, share)), "damping": max(model.damping, 0.9)}


def _leiden(model: Any, dataset: Dataset, outcome: str) -> Settings:
    return ({"resolution": value} for value in (1.0, 4.0 if outcome == ONE_CLUSTER else 0.25))


def _spectral(model: Any, dataset: Dataset, outcome: str) -> Settings:
    if model.affinity in DECAYING:
        yield {"gamma": rounded(suitable_gamma(dataset, get_backend(model.device_), model.affinity))}
    yield {"affinity": "nearest_neighbors", "n_neighbors": max(model.n_neighbors, 30)}


REMEDIES = {
    "AffinityPropagation": Remedy("preference", _affinity_propagation, 4_000),
    "AgglomerativeClustering": Remedy("distance_threshold", _height),
    "Birch": Remedy("threshold", _birch),
    "CLIQUE": Remedy("threshold", _grid, 100_000),
    "DBSCAN": Remedy("eps", _dbscan, 100_000),
    "DENCLUE": Remedy("bandwidth", _denclue),
    "DIANA": Remedy("distance_threshold", _height),
    "HDBSCAN": Remedy("min_cluster_size", _hdbscan),
    "Leiden": Remedy("resolution", _leiden),
    "MeanShift": Remedy("bandwidth", _mean_shift),
    "OPTICS": Remedy("min_samples", _optics),
    "STING": Remedy("n_cells", _grid, 100_000),
    "SpectralClustering": Remedy("gamma", _spectral, 8_000),
    "WaveCluster": Remedy("n_cells", _grid, 100_000),
}
