""".npy and .npz. Only headers are parsed, so a pickle in them is never loaded."""

import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import scipy.sparse
from numpy.lib import format as npy

from gpuclust.backend.arrays import named_dtype
from gpuclust.io.array_shard import ArrayShard, RawArray
from gpuclust.io.locations import File, FileError
from gpuclust.io.sparse_files import SparseArray

MAX_DEFLATE_RATIO = 1032
MAX_HEADER_BYTES = 10_000  # NumPy's own limit
ZIP_ENTRY = struct.Struct("<26xHH")  # of which only the lengths of the name and the extra field matter


@dataclass
class ZippedArray(RawArray):
    """A compressed member of an archive. Seeking in it decompresses all that comes before."""

    member: str = ""

    @contextmanager
    def stream(self) -> Iterator[Any]:
        with self.file.open() as file, zipfile.ZipFile(file) as archive, archive.open(self.member) as stream:
            yield stream

    def place(self) -> None:
        return None


class SavedSparseArray(SparseArray):
    """What `scipy.sparse.save_npz` writes. Its reader refuses pickles."""

    def load(self) -> Any:
        with self.file.open() as stream:
            return scipy.sparse.load_npz(stream)


def open_npy(file: File) -> ArrayShard:
    with file.open() as stream:
        return ArrayShard(file, {"": _read_header(file, stream, file.size)})


def open_npz(file: File) -> ArrayShard:
    arrays: dict[str, RawArray] = {}
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        if min((entry.header_offset for entry in archive.infolist()), default=0):
            raise FileError(f"{file} has other bytes before its archive, as if files were joined; give them apart.")
        for entry in archive.infolist():
            if not entry.filename.endswith(".npy"):
                continue
            is_stored = entry.compress_type == zipfile.ZIP_STORED
            if entry.file_size > min(entry.compress_size, file.size) * (1 if is_stored else MAX_DEFLATE_RATIO):
                raise FileError(f"{file} is damaged: {entry.filename} claims {entry.file_size:,} bytes.")
            with archive.open(entry) as member:
                array = _read_header(file, member, entry.file_size)
            if is_stored:
                stream.seek(entry.header_offset)
                array.offset += (
                    entry.header_offset + ZIP_ENTRY.size + sum(ZIP_ENTRY.unpack(stream.read(ZIP_ENTRY.size)))
                )
            else:
                array = ZippedArray(**vars(array), member=entry.filename)
            arrays[entry.filename.removesuffix(".npy")] = array
    if {"data", "shape", "format"} <= arrays.keys() and arrays.keys() & {"indptr", "row", "coords", "offsets"}:
        return ArrayShard(file, {"": _sparse_matrix(file, arrays)})
    return ArrayShard(file, arrays)


def _sparse_matrix(file: File, members: dict[str, RawArray]) -> SavedSparseArray:
    sizes = members["shape"]
    if sizes.shape != (2,) or sizes.dtype.kind not in "iu":
        raise FileError(f"{file} holds a sparse array, but not one of rows by features.")
    shape = tuple(next(sizes.blocks(2, 0, 2)).ravel().tolist())
    stored_bytes = sum(member.rows * member.row_bytes for member in members.values())
    return SavedSparseArray(file, shape, members["data"].dtype, stored_bytes)


def _read_header(file: File, stream: BinaryIO | Any, size: int) -> RawArray:
    is_short = npy.read_magic(stream) == (1, 0)
    # NumPy would allocate a header of any claimed length before it looks at it.
    if int.from_bytes(stream.read(2 if is_short else 4), "little") > MAX_HEADER_BYTES:
        raise FileError(f"{file} is damaged: its header is longer than any array's.")
    stream.seek(npy.MAGIC_LEN)
    shape, by_columns, dtype = (npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0)(stream)
    # .npy has no name for bfloat16, which np.save writes as two anonymous bytes.
    dtype = named_dtype("bfloat16") if dtype == np.dtype("V2") else dtype
    array = RawArray(file, shape, dtype, stream.tell(), by_columns and len(shape) > 1)
    if not dtype.hasobject:
        array.require_bytes(size)
    return array
