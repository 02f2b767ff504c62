"""Working out how a text table was written, from its first lines. docs/files.md says why no library does this."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

from gpuclust.io.column_kinds import MISSING, NUMBER_LIKE, are_numbers, holds_data
from gpuclust.io.header_row import is_header
from gpuclust.io.options import ReadOptions
from gpuclust.io.shard import HEAD_ROWS

# Of delimiters that split the rows equally well, the first wins: commas also occur inside numbers and vectors.
DELIMITERS = "\t;|, "
CELLS_JUDGED = 2**12
LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
COMMA_DECIMAL = re.compile(r"(\d*|\d{1,3}([. \u00a0\u202f]\d{3})+),\d+([eE][-+]?\d+)?")
POINT_DECIMAL = re.compile(r"(\d*|\d{1,3}(,\d{3})+)\.\d+([eE][-+]?\d+)?")
EITHER_MARK = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


class Layout(NamedTuple):
    delimiter: str  # " " stands for any run of spaces
    skipped_lines: int  # titles, comments and the header
    names: list[str]
    has_header: bool | None  # None if the first row could be either
    decimal: str | None  # None if commas in numbers could be of either kind
    cells: list[list[str]]  # the first rows of data that have a cell for each name
    has_words: bool = False  # Each row starts with a token, in which no character is special.
    stated_rows: int | None = None


class _Record(NamedTuple):
    first_line: int
    end_line: int
    cells: list[str]


def find_layout(text: str, options: ReadOptions, has_words: bool = False) -> Layout | None:
    """None if the text has no rows. `has_words` says that it is known to hold word vectors."""
    skipped = options.skip_rows or 0
    text = text[sum(len(line[0]) for line in islice(LINE.finditer(text), skipped)) :]
    delimiter = options.delimiter
    if hint := re.match(r'"?sep=(.)"?[^\S\r\n]*(\r\n?|\n)', text):  # Excel's
        text, skipped, delimiter = text[hint.end() :], skipped + 1, delimiter or hint[1]
    may_have_words = has_words or (delimiter in (None, " ") and not options.header and options.decimal != ",")
    layout = _word_vectors(text, has_words, options.header) if may_have_words else None
    layout = layout or _table(text, delimiter or DELIMITERS, options)
    return layout and layout._replace(skipped_lines=skipped + layout.skipped_lines)


def _table(text: str, delimiters: str, options: ReadOptions) -> Layout | None:
    splits = {mark: _records(text, mark) for mark in delimiters if mark in text or mark == delimiters[0]}
    delimiter = max(splits, key=lambda mark: _evenness(splits[mark], mark))
    records = splits[delimiter]
    if not (width := _commonest_width(records)):
        return None
    if options.skip_rows is None:
        records = records[_count_titles(records, width) :]
    top = records[0]
    names = [cell.strip() for cell in _uncommented(top.cells, width)]
    body = [
        record.cells for record in records[1:] if len(record.cells) == width and not is_comment(record.cells, width)
    ]
    body = body[: max(8, CELLS_JUDGED // width)]
    has_header = is_header(names, body) if options.header is None else options.header
    if has_header and options.skip_rows is None and _is_upper_header(names, body):
        top = next(record for record in records[1:] if record.cells is body[0])
        names, body = [cell.strip() for cell in top.cells], body[1:]
    if has_header and len(names) == width - 1:
        names = ["", *names]  # R leaves the row names without a heading.
    if not has_header:
        names, body = [str(place) for place in range(width)], [top.cells] * (len(top.cells) == width) + body
    elif len(names) != width:
        body = []
    skipped = top.end_line if has_header else top.first_line
    decimal = options.decimal or _decimal_mark(body, delimiter)
    return Layout(delimiter, skipped, _distinct(names), has_header, decimal, body)


def _is_upper_header(names: list[str], body: list[list[str]]) -> bool:
    """Whether repeated names stand above a header of numbers, as pandas writes two levels of columns."""
    repeat = len(set(names)) < len(names)
    return repeat and len(body) > 1 and are_numbers(body[0]) and bool(is_header(body[0], body[1:]))


def _word_vectors(text: str, is_known: bool, header: bool | None) -> Layout | None:
    """The text of word2vec and fastText, which starts with the numbers of rows and dimensions, or GloVe's."""
    lines = [line[0].strip(" \r\n") for line in islice(LINE.finditer(text), HEAD_ROWS)]
    stated = re.fullmatch(r"([0-9]{1,12}) ([0-9]{1,6})", lines[0]) if lines else None
    if not (is_known or stated or (lines and " " in lines[0])):
        return None
    rows = [line.split() for line in lines[bool(stated) : 32] if line]
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
    full = [row for row in rows if len(row) == width]
    if stated and width == int(stated[2]) + 1 and (is_known or width > 2):
        skipped, stated_rows = 1, int(stated[1])
    elif rows and not stated and (is_known or (len(rows[0]) == width > 2 and _are_words_and_numbers(full, header))):
        skipped, stated_rows = 0, None
    else:
        return None
    names = [str(place) for place in range(width)]
    return Layout(" ", skipped, names, False, ".", full[: max(8, CELLS_JUDGED // width)], True, stated_rows)


def _are_words_and_numbers(rows: list[list[str]], header: bool | None) -> bool:
    plain = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?|nan", re.IGNORECASE)
    if not all(plain.fullmatch(cell) for row in rows for cell in (*row[1:8], row[-1])):
        return False
    # Quoted names, and cells of a table with another delimiter, are no words.
    words = [row[0] for row in rows if not NUMBER_LIKE.fullmatch(row[0]) and not re.search(r'^".+"$|.[,;|].', row[0])]
    return 2 * len(words) > len(rows) and (header is False or is_header(rows[0], rows[1:]) is False)


def _evenness(records: list[_Record], delimiter: str) -> tuple[bool, bool]:
    """Whether a delimiter splits most rows into one number of cells, keeping vectors whole; and whether all of them.

    The second keeps a header from being taken for a title, above cells that hold lists such as 1;2;3.
    """
    width, rows = _commonest_width(records), [record.cells for record in records if not is_comment(record.cells)]
    even = [cells for cells in rows if len(cells) == width]
    cuts_vectors = bool(even) and any(cell.count("[") != cell.count("]") for cell in even[-1][:1])
    splits_most = width > 1 and 2 * len(even) >= len(rows) and not cuts_vectors
    has_title = len(records) > 1 and records[0].end_line < records[1].first_line
    return splits_most, splits_most and len(even) == len(rows) and delimiter != " " and not has_title


def _records(text: str, delimiter: str) -> list[_Record]:
    """The first rows that are not blank."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    records, line = [], 0
    for cells in islice(reader, HEAD_ROWS):
        if any(cell.strip() for cell in cells):
            records.append(_Record(line, reader.line_num, list(filter(None, cells)) if delimiter == " " else cells))
        line = reader.line_num
    return records


def is_comment(cells: list[str], width: int | None = None) -> bool:
    """A line that starts with # is a row all the same if it has a full row's cells, or mostly numbers."""
    if not re.match(r"#(?![0-9])", cells[0]):  # #12 is an id
        return False
    numbers = sum(map(holds_data, cells[1:64]))
    if len(cells) == width:
        return not numbers
    return not numbers or bool(re.match(r"#+(\s|$)", cells[0])) or 2 * numbers < len(cells[1:64])


def _commonest_width(records: list[_Record]) -> int:
    counts = Counter(len(record.cells) for record in records if not is_comment(record.cells))
    return max(counts, key=lambda width: (counts[width], width > 1), default=0)


def _is_data(cells: list[str]) -> bool:
    return any(map(holds_data, cells[:256]))


def _count_titles(records: list[_Record], width: int) -> int:
    """The rows above the header, or above the data if there is none.

    A row with a number in it is passed over only if a header follows, as it might be a broken row of data.
    """

    def is_full(record: _Record) -> bool:
        cells = _uncommented(record.cells, width)
        filled = sum(bool(cell.strip()) for cell in cells)
        return len(cells) == width and (2 * filled > width or not cells[0].strip())

    def is_broken_row(cells: list[str]) -> bool:
        mostly_numbers = 2 * sum(map(holds_data, cells)) > len(cells)
        return not is_comment(cells, width) and (_is_data(cells[:1]) or mostly_numbers)

    def merit(place: int) -> tuple[int, bool]:
        names = {cell for cell in records[place].cells if not MISSING.fullmatch(cell.strip())}
        return len(names), place > 0 and records[place - 1].end_line < records[place].first_line

    first = next(
        (place for place, record in enumerate(records) if is_full(record) and not is_comment(record.cells, width)), 0
    )
    if not _is_data(records[first].cells):
        # A title may happen to have enough cells. Of the rows of words above the numbers, the header has the most
        # names, and then follows a gap. Any row between it and the numbers is data, and is refused as such.
        end = next((place for place in range(first, len(records))[:4] if _is_data(records[place].cells)), first)
        return max(filter(lambda place: is_full(records[place]), range(first, end)), key=merit, default=first)
    if first and not _is_data(above := records[first - 1].cells):
        is_adjacent = records[first - 1].end_line == records[first].first_line
        may_head = is_full(records[first - 1]) or (
            is_adjacent and sum(map(bool, above)) > 1 and not is_comment(above, width)
        )
        if may_head:
            return first - 1
    return next((place for place in range(first) if is_broken_row(records[place].cells)), first)


def _uncommented(cells: list[str], width: int) -> list[str]:
    """np.savetxt puts "# " before its header."""
    if cells[0] == "#" and len(cells) > width:
        return cells[1:]
    return [cells[0].removeprefix("# "), *cells[1:]]


def _distinct(names: list[str]) -> list[str]:
    """A repeated name gets a suffix, as in pandas: x, x.1."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        distinct.append(f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return distinct


def _decimal_mark(body: list[list[str]], delimiter: str) -> str | None:
    """The mark that most numbers prove. 1,234 and 1.234 prove nothing, as each could be a thousand or a fraction."""
    marked = (cell.strip().lstrip("+-\u2212") for row in body for cell in row if "," in cell or "." in cell)
    cells = list(islice(marked, CELLS_JUDGED))
    telling = [cell for cell in cells if not EITHER_MARK.fullmatch(cell)]
    commas = sum(bool(COMMA_DECIMAL.fullmatch(cell)) for cell in telling if "," in cell)
    points = sum(bool(POINT_DECIMAL.fullmatch(cell)) for cell in telling)
    if commas or points:
        return "," if commas > points else "."
    if not any(re.fullmatch(r"\d+,\d{3}", cell) for cell in cells):
        return None
    return "," if delimiter == ";" else None
