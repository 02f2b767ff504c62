"""The UMAP estimator."""

from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import validate_data

from gpuclust.algorithms.base import like_input
from gpuclust.algorithms.density.fitted_rows import FittedRows, RowKeeper, threads_for
from gpuclust.algorithms.manifold.coarsening import Graph, coarsen
from gpuclust.algorithms.manifold.curve import curve_parameters
from gpuclust.algorithms.manifold.guidance import as_levels, supervise, weaken_between_clusters
from gpuclust.algorithms.manifold.multilevel import Settings, lay_out
from gpuclust.algorithms.manifold.placement import place, same_rows, search_chunk
from gpuclust.algorithms.manifold.start import principal_start
from gpuclust.backend.arrays import on_gpu, to_host
from gpuclust.backend.metric import METRIC_CONSTRAINT, Metric, parse_metric
from gpuclust.backend.protocol import Backend
from gpuclust.config import require_memory
from gpuclust.data.inputs import as_dataset
from gpuclust.data.seeds import generator
from gpuclust.neighbors.fuzzy_graph import fuzzy_graph
from gpuclust.neighbors.graph import given_graph, neighbor_graph
from gpuclust.neighbors.index import precomputed_queries
from gpuclust.neighbors.knn_graph import KnnGraph
from gpuclust.persistence.state import saved
from gpuclust.sklearn_private import Interval, StrOptions

EDGE_BYTES, AXIS_BYTES = 56, 40  # at the peak of a fit, for each neighbour and each component of a row
MAX_EXACT_PAIRS = 4e9  # of new and fitted rows; beyond them, building an approximate index pays


