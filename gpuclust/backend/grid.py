"""DBSCAN on a grid, for Euclidean distances in up to 3 columns and for haversine (as chords in 3).

The method is Gunawan's (2013), arranged as in ArborX (arXiv 2103.05162). Rows are sorted by cell, and only occupied
cells are stored. A cell's diagonal is just below the radius r, so all its rows are neighbours. A dense cell, one that
has `least` weight, is therefore all core without a distance, and the core rows of any cell share a cluster.

Rounding. A row's place is (x - low) / side, in cells. Below MAX_AXIS_CELLS that errs by under 1e-6, and above
MIN_CHORD_LIMIT a unit vector's error of 1e-14 adds under 2e-6. With a diagonal of r (1 - MARGIN):
1. Two rows of one cell are within r (1 - MARGIN) (1 + 6e-6) < r.
2. Two rows within r are under sqrt(3) / (1 - MARGIN) + 6e-6 < 2 cells apart on each axis, so their cells' numbers
   differ by at most REACH.
3. A squared distance between places, even from their fractions in float32, is within a relative 2e-5 of the true one
   near r^2. Only pairs within the fraction BAND of r^2 need their float64 reduced distance.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import Components, PairIndex, Progress
from gpuclust.backend.points_protocol import Array
from gpuclust.backend.routes import take_route

MAX_AXES, REACH = 3, 2
MARGIN, BAND = 1e-3, 1e-4
MAX_AXIS_CELLS, MAX_KEY = 2**32, 2**62
MIN_LIMIT, MIN_CHORD_LIMIT = 1e-280, 1e-16  # Below MIN_LIMIT, squares lose digits to underflow.
# The grid's work is linear only while no cell that is not dense has more rows than this, and while comparing two
# cells takes no more than this many distances for each of their rows. Other data goes to the tree.
MAX_SCANS = 256


class Layout(NamedTuple):
    """A row's key is the sum over the axes of floor((x - low) * scale) * stride.

    The first axis has the stride 1, so the cells within reach of one are a few runs of consecutive keys.
    """

    low: np.ndarray
    scale: float
    strides: np.ndarray
    key_bits: int
    runs: np.ndarray  # nearest first: the offset of the key in the run's middle, and its steps along axes 1 and 2


class Cells(NamedTuple):
    """The occupied cells. Cell c has the sorted rows starts[c] to starts[c + 1]."""

    keys: Array  # int64, ascending
    starts: Array  # int64
    dense: Array  # bool


class GridSearch(Protocol):
    """A backend's steps, in the order of their calls."""

    xp: Any

    def extremes(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest coordinate on each axis."""

    def sort(self, layout: Layout) -> Array:
        """Put the rows in the order of their keys, and return those."""

    def masses(self, starts: Array) -> Array:
        """The weight of each cell. It is called only if the rows have weights."""

    def find_core(self, cells: Cells, least: float) -> None:
        """Count the neighbours of rows outside dense cells, and stop at `least`."""

    def unite(self) -> bool:
        """Unite cells with core rows in reach of each other. False if a pair was left undecided, by MAX_SCANS."""

    def label(self) -> Components:
        """Give core rows their roots, and the others the lowest root in reach."""


def suits_grid(d: int, metric: Metric) -> bool:
    return metric.name == "haversine" or (metric.squares and d <= MAX_AXES)


def grid_components(
    index: PairIndex,
    preferred: str,
    start_search: Callable[[], GridSearch],
    limit: float,
    least: float,
    weighted: bool,
    progress: Progress,
) -> Components | None:
    """`PairIndex.components` by the route "grid" of the job "dbscan". None leaves it to the other route, "search"."""
    smallest = MIN_CHORD_LIMIT if index.metric.name == "haversine" else MIN_LIMIT
    possible = suits_grid(index.points.shape[1], index.metric) and limit >= smallest
    if take_route("dbscan", preferred if possible else "search", ("grid", "search") if possible else ()) != "grid":
        return None
    if found := _run(start_search(), limit, float(least), weighted):
        progress(1)
    else:
        take_route("dbscan", "search", ())
    return found


def _run(search: GridSearch, limit: float, least: float, weighted: bool) -> Components | None:
    """None for data whose cells cannot be numbered, or that could take quadratic time."""
    xp = search.xp
    if (layout := _layout(*search.extremes(), limit)) is None:
        return None

    keys = search.sort(layout)
    changes = xp.ones(len(keys) + 1, bool)
    xp.not_equal(keys[1:], keys[:-1], out=changes[1:-1])
    starts = xp.flatnonzero(changes)
    sizes = starts[1:] - starts[:-1]
    dense = search.masses(starts) >= least if weighted else sizes >= least
    if (weighted or least > MAX_SCANS) and bool((~dense & (sizes > MAX_SCANS)).any()):
        return None
    cells = Cells(keys[starts[:-1]], starts, dense)
    del keys, sizes

    search.find_core(cells, least)
    # By the second try, most undecided pairs have been united through other cells.
    if not (search.unite() or search.unite()):
        return None
    return search.label()


def _layout(low: np.ndarray, high: np.ndarray, limit: float) -> Layout | None:
    axes = len(low)
    scale = math.sqrt(axes) / (math.sqrt(limit) * (1 - MARGIN))
    last_cells = (high - low) * scale
    if not last_cells.max() < MAX_AXIS_CELLS:
        return None
    # REACH empty cells after the last keep a run from wrapping round into occupied ones.
    extents = [int(last) + 1 + REACH for last in last_cells]
    if (count := math.prod(extents)) > MAX_KEY // 4:
        return None
    strides = np.array([math.prod(extents[:axis]) for axis in range(axes)])
    choices = [range(-REACH, REACH + 1) if axis < axes else [0] for axis in range(1, MAX_AXES)]
    steps = np.array(sorted(itertools.product(*choices), key=lambda step: math.hypot(*step)))
    runs = np.column_stack([steps[:, : axes - 1] @ strides[1:], steps])
    return Layout(low, scale, strides, count.bit_length(), runs)
