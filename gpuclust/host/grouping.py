"""Grouping rows by their labels, which are whole numbers from 0."""

import numpy as np


def members_by_label(labels: np.ndarray, count: int = 0) -> list[np.ndarray]:
    """The ascending row numbers of each label, for at least `count` labels."""
    sizes = np.bincount(labels, minlength=count)
    # NumPy's stable sort of 8-bit and 16-bit integers is a radix sort.
    order = np.argsort(labels.astype(np.min_scalar_type(len(sizes))), kind="stable")
    return np.split(order, sizes.cumsum()[:-1])


def renumber(labels: np.ndarray) -> np.ndarray:
    """Close the gaps between labels, keeping their order."""
    return (np.cumsum(np.bincount(labels) > 0, dtype=np.int32) - 1)[labels]
