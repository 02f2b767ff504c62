"""The fp16 copy of rows (their codes) that the tensor cores' filter reads. kernels/bound.cuh proves its bound."""

from __future__ import annotations

from typing import NamedTuple

import cupy
import numpy as np

from gpuclust.backend.cuda.launch import Kernel, Struct, round_up
from gpuclust.backend.cuda.rows import Rows
from gpuclust.backend.protocol import Array

# As in kernels/filter_tiles.cuh and kernels/bound.cuh.
TILE_ROWS, TILE_COLUMNS, SLICE, CLAMP = 128, 256, 32, 60_000
# Rows of about this length have values far above fp16's subnormals, and room below the clamp.
TYPICAL_LENGTH = 64

ENCODE = Kernel("prepare.cu", "encode_rows")


class Scaling(NamedTuple):
    """A row's code is (row - centre) * scale, rounded to fp16."""

    centre: Array
    scale: float


class Codes(Struct):
    def __init__(
        self, fp16: Array, squares: Array, errors: Array, max_ratio: Array, scaling: Scaling, count: int
    ) -> None:
        self.fp16, self.squares, self.errors, self.max_ratio = fp16, squares, errors, max_ratio
        self.scaling, self.count, self.depth = scaling, count, fp16.shape[1]
        super().__init__(
            fp16=fp16,
            squares=squares,
            errors=errors,
            max_ratio=max_ratio,
            scale=scaling.scale,
            count=np.int32(count),
            depth=np.int32(self.depth),
        )

    def mean_squared_error(self) -> float:
        """Between a row and its code, in the data's units. It is infinite if a row was clamped."""
        if float(self.squares.max()) >= (0.999 * CLAMP) ** 2:
            return np.inf
        # CuPy ships its plain sum compiled. Its mean would take seconds to compile on first use.
        return float(cupy.square(self.errors).sum()) / self.count / self.scaling.scale**2


def encode(
    rows: Rows, numbers: Array | None, scaling: Scaling, as_columns: bool = False, penalties: Array | None = None
) -> Codes:
    """The codes of the rows with these numbers, or of all. Columns are in whole tiles, laid out for the filter."""
    count = len(rows.values if numbers is None else numbers)
    padded = round_up(count, TILE_COLUMNS) if as_columns else count
    codes = empty_codes(count, padded, rows.n_features, scaling)
    ENCODE.over_warps(padded, rows, numbers, scaling.centre, penalties, int(as_columns), codes)
    return codes


def empty_codes(count: int, padded: int, n_features: int, scaling: Scaling) -> Codes:
    fp16 = cupy.empty((padded, round_up(n_features, SLICE)), np.uint16)
    squares, errors = cupy.empty(padded, np.float32), cupy.empty(padded, np.float32)
    return Codes(fp16, squares, errors, cupy.zeros(1, np.float32), scaling, count)


def encode_piece(rows: Rows, codes: Codes, piece: slice) -> None:
    """Write the codes of `rows` to that piece of `codes`."""
    count = len(rows.values)
    part = Codes(codes.fp16[piece], codes.squares[piece], codes.errors[piece], codes.max_ratio, codes.scaling, count)
    ENCODE.over_warps(count, rows, None, codes.scaling.centre, None, 0, part)


def code_bytes(n_features: int) -> int:
    return 2 * round_up(n_features, SLICE) + 8
