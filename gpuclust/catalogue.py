"""Where each public name lives, so that it can be imported on first use."""

ESTIMATORS = {
    "AutoCluster": "gpuclust.algorithms.community.auto_cluster",
    "Leiden": "gpuclust.algorithms.community.leiden",
    "KMeans": "gpuclust.algorithms.centroid.kmeans",
    "GaussianMixture": "gpuclust.algorithms.mixture.gaussian_mixture",
    "KMedoids": "gpuclust.algorithms.prototype.kmedoids",
    "CLARANS": "gpuclust.algorithms.prototype.clarans",
    "LVQ": "gpuclust.algorithms.prototype.lvq",
    "SOM": "gpuclust.algorithms.prototype.som",
    "DBSCAN": "gpuclust.algorithms.density.dbscan",
    "HDBSCAN": "gpuclust.algorithms.density.hdbscan",
    "OPTICS": "gpuclust.algorithms.density.optics",
    "MeanShift": "gpuclust.algorithms.density.mean_shift",
    "DENCLUE": "gpuclust.algorithms.density.denclue",
    "AgglomerativeClustering": "gpuclust.algorithms.hierarchical.agglomerative",
    "DIANA": "gpuclust.algorithms.hierarchical.diana",
    "Birch": "gpuclust.algorithms.hierarchical.birch",
    "CURE": "gpuclust.algorithms.hierarchical.cure",
    "Chameleon": "gpuclust.algorithms.graph.chameleon",
    "SpectralClustering": "gpuclust.algorithms.graph.spectral",
    "AffinityPropagation": "gpuclust.algorithms.graph.affinity_propagation",
    "STING": "gpuclust.algorithms.grid.sting",
    "CLIQUE": "gpuclust.algorithms.grid.clique",
    "WaveCluster": "gpuclust.algorithms.grid.wavecluster",
    "Cobweb": "gpuclust.algorithms.conceptual.cobweb",
    "KNeighborsTransformer": "gpuclust.algorithms.graph.kneighbors_transformer",
    "UMAP": "gpuclust.algorithms.manifold.umap",
    "ValueDifferenceEncoder": "gpuclust.algorithms.value_difference",
}

# Those of them that turn rows into other rows, and give no labels.
TRANSFORMERS = ("KNeighborsTransformer", "UMAP", "ValueDifferenceEncoder")

FUNCTIONS = {
    "checkpointing": "gpuclust.data.checkpoint",
    "choose_k": "gpuclust.algorithms.choose_k",
    "config_context": "gpuclust.config",
    "deduplicate": "gpuclust.curation.deduplicate",
    "k_distances": "gpuclust.neighbors.search",
    "load": "gpuclust.persistence.model_file",
    "name_clusters": "gpuclust.naming.name_clusters",
    "nearest_neighbors": "gpuclust.neighbors.search",
    "neighbor_graph": "gpuclust.neighbors.graph",
    "KnnGraph": "gpuclust.neighbors.knn_graph",
    "open_dataset": "gpuclust.io.open_dataset",
    "pairwise_distances": "gpuclust.neighbors.pairwise",
}

SUBMODULES = ("metrics", "outliers", "plot")
