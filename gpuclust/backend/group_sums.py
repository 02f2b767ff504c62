"""What `backend.group_sums` offers: sums of a tile's distances by groups of its columns, and of its rows."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuclust.backend.points_protocol import Array, OwnPoints


class Groups(NamedTuple):
    """Rows of some Points, sorted by group."""

    rows: Array  # int64 row numbers
    slots: Array  # int64: each row's group, ascending from 0 in steps of 0 or 1
    groups: Array  # 0, 1, ... for each group


class TileSums(NamedTuple):
    """float64 sums of distances that are accurate as the tile's dtype is. Equal calls give equal bits."""

    of_rows: Array  # (rows, groups of columns)
    of_columns: Array  # (columns, groups of rows)


class GroupSumPrimitives(Protocol[OwnPoints]):
    def euclidean_sums(self, left: OwnPoints, rows: Groups, right: OwnPoints, columns: Groups, dtype: Any) -> TileSums:
        """The sums of the Euclidean distances from left's `rows` to right's `columns`, which need not be stored."""


def sums_of_tile(distances: Array, rows: Groups, columns: Groups, matmul: Callable[[Array, Array], Array]) -> TileSums:
    def summed(tile: Array, across: Groups) -> Array:
        return matmul(tile, (across.slots[:, None] == across.groups).astype(tile.dtype)).astype(np.float64)

    return TileSums(summed(distances, columns), summed(distances.T, rows))
