"""The approximate search: it probes buckets, and descends where that is cheaper, until a sample shows the recall."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from gpuclust.backend.arrays import result_dtype, to_host
from gpuclust.backend.coarse_quantizer import TRAINING_ROWS_PER_CENTRE, CoarseQuantizer, near_together, train_centres
from gpuclust.backend.protocol import Array, Points
from gpuclust.backend.routes import take_route
from gpuclust.data.executor import Executor, ResidentExecutor
from gpuclust.host.sorted_keys import LANES, list_length
from gpuclust.neighbors import ivf_plan
from gpuclust.neighbors.ivf import ResidentSearch
from gpuclust.neighbors.ivf_block import Encoding
from gpuclust.neighbors.ivf_stream import Source, StreamedSearch
from gpuclust.neighbors.recall import RecallSample, exact_neighbors, needed_mean

# Takes query numbers, their (queries, k) squared distances, and their neighbours: all on the device, or on the host.
Store = Callable[[Array, Array, Array], None]
Search = ResidentSearch | StreamedSearch
Outcome = Literal["reached", "codes too coarse", "exact is cheaper"]
SAMPLE_PARTS = 4
TYPICAL_ROWS = 256  # that set the centre and scale of a streamed search's codes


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

    def attempt(exact_keys: bool) -> tuple[Outcome, float | None]:
        search, coverage = _open(request, steering, sample.nearest.reduced[::2], random, exact_keys)
        outcome = _probe_until_recall(search, coverage, request, steering, progress)
        if outcome != "reached":
            return outcome, None
        recall = held_out.recalls(search.squared_distances(held_out.queries)).mean()
        _write(search, request, store)
        return outcome, float(recall)

    outcome, recall = attempt(exact_keys=False)
    return attempt(exact_keys=True)[1] if outcome == "codes too coarse" else recall


def _open(
    request: Request, sample: RecallSample, squared: np.ndarray, random: np.random.Generator, exact_keys: bool
) -> tuple[Search, ivf_plan.Coverage]:
    """`squared` are the sample's distances to more than k rows."""
    indexed, queries = request.indexed.executor, request.queries.executor
    k, recall, budget = request.k, request.recall, request.budget
    backend, (n, d) = indexed.backend, indexed.shape
    buckets = ivf_plan.bucket_count(n, queries.shape[0], k, streamed=budget is not None)
    if budget is not None:
        points = _training_rows(indexed, TRAINING_ROWS_PER_CENTRE * buckets, budget, random)
        buckets = max(1, min(buckets, points.shape[0] // 4))
    else:
        assert isinstance(indexed, ResidentExecutor)
        points = indexed.points
    length = None if exact_keys else ivf_plan.candidate_count(squared, k, recall, backend.ann.rounding(points), d)
    keys = take_route("IVF keys", "estimates" if length else "exact", () if exact_keys else ("exact", "estimates"))
    exact_keys = keys == "exact"
    length = length or list_length(k + 1)
    centres = train_centres(backend.xp, points if exact_keys else points.quantized(), buckets, random)
    if budget is not None:
        centres = centres[backend.asarray(near_together(to_host(centres)))]
    symmetric = queries is indexed and backend.ann.SYMMETRIC and indexed.on_host
    coverage = ivf_plan.Coverage(CoarseQuantizer(backend, centres), sample, queries, indexed, symmetric)
    if budget is None:
        assert isinstance(queries, ResidentExecutor)
        asked = None if queries is indexed else queries.points
        return ResidentSearch(coverage.probing, points, asked, k, length, exact_keys), coverage
    typical = points.take(backend.xp.arange(0, points.shape[0], -(-points.shape[0] // TYPICAL_ROWS)))
    encoding = Encoding(to_host(typical), exact_keys)
    return StreamedSearch(coverage.probing, request.indexed, request.queries, encoding, k, length, budget), coverage


def _training_rows(indexed: Executor, size: int, budget: int, random: np.random.Generator) -> Points:
    """A sample that takes at most 0.6 of the budget, with its codes and the float64 copy of the part being read."""
    (n, d), backend, dtype = indexed.shape, indexed.backend, result_dtype(indexed.dtype)
    value_bytes = dtype.itemsize + 1 + (10 + indexed.dtype.itemsize) / SAMPLE_PARTS
    size = max(min(size, n, int(0.6 * budget / (d * value_bytes))), 1)
    rows, values = np.sort(random.choice(n, size, replace=False, shuffle=False)), backend.xp.empty((size, d), dtype)
    step = -(-size // SAMPLE_PARTS)
    for start in range(0, size, step):
        values[start : start + step] = indexed.take(rows[start : start + step])
    return backend.points(values)


def _probe_until_recall(
    search: Search,
    coverage: ivf_plan.Coverage,
    request: Request,
    sample: RecallSample,
    progress: Callable[[float], None],
) -> Outcome:
    """Scan more buckets, in rounds, until the sample shows the recall."""
    buckets = coverage.probing.quantizer.size
    width = min(search.length, ivf_plan.descent_width(request.k))
    descent_cost = ivf_plan.PAIRS_PER_DESCENT_CANDIDATE * width**2
    allowed = 0.9 * (1 - request.recall)
    observed_ratio = 1.0  # of the sample's misses to those that `coverage` predicts for the probes so far
    after_descent = ivf_plan.DESCENT_MISSES if search.descends else 1.0  # the fraction of misses that a descent leaves
    fraction = 0.75  # of the progress bar. Few searches need a second round, so each round takes most of the rest.

    def missed_and_allowed() -> tuple[float, float]:
        recalls = sample.recalls(search.squared_distances(sample.queries))
        return 1 - recalls.mean(), 1 - needed_mean(recalls, request.recall)

    while True:
        done = search.probed
        # The probes that the recall needs without a descent, and with one.
        alone = min(max(coverage.probes_for(allowed / observed_ratio), done + 1 + done // 8), buckets)
        helped = max(coverage.probes_for(allowed / observed_ratio / after_descent), done)
        descends = after_descent < 0.85 and (alone - helped) * coverage.probe_cost > descent_cost
        probes = helped if descends else alone
        costly = (probes - done) * coverage.probe_cost > coverage.exact_cost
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
        if missed <= allowed or probes == buckets:
            return "reached" if missed <= allowed or search.exact else "codes too coarse"
        observed_ratio = missed / coverage.misses[probes]
        fraction /= 8


def _write(search: Search, request: Request, store: Store) -> None:
    """Store the result. A query whose buckets had fewer than k rows gets an exact search."""
    short = []

    def note_and_store(queries: Array, squared: Array, rows: Array) -> None:
        short.extend(queries[squared[:, -1] == np.inf].tolist())
        store(queries, squared, rows)

    search.write(note_and_store)
    short.sort()
    for start in range(0, len(short), ivf_plan.SAMPLE_QUERIES):
        queries, nearest = request.exact(np.array(short[start : start + ivf_plan.SAMPLE_QUERIES]), request.k)
        store(queries, *nearest)
