"""HDF5, and AnnData's layout of it (.h5ad), through h5py."""

import math
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuclust.errors import import_extra
from gpuclust.io.array_shard import ArrayShard, RawArray, StoredArray
from gpuclust.io.locations import File, FileError


@dataclass
class Hdf5Array(StoredArray):
    """A dataset that only the library can decode: chunked, compressed or of text."""

    name: str

    def blocks(self, max_rows: int, start: int, stop: int) -> Iterator[np.ndarray]:
        with _opened(self.file) as group:
            dataset = group[self.name]
            for first in range(start, stop, max_rows):
                yield dataset[first : min(first + max_rows, stop)].reshape(-1, self.width)


class Hdf5Shard(ArrayShard):
    """`faults` says why some datasets cannot be used, which matters only if one of them is.

    `sparse` holds the number of columns of each sparse matrix.
    """

    def __init__(
        self, file: File, arrays: dict[str, StoredArray], faults: dict[str, str], sparse: dict[str, int]
    ) -> None:
        super().__init__(file, arrays)
        self.faults, self.sparse = faults, sparse

    def unread(self) -> dict[str, int]:
        return super().unread() | self.sparse

    def column(self, name: str) -> Any:
        if name in self.faults:
            raise FileError(f"Array {name!r} of {self.file} {self.faults[name]}.")
        return super().column(name)


@dataclass
class CategoricalArray(Hdf5Array):
    """AnnData's group of `codes` into `categories`. The code of a missing value is -1."""

    def blocks(self, max_rows: int, start: int, stop: int) -> Iterator[np.ndarray]:
        with _opened(self.file) as root:
            group = root[self.name]
            names = [name if isinstance(name, bytes) else str(name).encode() for name in group["categories"][:]]
            categories = np.array([*names, None], object)
            for first in range(start, stop, max_rows):
                yield categories[group["codes"][first : min(first + max_rows, stop)], None]


def open_hdf5(file: File) -> Hdf5Shard:
    h5py = import_extra("h5py", "hdf5")
    arrays: dict[str, StoredArray] = {}
    faults: dict[str, str] = {}
    sparse: dict[str, int] = {}

    def note(name: str, item: Any) -> None:
        if isinstance(item, h5py.Group) and {"data", "indices", "indptr"} <= item.keys():
            sparse[name] = int(item.attrs.get("shape", [sys.maxsize])[-1])
        if not isinstance(item, h5py.Dataset) or not item.shape or name.rpartition("/")[0] in sparse:
            return
        offset = item.id.get_offset()
        is_plain = item.dtype.kind in "fiu" and item.id.get_type() == h5py.h5t.py_create(item.dtype)
        arrays[name] = Hdf5Array(file, item.shape, item.dtype, name)
        if fault := _fault(item):
            faults[name] = fault
        elif is_plain and offset is not None and item.size:
            arrays[name] = array = RawArray(file, item.shape, item.dtype, offset)
            array.require_bytes(min(offset + item.nbytes, file.size))

    with _opened(file) as group:
        group.visititems(note)  # It follows no link out of the file.
    return Hdf5Shard(file, arrays, faults, sparse)


def open_h5ad(file: File) -> Hdf5Shard:
    """What AnnData holds for each observation: X, and the contents of layers, obsm and obs."""
    whole, per_row = open_hdf5(file), re.compile(r"X|(layers|obsm|obs)/[^/]+")
    arrays: dict[str, StoredArray] = {}
    for name, array in whole.arrays.items():
        parent, _, last = name.rpartition("/")
        if per_row.fullmatch(name):
            arrays[name] = array
        elif parent.startswith("obs/") and last == "codes":
            arrays[parent] = CategoricalArray(file, array.shape, np.dtype(object), parent)
        elif parent.startswith("obs/") and last == "values" and array.dtype.hasobject:  # text that may be missing
            arrays[parent] = array
    with _opened(file) as root:
        index = root["obs"].attrs.get("_index", "") if "obs" in root else ""
    shard = Hdf5Shard(file, arrays, whole.faults, {n: w for n, w in whole.sparse.items() if per_row.fullmatch(n)})
    shard.id_name = f"obs/{index}" if f"obs/{index}" in arrays else None
    return shard


def _fault(dataset: Any) -> str | None:
    """HDF5 reads rows that are not there as zeros, and lets a tiny file claim any shape."""
    if dataset.external or dataset.is_virtual:
        return "keeps its values in other files; open those instead"
    if dataset.chunks:
        needed = math.prod(-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True))
        is_whole = dataset.id.get_num_chunks() >= needed
    else:
        is_whole = dataset.id.get_storage_size() >= dataset.nbytes
    return None if is_whole else f"claims the shape {dataset.shape}, but some of its rows were never written"


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    with file.open() as stream, import_extra("h5py", "hdf5").File(file.local_path or stream, locking=False) as group:
        yield group
