"""A brute-force index of sparse rows, and of any rows under the Hamming and Jaccard metrics.

The device computes tiles of distances and picks the pairs that are within a limit. The host keeps what they add up to.
"""

import threading
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import Found, Progress, quiet
from gpuclust.backend.protocol import Array, Backend, Points
from gpuclust.backend.routes import take_route
from gpuclust.backend.sparse_points import SparsePoints
from gpuclust.config import thread_count
from gpuclust.host.jit import kernel
from gpuclust.host.threads import map_blocks
from gpuclust.host.top_k import NO_ROW, offer
from gpuclust.neighbors.listed_index import ListedIndex, Pairs, sort_found
from gpuclust.neighbors.tiles import BitTiles, SparseTiles, Tiles, as_bits, as_sparse

MIN_QUERIES, MAX_QUERIES = 256, 2048  # that the indexed rows pass at once, on the CPU
FIRST_ROWS = 32
PAIR_BYTES = 64  # of a tile in which every pair is picked


class TiledIndex(ListedIndex):
    """See `PairIndex`. The rows and the queries may each be dense or sparse."""

    def __init__(self, points: Points, backend: Backend, metric: Metric) -> None:
        super().__init__(points.shape[0], backend, metric)
        self.points = points
        self.threads = thread_count() if backend.on_host else 1
        self.room = backend.memory_budget() // (2 * PAIR_BYTES * self.threads)
        self._bits: WeakKeyDictionary[Points, Array] = WeakKeyDictionary()
        self._sparse: WeakKeyDictionary[Points, SparsePoints] = WeakKeyDictionary()

    def distances(self, rows: Any = None, columns: Any = None, queries: Any = None, dtype: Any = np.float64) -> Array:
        rows, columns = (self.backend.asarray(self.numbered(*side)) for side in ((queries, rows), (None, columns)))
        out, tiles = self.backend.xp.empty((len(rows), len(columns)), dtype), self._tiles(queries, None)(columns)

        def fill(start: int, stop: int) -> None:
            out[start:stop] = self.metric.distance(tiles.reduced(rows[start:stop]))

        if out.size:
            self._map(fill, len(rows), self._tile_rows(tiles, len(columns)))
        return out

    def pairs(self, queries: Any, rows: np.ndarray, limit: float, progress: Progress) -> Iterator[Pairs]:
        """`limit` is a distance, and those of the pairs are reduced."""
        limit, against, size = self.metric.limit(limit), self._tiles(None, queries), self._query_rows(len(rows))

        def pick(tiles: Tiles, first: int, count: int, top: int, start: int, stop: int) -> Pairs:
            limits = np.full(stop - start, -1.0), np.full(count, limit)
            places, reduced = tiles.within(self.backend.xp.arange(top + start, top + stop), *limits)
            return first + places % count, top + start + places // count, reduced

        for first in range(0, len(rows), size):
            chosen = rows[first : first + size]
            tiles = against(self.backend.asarray(chosen))
            step = self._tile_rows(tiles, len(chosen))
            for top in range(0, self.size, step * self.threads):
                task = partial(pick, tiles, first, len(chosen), top)
                yield from self._map(task, min(step * self.threads, self.size - top), step)
            progress(len(chosen) / len(rows))

    def neighbors(self, k: int, queries: Any = None, rows: Array | None = None, progress: Progress = quiet) -> Found:
        """A search of all rows among themselves compares each pair once, and offers it to both ends."""
        mirrored, rows = queries is None and rows is None, self.numbered(queries, rows)
        lists = _Lists(k, rows if queries is None else np.full(len(rows), -1))
        against, size = self._tiles(None, queries), self._query_rows(len(rows))

        def search(first: int, last: int) -> None:
            tiles = against(self.backend.asarray(rows[first:last]))
            end, mirror_end = (last, first) if mirrored else (self.size, 0)
            start, most = 0, self._tile_rows(tiles, last - first)
            while start < end:
                # Tiles start small and double, so that each offers a query about k pairs.
                stop = min(start + min(max(start, FIRST_ROWS), most), end if start >= mirror_end else mirror_end)
                of_rows = lists.limits(start, stop, first) if start < mirror_end else np.full(stop - start, -1.0)
                picked = tiles.within(self.backend.xp.arange(start, stop), of_rows, lists.limits(first, last, start))
                lists.add(*picked, start, first, last, start < mirror_end)
                start = stop
            progress((last - first) / len(rows) * ((first + last) / self.size if mirrored else 1))

        self._map(search, len(rows), size)
        return Found(*map(self.backend.asarray, lists.in_order()))

    def nearest_other(self, components: Array, core: Array, rows: Array | None, ceilings: Array) -> Found:
        xp, rows = self.backend.xp, self.backend.asarray(self.numbered(None, rows))
        found, tiles = Found(xp.empty(len(rows)), xp.empty(len(rows), np.int64)), self._among_themselves

        def search(start: int, stop: int) -> None:
            own = rows[start:stop]
            weights = xp.maximum(xp.maximum(tiles.reduced(own), core), core[own][:, None])
            xp.copyto(weights, np.inf, where=components == components[own][:, None])
            best = weights.argmin(axis=1)
            found.reduced[start:stop] = least = weights[xp.arange(len(own)), best]
            found.rows[start:stop] = xp.where(least < np.inf, best, -1)

        self._map(search, len(rows), self._tile_rows(tiles, self.size))
        return found

    @cached_property
    def _among_themselves(self) -> Tiles:
        return self._tiles(None, None)(self.backend.xp.arange(self.size))

    @cached_property
    def _off(self) -> int:
        """The value of a bit that is not set. Binary embeddings are of 0 and 1, or of -1 and 1."""
        return -1 if self.metric.name == "hamming" and float(self.points.values.min()) < 0 else 0

    def _tiles(self, left: Points | None, right: Points | None) -> Callable[[Array], Tiles]:
        """What makes the Tiles of given right rows. None stands for the indexed rows."""
        sides, backend, metric = (left or self.points, right or self.points), self.backend, self.metric
        are_bits = metric.counts and not any(isinstance(side, SparsePoints) for side in sides)
        for side in sides:
            if are_bits and side not in self._bits:
                self._bits[side] = as_bits(side, backend, metric, self._off)
            are_bits = are_bits and self._bits[side] is not None
        if take_route("tiled index", "bits" if are_bits else "sparse", ()) == "bits":
            return partial(BitTiles, backend, metric, sides[0].shape[1], *(self._bits[side] for side in sides))
        return partial(SparseTiles, metric, *map(self._as_sparse, sides))

    def _as_sparse(self, points: Points) -> SparsePoints:
        if isinstance(points, SparsePoints) and self.metric.name != "jaccard":
            return points
        if points not in self._sparse:
            self._sparse[points] = as_sparse(points, self.backend, self.metric)
        return self._sparse[points]

    def _query_rows(self, count: int) -> int:
        """Enough blocks to keep the threads even, since those of a mirrored search differ in length."""
        if not self.backend.on_host:
            return 8 * MAX_QUERIES
        return min(max(count // (8 * self.threads) // 16 * 16, MIN_QUERIES), MAX_QUERIES)

    def _tile_rows(self, tiles: Tiles, columns: int) -> int:
        return max(min(self.backend.block_values(tiles.max_pairs), self.room) // columns, 1)

    def _map(self, task: Callable[[int, int], Any], count: int, size: int) -> list[Any]:
        if self.backend.on_host:
            return map_blocks(task, count, size)
        return [task(start, min(start + size, count)) for start in range(0, count, size)]


class _Lists:
    """The nearest rows so far of each query, shared by the threads. The order of the offers changes nothing."""

    def __init__(self, k: int, own: np.ndarray) -> None:
        self.found = Found(np.full((len(own), k), np.inf), np.full((len(own), k), NO_ROW))
        self.own, self.lock = own, threading.Lock()

    def limits(self, start: int, stop: int, lowest_row: int) -> np.ndarray:
        """The greatest reduced distance at which a row from `lowest_row` on can enter each of these lists."""
        with self.lock:
            worst, rows = self.found.reduced[start:stop, 0], self.found.rows[start:stop, 0]
            return np.where(rows < lowest_row, np.nextafter(worst, -1), worst)

    def add(self, places: np.ndarray, reduced: np.ndarray, top: int, first: int, last: int, mirrored: bool) -> None:
        with self.lock:
            _offer_tile(places, reduced, top, first, last - first, mirrored, self.own, self.found)

    def in_order(self) -> Found:
        sort_found(self.found)
        return self.found


@kernel(allocates=False)
def _offer_tile(
    places: np.ndarray, reduced: np.ndarray, top: int, first: int, width: int, mirrored: bool, own: Any, found: Found
) -> None:
    """The tile's rows are the indexed ones from `top` on, and its columns the queries from `first` on."""
    for i in range(len(places)):
        row, query = top + places[i] // width, first + places[i] % width
        if row != own[query]:
            offer(found.reduced[query], found.rows[query], reduced[i], row)
        if mirrored:
            offer(found.reduced[row], found.rows[row], reduced[i], query)
