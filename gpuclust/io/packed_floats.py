"""Vectors stored as the bytes of their floats: raw in a binary column, or as base64, which embedding APIs return."""

import binascii
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gpuclust.errors import RowError
from gpuclust.io.shard import Column, Kind

# Also as Python prints it, and in lines; but not a hexadecimal hash.
BASE64 = re.compile(r"(?![0-9a-fA-F]*$)(b')?[\w+/-]{8}[\w+/\r\n-]*={0,2}['\r\n]*", re.ASCII)
HEXADECIMAL = re.compile(r"(?:\\x|0x)?((?:[0-9a-fA-F]{2})++)")  # as databases print bytes
URL_SAFE = str.maketrans("-_", "+/", "\r\n'")
PRINTABLE = re.compile(rb"[\t-\r -~]*")
UUID_BYTES = 16
MIN_VALUES_JUDGED = 8


def describe_packed(cells: Sequence[str | bytes]) -> Column:
    """Bytes carry no type, so they are vectors only if they make plausible floats. Hashes and images do not."""
    cells = cells[:32]
    texts = [cell for cell in cells if isinstance(cell, str)]
    if 2 * len(digits := list(filter(None, map(HEXADECIMAL.fullmatch, texts)))) > len(cells):
        column = describe_packed([bytes.fromhex(match[1]) for match in digits])
        return Column(Kind.UNREAD, column.width) if column.kind is Kind.VECTOR else Column(Kind.OTHER)
    rows = [row for cell in cells if (isinstance(cell, bytes) or BASE64.fullmatch(cell)) and (row := _bytes_of(cell))]
    size = len(rows[len(rows) // 2]) if rows else 0
    rows = [row for row in rows if len(row) == size]
    if 10 * len(rows) < len(cells):
        return Column(Kind.OTHER)
    for dtype in map(np.dtype, ("<f4", "<f8")):
        width, rest = divmod(size, dtype.itemsize)
        if width > 1 and not rest and _are_plausible(np.frombuffer(b"".join(rows), dtype)):
            return Column(Kind.VECTOR, width, dtype, packed=dtype.str)
    if texts and _are_words("".join(filter(BASE64.fullmatch, texts))):
        return Column(Kind.OTHER)
    if 2 * len(rows) <= len(cells) or size < UUID_BYTES or _are_uuids(rows) or all(map(PRINTABLE.fullmatch, rows)):
        return Column(Kind.OTHER)
    return Column(Kind.UNREAD, max(size // 2, UUID_BYTES))  # as float16, or as int8 if they are short


def _are_uuids(rows: list[bytes]) -> bool:
    """RFC 9562 starts byte 8 with the bits 10, and byte 6 with the version. Microsoft's order swaps bytes 6 and 7."""
    if len(rows[0]) != UUID_BYTES or any(row[8] >> 6 != 0b10 for row in rows):
        return False
    return any(all(row[place] >> 4 == version for row in rows) for place in (6, 7) for version in range(1, 9))


def _are_words(text: str) -> bool:
    """Ids, paths and UUIDs can be valid base64 too, but base64 of bytes mixes cases, with about 40% capitals."""
    return text.isupper() or 4 * sum(map(str.isupper, text)) < len(text)


def _are_plausible(values: np.ndarray) -> bool:
    """Other bytes give floats of all sizes. Even pairs of float16 do: their exponents spread 8 times as widely."""
    with np.errstate(all="ignore"):
        exponents = np.log2(np.abs(values[np.isfinite(values) & (values != 0)]))
    if len(exponents) < MIN_VALUES_JUDGED:
        return False
    lowest, low, high, highest = np.percentile(exponents, (2, 25, 75, 98))
    return bool(lowest > -30 and highest < 20 and high - low < 5)


def _bytes_of(cell: str | bytes) -> bytes | None:
    if isinstance(cell, bytes):
        return cell
    text = cell.strip().removeprefix("b'").translate(URL_SAFE)
    try:
        return binascii.a2b_base64(text + "=" * (-len(text) % 4), strict_mode=True)
    except ValueError:
        return None


def unpack(cells: pa.Array, width: int, packed: str, within: str) -> np.ndarray:
    rows, size = list(map(_bytes_of, cells.to_pylist())), width * np.dtype(packed).itemsize
    for place, row in enumerate(rows):
        if row is None:
            raise RowError(place, f"has text{within} that is not base64, as other rows have")
        if len(row) != size:
            raise RowError(place, f"has a vector of {len(row)} bytes{within}, but other rows have {size}")
    return np.frombuffer(b"".join(filter(None, rows)), packed).reshape(-1, width)
