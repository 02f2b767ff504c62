"""Distances and validity indices. Names are imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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
    "completeness_score": "metrics.agreement",
    "homogeneity_completeness_v_measure": "metrics.agreement",
    "homogeneity_score": "metrics.agreement",
    "v_measure_score": "metrics.agreement",
    "validity_index": "metrics.dbcv",
    "consensus_score": "sklearn.metrics.cluster",
    "contingency_matrix": "sklearn.metrics.cluster",
    "expected_mutual_information": "sklearn.metrics.cluster",
    "pair_confusion_matrix": "sklearn.metrics.cluster",
}

if TYPE_CHECKING:
    from sklearn.metrics.cluster import consensus_score as consensus_score
    from sklearn.metrics.cluster import contingency_matrix as contingency_matrix
    from sklearn.metrics.cluster import expected_mutual_information as expected_mutual_information
    from sklearn.metrics.cluster import pair_confusion_matrix as pair_confusion_matrix

    from gpuclust.metrics.agreement import adjusted_mutual_info_score as adjusted_mutual_info_score
    from gpuclust.metrics.agreement import adjusted_rand_score as adjusted_rand_score
    from gpuclust.metrics.agreement import completeness_score as completeness_score
    from gpuclust.metrics.agreement import fowlkes_mallows_score as fowlkes_mallows_score
    from gpuclust.metrics.agreement import homogeneity_completeness_v_measure as homogeneity_completeness_v_measure
    from gpuclust.metrics.agreement import homogeneity_score as homogeneity_score
    from gpuclust.metrics.agreement import mutual_info_score as mutual_info_score
    from gpuclust.metrics.agreement import normalized_mutual_info_score as normalized_mutual_info_score
    from gpuclust.metrics.agreement import pair_jaccard_score as pair_jaccard_score
    from gpuclust.metrics.agreement import rand_score as rand_score
    from gpuclust.metrics.agreement import v_measure_score as v_measure_score
    from gpuclust.metrics.dbcv import validity_index as validity_index
    from gpuclust.metrics.dispersion import calinski_harabasz_score as calinski_harabasz_score
    from gpuclust.metrics.dispersion import davies_bouldin_score as davies_bouldin_score
    from gpuclust.metrics.dunn import dunn_score as dunn_score
    from gpuclust.metrics.silhouette import silhouette_estimate as silhouette_estimate
    from gpuclust.metrics.silhouette import silhouette_samples as silhouette_samples
    from gpuclust.metrics.silhouette import silhouette_score as silhouette_score
    from gpuclust.neighbors.pairwise import pairwise_distances as pairwise_distances
    from gpuclust.neighbors.search import k_distances as k_distances
    from gpuclust.neighbors.search import nearest_neighbors as nearest_neighbors
else:
    __all__ = [*_MODULES]

    def __getattr__(name: str) -> Any:
        if module := _MODULES.get(name):
            return getattr(import_module(module if module.startswith("sklearn") else f"gpuclust.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
