"""What each query keeps of the pairs that it is shown, and its rules for that, under either traversal.

A traversal puts the indexed rows and the queries each in an order of its own: `position` counts rows in it, and `q`
queries. A region is a run of positions that a query may skip whole: a node of the tree, or a tile of brute force.
The loops are each traversal's own, because their shortcuts differ: the tree takes whole nodes and adds leaves in
vectors, and brute force settles most pairs by their bounds, with no distance.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.host.jit import kernel
from gpuclust.host.top_k import NO_ROW, clear, precedes, put_in_order


class TopK(NamedTuple):
    """The k nearest rows of query q are line slots[q] of `reduced` and `rows`, kept by host/top_k.py."""

    reduced: np.ndarray
    rows: np.ndarray
    slots: np.ndarray
    own: np.ndarray  # by query, the row that it leaves out; or empty


@kernel(allocates=False, inline="always")
def start_top_k(job: TopK, start: int, stop: int) -> None:
    for slot in job.slots[start:stop]:
        clear(job.reduced[slot], job.rows[slot])


@kernel(allocates=False, inline="always")
def finish_top_k(job: TopK, start: int, stop: int) -> None:
    for slot in job.slots[start:stop]:
        put_in_order(job.reduced[slot], job.rows[slot])


@kernel(allocates=False, inline="always")
def may_enter_top_k(job: TopK, q: int, floor: float, lowest_row: int) -> bool:
    """Whether a row from `lowest_row` on, at least `floor` away, could. This is what skips copies of a row."""
    return precedes(floor, lowest_row, job.reduced[job.slots[q], 0], job.rows[job.slots[q], 0])


@kernel(allocates=False, inline="always")
def own_row(own: np.ndarray, q: int) -> int:
    return own[q] if len(own) else NO_ROW


class RadiusSums(NamedTuple):
    """The sums of w and of w * row over the rows within `limit`."""

    limit: float
    decay: float  # w is the row's weight times exp(-decay * reduced distance)
    enough: float  # A query may stop at this mass.
    weights: np.ndarray  # by position, and padded to be read in vectors; empty for ones
    out: np.ndarray  # by query: the mass, and in further columns the moments if they are wanted


@kernel(allocates=False, inline="always")
def weight_at(job: RadiusSums, position: int) -> float:
    return job.weights[position] if len(job.weights) else 1.0


class LowestLabel(NamedTuple):
    """Each of `best` is lowered to the least label within `limit`."""

    limit: float
    labels: np.ndarray  # by position; NO_ROW for a row that is left out
    least: np.ndarray  # by region
    own: np.ndarray  # by query, the row that it sees only those before; or empty
    best: np.ndarray  # by query


@kernel(allocates=False, inline="always")
def may_lower(job: LowestLabel, q: int, label: int, row: int) -> bool:
    """Whether a row could lower the query's label. Given its least label and lowest row, whether a region could."""
    return label < job.best[q] and row < own_row(job.own, q)
