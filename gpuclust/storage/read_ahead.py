"""Reading remote files with several range requests under way, so that their latencies overlap.

fsspec's own caches fetch at most one block ahead, and Arrow's pre-buffering holds whole row groups.
"""

from __future__ import annotations

import io
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

from gpuclust.config import chosen_memory
from gpuclust.storage.retries import is_web, with_retries

Item = TypeVar("Item")
Range = tuple[int, int]  # start and stop, in bytes

REQUESTS = 8  # for one file at a time; botocore keeps 10 connections
MIN_PIECE_BYTES, FIRST_PIECE_BYTES, MAX_PIECE_BYTES = 2**18, 2**20, 2**22
WINDOW_FRACTION = 1 / 32  # of the memory budget, for what one file has read ahead
MAX_GAP_BYTES = 2**16  # Fetching so few unwanted bytes is cheaper than another request.
GUESSED_PIECES = 256
GUESSES = 3  # kept at a time, since HDF5 goes back and forth between its index and its values


def piece_bytes() -> int:
    budget = chosen_memory()
    if budget is None:
        return MAX_PIECE_BYTES
    return min(max(int(budget * WINDOW_FRACTION / REQUESTS), MIN_PIECE_BYTES), MAX_PIECE_BYTES)


@dataclass
class _Sequence:
    """Pieces that are read in order, of which the current one and `depth` more are held or on their way."""

    pieces: list[Range]
    depth: int
    held: dict[int, Future[bytes]] = field(default_factory=dict)


class RemoteFile(io.RawIOBase):
    """A file of an asynchronous fsspec file system. Unless told what to `expect`, it guesses that reads will go on."""

    def __init__(self, system: Any, path: str, size: int) -> None:
        self._system, self._path, self._size = system, path, size
        self._position = 0
        self._piece_bytes = piece_bytes()
        self._pool = ThreadPoolExecutor(REQUESTS, thread_name_prefix="gpuclust-range")
        self._places: list[tuple[int, _Sequence, int]] = []  # each piece's start, sequence and number, by start
        self._guesses: list[_Sequence] = []  # the last used first

    def expect(self, sequences: Sequence[Sequence[Range]]) -> None:
        """Start to fetch these ranges. Each sequence of them is read in order, perhaps in turns with the others."""
        if self._size <= FIRST_PIECE_BYTES:
            return  # One request fetches it all.
        sizes = [sum(stop - start for start, stop in ranges) for ranges in sequences]
        step = self._piece_bytes if len(sequences) <= REQUESTS else min(self._piece_bytes, FIRST_PIECE_BYTES)
        planned = [
            _Sequence(_pieces(ranges, step), max(1, round(REQUESTS * size / sum(sizes))))
            for ranges, size in zip(sequences, sizes, strict=True)
            if size
        ]
        places = [(piece[0], each, number) for each in planned for number, piece in enumerate(each.pieces)]
        self._places, self._guesses = sorted(places, key=lambda place: place[0]), []
        for sequence in planned:
            self._advance(sequence, 0)

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer).cast("B")[: max(self._size - self._position, 0)]
        filled = 0
        while filled < len(out):
            sequence, number = self._locate(len(out) - filled)
            offset = self._position - sequence.pieces[number][0]
            part = memoryview(self._advance(sequence, number).result())[offset : offset + len(out) - filled]
            out[filled : filled + len(part)] = part
            filled += len(part)
            self._position += len(part)
        return filled

    def readall(self) -> bytes:
        return self.read(max(self._size - self._position, 0)) or b""

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("a position before the start of the file")
        self._position = position
        return position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._places, self._guesses = [], []
        super().close()

    def _locate(self, wanted: int) -> tuple[_Sequence, int]:
        """The piece that holds the position."""
        if found := bisect_right(self._places, self._position, key=lambda place: place[0]):
            _, sequence, number = self._places[found - 1]
            if self._position < sequence.pieces[number][1]:
                return sequence, number
        for guess in self._guesses:
            for number in range(min(guess.held), min(max(guess.held) + 2, len(guess.pieces))):
                if guess.pieces[number][0] <= self._position < guess.pieces[number][1]:
                    # A header or a footer costs one request. Whoever reads on is likely to read much more.
                    guess.depth = max(guess.depth, min(4 * number, REQUESTS))
                    self._guesses = [guess, *(other for other in self._guesses if other is not guess)]
                    return guess, number
        start = self._position if self._size > FIRST_PIECE_BYTES else 0
        second = min(start + FIRST_PIECE_BYTES, self._size)
        rest = _pieces([(second, min(second + GUESSED_PIECES * self._piece_bytes, self._size))], self._piece_bytes)
        guess = _Sequence([(start, second), *rest], REQUESTS if wanted > FIRST_PIECE_BYTES else 0)
        self._guesses = [guess, *self._guesses][:GUESSES]
        return guess, 0

    def _advance(self, sequence: _Sequence, number: int) -> Future[bytes]:
        wanted = range(number, min(number + sequence.depth + 1, len(sequence.pieces)))
        held = sequence.held
        sequence.held = {n: held.get(n) or self._pool.submit(self._fetch, *sequence.pieces[n]) for n in wanted}
        return sequence.held[number]

    def _fetch(self, start: int, stop: int) -> bytes:
        def request() -> bytes:
            if not is_web(self._system):
                return self._system.cat_file(self._path, start=start, end=stop)
            # Unlike cat_file, this notices a server that ignores ranges.
            with self._system.open(self._path, size=self._size, cache_type="none") as file:
                file.seek(start)
                return file.read(stop - start)

        try:
            contents = with_retries(self._system, request)
        except (FileNotFoundError, PermissionError):
            raise
        except Exception as error:  # The fault is not the file's.
            raise ConnectionError(getattr(error, "strerror", None) or str(error) or type(error).__name__) from error
        if len(contents) != stop - start:
            raise OSError(f"the server sent {len(contents):,} bytes of a range of {stop - start:,}")
        return contents


