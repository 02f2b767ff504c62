"""Checks of distances and of exact searches."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import parse_metric
from gpuclust.backend.protocol import Array, Backend
from gpuclust.backend.selfcheck import Check, blobs, on_route


def search_checks(n: int) -> Iterator[Check]:
    """precision.py runs these."""
    for metric, d, route in (
        ("euclidean", 3, "tree"),
        ("haversine", 2, "tree"),
        ("cosine", 70, "tensor cores"),
        ("manhattan", 20, "tiles"),
    ):
        searches = partial(on_route, "dbscan", "search", partial(_pairs, blobs(n, d) / 8, metric))
        yield Check(f"{metric} distances and searches, {route}", searches)


def checks(n: int) -> Iterator[Check]:
    for metric in ("chebyshev", "minkowski"):
        yield Check(f"{metric} distances", partial(_distances, blobs(n, 20), metric))
    for metric, d in (("euclidean", 2), ("euclidean", 3), ("haversine", 2)):
        yield Check(f"DBSCAN on a grid, {metric}, {d} columns", partial(_grid, blobs(n, d) / 8, metric))
    yield Check("distances by products, float32", partial(_products, _copies(n, 40), np.float32), 1e-4)
    yield Check("distances by products, float64", partial(_products, _copies(n, 40), np.float64))


def _copies(n: int, d: int) -> np.ndarray:
    """The expanded form of a distance fails for all pairs of the first rows, and for a few of the others."""
    values = blobs(n, d)
    values[: n // 3] = values[0] + 1e-3 * values[: n // 3]
    return values


def _distances(values: np.ndarray, name: str, backend: Backend) -> list[Array]:
    return [backend.pairs.index(backend.points(values), parse_metric(name, 3)).distances(backend.xp.arange(20))]


def _products(values: np.ndarray, dtype: Any, backend: Backend) -> list[Array]:
    return [backend.pairs.index(backend.points(values), parse_metric("euclidean")).distances(dtype=dtype)]


def _grid(values: np.ndarray, name: str, backend: Backend) -> list[Array]:
    """Radii at which few, some and most of the cells are dense."""
    index = backend.pairs.index(backend.points(values), parse_metric(name))
    weights = backend.asarray(np.arange(len(values)) % 4 / 2)
    cases = (0.02, None), (0.08, weights), (0.3, None)
    return [column for radius, given in cases for column in index.components(radius, 5, given)]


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
