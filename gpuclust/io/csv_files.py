"""CSV, TSV, word vectors and columns set apart by spaces. Every cell is read as text, so ids stay exact."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpuclust.errors import RowError
from gpuclust.io.arrow_values import to_matrix
from gpuclust.io.column_kinds import describe_text, holds_data
from gpuclust.io.csv_layout import find_layout, is_comment
from gpuclust.io.locations import File, FileError
from gpuclust.io.options import ReadOptions
from gpuclust.io.shard import BLOCK_BYTES, HEAD_ROWS, Column, Kind
from gpuclust.io.table_shard import TableShard
from gpuclust.io.text import open_text, read_head
from gpuclust.io.text_types import TEXT, cells_as, common_schema, type_of_cells

MAX_CELL_LENGTH = 2**24
MIN_WIDE_COLUMNS = 1000  # From here on, making an array of each column takes longer than parsing it.
TOTAL = re.compile(r"\s*((grand |sub)?totals?|(?-i:Sum|Mean|Average)):?\s*", re.IGNORECASE)
WHOLE_ROWS = "\0rows"  # stands for a column in which each value lists the cells of a row


class CsvShard(TableShard):
    """Opening it costs one pass, to count the rows."""

    def __init__(self, file: File, options: ReadOptions, has_words: bool) -> None:
        super().__init__(file)
        text, self.encoding, is_all = read_head(file)
        self.rows, self.names, self.blank = 0, [], np.empty(0, np.int64)
        if (layout := find_layout(text, options, has_words)) is None:
            if not is_all:
                raise FileError(f"{file} has no row in its first megabyte.")
            return
        if layout.has_header is None:
            raise FileError(
                f"The first row of {file} holds numbers, and could be its header or a row of data; "
                "say which with --header or --no-header."
            )
        self.delimiter = layout.delimiter
        self.decimal = layout.decimal
        self.skipped_lines = layout.skipped_lines
        self.has_names = layout.has_header
        self.has_words = layout.has_words
        self.stored = layout.names
        self.dialect = {
            "encoding": self.encoding,
            "delimiter": self.delimiter,
            "decimal": self.decimal,
            "header": self.has_names,
            "lines_before_rows": self.skipped_lines,
        }
        columns = zip(*layout.cells, strict=True) if layout.cells else [()] * len(self.stored)
        self._columns = dict(zip(self.stored, map(describe_text, columns), strict=True))
        self._set_names(self.stored)
        if self.has_words:
            self.id_name, self._columns["0"] = "0", Column(Kind.OTHER)
        self._count_rows()
        if layout.stated_rows not in (None, self.rows):
            raise FileError(f"{file} has {self.rows:,} rows, but its first line says {layout.stated_rows:,}.")

    def _count_rows(self) -> None:
        """Count rows, and note those of delimiters alone, which spreadsheets leave. Those have an empty first cell.

        The same pass finds the first values of the columns that start empty.
        """
        empty = [name for name in self.stored[1:] if self._columns[name].kind is Kind.EMPTY]
        for names in ([self.stored[0], *empty], self.stored):
            blank, parsed, last = [self.blank[:0]], 0, ""
            for arrays in self._parsed(names):
                lengths = sum(pc.binary_length(pc.ascii_trim_whitespace(array)).to_numpy() for array in arrays)
                blank.append(parsed + np.flatnonzero(lengths == 0))
                parsed += len(arrays[0])
                last = next((arrays[0][row].as_py() for row in np.flatnonzero(lengths)[-1:]), last)
                for name, cells in zip(names, arrays, strict=True):
                    if self._columns[name].kind is Kind.EMPTY:
                        self._columns[name] = describe_text(pc.unique(cells)[:HEAD_ROWS].to_pylist())
            self.blank = np.concatenate(blank)
            if not len(self.blank):
                break
        self.rows = parsed - len(self.blank)
        if TOTAL.fullmatch(last) and not self.has_words:
            raise RowError(self.rows - 1, "is a row of totals, not of data; delete it", str(self.file))

    def value_type(self, name: str) -> pa.DataType:
        return pa.large_string()

    def stored_schema(self, id_column: str | None) -> pa.Schema:
        def kind(name: str, cells: pa.Array) -> pa.DataType:
            return TEXT if name == id_column else type_of_cells(cells, self._columns[name], self.decimal)

        return common_schema(
            (pa.schema({n: kind(n, cells) for n, cells in row.items()}) for row in self._cells()), TEXT
        )

    def stored_rows(self, schema: pa.Schema) -> Iterator[dict[str, pa.Array]]:
        for batch in self._cells():
            yield {n: cells_as(schema.field(n).type, batch[n], self._columns[n], self.decimal) for n in batch}

    def _cells(self) -> Iterator[dict[str, pa.Array]]:
        return (dict(zip(self.stored, arrays, strict=True)) for _, arrays in self.batches(self.stored, 0, 0, self.rows))

    def _matrices(
        self, names: Sequence[str], max_rows: int, start: int, stop: int, lenient: bool
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Plain numbers in many columns are converted all at once. At anything else, the general way takes over."""
        places = {name: place for place, name in enumerate(self.stored) if self._columns[name].kind is Kind.NUMBER}
        if (self.delimiter == " " or len(names) >= MIN_WIDE_COLUMNS) and all(name in places for name in names):
            wanted = np.array([places[name] for name in names])
            with suppress(RowError):
                for first, (rows,) in self._slices([WHOLE_ROWS], max_rows, start, stop):
                    cells = rows.flatten().take((np.arange(len(rows))[:, None] * len(self.stored) + wanted).ravel())
                    yield first, to_matrix(cells, "", 1, self.decimal).reshape(len(rows), -1)
                    start = first + len(rows)
                return
        yield from super()._matrices(names, max_rows, start, stop, lenient)

    def batches(self, names: Sequence[str], rows: int, start: int, stop: int) -> Iterator[tuple[int, list[pa.Array]]]:
        parsed = 0
        for arrays in self._parsed(names):
            count = len(arrays[0])
            before, through = np.searchsorted(self.blank, (parsed, parsed + count))
            if through > before:
                kept = np.delete(np.arange(count), self.blank[before:through] - parsed)
                arrays = [array.take(kept) for array in arrays]
            yield parsed - int(before), arrays
            parsed += count

    def values(self, name: str) -> Iterator[pa.Array]:
        return (pc.if_else(pc.equal(cells, ""), None, cells) for cells in super().values(name))

    def _parsed(self, names: Sequence[str]) -> Iterator[list[pa.Array]]:
        """These columns of all rows below the header, blank or not, as text."""
        first = 0
        split = self._split_lines if self.delimiter == " " or names == [WHOLE_ROWS] else self._split
        with open_text(self.file, self.encoding) as lines:
            for _ in range(self.skipped_lines):
                lines.readline()
            while text := lines.read(BLOCK_BYTES) + lines.readline():
                try:
                    arrays = split(self._with_whole_cells(text, lines), names)
                except RowError as error:
                    raise RowError(first + error.row, error.cause, str(self.file)) from None
                first += len(arrays[0])
                yield arrays

    def _with_whole_cells(self, text: str, lines: TextIO) -> str:
        """`text`, extended to the end of the row if it ends inside quotes."""
        opening = rf'(?<![^{re.escape(self.delimiter)}\r\n])"'
        if self.has_words or '"' not in text or text.count('"') % 2 == 0:
            return text
        # A quote inside a cell, as in 5", opens nothing.
        open_cell = re.compile(rf'(?:[^"]++|{opening}(?:[^"]++|"")*+"|(?!{opening})")*+(?=")')
        if not (found := open_cell.match(text)):
            return text
        head, cell = text[: found.end()], text[found.end() :]
        while len(cell) < MAX_CELL_LENGTH and (more := "".join(lines.readlines(len(cell)))):
            if not (found := open_cell.match(cell := cell + more)):
                return head + cell
            head, cell = head + cell[: found.end()], cell[found.end() :]
        raise RowError(head.count("\n"), "has a quote that is never closed")

    def _split(self, text: str, names: Sequence[str]) -> list[pa.Array]:
        passed_over, ragged = [], []

        def judge(row: Any) -> str:
            if is_comment(row.text.split(self.delimiter)) or not row.text.replace(self.delimiter, "").strip():
                passed_over.append(row.number)
                return "skip"
            ragged.append(RowError(row.number - 1 - len(passed_over), self._ragged(row.actual_columns)))
            return "error"

        # Arrow's threads may free what it was given after Python has begun to exit, so the bytes are its own.
        buffer = pa.BufferOutputStream()
        buffer.write(text.encode())
        types = dict.fromkeys(names, pa.string())
        try:
            table = pyarrow.csv.read_csv(
                buffer.getvalue(),
                pyarrow.csv.ReadOptions(column_names=self.stored, block_size=4 * len(text) + 4, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=judge),
                pyarrow.csv.ConvertOptions(include_columns=names, column_types=types, check_utf8=False),
            )
        except pa.ArrowInvalid:
            if ragged:
                raise ragged[0] from None
            raise
        return [cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks() for cells in table.columns]

    def _split_lines(self, text: str, names: Sequence[str]) -> list[pa.Array]:
        """For rows without quoted delimiters. Any other has too many cells."""
        width, is_spaced = len(self.stored), self.delimiter == " "
        lines = [line for line in text.replace("\r", "\n").split("\n") if line.strip(" \t")]
        if is_spaced:
            lines = [line.strip(" \t") for line in lines]
            lines = [line for line in lines if line[0] != "#" or not is_comment(line.split(), width)]
        rows = pa.array(lines, pa.string())
        rows = pc.ascii_split_whitespace(rows) if is_spaced else pc.split_pattern(rows, self.delimiter)
        counts = pc.list_value_length(rows).to_numpy()
        if len(odd := np.flatnonzero(counts != width)):
            rows = self._with_joined_words(rows, odd)
        if names == [WHOLE_ROWS]:
            return [rows]
        cells, places = rows.flatten(), {name: place for place, name in enumerate(self.stored)}
        columns = [cells.take(np.arange(places[name], len(cells), width)) for name in names]
        return columns if self.has_words else [pc.utf8_trim(column, '"') for column in columns]

    def _with_joined_words(self, rows: pa.Array, odd: np.ndarray) -> pa.Array:
        """Some of GloVe's tokens hold spaces. Any other row with an `odd` number of cells is refused."""
        pieces, done, numbers = [], 0, len(self.stored) - 1
        for row in odd.tolist():
            cells = rows[row].as_py()
            if not self.has_words or len(cells) <= numbers or holds_data(cells[-numbers - 1]):
                raise RowError(row, self._ragged(len(cells)))
            pieces += [rows[done:row], pa.array([[" ".join(cells[:-numbers]), *cells[-numbers:]]], rows.type)]
            done = row + 1
        return pa.concat_arrays([*pieces, rows[done:]])

    def _ragged(self, count: int) -> str:
        others = "the header has" if self.has_names else "other rows have"
        return f"has {count} cell{'s' * (count != 1)}, but {others} {len(self.stored)}"
