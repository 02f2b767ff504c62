"""JSON Lines, or one JSON array. Each row is an object, or a bare list of numbers."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from gpuclust.errors import RowError
from gpuclust.io.column_kinds import describe
from gpuclust.io.json_records import is_sparse, name_of, paths_in, row_texts, style_of, value_at
from gpuclust.io.locations import File, FileError
from gpuclust.io.shard import BLOCK_BYTES, HEAD_ROWS, MATRIX_NAME, Column, Kind
from gpuclust.io.table_shard import TableShard
from gpuclust.io.text import open_text, read_head
from gpuclust.io.text_types import JSON, common_schema, type_of_values, values_as

TEXT, FLOATS = pa.large_string(), pa.list_(pa.float64())
SPARK_VECTOR = pa.struct({"size": pa.int64(), "indices": pa.list_(pa.int64()), "values": FLOATS})
MAX_LATE_ROWS, MAX_SHORT_ROW = 4096, 2048


class JsonShard(TableShard):
    """Opening it costs one pass, to count the rows. The first rows, and later ones of a new shape, give the columns."""

    def __init__(self, file: File) -> None:
        super().__init__(file)
        text, self.encoding, _ = read_head(file)
        self.style = style_of(text)
        self.rows = 0
        records: list[dict[str, Any]] = []
        shapes: set[tuple[int, int]] | None = set()
        for first, lines in self._lines():
            self.rows += len(lines)
            if not first:
                records = [self._parse(row, line) for row, line in enumerate(lines[:HEAD_ROWS])]
                self._judge(records)
                has_vectors = any(c.kind is Kind.VECTOR and not c.is_whole for c in self._columns.values())
                shapes = None if has_vectors else set(map(_shape, lines[:HEAD_ROWS]))
                judged = len(records)
            if shapes is not None and len(shapes) < MAX_LATE_ROWS:
                for shape, row in dict(zip(map(_shape, lines), range(len(lines)), strict=True)).items():
                    if shape not in shapes:
                        shapes.add(shape)
                        records.append(self._parse(first + row, lines[row]))
        if not records or len(records) > judged:
            self._judge(records)
        if self.rows == 1 and self.style != "array" and _holds_a_table(records[0]):
            raise FileError(f"{file} is one JSON object; save its rows as an array, or with one on each line.")

    def _judge(self, records: list[dict[str, Any]]) -> None:
        paths = {name_of(path): path for path in {p: None for record in records for p in paths_in(record)}}
        self.paths, self.types, self._columns = {}, {}, {}
        for name, path in paths.items():
            values = [value_at(record, path) for record in records]
            kind = _type_of(values)
            column = _describe(values, kind)
            # Within a list of objects, only a vector can stand for the row.
            if 0 not in path or column.kind in (Kind.VECTOR, Kind.UNREAD):
                self.paths[name], self.types[name], self._columns[name] = path, kind, column
        self.nested = {name for name, path in self.paths.items() if len(path) > 1}
        self.has_names = list(self.paths) != [""]
        self._set_names(list(self.paths))

    def _lines(self) -> Iterator[tuple[int, list[str]]]:
        """Batches of the rows' texts, each with the number of its first row."""
        with open_text(self.file, self.encoding) as text:
            first = 0
            try:
                for lines in filter(None, row_texts(text, self.style, BLOCK_BYTES)):
                    yield first, lines
                    first += len(lines)
            except RowError as error:
                raise RowError(error.row, error.cause, str(self.file)) from None

    def _parse(self, row: int, line: str, **options: Any) -> dict[str, Any]:
        try:
            record = json.loads(line, **options)
        except (ValueError, RecursionError) as error:
            raise RowError(row, f"is not valid JSON ({getattr(error, 'msg', error)})", str(self.file)) from None
        if not isinstance(record, dict | list | None):
            raise RowError(row, "is neither a JSON object nor a list", str(self.file))
        return record if isinstance(record, dict) else {"": record}

    def _parse_all(self, first: int, lines: list[str], **options: Any) -> list[dict[str, Any]]:
        """One call for many short rows is much faster. If it fails, the rows are parsed singly to name the bad one."""
        if len(lines[0]) < MAX_SHORT_ROW:
            with suppress(ValueError, RecursionError):
                records = json.loads(f"[{','.join(lines)}]", **options)
                if len(records) == len(lines) and set(map(type, records)) == {dict}:
                    return records
        return [self._parse(row, line, **options) for row, line in enumerate(lines, first)]

    def batches(self, names: Sequence[str], rows: int, start: int, stop: int) -> Iterator[tuple[int, list[pa.Array]]]:
        for first, lines in self._lines():
            skipped = max(start - first, 0)
            if lines := lines[skipped : stop - first]:
                records = self._parse_all(first + skipped, lines)
                yield first + skipped, [self._for_matrix(name, self._values_in(records, name)) for name in names]

    def _values_in(self, records: list[dict[str, Any]], name: str) -> list[Any]:
        path = self.paths[name]
        is_plain = len(path) == 1 and name != "data"  # A whole row may be a Buffer.
        return [record.get(name) for record in records] if is_plain else [value_at(record, path) for record in records]

    def _for_matrix(self, name: str, values: list[Any]) -> pa.Array:
        """Values that do not fit the column's type go on as text, from which numbers are read or refused by row."""
        # A column that starts with whole numbers may go on with fractions.
        array = _converted(values, pa.float64() if self.types[name] == pa.int64() else self.types[name])
        return _as_text(values) if array is None else array

    def stored_schema(self, id_column: str | None) -> pa.Schema:
        schemas = (pa.schema({key: type_of_values(values) for key, values in keys.items()}) for keys in self._keys())
        return common_schema(schemas, JSON)

    def stored_rows(self, schema: pa.Schema) -> Iterator[dict[str, pa.Array]]:
        return ({key: values_as(schema.field(key).type, keys[key]) for key in keys} for keys in self._keys())

    def _keys(self) -> Iterator[dict[str, list[Any]]]:
        """For each batch of rows, the values of every key that any of them has."""
        for first, lines in self._lines():
            records = self._parse_all(first, lines)
            keys = dict.fromkeys(key for record in records for key in record) or list(self.paths)[:1]
            yield {key if self.has_names else MATRIX_NAME: [record.get(key) for record in records] for key in keys}

    def value_type(self, name: str) -> pa.DataType:
        return self.types.get(name, TEXT)

    def values(self, name: str) -> Iterator[pa.Array]:
        if name in self.partition:
            yield from super().values(name)
            return
        kind = self.types[name]
        # Converting the embeddings' digits is most of the work of parsing a line, and text has no need of it.
        options = {"parse_float": str} if kind in (pa.int64(), TEXT) else {}
        for first, lines in self._lines():
            values = self._values_in(self._parse_all(first, lines, **options), name)
            if (array := _converted(values, kind)) is None:
                row = next(row for row, value in enumerate(values) if _converted([value], kind) is None)
                cause = f"has {json.dumps(values[row])[:40]} in column {name!r}, which is unlike the other rows"
                raise RowError(first + row, cause, str(self.file))
            yield array


