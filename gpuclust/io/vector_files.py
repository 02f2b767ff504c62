"""The formats of vector search and of model weights: fvecs, the fbin family, and safetensors."""

import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuclust.backend.arrays import named_dtype
from gpuclust.errors import RowError
from gpuclust.io.array_shard import ArrayShard, RawArray
from gpuclust.io.locations import File, FileError
from gpuclust.io.shard import BLOCK_BYTES

VECS = {"fvecs": "<f4", "ivecs": "<i4", "bvecs": "u1"}
BIN = {"fbin": "<f4", "f16bin": "<f2", "ibin": "<i4", "i8bin": "i1", "u8bin": "u1"}
SAFETENSORS = {
    **{f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "fiu" for size in (2, 4, 8)},
    **{"I8": "i1", "U8": "u1", "BOOL": "?", "BF16": "bfloat16"},
    **{"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"},
}
MAX_SAFETENSORS_HEADER = 100_000_000  # the format's own limit
PREFIX = 4


@dataclass
class VecsArray(RawArray):
    """Rows that each begin with their width, as an int32."""

    is_checked: bool = False

    def blocks(self, max_rows: int, start: int, stop: int) -> Iterator[np.ndarray]:
        stride = PREFIX + self.row_bytes
        with self.stream() as stream:
            for first in range(start, stop, max_rows):
                rows = self.fill(stream, first * stride, np.empty((min(max_rows, stop - first), stride), np.uint8))
                widths = rows[:, :PREFIX].view("<i4")[:, 0]
                if len(bad := np.flatnonzero(widths != self.width)):
                    cause = f"has {widths[bad[0]]} values, but the rows before it have {self.width}"
                    raise RowError(first + int(bad[0]), cause, str(self.file))
                yield rows[:, PREFIX:].view(self.dtype)

    def check_widths(self) -> None:
        if not self.is_checked:
            for _ in self.blocks(max(1, BLOCK_BYTES // self.row_bytes), 0, self.rows):
                pass
            self.is_checked = True

    def place(self) -> tuple[int, int]:
        """Whoever reads the rows directly will not see their widths, so those are checked here, in one pass."""
        self.check_widths()
        return PREFIX, PREFIX + self.row_bytes


def open_vectors(file: File, name: str) -> ArrayShard:
    """`name` is that of the format, which tells the type of the values."""
    return _open_vecs(file, np.dtype(VECS[name])) if name in VECS else _open_bin(file, np.dtype(BIN[name]))


def _open_vecs(file: File, dtype: np.dtype[Any]) -> ArrayShard:
    with file.open() as stream:
        (width,) = struct.unpack("<i", stream.read(PREFIX))
    if not 0 < width * dtype.itemsize <= file.size - PREFIX:
        raise RowError(0, f"claims {width:,} values, but the file has {file.size:,} bytes", str(file))
    rows, rest = divmod(file.size, PREFIX + width * dtype.itemsize)
    array = VecsArray(file, (rows, width), dtype, 0)
    if rest:
        array.check_widths()
        raise RowError(rows, f"is cut off, or does not have {width} values as the rows before it do", str(file))
    return ArrayShard(file, {"": array})


def _open_bin(file: File, dtype: np.dtype[Any]) -> ArrayShard:
    with file.open() as stream:
        array = RawArray(file, struct.unpack("<II", stream.read(8)), dtype, 8)
    array.require_bytes(file.size)
    return ArrayShard(file, {"": array})


def open_safetensors(file: File) -> ArrayShard:
    arrays = {}
    with file.open() as stream:
        (length,) = struct.unpack("<Q", stream.read(8))
        if length > min(file.size - 8, MAX_SAFETENSORS_HEADER):
            raise FileError(f"{file} is damaged or cut short: it claims a header of {length:,} bytes.")
        for name, entry in json.loads(stream.read(length)).items():
            if name == "__metadata__":
                continue
            shape, (begin, end) = tuple(entry["shape"]), entry["data_offsets"]
            if not all(type(number) is int and number >= 0 for number in (*shape, begin, end)):
                raise FileError(f"{file} is damaged: the shape or the offsets of {name!r} are not whole numbers.")
            if entry["dtype"] not in SAFETENSORS:
                raise FileError(f"Array {name!r} of {file} has the type {entry['dtype']!r}, which is not supported.")
            arrays[name] = RawArray(file, shape, named_dtype(SAFETENSORS[entry["dtype"]]), 8 + length + begin)
            arrays[name].require_bytes(min(8 + length + end, file.size))
    return ArrayShard(file, arrays)
