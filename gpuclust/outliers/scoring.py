"""An outlier score for each row, by whatever the fitted model knows of where rows belong."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from gpuclust.algorithms.base import Estimator, like_input
from gpuclust.algorithms.density.fitted_rows import FittedRows
from gpuclust.algorithms.mixed_table import distinct
from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import Metric, parse_metric
from gpuclust.backend.protocol import Array, Detail
from gpuclust.data.executor import Chunk
from gpuclust.data.inputs import as_dataset
from gpuclust.neighbors.index import check_chunk, precomputed_queries
from gpuclust.neighbors.search import k_distances
from gpuclust.structures.cells import Grid, cell_coordinates

# The row itself is the first of these.
NEIGHBORS = 6
# Neighbours, and values of rows, are held this many at a time.
BLOCK_VALUES = 2**20


def scores(model: Any, X: Any) -> Array:
    """A float64 score for each row of X under a fitted model, on the model's device. Higher is odder.

    ============================================================  ================================================
    KMeans, KMedoids, CLARANS, LVQ, SOM, MeanShift, CURE, Birch,  the distance to the nearest prototype
    AffinityPropagation
    GaussianMixture, Cobweb                                       minus the log-likelihood
    DENCLUE                                                       minus the density
    DBSCAN, HDBSCAN, OPTICS                                       the distance to the min_samples-th nearest core
                                                                  row (DBSCAN) or fitted row
    STING, WaveCluster, CLIQUE                                    the distance to the nearest cell of a cluster
    AutoCluster                                                   its own outlier score
    AgglomerativeClustering, DIANA, Chameleon, Spectral, Leiden   the distance to the 5th nearest other row of X
    ============================================================  ================================================

    The last five keep neither rows nor prototypes, so X must be the fitted rows, or as many new ones. A model that
    found no cluster is scored in the same way. `model` may also be a Pipeline that ends in one of these.

    Examples
    --------
    >>> from gpuclust import KMeans, outliers
    >>> outliers.scores(KMeans(2, random_state=0).fit([[0], [2], [10], [12]]), [[1], [40]]).tolist()
    [0.0, 29.0]
    """
    if isinstance(model, Pipeline):
        return scores(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
    known = [kind.__name__ for kind in type(model).__mro__ if kind.__name__ in _SCORERS]
    if not (known and isinstance(model, Estimator)):
        raise TypeError(f"scores needs one of gpuclust's fitted clustering models, not a {type(model).__name__}.")
    check_is_fitted(model)
    return like_input(to_host(_SCORERS[known[0]](model, X)).astype(np.float64, copy=False), X)


def _to_prototypes(model: Any, X: Any) -> Array:
    return model.predict_table(X)["distance"]


def _to_exemplars(model: Any, X: Any) -> Array:
    exemplars = np.asarray(model.cluster_centers_indices_)
    if model.affinity == "precomputed":
        return -_affinities(model, X)[:, exemplars if len(exemplars) else slice(None)].max(axis=1)
    return _to_references(model, X, model.cluster_centers_) if len(exemplars) else _to_one_another(model, X)


def _to_core_rows(model: Any, X: Any) -> Array:
    if model._precomputed:
        return _to_given(model, X, model.min_samples)
    return _to_references(model, X, model.components_, model.min_samples, _metric_of(model))


def _to_fitted_rows(model: Any, X: Any) -> Array:
    if model._precomputed:
        return _to_given(model, X, model._min_samples)
    return _to_references(model, X, model._fitted_rows().values, model._min_samples, _metric_of(model))


def _to_sting_cells(model: Any, X: Any) -> Array:
    return _to_cells(model, X, model._grid, model._keys[model._cell_labels[: len(model._keys)] >= 0])


def _to_wavelet_cells(model: Any, X: Any) -> Array:
    found = model.resolutions_[model.level]
    return _to_cells(model, X, Grid(*found[:3]), found.keys[found.labels >= 0])


def _to_cells(model: Any, X: Any, grid: Grid, keys: np.ndarray) -> Array:
    return _to_references(model, X, grid.low + (cell_coordinates(keys, grid.shape) + 0.5) * grid.widths)


def _to_units(model: Any, X: Any) -> Array:
    """CLIQUE: the root mean square, in cells and over a cluster's own columns, of the offset from its nearest unit."""
    if not model.units_:
        return _to_one_another(model, X)
    with model._predicting() as backend:
        step = partial(_unit_offsets, model._grid, model.subspaces_, model.units_)
        return model._executor(X, backend, reset=False).map(step)[0]


