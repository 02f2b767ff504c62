"""The fp16 filter's error bound (kernels/bound.cuh), on rows that nearly attain it. Halving any term fails here."""

import numpy as np
import pytest

pytest.importorskip("cupy")

from gpuclust.backend.cuda import brute_force
from gpuclust.backend.cuda.codes import TILE_ROWS, TYPICAL_LENGTH, Scaling, encode
from gpuclust.backend.cuda.fp16_filter import FilterJob
from gpuclust.backend.metric import Metric
from gpuclust.backend.protocol import Detail

pytestmark = pytest.mark.cuda
ULP = 2.0**-7  # of fp16, from 8 to 16


def unscaled(cuda, X):
    """Points whose codes are their rows, rounded to fp16."""
    points = cuda.points(X)
    points.scaling = Scaling(cuda.xp.zeros(X.shape[1]), 1 / TYPICAL_LENGTH)
    return points


@pytest.mark.parametrize("d", [32, 768])
@pytest.mark.parametrize("column", [8.5, 12, 15.5, 30])
@pytest.mark.parametrize("column_error", [-0.49, 0, 0.49])
def test_the_limits_hold_for_every_score_that_the_tensor_cores_may_give(cuda, d, column, column_error):
    # With equal values in a row, all rounding errors point along the line through the pair, which is the worst case.
    rows = np.add.outer([8.5, 12, 15.5], ULP * np.array([-0.49, 0, 0.49])).reshape(-1, 1) * np.ones(d)
    columns = np.full((1, d), column + column_error * np.spacing(np.float16(column)).astype(float))
    codes = unscaled(cuda, rows).codes
    job = FilterJob(codes, None, len(rows), encode(cuda.points(columns).rows, None, codes.scaling, as_columns=True))
    limits, squared = cuda.xp.empty((TILE_ROWS, 2), np.float32), np.square(rows - columns).sum(axis=1)
    brute_force.LIMIT.over_threads(len(rows), job, cuda.asarray(squared), limits)
    beyond, within = limits.get()[: len(rows)].T

    X, C = rows.astype(np.float16).astype(float), columns[0].astype(np.float16).astype(float)
    score = C @ C - 2 * X @ C
    arithmetic = 2 * 1.5 * d * 2.0**-23 * (X @ C) + 20 * 2.0**-22 * (np.square(X).sum(axis=1) + C @ C)
    assert (score + arithmetic < beyond).all()
    assert (score - arithmetic >= within).all()
    # Nor is the bound so loose that it rules nothing out.
    assert (beyond - score < 5e-3 * (np.square(X).sum(axis=1) + C @ C)).all()


@pytest.mark.parametrize("detail", list(Detail))
def test_the_nearest_centre_where_fp16_prefers_another(cuda, force_route, detail):
    force_route("cuda nearest", "fp16 filter")
    # Rounding brings the lower centre 0.98 ulp nearer and takes the upper 0.98 ulp farther.
    X = np.full((1, 30), 12 + 0.49 * ULP)
    steps = np.array([np.full(30, -400), np.where(np.arange(30) < 3, 401, 402)])
    centres = 12 + (steps - 0.49) * ULP
    assert np.square(X - centres).sum(axis=1).argmin() == 1
    points, centres = unscaled(cuda, X), cuda.asarray(centres)
    assert points.quantized().estimate_nearest(centres).labels.tolist() == [0]
    assert points.nearest(centres, detail=detail).labels.tolist() == [1]


@pytest.mark.parametrize("error", [-0.49, 0.49])
def test_a_radius_that_fp16_would_cross(cuda, force_route, error):
    force_route("cuda search", "fp16 filter")
    X = np.array([[10 + error * ULP], [15 - error * ULP]]) * np.ones(30)
    index, distance = cuda.pairs.index(unscaled(cuda, X), Metric()), np.linalg.norm(X[0] - X[1])
    assert index.radius_sums(distance * (1 + 1e-9))[0].tolist() == [2, 2]
    assert index.radius_sums(distance * (1 - 1e-9))[0].tolist() == [1, 1]
