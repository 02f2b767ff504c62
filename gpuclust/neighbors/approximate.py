"""The approximate search: it probes buckets, and descends where that is cheaper, until a sample shows the recall."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from gpuclust.backend.coarse_quantizer import TRAINING_ROWS_PER_CENTRE, CoarseQuantizer, train_centres
from gpuclust.backend.protocol import Array
from gpuclust.backend.routes import take_route
from gpuclust.data.executor import ResidentExecutor
from gpuclust.host.sorted_keys import LANES, list_length
from gpuclust.neighbors import ivf_plan
from gpuclust.neighbors.ivf import ResidentSearch
from gpuclust.neighbors.ivf_stream import Source, StreamedSearch
from gpuclust.neighbors.recall import RecallSample, exact_neighbors, needed_mean

# Takes query numbers, their (queries, k) squared distances, and their neighbours: all on the device, or on the host.
Store = Callable[[Array, Array, Array], None]
Search = ResidentSearch | StreamedSearch
Outcome = Literal["reached", "codes too coarse", "exact is cheaper"]


class Request(NamedTuple):
    indexed: Source
    queries: Source  # `indexed` itself for a set against itself
    k: int
    recall: float
    budget: int | None  # the bytes within which to stream, or None if both executors are resident and all fits

    def exact(self, rows: np.ndarray, k: int) -> RecallSample:
        own_rows = rows if self.queries is self.indexed else None
        return RecallSample(rows, exact_neighbors(self.indexed.executor, self.queries.executor.take(rows), k, own_rows))


def approximate_search(
    request: Request, random: np.random.Generator, store: Store, progress: Callable[[float], None]
) -> float | None:
    """Store each query's neighbours and return their recall. None, with nothing stored, if exact is as cheap."""
    n, k, count = len(request.indexed.dataset), request.k, len(request.queries.dataset)
    rows = random.choice(count, min(count, ivf_plan.SAMPLE_QUERIES), replace=False)
    sample = request.exact(rows, min(k + LANES, n - 1))
    progress(0.1)
    steering, held_out = sample.half(0, k), sample.half(1, k)
    search = _open(request, sample.nearest.reduced[::2], random, exact_keys=False)
    outcome = _probe_until_recall(search, request, steering, progress)
    if outcome == "codes too coarse":
        search = _open(request, sample.nearest.reduced[::2], random, exact_keys=True)
        outcome = _probe_until_recall(search, request, steering, progress)
    if outcome == "exact is cheaper":
        return None
    recall = held_out.recalls(search.squared_distances(held_out.queries, k)).mean()
    _write(search, request, store)
    return float(recall)


def _open(request: Request, squared: np.ndarray, random: np.random.Generator, exact_keys: bool) -> Search:
    indexed, queries = request.indexed.executor, request.queries.executor
    k, recall, budget = request.k, request.recall, request.budget
    backend, (n, d) = indexed.backend, indexed.shape
    buckets = ivf_plan.bucket_count(n, queries.shape[0], k)
    if budget is not None:
        # A third of the budget holds the sample, as it is read and as float64.
        size = min(TRAINING_ROWS_PER_CENTRE * buckets, budget // (3 * d * (10 + indexed.dtype.itemsize)))
        buckets, points = max(1, min(buckets, size // 4)), indexed.sample(max(size, 1), random).points
    else:
        assert isinstance(indexed, ResidentExecutor)
        points = indexed.points
    length = None if exact_keys else ivf_plan.candidate_count(squared, k, recall, backend.ann.rounding(points), d)
    keys = take_route("IVF keys", "estimates" if length else "exact", () if exact_keys else ("exact", "estimates"))
    exact_keys = keys == "exact"
    length = length or list_length(k + 1)
    centres = train_centres(backend.xp, points if exact_keys else points.quantized(), buckets, random)
    quantizer = CoarseQuantizer(backend, centres)
    if budget is not None:
        return StreamedSearch(quantizer, request.indexed, request.queries, length, exact_keys, budget)
    assert isinstance(queries, ResidentExecutor)
    return ResidentSearch(quantizer, points, None if queries is indexed else queries.points, length, exact_keys)


def _probe_until_recall(
    search: Search, request: Request, sample: RecallSample, progress: Callable[[float], None]
) -> Outcome:
    """Scan more buckets, in rounds, until the sample shows the recall."""
    sides = request.queries.executor, request.indexed.executor
    coverage = ivf_plan.Coverage(search.quantizer, sample, *sides, search.symmetric)
    width = min(search.length, ivf_plan.descent_width(request.k))
    descent_cost = ivf_plan.PAIRS_PER_DESCENT_CANDIDATE * width**2
    allowed = 0.9 * (1 - request.recall)
    observed_ratio = 1.0  # of the sample's misses to those that `coverage` predicts for the probes so far
    after_descent = ivf_plan.DESCENT_MISSES if search.descends else 1.0  # the fraction of misses that a descent leaves
    fraction = 0.75  # of the progress bar. Few searches need a second round, so each round takes most of the rest.

    def missed_and_allowed() -> tuple[float, float]:
        recalls = sample.recalls(search.squared_distances(sample.queries, request.k))
        return 1 - recalls.mean(), 1 - needed_mean(recalls, request.recall)

    while True:
        done = search.probed
        # The probes that the recall needs without a descent, and with one.
        alone = min(max(coverage.probes_for(allowed / observed_ratio), done + 1 + done // 8), search.quantizer.size)
        helped = max(coverage.probes_for(allowed / observed_ratio / after_descent), done)
        descends = after_descent < 0.85 and (alone - helped) * coverage.probe_cost > descent_cost
        probes = helped if descends else alone
        costly = (probes - done) * coverage.probe_cost > ivf_plan.EXACT_PAIR_COST * len(request.indexed.dataset)
        if costly and request.budget is None and take_route("IVF plan", "exact", ["probes"]) == "exact":
            return "exact is cheaper"
        search.scan(probes, lambda amount, fraction=fraction: progress(amount * fraction))  # type: ignore[misc]
        missed, allowed = missed_and_allowed()
        if missed <= allowed:
            return "reached"
        # Far more misses than the buckets explain must come from ranking by the codes.
        if not search.exact and missed > 1.5 * coverage.misses[probes] + (1 - request.recall) / 2:
            return "codes too coarse"
        if descends:
            search.descend(width)
            before = missed
            missed, allowed = missed_and_allowed()
            after_descent = (missed / before) ** 0.5
        if missed <= allowed or probes == search.quantizer.size:
            return "reached" if missed <= allowed or search.exact else "codes too coarse"
        observed_ratio = missed / coverage.misses[probes]
        fraction /= 8


def _write(search: Search, request: Request, store: Store) -> None:
    """Store the result. A query whose buckets had fewer than k rows gets an exact search."""
    short = []

    def note_and_store(queries: Array, squared: Array, rows: Array) -> None:
        short.extend(queries[squared[:, -1] == np.inf].tolist())
        store(queries, squared, rows)

    search.write(request.k, note_and_store)
    short.sort()
    for start in range(0, len(short), ivf_plan.SAMPLE_QUERIES):
        queries, nearest = request.exact(np.array(short[start : start + ivf_plan.SAMPLE_QUERIES]), request.k)
        store(queries, *nearest)
