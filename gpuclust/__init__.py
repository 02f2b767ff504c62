"""Exact, fast clustering of large embedding sets, on CPUs and NVIDIA GPUs.

Public names are imported on first use, so that `gpuclust --help` pays for neither Numba nor scikit-learn.
Editors and type checkers read the imports below instead.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuclust.catalogue import ESTIMATORS, FUNCTIONS, SUBMODULES

__version__ = "0.3.0"

if TYPE_CHECKING:
    from sklearn.cluster import cluster_optics_dbscan as cluster_optics_dbscan
    from sklearn.cluster import get_bin_seeds as get_bin_seeds

    from gpuclust import metrics as metrics
    from gpuclust import outliers as outliers
    from gpuclust import plot as plot
    from gpuclust.algorithms.centroid.kmeans import KMeans as KMeans
    from gpuclust.algorithms.centroid.mini_batch import MiniBatchKMeans as MiniBatchKMeans
    from gpuclust.algorithms.choose_k import choose_k as choose_k
    from gpuclust.algorithms.community.auto_cluster import AutoCluster as AutoCluster
    from gpuclust.algorithms.community.leiden import Leiden as Leiden
    from gpuclust.algorithms.conceptual.cobweb import Cobweb as Cobweb
    from gpuclust.algorithms.density.dbscan import DBSCAN as DBSCAN
    from gpuclust.algorithms.density.denclue import DENCLUE as DENCLUE
    from gpuclust.algorithms.density.hdbscan import HDBSCAN as HDBSCAN
    from gpuclust.algorithms.density.mean_shift import MeanShift as MeanShift
    from gpuclust.algorithms.density.optics import OPTICS as OPTICS
    from gpuclust.algorithms.functions import affinity_propagation as affinity_propagation
    from gpuclust.algorithms.functions import cluster_optics_xi as cluster_optics_xi
    from gpuclust.algorithms.functions import compute_optics_graph as compute_optics_graph
    from gpuclust.algorithms.functions import dbscan as dbscan
    from gpuclust.algorithms.functions import estimate_bandwidth as estimate_bandwidth
    from gpuclust.algorithms.functions import k_means as k_means
    from gpuclust.algorithms.functions import kmeans_plusplus as kmeans_plusplus
    from gpuclust.algorithms.functions import linkage_tree as linkage_tree
    from gpuclust.algorithms.functions import mean_shift as mean_shift
    from gpuclust.algorithms.functions import spectral_clustering as spectral_clustering
    from gpuclust.algorithms.functions import ward_tree as ward_tree
    from gpuclust.algorithms.graph.affinity_propagation import AffinityPropagation as AffinityPropagation
    from gpuclust.algorithms.graph.chameleon import Chameleon as Chameleon
    from gpuclust.algorithms.graph.kneighbors_transformer import KNeighborsTransformer as KNeighborsTransformer
    from gpuclust.algorithms.graph.spectral import SpectralClustering as SpectralClustering
    from gpuclust.algorithms.grid.clique import CLIQUE as CLIQUE
    from gpuclust.algorithms.grid.sting import STING as STING
    from gpuclust.algorithms.grid.wavecluster import WaveCluster as WaveCluster
    from gpuclust.algorithms.hierarchical.agglomerative import AgglomerativeClustering as AgglomerativeClustering
    from gpuclust.algorithms.hierarchical.birch import Birch as Birch
    from gpuclust.algorithms.hierarchical.cure import CURE as CURE
    from gpuclust.algorithms.hierarchical.diana import DIANA as DIANA
    from gpuclust.algorithms.manifold.umap import UMAP as UMAP
    from gpuclust.algorithms.mixture.gaussian_mixture import GaussianMixture as GaussianMixture
    from gpuclust.algorithms.prototype.clarans import CLARANS as CLARANS
    from gpuclust.algorithms.prototype.kmedoids import KMedoids as KMedoids
    from gpuclust.algorithms.prototype.lvq import LVQ as LVQ
    from gpuclust.algorithms.prototype.som import SOM as SOM
    from gpuclust.algorithms.value_difference import ValueDifferenceEncoder as ValueDifferenceEncoder
    from gpuclust.cli.exporting import export as export
    from gpuclust.config import config_context as config_context
    from gpuclust.curation.deduplicate import deduplicate as deduplicate
    from gpuclust.curation.sample import sample as sample
    from gpuclust.data.checkpoint import checkpointing as checkpointing
    from gpuclust.io.open_dataset import open_dataset as open_dataset
    from gpuclust.naming.name_clusters import name_clusters as name_clusters
    from gpuclust.neighbors.graph import neighbor_graph as neighbor_graph
    from gpuclust.neighbors.knn_graph import KnnGraph as KnnGraph
    from gpuclust.neighbors.pairwise import pairwise_distances as pairwise_distances
    from gpuclust.neighbors.search import k_distances as k_distances
    from gpuclust.neighbors.search import nearest_neighbors as nearest_neighbors
    from gpuclust.persistence.model_file import load as load
    from gpuclust.plot.report.api import report as report
else:
    __all__ = [*ESTIMATORS, *FUNCTIONS]

    def __getattr__(name: str) -> Any:
        if name in SUBMODULES:
            return import_module(f"gpuclust.{name}")
        if module := ESTIMATORS.get(name) or FUNCTIONS.get(name):
            return getattr(import_module(module), name)
        raise AttributeError(f"module 'gpuclust' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, *SUBMODULES]
