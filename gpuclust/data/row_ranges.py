"""Reading any row ranges of a Dataset, which a stream needs to draw evenly from data that may be sorted."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import partial

import numpy as np

from gpuclust.backend.arrays import on_gpu
from gpuclust.backend.protocol import Array, Backend
from gpuclust.config import format_size
from gpuclust.data.dataset import ArrayDataset, Dataset, RawPart

# Given ascending starts and stops, returns all those rows as one matrix.
RowRangeReader = Callable[[np.ndarray, np.ndarray], Array]


def row_range_reader(dataset: Dataset, backend: Backend, block_rows: int) -> RowRangeReader:
    """Rows that must be decoded or downloaded are first copied, in one pass, to a temporary file."""
    if isinstance(dataset, ArrayDataset):
        return partial(_read_array, dataset.values, backend)
    parts = dataset.raw_parts()
    return _Spool(dataset, block_rows).read if parts is None else partial(_read_parts, dataset, parts)


def row_numbers(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    lengths = stops - starts
    return np.repeat(stops - np.cumsum(lengths), lengths) + np.arange(lengths.sum())


def _read_array(values: Array, backend: Backend, starts: np.ndarray, stops: np.ndarray) -> Array:
    if len(starts) == 1:
        return values[starts[0] : stops[0]]
    rows = row_numbers(starts, stops)
    return values[backend.asarray(rows) if on_gpu(values) else rows]


def _read_parts(dataset: Dataset, parts: list[RawPart], starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    out = np.empty((int((stops - starts).sum()), dataset.row_bytes), np.uint8)
    filled = first = 0
    for part in parts:
        lows, highs = np.clip(starts - first, 0, part.rows), np.clip(stops - first, 0, part.rows)
        inside, first = highs > lows, first + part.rows
        if not inside.any():
            continue
        with open(part.path, "rb", buffering=0, closefd=isinstance(part.path, str)) as file:
            for low, count in zip(lows[inside].tolist(), (highs - lows)[inside].tolist(), strict=True):
                target = out[filled : filled + count]
                padded = target if part.stride == dataset.row_bytes else np.empty((count, part.stride), np.uint8)
                wanted = padded.reshape(-1)[: padded.size - (part.stride - dataset.row_bytes)]
                file.seek(part.offset + low * part.stride)
                while len(wanted):
                    if not (got := file.readinto(wanted.data)):
                        raise ValueError(f"{part.path} ends before row {low + count - 1}: it shrank during the run.")
                    wanted = wanted[got:]
                if padded is not target:
                    target[:] = padded[:, : dataset.row_bytes]
                filled += count
    return out.view(dataset.dtype)


def require_scratch_space(size: int) -> None:
    """Refuse a job before it writes `size` bytes to a temporary folder that cannot hold them."""
    folder = tempfile.gettempdir()
    if size > (free := shutil.disk_usage(folder).free):
        raise OSError(
            f"Working on this input within the memory budget needs {format_size(size)} of scratch space, but "
            f"{folder} has {format_size(free)}; set TMPDIR to a larger disk, or raise the budget."
        )


class _Spool:
    """A private file of the rows as they are in memory."""

    def __init__(self, dataset: Dataset, block_rows: int) -> None:
        require_scratch_space(len(dataset) * dataset.row_bytes)
        # It has no name, so nothing is left behind even if the process is killed.
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        for block in dataset.blocks(block_rows):
            self.file.write(np.ascontiguousarray(block).view(np.uint8).data)
        self.file.flush()
        self.dataset, self.lock = dataset, threading.Lock()

    def read(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        part = RawPart(self.file.fileno(), 0, len(self.dataset), self.dataset.row_bytes)
        with self.lock:  # Readers share the file's position.
            return _read_parts(self.dataset, [part], starts, stops)
