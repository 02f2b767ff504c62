"""The order in which the rule takes rows, which decides the duplicate that stays."""

import math
from functools import partial
from typing import Any

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array
from gpuclust.centroids.steps import Sums, add_to_nearest, assign
from gpuclust.curation.buckets import train_quantizer
from gpuclust.data.executor import Executor

# The centre of a smaller cluster is so near its own rows that it would make outliers look central.
MIN_CLUSTER_ROWS = 100


def as_scores(prefer: Any, n: int) -> np.ndarray:
    scores = np.asarray(to_host(prefer))
    if scores.shape != (n,) or scores.dtype.kind not in "biufmM":
        raise ValueError(f"prefer must have a number for each of the {n:,} rows, not {scores.dtype} of {scores.shape}.")
    if len(missing := np.flatnonzero(np.isnan(scores))):
        raise ValueError(f"prefer has no score for row {missing[0]}; give such rows a low one.")
    return scores


def preferred_order(executor: Executor, prefer: str | np.ndarray, random: np.random.Generator) -> np.ndarray:
    """All rows, the most preferred first, with ties in row order."""
    n = executor.shape[0]
    if not isinstance(prefer, str):
        scores = prefer
    elif prefer == "first":
        return np.arange(n)
    else:
        # As in SemDeDup (Abbas et al., arXiv 2303.09540), rows are ranked by the distance to their cluster's centre.
        squared = assign(executor, _cluster_centres(executor, random))[1]
        scores = squared if prefer == "outlying" else -squared
    # Negating would overflow some integers, so the reversed scores are sorted instead.
    return n - 1 - np.argsort(scores[::-1], kind="stable")[::-1]


def _cluster_centres(executor: Executor, random: np.random.Generator) -> Array:
    n, d = executor.shape
    centres = train_quantizer(executor, max(1, min(math.isqrt(n), n // (2 * MIN_CLUSTER_ROWS))), random)[0].centres
    sums = executor.fold(partial(add_to_nearest, centres), Sums.zeros(executor.backend, len(centres), d))
    large = sums.mass >= min(MIN_CLUSTER_ROWS, n)
    return sums.rows[large] / sums.mass[large][:, None]
