"""What the emulator cannot show: streams, threads, a card that is full, PyTorch, and arrays past 2^31 values."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuclust
from gpuclust import DBSCAN, KMeans
from gpuclust.errors import BudgetError
from tests.conftest import has_gpu

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not has_gpu(), reason="needs a real GPU")]


@pytest.fixture
def cupy(cuda):
    return cuda.xp


def blobs(cupy, n, d, k):
    random = cupy.random.default_rng(0)
    return random.standard_normal((n, d), "f4") + random.standard_normal((k, d), "f4")[cupy.arange(n) % k]


def test_fits_on_streams_of_their_own_repeat_the_serial_bits(cupy):
    X = blobs(cupy, 200_000, 96, 500)

    def fit(_=None):
        with cupy.cuda.Stream(non_blocking=True):
            model = KMeans(600, random_state=0, device="cuda").fit(X)
            return model.cluster_centers_, model.labels_, DBSCAN(11.5, device="cuda").fit(X[:50_000]).labels_

    cupy.cuda.Device().synchronize()
    expected = fit()
    assert expected[2].max() > 100
    with ThreadPoolExecutor(4) as threads:
        for found in threads.map(fit, range(8)):
            np.testing.assert_equal(found, expected)


def test_a_full_card_is_explained_and_the_next_fit_works(cupy):
    X, pool = np.random.default_rng(0).random((100_000, 200)), cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + 10**7)
    try:
        with pytest.raises(BudgetError, match="ran out of memory"):
            KMeans(10, device="cuda").fit(X)
    finally:
        pool.set_limit(0)
    assert KMeans(2, device="cuda").fit([[0], [2], [10], [12]]).inertia_ == 4


def test_a_streamed_fit_keeps_to_the_budget(cupy, tmp_path):
    np.save(tmp_path / "rows.npy", X := blobs(cupy, 1_000_000, 128, 100).get())
    whole, pool, peaks = KMeans(100, random_state=0, device="cuda").fit(X), cupy.cuda.MemoryPool(), []

    def allocate(size):
        memory = pool.malloc(size)
        peaks.append(pool.used_bytes())
        return memory

    with cupy.cuda.using_allocator(allocate), gpuclust.config_context(memory="200MB"):
        streamed = KMeans(100, random_state=0, device="cuda").fit(gpuclust.open_dataset(tmp_path / "rows.npy"))
    assert max(peaks) < 200e6 and streamed.inertia_ < 1.002 * whole.inertia_


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_pytorch_tensors_are_read_in_place(cupy, dtype):
    torch = pytest.importorskip("torch")
    X = torch.from_dlpack(blobs(cupy, 50_000, 64, 20)).to(getattr(torch, dtype)).requires_grad_()[:, 3:60]
    model = KMeans(20, random_state=0, device="cuda").fit(X)
    np.testing.assert_array_equal(model.predict(X).get(), model.labels_)
    on_host = X.detach().float().cpu().numpy()
    np.testing.assert_array_equal(model.set_params(device="cpu").predict(on_host), model.labels_)


@pytest.mark.large
def test_the_last_rows_past_two_billion_values_and_pairs(cupy):
    X = blobs(cupy, 2_900_000, 768, 1000)
    model, last = KMeans(1000, random_state=0, device="cuda").fit(X), X[-300:].get()
    np.testing.assert_array_equal(model.labels_[-300:], model.set_params(device="cpu").predict(last))
    assert model.inertia_ < 1.01 * X.size
    _, themselves = gpuclust.nearest_neighbors(X, 1, queries=X[-300:], device="cuda")
    np.testing.assert_array_equal(themselves.get()[:, 0], np.arange(len(X))[-300:])
    corner = gpuclust.pairwise_distances(X[-47_000:], device="cuda")[-300:, -300:].get()
    np.testing.assert_allclose(corner, gpuclust.pairwise_distances(last, device="cpu"), rtol=2e-4)
