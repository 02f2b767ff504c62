"""From Arrow columns of numbers, lists or text, to rows of a matrix."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.errors import RowError
from gpuclust.io.packed_floats import unpack

# Thousands may be set apart by the mark that is not the decimal one, an apostrophe or any kind of space.
GAPS = "' \u2019\u00a0\u202f"
GROUP_MARKS = {".": f"[,{GAPS}]", ",": f"[.{GAPS}]"}
SHOWN_LETTERS = 40


def plain(values: pa.Array) -> pa.Array:
    """Without a dictionary or an extension type."""
    if isinstance(values, pa.ExtensionArray):
        return plain(values.storage)
    if pa.types.is_dictionary(values.type):
        return plain(values.dictionary_decode())
    return values.cast(pa.large_string()) if pa.types.is_string_view(values.type) else values


def is_list(kind: pa.DataType) -> bool:
    return isinstance(
        kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    )


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_bytes(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_binary(kind)
        or pa.types.is_large_binary(kind)
        or pa.types.is_fixed_size_binary(kind)
        or pa.types.is_binary_view(kind)
    )


def is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


def is_sparse(kind: pa.DataType) -> bool:
    """A struct of indices and values, such as Spark ML's vectors. Those may also be dense, and then have no indices."""
    fields = {field.name: field.type for field in kind} if pa.types.is_struct(kind) else {}
    return is_list(fields.get("indices")) and is_list(fields.get("values"))


