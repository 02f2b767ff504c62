"""What `backend.ann` offers: the steps of an approximate nearest-neighbour (ANN) search in an inverted file (IVF).

Rows are grouped in buckets, and each query is compared with the rows of the buckets that it probes. A query's best
candidates so far are a list of keys (see host/sorted_keys.py), by squared distance times the codes' scale squared.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuclust.backend.points_protocol import Array, OwnPoints


class Buckets(NamedTuple):
    """Bucket b has the rows members[starts[b] : starts[b + 1]]."""

    members: Array  # int32
    starts: Array  # int64


def split_into_tasks(
    query_starts: np.ndarray, member_starts: np.ndarray, max_queries: int, max_members: int
) -> np.ndarray:
    """Rows of (first query, end, first member, end), which cover each bucket's pairs in nearly equal parts."""
    asked, sizes = np.diff(query_starts), np.diff(member_starts)
    down, across = -(-asked // max_queries), -(-sizes // max_members)
    bucket = np.repeat(np.arange(len(sizes)), down * across)
    row, column = np.divmod(np.arange(len(bucket)) - np.searchsorted(bucket, bucket), across[bucket])
    queries = [query_starts[bucket] + asked[bucket] * (row + end) // down[bucket] for end in (0, 1)]
    members = [member_starts[bucket] + sizes[bucket] * (column + end) // across[bucket] for end in (0, 1)]
    return np.stack(queries + members, axis=1)


class EncodedRows(NamedTuple):
    """Points with the low-precision codes that a scan reads."""

    points: Any
    codes: Any  # of the backend's own type
    scale: float
    exact: bool  # whether keys hold true distances, which the codes only filter, rather than the codes' distances


class AnnPrimitives(Protocol[OwnPoints]):
    """Arrays are on the device. Equal calls give equal bits, whatever the number of threads."""

    # Whether `scan` takes reverse lists, and `descend` does anything. Both need writes to any row's list.
    SYMMETRIC: bool

    def encode(self, points: OwnPoints, exact: bool, like: EncodedRows | None = None) -> EncodedRows:
        """The two sides of a scan must have the same centre and scale, so the second is encoded `like` the first."""

    def to_store(self, rows: EncodedRows) -> list[np.ndarray]:
        """Host arrays with a line for each row, which spare `restore` the encoding. A GPU has no use for any."""

    def restore(self, values: np.ndarray, unit_rows: bool, stored: list[np.ndarray], like: EncodedRows) -> EncodedRows:
        """A range of the rows that were encoded `like` these, from their values and their lines of `to_store`."""

    def rounding(self, points: OwnPoints) -> float:
        """The mean squared distance between a row and its code, in the data's units; infinite if one overflows."""

    def empty_lists(self, count: int, length: int) -> Array:
        """A (count, length) int64 array of keys that hold no row."""

    def group(self, labels: Array, count: int) -> Buckets:
        """Bucket b gets the rows of the (n, any) int32 `labels` that hold b, ascending. The label `count` is none."""

    def scan(
        self,
        queries: EncodedRows,
        first: int,
        asking: Buckets,
        lists: Array,
        indexed: EncodedRows,
        buckets: Buckets,
        reverse_lists: Array | None = None,
    ) -> None:
        """Offer to lists[i], which is that of query first + i, every row of each bucket in which `asking` has i.

        `reverse_lists` has a list for each indexed row, to which the same pairs are offered the other way round.
        If `indexed` is `queries`, no row is offered to itself, and `lists` may be a part of `reverse_lists`.
        """

    def descend(self, rows: EncodedRows, lists: Array, buckets: Buckets, probes: Array, width: int) -> None:
        """A step of NN-descent: offer to each row the first `width` neighbours of its first `width`, and it to them.

        probes[i] are buckets that row i has been compared with, its own first. Their rows are skipped. Any but
        the first may be "none".
        """

    def refine(self, queries: OwnPoints, rows: Array, lists: Array, indexed: OwnPoints) -> tuple[Array, Array]:
        """For the lists of the queries `rows` (int32), float64 squared distances and int32 rows, nearest first.

        Ties go to the lower row. Empty places come last, at an infinite distance.
        """
