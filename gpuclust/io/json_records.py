"""The text of each row of a JSON file, and the values that lie within one."""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TextIO

from gpuclust.errors import RowError

Path = tuple[str | int, ...]  # the keys from a row to a value; 0 stands for the items of a list of objects
MAX_ROW_LENGTH = 2**27
MAX_DEPTH = 16
BETWEEN_ROWS = re.compile(r"[\s,]*")


def style_of(head: str) -> str:
    """ "lines" for JSON Lines, "array" for one array of rows, or "objects" for objects that span lines."""
    line, rest = (*re.split(r"[\r\n]", head.lstrip(), maxsplit=1), "")[:2]
    line = line.rstrip()
    if line == "{":
        return "objects"
    if not re.match(r"\s*\[\s*[\[{\]]", head):
        return "lines"
    is_whole_row = line.count("[") == line.count("]") and bool(rest.strip())
    return "lines" if is_whole_row else "array"


def row_texts(text: TextIO, style: str, size: int) -> Iterator[list[str]]:
    """Batches of about `size` characters."""
    if style != "lines":
        yield from _values(text, style == "array", size)
        return
    while lines := text.readlines(size):
        yield [line for line in lines if not line.isspace()]


def _values(text: TextIO, is_array: bool, size: int) -> Iterator[list[str]]:
    """The standard decoder tells where each value ends. One that a block cuts off is tried again with the next."""
    decoder, row = json.JSONDecoder(parse_float=len), 0  # Converting digits would be most of the work.
    pending = text.read(size)
    while is_array and pending.isspace() and (more := text.read(size)):
        pending = more
    pending = pending.lstrip()[is_array:]
    while True:
        rows, end, fault = [], 0, ""
        while (start := BETWEEN_ROWS.match(pending, end).end()) < len(pending):  # type: ignore[union-attr]
            try:
                end = decoder.raw_decode(pending, start)[1]
            except (ValueError, RecursionError) as error:
                fault = getattr(error, "msg", str(error))
                break
            rows.append(pending[start:end])
        yield rows
        row, pending = row + len(rows), pending[start:]
        if len(pending) > MAX_ROW_LENGTH or not (more := text.read(max(size, len(pending)))):
            break
        pending += more
    if pending.strip() != "]" * is_array:
        raise RowError(row, f"is not valid JSON ({fault or 'the array is never closed'})")


def is_sparse(value: Any) -> bool:
    """Spark ML's vectors, dense or not, and other pairs of indices and values."""
    if not isinstance(value, dict) or not isinstance(value.get("values"), list):
        return False
    return "indices" in value or value.keys() == {"type", "values"}


def paths_in(value: Any, path: Path = ()) -> Iterator[Path]:
    if path:
        yield path
    if len(path) < MAX_DEPTH and isinstance(value, dict) and not (path and is_sparse(value)):
        for key, item in value.items():
            yield from paths_in(item, (*path, key))
    elif len(path) < MAX_DEPTH and isinstance(value, list) and value and isinstance(value[0], dict):
        yield from paths_in(value[0], (*path, 0))


def name_of(path: Path) -> str:
    return str(path[0]) + "".join("[0]" if key == 0 else f".{key}" for key in path[1:])


def value_at(value: Any, path: Path) -> Any:
    """None if it is absent. If a list on the way has several objects, the values in all of them, so none is lost."""
    for place, key in enumerate(path):
        if key == 0 and isinstance(value, list):
            items = [value_at(item, path[place + 1 :]) for item in value]
            return items[0] if len(items) == 1 else items or None
        if key == "data" and isinstance(value, dict) and value.get("type") == "Buffer":
            # Node.js lists a Buffer's bytes, which may be those of floats. As base64 they are judged as all bytes are.
            with suppress(KeyError, TypeError, ValueError):
                return base64.b64encode(bytes(iter(value[key]))).decode()
        value = value.get(key) if isinstance(value, dict) else None
    return value
