"""A temporary copy of a dataset and of its codes, sorted by bucket, so that a range of rows holds whole buckets."""

import tempfile
import weakref
from collections.abc import Iterator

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

    def mapped(self, start: int, stop: int) -> np.ndarray:
        """The system reads only the pages that are touched, and they leave the process with the array."""
        self.file.flush()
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
        self.values = _sorted_copy(dataset, order, self.step)
        self.encoded: list[RowFile] = []
        for start, stop in self._ranges():
            rows = backend.ann.encode(backend.points(self.values.mapped(start, stop), unit_rows), like.exact, like)
            arrays = backend.ann.to_store(rows)
            self.encoded = self.encoded or [RowFile(array) for array in arrays]
            for file, array in zip(self.encoded, arrays, strict=True):
                file.write(start, array)

    def rows(self, start: int, stop: int) -> EncodedRows:
        stored = [file.mapped(start, stop) for file in self.encoded]
        return self.backend.ann.restore(self.values.mapped(start, stop), self.unit_rows, stored, self.like)

    def chunks(self) -> Iterator[tuple[int, EncodedRows]]:
        """All rows, in parts that keep to the budget, each with the number of its first row."""
        return ((start, self.rows(start, stop)) for start, stop in self._ranges())

    def _ranges(self) -> list[tuple[int, int]]:
        return [(start, min(start + self.step, self.count)) for start in range(0, self.count, self.step)]


def _sorted_copy(dataset: Dataset, order: np.ndarray, block_rows: int) -> RowFile:
    file = RowFile(np.empty((1, dataset.shape[1]), dataset.dtype))
    places, start = np.empty_like(order), 0
    places[order] = np.arange(len(order), dtype=order.dtype)
    for block in dataset.blocks(block_rows):
        within = np.argsort(places[start : start + len(block)])
        targets, rows = places[start + within], to_host(block)[within]
        ends = [*(np.flatnonzero(np.diff(targets) > 1) + 1).tolist(), len(rows)]
        for first, end in zip([0, *ends[:-1]], ends, strict=True):
            file.write(int(targets[first]), rows[first:end])
        start += len(block)
    return file
