"""A temporary copy of a dataset and of its codes, sorted by bucket, so that a range of rows holds whole buckets."""

import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np

from gpuclust.backend.ann_protocol import EncodedRows
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Backend
from gpuclust.data.dataset import Dataset
from gpuclust.data.row_ranges import require_scratch_space


class RowFile:
    """An array in a file that has no name, so that nothing is left behind even if the process is killed."""

    def __init__(self, like: np.ndarray) -> None:
        self.row_shape, self.dtype, self.row_bytes = like.shape[1:], like.dtype, like[:1].nbytes
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def write(self, start: int, rows: np.ndarray) -> None:
        self.file.seek(start * self.row_bytes)
        self.file.write(np.ascontiguousarray(rows).view(np.uint8).data)
        self.file.flush()

    def write_runs(self, places: np.ndarray, rows: np.ndarray) -> None:
        """Write each row at its place. The places ascend, mostly by 1."""
        ends = [*(np.flatnonzero(np.diff(places) > 1) + 1).tolist(), len(rows)]
        for first, end in pairwise([0, *ends]):
            self.write(int(places[first]), rows[first:end])

    def mapped(self, start: int, stop: int) -> np.ndarray:
        """The system reads only the pages that are touched, and they leave the process with the array."""
        return np.asarray(
            np.memmap(self.file, self.dtype, "r+", start * self.row_bytes, (stop - start, *self.row_shape))
        )


class BucketFile:
    """Row i is row order[i] of the dataset, encoded `like` the given rows."""

    def __init__(
        self, backend: Backend, dataset: Dataset, unit_rows: bool, like: EncodedRows, order: np.ndarray, budget: int
    ) -> None:
        self.backend, self.unit_rows, self.like, self.count = backend, unit_rows, like, len(dataset)
        self.step = max(budget // (dataset.row_bytes + dataset.shape[1]), 256)
        require_scratch_space(len(dataset) * (dataset.row_bytes + dataset.shape[1] + 32))
        self.values = RowFile(np.empty((1, dataset.shape[1]), dataset.dtype))
        self.encoded: list[RowFile] = []
        # One thread writes while the others make what it will write next.
        with ThreadPoolExecutor(1, thread_name_prefix="gpuclust-writer") as writer:
            _behind(writer, self.values.write_runs, _sorted_blocks(dataset, order, self.step))
            _behind(writer, self._write_codes, self._encoded_ranges())

    def rows(self, start: int, stop: int) -> EncodedRows:
        stored = [file.mapped(start, stop) for file in self.encoded]
        return self.backend.ann.restore(self.values.mapped(start, stop), self.unit_rows, stored, self.like)

    def chunks(self) -> Iterator[tuple[int, EncodedRows]]:
        """All rows, in parts that keep to the budget, each with the number of its first row."""
        return ((start, self.rows(start, stop)) for start, stop in self._ranges())

    def _ranges(self) -> list[tuple[int, int]]:
        return [(start, min(start + self.step, self.count)) for start in range(0, self.count, self.step)]

    def _encoded_ranges(self) -> Iterator[tuple[int, list[np.ndarray]]]:
        backend, like = self.backend, self.like
        for start, stop in self._ranges():
            points = backend.points(self.values.mapped(start, stop), self.unit_rows)
            yield start, backend.ann.to_store(backend.ann.encode(points, like.exact, like))

    def _write_codes(self, start: int, arrays: list[np.ndarray]) -> None:
        self.encoded = self.encoded or [RowFile(array) for array in arrays]
        for file, array in zip(self.encoded, arrays, strict=True):
            file.write(start, array)


def _sorted_blocks(dataset: Dataset, order: np.ndarray, block_rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each block of the dataset, its rows' ascending places in the order, and those rows."""
    places, start = np.empty_like(order), 0
    places[order] = np.arange(len(order), dtype=order.dtype)
    for block in dataset.blocks(block_rows):
        within = np.argsort(places[start : start + len(block)])
        yield places[start + within], to_host(block)[within]
        start += len(block)


def _behind(writer: ThreadPoolExecutor, write: Callable[..., None], parts: Iterable[tuple[Any, ...]]) -> None:
    pending = writer.submit(lambda: None)
    for part in parts:
        pending.result()
        pending = writer.submit(write, *part)
    pending.result()
