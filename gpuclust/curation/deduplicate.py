"""Dropping near-duplicate embeddings, and those that match another set."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from gpuclust.backend import get_backend
from gpuclust.backend.protocol import Backend
from gpuclust.config import require_memory
from gpuclust.curation.against import match_against
from gpuclust.curation.approximate import ApproximateSearch
from gpuclust.curation.exact import ExactSearch
from gpuclust.curation.preference import as_scores, preferred_order
from gpuclust.curation.rule import Matches, limit_of
from gpuclust.curation.thresholds import Job, Outcome
from gpuclust.data.binding import all_points, open_executor, resident_bytes
from gpuclust.data.checkpoint import require_same
from gpuclust.data.dataset import Dataset, digest
from gpuclust.data.executor import ResidentExecutor
from gpuclust.data.inputs import as_dataset
from gpuclust.data.seeds import generator
from gpuclust.host.sorted_keys import NO_ROW
from gpuclust.progress import progress_bar
from gpuclust.sklearn_private import POSITIVE_INTEGER, Interval, StrOptions, validate_params


@dataclass(frozen=True, eq=False)
class Duplicates:
    """What `deduplicate` found. The arrays are NumPy's, with an entry for each row.

    Attributes
    ----------
    keep : bool array
    duplicate_of : int64 array
        For a row that duplicates another of X, the most similar of the kept rows that were preferred to it. Else -1.
    match : int64 array
        For a row that matches `against`, the most similar row of that set, with ties to the lower. Else -1.
    similarity : float64 array
        The cosine similarity to the row that `duplicate_of` or `match` names. NaN for a kept row.
    threshold : float
        The one that was given or, under `target_size`, found.
    dropped_at : dict
        For the threshold and each of `other_thresholds`, ascending, the number of rows that it drops.
    recall, recall_bound : float
        The fraction of the duplicates within X that were dropped, as measured on a sample, and a lower bound on it
        with 95% confidence. Both are 1 in the exact mode.
    device : str
    """

    keep: np.ndarray
    duplicate_of: np.ndarray
    similarity: np.ndarray
    dropped_at: dict[float, int]
    recall: float
    recall_bound: float
    device: str
    match: np.ndarray
    threshold: float


@validate_params(
    {
        "threshold": [Interval(Real, -1, 1, closed="both")],
        "within": ["boolean"],
        "prefer": [StrOptions({"first", "central", "outlying"}), "array-like"],
        "target_size": [POSITIVE_INTEGER, None],
        "mode": [StrOptions({"exact", "approximate"}), None],
        "recall": [Interval(Real, 0, 1, closed="right"), None],
        "other_thresholds": ["array-like"],
        "n_clusters": [POSITIVE_INTEGER, None],
        "probes": [POSITIVE_INTEGER],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    },
    prefer_skip_nested_validation=False,
)
def deduplicate(
    X: Any,
    threshold: float = 0.95,
    *,
    against: Any = None,
    within: bool = True,
    prefer: Any = "first",
    target_size: int | None = None,
    mode: str | None = None,
    recall: float | None = None,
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
    against : array or Dataset of shape (m, d), default=None
        First drop each row of X that is that similar to any row of this set. This search is exact in either mode.
    within : bool, default=True
        False compares X with `against` alone, and not with itself.
    prefer : {"first", "central", "outlying"} or array of shape (n,), default="first"
        The order in which rows are taken, and so which duplicate stays: the first, the nearest to its k-means centre,
        the farthest from it, or the one with the highest score. Ties go to the first.
    target_size : int, default=None
        Find a threshold that keeps this many rows, within 1%, unless even a threshold of 1 keeps fewer.
        `threshold` then serves only for `against`: a row that matches at it is dropped whatever is found.
    mode : {"exact", "approximate"}, default=None
        "exact" considers every pair, and holds all rows. "approximate" compares only rows that share one of
        their nearest k-means centres, and streams. It may keep a duplicate, but drops no row without a true match.
        None is "exact", unless `recall` is below 1.
    recall : float, default=None
        For "approximate": raise `probes` until a sample shows that this fraction of the duplicates is dropped.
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
    >>> deduplicate([[1, 0], [0, 1]], 0.99, against=[[1, 1], [0.1, 3]]).match.tolist()
    [-1, 1]
    """
    others = list(other_thresholds)
    if bad := [other for other in others if not (isinstance(other, Real) and -1 <= other <= 1)]:
        raise ValueError(f"Each of other_thresholds must be a cosine similarity from -1 to 1, not {bad[0]!r}.")
    threshold, others, exact = float(threshold), list(map(float, others)), is_exact(mode, recall)
    dataset, reference = as_dataset(X), None if against is None else as_dataset(against)
    _check_sets(dataset, reference, within, target_size)
    prefer = prefer if isinstance(prefer, str) else as_scores(prefer, len(dataset))
    settings: dict[str, Any] = {"threshold": threshold, "within": within, "target_size": target_size, "mode": exact}
    settings |= {"other_thresholds": others, "n_clusters": n_clusters, "probes": probes, "recall": recall}
    require_same("deduplication", lambda: _describe(settings, random_state, dataset, reference, prefer))
    backend, random = get_backend(device), generator(random_state)
    with backend.active():
        if within and exact:
            executor: Any = _all_rows(dataset, backend)
        else:
            executor = open_executor(dataset, backend, unit_rows=True, one_pass=not within)
        job = Job(executor, Matches.none(len(dataset)), np.arange(len(dataset)), None, random, verbose)
        if reference is not None:
            widest = limit_of(-1 if target_size else min([threshold, *others]))
            with progress_bar("Matching", 1, verbose) as progress:
                job.leaks = match_against(executor, reference, widest, progress)
        if within:
            job.order = preferred_order(executor, prefer, random)
            many_limits = len({threshold, *others}) > 2
            job.search = (
                ExactSearch(executor)
                if exact
                else ApproximateSearch(executor, n_clusters, probes, recall, many_limits, random)
            )
        outcome = job.solve(dataset, threshold, others, target_size)
    return _result(outcome, backend.name)