def _unit_offsets(grid: Grid, subspaces: list[tuple[int, ...]], units: list[np.ndarray], chunk: Chunk) -> tuple[Array]:
    backend, xp, (n, d) = chunk.backend, chunk.backend.xp, chunk.points.shape
    low, widths = backend.asarray(grid.low), backend.asarray(np.where(grid.widths > 0, grid.widths, 1))
    least, size = xp.full(n, np.inf), max(1, BLOCK_VALUES // d)
    for start in range(0, n, size):
        places = (chunk.points.take(xp.arange(start, min(start + size, n))) - low) / widths
        for columns, own in zip(subspaces, units, strict=True):
            projected = backend.points(places[:, backend.asarray(np.array(columns))])
            squared = projected.nearest(backend.asarray(own + 0.5), detail=Detail.DISTANCES).squared
            least[start : start + size] = xp.minimum(least[start : start + size], squared / len(columns))
    return (xp.sqrt(least),)


def _unlikelihood_in_concept(model: Any, X: Any) -> Array:
    """Cobweb: under the row's own cluster, with independent columns, and one imagined row for unseen values."""
    hosts, concepts, (columns, _) = to_host(model.predict(X)), model.clusters_, model._columns(X, reset=False)
    sizes = np.array([concept.size for concept in concepts])
    total = -np.log(sizes / sizes.sum())[hosts]
    for place, name in enumerate(getattr(model, "feature_names_in_", range(len(columns)))):
        if name in concepts[0].nominal:
            values, codes = distinct(columns[place])
            shares = np.array([[concept.nominal[name].get(value, 0) for value in values] for concept in concepts])
            total -= np.log(np.maximum(shares[hosts, codes] * sizes[hosts], 0.5) / (sizes[hosts] + 1))
        else:
            means, spreads = np.array([concept.numeric[name] for concept in concepts]).T
            # A cluster of one row, or of copies, has no spread of its own.
            spreads = np.maximum(spreads, model.acuity * model.concept(0).numeric[name][1] or 1)[hosts]
            deviations = (columns[place].astype(np.float64) - means[hosts]) / spreads
            total += np.square(deviations) / 2 + np.log(spreads * math.sqrt(2 * math.pi))
    return total


def _by_affinity(model: Any, X: Any) -> Array:
    if model.affinity != "precomputed":
        return _to_one_another(model, X)
    return -np.asarray(_affinities(model, X).sum(axis=1)).ravel()


def _affinities(model: Any, X: Any) -> Any:
    matrix = X if scipy.sparse.issparse(X) else to_host(as_dataset(X).read())
    if matrix.shape[1] != len(model.labels_):
        raise ValueError(f"X has {matrix.shape[1]} columns, but the model was fitted on {len(model.labels_)} rows.")
    return matrix


def _to_one_another(model: Any, X: Any) -> Array:
    rows = model._input(X, reset=False)
    if rows.shape[0] < 2:
        raise ValueError(f"This {type(model).__name__} scores rows by their neighbours in X; pass all the rows.")
    max_rank = _fewest_listed(rows) if scipy.sparse.issparse(rows) else rows.shape[0]
    return k_distances(rows, min(NEIGHBORS, max_rank), _metric_of(model), device=model.device)


def _fewest_listed(graph: Any) -> int:
    return max(int(np.diff(graph.tocsr().indptr).min()), 2)


def _to_given(model: Any, X: Any, rank: int) -> Array:
    """From precomputed distances to all the fitted rows. It is infinite if a sparse row lists too few."""
    with model._predicting() as backend:
        index, queries = precomputed_queries(X, len(model.labels_), backend)
        return index.neighbors(min(max(rank, 2), index.size), queries).reduced[:, -1]


def _to_references(model: Any, X: Any, references: np.ndarray, rank: int = 1, metric: Metric | None = None) -> Array:
    if not references.shape[0]:
        return _to_one_another(model, X)
    fitted = FittedRows(references, metric or Metric())
    with model._predicting() as backend:
        executor = model._executor(X, backend, reset=False, **fitted.reading)
        return executor.map(partial(_distances_to_rank, fitted, min(rank, references.shape[0])))[0]


def _distances_to_rank(fitted: FittedRows, rank: int, chunk: Chunk) -> tuple[Array]:
    xp, n, index = chunk.backend.xp, chunk.points.shape[0], fitted.index(chunk.backend)
    check_chunk(chunk, fitted.metric)
    reduced, size = xp.empty(n), max(1, BLOCK_VALUES // rank)
    for start in range(0, n, size):
        found = index.neighbors(rank, chunk.points, xp.arange(start, min(start + size, n)))
        reduced[start : start + size] = found.reduced[:, -1]
    return (fitted.metric.distance(reduced),)


def _metric_of(model: Any) -> Metric:
    if getattr(model, "affinity", None) == "precomputed_nearest_neighbors":
        return Metric("precomputed")
    settings = model.get_params(deep=False)
    return parse_metric(settings.get("metric", "euclidean"), settings.get("p"), settings.get("metric_params"))


_SCORERS: dict[str, Callable[[Any, Any], Array]] = {
    **dict.fromkeys(("KMeans", "KMedoids", "CLARANS", "LVQ", "SOM", "MeanShift", "CURE"), _to_prototypes),
    **dict.fromkeys(("AgglomerativeClustering", "DIANA", "Chameleon", "Leiden"), _to_one_another),
    **dict.fromkeys(("HDBSCAN", "OPTICS"), _to_fitted_rows),
    "AffinityPropagation": _to_exemplars,
    "AutoCluster": lambda model, X: model.predict_table(X)["outlier_score"],
    "Birch": lambda model, X: _to_references(model, X, model.subcluster_centers_),
    "CLIQUE": _to_units,
    "Cobweb": _unlikelihood_in_concept,
    "DBSCAN": _to_core_rows,
    "DENCLUE": lambda model, X: -model.predict_table(X)["density"],
    "GaussianMixture": lambda model, X: -model.score_samples(X),
    "SpectralClustering": _by_affinity,
    "STING": _to_sting_cells,
    "WaveCluster": _to_wavelet_cells,
}
