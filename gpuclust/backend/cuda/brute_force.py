"""Brute-force searches: a filter writes a candidate mask, and the candidates are refined in float64."""

from collections.abc import Iterator

import cupy
import numpy as np

from gpuclust.backend.cuda import tile, tuning
from gpuclust.backend.cuda.codes import TILE_COLUMNS, TILE_ROWS, Codes, encode
from gpuclust.backend.cuda.fp16_filter import FilterJob, FilterKernel
from gpuclust.backend.cuda.launch import Kernel, Struct, round_up
from gpuclust.backend.cuda.memory import scratch_bytes
from gpuclust.backend.cuda.reductions import NAMES, Reduction
from gpuclust.backend.cuda.rows import Rows
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import Progress, quiet
from gpuclust.backend.protocol import Array

PAIRS_PER_WORD = 16  # as in kernels/candidate_mask.cuh

LIMIT = Kernel("filter_mask.cu", "limit_scores")
FILTER = FilterKernel("filter_mask.cu", "filter_mask")
SEARCH = {
    (name, float32): Kernel("search_mask.cu", f"search_mask<{name}, {str(float32).lower()}>", threads=128)
    for name in (*NAMES, "NearestTwo")
    for float32 in (False, True)
}


class BruteForceSearch:
    """The queries with these `numbers` against indexed rows. With no `codes`, the mask comes from float64 tiles."""

    def __init__(self, queries: Rows, codes: Codes | None, numbers: Array, indexed: Rows, metric: Metric) -> None:
        self.queries, self.codes, self.numbers, self.indexed, self.metric = queries, codes, numbers, indexed, metric
        self.unwaited_work = 0.0

    def run(self, reduction: Reduction, progress: Progress = quiet) -> None:
        """Search all the indexed rows, a range at a time."""
        n, count = len(self.indexed.values), len(self.numbers)
        rows = cupy.arange(n) if reduction.columns is None else cupy.flatnonzero(reduction.columns)
        if reduction.shrinks_radius:
            # In a random order, each doubling of the rows seen brings about as many candidates as a query keeps.
            rows = rows[cupy.asarray(np.random.default_rng(0).permutation(len(rows)))]
        # If the queries ascend, those before a range's first row can skip the range.
        ascending = reduction.earlier and bool((self.numbers[1:] >= self.numbers[:-1]).all())
        name, arguments = type(reduction).__name__, reduction.arguments(None)
        for part in self._ranges(len(rows), reduction.shrinks_radius):
            columns = self.codes and encode(self.indexed, rows[part], self.codes.scaling, as_columns=True)
            first = int(cupy.searchsorted(self.numbers, rows[part][:1], "right").item()) if ascending else 0
            self.against(rows[part], columns, name, arguments, reduction.pruning_radii(count), first)
            progress((part.stop - part.start) / len(rows))
        if not len(rows):
            progress(1)

    def against(
        self,
        rows: Array | None,
        columns: Codes | None,
        reduction: str,
        arguments: Struct,
        radii: Array,
        first: int = 0,
        listed: Array | None = None,
    ) -> None:
        """Search the indexed `rows` (None for all), whose codes are `columns`, for the queries from `first` on.

        `radii` are the queries' pruning radii, as reduced distances. `listed` is a uint32 on the device: only so many
        of the queries search. The mask of all must then fit the scratch memory at once.
        """
        n_columns = len(self.indexed.values if rows is None else rows)
        words = round_up(-(-n_columns // PAIRS_PER_WORD), 4)
        batch = max(scratch_bytes() // (4 * words if columns else 9 * n_columns) // TILE_ROWS, 1) * TILE_ROWS
        search = SEARCH[reduction, columns is not None and tuning.float32_first()]
        descriptor = tile.metric_descriptor(self.metric)
        for start in range(first, len(self.numbers), batch):
            chosen, own_radii = self.numbers[start : start + batch], radii[start : start + batch]
            count, mask = len(chosen), cupy.empty((len(chosen), words), np.uint32)
            if self.codes and columns:
                job = FilterJob(self.codes, chosen, count, columns)
                limits = cupy.empty((round_up(count, TILE_ROWS), 2), np.float32)
                LIMIT.over_threads(count, job, own_radii, limits)
                job.run(FILTER, limits, mask, words, listed)
            else:
                reduced = tile.reduced_distances(self.metric, self.queries, chosen, self.indexed, rows)
                tile.MASK.over_threads(mask.size, reduced, count, n_columns, own_radii, mask, words)
            sides = self.queries, chosen, count, start, self.indexed, rows, n_columns
            warps = count if listed is None else min(count, tuning.ENOUGH_WARPS)  # Few of the rows are listed.
            search.over_warps(warps, *sides, mask, words, descriptor, arguments, own_radii, listed)
            self._wait_if_due(
                count * n_columns * self.indexed.n_features * (1 if columns else tuning.FLOAT64_TILE_COST)
            )

    def _ranges(self, count: int, growing: bool) -> Iterator[slice]:
        tiles = max(tuning.MAX_COLUMN_BYTES // (2 * self.indexed.n_features * TILE_COLUMNS), 1)
        longest = min(tuning.MAX_COLUMNS, tiles * TILE_COLUMNS)
        start, growth = 0, 1 if len(self.numbers) > tuning.FEW_QUERIES else 7
        while start < count:
            stop = min(count, start + (min(max(growth * start, tuning.FIRST_COLUMNS), longest) if growing else longest))
            yield slice(start, stop)
            start = stop

    def _wait_if_due(self, work: float) -> None:
        self.unwaited_work += work
        if self.unwaited_work > tuning.WORK_BETWEEN_WAITS:
            cupy.cuda.get_current_stream().synchronize()
            self.unwaited_work = 0
