"""Each of the CPU's ways to the nearest centre, at sizes that reach it."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs

from gpuclust.backend import get_backend
from gpuclust.backend.cpu import nearest_ivf, nearest_routes, tuning
from gpuclust.backend.cpu.filters import has_int8_filter
from gpuclust.backend.protocol import Detail
from tests.backend.test_points import check_nearest, hard_cases

CPU = get_backend("cpu")
needs_int8 = pytest.mark.skipif(not has_int8_filter(), reason="This CPU has no int8 filter.")
FILTERS = [pytest.param("int8", marks=needs_int8), "float32"]


def shaped(shape, n, d, random):
    X = random.standard_normal((n, d))
    if shape == "ties":
        return np.rint(2 * X)
    if shape == "far apart":
        return X + 1e6 * random.integers(2, size=(n, 1))
    if shape == "overflowing":
        X[::97] *= 1e25
    return X * random.lognormal(0, 2, (n, 1)) if shape == "uneven" else X


@pytest.mark.parametrize("route", ["direct", "lanes", "tree", "filter"])
@pytest.mark.parametrize("shape", ["plain", "ties", "far apart", "uneven", "overflowing"])
@pytest.mark.parametrize(("d", "k"), [(1, 13), (2, 4200), (3, 33), (17, 130), (32, 31)])
def test_exact_routes(force_route, route, shape, d, k):
    force_route("nearest", route)
    random = np.random.default_rng(k)
    X, centres = shaped(shape, 333, d, random), shaped("plain" if shape == "overflowing" else shape, k, d, random)
    if shape == "overflowing":
        # Every centre is equally far from such a row, to within rounding, so only the other rows have one answer.
        found = CPU.points(X).nearest(centres, detail=Detail.RUNNER_UP)
        np.testing.assert_allclose(found.squared, cdist(X, centres, "sqeuclidean").min(axis=1), rtol=1e-9)
        X, centres[5] = X[1:97], 1e25
    check_nearest(CPU, X, centres)
    check_nearest(CPU, X, centres, rows=random.permutation(len(X))[:50], penalties=1.0 * random.integers(3, size=k))


@pytest.mark.parametrize("kind", FILTERS)
@pytest.mark.parametrize("d", [8, 200])
@pytest.mark.parametrize("case", hard_cases(2))
def test_filters_where_rounding_would_decide(force_route, kind, case, d):
    force_route("nearest", "filter")
    force_route("filter", kind)
    check_nearest(CPU, *hard_cases(d)[case])


@needs_int8
@pytest.mark.parametrize(("gap", "kind"), [(0, "int8"), (300, "float32")])
def test_a_probe_gives_up_int8_for_rows_that_are_too_fine(routes_taken, gap, kind):
    random = np.random.default_rng(0)
    X = random.standard_normal((1200, 40)) + gap * random.integers(2, size=(1200, 1))
    check_nearest(CPU, X, X[:100] + 0.01)
    assert set(routes_taken("filter")) == {kind}


@pytest.mark.parametrize(
    ("n", "k", "d", "route"),
    [
        (10**6, 8, 16, "direct"),
        (50, 100, 16, "direct"),
        (10**6, 100, 16, "lanes"),
        (10**6, 9000, 2, "tree"),
        (9, 2, 33, "filter"),
    ],
)
def test_the_route_suits_the_shape(n, k, d, route):
    assert tuning.nearest_route(n, k, d) == route


def test_lanes_leave_few_rows_unsettled(monkeypatch, force_route):
    force_route("nearest", "lanes")
    unsettled, direct = [], nearest_routes._direct
    monkeypatch.setattr(nearest_routes, "_direct", lambda *job: unsettled.append(len(job[1])) or direct(*job))
    X = np.random.default_rng(0).standard_normal((5000, 16)) + 1000
    CPU.points(X).nearest(X[:300] + 0.1, detail=Detail.RUNNER_UP)
    assert sum(unsettled) < 50


@needs_int8
@pytest.mark.parametrize("slack", [0.0003, 0.003])
def test_ivf_keeps_to_its_slack(slack):
    X = make_blobs(8000, 40, centers=60, cluster_std=3, random_state=0)[0]
    points, centres, rows = CPU.points(X).quantized(), (X[:1600] + X[:1600].mean(axis=0)) / 2, np.arange(1600, 8000)
    penalties = np.random.default_rng(0).random(1600) * 20
    found = nearest_ivf.search(points, points.coarse_quantizer(1600), centres, rows, penalties, slack)
    squared, each = cdist(X[rows], centres, "sqeuclidean") + penalties, np.arange(len(rows))
    assert squared[each, found.labels].sum() < (1 + 2 * slack) * squared.min(axis=1).sum()
    assert (found.labels != found.second).all() and (found.squared <= found.runner_up).all()
    np.testing.assert_allclose(found.squared, squared[each, found.labels], rtol=0.03)
    np.testing.assert_allclose(found.runner_up, squared[each, found.second], rtol=0.03)


@needs_int8
def test_ivf_declines_noise():
    X = np.random.default_rng(0).standard_normal((5000, 200))
    points = CPU.points(X).quantized()
    assert (
        nearest_ivf.search(points, points.coarse_quantizer(1600), X[:1600], np.arange(1600, 5000), None, 0.0003) is None
    )
