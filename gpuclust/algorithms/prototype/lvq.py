"""Learning vector quantization (Kohonen's LVQ1)."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from gpuclust.algorithms.base import like_input
from gpuclust.algorithms.prototype.lvq_rule import learn, learner
from gpuclust.algorithms.prototype.nearest import VectorQuantizer, metric_distance
from gpuclust.backend.arrays import choose_centre_and_scale, on_gpu, result_dtype, to_host
from gpuclust.backend.protocol import LARGEST_VALUE, Array, Detail
from gpuclust.centroids.lloyd import lloyd
from gpuclust.centroids.seeding import kmeans_plus_plus
from gpuclust.centroids.steps import Sums, assign, means
from gpuclust.data.binding import all_points, open_executor
from gpuclust.data.checkpoint import LoopState, resumable
from gpuclust.data.executor import Chunk, Executor, ResidentExecutor
from gpuclust.data.seeds import generator
from gpuclust.errors import RowError
from gpuclust.host.grouping import members_by_label
from gpuclust.host.rows import DTYPES, rows_of
from gpuclust.host.threads import MAX_TASK
from gpuclust.persistence.state import saved
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import POSITIVE_INTEGER, Interval, StrOptions

# k-means within a class: rows for each prototype, the fewest rows, and iterations.
SEED_ROWS, MIN_SEED_ROWS, SEED_ITERATIONS = 48, 256, 6
PROBE_ROWS = 2048


class LVQ(ClassifierMixin, VectorQuantizer):
    """Learning vector quantization: a classifier that gives a row the class of its nearest prototype.

    In training, the nearest prototype w of each row x moves by rate * (x - w) if it has the row's class, and by
    the opposite if not. The rate falls linearly from `learning_rate` towards zero, row by row.

    Parameters
    ----------
    prototypes_per_class : int or sequence of int, default=1
        One number for all classes, or one for each in the order of `classes_`. Unless `init` is an array,
        a class gets no more prototypes than it has rows.
    metric : {"euclidean", "cosine"}, default="euclidean"
    algorithm : {"sequential", "minibatch"}, default="sequential"
        "sequential" is the textbook rule, one row at a time. "minibatch" moves the prototypes once for each
        batch; it uses all threads or the GPU, and streams.
    learning_rate : float, default=0.03
    max_iter : int, default=10
        Passes over the data.
    batch_size : int, default=None
        For "minibatch". None is a 32nd of the rows, from 32 to 4,096.
    init : {"k-means", "random"} or array of shape (n_prototypes, d), default="k-means"
        Centres or rows of each class. An array lists the prototypes class by class.
    shuffle : bool, default=True
        Whether "sequential" takes the rows in a new random order in each pass.
    random_state : int, RandomState or None, default=None
    device : str, default="auto"
    verbose : bool or int, default=0

    Attributes
    ----------
    prototypes_ : array of shape (n_prototypes, d)
    prototype_labels_ : array of shape (n_prototypes,)
        The class of each prototype.
    classes_ : array of shape (n_classes,)
    labels_ : array of shape (n,)
        The class predicted for each training row.
    n_iter_ : int
        Passes behind the prototypes: 0 if training was undone, with a warning, because it made them worse.
    device_ : str

    Examples
    --------
    >>> from gpuclust import LVQ
    >>> LVQ().fit([[0], [2], [10], [12]], ["low", "low", "high", "high"]).predict([[3]]).tolist()
    ['low']
    """

    _saved = saved("prototypes_", "prototype_labels_", "classes_", "n_iter_")
    _parameter_constraints = {
        **VectorQuantizer._parameter_constraints,
        "prototypes_per_class": [POSITIVE_INTEGER, "array-like"],
        "algorithm": [StrOptions({"sequential", "minibatch"})],
        "learning_rate": [Interval(Real, 0, 1, closed="right")],
        "max_iter": [POSITIVE_INTEGER],
        "batch_size": [POSITIVE_INTEGER, None],
        "init": [StrOptions({"k-means", "random"}), "array-like"],
        "shuffle": ["boolean"],
    }

    def __init__(
        self,
        prototypes_per_class: Any = 1,
        *,
        metric: str = "euclidean",
        algorithm: str = "sequential",
        learning_rate: float = 0.03,
        max_iter: int = 10,
        batch_size: int | None = None,
        init: Any = "k-means",
        shuffle: bool = True,
        random_state: Any = None,
        device: str = "auto",
        verbose: bool | int = 0,
    ) -> None:
        self.prototypes_per_class = prototypes_per_class
        self.metric = metric
        self.algorithm = algorithm
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.init = init
        self.shuffle = shuffle
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any) -> Self:
        """Learn prototypes from X, of shape (n, d), and the class y of each row."""
        self.fit_table(X, y)
        return self

    def fit_predict(self, X: Any, y: Any) -> np.ndarray:
        return self.fit(X, y).labels_

    def fit_table(self, X: Any, y: Any = None) -> dict[str, np.ndarray]:  # type: ignore[override]
        with self._fitting() as backend:
            dataset, random = self._dataset(X, reset=True), generator(self.random_state)
            self.classes_, codes = _encode_classes(y, len(dataset))
            owners = self._owners(np.bincount(codes))
            # An executor passes only rows and weights to a batch, so a row's weight holds its class number plus 1.
            if self.algorithm == "minibatch":
                executor = open_executor(dataset, backend, unit_rows=self._spherical, weights=codes + 1.0)
            else:
                points = all_points(
                    dataset, backend, unit_rows=self._spherical, job="Sequential LVQ, unlike minibatch,"
                )
                executor = ResidentExecutor(backend, points, dataset.dtype, codes + 1.0)
            first = self._first_prototypes(executor, codes, owners, random)
            with progress_bar("LVQ", self.max_iter, self.verbose) as progress:
                train = self._train_in_batches if self.algorithm == "minibatch" else self._train_in_sequence
                trained, self.n_iter_ = train(executor, first, codes, owners, random, progress), self.max_iter
            if _got_worse(executor, first, trained, codes, owners):
                message = (
                    "LVQ's training lowered its accuracy, so it keeps the first prototypes. The rule diverges where "
                    "classes overlap much: use more prototypes_per_class or a lower learning_rate."
                )
                warnings.warn(message, ConvergenceWarning, stacklevel=3)
                trained, self.n_iter_ = first, 0
            self.prototypes_ = to_host(trained).astype(result_dtype(executor.dtype))
            self.prototype_labels_ = self.classes_[owners]
            table = self._table(*assign(executor, self._on_device(self.prototypes_, backend)))
            self.labels_ = table["label"]
        return table

    def predict(self, X: Any) -> Array:
        """The class of each row's nearest prototype, exactly as float64 finds it, with ties to the lower prototype."""
        (nearest,) = self._search(X, "prototypes_", Detail.LABELS)
        labels = self.prototype_labels_[nearest]
        return like_input(labels, X) if labels.dtype.kind in "biuf" else labels

    def predict_table(self, X: Any) -> dict[str, np.ndarray]:
        return self._table(*self._search(X, "prototypes_", Detail.DISTANCES))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The fraction of rows whose class is predicted."""
        return float(accuracy_score(to_host(y), to_host(self.predict(X)), sample_weight=sample_weight))

    def _table(self, nearest: np.ndarray, squared: np.ndarray) -> dict[str, np.ndarray]:
        return {"label": self.prototype_labels_[nearest], "distance": metric_distance(squared, self._spherical)}

    def _owners(self, sizes: np.ndarray) -> np.ndarray:
        """The class of each prototype, as its place in `classes_`."""
        counts = np.asarray(self.prototypes_per_class)
        if counts.shape not in ((), sizes.shape) or counts.dtype.kind not in "iu" or counts.min() < 1:
            raise ValueError(
                f"prototypes_per_class must be a whole number of at least 1, or one for each of the {len(sizes)} "
                f"classes, not {self.prototypes_per_class!r}."
            )
        counts = np.minimum(counts, sizes) if isinstance(self.init, str) else counts
        return np.repeat(np.arange(len(sizes), dtype=np.int32), counts.astype(np.intp))

    def _first_prototypes(
        self, executor: Executor, codes: np.ndarray, owners: np.ndarray, random: np.random.Generator
    ) -> Array:
        backend, xp, shape = executor.backend, executor.backend.xp, (len(owners), executor.shape[1])
        if not isinstance(self.init, str):
            return self._given_init(self.init, shape, backend)
        counts, sizes = np.bincount(owners), np.bincount(codes)
        members = members_by_label(codes)
        seeded = self.init == "k-means" and counts.max() > 1
        wanted = np.minimum(sizes, np.maximum(SEED_ROWS * counts, MIN_SEED_ROWS)) if seeded else counts
        drawn = [random.choice(rows, count, replace=False) for rows, count in zip(members, wanted, strict=True)]
        rows = executor.take(np.concatenate(drawn))
        if not seeded:
            by_mean = self.init == "k-means"
            return (
                means(xp, executor.fold(_add_by_class, Sums.zeros(executor.backend, *shape)), rows, self._spherical)
                if by_mean
                else rows
            )
        centres = []
        for count, size, stop in zip(counts.tolist(), wanted.tolist(), wanted.cumsum().tolist(), strict=True):
            sample = ResidentExecutor(backend, backend.points(rows[stop - size : stop]), rows.dtype, None)
            seeds = sample.take(kmeans_plus_plus(sample, count, random, 1.0, 2))
            centres.append(lloyd(sample, seeds, SEED_ITERATIONS, 0, self._spherical, lambda _amount: None)[0])
        return xp.concatenate(centres)

    def _train_in_sequence(
        self,
        executor: Any,
        first: Array,
        codes: np.ndarray,
        owners: np.ndarray,
        random: np.random.Generator,
        progress: Callable[[float], None],
    ) -> Array:
        values, (n, d) = to_host(executor.points.values), executor.shape
        values = values if values.dtype.name in DTYPES else values.astype(np.float64)
        model = learner(
            to_host(first).copy(), owners, self._spherical, *choose_centre_and_scale(values, self._spherical)
        )
        fall, block = self.learning_rate / (self.max_iter * n), 1 + 4 * MAX_TASK // ((len(owners) + 8) * (d + 32))
        for number in range(self.max_iter):
            order = random.permutation(n) if self.shuffle else np.arange(n)
            for start in range(0, n, block):
                rows, rate = order[start : start + block], self.learning_rate - fall * (number * n + start)
                learn(model, rows_of(values), rows, codes[rows], rate, fall)
                progress(len(rows) / n)
            if not _is_bounded(model.prototypes):
                break
        return executor.backend.asarray(model.prototypes)

    def _train_in_batches(
        self,
        executor: Executor,
        first: Array,
        _codes: np.ndarray,
        owners: np.ndarray,
        random: np.random.Generator,
        progress: Callable[[float], None],
    ) -> Array:
        backend, xp, (k, d) = executor.backend, executor.backend.xp, first.shape
        size = self.batch_size or min(max(executor.shape[0] // 32, 32), 4096)
        count = math.ceil(executor.shape[0] / max(size, executor.min_batch_rows))
        seed = int(random.integers(2**62))
        state, class_weights = LoopState(prototypes=first), backend.asarray(owners + 1.0)
        for number in resumable(state, self.max_iter, backend):
            for place, batch in enumerate(executor.batches(count, seed + number)):
                step = partial(_add_pulls, state.prototypes, class_weights)
                pulls, signs, wins = batch.fold(step, (xp.zeros((k, d)), xp.zeros(k), xp.zeros(k)))
                # The mean of m updates has 1 / sqrt(m) of the noise of one, so its rate can be sqrt(m) times higher.
                wins, left = xp.maximum(wins, 1.0), max(0.0, 1 - (number + place / count) / self.max_iter)
                gain = left * xp.minimum(self.learning_rate * xp.sqrt(wins), 1.0) / wins
                pulls *= gain[:, None]
                pulls += state.prototypes * (1 - gain * signs)[:, None]
                state.prototypes = means(xp, Sums(pulls, xp.ones(k)), first, True) if self._spherical else pulls
                progress(1 / count)
                if place % 64 == 63 and not _is_bounded(state.prototypes):
                    break
            state.done = not _is_bounded(state.prototypes)
        return state.prototypes


def _encode_classes(y: Any, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and the int32 place of each row's class among them."""
    if y is None:
        raise ValueError("LVQ requires y to be passed, but the target y is None: it learns from each row's class.")
    y = column_or_1d(to_host(y) if on_gpu(y) else y, warn=True)
    if len(y) != n:
        raise ValueError(f"y has {len(y):,} classes for the {n:,} rows of X: inconsistent numbers of samples.")
    if y.dtype == object:
        missing = np.fromiter((not isinstance(value, str | Real) or value != value for value in y), bool, n)
    else:
        missing = y != y
    if missing.any():
        raise RowError(int(missing.argmax()), "has no class: it contains NaN or a missing value", "y")
    check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
    return classes, codes.astype(np.int32)


