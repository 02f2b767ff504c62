"""Noticing Parquet or Arrow files joined with cat: the last footer would be used to read the first file."""

import struct
from typing import Any

from gpuclust.io.locations import File, FileError

SEARCH_BYTES = 2**20


def require_one_file(file: File, stream: Any, magic: bytes, data_end: int, footer_bytes: int) -> None:
    """The bytes that the footer does not account for are those of earlier files, and any padding or indexes of pages.

    Each file starts and ends with `magic`, so it stands twice where two meet.
    """
    spare = file.size - data_end - footer_bytes
    if spare < data_end / 100:
        return
    start = max(spare - SEARCH_BYTES, 0)
    stream.seek(start)
    if 2 * magic in stream.read(spare + len(magic) - start):
        raise FileError(f"{file} is several files end to end; give them as separate files.")


def arrow_extent(stream: Any, size: int) -> tuple[int, int]:
    """Where the last block of an Arrow file ends, and the size of its footer, which Arrow must have verified.

    pyarrow tells neither. The footer is a FlatBuffers table, whose fields 2 and 3 list the blocks (File.fbs).
    """
    stream.seek(size - 10)
    (length,) = struct.unpack("<i", stream.read(4))
    stream.seek(size - 10 - length)
    footer = stream.read(length)

    def number(at: int, code: str = "<i") -> int:
        return int(struct.unpack_from(code, footer, at)[0])

    table, end = number(0), 0
    vtable = table - number(table)
    for slot in (8, 10):  # A vtable has 4 bytes of sizes, then 2 for each field's offset, which is 0 if it is absent.
        if slot < number(vtable, "<H") and (offset := number(vtable + slot, "<H")):
            blocks = table + offset + number(table + offset)
            if count := number(blocks):
                end = max(end, sum(struct.unpack_from("<qi4xq", footer, blocks + 4 + 24 * (count - 1))))
    return end, length + 10
