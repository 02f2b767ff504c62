"""The contract of Points on every backend and filter, against naive float64."""

import ml_dtypes
import numpy as np
import pytest

from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Detail
from gpuclust.errors import RowError

DTYPES = ["f8", "f4", "f2", ml_dtypes.bfloat16, "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", ">f4"]


@pytest.fixture(params=["cpu", "cpu without AVX2", pytest.param("cuda", marks=pytest.mark.cuda)])
def backend(request, monkeypatch):
    if request.param == "cpu without AVX2":
        monkeypatch.setattr("gpuclust.backend.cpu.rows.has_int8_filter", lambda: False)
    chosen = request.getfixturevalue("cuda") if request.param == "cuda" else get_backend("cpu")
    with chosen.active():
        yield chosen


@pytest.fixture
def filtered(backend, force_route, d):
    """Sends even a small search through the backend's filter, unless d is too low for one."""
    if d > 8 and backend.on_host:
        force_route("nearest", "filter")
        force_route("filter", "int8" if backend.points(np.eye(d)).has_codes else "float32")
    elif d > 8:
        force_route("cuda nearest", "fp16 filter")


def as_float64(values, unit_rows=False):
    wide = values.astype(np.float64)
    return wide / np.linalg.norm(wide, axis=1, keepdims=True) if unit_rows else wide


def check_nearest(backend, values, centres, unit_rows=False, rows=None, penalties=None):
    wide = as_float64(values, unit_rows)[slice(None) if rows is None else rows]
    squared = np.stack([np.square(wide - centre).sum(axis=1) for centre in centres], axis=1)
    squared += 0 if penalties is None else penalties
    ranked = np.sort(squared, axis=1)
    points = backend.points(values, unit_rows)
    centres, rows, penalties = (
        None if given is None else backend.asarray(given) for given in (centres, rows, penalties)
    )
    for detail in Detail:
        found = points.nearest(centres, rows, detail, penalties)
        assert found.labels.dtype == np.int32
        np.testing.assert_array_equal(to_host(found.labels), squared.argmin(axis=1))
        assert [column is not None for column in found] == [True, detail >= 1, detail >= 2, detail >= 2]
        if detail >= Detail.DISTANCES:
            np.testing.assert_allclose(to_host(found.squared), ranked[:, 0], rtol=1e-9)
        if detail == Detail.RUNNER_UP and len(centres) > 1:
            np.testing.assert_allclose(to_host(found.runner_up), ranked[:, 1], rtol=1e-9)
            assert (to_host(found.second) != to_host(found.labels)).all()
            np.testing.assert_allclose(squared[np.arange(len(wide)), to_host(found.second)], ranked[:, 1], rtol=1e-9)
        elif detail == Detail.RUNNER_UP:
            assert (to_host(found.runner_up) > 1e20).all()
    if penalties is None:
        np.testing.assert_allclose(to_host(points.squared_to(centres, found.labels, rows)), ranked[:, 0], rtol=1e-9)


@pytest.mark.parametrize(
    ("n", "d", "k"),
    [
        *((300, 1, 31), (1, 2, 1), (257, 3, 300), (70, 8, 33), (129, 9, 2), (200, 15, 129), (130, 17, 1)),
        *((100, 100, 33), (140, 40, 600), (40, 385, 31), (9, 4096, 5)),
    ],
)
def test_nearest_is_the_float64_answer(backend, n, d, k):
    random = np.random.default_rng(d)
    check_nearest(backend, random.normal(size=(n, d)).astype(np.float32), random.normal(size=(k, d)))


@pytest.mark.parametrize("d", [3, 20])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_is_read_as_it_is(backend, dtype, d):
    random = np.random.default_rng(0)
    values = random.uniform(0 if np.dtype(dtype).kind == "u" else -120, 120, (40, d)).astype(dtype)
    points = backend.points(values)
    np.testing.assert_array_equal(to_host(points.take()), as_float64(values))
    found = points.nearest(backend.asarray(as_float64(values[:7])))
    np.testing.assert_array_equal(to_host(found.labels)[:7], np.arange(7))


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("view", [np.s_[::2], np.s_[::-1], np.s_[:, 1:12], np.s_[:, ::2], "transposed"])
def test_any_layout(backend, view, on_device):
    whole = np.random.default_rng(0).normal(size=(30, 24)).astype(np.float32)
    given = backend.asarray(whole) if on_device else whole
    values, expected = (given.T, whole.T) if view == "transposed" else (given[view], whole[view])
    np.testing.assert_array_equal(to_host(backend.points(values).take()), expected)


def hard_cases(d):
    random = np.random.default_rng(d)
    rows, centres = random.normal(size=(90, d)), random.normal(size=(70, d))
    lattice = random.integers(2, size=(160, d)).astype(np.float64)
    lengths = 10.0 ** random.uniform(-6, 6, (160, 1))
    sides = random.choice([-5e5, 5e5], (160, 1))
    outlying = np.vstack([rows[:3] * 1e9, rows])
    return {
        "ties": (lattice[:90], lattice[90:]),
        "copies of centres": (rows, np.tile(centres[:5], (14, 1))),
        "centres closer than any rounding": (rows, centres[:1] + 1e-7 * centres),
        "far from the origin": (rows + 1.7e9, centres + 1.7e9),
        "two distant groups": (rows + sides[:90], centres + sides[90:]),
        "uneven lengths": (rows * lengths[:90], centres * lengths[90:]),
        "outliers": (outlying, np.vstack([centres, outlying[:3] * 1.5, outlying[:3] * 1.2])),
        "opposite to every centre": (-np.abs(rows) - 3, np.abs(centres) + 3),
        "tiny": (rows * 1e-140, centres * 1e-140),
        "huge": (rows * 1e140, centres * 1e140),
        "subnormal float32": ((rows * 1e-41).astype(np.float32), centres * 1e-41),
        "all equal": (np.ones((50, d)), np.vstack([centres, np.ones((2, d))])),
    }