def _shape(line: str) -> tuple[int, int]:
    """Changes when a key is added or is no longer empty, and costs far less than parsing."""
    return line.count('":'), line.count("null") + line.count("[]") + line.count('""')


def _holds_a_table(record: dict[str, Any]) -> bool:
    """For each column the values of all rows, as pandas writes by default; or for each word its vector."""
    lengths = [len(value) for value in record.values() if isinstance(value, list)]
    if len(lengths) == len(record) > 1 and (len(record) > 2 or lengths[0] == lengths[1]):
        return True
    return all(isinstance(value, dict) and "0" in value for value in record.values()) or any(
        isinstance(value, list) and len(value) > 1 and isinstance(value[0], dict | list) for value in record.values()
    )


def _describe(values: list[Any], kind: pa.DataType) -> Column:
    items = [value[0] if isinstance(value, list) else value for value in values if value]
    if items and all(isinstance(item, dict) and not is_sparse(item) for item in items):
        return Column(Kind.OTHER)  # Its fields are columns of their own.
    if (array := _converted(values, kind)) is None:  # An odd value is an error only when its column is read.
        array = pa.concat_arrays(
            [one for value in values if (one := _converted([value], kind)) is not None] or [pa.nulls(0, kind)]
        )
    column = describe(array)
    if kind == FLOATS:
        lists = [value for value in values if isinstance(value, list)]
        return column._replace(is_whole=all(type(item) is int for value in lists[:8] for item in value))
    return column._replace(dtype=Column(Kind.NUMBER).dtype) if kind == pa.int64() else column


def _as_text(values: list[Any]) -> pa.Array:
    texts = [value if value is None or isinstance(value, str) else json.dumps(value) for value in values]
    try:
        return pa.array(texts, TEXT)
    except UnicodeError:  # JSON may hold half of a surrogate pair.
        return pa.array([text and text.encode(errors="backslashreplace").decode() for text in texts], TEXT)


def _converted(values: list[Any], kind: pa.DataType) -> pa.Array | None:
    if kind == TEXT:
        return _as_text(values)
    with suppress(pa.ArrowException, OverflowError, UnicodeError, TypeError):
        return pa.array(values, kind)
    return None


def _type_of(values: list[Any]) -> pa.DataType:
    """What most values are. Integers beyond int64, as ids may be, are kept as text."""
    present = [value for value in values if value is not None and value != []]
    numbers = [value for value in present if type(value) in (int, float)]
    vectors = [value for value in present if isinstance(value, list) and type(value[0]) in (int, float)]
    if 2 * len(vectors) >= len(present) > 0:
        return FLOATS
    if present and all(is_sparse(value) and ("size" in value or "indices" not in value) for value in present):
        return SPARK_VECTOR
    if present and all(type(value) is bool for value in present):
        return pa.bool_()
    if any(type(value) is float for value in numbers) and 2 * len(numbers) >= len(present):
        return pa.float64()
    is_whole = present and len(numbers) == len(present) and all(abs(value) < 2**63 for value in numbers)
    return pa.int64() if is_whole else TEXT