def _pieces(ranges: Iterable[Range], step: int) -> list[Range]:
    """The ranges, cut to at most `step` bytes. A short one joins the one before if they nearly touch."""
    joined: list[Range] = []
    for start, stop in sorted(ranges):
        is_near = joined and stop - start <= FIRST_PIECE_BYTES and start - joined[-1][1] <= MAX_GAP_BYTES
        joined.append((joined.pop()[0] if is_near else start, stop))
    return [(first, min(first + step, stop)) for start, stop in joined for first in range(start, stop, step)]


def expect(stream: Any, sequences: Sequence[Sequence[Range]]) -> None:
    """`RemoteFile.expect`, for a stream that may be of another kind."""
    if isinstance(stream, RemoteFile):
        stream.expect(sequences)


def remote_map(function: Callable[[Any], Item], items: Iterable[Any]) -> list[Item]:
    """`function` of each item, several at a time whatever the number of cores, as the time goes in waiting."""
    pool = ThreadPoolExecutor(REQUESTS, thread_name_prefix="gpuclust-remote")
    try:
        return [call.result() for call in [pool.submit(copy_context().run, function, item) for item in items]]
    finally:
        pool.shutdown(cancel_futures=True)


def files_ahead(file_bytes: int) -> int:
    """How many files of this size to start early: at least one, and no more than two files' read-ahead holds."""
    return min(max(2 * REQUESTS * piece_bytes() // max(file_bytes, 1), 1), REQUESTS)


def chain_ahead(iterators: Iterable[Iterator[Item]], count: int) -> Iterator[Item]:
    """Like itertools.chain, while threads already fetch the first item of each of the next `count` iterators."""
    return _chained(iterators, count, copy_context())  # The caller's budget, whichever thread iterates.


def _chained(iterators: Iterable[Iterator[Item]], count: int, context: Context) -> Iterator[Item]:
    def first_of(iterator: Iterator[Item]) -> list[Item]:
        return context.copy().run(lambda: list(islice(iterator, 1)))

    with ThreadPoolExecutor(count, thread_name_prefix="gpuclust-ahead") as pool:
        starting = ((pool.submit(first_of, each), each) for each in iterators)
        started = deque(islice(starting, count))
        while started:
            first, rest = started.popleft()
            items = first.result()
            started.extend(islice(starting, 1))
            if items:
                yield items.pop()
                yield from rest
