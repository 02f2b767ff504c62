"""Warning of a result that is nearly all noise, one cluster or all singletons, with a setting that does better."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from sklearn.base import clone

from gpuclust.algorithms.outcomes import ONE_CLUSTER, describe, outcome_of, rounded
from gpuclust.data.dataset import Dataset
from gpuclust.errors import DegenerateWarning

CHOSEN = ("n_cells", "threshold", "min_count", "min_density")

# The inputs of the fit in progress and of those inside it, in order.
_inputs: ContextVar[list[Dataset] | None] = ContextVar("inputs", default=None)


@contextmanager
def judging(model: Any) -> Iterator[None]:
    """Judge the labels that the fit inside leaves. A fit that another makes for its own ends is not judged."""
    if _inputs.get() is not None:
        yield
        return
    inputs: list[Dataset] = []
    token = _inputs.set(inputs)
    try:
        yield
        if inputs and (outcome := outcome_of(getattr(model, "labels_", ()))):
            _warn(model, inputs[0], outcome)
    finally:
        _inputs.reset(token)


def note_input(dataset: Dataset) -> None:
    if (inputs := _inputs.get()) is not None:
        inputs.append(dataset)


def _warn(model: Any, dataset: Dataset, outcome: str) -> None:
    # Late, as it imports the neighbour searches, which most fits never need.
    from gpuclust.algorithms.remedies import remedy_for

    if (remedy := remedy_for(model, outcome)) is None:
        return
    affordable = len(dataset) * max(dataset.shape[1], 4) <= remedy.max_values
    current, settings = model.get_params(deep=False), {}
    try:
        changes = (
            {name: value for name, value in each.items() if not np.array_equal(value, current[name])}
            for each in remedy.settings(model, dataset, outcome)
        )
        candidates = filter(None, changes)
        settings = _first_that_works(model, dataset, outcome, candidates) if affordable else next(candidates, {})
    except (ValueError, MemoryError):
        affordable = False  # The fit itself succeeded, so it is reported without a value.
    finding = f"{type(model).__name__} {describe(model.labels_, outcome)}"
    metric = getattr(model, "metric", None)
    warnings.warn(DegenerateWarning(finding, remedy.parameter, settings, affordable, metric), stacklevel=7)


def _first_that_works(
    model: Any, dataset: Dataset, outcome: str, candidates: Iterator[dict[str, Any]]
) -> dict[str, Any]:
    """Settings under which a refit has several clusters, or failing that one where there was none."""
    fallback: dict[str, Any] = {}
    for settings in candidates:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            trial = clone(model).set_params(**settings, verbose=0).fit(dataset)
        result = outcome_of(trial.labels_)
        if result is None:
            return settings | _chosen_by(trial) if {None, "auto"} & set(settings.values()) else settings
        if result == ONE_CLUSTER != outcome:
            fallback = fallback or settings
    return fallback


def _chosen_by(model: Any) -> dict[str, Any]:
    """The values that a fit chose for the parameters that were left to it."""
    parameters = model.get_params(deep=False)
    left = (name for name in CHOSEN if hasattr(model, f"{name}_") and str(parameters.get(name, "")) in ("None", "auto"))
    chosen = {name: np.max(getattr(model, f"{name}_")).item() for name in left}
    return {name: rounded(value) if isinstance(value, float) else value for name, value in chosen.items()}
