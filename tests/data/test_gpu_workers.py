"""Dask workers with GPUs."""

import os
import threading

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn.datasets import make_blobs

from gpuclust import DBSCAN, GaussianMixture, KMeans, config_context
from gpuclust.backend import NoGpuError
from gpuclust.config import chosen_cluster


@pytest.fixture
def client_without_a_gpu(emulator, monkeypatch):
    """The worker is a thread of this process, and only other threads than the test's see the emulated card."""

    own = threading.current_thread()

    def count_gpus():
        if threading.current_thread() is own:
            raise NoGpuError("No NVIDIA driver was found.")
        return 1

    monkeypatch.setattr("gpuclust.backend.cuda.device.count_gpus", count_gpus)
    monkeypatch.setattr("gpuclust.data.cluster.ROWS_PER_TRIP", 100)
    monkeypatch.setattr("gpuclust.centroids.plan.SPARE_WORK", 1e6)
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(processes=False, protocol="tcp", **options) as workers, Client(workers):
        yield


@pytest.mark.cuda
def test_a_client_without_a_gpu_uses_the_workers(client_without_a_gpu, emulator):
    X = make_blobs(600, 4, centers=5, random_state=0)[0]
    rows = da.from_array(X, 200)
    for model, result in (
        (KMeans(5, random_state=0), "cluster_centers_"),
        (KMeans(5, algorithm="lloyd", max_iter=3, random_state=0), "cluster_centers_"),
        (GaussianMixture(5, max_iter=20, random_state=0), "means_"),
    ):
        emulator.counts.clear()
        expected = getattr(model.set_params(device="cpu").fit(rows), result)
        assert not emulator.counts["launches"]
        np.testing.assert_allclose(getattr(model.set_params(device="auto").fit(rows), result), expected, rtol=1e-8)
        assert emulator.counts.pop("launches")
        np.testing.assert_array_equal(model.predict(rows), model.predict(X))
        assert emulator.counts.pop("launches")
    model = DBSCAN(1.5).fit(X)
    np.testing.assert_array_equal(model.predict(rows), model.labels_)
    assert not emulator.counts["launches"]


def test_one_option_gives_each_gpu_a_worker(monkeypatch):
    monkeypatch.setattr("gpuclust.backend.cuda.device.count_gpus", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3, 5")
    with config_context(scheduler="gpus"):
        client = chosen_cluster()
        seen = client.run(os.getenv, "CUDA_VISIBLE_DEVICES")
        assert sorted(seen.values()) == ["3", "5"]
        assert all(address.startswith("tls://127.0.0.1:") for address in [*seen, client.scheduler.address])
    assert client.status == "closed"
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "3, 5"


def test_the_option_needs_a_gpu(monkeypatch):
    monkeypatch.setattr("gpuclust.backend.cuda.device.load_driver", lambda: None)
    with pytest.raises(NoGpuError, match="driver"), config_context(scheduler="gpus"):
        pass
