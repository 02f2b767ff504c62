"""Each primitive of a backend against the CPU's, on small inputs: what `gpuclust doctor` runs on a GPU."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.gaussian_protocol import Mixture, Moments
from gpuclust.backend.metric import parse_metric
from gpuclust.backend.protocol import Array, Backend, Detail
from gpuclust.backend.subcluster_protocol import Clusters, Planes, Subclusters

Check = Callable[[Backend], Sequence[Array]]

ROWS = 3000  # enough for several blocks, tiles of columns, and levels of the tree


def check_kernels(backend: Backend, rows: int | None = None) -> Iterator[tuple[str, str | None]]:
    """Each check's name, with None if `backend` agrees with the CPU and otherwise what went wrong."""
    return ((name, _failure(backend, *check)) for name, *check in _checks(rows or ROWS))


def _failure(backend: Backend, check: Check, tolerance: float = 1e-8) -> str | None:
    def results(of: Backend) -> list[np.ndarray]:
        with of.active():
            return [to_host(result) for result in check(of)]

    expected = results(get_backend("cpu"))
    try:
        found, again = results(backend), results(backend)
    except Exception as error:  # A kernel may fail to compile, to launch or to finish; the other checks go on.
        return f"{type(error).__name__}: {error}"
    for ours, repeated, theirs in zip(found, again, expected, strict=True):
        agrees = (
            np.isclose(ours, theirs, rtol=tolerance, atol=tolerance) if theirs.dtype.kind == "f" else ours == theirs
        )
        if not agrees.all():
            return f"{np.count_nonzero(~agrees)} of {agrees.size} values differ from the CPU's"
        if not np.array_equal(ours, repeated):
            return "two equal calls gave different results"
    return None


