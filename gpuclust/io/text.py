"""The encoding of a text file."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from gpuclust.io.locations import File, FileError

HEAD_BYTES, MAX_HEAD_BYTES = 2**20, 2**24


def read_head(file: File) -> tuple[str, str, bool]:
    """The first whole lines of a file, its encoding, and whether they are all of it."""
    with file.open() as stream:
        head, size = stream.read(HEAD_BYTES), HEAD_BYTES
        # Of a very wide table, the header and a few rows are needed all the same.
        while len(head) == size < MAX_HEAD_BYTES and max(head.count(b"\n"), head.count(b"\r")) < 3:
            head, size = head + stream.read(size), 2 * size
    is_all = len(head) < size
    head = head if is_all else head[: max(head.rfind(b"\n"), head.rfind(b"\r"), 0) or head.rfind(b",")]
    # Spreadsheets write Unicode or Windows-1252. Guessing among code pages by their letters would garble ids.
    encoding: str = json.detect_encoding(head)
    if encoding == "utf-8" and head.decode(errors="ignore").encode() != head:
        encoding = "cp1252"
    text = head.decode(encoding, "replace")
    if text.count("\0") > len(text) / 16:
        raise FileError(f"{file} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8.")
    return text, encoding, is_all


@contextmanager
def open_text(file: File, encoding: str) -> Iterator[TextIO]:
    with file.open() as stream, io.TextIOWrapper(stream, encoding, newline="") as text:
        try:
            yield text
        except UnicodeError as error:
            raise FileError(f"{file} is not {encoding} text throughout; save it as UTF-8.") from error
