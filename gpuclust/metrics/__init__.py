"""Distances and validity indices. Names are imported on first use."""

from importlib import import_module
from typing import Any

_MODULES = {
    "pairwise_distances": "neighbors.pairwise",
    "k_distances": "neighbors.search",
    "nearest_neighbors": "neighbors.search",
    "silhouette_estimate": "metrics.silhouette",
    "silhouette_samples": "metrics.silhouette",
    "silhouette_score": "metrics.silhouette",
    "calinski_harabasz_score": "metrics.dispersion",
    "davies_bouldin_score": "metrics.dispersion",
    "dunn_score": "metrics.dunn",
    "adjusted_mutual_info_score": "metrics.agreement",
    "adjusted_rand_score": "metrics.agreement",
    "fowlkes_mallows_score": "metrics.agreement",
    "mutual_info_score": "metrics.agreement",
    "normalized_mutual_info_score": "metrics.agreement",
    "pair_jaccard_score": "metrics.agreement",
    "rand_score": "metrics.agreement",
}
__all__ = [*_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"gpuclust.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
