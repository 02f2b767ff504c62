"""Inputs of every kind, and the situations in which a fit runs."""

import multiprocessing
import os
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info

from gpuclust import KMeans, config, config_context
from gpuclust.backend import get_backend
from gpuclust.backend.cpu.int8_tile import FEATURES, WIDE_SUMS
from gpuclust.errors import BudgetError
from gpuclust.host.threads import map_blocks

X = np.random.default_rng(0).integers(0, 100, (20_000, 48)).astype(np.float32)


def fit(rows=X, k=200, **options):
    return KMeans(k, random_state=0, device="cpu", **options).fit(rows)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        pd.DataFrame,
        np.ndarray.tolist,
        lambda v: np.repeat(v, 2, axis=1)[:, ::2],
        lambda v: v[::-1].copy()[::-1],
    ]
    + [lambda v, kind=kind: v.astype(kind) for kind in ("f2", ">f4", "u1", "i2", "u4", "i8", ml_dtypes.bfloat16)],
)
def test_every_form_of_input_gives_the_same_labels(form):
    np.testing.assert_array_equal(fit(form(X[:1000]), 12).labels_, fit(X[:1000], 12).labels_)


@pytest.mark.parametrize(
    "options", [{}, {"algorithm": "lloyd", "max_iter": 5}, {"metric": "cosine"}, {"max_cluster_size": 110}]
)
def test_same_bits_on_any_number_of_threads(options):
    centres = []
    for threads in (1, 2, 5):
        with config_context(threads=threads):
            centres.append(fit(X.astype(np.float64) / 7, **options).cluster_centers_.tobytes())
    assert len(set(centres)) == 1


def _inertia(_):
    return fit().inertia_


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_children_and_concurrent_callers():
    model = fit()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(_inertia, range(2)).get(120) == [model.inertia_] * 2
    with ThreadPoolExecutor(4) as threads:
        for labels in threads.map(model.predict, [X] * 8):
            np.testing.assert_array_equal(labels, model.labels_)


def test_an_interrupt_stops_the_pool():
    started = []

    def task(start, _stop):
        started.append(start)
        if start == 3:
            raise KeyboardInterrupt

    with config_context(threads=2), pytest.raises(KeyboardInterrupt):
        map_blocks(task, 10**7, 1)
    assert len(started) < 10**6


def test_blas_is_held_to_one_thread_and_released():
    def blas_threads():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    before = blas_threads()
    with get_backend("cpu").active():
        assert blas_threads().count(1) >= 2  # NumPy's and SciPy's
    assert blas_threads() == before


def test_extra_memory_is_a_fraction_of_the_input():
    rows = np.random.default_rng(0).standard_normal((60_000, 384), np.float32)
    fit(rows[:3000], 40)
    tracemalloc.start()
    model = fit(rows, 256)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= 0.6 * rows.nbytes + model.cluster_centers_.nbytes


def test_a_model_beyond_the_budget_is_refused():
    with config_context(memory="10MB"), pytest.raises(BudgetError, match=r"needs 76\.8 MB.*10 MB"):
        fit(k=20_000)


def test_sizes():
    assert [config.parse_size(size) for size in ("2GB", "1.5 kib", "500m", 7)] == [2e9, 1536, 5e8, 7]
    with pytest.raises(ValueError, match="positive size"):
        config.parse_size("lots")


def test_a_cpu_without_avx2_and_no_place_for_a_cache():
    program = """
import numpy as np, numba.core.caching
numba.core.caching.CacheImpl._locator_classes = []
from gpuclust import KMeans
from gpuclust.backend.cpu.filters import has_int8_filter
X = np.random.default_rng(0).standard_normal((3000, 40)).astype("f2")
model = KMeans(50, algorithm="lloyd", max_iter=2, device="cpu").fit(X)
gaps = X[:, None].astype(float) - model.cluster_centers_
print(has_int8_filter(), (model.labels_ == np.square(gaps).sum(axis=2).argmin(axis=1)).all())
"""
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic"}
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert result.stdout.split() == ["False", "True"], result.stderr


@pytest.mark.skipif(not WIDE_SUMS, reason="this CPU has no VNNI")
def test_avx2_and_both_kinds_of_vnni_find_the_same_centres():
    program = """
import hashlib, numpy as np
from gpuclust.backend.cpu.int8_tile import WIDE_SUMS
from gpuclust.backend.cpu.points import CpuPoints
X = np.random.default_rng(0).integers(-99, 99, (512, 300))
points, centres = CpuPoints(X), X[:70] / 2.0
found = points.nearest(centres, detail=2), points.quantized().estimate_nearest(centres, detail=2)
print(WIDE_SUMS, *(hashlib.sha256(each.labels.tobytes() + each.second.tobytes()).hexdigest() for each in found))
"""
    without_avx512 = ",".join(FEATURES).replace("+avx512", "-avx512")
    own, narrower, short = (
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"NUMBA_CPU_FEATURES": features}, text=True
        ).split()
        for features in (",".join(FEATURES), without_avx512, without_avx512.replace("+avxvnni", "-avxvnni"))
    )
    assert (own[0], short[0]) == ("True", "False") and own[1] == narrower[1] == short[1]
    assert own[2] == narrower[2]  # AVX2 has coarser codes, and so other estimates.


def test_cached_code_runs_in_a_new_process_without_slow_imports():
    program = "import sys, numpy, gpuclust; gpuclust.KMeans(3, device='cpu').fit(numpy.eye(40))\n"
    program += "print([name for name in ('ml_dtypes', 'cupy', 'numba.np.polynomial') if name in sys.modules])"
    printed = [subprocess.check_output([sys.executable, "-c", program], text=True) for _ in range(2)]
    assert printed[1].strip() == "[]"


def test_the_pool_starts_no_more_threads_than_it_is_allowed():
    before = threading.active_count()
    with config_context(threads=7):
        for _ in range(2000):
            map_blocks(lambda start, _stop: start, 7, 1)
    assert threading.active_count() - before <= 6