def to_matrix_or_nan(values: pa.Array, width: int, decimal: str | None, packed: str | None) -> np.ndarray:
    """`to_matrix`, with NaN in the rows that it refuses."""
    if values.null_count:
        matrix, is_valid = np.full((len(values), width), np.nan), values.is_valid().to_numpy(zero_copy_only=False)
        if is_valid.any():
            matrix[is_valid] = to_matrix_or_nan(values.drop_null(), width, decimal, packed)
        return matrix
    try:
        return to_matrix(values, "", width, decimal, packed)
    except RowError:
        if len(values) == 1:
            return np.full((1, width), np.nan)
    if is_text(values.type) and pc.any(is_blank := pc.equal(values, "")).as_py():
        return to_matrix_or_nan(pc.if_else(is_blank, None, values), width, decimal, packed)
    parts = (values[: len(values) // 2], values[len(values) // 2 :])
    return np.vstack([to_matrix_or_nan(part, width, decimal, packed) for part in parts])


def to_matrix(
    values: pa.Array, name: str, width: int, decimal: str | None = ".", packed: str | None = None
) -> np.ndarray:
    """`values` as (n, width), without a copy where possible. A RowError counts rows from the start of `values`.

    `decimal` is the decimal mark of numbers in text, or None if a comma could be either mark. `packed` is the type of
    the floats, if cells hold their bytes.
    """
    within = f" in column {name!r}" if name else ""
    if values.null_count:
        raise RowError(_first(values.is_null()), f"has no value{within}")
    if packed and (is_text(values.type) or is_bytes(values.type)):
        return unpack(values, width, packed, within)
    if is_sparse(values.type) and values.type.get_field_index("size") >= 0:
        return _densified(values, width, within)
    if is_list(values.type) and is_list(values.type.value_type):
        lengths = pc.list_value_length(values)
        if (row := _first(pc.not_equal(lengths, 1))) >= 0:
            raise RowError(row, f"has {lengths[row]} vectors{within}, but one is needed")
        return to_matrix(values.flatten(), name, width, decimal)
    if is_text(values.type) and (width > 1 or values[0].as_py().startswith("[")):
        values, decimal = _checked_vectors(values, width, within), "."
    if is_list(values.type):
        _require_width(pc.list_value_length(values).to_numpy(), width, within)
        values = plain(values.flatten())
        if values.null_count:
            raise RowError(_first(values.is_null()) // width, f"has a missing value{within}")
    elif width != 1:
        raise RowError(0, f"has one value{within}, but other rows have {width}")
    if is_text(values.type):
        values = _parse_numbers(values, width, within, decimal)
    elif pa.types.is_decimal(values.type) or pa.types.is_boolean(values.type):
        values = values.cast(pa.float64())
    elif not is_number(values.type):
        raise RowError(0, f"has a value of type {values.type}{within}, which is not a number")
    return values.to_numpy().reshape(-1, width)


def _require_width(lengths: np.ndarray, width: int, within: str) -> None:
    if len(bad := np.flatnonzero(lengths != width)):
        raise RowError(int(bad[0]), f"has {lengths[bad[0]]} values{within}, but other rows have {width}")


def _first(mask: pa.Array) -> int:
    return int(pc.index(mask, True).as_py())


def _densified(vectors: pa.Array, width: int, within: str) -> np.ndarray:
    matrix = np.zeros((len(vectors), width))
    indices, values = pc.struct_field(vectors, "indices"), pc.struct_field(vectors, "values")
    counts = pc.list_value_length(values).fill_null(0).to_numpy()
    is_dense = indices.is_null().to_numpy(zero_copy_only=False)
    _require_width(np.where(is_dense, counts, pc.struct_field(vectors, "size").fill_null(0).to_numpy()), width, within)
    if len(bad := np.flatnonzero(~is_dense & (pc.list_value_length(indices).fill_null(0).to_numpy() != counts))):
        raise RowError(int(bad[0]), f"has a sparse vector{within} whose indices and values differ in number")
    rows = np.repeat(np.flatnonzero(~is_dense), counts[~is_dense])
    places = indices.flatten().fill_null(-1).to_numpy()
    if len(bad := np.flatnonzero((places < 0) | (places >= width))):
        raise RowError(int(rows[bad[0]]), f"has a sparse vector{within} with an index outside its size")
    matrix[is_dense] = values.filter(is_dense).flatten().to_numpy(zero_copy_only=False).reshape(-1, width)
    matrix[rows, places] = values.filter(~is_dense).flatten().to_numpy(zero_copy_only=False)
    return matrix


def split_vectors(cells: pa.Array) -> pa.Array:
    """Lists of text from "[1, 2]", "[1 2]", "{1,2}", or the way that NumPy and PyTorch print arrays and scalars."""
    if pc.any(pc.match_substring(cells, "(")).as_py():
        cells = pc.replace_substring_regex(cells, r"^\s*(array|tensor)|np\.float\d+|[()]|,\s*dtype=[\w.]+", "")
    cells = pc.utf8_trim(cells, "[]{} \t\r\n")
    has_comma = pc.match_substring(cells, ",")
    if pc.all(has_comma).as_py():
        return pc.split_pattern(cells, ",")
    return pc.if_else(has_comma, pc.split_pattern(cells, ","), pc.ascii_split_whitespace(cells))


def _checked_vectors(cells: pa.Array, width: int, within: str) -> pa.Array:
    if (row := _first(pc.match_substring_regex(cells, r"\.\.\.|…"))) >= 0:
        raise RowError(row, f"has a vector{within} that was shortened with '...' when it was saved")
    lists = split_vectors(cells)
    if (row := _first(pc.not_equal(pc.list_value_length(lists), width))) >= 0:
        cell = cells[row].as_py().strip()
        if count := len(re.findall(r"\][,\s]*\[", cell)):
            raise RowError(row, f"has {count + 1} vectors{within}, but one is needed")
        if not re.search(r"\d", cell):
            what = f"{cell[:SHOWN_LETTERS]!r}{within}, which is unlike the other rows"
            raise RowError(row, f"has {what}" if cell else f"has no value{within}")
    return lists


def _parse_numbers(cells: pa.Array, width: int, within: str, decimal: str | None) -> pa.Array:
    # Trimming copies all the text, so it waits for a sign that it is needed.
    if decimal != "," and _cast(cells[-64:]) is not None and (numbers := _cast(cells)) is not None:
        return numbers
    text = pc.utf8_trim_whitespace(cells)
    if decimal != "," and (numbers := _cast(text)) is not None:
        return numbers
    text = pc.replace_substring(pc.utf8_trim(text, "\"'"), "\u2212", "-")
    for word, digit in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(pc.ascii_lower(text), word), pa.scalar(digit, text.type), text)
    if decimal is not None:
        group, point = GROUP_MARKS[decimal], re.escape(decimal)
        is_grouped = pc.match_substring_regex(text, rf"^[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+({point}\d*)?$")
        text = pc.if_else(is_grouped, pc.replace_substring_regex(text, group, ""), text)
    if decimal == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
    if (numbers := _cast(text)) is not None:
        return numbers
    good, bad = 0, len(text)  # The first fault lies in good..bad.
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if _cast(text[good:middle]) is None else (middle, bad)
    raise RowError(good // width, _why_no_number(cells[good].as_py().strip(), within, decimal))


def _cast(text: pa.Array) -> pa.Array | None:
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _why_no_number(cell: str, within: str, decimal: str | None) -> str:
    if not cell:
        return f"has no value{within}"
    has = f"has {cell[:SHOWN_LETTERS]!r}{within}"
    if decimal is None and re.fullmatch(r"[-+]?\d+,\d{3}", cell):
        return f"{has}, whose comma could mark thousands or decimals; state the decimal mark with --decimal"
    if decimal == "," and "." in cell:
        return f"{has}, but other numbers in the file have a decimal comma"
    return f"{has}, which is not a plain number"