def _checks(n: int) -> Iterator[tuple[Any, ...]]:
    """Each name with its check, and with a tolerance if the check is not in float64."""
    for d in (2, 3, 7):
        yield f"nearest centre, {d} columns", partial(_nearest, _blobs(n, d))
    yield "nearest centre, few pairs", partial(_nearest, _blobs(n, 20))
    many = max(n, n * n // 250)  # Fewer rows would not be screened.
    yield "nearest centre, tensor cores", partial(_nearest, _blobs(many, 100), centres=n // 5)
    yield "nearest centre, tensor cores' rounding", partial(_nearest, _near_ties(many // 3, 1000), centres=n // 20)
    yield "nearest centre, screen alone", partial(_estimate, _blobs(n, 100)), 0.05
    yield "segment sums", partial(_sums, _blobs(n, 37))
    yield "steps of k-means", partial(_halves, _blobs(n, 37))
    for metric, d, route in (
        ("euclidean", 3, "tree"),
        ("haversine", 2, "tree"),
        ("cosine", 70, "tensor cores"),
        ("manhattan", 20, "tiles"),
    ):
        yield f"{metric} distances and searches, {route}", partial(_pairs, _blobs(n, d) / 8, metric)
    for metric in ("chebyshev", "minkowski"):
        yield f"{metric} distances", partial(_distances, _blobs(n, 20), metric)
    yield "distances by products, float32", partial(_products, _copies(n, 40), np.float32), 1e-4
    yield "distances by products, float64", partial(_products, _copies(n, 40), np.float64)
    for covariance_type in ("diag", "full"):
        step = partial(_gaussian, _blobs(n, 20), covariance_type)
        yield f"Gaussian E-step, {covariance_type}, float64", partial(step, False)
        yield f"Gaussian E-step, {covariance_type}, float32", partial(step, True), 1e-2


def _blobs(n: int, d: int) -> np.ndarray:
    random = np.random.default_rng(d)
    return (2 * random.normal(size=(8, d))[random.integers(8, size=n)] + random.normal(size=(n, d))).astype(np.float32)


def _copies(n: int, d: int) -> np.ndarray:
    """The expanded form of a distance fails for all pairs of the first rows, and for a few of the others."""
    values = _blobs(n, d)
    values[: n // 3] = values[0] + 1e-3 * values[: n // 3]
    return values


def _near_ties(n: int, d: int) -> np.ndarray:
    """Two tight groups. All products in a dot product have one sign, so truncation's errors add up, and every
    centre of a group is closer to a tie than the screen can tell. If its bound were too tight, labels would differ.
    """
    random = np.random.default_rng(0)
    return np.resize([1.0, -1.0], n)[:, None] * random.uniform(1, 2, d) + 1e-3 * random.normal(size=(n, d))


def _nearest(values: np.ndarray, backend: Backend, centres: int = 300) -> list[Array]:
    points, chosen = backend.points(values), backend.asarray(values[::5][: max(centres, 4)], np.float64)
    labels = points.nearest(chosen).labels
    return [labels, points.squared_to(chosen, labels), *points.nearest(chosen, detail=Detail.RUNNER_UP)]


def _estimate(values: np.ndarray, backend: Backend) -> list[Array]:
    centres = backend.asarray(values[:40] * 1.5, np.float64)
    return [backend.points(values).quantized().nearest(centres, detail=Detail.DISTANCES).squared]


def _sums(values: np.ndarray, backend: Backend) -> list[Array]:
    (n, d), random, put = values.shape, np.random.default_rng(0), backend.asarray
    labels, weights = put(random.integers(5, size=n), np.int32), put(random.random(n))
    sums, mass = backend.xp.zeros((5, d)), backend.xp.zeros(5)
    backend.points(values).add_sums(sums, mass, labels, put(random.permutation(n)), weights)
    return [sums, mass, backend.sum_by_label(labels, weights, 5)]


def _halves(values: np.ndarray, backend: Backend) -> list[Array]:
    k, steps, points, put = 5, backend.subclusters, backend.points(values), backend.asarray
    subclusters, centres = Subclusters.zeros(backend.xp, k, values.shape[1]), put(values[:k], np.float64)
    planes = Planes(put(values[k : 2 * k] - values[2 * k : 3 * k], np.float64), backend.xp.zeros(k))
    clusters, found = Clusters(subclusters, centres, planes, False), points.nearest(centres, detail=Detail.RUNNER_UP)
    steps.add_rows(points, None, found, None, 2.0, planes, None, subclusters)
    steps.update(clusters)
    survey = steps.turn(clusters)
    richest = np.argsort(-to_host(survey[2]))
    steps.move(clusters, put(richest[[4, 0, 2], None]), survey[3], put(values[-1], np.float64))
    return [subclusters.rows, centres, *planes, survey, steps.penalties(clusters, 1.0)]


def _distances(values: np.ndarray, name: str, backend: Backend) -> list[Array]:
    return [backend.pairs.index(backend.points(values), parse_metric(name, 3)).distances(backend.xp.arange(20))]


def _products(values: np.ndarray, dtype: Any, backend: Backend) -> list[Array]:
    return [backend.pairs.index(backend.points(values), parse_metric("euclidean")).distances(dtype=dtype)]


def _pairs(values: np.ndarray, name: str, backend: Backend) -> list[Array]:
    n, metric, xp = len(values), parse_metric(name), backend.xp
    index = backend.pairs.index(backend.points(values.astype(np.float64), metric.unit_rows), metric)
    near = index.neighbors(5)
    # No pair is at this radius to within rounding, which the two devices do differently.
    radius = float(np.float32(np.median(metric.distance(to_host(near.reduced[:, -1]))))) * 1.0001
    parts, core = xp.arange(n) % 3, xp.zeros(n)
    edges = index.nearest_other(parts, core, None, xp.full(n, np.inf))
    # Only each component's lightest edge is promised.
    lightest = xp.where(edges.rows >= 0, edges.reduced, np.inf)
    sums: Any = (
        index.radius_sums(radius, bandwidth=radius, moments=True) if metric.squares else index.radius_sums(radius)[:1]
    )
    return [
        index.distances(xp.arange(min(n, 70))),
        *near,
        *sums,
        *index.components(radius, 5),
        *(lightest[part::3].min() for part in range(3)),
    ]


def _gaussian(values: np.ndarray, covariance_type: str, narrow: bool, backend: Backend) -> list[Array]:
    k, d, random = 6, values.shape[1], np.random.default_rng(0)
    full = covariance_type == "full"
    factors = np.triu(random.normal(size=(k, d, d))) / 20 + np.eye(d) / 3 if full else random.uniform(0.2, 0.4, (k, d))
    parameters = (backend.asarray(part, np.float64) for part in (values[:k], factors, -random.random(k)))
    points, mixture = backend.points(values), Mixture(covariance_type, *parameters)
    total = Moments.zeros(backend.xp, k, d, full)
    backend.gaussian.expect(points, mixture, total, None, narrow)
    moments = total._replace(products=backend.xp.tril(total.products))
    posterior = backend.gaussian.posterior(points, mixture, None, narrow, np.float64)
    return [*moments, *posterior[1 if narrow else 0 :]]  # Rounding to float32 may change a label.
