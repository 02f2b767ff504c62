"""One interface over the two filters. A kernel that calls `lower_bounds` is compiled for the one it is given."""

from typing import Any

import numpy as np
from numba.extending import overload

from gpuclust.backend.cpu.float32_filter import Float32Filter, float32_bounds
from gpuclust.backend.cpu.int8_filter import Int8Filter, int8_bounds, int8_pair_width
from gpuclust.backend.cpu.int8_tile import FEATURES
from gpuclust.backend.cpu.tile import Workspace

Filter = Int8Filter | Float32Filter


def has_int8_filter() -> bool:
    return "+avx2" in FEATURES


def lower_bounds(prefilter: Filter, rows: np.ndarray, first: Any, last: int, work: Workspace) -> None:
    """Filter the points numbered `rows` (int64) against columns first..last, with `first` a multiple of PANEL.

    Afterwards, with D the float64 squared distance between rows[r] and column j, and `scale` that of the scaled rows,
        work.bounds[r, j - first] <= D * scale^2 <= work.bounds[r, j - first] + work.widths[r].
    The last panel is filled to its end: with further columns, or past the last of them with huge values.
    Kernels pass np.int64(0) and not 0, for which Numba would compile a second copy of the filter.
    """
    (int8_bounds if isinstance(prefilter, Int8Filter) else float32_bounds)(prefilter, rows, first, last, work)


@overload(lower_bounds, inline="always", jit_options={"_nrt": False}, strict=False)
def _lower_bounds(prefilter: Any, rows: Any, first: Any, last: Any, work: Any) -> Any:
    chosen = int8_bounds if prefilter.instance_class is Int8Filter else float32_bounds
    return lambda prefilter, rows, first, last, work: chosen(prefilter, rows, first, last, work)


def pair_width(prefilter: Any, row: int, column: int, row_width: float) -> float:
    """What must be added to one pair's lower bound for an upper bound. `row_width` serves for all of a row's pairs."""
    return int8_pair_width(prefilter, row, column, row_width) if isinstance(prefilter, Int8Filter) else row_width


@overload(pair_width, jit_options={"_nrt": False, "forceinline": True}, strict=False)
def _pair_width(prefilter: Any, row: Any, column: Any, row_width: Any) -> Any:
    if prefilter.instance_class is Int8Filter:
        return int8_pair_width.py_func
    return lambda prefilter, row, column, row_width: row_width
