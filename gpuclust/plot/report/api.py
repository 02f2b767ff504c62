"""`gpuclust.report`."""

import os
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

import gpuclust
from gpuclust.atomic import atomic_write
from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import METRIC_CONSTRAINT, Metric, parse_metric
from gpuclust.curation.deduplicate import Duplicates
from gpuclust.data.inputs import as_dataset
from gpuclust.metrics.partition import as_labels
from gpuclust.plot.report.clustering import Clustering, clustering_page
from gpuclust.plot.report.duplicates import Pairs, duplicates_page
from gpuclust.plot.report.excerpt import Reader, as_text
from gpuclust.plot.report.render import Heading, listed
from gpuclust.sklearn_private import POSITIVE_INTEGER, Interval, validate_params


@validate_params(
    {
        "path": [str, os.PathLike],
        "title": [str, None],
        "metric": [*METRIC_CONSTRAINT, None],
        "examples": [Interval(Integral, 1, 50, closed="both")],
        "map_rows": [POSITIVE_INTEGER, None],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=True,
)
def report(
    X: Any,
    model: Any,
    path: str | os.PathLike[str],
    texts: Any = None,
    *,
    ids: Any = None,
    title: str | None = None,
    metric: Any = None,
    embedding: Any = None,
    examples: int = 5,
    map_rows: int | None = None,
    random_state: Any = 0,
    device: str = "auto",
    verbose: bool = False,
) -> Path:
    """Write one HTML page that opens offline: a map of the clusters with their names, their rows, and a search.

    Parameters
    ----------
    X : array or Dataset of shape (n, d)
        The rows that were clustered.
    model : fitted estimator, labels, or the result of `deduplicate`
        An estimator gives the metric and any levels. Labels have the shape (n,), or (levels, n) from coarse to
        fine, with -1 for noise.
    path : str or path
    texts, ids : list or column of n values, default=None
        Texts name the clusters. Ids are the row numbers by default. Whoever gets the page can read both.
    title : str, default=None
    metric : str or callable, default=None
        In place of the estimator's. For plain labels it is "euclidean".
    embedding : array of shape (n, 2), default=None
        A map that you have already.
    examples : int, default=5
        Typical rows, and outlying rows, for each cluster.
    map_rows : int, default=None
        The size of the sample for the map and the search: by default up to 150,000 rows, as their texts allow.
    random_state : int, RandomState or None, default=0
    device : str, default="auto"
    verbose : bool, default=False

    Returns
    -------
    The path.

    Examples
    --------
    >>> import tempfile
    >>> from gpuclust import report
    >>> X, texts = [[0, 0], [0, 1], [9, 9], [9, 8]], ["red apple", "green apple", "blue boat", "old boat"]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     report(X, [0, 0, 1, 1], f"{folder}/report.html", texts).name
    'report.html'
    """
    path, is_estimator = Path(path).expanduser(), hasattr(model, "fit")
    if is_estimator:
        check_is_fitted(model)
    parsed = _metric_of(model) if metric is None else parse_metric(metric)
    rows = _read(X, model, parsed)
    n = rows.shape[0]
    read_ids = pa.array if ids is None else _reader(ids, "ids", n)
    read_texts = None if texts is None else _reader(texts, "texts", n)
    facts = {"Made by": f"gpuclust {gpuclust.__version__}"}
    if is_estimator:
        # An array, such as the starting centres, may be the user's rows.
        plain = {k: v for k, v in model.get_params(deep=False).items() if v is None or np.isscalar(v)}
        facts["Parameters"] = listed(plain)
    # The file is opened first, so that a wrong path is refused before the work.
    with atomic_write(path) as file:
        if isinstance(model, Duplicates):
            heading = Heading(title or "Near-duplicates", facts)
            file.write(duplicates_page(_pairs(model, n, read_ids, read_texts), heading, random_state))
            return path
        levels, chosen = _levels(X, model, n)
        clustering = Clustering(
            rows,
            parsed,
            levels,
            chosen,
            read_ids,
            read_texts,
            has_noise=not (is_estimator and is_classifier(model)),
            is_similarity=metric is None and getattr(model, "affinity", None) == "precomputed",
            probabilities=to_host(model.probabilities_) if hasattr(model, "probabilities_") else None,
            embedding=None if embedding is None else _checked_embedding(embedding, n),
            graph=getattr(model, "graph_", None) if metric is None else None,
            columns=[str(name) for name in getattr(X, "columns", ())],
        )
        heading = Heading(title or (f"{type(model).__name__} clusters" if is_estimator else "Clusters"), facts)
        options: dict[str, Any] = {"examples": examples, "map_rows": map_rows, "device": device, "verbose": verbose}
        file.write(clustering_page(clustering, heading, seed=random_state, **options))
    return path


def _metric_of(model: Any) -> Metric:
    if str(getattr(model, "affinity", "")).startswith("precomputed"):
        return Metric("precomputed")
    name = getattr(model, "metric", None) or "euclidean"
    return parse_metric(name, getattr(model, "p", None), getattr(model, "metric_params", None))


def _read(X: Any, model: Any, metric: Metric) -> Any:
    if len(getattr(model, "categorical_", ())):
        return np.asarray(X, object)
    rows = X if metric.name == "precomputed" and scipy.sparse.issparse(X) else as_dataset(X)
    if metric.name == "precomputed" and rows.shape[0] != rows.shape[1]:
        raise ValueError(f"A precomputed matrix must be square, but X has the shape {rows.shape}.")
    if (width := getattr(model, "n_features_in_", rows.shape[1])) != rows.shape[1]:
        raise ValueError(f"X has {rows.shape[1]:,} columns, but the model was fitted on {width:,}.")
    return rows


def _levels(X: Any, model: Any, n: int) -> tuple[np.ndarray, int]:
    """Labels of shape (levels, n), and which level is the result. Of plain levels, that is the coarsest."""
    if not hasattr(model, "fit"):
        labels = model
    elif hasattr(model, "level_"):
        labels = model.levels_
    elif hasattr(model, "labels_") and not is_classifier(model):
        labels = model.labels_
    elif hasattr(model, "predict"):
        labels = model.predict(X)
    else:
        raise TypeError(f"{type(model).__name__} gives no labels; pass a fitted clusterer, or the labels of X.")
    labels = to_host(labels)
    is_levels = labels.ndim == 2 and labels.shape != (n, 1)
    levels = np.array([as_labels(level, "labels") for level in (labels if is_levels else [labels])])
    if levels.shape[-1] != n:
        remedy = "; for other rows than it was fitted on, pass model.predict(X)" * hasattr(model, "predict")
        raise ValueError(f"There are {levels.shape[-1]:,} labels for {n:,} rows{remedy}.")
    if levels.dtype.kind == "f" and (levels % 1 == 0).all():
        levels = levels.astype(np.int64)
    return levels, getattr(model, "level_", 0)


def _reader(values: Any, name: str, n: int) -> Reader:
    if isinstance(values, str | bytes) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) != 1:
        raise TypeError(f"{name} must be a list or a column with a value for each row, not {type(values).__name__}.")
    if len(values) != n:
        raise ValueError(f"There are {len(values):,} {name}, but {n:,} rows.")
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return lambda rows: (values[row].as_py() for row in rows.tolist())
    if hasattr(values, "isna"):  # pandas, whose [] goes by its index
        return lambda rows: np.where((taken := values.take(rows)).isna(), None, taken.astype(object))
    return lambda rows: (values[row] for row in rows.tolist())


def _checked_embedding(embedding: Any, n: int) -> np.ndarray:
    points = to_host(embedding).astype(np.float64)
    if points.shape != (n, 2) or not np.isfinite(points).all():
        raise ValueError(f"embedding must be a finite array of shape ({n}, 2); its shape is {points.shape}.")
    return points


def _pairs(found: Duplicates, n: int, ids: Reader, texts: Reader | None) -> Pairs:
    if len(found.keep) != n:
        raise ValueError(f"The deduplication was of {len(found.keep):,} rows, but X has {n:,}.")
    dropped = np.flatnonzero(~found.keep)
    kept = found.duplicate_of[dropped]

    def kept_ids(places: np.ndarray) -> pa.Array:
        """A row of the other set has only its number there."""
        own, others = as_text(ids(np.maximum(kept[places], 0))), as_text(pa.array(found.match[dropped[places]]))
        return pc.if_else(kept[places] < 0, others, own)

    return Pairs(
        n,
        found.similarity[dropped],
        kept < 0,
        lambda places: ids(dropped[places]),
        kept_ids,
        found.dropped_at,
        texts,
        dropped,
        kept,
    )