def _add_by_class(chunk: Chunk, total: Sums) -> None:
    class_weights: Array = chunk.weights
    chunk.points.add_sums(total.rows, total.mass, (class_weights - 1).astype(np.int32), chunk.rows)


def _add_pulls(prototypes: Array, class_weights: Array, chunk: Chunk, total: tuple[Array, Array, Array]) -> None:
    """For each prototype: the sum of the rows that it wins, with those of other classes negated; of signs; of wins."""
    xp, winners = chunk.backend.xp, chunk.points.nearest(prototypes, chunk.rows).labels
    signs = xp.where(class_weights[winners] == chunk.weights, 1.0, -1.0)
    chunk.points.add_sums(total[0], total[1], winners, chunk.rows, signs)
    total[2][...] += chunk.backend.sum_by_label(winners, xp.abs(signs), len(prototypes))


def _is_bounded(prototypes: Array) -> bool:
    return bool(abs(prototypes).max() <= LARGEST_VALUE)


def _got_worse(executor: Executor, first: Array, trained: Array, codes: np.ndarray, owners: np.ndarray) -> bool:
    """Whether training lost more right answers, on a sample, than twice the greatest standard error of their count."""
    if not abs(trained).max() <= min(LARGEST_VALUE, float(np.finfo(result_dtype(executor.dtype)).max)):
        return True
    rows = np.unique(np.linspace(0, len(codes) - 1, PROBE_ROWS).astype(np.int64))
    probe = executor.backend.points(executor.take(rows))
    before, after = (np.sum(owners[to_host(probe.nearest(each).labels)] == codes[rows]) for each in (first, trained))
    return bool(before - after > math.sqrt(len(rows)))
