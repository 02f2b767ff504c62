"""Finding a GPU, getting data onto it, and what is said when either fails."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gpuclust import KMeans, metrics, pairwise_distances
from gpuclust.backend import NoGpuError, get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.cuda import device
from gpuclust.backend.cuda.device import Driver
from gpuclust.errors import BudgetError, DeviceError
from gpuclust.host.threads import _blas

WORKING = Driver(0, 13000, 1, os.getpid())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("driver", [None, WORKING._replace(status=34), WORKING._replace(status=100, gpus=0)])
def test_without_a_gpu_auto_is_silently_the_cpu(monkeypatch, driver):
    monkeypatch.setattr(device, "load_driver", lambda: driver)
    assert get_backend("auto").name == "cpu"
    with pytest.raises(NoGpuError, match="device='cpu'"):
        get_backend("cuda")


@pytest.mark.parametrize(
    ("driver", "remedy"),
    [
        (WORKING._replace(status=803), "error 803.*nvidia-smi"),
        (WORKING._replace(process=-1), "forked.*spawn"),
        (WORKING, r"CuPy is not installed.*\[cuda13\]"),
        (WORKING._replace(version=12040), r"CuPy is not installed.*\[cuda12\]"),
    ],
)
def test_an_unusable_gpu_is_explained(monkeypatch, driver, remedy):
    monkeypatch.setattr(device, "load_driver", lambda: driver)
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.delitem(sys.modules, "gpuclust.backend.cuda.backend", raising=False)
    with pytest.raises(DeviceError, match=remedy):
        get_backend("cuda")
    with pytest.warns(RuntimeWarning, match=remedy):
        assert get_backend("auto").name == "cpu"


def test_cupy_is_not_imported_without_a_gpu():
    script = "import sys, gpuclust.backend as b; assert b.get_backend().name == 'cpu' and 'cupy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})


@pytest.mark.cuda
def test_an_old_card_a_missing_card_and_a_broken_cupy(emulator, monkeypatch):
    with pytest.raises(DeviceError, match="no cuda:1"):
        get_backend("cuda:1")
    with monkeypatch.context() as patch:
        patch.setattr("tests.emulator.stand_in.arange", lambda _: open("/missing/libnvrtc.so"))  # noqa: SIM115
        with pytest.raises(DeviceError, match=r"libnvrtc.*pip install"):
            get_backend("cuda")
    from tests.emulator.plug import forget_card

    forget_card()
    emulator.capability = 70
    with pytest.raises(DeviceError, match=r"capability 7\.0"):
        get_backend("cuda")


@pytest.mark.cuda
def test_running_out_of_memory_is_explained_and_the_next_fit_works(emulator):
    backend, emulator.memory = get_backend("cuda"), 10**6
    with pytest.raises(BudgetError, match=r"cuda:0 ran out of memory.*--memory"):
        backend.points(np.zeros((10_000, 20)))
    assert KMeans(2, device="cuda").fit([[0], [2], [10], [12]]).inertia_ == 4


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", ["f4", ">f8", "u1", ml_dtypes.bfloat16])
@pytest.mark.parametrize("order", "CF")
def test_large_uploads_take_turns_through_two_buffers(cuda, monkeypatch, dtype, order):
    monkeypatch.setattr("gpuclust.backend.cuda.memory.STAGING_BYTES", 1000)
    monkeypatch.setattr("gpuclust.backend.cuda.memory.COPY_BYTES", 300)
    values = np.random.default_rng(0).integers(100, size=(1003, 7)).astype(dtype, order=order)
    uploaded = cuda.asarray(values)
    assert uploaded.flags.c_contiguous and uploaded.dtype.name == values.dtype.name
    np.testing.assert_array_equal(uploaded.get().astype(float), values.astype(float))


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", ["f8", "u1", ml_dtypes.bfloat16])
def test_large_downloads_take_turns_through_two_buffers(cuda, monkeypatch, dtype):
    values = np.random.default_rng(0).integers(100, size=(1003, 7)).astype(dtype)
    uploaded = cuda.asarray(values)
    monkeypatch.setattr("gpuclust.backend.cuda.memory.STAGING_BYTES", 1000)
    monkeypatch.setattr("gpuclust.backend.cuda.memory.COPY_BYTES", 300)
    for part in (np.s_[:], np.s_[5:900], np.s_[::2, 1:]):
        downloaded = to_host(uploaded[part])
        assert downloaded.dtype == values.dtype
        np.testing.assert_array_equal(downloaded.astype(float), values[part].astype(float))


@pytest.mark.cuda
def test_host_steps_of_a_gpu_fit_keep_blas_to_one_thread(cuda):
    """The pool calls BLAS from all its threads, and each call would start as many again."""
    with cuda.active():
        assert {found["num_threads"] for found in _blas().info()} == {1}


@pytest.mark.cuda
def test_a_buffer_refilled_too_early_is_caught(emulator, monkeypatch):
    monkeypatch.setattr("gpuclust.backend.cuda.memory.STAGING_BYTES", 1000)
    monkeypatch.setattr("tests.emulator.cuda.Event.synchronize", lambda _: None)
    with pytest.raises(RuntimeError, match="in flight"):
        get_backend("cuda").asarray(np.arange(1000.0))


class Tensor:
    """Exports itself as a PyTorch tensor on a GPU does."""

    is_cuda = True

    def __init__(self, values, requires_grad=True):
        self.values, self.requires_grad = values, requires_grad
        self.dtype, self.shape = f"torch.{values.dtype.name}", values.shape

    def detach(self):
        return Tensor(self.values, False)

    def view(self, dtype):
        return Tensor(self.values.view(dtype), self.requires_grad)

    @property
    def __cuda_array_interface__(self):
        raise RuntimeError("Can't get __cuda_array_interface__ on Variable that requires grad.")

    def __dlpack__(self, **options):
        assert not self.requires_grad
        return self.values.__dlpack__(**options)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_gpu_tensors_are_viewed_and_labels_stay_on_the_gpu(emulator, monkeypatch, dtype):
    monkeypatch.setitem(sys.modules, "torch", type("torch", (), {"int16": np.int16, "Tensor": Tensor}))
    values = np.array([[0], [2], [10], [12]], dtype)
    assert device.adopt(Tensor(values)).data.ptr == values.ctypes.data
    model = KMeans(2, device="cuda", random_state=0).fit(Tensor(values))
    assert model.inertia_ == 4
    np.testing.assert_array_equal(model.predict(Tensor(values)).get(), model.labels_)


@pytest.mark.cuda
def test_labels_and_weights_may_be_gpu_tensors(emulator):
    X, labels = np.array([[0.0], [2], [10], [12]]), np.array([0, 0, 1, 1])
    np.testing.assert_array_equal(to_host(Tensor(labels)), labels)
    assert get_backend("cuda").asarray(Tensor(labels)).tolist() == [0, 0, 1, 1]
    assert metrics.silhouette_score(X, Tensor(labels)) == metrics.silhouette_score(X, labels)
    assert metrics.adjusted_rand_score(Tensor(labels), Tensor(1 - labels)) == 1
    assert KMeans(2, device="cuda").fit(X, sample_weight=Tensor(np.full(4, 2.0))).inertia_ == 8


@pytest.mark.cuda
def test_products_keep_float32_under_cupy_tf32(emulator, force_route):
    from cupy._core._routines_linalg import COMPUTE_TYPE_TF32

    emulator.compute_type = COMPUTE_TYPE_TF32  # what CUPY_TF32=1 sets
    force_route("cuda distances", "product")
    backend, X = get_backend("cuda"), np.random.default_rng(0).normal(size=(40, 30)).astype(np.float32)
    X[20:] = X[:20] + 0.3 * X[20:]
    np.testing.assert_allclose(pairwise_distances(X, device="cuda"), cdist(X, X), rtol=1e-4)

    def error_of_a_product():
        return np.abs((backend.asarray(X) @ backend.asarray(X.T)).get() - X.astype(float) @ X.T).max()

    with backend.active():
        with backend.active():
            pass
        assert error_of_a_product() < 1e-4
    assert error_of_a_product() > 1e-3  # Other libraries get their choice back.


@pytest.mark.cuda
def test_cupy_still_has_its_private_setting_for_tf32():
    linalg = pytest.importorskip("cupy")._core._routines_linalg
    from gpuclust.backend.cuda.tf32 import without_tf32

    before = linalg.get_compute_type(np.float32)
    linalg.set_compute_type(np.float32, linalg.COMPUTE_TYPE_PEDANTIC)  # Setting TF32 would need a GPU.
    try:
        with without_tf32():
            assert linalg.get_compute_type(np.float32) == linalg.COMPUTE_TYPE_DEFAULT
        assert linalg.get_compute_type(np.float32) == linalg.COMPUTE_TYPE_PEDANTIC
    finally:
        linalg.set_compute_type(np.float32, before)


@pytest.mark.cuda
def test_the_source_that_cupy_caches_by_holds_the_headers():
    pytest.importorskip("cupy")
    from gpuclust.backend.cuda.launch import source_of

    source = source_of("nearest.cu")
    assert "#include" not in source and source.count("class Bound") == 1 and "mma.sync" in source
