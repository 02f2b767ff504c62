"""Sums of rows by label, in float64, with bits that do not depend on the number of threads."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust.backend.cpu.tuning import MAX_PRIVATE_SUMS, MIN_GROUPED_FEATURES
from gpuclust.config import thread_count
from gpuclust.host.grouping import group_by_label
from gpuclust.host.jit import kernel
from gpuclust.host.memory import scratch_row
from gpuclust.host.rows import Rows, prefetch_row, read_row
from gpuclust.host.threads import map_blocks, map_rows

BLOCK_VALUES = 1 << 19
MAX_BLOCKS = 256
PREFETCH_ROWS = 6
Part = slice | np.ndarray


def add_sums(
    points: Rows, sums: np.ndarray, mass: np.ndarray, labels: np.ndarray, rows: np.ndarray, weights: np.ndarray | None
) -> None:
    """`Points.add_sums`."""

    def add(part: Part, low: int, high: int, sums: np.ndarray, mass: np.ndarray) -> None:
        entries = rows[part], labels[part], np.empty(0) if weights is None else weights[part]
        _add(points, *entries, low, high, sums, mass, scratch_row(points.width))

    in_fixed_order(add, labels, len(sums), sums, mass)


def in_fixed_order(add: Callable[..., None], labels: np.ndarray, k: int, sums: np.ndarray, mass: np.ndarray) -> None:
    """Share out add(part of the rows, low, high, sums, mass), which adds those whose labels are in low..high of k."""

    def add_privately(start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        private = np.zeros_like(sums), np.zeros_like(mass)
        add(slice(start, stop), 0, k, *private)
        return private

    n, d = len(labels), sums.shape[1]
    block = max(BLOCK_VALUES // (d + 16), n // MAX_BLOCKS, 1)
    # In the last two cases, however the labels are shared out, each sum takes its rows in order.
    if n <= block:
        add(slice(n), 0, k, sums, mass)
    elif sums.size <= MAX_PRIVATE_SUMS:
        for block_sums, block_mass in map_blocks(add_privately, n, block):
            sums += block_sums
            mass += block_mass
    elif d < MIN_GROUPED_FEATURES:
        map_blocks(lambda low, high: add(slice(n), low, high, sums, mass), k, -(-k // thread_count()))
    else:
        members, starts = group_by_label(labels, k)
        map_groups(lambda first, last: add(members[starts[first] : starts[last]], 0, k, sums, mass), starts, d)


def map_groups(task: Callable[[int, int], None], starts: np.ndarray, cycles_per_row: float) -> None:
    """Share out task(first label, last label) by the rows that they have. `starts` is from `group_by_label`."""
    map_rows(lambda *span: task(*np.searchsorted(starts, span).tolist()), int(starts[-1]), cycles_per_row)


def sum_by_label(labels: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros(count)
    _add_values(np.require(labels, np.int32, ["C", "W"]), np.require(values, np.float64, ["C", "W"]), sums)
    return sums


@kernel(allocates=False)
def _add_values(labels: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(labels)):
        sums[labels[i]] += values[i]


@kernel(allocates=False, forceinline=True, no_cpython_wrapper=True)
def read_if_owned(points: Rows, rows: np.ndarray, labels: np.ndarray, i: int, low: int, high: int, row: Any) -> bool:
    """Whether labels[i] is in low..high. If so, `row` gets row rows[i]."""
    if i + PREFETCH_ROWS < len(rows) and low <= labels[i + PREFETCH_ROWS] < high:
        prefetch_row(points, rows[i + PREFETCH_ROWS])
    owned = low <= labels[i] < high
    if owned:
        read_row(points, rows[i], row)
    return owned


@kernel(allocates=False, forceinline=True, no_cpython_wrapper=True)
def add_row(sums: np.ndarray, mass: np.ndarray, label: int, weight: float, row: np.ndarray) -> None:
    total = sums[label]
    mass[label] += weight
    for u in range(len(row)):
        total[u] += weight * row[u]


@kernel(allocates=False)
def _add(
    points: Rows, rows: Any, labels: Any, weights: Any, low: int, high: int, sums: Any, mass: Any, row: Any
) -> None:
    """Empty `weights` stand for ones."""
    for i in range(len(rows)):
        if read_if_owned(points, rows, labels, i, low, high, row):
            add_row(sums, mass, np.int64(labels[i]), weights[i] if len(weights) else 1.0, row)
