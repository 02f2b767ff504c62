"""The functions of `sklearn.cluster`, with its arguments and results. Further keywords go to the estimator."""

import math
import warnings
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

import gpuclust
from gpuclust.algorithms.base import require_rows
from gpuclust.algorithms.density.climbing import distances_to_rank
from gpuclust.algorithms.density.fitted_rows import threads_for
from gpuclust.algorithms.density.optics import row_count
from gpuclust.algorithms.density.optics_clusters import steep_clusters
from gpuclust.backend import get_backend
from gpuclust.backend.arrays import result_dtype, to_host
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import quiet
from gpuclust.centroids.seeding import kmeans_plus_plus
from gpuclust.data.binding import all_points
from gpuclust.data.executor import ResidentExecutor
from gpuclust.data.inputs import as_dataset, as_weights
from gpuclust.data.seeds import generator
from gpuclust.neighbors.index import given_rows, open_index
from gpuclust.sklearn_private import POSITIVE_INTEGER, Interval, validate_params


def k_means(
    X: Any, n_clusters: int, *, sample_weight: Any = None, return_n_iter: bool = False, **parameters: Any
) -> tuple[Any, ...]:
    """The centres, the labels and the loss of `KMeans`, and its passes if `return_n_iter`."""
    model = gpuclust.KMeans(n_clusters, **parameters).fit(X, sample_weight=sample_weight)
    result = model.cluster_centers_, model.labels_, model.inertia_
    return (*result, model.n_iter_) if return_n_iter else result


@validate_params(
    {"n_clusters": [POSITIVE_INTEGER], "random_state": ["random_state"], "n_local_trials": [POSITIVE_INTEGER, None]},
    prefer_skip_nested_validation=True,
)
def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: Any = None,
    n_local_trials: int | None = None,
    device: str = "auto",
) -> tuple[np.ndarray, np.ndarray]:
    """Centres by greedy k-means++ on all rows, and their row numbers.

    Each is the best of `n_local_trials` draws, 2 + log(n_clusters) by default. After the first 17, a round draws
    a sixteenth as many as there are already. `x_squared_norms` is not needed: only its length is checked.
    """
    dataset, backend = as_dataset(X), get_backend(device)
    require_rows(len(dataset), n_clusters)
    if x_squared_norms is not None and len(x_squared_norms) != len(dataset):
        raise ValueError(f"The length of x_squared_norms is {len(x_squared_norms):,}, but X has {len(dataset):,} rows.")
    weights, trials = as_weights(sample_weight, len(dataset)), n_local_trials or 2 + int(math.log(n_clusters))
    with backend.active():
        points = all_points(dataset, backend, job="k-means++", keep_sparse=True)
        rows = ResidentExecutor(backend, points, dataset.dtype, weights)
        chosen = kmeans_plus_plus(rows, n_clusters, generator(random_state), 1 / 16, trials)
        return to_host(rows.take(chosen)).astype(result_dtype(dataset.dtype)), chosen


