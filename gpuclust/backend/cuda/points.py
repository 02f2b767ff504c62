"""Points on a GPU: checking rows, and keeping their half-precision codes."""

from __future__ import annotations

import copy
from functools import cached_property
from typing import Any

import cupy
import numpy as np

from gpuclust.backend.arrays import choose_centre_and_scale, unusable_row
from gpuclust.backend.cuda import brute_force, nearest, subclusters
from gpuclust.backend.cuda.codes import CLAMP, TYPICAL_LENGTH, Codes, Scaling, encode
from gpuclust.backend.cuda.launch import Kernel, compile_ahead
from gpuclust.backend.cuda.memory import contiguous
from gpuclust.backend.cuda.nearest import MAX_DIRECT_FEATURES
from gpuclust.backend.cuda.rows import Rows
from gpuclust.backend.cuda.sums import SUM_PIECES, add_by_segment
from gpuclust.backend.protocol import LARGEST_VALUE, Array, Assignment, Detail

# Halves ask little of the frame, and the GPU idles while the host chooses it from a sample.
SAMPLE_ROWS, SAMPLE_VALUES = 32, 4096

CHECK = Kernel("prepare.cu", "check_rows")
GATHER = Kernel("prepare.cu", "gather_rows")
NEEDED_WITH_NEAREST = (
    SUM_PIECES,
    nearest.FILTER,
    subclusters.TALLY,
    brute_force.FILTER,
    brute_force.SEARCH["NearestTwo"],
)


class CudaPoints:
    """See `Points`. Kernels read `rows`, and screen them through `codes`, which are made on first use."""

    def __init__(self, values: Array, unit_rows: bool = False) -> None:
        if values.strides[1] != values.itemsize or values.strides[0] % values.itemsize:
            values = values.copy(order="C")
        self.values: Any = values
        self.shape: tuple[int, int] = values.shape
        self.unit_rows, self.is_quantized = unit_rows, False
        n = len(values)
        factors, first_unusable = cupy.empty(n) if unit_rows else None, cupy.full(1, n, np.uint64)
        CHECK.over_warps(n, Rows(values), n, LARGEST_VALUE, factors, first_unusable)
        if (row := first_unusable.item()) < n:
            raise unusable_row(values, row)
        self.rows = Rows(values, factors)

    @cached_property
    def scaling(self) -> Scaling:
        """That in which most rows have a length near 1."""
        centre, scale = choose_centre_and_scale(
            self.values, self.unit_rows, max(SAMPLE_ROWS, SAMPLE_VALUES // self.shape[1])
        )
        return Scaling(cupy.asarray(centre), scale)

    @cached_property
    def codes(self) -> Codes:
        return encode(self.rows, None, Scaling(self.scaling.centre, self.scaling.scale * TYPICAL_LENGTH))

    @cached_property
    def rounding(self) -> float:
        if self.shape[1] <= MAX_DIRECT_FEATURES:
            return 0.0
        if float(self.codes.squares.max()) >= (0.999 * CLAMP) ** 2:
            return np.inf
        # CuPy ships its plain sum compiled. Its mean would take seconds to compile on first use.
        return float(cupy.square(self.codes.errors).sum()) / self.shape[0] / self.codes.scaling.scale**2

    def quantized(self) -> CudaPoints:
        if self.shape[1] <= MAX_DIRECT_FEATURES or self.is_quantized:
            return self
        centre, scale = self.codes.scaling
        quantized = copy.copy(self)
        quantized.values, quantized.is_quantized = None, True
        quantized.rows = Rows(self.codes.fp16.view(np.float16)[:, : self.shape[1]], None, 1 / scale, centre)
        return quantized

    def take(self, rows: Array | None = None) -> Array:
        out = cupy.empty((self.count(rows), self.shape[1]))
        GATHER.over_threads(out.size, self.rows, contiguous(rows, np.int64), len(out), out)
        return out

    def nearest(
        self,
        centres: Array,
        rows: Array | None = None,
        detail: Detail = Detail.LABELS,
        penalties: Array | None = None,
        slack: float = 0.0,
    ) -> Assignment:
        n, rows = self.count(rows), contiguous(rows, np.int64)
        compile_ahead(cupy.cuda.get_device_id(), *NEEDED_WITH_NEAREST)
        centres, penalties = contiguous(centres, np.float64), contiguous(penalties, np.float64)
        out = nearest.empty_assignment(n, detail)
        if self.shape[1] <= MAX_DIRECT_FEATURES:
            nearest.direct(self.rows, rows, centres, penalties, out)
        elif not self.is_quantized and nearest.suits_tiles(n, *centres.shape):
            nearest.by_tiles(self.rows, rows, centres, penalties, out)
        elif n:
            nearest.by_filter(None if self.is_quantized else self.rows, self.codes, rows, centres, penalties, out)
        return out

    def squared_to(self, centres: Array, labels: Array, rows: Array | None = None) -> Array:
        return nearest.squared_to(
            self.rows, contiguous(rows, np.int64), contiguous(centres, np.float64), contiguous(labels, np.int32)
        )

    def add_sums(
        self,
        sums: Array,
        mass: Array,
        labels: Array,
        rows: Array | None = None,
        weights: Array | None = None,
    ) -> None:
        entries = contiguous(rows, np.int64), contiguous(labels, np.int32), contiguous(weights, np.float64)
        add_by_segment(self.rows, *entries, sums, mass)

    def count(self, rows: Array | None) -> int:
        return self.shape[0] if rows is None else len(rows)