def is_exact(mode: str | None, recall: float | None) -> bool:
    if mode == "exact" and recall is not None and recall < 1:
        raise ValueError(f"A recall of {recall} is for the approximate mode; leave out the mode or the recall.")
    return recall == 1 or (mode != "approximate" and recall is None)


def _check_sets(dataset: Dataset, reference: Dataset | None, within: bool, target_size: int | None) -> None:
    n, d = dataset.shape
    if reference is None and not within:
        raise ValueError("With neither `within` nor `against`, there is nothing to compare the rows with.")
    if reference is not None and reference.shape[1] != d:
        raise ValueError(
            f"The rows have {d} columns, but those to match them against have {reference.shape[1]}; "
            "embed both sets with the same model."
        )
    if target_size is not None and target_size > n:
        raise ValueError(f"target_size={target_size} is more than the {n} rows.")
    if within and n >= NO_ROW:
        raise ValueError(f"Deduplication takes fewer than {NO_ROW:,} rows; split the input.")


def _describe(
    settings: dict[str, Any], random_state: Any, dataset: Dataset, reference: Dataset | None, prefer: Any
) -> dict[str, str]:
    """What must be the same for a run to be resumed."""
    return {name: repr(value) for name, value in settings.items()} | {
        "random_state": "" if isinstance(random_state, np.random.RandomState) else repr(random_state),
        "the input": dataset.fingerprint(),
        "against": reference.fingerprint() if reference else "",
        "prefer": prefer if isinstance(prefer, str) else digest([prefer]),
    }


def _all_rows(dataset: Dataset, backend: Backend) -> ResidentExecutor:
    job, instead = f"Exact deduplication of {len(dataset):,} rows", "use the approximate mode, which streams"
    require_memory(resident_bytes(dataset, backend), job, instead, backend.memory_budget())
    return ResidentExecutor(backend, all_points(dataset, backend, unit_rows=True), dataset.dtype, None)


def _result(outcome: Outcome, device: str) -> Duplicates:
    trial, dropped_at, recalls = outcome
    keep = (trial.within.rows < 0) & (trial.leaks.rows < 0)
    # The clip undoes the allowance for rounding, so that no reported similarity is below its threshold.
    lowest = np.where(trial.leaks.rows < 0, trial.threshold, trial.leak_threshold)
    similarity = np.clip(1 - np.minimum(trial.within.reduced, trial.leaks.reduced) / 2, lowest, 1)
    similarity[keep] = np.nan
    return Duplicates(
        keep, trial.within.rows, similarity, dropped_at, *recalls, device, trial.leaks.rows, trial.threshold
    )
