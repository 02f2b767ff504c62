"""Dropping near-duplicate embeddings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuclust.algorithms.base import generator
from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import Metric
from gpuclust.backend.protocol import Backend
from gpuclust.config import require_memory
from gpuclust.curation.links import HELD_FRACTION, approximate_roots, exact_roots, measure_recall
from gpuclust.curation.rule import MAX_BLOCK, Groups, Matches, apply_rule, rows_within
from gpuclust.data.binding import all_points, open_executor, resident_bytes
from gpuclust.data.dataset import Dataset
from gpuclust.data.executor import Executor, ResidentExecutor
from gpuclust.data.inputs import as_dataset
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import Interval, StrOptions, validate_params

# A similarity this far below a threshold still meets it. That covers float64's rounding, and at a threshold of 1
# also copies that were scaled and rounded to float32, whose similarity is within 1e-14 of 1.
ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class Duplicates:
    """What `deduplicate` found. The arrays are NumPy's, with an entry for each row.

    Attributes
    ----------
    keep : bool array
    duplicate_of : int64 array
        For a dropped row, the most similar of the kept earlier rows, with ties to the lower. -1 for a kept row.
    similarity : float64 array
        The cosine similarity to that row. NaN for a kept row.
    dropped_at : dict
        For the threshold and each of `other_thresholds`, ascending, the number of rows that it drops.
    recall, recall_bound : float
        The share of duplicates that were dropped, as measured on a sample, and a lower bound on it with 95%
        confidence. Both are 1 in the exact mode.
    device : str
    """

    keep: np.ndarray
    duplicate_of: np.ndarray
    similarity: np.ndarray
    dropped_at: dict[float, int]
    recall: float
    recall_bound: float
    device: str


@validate_params(
    {
        "threshold": [Interval(Real, -1, 1, closed="both")],
        "mode": [StrOptions({"exact", "approximate"})],
        "other_thresholds": ["array-like"],
        "n_clusters": [Interval(Integral, 1, None, closed="left"), None],
        "probes": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    },
    prefer_skip_nested_validation=False,
)
def deduplicate(
    X: Any,
    threshold: float = 0.95,
    *,
    mode: str = "exact",
    other_thresholds: Iterable[float] = (),
    n_clusters: int | None = None,
    probes: int = 2,
    random_state: Any = 0,
    device: str = "auto",
    verbose: bool | int = 0,
) -> Duplicates:
    """In row order, drop each row that has a cosine similarity of at least `threshold` to a kept earlier row.

    Parameters
    ----------
    X : array or Dataset of shape (n, d)
    threshold : float, default=0.95
        1 drops only copies, scaled ones included.
    mode : {"exact", "approximate"}, default="exact"
        "exact" considers every pair, and holds all rows. "approximate" compares only rows that share one of
        their nearest k-means centres, and streams. It may keep a duplicate, but drops no row without a true match.
    other_thresholds : sequence of float, default=()
        Thresholds at which to count the rows that would be dropped.
    n_clusters : int, default=None
        For "approximate": the number of centres, which is lowered if the rows or the budget are too few for it.
        None is sqrt(n).
    probes : int, default=2
        For "approximate": the most clusters that a row near a border joins. More also widen the borders, which
        raises the recall and the time.
    random_state : int, RandomState or None, default=0
    device : str, default="auto"
    verbose : bool or int, default=0

    Examples
    --------
    >>> from gpuclust import deduplicate
    >>> deduplicate([[1, 0], [0, 1], [2, 0.1]], 0.99).duplicate_of.tolist()
    [-1, -1, 0]
    """
    others = list(other_thresholds)
    if bad := [other for other in others if not (isinstance(other, Real) and -1 <= other <= 1)]:
        raise ValueError(f"Each of other_thresholds must be a cosine similarity from -1 to 1, not {bad[0]!r}.")
    thresholds = sorted(map(float, {threshold, *others}))
    dataset, backend, random = as_dataset(X), get_backend(device), generator(random_state)
    with backend.active(), progress_bar("deduplicating", 1.1, verbose) as progress:
        # Groups may be too wide but never too narrow, so they get more room for rounding than the rule does.
        widest = _limit(thresholds[0] - ROUNDING)
        if mode == "exact":
            executor, roots = _join_exactly(dataset, backend, widest, progress)
        else:
            executor = open_executor(dataset, backend, unit_rows=True)
            roots = approximate_roots(executor, widest, n_clusters, probes, random, progress)
        found, dropped_at = _apply_thresholds(executor, roots, thresholds, float(threshold))
        keep = found.rows < 0
        recall = (1.0, 1.0) if mode == "exact" else measure_recall(executor, keep, _limit(threshold), random)
    # The clip undoes ROUNDING, so that no reported similarity is below the threshold.
    similarity = np.where(keep, np.nan, np.clip(1 - found.reduced / 2, float(threshold), 1))
    return Duplicates(keep, found.rows, similarity, dropped_at, *recall, backend.name)


def _limit(threshold: float) -> float:
    """The squared distance between unit rows of this similarity."""
    return 2 * (1 - float(threshold) + ROUNDING)


def _join_exactly(
    dataset: Dataset, backend: Backend, limit: float, progress: Callable[[float], None]
) -> tuple[Executor, np.ndarray]:
    job, instead = f"Exact deduplication of {len(dataset):,} rows", "use the approximate mode, which streams"
    require_memory(resident_bytes(dataset, backend), job, instead, backend.memory_budget())
    points = all_points(dataset, backend, unit_rows=True)
    roots = backend.pairs.index(points, Metric("cosine")).components(limit / 2, progress=progress).roots
    return ResidentExecutor(backend, points, dataset.dtype, None), to_host(roots)


def _apply_thresholds(
    executor: Executor, roots: np.ndarray, thresholds: list[float], chosen: float
) -> tuple[Matches, dict[float, int]]:
    """The matches of all rows at the `chosen` one of the ascending thresholds, and the rows that each drops."""
    result, dropped_at, groups = Matches.none(len(roots)), {}, Groups.of(roots)
    for threshold, higher in zip(thresholds, [*thresholds[1:], None], strict=True):
        found = apply_rule(executor, groups, _limit(threshold))
        dropped_at[threshold] = int(np.count_nonzero(found.rows >= 0))
        if threshold == chosen:
            result.rows[groups.rows], result.reduced[groups.rows] = found
        if higher is not None:
            groups = _split_costly(executor, groups, found, _limit(higher - ROUNDING))
    return result, dropped_at


def _split_costly(executor: Executor, groups: Groups, found: Matches, limit: float) -> Groups:
    """The groups for a higher threshold. The rule costs rows x kept rows, so groups with many of both are split."""
    sizes, kept = np.diff(groups.edges), np.diff(np.append(0, np.cumsum(found.rows < 0))[groups.edges])
    costly = np.flatnonzero((sizes * kept > MAX_BLOCK**2) & (sizes <= rows_within(HELD_FRACTION, executor)))
    if not len(costly):
        return groups
    roots = np.arange(executor.shape[0])
    roots[groups.rows] = np.repeat(groups.rows[groups.edges[:-1]], sizes)
    for group in costly:
        rows = groups.rows[groups.edges[group] : groups.edges[group + 1]]
        roots[rows] = rows[exact_roots(executor.backend, executor.take(rows), limit)]
    return Groups.of(roots)
