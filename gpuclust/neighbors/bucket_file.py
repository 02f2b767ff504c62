"""A temporary copy of a dataset with its rows sorted by bucket, so that a stream of it brings whole buckets."""

import tempfile
import weakref
from collections.abc import Iterator

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.data.dataset import Dataset
from gpuclust.data.row_ranges import require_scratch_space


class BucketFile(Dataset):
    """Row i is row order[i] of the dataset. One thread may read it at a time."""

    def __init__(self, dataset: Dataset, order: np.ndarray, block_rows: int) -> None:
        self.shape, self.dtype = dataset.shape, dataset.dtype
        require_scratch_space(len(dataset) * dataset.row_bytes)
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        places, start = np.empty_like(order), 0
        places[order] = np.arange(len(order), dtype=order.dtype)
        for block in dataset.blocks(block_rows):
            within = np.argsort(places[start : start + len(block)])
            targets, rows = places[start + within].astype(np.int64), to_host(block)[within].view(np.uint8)
            ends = [*(np.flatnonzero(np.diff(targets) > 1) + 1).tolist(), len(rows)]
            for first, end in zip([0, *ends[:-1]], ends, strict=True):
                self.file.seek(int(targets[first]) * self.row_bytes)
                self.file.write(rows[first:end].data)
            start += len(block)

    def blocks(self, max_rows: int, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        stop = len(self) if stop is None else stop
        for first in range(start, stop, max_rows):
            block = np.empty((min(max_rows, stop - first), self.shape[1]), self.dtype)
            self.file.seek(first * self.row_bytes)
            self.file.readinto(block.view(np.uint8).data)
            yield block


def near_together(centres: np.ndarray) -> np.ndarray:
    """An order in which near centres tend to be adjacent: halve them along their main axis, and each half again."""
    if len(centres) <= 2:
        return np.arange(len(centres))
    centred = centres - centres.mean(axis=0)
    centred /= np.abs(centred).max() or 1
    along = centred[:, np.square(centred).sum(axis=0).argmax()]
    for _ in range(6):
        along = centred @ (along @ centred) / (np.abs(along).max() or 1)
    halves = np.array_split(np.argsort(along, kind="stable"), 2)
    return np.concatenate([half[near_together(centres[half])] for half in halves])