def dbscan(
    X: Any, eps: float = 0.5, *, metric: Any = "minkowski", sample_weight: Any = None, **parameters: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the core rows, and the labels, of `DBSCAN`."""
    model = gpuclust.DBSCAN(eps, metric=metric, **parameters).fit(X, sample_weight=sample_weight)
    return model.core_sample_indices_, model.labels_


def mean_shift(X: Any, **parameters: Any) -> tuple[np.ndarray, np.ndarray]:
    """The centres and the labels of `MeanShift`."""
    model = gpuclust.MeanShift(**parameters).fit(X)
    return model.cluster_centers_, model.labels_


@validate_params(
    {"quantile": [Interval(Real, 0, 1, closed="both")], "n_samples": [POSITIVE_INTEGER, None]},
    prefer_skip_nested_validation=True,
)
def estimate_bandwidth(
    X: Any,
    *,
    quantile: float = 0.3,
    n_samples: int | None = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    device: str = "auto",
) -> float:
    """The mean distance within which a row has this `quantile` of the rows, or of `n_samples` random ones."""
    backend = get_backend(device)
    with backend.active(), threads_for(n_jobs):
        index = open_index(X, backend, Metric(), "estimate_bandwidth")
        if n_samples is not None:
            sample = check_random_state(random_state).permutation(index.size)[:n_samples]
            index = open_index(given_rows(index, sample, backend), backend, Metric())
        rank = max(int(index.size * quantile), 1)
        return distances_to_rank(index, backend, np.arange(index.size), rank, quiet).mean()


def affinity_propagation(S: Any, *, return_n_iter: bool = False, **parameters: Any) -> tuple[Any, ...]:
    """The exemplars' rows and the labels of `AffinityPropagation` on similarities, and its iterations if asked."""
    model = gpuclust.AffinityPropagation(affinity="precomputed", **parameters).fit(S)
    result = model.cluster_centers_indices_, model.labels_
    return (*result, model.n_iter_) if return_n_iter else result


def spectral_clustering(affinity: Any, **parameters: Any) -> np.ndarray:
    """The labels of `SpectralClustering` on a dense or sparse matrix of affinities."""
    return gpuclust.SpectralClustering(affinity="precomputed", **parameters).fit(affinity).labels_


def compute_optics_graph(X: Any, **parameters: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The ordering, core distances, reachabilities and predecessors of `OPTICS`."""
    model = gpuclust.OPTICS(**parameters).fit(X)
    return model.ordering_, model.core_distances_, model.reachability_, model.predecessor_


@validate_params(
    {name: gpuclust.OPTICS._parameter_constraints[name] for name in ("min_samples", "min_cluster_size", "xi")},
    prefer_skip_nested_validation=True,
)
def cluster_optics_xi(
    *,
    reachability: np.ndarray,
    predecessor: np.ndarray,
    ordering: np.ndarray,
    min_samples: float,
    min_cluster_size: float | None = None,
    xi: float = 0.05,
    predecessor_correction: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """The labels and the hierarchy that `OPTICS` reads from an ordering by steepness."""
    n = len(reachability)
    if not len(predecessor) == len(ordering) == n:
        raise ValueError("reachability, predecessor and ordering must have the same length.")
    sizes = row_count(min_samples, n, "min_samples"), row_count(min_cluster_size or min_samples, n, "min_cluster_size")
    return steep_clusters(ordering, reachability, predecessor, xi, *sizes, predecessor_correction)


def ward_tree(X: Any, **parameters: Any) -> tuple[Any, ...]:
    """`linkage_tree` with Ward's linkage."""
    return linkage_tree(X, linkage="ward", **parameters)


def linkage_tree(
    X: Any,
    connectivity: Any = None,
    n_clusters: int | None = None,
    linkage: str = "complete",
    affinity: Any = "euclidean",
    return_distance: bool = False,
    **parameters: Any,
) -> tuple[Any, ...]:
    """The children, connected components, leaves and parents of `AgglomerativeClustering`, and its heights if asked.

    With `connectivity`, the tree stops at `n_clusters`. Without, it is whole, the parents are None, and a callable
    `affinity` takes X and returns all its distances.
    """
    if isinstance(X, np.ndarray | list) and np.ndim(X) == 1:
        X = np.reshape(X, (-1, 1))
    if connectivity is None and callable(affinity):
        X, affinity = affinity(X), "precomputed"
    if connectivity is None and n_clusters is not None:
        warnings.warn("Without connectivity the whole tree is built, whatever n_clusters is.", stacklevel=2)
        n_clusters = None
    model = gpuclust.AgglomerativeClustering(
        n_clusters or 1, linkage=linkage, metric=affinity, connectivity=connectivity, **parameters
    ).fit(X)
    n, parents = model.n_leaves_, None
    children = model.children_[: n - model.n_clusters_]
    if connectivity is not None:
        parents = np.arange(n + len(children))
        parents[children] = np.arange(n, len(parents))[:, None]
    result = children, model.n_connected_components_, n, parents
    return (*result, model.distances_[: len(children)]) if return_distance else result
