"""Points on the CPU: checking rows, keeping their byte codes, and choosing how to search them."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from gpuclust.backend.arrays import choose_centre_and_scale, unusable_row
from gpuclust.backend.cpu import int8_filter, nearest, nearest_routes
from gpuclust.backend.cpu.filters import Filter, has_int8_filter
from gpuclust.backend.cpu.float32_filter import float32_filter
from gpuclust.backend.cpu.int8_filter import ERROR, LENGTH, SCALE, SLACK, SQUARE, Int8Filter
from gpuclust.backend.cpu.sums import add_sums
from gpuclust.backend.cpu.tile import LONGEST_SQUARE, OVERFLOW, penalise
from gpuclust.backend.protocol import LARGEST_VALUE, Assignment, Detail
from gpuclust.host.jit import kernel
from gpuclust.host.rows import CODES, DTYPES, Rows, are_one_run, dot, gather, read_row, read_run, rows_of
from gpuclust.host.threads import map_blocks, map_rows

# Rows of up to this width get no codes. Those that centres are searched for in lanes get them only on demand.
UNCODED_WIDTH = 6
RUN_VALUES = 2048  # that are checked together


def keeps_codes(n_features: int) -> bool:
    """Whether searches for centres screen bytes."""
    return n_features > nearest_routes.LANES_WIDTH and has_int8_filter()


class CpuPoints:
    """See `Points`. Kernels read `rows`, and screen them through `screen`."""

    def __init__(self, values: np.ndarray, unit_rows: bool = False) -> None:
        if values.dtype.name not in DTYPES or not values.dtype.isnative:
            values = values.astype(values.dtype.name if values.dtype.name in DTYPES else np.float64)
        if values.strides[1] != values.itemsize:
            values = np.array(values, order="C")
        self.values: Any = values
        self.shape: tuple[int, int] = values.shape
        self.factors = np.empty(len(values)) if unit_rows else None
        self.has_codes = self.shape[1] > UNCODED_WIDTH and has_int8_filter()
        self.trusts_screen = False
        self.pivots: dict[int, np.ndarray] = {}  # of `coarse_to_fine`, by their number; narrow copies share it
        self.rows = rows_of(values, self.factors)
        if unit_rows or (values.dtype.kind not in "iu" and not self._encodes_soundly()):
            self._check()

    def _encodes_soundly(self) -> bool:
        """Encoding reads every row, and marks as wild any that could be unusable, which spares a pass to check them."""
        return keeps_codes(self.shape[1]) and self.terms[:, SQUARE].min() > OVERFLOW / 2 and self.scaling[1] > 1e-130

    @cached_property
    def _coded(self) -> tuple[np.ndarray, np.ndarray]:
        return self.encode(self.rows, self.shape[0])

    @property
    def codes(self) -> np.ndarray:
        return self._coded[0]

    @property
    def terms(self) -> np.ndarray:
        return self._coded[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return CpuPoints, (self.values, self.factors is not None)

    @cached_property
    def scaling(self) -> tuple[np.ndarray, float]:
        return choose_centre_and_scale(self.values, self.factors is not None)

    @cached_property
    def extremes(self) -> np.ndarray:
        """The (2, d) least and greatest values of the columns."""

        def of_block(start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
            block = self.take(np.arange(start, stop))
            return block.min(axis=0), block.max(axis=0)

        found = np.array(map_blocks(of_block, self.shape[0], max(2**17 // self.shape[1], 64)))
        return np.stack([found[:, 0].min(axis=0), found[:, 1].max(axis=0)])

    @cached_property
    def rounding(self) -> float:
        if not keeps_codes(self.shape[1]):
            return 0.0
        if self.terms[:, SQUARE].min() < OVERFLOW / 2:
            return np.inf
        return float(np.mean(np.square(self.terms[:, ERROR]), dtype=np.float64)) / self.scaling[1] ** 2

    def quantized(self) -> CpuPoints:
        if not keeps_codes(self.shape[1]) or self.trusts_screen:
            return self
        (origin, scale), n_features = self.scaling, self.shape[1]
        copy = object.__new__(CpuPoints)
        vars(copy).update(vars(self), _coded=self._coded)
        copy.values, copy.trusts_screen = None, True
        copy.factors = self.terms[:, SCALE].astype(np.float64) / scale
        addresses = copy.factors.ctypes.data, origin.ctypes.data
        copy.rows = Rows(self.codes.ctypes.data, self.codes.strides[0], n_features, CODES, n_features, *addresses)
        return copy

    def take(self, rows: np.ndarray | None = None) -> np.ndarray:
        chosen = self.numbered(rows)
        out = np.empty((len(chosen), self.shape[1]))
        map_rows(lambda a, b: gather(self.rows, chosen[a:b], out[a:b]), len(chosen), 2 * self.shape[1] + 10)
        return out

    def nearest(
        self,
        centres: np.ndarray,
        rows: np.ndarray | None = None,
        detail: Detail = Detail.LABELS,
        penalties: np.ndarray | None = None,
        slack: float = 0.0,
    ) -> Assignment:
        return nearest_routes.search(self, np.require(centres, np.float64, ["C", "W"]), rows, detail, penalties, slack)

    estimate_nearest = nearest

    def squared_to(self, centres: np.ndarray, labels: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        centres, labels = np.require(centres, np.float64, ["C", "W"]), np.require(labels, np.int32, ["C", "W"])
        out, d = np.empty(len(labels)), self.shape[1]

        def fill(start: int, stop: int) -> None:
            chosen = self.numbered(rows, start, stop)
            nearest.squared_to(self.rows, chosen, centres, labels[start:stop], np.empty(d), out[start:stop])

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

    def make_filter(
        self, columns: np.ndarray | None, fine: bool = False, penalties: np.ndarray | None = None
    ) -> Filter:
        """A screen of these points against `columns`, or None for themselves: of bytes if it can be and not `fine`."""
        if fine or not self.has_codes:
            other, count = (self.rows, self.shape[0]) if columns is None else (rows_of(columns), len(columns))
            return float32_filter(self.rows, other, np.arange(count), *self.scaling, penalties)
        codes, terms = (self.codes, self.terms) if columns is None else self.encode_columns(columns, penalties)
        greatest = terms.max(axis=0) if terms[:, SQUARE].min() > OVERFLOW / 2 else np.full(4, np.inf, np.float32)
        chunks = int8_filter.layout(self.shape[1])[0]
        panels = int8_filter.pack(codes, terms, chunks)
        return Int8Filter(self.codes, self.terms, panels, greatest, chunks, float(not self.trusts_screen))

    screen = make_filter

    @property
    def frame(self) -> tuple[np.ndarray, float]:
        return self.scaling

    def encode_columns(self, columns: np.ndarray, penalties: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The byte codes of `columns` in this frame, and their terms with the penalties added."""
        codes, terms = self.encode(rows_of(columns), len(columns))
        if penalties is not None:
            scaled = penalties * self.scaling[1] ** 2
            penalise(terms[:, SQUARE], scaled, SLACK)
            terms[:, LENGTH] = np.hypot(terms[:, LENGTH], np.sqrt(np.minimum(scaled, LONGEST_SQUARE)))
        return codes, terms

    def numbered(self, rows: np.ndarray | None, start: int = 0, stop: int | None = None) -> np.ndarray:
        """rows[start:stop] as kernels take them, with None standing for all rows."""
        if rows is None:
            return np.arange(start, self.shape[0] if stop is None else stop, dtype=np.int64)
        return np.ascontiguousarray(rows[start:stop], np.int64)

    def encode(self, rows: Rows, count: int) -> tuple[np.ndarray, np.ndarray]:
        d, scaling = rows.width, self.scaling
        chunks, padded = int8_filter.layout(d)
        codes, terms = np.empty((count, padded), np.uint8), np.empty((count, 4), np.float32)

        def encode(start: int, stop: int) -> None:
            scratch = np.empty(d), np.zeros(padded + 8, np.float32)
            int8_filter.encode(rows, start, stop, *scaling, chunks, codes, terms, *scratch)

        map_rows(encode, count, 1.5 * d + 100)
        return codes, terms

    def _check(self) -> None:
        stored, (n, d) = rows_of(self.values), self.shape
        factors = np.empty(0) if self.factors is None else self.factors
        run = RUN_VALUES // d * d
        found = map_rows(
            lambda start, stop: _first_unusable(stored, start, stop, factors, np.empty(d), np.empty(run)), n, d + 20
        )
        if unusable := [row for row in found if row >= 0]:
            raise unusable_row(self.values, unusable[0])


@kernel(allocates=False)
def _first_unusable(rows: Rows, start: int, stop: int, factors: np.ndarray, row: np.ndarray, run: np.ndarray) -> int:
    """The first unusable row, or -1. Unless `factors` is empty, it gets the inverse of each row's length."""
    count = len(run) // len(row) if are_one_run(rows) and not len(factors) else 0
    while count and start + count <= stop:
        read_run(rows, start, count, run)
        if not dot(run, run) <= LARGEST_VALUE**2:
            break
        start += count
    for i in range(start, stop):
        read_row(rows, i, row)
        square, scale = dot(row, row), 1.0
        if not square <= LARGEST_VALUE**2:
            for value in row:
                if not abs(value) <= LARGEST_VALUE:
                    return i
        if len(factors):
            if square < 1e-250:
                scale = 2.0**500
                for u in range(len(row)):
                    row[u] *= scale
                square = dot(row, row)
            if square < 1e-300:
                return i
            factors[i] = scale / np.sqrt(square)
    return -1
