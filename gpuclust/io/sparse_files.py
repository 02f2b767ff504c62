"""Sparse matrices in SciPy's .npz and in AnnData's .h5ad. Each is read whole, once, and kept as CSR."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuclust.config import require_memory
from gpuclust.data.sparse_dataset import SparseDataset
from gpuclust.io.array_shard import StoredArray
from gpuclust.io.locations import FileError

# The stored arrays, their conversion to sorted CSR, and the copy that joins several files.
COPIES = 3


@dataclass
class SparseArray(StoredArray):
    stored_bytes: int

    @abstractmethod
    def load(self) -> Any:
        """The SciPy matrix, in any layout and unchecked."""

    @cached_property
    def loaded(self) -> SparseDataset:
        needed = COPIES * (self.stored_bytes + 8 * self.rows)
        require_memory(needed, f"Reading the sparse matrix of {self.file}", "raise the budget")
        try:
            return SparseDataset(self.load())
        except FileError:
            raise
        except (ValueError, KeyError, NotImplementedError) as error:
            raise FileError(f"{self.file} holds a sparse matrix that cannot be read: {error}") from error

    def blocks(self, max_rows: int, start: int, stop: int) -> Iterator[np.ndarray]:
        return self.loaded.blocks(max_rows, start, stop)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "loaded"}
