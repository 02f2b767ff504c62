"""Checked rows on the CPU, with their int8 codes and the filters over them."""

from functools import cached_property
from typing import Any

import numpy as np

from gpuclust.backend.arrays import choose_centre_and_scale, unusable_row
from gpuclust.backend.cpu import int8_filter, tuning
from gpuclust.backend.cpu.filters import Filter, has_int8_filter
from gpuclust.backend.cpu.float32_filter import float32_filter
from gpuclust.backend.cpu.int8_filter import SQUARE
from gpuclust.backend.protocol import LARGEST_VALUE
from gpuclust.host.jit import kernel
from gpuclust.host.memory import aligned_zeros, scratch_row
from gpuclust.host.rows import DTYPES, Rows, are_one_run, dot, gather, read_row, read_run, rows_of
from gpuclust.host.scaling import OVERFLOW
from gpuclust.host.threads import map_blocks, map_rows

RUN_VALUES = 2048  # that are checked together


def keeps_codes(n_features: int) -> bool:
    """Whether the search for centres filters in int8, so that rows are encoded at once and not on demand."""
    return n_features > tuning.MAX_LANES_FEATURES and has_int8_filter()


class CpuRows:
    """What the searches need of `Points`. Kernels read `rows`, and filter them through `make_filter`."""

    is_quantized = False

    def __init__(self, values: np.ndarray, unit_rows: bool = False, factors: np.ndarray | None = None) -> None:
        """Rows that come with the `factors` of an earlier check are not read."""
        if values.dtype.name not in DTYPES or not values.dtype.isnative:
            values = values.astype(values.dtype.name if values.dtype.name in DTYPES else np.float64)
        if values.strides[1] != values.itemsize:
            values = np.array(values, order="C")
        self.values: Any = values
        self.shape: tuple[int, int] = values.shape
        self.factors = (np.empty(len(values)) if factors is None else factors) if unit_rows else None
        self.has_codes = self.shape[1] >= tuning.MIN_INT8_FEATURES and has_int8_filter()
        self.rows = rows_of(values, self.factors)
        if factors is None and (unit_rows or (values.dtype.kind not in "iu" and not self._encodes_soundly())):
            self._check()

    def _encodes_soundly(self) -> bool:
        """Whether encoding found no overflow. Any unusable row would overflow, so this spares the pass of `_check`."""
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

    def take(self, rows: np.ndarray | None = None) -> np.ndarray:
        chosen = self.numbered(rows)
        out = np.empty((len(chosen), self.shape[1]))
        map_rows(lambda a, b: gather(self.rows, chosen[a:b], out[a:b]), len(chosen), 2 * self.shape[1] + 10)
        return out

    def make_filter(self, columns: np.ndarray | None, kind: str = "int8", penalties: Any = None) -> Filter:
        """A filter of these rows against `columns`, or None for themselves. Rows without codes get "float32"."""
        if kind == "float32" or not self.has_codes:
            other, count = (self.rows, self.shape[0]) if columns is None else (rows_of(columns), len(columns))
            return float32_filter(self.rows, other, np.arange(count), *self.scaling, penalties)
        encoded = self._coded if columns is None else self.encode_columns(columns, penalties)
        made = int8_filter.against_columns(*self._coded, *encoded, int8_filter.layout(self.shape[1])[0])
        return made._replace(error_weight=0.0) if self.is_quantized else made

    def encode_columns(self, columns: np.ndarray, penalties: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The int8 codes of `columns`, scaled as these rows are, and their terms with the penalties added."""
        codes, terms = self.encode(rows_of(columns), len(columns))
        if penalties is not None:
            int8_filter.add_penalties(terms, np.require(penalties, np.float64, ["C", "W"]), self.scaling[1])
        return codes, terms

    def numbered(self, rows: np.ndarray | None, start: int = 0, stop: int | None = None) -> np.ndarray:
        """rows[start:stop] as kernels take them, with None standing for all rows."""
        if rows is None:
            return np.arange(start, self.shape[0] if stop is None else stop, dtype=np.int64)
        return np.ascontiguousarray(rows[start:stop], np.int64)

    def encode(self, rows: Rows, count: int) -> tuple[np.ndarray, np.ndarray]:
        d, (origin, scale) = rows.width, self.scaling
        chunks, padded = int8_filter.layout(d)
        codes, terms = aligned_zeros(np.uint8, count, padded), np.empty((count, 4), np.float32)

        def encode(start: int, stop: int) -> None:
            scratch = scratch_row(d), aligned_zeros(np.float32, padded + 8)
            int8_filter.encode(rows, start, stop, origin, scale, chunks, codes, terms, *scratch)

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
