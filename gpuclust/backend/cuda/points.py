"""Points on a GPU: checking rows, and keeping their fp16 codes."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import cupy
import numpy as np

from gpuclust.backend.arrays import choose_centre_and_scale, unusable_row
from gpuclust.backend.cuda import brute_force, nearest, subclusters, tuning
from gpuclust.backend.cuda.codes import TYPICAL_LENGTH, Codes, Scaling, empty_codes, encode, encode_piece
from gpuclust.backend.cuda.launch import Kernel, compile_ahead, current_card
from gpuclust.backend.cuda.memory import contiguous, empty_for, is_staged, to_device, upload
from gpuclust.backend.cuda.rows import Rows
from gpuclust.backend.cuda.sums import SUM_PIECES, add_by_segment
from gpuclust.backend.protocol import LARGEST_VALUE, Array, Assignment, Detail
from gpuclust.backend.routes import take_route

# fp16 tolerates a rough centre and scale, and the GPU idles while the host chooses them, so the sample is small.
SAMPLE_ROWS, SAMPLE_VALUES = 32, 4096

CHECK = Kernel("prepare.cu", "check_rows")
# A k-means fit soon needs these, so its first search starts to compile them.
COMPILED_AHEAD: tuple[Kernel, ...] = SUM_PIECES, nearest.FILTER, subclusters.TALLY, brute_force.FILTER
COMPILED_AHEAD += tuple(brute_force.SEARCH["NearestTwo", float32] for float32 in (False, True))


class CudaPoints:
    """See `Points`. Kernels read `rows`, and filter them through `codes`.

    Many rows from the host are checked and encoded piece by piece, as they arrive. Others are encoded on first use.
    """

    def __init__(self, given: Any, unit_rows: bool = False) -> None:
        values = empty_for(given) if is_staged(given) else to_device(given)
        if values.strides[1] != values.itemsize or values.strides[0] % values.itemsize:
            values = values.copy(order="C")
        self.values: Any = values
        self.shape: tuple[int, int] = values.shape
        self.unit_rows = unit_rows
        self.coarse_centres: dict[int, Array] = {}  # of the inverted file of each number of centres
        n = len(values)
        factors, first_unusable = cupy.empty(n) if unit_rows else None, cupy.full(1, n, np.uint64)
        self.rows = Rows(values, factors)
        if is_staged(given):
            self._receive(given, factors, first_unusable)
            if first_unusable.item() == n:
                return
            # That is a row's number within its piece. The check of all rows finds its number among them.
            first_unusable.fill(n)
        CHECK.over_warps(n, Rows(values), n, LARGEST_VALUE, factors, first_unusable)
        if (row := first_unusable.item()) < n:
            raise unusable_row(values, row)

    def _receive(self, given: np.ndarray, factors: Array | None, first_unusable: Array) -> None:
        n, d = self.shape
        encodes = d > tuning.MAX_DIRECT_FEATURES
        if encodes:
            self.scaling = self._scaling_of(given)
            self.codes = empty_codes(n, n, d, self._code_scaling())

        def prepare(piece: slice) -> None:
            rows, own_factors = self.values[piece], None if factors is None else factors[piece]
            CHECK.over_warps(len(rows), Rows(rows), len(rows), LARGEST_VALUE, own_factors, first_unusable)
            if encodes:
                encode_piece(Rows(rows, own_factors), self.codes, piece)

        upload(given, self.values, prepare)

    @cached_property
    def scaling(self) -> Scaling:
        """The centre and scale that give most rows a length near 1."""
        return self._scaling_of(self.values)

    def _scaling_of(self, values: Any) -> Scaling:
        sampled = max(SAMPLE_ROWS, SAMPLE_VALUES // self.shape[1])
        centre, scale = choose_centre_and_scale(values, self.unit_rows, sampled)
        return Scaling(cupy.asarray(centre), scale)

    def _code_scaling(self) -> Scaling:
        return Scaling(self.scaling.centre, self.scaling.scale * TYPICAL_LENGTH)

    @cached_property
    def codes(self) -> Codes:
        return encode(self.rows, None, self._code_scaling())

    @cached_property
    def rounding(self) -> float:
        return 0.0 if self.shape[1] <= tuning.MAX_DIRECT_FEATURES else self.codes.mean_squared_error()

    def quantized(self) -> CudaPoints:
        return self if self.shape[1] <= tuning.MAX_DIRECT_FEATURES else CudaQuantizedPoints(self)

    def take(self, rows: Array | None = None) -> Array:
        return self.rows.gather(contiguous(rows, np.int64))

    def nearest(
        self,
        centres: Array,
        rows: Array | None = None,
        detail: Detail = Detail.LABELS,
        penalties: Array | None = None,
    ) -> Assignment:
        preferred = tuning.nearest_route(self.count(rows), len(centres), self.shape[1], current_card())
        route = take_route("cuda nearest", preferred, {preferred, "tiles", "fp16 filter"})
        if route == "fp16 filter":
            return self._search(partial(nearest.by_filter, self.rows, self.codes), centres, rows, detail, penalties)
        search = nearest.direct if route == "direct" else nearest.by_tiles
        return self._search(partial(search, self.rows), centres, rows, detail, penalties)

    def estimate_nearest(
        self,
        centres: Array,
        rows: Array | None = None,
        detail: Detail = Detail.LABELS,
        penalties: Array | None = None,
        slack: float = 0.0,
    ) -> Assignment:
        return self.nearest(centres, rows, detail, penalties)

    def _search(
        self, search: Callable[..., None], centres: Array, rows: Array | None, detail: Detail, penalties: Array | None
    ) -> Assignment:
        compile_ahead(cupy.cuda.get_device_id(), *COMPILED_AHEAD)
        out = nearest.empty_assignment(self.count(rows), detail)
        if len(out.labels):
            search(contiguous(rows, np.int64), contiguous(centres, np.float64), contiguous(penalties, np.float64), out)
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


class CudaQuantizedPoints(CudaPoints):
    """The fp16 codes alone. `rows` decodes them, and is no farther from the codes than the original rows were."""

    def __init__(self, points: CudaPoints) -> None:
        self.values, self.shape, self.unit_rows = None, points.shape, points.unit_rows
        self.scaling, self.codes = points.scaling, points.codes
        self.coarse_centres = points.coarse_centres
        centre, scale = self.codes.scaling
        self.rows = Rows(self.codes.fp16.view(np.float16)[:, : self.shape[1]], None, 1 / scale, centre)

    def quantized(self) -> CudaPoints:
        return self

    def estimate_nearest(
        self,
        centres: Array,
        rows: Array | None = None,
        detail: Detail = Detail.LABELS,
        penalties: Array | None = None,
        slack: float = 0.0,
    ) -> Assignment:
        preferred = tuning.estimate_route(self.count(rows), len(centres))
        if slack and take_route("cuda estimate", preferred, ("ivf", "all centres")) == "ivf":
            from gpuclust.backend.cuda import nearest_ivf

            if found := nearest_ivf.search(self, centres, rows, penalties, slack):
                return Assignment(
                    *(column if level <= detail else None for column, level in zip(found, (0, 1, 2, 2), strict=True))
                )
        return self._search(partial(nearest.by_filter, None, self.codes), centres, rows, detail, penalties)
