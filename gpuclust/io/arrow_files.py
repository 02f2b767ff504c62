"""Parquet, and Arrow's own file and stream formats (Feather, Hugging Face datasets)."""

import mmap
from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpuclust.io.arrow_values import is_bytes, is_list, is_number, is_sparse, is_text, plain
from gpuclust.io.column_kinds import describe, dtype_of, is_entry
from gpuclust.io.joined_files import arrow_extent, require_one_file
from gpuclust.io.locations import File, FileError
from gpuclust.io.shard import BLOCK_BYTES, HEAD_ROWS, Column, Kind
from gpuclust.io.table_shard import TableShard
from gpuclust.storage.read_ahead import Range, expect

PARQUET_BUFFER = 2**20
MAX_WHOLE_ROWS = 2**13  # Values that repeat are far larger than in their file.
MIN_EMBEDDING_WIDTH = 16  # Shorter lists of floats may be boxes or positions, beside an embedding in another form.

Path = tuple[str, ...]  # a column's name, and then those of fields within it


class TypedShard(TableShard):
    """A table with a schema, which tells most columns' kinds without a look at their values."""

    nested: dict[str, Path]
    _decoded_bytes: int  # roughly

    def _adopt(self, schema: pa.Schema, starts: list[int]) -> None:
        """`starts` holds the first row of each row group or batch, then the number of rows."""
        self.starts, self.rows = starts, starts[-1]
        self._schema = schema
        self._types = {field.name: _plain_type(field.type) for field in schema}
        self.nested = {}
        for top, top_type in list(self._types.items()):
            for name, path, kind in _fields(top, (top,), top_type):
                if name not in self._types:
                    self.nested[name], self._types[name] = path, kind
        self._set_names([*schema.names, *self.nested])
        for name, kind in self._types.items():
            if is_number(kind):
                self._columns[name] = describe(pa.nulls(0, kind))
            elif not (_may_hold_numbers(kind) or pa.types.is_null(kind)):
                self._columns[name] = Column(Kind.OTHER)

    @abstractmethod
    def _decoded(self, names: Sequence[str], rows: int, start: int, stop: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        """`batches`, with at least these columns of the schema itself. They have not been validated."""

    def stored_schema(self, id_column: str | None) -> pa.Schema:
        return self._schema

    def stored_rows(self, schema: pa.Schema) -> Iterator[dict[str, pa.Array]]:
        names = self._schema.names
        rows = min(max(1, BLOCK_BYTES * self.rows // self._decoded_bytes), MAX_WHOLE_ROWS)
        for _, batch in self._decoded(names, rows, 0, self.rows):
            yield _checked_columns(batch, names)

    def batches(self, names: Sequence[str], rows: int, start: int, stop: int) -> Iterator[tuple[int, list[pa.Array]]]:
        paths = [self.nested.get(name, (name,)) for name in names]
        tops = list(dict.fromkeys(path[0] for path in paths))
        for first, batch in self._decoded(tops, rows, start, stop):
            by_name = {name: plain(column) for name, column in _checked_columns(batch, tops).items()}
            yield first, [_field(by_name[path[0]], path[1:]) for path in paths]

    def describe(self, name: str) -> Column:
        self._judge([name])
        return self._columns[name]

    def _judge(self, names: Sequence[str]) -> None:
        if names := [name for name in names if name not in self._columns]:
            with self.file.naming_errors():
                slices = [arrays for _, arrays in self._slices(names, HEAD_ROWS, 0, min(HEAD_ROWS, self.rows))]
                for name, pieces in zip(names, zip(*slices, strict=True), strict=True):
                    self._columns[name] = describe(pa.concat_arrays(pieces))

    def listed(self, kind: Kind) -> list[str]:
        """Beside a list of floats that is long enough to be an embedding, text and bytes are not searched for more."""
        lists = [name for name, stored in self._types.items() if is_list(stored)]
        self._judge(lists)
        columns = [self._columns[name] for name in lists]
        if not any(c.kind is Kind.VECTOR and not c.is_whole and c.width >= MIN_EMBEDDING_WIDTH for c in columns):
            self._judge(self.names)
        return [name for name in self.names if name in self._columns and self._columns[name].kind is kind]

    def look_further(self, names: Sequence[str]) -> None:
        for name in names:
            if self.describe(name).kind is Kind.EMPTY and self.rows > HEAD_ROWS:
                slices = self._slices([name], HEAD_ROWS, HEAD_ROWS, self.rows)
                columns = (describe(arrays[0]) for _, arrays in slices)
                self._columns[name] = next((c for c in columns if c.kind is not Kind.EMPTY), self._columns[name])

    def expect(self, name: str, column: Column) -> Column:
        kind = self._types.get(name, pa.null())
        if name not in self._columns and column.kind is Kind.VECTOR and is_list(kind) and is_number(kind.value_type):
            # Reading checks each row's width, so there is no need to open each of thousands of files for it now.
            self._columns[name] = column._replace(dtype=dtype_of(kind.value_type))
        return super().expect(name, column)

    def value_type(self, name: str) -> pa.DataType:
        return pa.large_string() if name in self.partition else self._types[name]

    def pieces(self, names: Sequence[str]) -> Sequence[int]:
        """Each piece opens the file anew, so small groups are read together."""
        least = max(BLOCK_BYTES // sum(4 * self.describe(name).width for name in names), self.rows // 64, 1)
        return sorted({start // least: start for start in reversed(self.starts)}.values())

    def _covering(self, start: int, stop: int) -> range:
        return range(bisect_right(self.starts, start) - 1, bisect_left(self.starts, stop))


class ParquetShard(TypedShard):
    def __init__(self, file: File) -> None:
        super().__init__(file)
        with self._opened() as (parquet, stream):
            groups = list(map(parquet.metadata.row_group, range(parquet.num_row_groups)))
            self._adopt(parquet.schema_arrow, list(accumulate((group.num_rows for group in groups), initial=0)))
            self._decoded_bytes = max(sum(group.total_byte_size for group in groups), file.size)
            if self.rows:
                _, end = _range_of(groups[-1].column(parquet.metadata.num_columns - 1))
                require_one_file(file, stream, b"PAR1", end, parquet.metadata.serialized_size + 8)

    @contextmanager
    def _opened(self) -> Iterator[tuple[pq.ParquetFile, Any]]:
        # With a buffer, a row group of any size is decoded page by page.
        options = {"buffer_size": PARQUET_BUFFER, "pre_buffer": False, "page_checksum_verification": True}
        with (
            self.file.naming_errors(),
            pa.OSFile(self.file.local_path) if self.file.local_path else self.file.open() as stream,
            pq.ParquetFile(stream, **options) as parquet,
        ):
            yield parquet, stream

    def _decoded(self, names: Sequence[str], rows: int, start: int, stop: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        wanted, groups = set(names), self._covering(start, stop)
        in_order = [name for name in self._types if name in wanted]
        with self._opened() as (parquet, stream):
            if not self.file.local_path:
                expect(stream, _chunk_ranges(parquet, wanted, groups))
            for group in groups:
                first = self.starts[group]
                for batch in parquet.iter_batches(rows, [group], in_order, use_threads=False):
                    yield first, batch
                    first += len(batch)
                if first != self.starts[group + 1]:
                    raise ValueError(f"row group {group} does not have the rows that it claims")


class ArrowShard(TypedShard):
    """A whole table is often one batch, which plain reads would load at once. So a local file that is not compressed
    is mapped, and the pages of each slice are let go after use. Of any other, whole batches of some columns are read.
    """

    def __init__(self, file: File) -> None:
        super().__init__(file)
        self._decoded_bytes = file.size
        self.is_mapped = bool(file.local_path) and hasattr(mmap, "MADV_DONTNEED")
        with self._opened(None) as (reader, pages, _):
            schema = reader.schema
            if isinstance(reader, pa.ipc.RecordBatchFileReader):
                with file.open() as stream:
                    require_one_file(file, stream, b"ARROW1", *arrow_extent(stream, file.size))
            self.is_mapped = self.is_mapped and _lies_in(pa.py_buffer(pages), reader)
        # A batch must be read to be counted, so if possible only a small column of it is.
        small = [place for place, field in enumerate(schema) if pa.types.is_primitive(field.type)][:1] or [0]
        with self._opened(small) as (reader, pages, source):
            starts = [0]
            for _, batch in _numbered(reader, None):
                starts.append(starts[-1] + len(batch))
                self._release(pages)
            if isinstance(reader, pa.ipc.RecordBatchStreamReader) and source.read(1):
                raise FileError(f"{file} goes on after the end of its Arrow stream; save each stream to its own file.")
            self._adopt(schema, starts)

    @contextmanager
    def _opened(self, fields: list[int] | None) -> Iterator[tuple[Any, Any, Any]]:
        """A reader of at least these fields, the map that it reads, if any, and its source of bytes."""
        with self.file.open() as stream:
            opener = pa.ipc.open_file if stream.read(6) == b"ARROW1" else pa.ipc.open_stream
            stream.seek(0)
            if self.is_mapped:
                pages = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
                source = pa.BufferReader(pa.py_buffer(pages))
                yield opener(source), pages, source
                return
            source = pa.OSFile(self.file.local_path) if self.file.local_path else stream
            options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
            yield opener(source, options=options), None, source

    def _release(self, pages: Any) -> None:
        if self.is_mapped:
            pages.madvise(mmap.MADV_DONTNEED)

    def _decoded(self, names: Sequence[str], rows: int, start: int, stop: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        wanted = set(names)
        with self._opened([place for place, name in enumerate(self._types) if name in wanted]) as (reader, pages, _):
            for number, batch in _numbered(reader, self._covering(start, stop)):
                first = self.starts[number]
                batch.validate()
                for row in range(max(start - first, 0), len(batch), rows):
                    yield first + row, batch.slice(row, rows)
                    self._release(pages)


def _chunk_ranges(parquet: pq.ParquetFile, names: set[str], groups: range) -> list[list[Range]]:
    """Where these columns lie, as sequences that Arrow reads in order.

    It reads each chunk that fits its buffer at once, and the larger chunks of a row group in turns.
    """
    leaves = [leaf for leaf, path in enumerate(parquet.reader.column_paths) if path[0] in names]
    sequences: dict[int | None, list[Range]] = {}
    for group in map(parquet.metadata.row_group, groups):
        for leaf in leaves:
            start, stop = _range_of(group.column(leaf))
            sequences.setdefault(leaf if stop - start > PARQUET_BUFFER else None, []).append((start, stop))
    return list(sequences.values())


def _range_of(chunk: pq.ColumnChunkMetaData) -> Range:
    start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    return start, start + chunk.total_compressed_size


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """The type that `plain` gives."""
    if pa.types.is_dictionary(kind) or isinstance(kind, pa.BaseExtensionType):
        return _plain_type(kind.value_type if pa.types.is_dictionary(kind) else kind.storage_type)
    return pa.large_string() if pa.types.is_string_view(kind) else kind


def _may_hold_numbers(kind: pa.DataType) -> bool:
    if is_list(kind):
        item = _plain_type(kind.value_type)
        return is_number(item) or is_text(item) or is_list(item) or is_entry(item)
    return is_text(kind) or is_bytes(kind) or is_sparse(kind) or pa.types.is_map(kind)


def _fields(name: str, path: Path, kind: pa.DataType) -> Iterator[tuple[str, Path, pa.DataType]]:
    """All fields within a struct. Within a list of structs, only lists count: each row may have one vector there."""
    if is_list(kind) and pa.types.is_struct(kind.value_type):
        inner = _fields(f"{name}[0]", path, kind.value_type)
        yield from ((name, path, pa.large_list(item)) for name, path, item in inner if is_list(item))
    elif pa.types.is_struct(kind) and not is_sparse(kind):
        for field in kind:
            child = (f"{name}.{field.name}", (*path, field.name), _plain_type(field.type))
            yield child
            yield from _fields(*child)


def _field(values: pa.Array, path: Path) -> pa.Array:
    if not path:
        return values
    if is_list(values.type):
        offsets = np.append(0, np.cumsum(pc.list_value_length(values).fill_null(0).to_numpy()))
        return pa.LargeListArray.from_arrays(offsets, _field(values.flatten(), path))
    return _field(plain(pc.struct_field(values, [path[0]])), path[1:])


def _lies_in(whole: pa.Buffer, reader: Any) -> bool:
    """Whether the first batch is a view of the file's bytes, which tells that they are not compressed."""
    columns: list[pa.Array] = next((batch.columns for _, batch in _numbered(reader, None)), [])
    buffers = [buffer for column in columns for buffer in column.buffers() if buffer]
    return all(0 <= buffer.address - whole.address < whole.size for buffer in buffers)


def _numbered(reader: Any, wanted: range | None) -> Iterator[tuple[int, pa.RecordBatch]]:
    if isinstance(reader, pa.ipc.RecordBatchFileReader):
        return ((number, reader.get_batch(number)) for number in wanted or range(reader.num_record_batches))
    return ((number, batch) for number, batch in enumerate(reader) if wanted is None or number in wanted)


def _checked_columns(batch: pa.RecordBatch, names: Sequence[str]) -> dict[str, pa.Array]:
    """Arrow trusts a file's offsets, and would read wherever damaged ones point."""
    columns = {name: batch.column(name) for name in names}
    for column in columns.values():
        column.validate(full=True)
    return columns
