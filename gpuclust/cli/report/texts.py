"""The text of each row: a column of the input, a column of another table, or the lines of a file."""

from collections.abc import Callable

import fsspec
import numpy as np
import pyarrow as pa

from gpuclust.cli.inputs import Input
from gpuclust.cli.runs import Run
from gpuclust.io.urls import describe_error

# Texts are cut short so that together they take about this many bytes, which keeps the page quick to open.
TEXT_BYTES, SHORTEST_CUT, LONGEST_CUT = 3_500_000, 120, 1000
TABLE_ENDINGS = (".csv", ".tsv", ".parquet", ".jsonl", ".json", ".arrow", ".feather")

Reader = Callable[[np.ndarray], list[str]]  # from ascending row numbers to their texts


def open_texts(run: Run, column: str | None, file: str | None) -> Reader | None:
    """Check what can be checked before any long work."""
    if column is None and file is not None and file.lower().endswith(TABLE_ENDINGS):
        raise ValueError(f"{file} is a table; name its column of texts with --text.")
    if column is None:
        return None if file is None else lambda rows: _lines(file, run.source.shards.rows, run.source.among_all(rows))
    source = run.source if file is None else Input([file], find_id=False)
    if not source.shards.has_names:
        raise ValueError(f"{source.shards.name} has no named columns; give the texts with --text-file.")
    source.shards.require_scalar(column)
    _require_count(source.shards.name, source.shards.rows, "rows", run.source.shards.rows)
    if file is not None:
        source.skipped = run.source.skipped
        run.require_same_ids(source)
    return lambda rows: strings(source.take(column, rows))


def strings(values: pa.Array | pa.ChunkedArray) -> list[str]:
    """Values as text, so that no id is rounded to a JavaScript number."""
    return [
        "" if v is None else v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values.to_pylist()
    ]


def shortened(texts: list[str]) -> list[str]:
    """The texts, each cut at the longest length that keeps all within TEXT_BYTES, as the page escapes them."""
    heads = [text[:LONGEST_CUT] for text in texts]
    lengths = np.array([len(head) for head in heads])
    sizes = np.array([len(head.encode(errors="replace")) + 5 * sum(map(head.count, "<>&'")) for head in heads])
    cuts = range(LONGEST_CUT, SHORTEST_CUT, -20)
    cut = next((c for c in cuts if sizes @ (c / np.maximum(lengths, c)) <= TEXT_BYTES), SHORTEST_CUT)
    return [text if len(text) <= cut else f"{text[:cut]}…" for text in texts]


def _lines(file: str, n: int, rows: np.ndarray) -> list[str]:
    wanted, found, count = set(rows.tolist()), [], 0
    try:
        with fsspec.open(
            file, "rt", compression="infer", encoding="utf-8-sig", errors="replace", newline="\n"
        ) as lines:
            for count, line in enumerate(lines, 1):
                if count - 1 in wanted:
                    found.append(line.rstrip("\r\n"))
    except Exception as error:  # Each file system has errors of its own, which may quote the URL's secrets.
        raise OSError(f"Cannot read {file}: {describe_error(error, file)}.") from None
    _require_count(file, count, "lines", n)
    return found


def _require_count(name: str, count: int, things: str, n: int) -> None:
    if count != n:
        raise ValueError(
            f"{name} has {count:,} {things}, but there are {n:,} labels; each row needs one text, in order."
        )
