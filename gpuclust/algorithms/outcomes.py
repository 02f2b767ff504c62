"""Telling whether labels are nearly all noise, one cluster or all singletons."""

from typing import Any

import numpy as np

NOISE, ONE_CLUSTER, SINGLETONS = "noise", "one cluster", "singletons"
# Fewer rows are too few to call any result a failure.
MIN_ROWS = 50
NEARLY_ALL = 0.9
# Beside a cluster of nearly all the rows, those of up to 3 rows or of this fraction of it count for nothing.
NEGLIGIBLE = 0.01
BLOCK_ROWS = 1 << 18


def outcome_of(labels: Any) -> str | None:
    """How the labels are degenerate, if they are."""
    if len(labels) < MIN_ROWS or labels.dtype.kind != "i":
        return None
    noise, sizes = _sizes(labels)
    if noise >= NEARLY_ALL * len(labels):
        return NOISE
    second, largest = np.partition(np.append(sizes, 0), -2)[-2:]
    if largest >= NEARLY_ALL * sizes.sum() and second <= max(NEGLIGIBLE * largest, 3):
        return ONE_CLUSTER
    return SINGLETONS if noise + np.count_nonzero(sizes == 1) >= NEARLY_ALL * len(labels) else None


def _sizes(labels: np.ndarray) -> tuple[int, np.ndarray]:
    """The rows of noise, and those of each cluster. Counting by blocks makes no wide copy of a stream's labels."""
    sizes = np.zeros(max(int(labels.max()) + 1, 0), np.int64)
    for start in range(0, len(labels), BLOCK_ROWS):
        block = labels[start : start + BLOCK_ROWS]
        sizes += np.bincount(block[block >= 0], minlength=len(sizes))
    return len(labels) - int(sizes.sum()), sizes


def describe(labels: np.ndarray, outcome: str) -> str:
    """The end of a sentence that starts with the method's name."""
    noise, sizes = _sizes(labels)
    of_all = f"of the {len(labels):,} rows"
    if outcome == NOISE:
        return f"marked {noise:,} {of_all} as noise."
    if outcome == ONE_CLUSTER:
        return f"found in effect one cluster, with {sizes.max():,} {of_all}."
    return f"left {np.count_nonzero(sizes == 1):,} {of_all} as singletons, each in a cluster of its own."


def rounded(value: float) -> float:
    """To three digits, so that the value that is printed is the one that was tried."""
    return float(f"{value:.3g}")
