"""Each of the CPU's ways to the nearest centre, at sizes that reach it."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs

from gpuclust.backend import get_backend
from gpuclust.backend.cpu import nearest_ivf, nearest_routes
from gpuclust.backend.cpu.filters import has_int8_filter
from gpuclust.backend.protocol import Detail
from tests.backend.test_points import check_nearest

CPU = get_backend("cpu")


def shaped(shape, n, d, random):
    X = random.standard_normal((n, d))
    if shape == "ties":
        return np.rint(2 * X)
    if shape == "far apart":
        return X + 1e6 * random.integers(2, size=(n, 1))
    if shape == "wild":
        X[::97] *= 1e25
    return X * random.lognormal(0, 2, (n, 1)) if shape == "uneven" else X


@pytest.fixture
def route(request, monkeypatch):
    """Forces the route that the test names, and checks that it was taken."""
    taken, search = [], getattr(nearest_routes, request.param)
    monkeypatch.setattr(nearest_routes, request.param, lambda job: taken.append(search(job)))
    for name, value in {"DIRECT_PAIRS": 0, "DIRECT_VALUES": 0, "TREE_ROWS": 0, "TREE_WIDTH": 99}.items():
        monkeypatch.setattr(nearest_routes, name, value)
    monkeypatch.setattr(nearest_routes, "TREE_CENTRES", 0 if request.param == "_by_tree" else 10**9)
    yield
    assert taken


@pytest.mark.parametrize("route", ["_in_lanes", "_by_tree"], indirect=True)
@pytest.mark.parametrize("shape", ["plain", "ties", "far apart", "uneven", "wild"])
@pytest.mark.parametrize(("d", "k"), [(1, 13), (2, 4200), (3, 33), (17, 130), (32, 31)])
def test_exact_routes(route, shape, d, k):
    random = np.random.default_rng(k)
    X, centres = shaped(shape, 333, d, random), shaped("plain" if shape == "wild" else shape, k, d, random)
    if shape == "wild":
        # Every centre is equally far from such a row, to within rounding, so only the other rows have one answer.
        found = CPU.points(X).nearest(centres, detail=Detail.RUNNER_UP)
        np.testing.assert_allclose(found.squared, cdist(X, centres, "sqeuclidean").min(axis=1), rtol=1e-9)
        X, centres[5] = X[1:97], 1e25
    check_nearest(CPU, X, centres)
    check_nearest(CPU, X, centres, rows=random.permutation(len(X))[:50], penalties=1.0 * random.integers(3, size=k))


def test_lanes_leave_few_rows_in_doubt(monkeypatch):
    doubtful, measure = [], nearest_routes._direct
    monkeypatch.setattr(nearest_routes, "_direct", lambda *job: doubtful.append(len(job[1])) or measure(*job))
    X = np.random.default_rng(0).standard_normal((5000, 16)) + 1000
    CPU.points(X).nearest(X[:300] + 0.1, detail=Detail.RUNNER_UP)
    assert sum(doubtful) < 50


@pytest.mark.skipif(not has_int8_filter(), reason="This CPU has no byte screen.")
@pytest.mark.parametrize("slack", [0.0003, 0.003])
def test_coarse_to_fine_keeps_to_its_slack(slack):
    X = make_blobs(8000, 40, centers=60, cluster_std=3, random_state=0)[0]
    points, centres, rows = CPU.points(X).quantized(), (X[:1600] + X[:1600].mean(axis=0)) / 2, np.arange(1600, 8000)
    penalties = np.random.default_rng(0).random(1600) * 20
    found = nearest_ivf.search(points, centres, rows, penalties, slack)
    squared, each = cdist(X[rows], centres, "sqeuclidean") + penalties, np.arange(len(rows))
    assert squared[each, found.labels].sum() < (1 + 2 * slack) * squared.min(axis=1).sum()
    assert (found.labels != found.second).all() and (found.squared <= found.runner_up).all()
    np.testing.assert_allclose(found.squared, squared[each, found.labels], rtol=0.03)
    np.testing.assert_allclose(found.runner_up, squared[each, found.second], rtol=0.03)


@pytest.mark.skipif(not has_int8_filter(), reason="This CPU has no byte screen.")
def test_coarse_to_fine_declines_noise():
    X = np.random.default_rng(0).standard_normal((5000, 200))
    assert nearest_ivf.search(CPU.points(X).quantized(), X[:1600], np.arange(1600, 5000), None, 0.0003) is None
