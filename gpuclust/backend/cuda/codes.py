"""The half-precision copy of rows that the tensor cores screen. kernels/bound.cuh has the proof."""

from __future__ import annotations

from typing import NamedTuple

import cupy
import numpy as np

from gpuclust.backend.cuda.launch import Kernel, Struct
from gpuclust.backend.cuda.rows import Rows
from gpuclust.backend.protocol import Array

# As in kernels/screen_tiles.cuh and kernels/bound.cuh.
TILE_ROWS, TILE_COLUMNS, SLICE, CLAMP = 128, 256, 32, 60_000
# Rows of about this length have values far above the subnormal halves, and room below the clamp.
TYPICAL_LENGTH = 64

ENCODE = Kernel("prepare.cu", "encode_rows")


class Frame(NamedTuple):
    """A row's code is (row - origin) * scale, rounded."""

    origin: Array
    scale: float


class Codes(Struct):
    def __init__(
        self, halves: Array, squares: Array, errors: Array, worst_ratio: Array, frame: Frame, count: int
    ) -> None:
        self.halves, self.squares, self.errors, self.worst_ratio = halves, squares, errors, worst_ratio
        self.frame, self.count, self.depth = frame, count, halves.shape[1]
        super().__init__(
            halves=halves,
            squares=squares,
            errors=errors,
            worst_ratio=worst_ratio,
            scale=frame.scale,
            count=np.int32(count),
            depth=np.int32(self.depth),
        )


def encode(
    rows: Rows, numbers: Array | None, frame: Frame, as_columns: bool = False, penalties: Array | None = None
) -> Codes:
    """The codes of the rows with these numbers, or of all. Columns are in whole tiles, laid out for the screen."""
    count, depth = len(rows.values if numbers is None else numbers), round_up(rows.width, SLICE)
    padded = round_up(count, TILE_COLUMNS) if as_columns else count
    squares, errors = cupy.empty(padded, np.float32), cupy.empty(padded, np.float32)
    codes = Codes(cupy.empty((padded, depth), np.uint16), squares, errors, cupy.zeros(1, np.float32), frame, count)
    ENCODE.over_warps(padded, rows, numbers, frame.origin, penalties, int(as_columns), codes)
    return codes


def code_bytes(width: int) -> int:
    return 2 * round_up(width, SLICE) + 8


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
