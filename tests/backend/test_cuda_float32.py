"""Filtering in float32 before float64 (kernels/float32_bound.cuh): the same bits, from fewer float64 distances."""

import numpy as np
import pytest

from gpuclust.backend import get_backend
from gpuclust.backend.metric import Metric, parse_metric
from gpuclust.backend.protocol import Detail
from gpuclust.backend.routes import FORCED

pytestmark = pytest.mark.cuda
RANDOM = np.random.default_rng


def assert_both_routes_agree(force_route, job):
    results = []
    for route in ("float64", "float32 first"):
        force_route("cuda precision", route)
        results.append([part.get() for part in job() if part is not None])
    np.testing.assert_equal(*results)


def hard_rows(case, n, d):
    X = RANDOM(0).normal(size=(n, d))
    return {
        "plain": X,
        "ties": np.round(X),
        "ties that float32 breaks": np.round(X) * 0.1 + 1e-9 * RANDOM(1).normal(size=(n, d)),
        "far groups": X + 3e6 * (np.arange(n) % 2)[:, None],
        "overflow": X * 10.0 ** RANDOM(1).choice([0, 19, 30, 100], (n, 1)),
        "underflow": X * 1e-22,
    }[case]


CASES = ["plain", "ties", "ties that float32 breaks", "far groups", "overflow", "underflow"]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("d", "k"), [(2, 1), (2, 2), (2, 300), (7, 40), (40, 30)])
def test_the_nearest_centre(cuda, force_route, case, d, k):
    X = hard_rows(case, 60 + k, d)
    points, centres = cuda.points(X[:60]), cuda.asarray(X[60:])
    penalties = cuda.asarray(np.abs(X).min() * (np.arange(k) % 3))
    if d > 8:
        force_route("cuda nearest", "fp16 filter")

    def job():
        found = [points.nearest(centres, None, detail, each) for detail in Detail for each in (None, penalties)]
        return [part for assignment in found for part in assignment]

    assert_both_routes_agree(force_route, job)


@pytest.mark.parametrize(
    ("metric", "d", "case"),
    [
        *(("euclidean", d, case) for d in (2, 20) for case in CASES),
        *((name, 3, case) for name in ("manhattan", "chebyshev") for case in CASES[2:5]),
        ("haversine", 2, "ties that float32 breaks"),
        ("cosine", 20, "overflow"),
    ],
)
def test_the_searches(cuda, force_route, metric, d, case):
    n, metric, xp = 100 if d < 8 else 40, parse_metric(metric), cuda.xp
    force_route("dbscan", "search")
    index = cuda.pairs.index(cuda.points(hard_rows(case, n, d), metric.unit_rows), metric)

    def job():
        near = index.neighbors(4)
        radius = float(np.sort(metric.distance(near.reduced.get()[:, -1]))[n // 2])  # A pair is at this very radius.
        edges = index.nearest_other(xp.arange(n), xp.zeros(n), None, xp.full(n, np.inf))
        return [*near, *edges, index.radius_sums(radius)[0], *index.components(radius, 4)]

    assert_both_routes_agree(force_route, job)


@pytest.mark.parametrize("case", ["ties", "far groups"])
def test_a_tree_of_several_levels(cuda, force_route, case):
    index, rows = cuda.pairs.index(cuda.points(hard_rows(case, 2200, 2)), Metric()), cuda.xp.arange(0, 2200, 37)
    assert_both_routes_agree(force_route, lambda: [*index.neighbors(40, rows=rows), *index.radius_sums(1.0, rows=rows)])


@pytest.mark.parametrize("error", [-0.499, 0.499])
def test_a_radius_that_float32_would_cross(cuda, force_route, error):
    """Both rows round by half a unit in opposite directions, just above a power of two: the bound's worst case."""
    force_route("cuda precision", "float32 first")
    ulp = 2.0**-13
    X = np.array([[1024 + (1 + error) * ulp], [1025 - error * ulp], [0], [-1], [-2]])
    index, distance = cuda.pairs.index(cuda.points(X), Metric()), X[1, 0] - X[0, 0]
    assert index.tree.float32.fields[-1].item() == 0
    assert index.radius_sums(distance * (1 + 1e-12))[0].tolist()[:2] == [2, 2]
    assert index.radius_sums(distance * (1 - 1e-12))[0].tolist()[:2] == [1, 1]


def near_bisectors(n, d):
    """Two centres, and rows that are too near the plane between them for fp16."""
    X = RANDOM(0).normal(size=(n, d))
    X[:2], X[2:, 0] = np.outer([1, -1], np.eye(d)[0]), 1e-3 * X[2:, 0]
    return X


PLANE, WIDE = RANDOM(0).normal(size=(1100, 2)), near_bisectors(200, 64)


@pytest.mark.parametrize(
    ("X", "job", "fraction"),
    [
        (PLANE, lambda points, index: points.nearest(points.take()[:100] + 0.01), 0.001),
        (PLANE, lambda points, index: index.neighbors(5), 0.3),
        (PLANE, lambda points, index: index.components(0.1, 5), 0.001),
        (WIDE, lambda points, index: points.nearest(points.take()[:2]), 0.3),
        (1e-4 * WIDE[:64] + np.eye(64), lambda points, index: index.radius_sums(2**0.5), 0.3),
    ],
    ids=["nearest centre", "tree, neighbours", "tree, components", "refining top-2", "refining a mask"],
)
def test_a_card_with_slow_float64_does_less_of_it_and_waits_no_more(emulator, monkeypatch, X, job, fraction):
    from tests.emulator.plug import forget_card

    monkeypatch.setitem(FORCED, "dbscan", "search")
    emulator.counts_float64, counts = True, []
    for emulator.float64_slowness in (2, 64):
        forget_card()
        points = get_backend("cuda").points(X)
        assert points.rounding < 1e-3  # This makes any fp16 copy now, so that it is not counted.
        emulator.counts.clear()
        job(points, get_backend("cuda").pairs.index(points, Metric()))
        counts.append(emulator.counts.copy())
    before, after = counts
    assert after["float64 multiply-adds"] <= fraction * before["float64 multiply-adds"]
    assert after["launches"] <= before["launches"] + 1 and after["synchronisations"] <= before["synchronisations"]
