"""Choosing the number of clusters."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextvars import Context
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gpuclust.algorithms.base import require_rows
from gpuclust.algorithms.centroid.kmeans import KMeans
from gpuclust.algorithms.mixture.gaussian_mixture import GaussianMixture
from gpuclust.backend import get_backend
from gpuclust.backend.arrays import result_dtype
from gpuclust.backend.metric import Metric, parse_metric
from gpuclust.backend.routes import take_route
from gpuclust.centroids.plan import affordable_passes
from gpuclust.data.binding import open_executor
from gpuclust.data.checkpoint import detached_context
from gpuclust.data.executor import Executor, ResidentExecutor
from gpuclust.data.inputs import as_dataset
from gpuclust.data.seeds import generator
from gpuclust.host.threads import map_blocks
from gpuclust.metrics.dispersion import calinski_harabasz, davies_bouldin
from gpuclust.metrics.partition import Partition
from gpuclust.metrics.silhouette import from_centroids, from_pairs
from gpuclust.neighbors.index import index_of
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import check_parameters

CRITERIA = ("silhouette", "calinski_harabasz", "davies_bouldin", "elbow", "bic")
LOWER_IS_BETTER = ("davies_bouldin", "bic")
SAMPLE_ROWS, SAMPLE_ROWS_PER_CLUSTER = 10_000, 20
# Without `ks`: every k up to EVERY_K, then steps of the factor STEP up to 2 sqrt(n), within a limit for each model.
EVERY_K, STEP, MAX_MEANS, MAX_COMPONENTS = 20, 1.3, 300, 40
# A peak is clear if it beats every k that is FAR times greater or less by a margin: for the silhouette and BIC a
# difference (10 is "very strong" in Kass and Raftery, 1995), and for the others a fraction.
FAR = 1.5
MARGINS = {"silhouette": 0.025, "bic": 10, "calinski_harabasz": 0.1, "davies_bouldin": 0.1, "elbow": 0.1}
# A fit is short if it has at most this many rows, and so many passes fit in k-means' spare work.
MAX_SHORT_ROWS, SHORT_PASSES = 2**17, 4
MIN_SHORT_VALUES = 2**18  # Still smaller fits are mostly Python, which threads cannot share.
HELD_MODELS = 32


class Choice(NamedTuple):
    best_k: int
    scores: dict[int, float]  # by ascending k; for "elbow", the inertia
    criterion: str
    device: str


def choose_k(
    X: Any,
    ks: Iterable[int] | None = None,
    criterion: str = "silhouette",
    *,
    metric: str = "euclidean",
    covariance_type: str | None = None,
    sample_size: int | None = None,
    n_init: int = 1,
    random_state: Any = None,
    device: str = "auto",
    verbose: bool | int = 0,
) -> Choice:
    """Fit each k in `ks`, reading and preparing X once, and pick the best. Ties go to the lower k.

    It warns if the score has no clear peak.

    Parameters
    ----------
    X : array or Dataset of shape (n, d)
    ks : iterable of int, default=None
        By default 2 to 20, wider steps up to 2 sqrt(n) (at most 300, or 40 for mixtures), then more near the best.
    criterion : {"silhouette", "calinski_harabasz", "davies_bouldin", "elbow", "bic"}, default="silhouette"
        All judge k-means, unless `covariance_type` is given. "elbow" picks the point of log inertia against
        log k that lies farthest below the straight line from k = 1 to the greatest k.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine", rows are scaled to unit length.
    covariance_type : {"full", "tied", "diag", "spherical"}, default=None
        With "bic", judge Gaussian mixtures of this type, which suit clusters that overlap or differ in shape.
    sample_size : int, default=None
        The Euclidean silhouette is that of the same random rows for every k: by default 10,000, or 20 for each
        cluster if that is more. Other criteria use all rows.
    n_init : int, default=1
        Runs for each k, of which the best is scored.
    random_state : int, RandomState or None, default=None
        With a seed, `KMeans` or `GaussianMixture` with that seed gives the very fit that was scored.
    device : str, default="auto"
    verbose : bool or int, default=0
        Show a progress bar.

    Returns
    -------
    Choice
        `best_k`, and `scores` by k. A k whose fit leaves a single cluster has NaN under the three indices.

    Examples
    --------
    >>> from gpuclust import choose_k
    >>> choose_k([[0], [1], [10], [11], [20], [21]], [2, 3, 4], random_state=0).best_k
    3
    """
    criterion = criterion.replace("-", "_") if isinstance(criterion, str) else criterion
    if criterion not in CRITERIA:
        raise ValueError(f"criterion must be one of {', '.join(CRITERIA)}, not {criterion!r}.")
    if covariance_type is not None and criterion != "bic":
        raise ValueError(f"covariance_type has a meaning only with criterion='bic', not {criterion!r}.")
    if sample_size is not None and (not isinstance(sample_size, Integral) or sample_size < 3):
        raise ValueError(f"sample_size must be a whole number of at least 3, not {sample_size!r}.")
    parsed, backend, dataset = parse_metric(metric, allowed=("euclidean", "cosine")), get_backend(device), as_dataset(X)
    n, judged_rows = len(dataset), min(len(dataset), sample_size or len(dataset))
    most = min(MAX_MEANS if covariance_type is None else MAX_COMPONENTS, judged_rows // 2)
    counts = _checked_counts(_usual_counts(n, most) if ks is None else ks, criterion, judged_rows, n)
    seed = random_state if isinstance(random_state, Integral) else int(generator(random_state).integers(2**32))
    mixture = GaussianMixture(counts[-1], covariance_type or "full", n_init=n_init, random_state=seed, device=device)
    check_parameters(KMeans(n_init=n_init, random_state=seed, device=device))
    if covariance_type is not None:
        check_parameters(mixture)
        mixture._checked_start(*dataset.shape)

    with backend.active(), progress_bar("Choosing k", len(counts), verbose) as progress:
        executor = open_executor(dataset, backend, unit_rows=parsed.unit_rows, keep_sparse=covariance_type is None)
        size = sample_size or max(SAMPLE_ROWS, SAMPLE_ROWS_PER_CLUSTER * counts[-1])
        judge = _judge(criterion, executor, parsed, size, generator(seed))

        def fit(k: int) -> KMeans:
            model = KMeans(k, metric=parsed.name, n_init=n_init, random_state=seed, device=device)
            model.fit_executor(executor)
            return model

        def scored(some: list[int]) -> Iterator[tuple[int, float]]:
            if covariance_type is not None:
                return ((k, mixture.set_params(n_components=k).fit_executor(executor)) for k in some)
            return ((model.n_clusters, judge(model)) for model in _fits(fit, some, executor))

        scores = {}
        for k, score in scored(counts):
            scores[k] = score
            progress(1)
        inertia_of_one = (scores if 1 in scores else dict(scored([1])))[1] if criterion == "elbow" else math.nan
        merits = _merits(scores, criterion, inertia_of_one)
        while ks is None and (nearby := [k for k in _beside_best(merits) if k not in scores]):
            scores |= dict(scored(nearby))
            merits = _merits(scores, criterion, inertia_of_one)
    best = max(merits, key=merits.__getitem__)
    if not _is_clear(best, merits, scores, criterion, inertia_of_one):
        message = (
            f"The {criterion} score has no clear peak from k={counts[0]} to {counts[-1]}, so k={best} is a weak choice."
        )
        warnings.warn(message, stacklevel=2)
    return Choice(best, dict(sorted(scores.items())), criterion, backend.name)


def _fits(fit: Callable[[int], KMeans], counts: list[int], executor: Executor) -> Iterator[KMeans]:
    """A model for each k. Short fits on the CPU gain little from threads, so each thread takes whole ones."""
    n, d = executor.shape
    is_short = n <= MAX_SHORT_ROWS and affordable_passes(n, d, counts[-1]) >= SHORT_PASSES
    is_short = is_short and n * (d + 16) >= MIN_SHORT_VALUES
    side_by_side = is_short and isinstance(executor, ResidentExecutor) and executor.on_host and not executor.is_sparse
    if take_route("choose_k", "side_by_side" if side_by_side else "in_turn", ["in_turn"]) == "in_turn":
        yield from map(fit, counts)
        return

    def fit_one(some: list[int], context: Context, place: int, _stop: int) -> KMeans:
        return context.copy().run(fit, some[place])

    for start in range(0, len(counts), HELD_MODELS):
        some = counts[start : start + HELD_MODELS][::-1]  # The longest go first, so that the threads end together.
        yield from reversed(map_blocks(partial(fit_one, some, detached_context()), len(some), 1))


def _usual_counts(n: int, most: int) -> list[int]:
    top = max(min(round(2 * math.sqrt(n)), most), 2)
    counts = list(range(2, min(top, EVERY_K) + 1))
    while counts[-1] < top:
        counts.append(min(round(counts[-1] * STEP), top))
    return counts


def _merits(scores: dict[int, float], criterion: str, inertia_of_one: float) -> dict[int, float]:
    """By ascending k, for those that have a score: values of which higher is better."""
    counts, values = map(np.array, zip(*sorted(scores.items()), strict=True))
    if criterion == "elbow":
        values = _depths_below_chord(counts, values, inertia_of_one)
    if np.isnan(values).all():
        raise ValueError("Every fit left a single cluster, as the rows are all alike.")
    sign = -1 if criterion in LOWER_IS_BETTER else 1
    return {int(k): sign * float(value) for k, value in zip(counts, values, strict=True) if not np.isnan(value)}


def _beside_best(merits: dict[int, float]) -> list[int]:
    """The middles of the gaps on either side of the best k."""
    counts = list(merits)
    place = counts.index(max(merits, key=merits.__getitem__))
    return [(counts[place] + other) // 2 for other in counts[max(place - 1, 0) : place + 2]]


def _is_clear(
    best: int, merits: dict[int, float], scores: dict[int, float], criterion: str, inertia_of_one: float
) -> bool:
    rivals = [merit for k, merit in merits.items() if max(k / best, best / k) >= FAR]
    margin = MARGINS[criterion]
    if not rivals:
        return True
    if criterion == "elbow":
        # The depth is measured against the whole fall of the logarithm of the inertia.
        return not scores[max(scores)] or merits[best] > margin * math.log(inertia_of_one / scores[max(scores)])
    if criterion == "calinski_harabasz" and best == 2:
        margin = 1 - 1 / FAR  # It falls from k = 2 on rows without clusters too, but less steeply.
    if criterion in ("calinski_harabasz", "davies_bouldin"):
        margin *= abs(merits[best])
    return merits[best] - max(rivals) >= margin


def _checked_counts(ks: Iterable[int], criterion: str, judged_rows: int, n: int) -> list[int]:
    given = list(ks) if isinstance(ks, Iterable) else []
    if not given or not all(isinstance(k, Integral) and k >= 1 for k in given):
        raise ValueError(f"ks must list whole numbers of at least 1, such as range(2, 21), not {ks!r}.")
    counts = sorted(set(map(int, given)))
    require_rows(n, counts[-1], "the greatest k")
    rows = judged_rows if criterion == "silhouette" else n
    if criterion not in ("elbow", "bic") and not 2 <= counts[0] <= counts[-1] < rows:
        raise ValueError(
            f"{criterion} needs every k to be at least 2 and below the {rows:,} rows that it judges; "
            "elbow and bic can also judge k=1."
        )
    if criterion == "bic" and counts[-1] == n:
        raise ValueError(f"bic needs every k to be below the {n:,} rows, so that a variance is left to estimate.")
    return counts


def _judge(
    criterion: str, executor: Executor, metric: Metric, size: int, random: np.random.Generator
) -> Callable[[KMeans], float]:
    """A function that scores a k-means fit of the executor's rows."""
    backend, n = executor.backend, executor.shape[0]
    rows: Any = slice(None)
    if criterion == "silhouette" and metric.name == "euclidean":
        rows = np.sort(random.choice(n, min(size, n), replace=False))
        index = index_of(executor.subset(rows, result_dtype(executor.dtype)), backend, metric)

    def judge(model: KMeans) -> float:
        if criterion == "elbow":
            return model.inertia_
        if criterion == "bic":
            return _bic_of_partition(model)
        labels = model.labels_[rows]
        if labels.min() == labels.max():
            return np.nan
        partition = Partition.of(labels, len(labels), "cluster", criterion)
        if criterion != "silhouette":
            return (calinski_harabasz if criterion == "calinski_harabasz" else davies_bouldin)(executor, partition)
        if metric.name == "cosine":
            return float(from_centroids(executor, partition).mean())
        return float(from_pairs(index, backend, partition, result_dtype(executor.dtype)).mean())

    return judge


