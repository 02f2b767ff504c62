"""Matching rows exactly against a reference set, such as a test set."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import SQUARED
from gpuclust.backend.pairs_protocol import PairIndex, Progress, quiet
from gpuclust.backend.protocol import Detail
from gpuclust.backend.routes import take_route
from gpuclust.config import memory_budget
from gpuclust.curation.rule import HELD_FRACTION, MIN_HELD_ROWS, Matches
from gpuclust.data.checkpoint import LoopState, remembered, resumable
from gpuclust.data.dataset import Dataset, RowRange
from gpuclust.data.executor import Chunk, Executor
from gpuclust.errors import UNPLACED, RowError

# A piece of the reference set goes to each Dask worker in a message, which this keeps small.
MAX_PIECE_BYTES = 1 << 27
# Up to this many reference rows, the search for a nearest centre is quicker than one with a radius.
MAX_CENTRES = 512


def match_against(executor: Executor, reference: Dataset, limit: float, progress: Progress) -> Matches:
    """Each row's nearest row of `reference` within `limit`. Each piece of `reference` that fits costs one pass."""
    backend, (n, d) = executor.backend, executor.shape
    room = min(HELD_FRACTION * min(memory_budget(), backend.memory_budget()), MAX_PIECE_BYTES)
    step = remembered("reference rows", max(MIN_HELD_ROWS, int(room / (reference.row_bytes + 3 * d))))
    pieces = -(-len(reference) // step)
    route = take_route("against", "nearest" if len(reference) <= MAX_CENTRES else "radius", ["nearest", "radius"])
    state = LoopState(**Matches.none(n)._asdict())
    for number in resumable(state, pieces, backend):
        piece = RowRange(reference, number * step, min((number + 1) * step, len(reference)))
        values = np.concatenate([to_host(block) for block in piece.blocks(step)])
        try:
            points = backend.points(values, unit_rows=True)
        except RowError as error:
            located = piece.locate(error)
            source = "against" if located.source == UNPLACED else located.source
            raise RowError(located.row, located.cause, source) from None
        if route == "nearest":
            centres = to_host(points.take(backend.xp.arange(len(values))))
            rows, nearest, reduced = executor.map(partial(_nearest_within, centres, limit))
            progress(1 / pieces)
        else:
            index = backend.pairs.index(points, SQUARED)
            match = _Piece(values, limit, index, lambda done: progress(done / n / pieces))
            rows, nearest, reduced = executor.map(match)
        better = reduced < state.reduced[rows]
        state.rows[rows[better]], state.reduced[rows[better]] = piece.start + nearest[better], reduced[better]
    return Matches(state.rows, state.reduced)


def _nearest_within(centres: np.ndarray, limit: float, chunk: Chunk) -> tuple[np.ndarray, ...]:
    found = chunk.points.nearest(chunk.backend.asarray(centres), detail=Detail.DISTANCES)
    nearest, reduced = to_host(found.labels), to_host(found.squared)
    rows = np.flatnonzero(reduced <= limit)
    return chunk.start + rows, nearest[rows], reduced[rows]


@dataclass
class _Piece:
    """The step that matches a chunk against some rows of the reference set."""

    values: np.ndarray
    limit: float
    index: PairIndex | None
    progress: Progress  # in rows

    def __getstate__(self) -> dict[str, Any]:
        """A Dask worker makes its own index."""
        return vars(self) | {"index": None, "progress": quiet}

    def __call__(self, chunk: Chunk) -> tuple[np.ndarray, ...]:
        backend, n = chunk.backend, chunk.points.shape[0]
        self.index = self.index or backend.pairs.index(backend.points(self.values, unit_rows=True), SQUARED)
        # A search with a radius filters far more than a search for the nearest row, so it goes first.
        labels = backend.xp.zeros(len(self.values), np.int64)
        found = self.index.lowest_label(self.limit, labels, chunk.points, progress=lambda done: self.progress(done * n))
        rows = backend.xp.flatnonzero(found >= 0)
        if not len(rows):
            return np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
        reduced, nearest = map(to_host, self.index.neighbors(1, chunk.points, rows))
        return chunk.start + to_host(rows), nearest[:, 0], reduced[:, 0]
