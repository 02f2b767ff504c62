"""The kNN graph and the core distances that the graph methods start from: searched exactly, or from a given graph."""

import warnings
from dataclasses import replace
from time import monotonic
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import PairIndex, Progress, quiet
from gpuclust.backend.protocol import Backend
from gpuclust.config import memory_budget, require_memory
from gpuclust.neighbors.index import has_coordinates
from gpuclust.neighbors.knn_graph import KnnGraph

# Shorter lists leave a spanning tree so many rows to search that they save nothing.
MIN_LISTED = 6
# Bytes for each entry of a list, and for each row in the arrays of a round of Boruvka's and in the tree.
ENTRY_BYTES, ROW_BYTES = 16, 200
# An exact search is timed for the first of these, and warns if it has more than the second to go.
TIMED_SECONDS, LONG_SECONDS = 2, 60


class CoreGraph(NamedTuple):
    """Both hold float64 reduced distances, on the host: rounding them to distances would make new ties."""

    graph: KnnGraph  # int64 indices; a row with too few neighbours has its list padded at an infinite distance
    core: np.ndarray  # (n,)
    given: bool  # whether the graph came from the caller, and so may be approximate


@runtime_checkable
class CountingIndex(Protocol):
    """An index on the host that can find the distance to the k-th nearest row without listing the k."""

    def counts_to(self, k: int) -> bool:
        """Whether that is the quicker way."""

    def kth_nearest(self, k: int, progress: Progress = quiet) -> np.ndarray:
        """The last column of `neighbors(k).reduced`."""


def core_graph(
    index: PairIndex,
    backend: Backend,
    min_samples: int,
    given: KnnGraph | None = None,
    min_k: int = MIN_LISTED,
    whole: bool = False,
    progress: Progress = quiet,
) -> CoreGraph:
    """The `given` graph, or else exact lists of the min_samples - 1 nearest rows, or of `min_k` if that is more.

    Unless the caller needs them `whole`, exact lists are cut short where they would strain the memory budget, or
    where the index finds the core distances sooner by counting.
    """
    n = index.size
    k = min(max(min_samples - 1, min_k), n - 1) if given is None else given.k
    room = min(memory_budget(), backend.memory_budget()) // 2
    may_cut = not whole and given is None and k > MIN_LISTED
    counted = may_cut and min_samples > 1 and isinstance(index, CountingIndex) and index.counts_to(min_samples - 1)
    kept = MIN_LISTED if counted or (may_cut and n * k * ENTRY_BYTES > room) else k
    require_memory(
        n * (kept * ENTRY_BYTES + ROW_BYTES),
        f"A spanning tree of {n:,} rows with {kept} neighbours each",
        "raise the budget, or fit on a sample (--sample, or X[rows]) and predict the rest",
    )

    def core_of(reduced: np.ndarray) -> np.ndarray:
        return reduced[:, min_samples - 2].copy() if min_samples > 1 else np.zeros(len(reduced))

    if given is not None:
        reduced = reduced_distances(index.metric, given.distances.astype(np.float64, order="C"))
        progress(1)
        graph = replace(given, indices=given.indices.astype(np.int64, order="C"), distances=reduced, metric="reduced")
        return CoreGraph(graph, core_of(reduced), True)
    if counted:
        assert isinstance(index, CountingIndex)
        reduced, indices = _search(index, kept, None, quiet)
        return CoreGraph(KnnGraph(indices, reduced, n, "reduced"), index.kth_nearest(min_samples - 1, progress), False)
    progress = _with_forecast(index, progress)

    def search(rows: np.ndarray | None) -> tuple[np.ndarray, ...]:
        fraction = 1 if rows is None else len(rows) / n
        chosen = None if rows is None else backend.asarray(rows)
        reduced, found = _search(index, k, chosen, lambda done: progress(done * fraction))
        return np.ascontiguousarray(found[:, :kept]), np.ascontiguousarray(reduced[:, :kept]), core_of(reduced)

    if kept == k:
        indices, reduced, core = search(None)
    else:
        blocks = np.array_split(np.arange(n), min(n, -(-2 * n * k * ENTRY_BYTES // room)))
        indices, reduced, core = map(np.concatenate, zip(*map(search, blocks), strict=True))
    return CoreGraph(KnnGraph(indices, reduced, n, "reduced"), core, False)


def exact_graph(index: PairIndex, k: int, progress: Progress) -> KnnGraph:
    """Float64 distances, on the host. A row with fewer than k neighbours has its list padded at infinity."""
    reduced, indices = _search(index, k, None, _with_forecast(index, progress))
    return KnnGraph(indices, index.metric.distance(reduced), index.size, index.metric.name)


def reduced_distances(metric: Metric, distances: np.ndarray) -> np.ndarray:
    """The inverse of `metric.distance`."""
    if metric.name == "haversine":
        return np.where(distances > np.pi, distances + 4, np.square(2 * np.sin(distances / 2)))
    if metric.name in ("euclidean", "minkowski"):
        return distances**metric.p
    return 2 * distances if metric.name in ("cosine", "correlation") else distances


def _search(index: PairIndex, k: int, rows: np.ndarray | None, progress: Progress) -> tuple[np.ndarray, ...]:
    if not k:
        return np.empty((index.size, 0)), np.empty((index.size, 0), np.int64)
    return tuple(map(to_host, index.neighbors(k, rows=rows, progress=progress)))


def _with_forecast(index: PairIndex, progress: Progress) -> Progress:
    """`progress`, which also warns once if a search that could be approximate has long to go.

    The clock starts at the first report, so that compiling and building the index are not extrapolated.
    """
    if not (index.metric.squares and has_coordinates(index)):
        return progress
    started, done, judged = None, 0.0, False

    def report(fraction: float) -> None:
        nonlocal started, done, judged
        progress(fraction)
        if started is None:
            started = monotonic()
            return
        done += fraction
        elapsed = monotonic() - started
        if done and elapsed >= TIMED_SECONDS and not judged:
            judged = True
            if (left := elapsed * (1 - done) / done) > LONG_SECONDS:
                warnings.warn(
                    f"The exact neighbour search of {index.size:,} rows will take about {left / 60:,.0f} min. "
                    "recall=0.95 (--recall 0.95) allows a much quicker approximate search.",
                    stacklevel=1,
                )

    return report
