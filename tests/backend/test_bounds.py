"""The inequality of each CPU filter, on ordinary rows and on rows built to come as close to it as they can."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gpuclust.backend.cpu.filters import lower_bounds, pair_width
from gpuclust.backend.cpu.pairs.pair_filter import projections
from gpuclust.backend.cpu.pairs.tiles import plain_tiles
from gpuclust.backend.cpu.rows import CpuRows
from gpuclust.backend.cpu.tile import rounded_down, workspace
from gpuclust.backend.metric import Metric
from gpuclust.host.jit import kernel
from tests.backend.test_nearest_routes import FILTERS, needs_int8
from tests.backend.test_points import hard_cases


class Unscaled(CpuRows):
    """Rows that reach the filter as they are."""

    @property
    def scaling(self):
        return np.zeros(self.shape[1]), 1.0


def run_filter(prefilter, n, k, d):
    work = workspace(n, k, d)
    lower_bounds(prefilter, np.arange(n), 0, k, work)
    return work


@kernel
def pair_widths(prefilter, row_widths, k):
    widths = np.empty((len(row_widths), k))
    for row, column in np.ndindex(widths.shape):
        widths[row, column] = pair_width(prefilter, row, column, row_widths[row])
    return widths


def margins(points, columns, kind, penalties=None):
    """How far each scaled squared distance lies above its lower bound, and the width of each pair's interval."""
    (n, d), k = points.shape, len(columns)
    prefilter = points.make_filter(columns, kind, penalties)
    work = run_filter(prefilter, n, k, d)
    widths = pair_widths(prefilter, work.widths[:n], k)
    assert (widths <= work.widths[:n, None]).all()
    squared = cdist(points.take(), columns, "sqeuclidean") + (0 if penalties is None else penalties)
    return squared * points.scaling[1] ** 2 - work.bounds[:n, :k], widths


@pytest.mark.parametrize("kind", FILTERS)
@pytest.mark.parametrize("d", [7, 40, 129, 1000])
@pytest.mark.parametrize("case", hard_cases(2))
def test_bounds_enclose_the_distance(kind, d, case):
    rows, columns = hard_cases(d)[case]
    penalties = np.random.default_rng(0).random(len(columns)) * np.square(columns - columns[0]).sum(axis=1).mean()
    for given in (None, penalties):
        above, widths = margins(CpuRows(rows), columns, kind, given)
        assert (above >= 0).all() and (above <= widths).all()


@needs_int8
def test_the_int8_bounds_hold_where_they_are_tight():
    """If all values have one size, the rounding error is parallel to the row, and Cauchy-Schwarz is an equality."""
    random, places = np.random.default_rng(0), []
    for d in range(8, 400, 8):
        row = random.choice([-1.0, 1.0], (1, d)) / d**0.5
        above, widths = margins(Unscaled(row), np.vstack([row, -row]), "int8")
        places.extend((above / widths)[0])
    assert 0 <= min(places) < 0.02 and 0.98 < max(places) <= 1


@pytest.mark.parametrize("d", [100, 1000])
def test_the_float32_bound_holds_in_the_worst_order_of_summation(d):
    """BLAS may add in any order. Largest first, the sum is just over 1, and each further term rounds it up by a ulp."""
    row = np.full((1, d), (0.51 * 2.0**-24) ** 0.5)
    row[0, 0] = 0.51
    prefilter = Unscaled(row).make_filter(-row, "float32")
    terms = run_filter(prefilter, 1, 1, d).floats[: d + 2] * prefilter.columns[0]
    bound, squared = np.cumsum(np.sort(terms)[::-1], dtype=np.float32)[-1], 4 * np.square(row).sum()
    lowered_by = squared - terms.sum(dtype=np.float64)
    assert 0 <= squared - bound < 0.2 * lowered_by


@needs_int8
@pytest.mark.parametrize("case", hard_cases(2))
def test_a_projection_gives_lower_bounds(case):
    points = CpuRows(np.vstack(hard_cases(70)[case]))
    (n, d), distances = points.shape, cdist(points.take(), points.take())
    for projected in projections(points, Metric(), points):
        brute = projected.brute_force(plain_tiles(n, d), points)
        bounds = run_filter(brute.prefilter, n, n, d).bounds[:n, :n]
        assert (bounds <= np.square(distances * brute.scale + brute.margin)).all()


def test_distances_are_rounded_down_to_float32():
    for value in (0.0, 1e-46, 1 - 2.0**-30, 1e300, *10.0 ** np.random.default_rng(0).uniform(-45, 45, 500)):
        assert -1e-29 < float(np.float32(rounded_down(value))) <= value
