"""Judging from its first values whether a column holds numbers, vectors or neither."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.io.arrow_values import GAPS, is_bytes, is_list, is_number, is_sparse, is_text, plain, split_vectors
from gpuclust.io.packed_floats import describe_packed
from gpuclust.io.shard import Column, Kind

MISSING = re.compile(r"|-|\?|na|n/a|nan|null|none|<na>|#.*[!?]|#n/a", re.IGNORECASE)
BOOLEAN = re.compile(r"true|false", re.IGNORECASE)
# Wider than what can be read: a column of prices or percentages is refused by row, not dropped as text.
NUMBER_LIKE = re.compile(
    r"(?!\d{1,2}\.\d{1,2}\.\d{2,4}$)"  # a date
    rf"\(?[-+\u2212]?[$€£¥]? ?[-+\u2212]?(\d+([.,{GAPS}]\d{{2,3}})*([.,]\d*)?|[.,]\d+|inf|infinity)"
    r"(e[-+]?\d+)? ?[%$€£¥]?\)?|true|false",
    re.IGNORECASE,
)
PLAIN_NUMBERS = re.compile(r"(?:-?[0-9]++(?:\.[0-9]++)?+(?:e[-+][0-9]++)?+\n)++")
VECTOR_LIKE = re.compile(
    r"(array\(|tensor\()?[\[({][\[\s]*+([-+]?\.?\d|nan|np\.float|true|false)[^\"':]*[\])}][^\"':]*"
    r"|\[[\[\s]*+([\"'][-+]?[\d.][-+.\de]*[\"'][,\s]*+)++\]+"
    r"|([-+]?\d*\.\d+(e[-+]?\d+)?(, ?| +)){2}[-+.,\de ]+",
    re.IGNORECASE,
)
# Numbers in a row, within any other text: four fractions, or eight of any kind.
NUMBER_RUN = re.compile(
    r"(?<![\d.])(-?\d++[.,]\d++(e[-+]?\d+)?[,;|:\s\"']++){3}-?\d++[.,]\d|(?<![\d.])(-?\d++[,;|\s]++){7}-?\d"
)
# Vectors without a run of numbers: pgvector's bits, LIBSVM's or pgvector's index:value pairs, and printed bytes.
BITS = re.compile(r"[01]{32,}")
PAIRS = re.compile(r"(?!\d\d?:\d\d$)\{?(\d++:-?[\d.]++(e[-+]?\d+)?[, ]?)++(\}/\d+)?")
PRINTED_BYTES = re.compile(r"""b['"](.{0,15}?\\x[0-9a-f]{2}){8}.*""")
SEVERAL_VECTORS = re.compile(r"\][,\s]*\[")
PADDED = re.compile(r"^0[0-9]+$", re.MULTILINE)
NUMBERS = Column(Kind.NUMBER)


def dtype_of(kind: pa.DataType) -> np.dtype[Any]:
    if pa.types.is_boolean(kind):
        return np.dtype(np.uint8)
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    return np.dtype(np.float64 if pa.types.is_decimal(kind) else f"{letter}{kind.byte_width}")


def describe(head: pa.Array) -> Column:
    """A column of a file that has types. The width is the commonest, so that the odd row is blamed."""
    if is_number(head.type):
        return Column(Kind.NUMBER, 1, dtype_of(head.type), is_boolean=pa.types.is_boolean(head.type))
    if not len(head := head.drop_null()):
        return Column(Kind.EMPTY)
    if is_list(head.type):
        return _describe_lists(head)
    if is_sparse(head.type):
        return _describe_sparse(head)
    if is_bytes(head.type):
        return describe_packed(head.to_pylist())
    if pa.types.is_map(head.type) and is_number(head.type.item_type):
        return Column(Kind.UNREAD, _commonest(map(len, head.to_pylist())))
    if not is_text(head.type):
        return Column(Kind.OTHER)
    column = describe_text(cells := head.to_pylist())
    # Whole numbers that were stored as text are codes.
    is_code = column.kind is Kind.NUMBER and 2 * sum("." in cell for cell in cells) < len(cells)
    return Column(Kind.OTHER) if is_code else column


def is_entry(kind: pa.DataType) -> bool:
    """Whether this may be one value of a vector in a struct of its own, with or without its index."""
    return bool(pa.types.is_struct(kind) and kind.num_fields <= 2)


def _describe_lists(head: pa.Array) -> Column:
    width, items = _commonest_length(head), plain(head.flatten())
    if not width:
        return Column(Kind.EMPTY)
    if is_list(items.type):
        inner = describe(items)
        is_wrapped = width == 1 or inner.kind is not Kind.VECTOR
        return inner if is_wrapped else Column(Kind.UNREAD, max(inner.width, width * (inner.width == 1)))
    if is_number(items.type):
        dtype = dtype_of(items.type)
        return Column(Kind.VECTOR, width, dtype, is_whole=dtype.kind != "f")
    if is_text(items.type) and are_numbers(cells := items[:64].drop_null().to_pylist()):
        return Column(Kind.VECTOR, width, is_whole=not any("." in cell for cell in cells))
    if is_entry(items.type) and any(describe(plain(part)).kind is Kind.NUMBER for part in items.flatten()):
        return Column(Kind.UNREAD, width)
    return Column(Kind.OTHER)


def _describe_sparse(head: pa.Array) -> Column:
    """Spark ML's vectors state their size. Other sparse ones do not."""
    lengths = pc.list_value_length(pc.struct_field(head, "values"))
    if head.type.get_field_index("size") < 0:
        return Column(Kind.UNREAD, _commonest(lengths.to_pylist()))
    sizes = pc.struct_field(head, "size").to_pylist()
    return Column(Kind.VECTOR, _commonest(size or n for size, n in zip(sizes, lengths.to_pylist(), strict=True)))


def are_numbers(cells: Sequence[str]) -> bool:
    """Whether most cells that are not missing look like numbers."""
    return bool(PLAIN_NUMBERS.fullmatch("\n".join(cells) + "\n")) or _most(NUMBER_LIKE, _filled(cells))


def describe_text(cells: Sequence[str]) -> Column:
    """What most of these cells look like. So one bad cell is an error in its row, and does not hide its column."""
    if cells and len(cells[0]) >= 32 and _most(BITS, list(cells)):
        return Column(Kind.UNREAD, len(cells[0]))
    if PLAIN_NUMBERS.fullmatch(joined := "\n".join(cells) + "\n"):  # Tables may have many thousands of such columns.
        return Column(Kind.NUMBER, is_padded=True) if PADDED.search(joined) else NUMBERS
    if not (filled := _filled(cells)):
        return Column(Kind.EMPTY)
    if _most(NUMBER_LIKE, filled):
        return Column(Kind.NUMBER, is_boolean=_most(BOOLEAN, filled), is_padded=any(map(PADDED.match, filled)))
    if not (filled := [cell for cell in filled if cell != "[]"]):
        return Column(Kind.EMPTY)
    vectors = list(filter(VECTOR_LIKE.fullmatch, filled))
    # Even if most calls for an embedding have failed, and left a message.
    if 2 * len(vectors) >= len(filled) or (10 * len(vectors) >= len(filled) and NUMBER_RUN.search(vectors[0])):
        filled = vectors
        if SEVERAL_VECTORS.search(filled[0]):
            return Column(Kind.UNREAD, _count_numbers(SEVERAL_VECTORS.split(filled[0])[0]))
        width = _commonest_length(split_vectors(pa.array(filled, pa.large_string())))
        return Column(Kind.VECTOR, width, is_whole=not any("." in cell or "e-" in cell for cell in filled))
    if 2 * sum(map(_is_mostly_numbers, filled[:16])) > len(filled[:16]):
        return Column(Kind.UNREAD, _count_numbers(filled[0]))
    if _most(PAIRS, filled[:16]):
        return Column(Kind.UNREAD, _count_numbers(filled[0]))
    if _most(PRINTED_BYTES, filled[:16]):
        return Column(Kind.UNREAD, filled[0].count("\\x"))
    return describe_packed(filled)


def holds_data(cell: str) -> bool:
    """Whether one cell is a number or a vector, and so is no ordinary heading."""
    if len(cell := cell.strip()) < 16:
        return bool(NUMBER_LIKE.fullmatch(cell) or VECTOR_LIKE.fullmatch(cell))
    return describe_text([cell]).kind in (Kind.NUMBER, Kind.VECTOR)


def _is_mostly_numbers(cell: str) -> bool:
    cell = cell[:4096]
    return 3 * len(re.findall(r"\d", cell)) > len(cell) and bool(NUMBER_RUN.search(cell))


def _count_numbers(cell: str) -> int:
    return len(re.findall(r"\d[\d.]*(?:e[-+]?\d+)?", cell))


def _filled(cells: Sequence[str]) -> list[str]:
    return [text for cell in cells if not MISSING.fullmatch(text := cell.strip())]


def _most(pattern: re.Pattern[str], cells: list[str]) -> bool:
    return 2 * sum(bool(pattern.fullmatch(cell)) for cell in cells) >= len(cells) > 0


def _commonest_length(lists: pa.Array) -> int:
    return _commonest(pc.list_value_length(lists).to_pylist())


def _commonest(lengths: Iterable[int | None]) -> int:
    return next((length for length, _ in Counter(filter(None, lengths)).most_common(1)), 0)