@pytest.mark.parametrize("d", [2, 24])
@pytest.mark.parametrize("case", hard_cases(2))
def test_nearest_where_rounding_would_decide(backend, filtered, case, d):
    check_nearest(backend, *hard_cases(d)[case])


@pytest.mark.parametrize("d", [2, 40])
@pytest.mark.parametrize("size", [1e-6, 10, 1e9, 1e40])
def test_penalties_are_added_exactly(backend, filtered, d, size):
    random = np.random.default_rng(0)
    centres, penalties = np.tile(random.normal(size=(20, d)), (3, 1)), size * (1 + random.random(60) / 1000)
    check_nearest(backend, random.normal(size=(90, d)), centres, penalties=penalties * (random.random(60) < 0.98))


@pytest.mark.parametrize("d", [3, 40])
def test_unit_rows_and_chosen_rows(backend, d):
    random = np.random.default_rng(1)
    values = random.normal(size=(150, d)) * 10.0 ** random.uniform(-100, 100, (150, 1))
    rows = random.integers(150, size=140)
    check_nearest(backend, values, as_float64(random.normal(size=(20, d)), True), True, rows)
    taken = backend.points(values * 1e-100, True).take(backend.asarray(rows))
    np.testing.assert_allclose(to_host(taken), as_float64(values, True)[rows], rtol=1e-12)
    nothing = backend.points(values).nearest(backend.asarray(values[:2]), backend.asarray(rows[:0]), Detail.RUNNER_UP)
    assert [len(column) for column in nothing] == [0, 0, 0, 0]


@pytest.mark.parametrize("d", [2, 50])
@pytest.mark.parametrize(
    ("value", "unit_rows", "cause"),
    [(np.nan, False, "NaN"), (-np.inf, True, "infinity"), (1e200, False, "too large"), (0, True, "is zero")],
)
def test_the_first_unusable_row_is_named(backend, d, value, unit_rows, cause):
    values = np.random.default_rng(0).normal(size=(100, d))
    values[[61, 99]] = 0
    values[[61, 99], -1] = value
    with pytest.raises(RowError, match=f"Row 61 .*{cause}"):
        backend.points(values, unit_rows)


@pytest.mark.parametrize(("n", "d", "k"), [(1, 1, 1), (64, 2, 1), (4200, 1, 2), (700, 33, 9), (300, 3, 500)])
def test_sums_add_in_place_and_repeat(backend, n, d, k):
    random = np.random.default_rng(n)
    values, rows, weights = (
        random.normal(size=(n, d)).astype(np.float32),
        random.integers(n, size=n),
        random.normal(size=n),
    )
    labels = np.where(random.random(n) < 0.1, -1, random.integers(k, size=n)).astype(np.int32)
    sums, mass = np.ones((k, d)), np.ones(k)
    np.add.at(sums, labels[labels >= 0], (weights[:, None] * values[rows])[labels >= 0])
    np.add.at(mass, labels[labels >= 0], weights[labels >= 0])

    def add():
        totals = backend.xp.ones((k, d)), backend.xp.ones(k)
        given = map(backend.asarray, (labels, rows, weights))
        backend.points(values).add_sums(*totals, *given)
        return [to_host(total) for total in totals]

    found = add()
    np.testing.assert_allclose(found[0], sums, atol=1e-10)
    np.testing.assert_allclose(found[1], mass, atol=1e-10)
    np.testing.assert_equal(add(), found)


def test_sum_by_label(backend):
    random = np.random.default_rng(0)
    labels, values = random.integers(7, size=500), random.normal(size=500)
    found = backend.sum_by_label(backend.asarray(labels), backend.asarray(values), 9)
    np.testing.assert_allclose(to_host(found), np.bincount(labels, values, 9), atol=1e-12)


def test_quantized_points_are_as_close_as_they_say(backend):
    random = np.random.default_rng(0)
    centres, labels = random.normal(size=(6, 48)) + 100, random.integers(6, size=200).astype(np.int32)
    values = centres[labels] + 0.2 * random.normal(size=(200, 48))
    points = backend.points(values)
    quantized = points.quantized()
    if quantized is points:
        assert points.rounding == 0
        return
    assert quantized.values is None
    rounded = to_host(quantized.take())
    assert 0 < np.square(rounded - values).sum(axis=1).mean() <= 1.1 * points.rounding < 0.1
    found = quantized.estimate_nearest(backend.asarray(centres), detail=Detail.RUNNER_UP)
    ranked = np.sort(np.square(values[:, None] - centres).sum(axis=2), axis=1)
    np.testing.assert_array_equal(to_host(found.labels), labels)
    np.testing.assert_allclose(np.transpose([to_host(found.squared), to_host(found.runner_up)]), ranked[:, :2], atol=2)
    np.testing.assert_allclose(np.square(values - centres[to_host(found.second)]).sum(axis=1), ranked[:, 1], atol=2)
    exact = quantized.nearest(backend.asarray(centres), detail=Detail.DISTANCES)
    np.testing.assert_allclose(to_host(exact.squared), np.square(rounded - centres[labels]).sum(axis=1), rtol=1e-9)
    sums, mass = backend.xp.zeros((6, 48)), backend.xp.zeros(6)
    quantized.add_sums(sums, mass, found.labels)
    np.testing.assert_allclose(to_host(sums), [rounded[labels == j].sum(axis=0) for j in range(6)])
