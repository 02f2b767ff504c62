"""Grouping rows by their labels, which are whole numbers from 0."""

import numpy as np

from gpuclust.host.jit import kernel


def group_by_label(labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort: members[starts[j] : starts[j + 1]] are the ascending rows that have the label j.

    A row may have a line of several labels. Those outside 0..count are skipped.
    """
    table = np.require(labels if labels.ndim == 2 else labels[:, None], np.int32, ["C", "W"])
    starts = np.zeros(count + 2, np.int64)
    members = np.empty(labels.size, np.int32 if len(labels) < 2**31 else np.int64)
    counting_sort(table, starts, members)
    return members[: starts[count + 1]], starts[:-1]


def members_by_label(labels: np.ndarray, count: int = 0) -> list[np.ndarray]:
    """The ascending row numbers of each label, for at least `count` labels."""
    sizes = np.bincount(labels, minlength=count)
    # NumPy's stable sort of 8-bit and 16-bit integers is a radix sort.
    order = np.argsort(labels.astype(np.min_scalar_type(len(sizes))), kind="stable")
    return np.split(order, sizes.cumsum()[:-1])


def renumber(labels: np.ndarray) -> np.ndarray:
    """Close the gaps between labels, keeping their order."""
    return (np.cumsum(np.bincount(labels) > 0, dtype=np.int32) - 1)[labels]


@kernel(allocates=False)
def counting_sort(labels: np.ndarray, starts: np.ndarray, members: np.ndarray) -> None:
    """`group_by_label` for a table of labels. `starts` is zeros, with one more entry than that function returns."""
    count = len(starts) - 2
    for i in range(len(labels)):
        for label in labels[i]:
            if 0 <= label < count:
                starts[label + 2] += 1
    for label in range(count):
        starts[label + 2] += starts[label + 1]
    for i in range(len(labels)):
        for label in labels[i]:
            if 0 <= label < count:
                members[starts[label + 1]] = i
                starts[label + 1] += 1
