"""`Points` on the CPU, and their int8 copy."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from gpuclust.backend.coarse_quantizer import train_centres
from gpuclust.backend.cpu import nearest, nearest_ivf, nearest_routes, tuning
from gpuclust.backend.cpu.code_sums import NO_CODES, Codes
from gpuclust.backend.cpu.int8_filter import ERROR, SCALE, SQUARE
from gpuclust.backend.cpu.rows import CpuRows, keeps_codes
from gpuclust.backend.cpu.sums import add_sums
from gpuclust.backend.protocol import Assignment, Detail
from gpuclust.backend.routes import take_route
from gpuclust.host.memory import scratch_row
from gpuclust.host.rows import CODES, Rows
from gpuclust.host.scaling import OVERFLOW
from gpuclust.host.threads import map_rows


class CpuPoints(CpuRows):
    """See `Points`."""

    code_parts = NO_CODES  # what quantized rows are decoded from

    def __reduce__(self) -> tuple[Any, ...]:
        return CpuPoints, (self.values, self.factors is not None)

    @cached_property
    def rounding(self) -> float:
        if not keeps_codes(self.shape[1]):
            return 0.0
        if self.terms[:, SQUARE].min() < OVERFLOW / 2:
            return np.inf
        return float(np.mean(np.square(self.terms[:, ERROR]), dtype=np.float64)) / self.scaling[1] ** 2

    def quantized(self) -> CpuPoints:
        return self._quantized if keeps_codes(self.shape[1]) and not self.is_quantized else self

    @cached_property
    def _quantized(self) -> CpuPoints:
        return CpuQuantizedPoints(self)

    def nearest(
        self, centres: np.ndarray, rows: Any = None, detail: Detail = Detail.LABELS, penalties: Any = None
    ) -> Assignment:
        return nearest_routes.search(self, centres, rows, detail, penalties, refine=True)

    def estimate_nearest(
        self, centres: Any, rows: Any = None, detail: Detail = Detail.LABELS, penalties: Any = None, slack: float = 0.0
    ) -> Assignment:
        return self.nearest(centres, rows, detail, penalties)

    def squared_to(self, centres: np.ndarray, labels: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        centres, labels = np.require(centres, np.float64, ["C", "W"]), np.require(labels, np.int32, ["C", "W"])
        out, d = np.empty(len(labels)), self.shape[1]

        def fill(start: int, stop: int) -> None:
            chosen = self.numbered(rows, start, stop)
            nearest.squared_to(self.rows, chosen, centres, labels[start:stop], scratch_row(d), out[start:stop])

        map_rows(fill, len(labels), d + 20)
        return out

    def add_sums(
        self,
        sums: np.ndarray,
        mass: np.ndarray,
        labels: np.ndarray,
        rows: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> None:
        add_sums(self.rows, sums, mass, labels, self.numbered(rows), weights)


class CpuQuantizedPoints(CpuPoints):
    """The int8 codes of some points, without the original rows."""

    is_quantized = True

    def __init__(self, points: CpuPoints) -> None:
        self.values = None
        self.shape = points.shape
        self.has_codes = True
        self.scaling = points.scaling
        self._coded = points._coded
        self._quantizers: dict[int, np.ndarray] = {}
        (origin, scale), d = self.scaling, self.shape[1]
        self.factors = self.terms[:, SCALE].astype(np.float64) / scale
        self.rounding = 0.0  # These rows are their own quantized copy.
        self.code_parts = Codes(self.codes, self.factors, origin)
        addresses = self.factors.ctypes.data, origin.ctypes.data
        self.rows = Rows(self.codes.ctypes.data, self.codes.strides[0], d, CODES, d, *addresses)

    def estimate_nearest(
        self, centres: Any, rows: Any = None, detail: Detail = Detail.LABELS, penalties: Any = None, slack: float = 0.0
    ) -> Assignment:
        preferred = tuning.estimate_route(self.shape[0] if rows is None else len(rows), len(centres))
        if slack and take_route("estimate_nearest", preferred, {preferred, "all_centres"}) == "ivf":
            centres = np.require(centres, np.float64, ["C", "W"])
            quantizer = self.coarse_quantizer(len(centres))
            if found := nearest_ivf.search(self, quantizer, centres, self.numbered(rows), penalties, slack):
                return nearest_routes.at_detail(found, detail)
        return nearest_routes.search(self, centres, rows, detail, penalties, refine=False)

    def coarse_quantizer(self, k: int) -> np.ndarray:
        """The coarse centres for an inverted file of k centres. They are trained once."""
        count = round(2 * k**0.5)
        if count not in self._quantizers:
            self._quantizers[count] = train_centres(np, self, count, np.random.default_rng(0))
        return self._quantizers[count]
