"""Measuring how many duplicates an approximate search has left among the kept rows."""

import math
from itertools import combinations

import numpy as np
from scipy.special import gammaincinv

from gpuclust.curation.exact import exact_roots
from gpuclust.curation.rule import held_rows
from gpuclust.data.executor import Executor

ROWS_PER_ROOT = 64  # The sample has at most this many times sqrt(n) rows, so that searching it takes linear time.
MAX_PIECES = 4  # Nor has it more than this many times the rows that can be held.


def measure_recall(
    executor: Executor, kept: np.ndarray, dropped: int, limit: float, random: np.random.Generator
) -> tuple[float, float]:
    """The fraction of the duplicates that were dropped, and a lower bound on it with 95% confidence.

    An exact search of a random sample of the kept rows sees a missed duplicate if it holds its match too.
    """
    held = held_rows(executor)
    size = min(len(kept), math.ceil(ROWS_PER_ROOT * math.sqrt(executor.shape[0])), MAX_PIECES * held)
    if size < 2:
        return 1.0, 1.0
    # Every two pieces of the sample are searched together.
    pieces, missed = np.array_split(np.sort(random.choice(kept, size, replace=False)), max(2, -(-2 * size // held))), []
    for rows in map(np.concatenate, combinations(pieces, 2)):
        roots = exact_roots(executor, executor.backend.points(executor.take(rows)), limit)
        missed.append(rows[roots != np.arange(len(rows))])
    seen = len(np.unique(np.concatenate(missed)))
    upper = seen if size == len(kept) else float(gammaincinv(seen + 1, 0.95))  # Poisson's upper limit
    estimate, bound = (min(count * (len(kept) / size) ** 2, len(kept)) for count in (seen, upper))
    return (dropped / (dropped + estimate) if estimate else 1.0), (dropped / (dropped + bound) if bound else 1.0)
