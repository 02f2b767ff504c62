"""HDF5, and AnnData's layout of it (.h5ad), through h5py."""

import math
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from gpuclust.errors import import_extra
from gpuclust.io.array_shard import ArrayShard, RawArray, StoredArray
from gpuclust.io.locations import File, FileError
from gpuclust.io.shard import Kind
from gpuclust.io.sparse_files import SparseArray

SPARSE_MEMBERS = ("data", "indices", "indptr")
SPARSE_LAYOUTS = {"csr": scipy.sparse.csr_matrix, "csc": scipy.sparse.csc_matrix}


@dataclass
class Hdf5Array(StoredArray):
    """A dataset that only the library can decode: chunked, compressed or of text."""

    name: str

    def blocks(self, max_rows: int, start: int, stop: int) -> Iterator[np.ndarray]:
        with _opened(self.file) as group:
            dataset = group[self.name]
            for first in range(start, stop, max_rows):
                yield dataset[first : min(first + max_rows, stop)].reshape(-1, self.width)


@dataclass
class AnnDataSparseArray(SparseArray):
    name: str
    layout: str

    def load(self) -> Any:
        with _opened(self.file) as root:
            members = [root[self.name][member][:] for member in SPARSE_MEMBERS]
        native = tuple(member.astype(member.dtype.newbyteorder("="), copy=False) for member in members)
        return SPARSE_LAYOUTS[self.layout](native, shape=self.shape)


class Hdf5Shard(ArrayShard):
    """`faults` says why some datasets cannot be used, which matters only if one of them is.

    `sparse` holds the number of columns of each sparse matrix that cannot be read.
    """

    def __init__(
        self, file: File, arrays: dict[str, StoredArray], faults: dict[str, str], sparse: dict[str, int]
    ) -> None:
        super().__init__(file, arrays)
        self.faults, self.sparse = faults, sparse

    def listed(self, kind: Kind) -> list[str]:
        """A sparse matrix beside a dense one as wide, as raw counts are beside X, is used only if it is named."""
        names = super().listed(kind)
        dense = [name for name in names if not isinstance(self.arrays[name], SparseArray)]
        widest = max((self.arrays[name].width for name in dense), default=0)
        return [name for name in names if name in dense or self.arrays[name].width > widest]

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
        if isinstance(item, h5py.Group) and set(SPARSE_MEMBERS) <= item.keys():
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
        sparse = {name: _sparse_array(file, root[name], name) for name in whole.sparse if per_row.fullmatch(name)}
    arrays |= {name: array for name, array in sparse.items() if array}
    shard = Hdf5Shard(file, arrays, whole.faults, {name: whole.sparse[name] for name in sparse if name not in arrays})
    shard.id_name = f"obs/{index}" if f"obs/{index}" in arrays else None
    return shard


def _sparse_array(file: File, group: Any, name: str) -> AnnDataSparseArray | None:
    """None unless the group states its layout and shape, and holds its values itself."""
    h5py, attributes = import_extra("h5py", "hdf5"), group.attrs
    # The h5sparse names are those of AnnData before 0.7.
    layout = attributes.get("encoding-type", attributes.get("h5sparse_format", ""))
    layout = (layout.decode() if isinstance(layout, bytes) else str(layout)).removesuffix("_matrix")
    shape = tuple(map(int, np.ravel(attributes.get("shape", attributes.get("h5sparse_shape", ())))))
    if layout not in SPARSE_LAYOUTS or len(shape) != 2:
        return None
    if not all(isinstance(group.get(member, getlink=True), h5py.HardLink) for member in SPARSE_MEMBERS):
        return None
    members = [group[member] for member in SPARSE_MEMBERS]
    if not all(isinstance(member, h5py.Dataset) and member.ndim == 1 and not _fault(member) for member in members):
        return None
    return AnnDataSparseArray(file, shape, members[0].dtype, sum(member.nbytes for member in members), name, layout)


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