def _bic_of_partition(model: KMeans) -> float:
    """k-means as spherical Gaussians of one variance, each row wholly in one (Pelleg and Moore's X-means, 2000)."""
    (k, d), sizes, n = model.cluster_centers_.shape, np.bincount(model.labels_), len(model.labels_)
    sizes = sizes[sizes > 0]
    # The floor, at the rounding of the centres, leaves the choice between perfect fits to the penalty.
    rounding = 16 * float(np.finfo(model.cluster_centers_.dtype).eps) * float(np.abs(model.cluster_centers_).max())
    squares = model.inertia_ * (2 if model.metric == "cosine" else 1)
    variance = max(squares / (d * (n - k)), rounding**2, 1e-300)
    deviance = n * d * np.log(2 * np.pi * variance) + d * (n - k) - 2 * sizes @ np.log(sizes / n)
    return float(deviance + k * (d + 1) * np.log(n))


def _depths_below_chord(counts: np.ndarray, inertias: np.ndarray, inertia_of_one: float) -> np.ndarray:
    """On data without clusters, inertia falls as a power of k, which is a straight line between logarithms."""
    if not inertia_of_one or counts[-1] == 1:
        return np.zeros(len(counts))
    falls = -np.log(np.maximum(inertias / inertia_of_one, 1e-14))
    return falls - falls[-1] * np.log(counts) / np.log(counts[-1])