class UMAP(ClassNamePrefixFeaturesOutMixin, TransformerMixin, RowKeeper):
    """A map of the rows in a few dimensions that keeps neighbours together, with umap-learn's parameters.

    Parameters
    ----------
    n_neighbors : int, default=15
        Counting the row itself. With fewer rows than that, all are neighbours.
    n_components : int, default=2
    min_dist, spread : float, default=0.1 and 1.0
        How closely rows may pack, and the scale of the map.
    a, b : float, default=None
        The curve 1 / (1 + a d^2b), in place of `min_dist` and `spread`.
    metric : str or callable, default="euclidean"
    metric_kwds : dict, default=None
    n_epochs : int, default=None
        300 for up to 10,000 rows, and 200 for more.
    learning_rate : float, default=1.0
    init : {"auto", "recursive", "pca", "random"} or array of shape (n, n_components), default="auto"
        "auto" and "recursive" lay out coarsened graphs first. An array is centred and rescaled.
    repulsion_strength, negative_sample_rate : float, default=1.0 and 5
        Their product scales the repulsion.
    set_op_mix_ratio, local_connectivity : float, default=1.0
        1 unites the two directions of an edge, and 0 intersects them; the neighbours that get a weight of 1.
    target_weight : float, default=0.5
        How much the classes `y` count, if they are given.
    recall : float, default=0.95
        Of the neighbour search. 1 is exact.
    prediction_data : bool, default=True
        Whether to keep a copy of the rows, which `transform` needs.
    output_metric, target_metric, densmap, unique
        Only umap-learn's defaults are supported.
    low_memory, transform_seed
        Accepted for umap-learn's sake: memory is always linear, and `transform` draws no random numbers.
    n_jobs : int, default=-1
        If positive, the CPU threads. They never change the map.
    random_state : int, RandomState or None, default=None
    device : str, default="auto"
    verbose : bool or int, default=False

    Attributes
    ----------
    embedding_ : float32 array of shape (n, n_components)
    graph_ : sparse matrix of shape (n, n)
        The weights that were laid out. `save` and pickle leave it out.
    a_, b_ : float
        The curve that was used.
    recall_ : float
        The measured recall of the neighbour graph.
    device_ : str

    Examples
    --------
    >>> from gpuclust import UMAP
    >>> UMAP(random_state=0).fit_transform([[0, 0, 0], [0, 1, 0], [5, 5, 5], [5, 6, 5]]).shape
    (4, 2)
    """

    _saved = saved("embedding_", "a_", "b_", "recall_")
    _parameter_constraints = {
        **RowKeeper._parameter_constraints,
        "n_neighbors": [Interval(Integral, 2, None, closed="left")],
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "min_dist": [Interval(Real, 0, None, closed="left")],
        "spread": [Interval(Real, 0, None, closed="neither")],
        "a": [Interval(Real, 0, None, closed="neither"), None],
        "b": [Interval(Real, 0.1, 10, closed="both"), None],
        "metric": METRIC_CONSTRAINT,
        "metric_kwds": [dict, None],
        "n_epochs": [Interval(Integral, 0, None, closed="left"), None],
        "learning_rate": [Interval(Real, 0, 1000, closed="right")],
        "init": [StrOptions({"auto", "recursive", "pca", "random"}), "array-like"],
        "repulsion_strength": [Interval(Real, 0, 1000, closed="both")],
        "negative_sample_rate": [Interval(Real, 0, 1000, closed="both")],
        "set_op_mix_ratio": [Interval(Real, 0, 1, closed="both")],
        "local_connectivity": [Interval(Real, 0, None, closed="left")],
        "target_weight": [Interval(Real, 0, 1, closed="both")],
        "recall": [Interval(Real, 0, 1, closed="right")],
        "prediction_data": ["boolean"],
        "output_metric": [StrOptions({"euclidean"})],
        "target_metric": [StrOptions({"categorical"})],
        "densmap": ["boolean"],
        "unique": ["boolean"],
        "low_memory": ["boolean"],
        "transform_seed": ["random_state"],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_neighbors: int = 15,
        n_components: int = 2,
        *,
        min_dist: float = 0.1,
        spread: float = 1.0,
        a: float | None = None,
        b: float | None = None,
        metric: Any = "euclidean",
        metric_kwds: dict[str, Any] | None = None,
        n_epochs: int | None = None,
        learning_rate: float = 1.0,
        init: Any = "auto",
        repulsion_strength: float = 1.0,
        negative_sample_rate: float = 5,
        set_op_mix_ratio: float = 1.0,
        local_connectivity: float = 1.0,
        target_weight: float = 0.5,
        recall: float = 0.95,
        prediction_data: bool = True,
        output_metric: str = "euclidean",
        target_metric: str = "categorical",
        densmap: bool = False,
        unique: bool = False,
        low_memory: bool = True,
        transform_seed: Any = 42,
        n_jobs: int | None = -1,
        random_state: Any = None,
        device: str = "auto",
        verbose: bool | int = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_components = n_components
        self.min_dist = min_dist
        self.spread = spread
        self.a = a
        self.b = b
        self.metric = metric
        self.metric_kwds = metric_kwds
        self.n_epochs = n_epochs
        self.learning_rate = learning_rate
        self.init = init
        self.repulsion_strength = repulsion_strength
        self.negative_sample_rate = negative_sample_rate
        self.set_op_mix_ratio = set_op_mix_ratio
        self.local_connectivity = local_connectivity
        self.target_weight = target_weight
        self.recall = recall
        self.prediction_data = prediction_data
        self.output_metric = output_metric
        self.target_metric = target_metric
        self.densmap = densmap
        self.unique = unique
        self.low_memory = low_memory
        self.transform_seed = transform_seed
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    @property
    def graph_(self) -> scipy.sparse.csr_matrix:
        return self._cached_graph

    def fit(self, X: Any, y: Any = None, *, graph: KnnGraph | None = None, levels: Any = None) -> Self:
        """Map X, of shape (n, d).

        Parameters
        ----------
        y : array of shape (n,), default=None
            Classes, which the map then pulls apart, as umap-learn's does. -1 is unknown.
        graph : KnnGraph, default=None
            X's neighbours, at least `n_neighbors - 1` for each row, in place of a search.
        levels : int array of shape (n,) or (levels, n), default=None
            Cluster labels, or nested levels of them from coarse to fine; negative for noise. The map starts from
            these clusters, and edges between them count half, so that it agrees with them.
        """
        with self._fitting() as backend, threads_for(self.n_jobs):
            self._refuse_unsupported(levels)
            self.a_, self.b_ = curve_parameters(self.min_dist, self.spread, self.a, self.b)
            X, random = self._read(X), generator(self.random_state)
            n = X.shape[0]
            levels, k = as_levels(levels, n), min(self.n_neighbors, n) - 1
            needed = n * (k * EDGE_BYTES + self.n_components * AXIS_BYTES)
            require_memory(needed, f"A map of {n:,} rows", "lower n_neighbors, or fit a sample and transform the rest")
            weights = self._weights(X, graph, k, random)
            if y is not None:
                weights = supervise(weights, y, self.target_weight)
            if len(levels):
                weaken_between_clusters(weights, levels)
            self._cached_graph = weights
            self.embedding_ = self._embed(X, Graph.of(weights), levels, backend, random) * np.float32(self._unit)
        return self

    def fit_transform(self, X: Any, y: Any = None, *, graph: KnnGraph | None = None, levels: Any = None) -> Any:
        """`fit`, and return the map, on the GPU if X is there."""
        return like_input(self.fit(X, y, graph=graph, levels=levels).embedding_.copy(), X)

    def transform(self, X: Any) -> Any:
        """Place new rows on the map, among their nearest fitted rows. Under "precomputed", X holds those distances."""
        with self._predicting() as backend, threads_for(self.n_jobs):
            # BERTopic transforms the rows that it has just fitted. Copies among them then keep their own places.
            if self.metric != "precomputed" and same_rows(self._dataset(X, reset=False), self._fitted_rows().values):
                return like_input(self.embedding_.copy(), X)
            indices, distances = self._nearest_fitted(X, min(self.n_neighbors, len(self.embedding_)), backend)
            return like_input(place(self.embedding_, indices, distances, self._unit, self.local_connectivity), X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.embedding_.shape[1]

    @property
    def _unit(self) -> float:
        """The distance at which the curve is 1/2."""
        return float(self.a_ ** (-0.5 / self.b_))

    def _metric(self) -> Metric:
        return parse_metric(self.metric, metric_params=self.metric_kwds)

    def _refuse_unsupported(self, levels: Any) -> None:
        for name in ("densmap", "unique"):
            if getattr(self, name):
                raise ValueError(f"{name}=True is not supported.")
        if levels is not None and not self._is_multilevel:
            raise ValueError("levels set where the map starts, so they need init='auto'.")

    @property
    def _is_multilevel(self) -> bool:
        return isinstance(self.init, str) and self.init in ("auto", "recursive")

    def _read(self, X: Any) -> Any:
        """X as a Dataset, or as sparse distances. It keeps the rows that `transform` will need."""
        self._rows = None
        if self.metric == "precomputed" and scipy.sparse.issparse(X):
            return validate_data(self, X, accept_sparse="csr")
        dataset = self._dataset(X, reset=True)
        if self.metric == "precomputed" or not self.prediction_data:
            return dataset
        require_memory(len(dataset) * dataset.row_bytes, "Keeping the rows for transform", "set prediction_data=False")
        values = dataset.read()
        self._rows = to_host(values) if on_gpu(values) else np.array(values)  # The caller may change its array.
        self._cached_rows = FittedRows(self._rows, self._metric())
        return as_dataset(values)

    def _weights(self, X: Any, graph: KnnGraph | None, k: int, random: np.random.Generator) -> Any:
        seed = int(random.integers(2**31))
        if not k:
            self.recall_ = 1.0
            return scipy.sparse.csr_matrix((1, 1), dtype=np.float32)
        graph = self._search(X, k, seed) if graph is None else given_graph(graph, X, k, self._metric())
        self.recall_ = float(graph.recall)
        return fuzzy_graph(graph, self.local_connectivity, self.set_op_mix_ratio)

    def _search(self, X: Any, k: int, seed: int, queries: Any = None) -> KnnGraph:
        search = partial(neighbor_graph, recall=self.recall, device=self.device, verbose=bool(self.verbose))
        return search(X, k, self._metric(), queries=queries, random_state=seed).checked()  # Distances may overflow.

    def _embed(self, X: Any, graph: Graph, levels: np.ndarray, backend: Backend, random: np.random.Generator) -> Any:
        graphs, parents = coarsen(graph, levels) if self._is_multilevel else ([graph], [])
        groups = np.arange(graphs[-1].n)
        for parent in parents[::-1]:
            groups = groups[parent]
        shape = (graphs[-1].n, self.n_components)
        if not isinstance(self.init, str):
            start = to_host(self.init).astype(np.float64)
            if start.shape != shape or not np.isfinite(start).all():
                raise ValueError(f"init must be a finite array of shape {shape}; its shape is {start.shape}.")
        elif self.metric == "precomputed" and self.init == "pca":
            raise ValueError("init='pca' needs rows, so it is not supported with metric='precomputed'.")
        elif self.metric == "precomputed" or self.init == "random":
            start = random.random(shape)
        else:
            start = principal_start(X, groups, self.n_components, self._metric().unit_rows, random)
        epochs = (300 if graph.n <= 10_000 else 200) if self.n_epochs is None else self.n_epochs
        repulsion = self.repulsion_strength * self.negative_sample_rate
        settings = Settings(self.b_, epochs, self.learning_rate, repulsion, self.verbose)
        return lay_out(graphs, parents, start, settings, backend, random)

    def _nearest_fitted(self, X: Any, k: int, backend: Backend) -> tuple[np.ndarray, ...]:
        """The indices and distances of each new row's k nearest fitted rows, on the host."""
        if self.metric == "precomputed":
            index, queries = precomputed_queries(X, len(self.embedding_), backend)
            reduced, indices = map(to_host, index.neighbors(k, queries))
            if not np.isfinite(reduced).all():
                raise ValueError(f"Row {np.isinf(reduced[:, -1]).argmax()} has fewer than {k} finite distances.")
            return indices, reduced
        fitted = self._fitted_rows()
        if len(as_dataset(X)) * len(fitted.values) > MAX_EXACT_PAIRS and self.recall < 1:
            graph = self._search(fitted.values, k, 0, X).to_host()
            return graph.indices, graph.distances
        executor = self._executor(X, backend, reset=False, unit_rows=fitted.metric.unit_rows)
        return executor.map(partial(search_chunk, fitted, k))
