"""Dask workers with GPUs."""

import os
import threading
from unittest.mock import Mock

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn.datasets import make_blobs

import gpuclust as gc
from gpuclust import DBSCAN, GaussianMixture, KMeans, config_context
from gpuclust.backend import NoGpuError
from gpuclust.config import chosen_cluster
from gpuclust.errors import DeviceError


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


X, LABELS = make_blobs(150, 3, centers=3, cluster_std=0.5, random_state=0)


def fits(kind, *parameters, **options):
    def job(rows, device):
        model = kind(*parameters, **options, device=device).fit(rows, LABELS)
        return model.predict(rows)

    return job


def after_a_fit(model, method=lambda model, rows: model.predict(rows)):
    return lambda rows, device: method(model.set_params(device="cpu").fit(X).set_params(device=device), rows)


JOBS = {
    "k-means": fits(KMeans, 3, random_state=0),
    "score": after_a_fit(KMeans(3, random_state=0), KMeans.score),
    "tied mixture": fits(GaussianMixture, 3, covariance_type="tied", random_state=0),
    "LVQ": fits(gc.LVQ, algorithm="minibatch", max_iter=2, random_state=0),
    "STING": fits(gc.STING),
    "WaveCluster": fits(gc.WaveCluster),
    "CLIQUE": fits(gc.CLIQUE),
    "SOM": after_a_fit(gc.SOM(2, 2, random_state=0)),
    "DBSCAN": after_a_fit(DBSCAN(1.0)),
    "HDBSCAN": after_a_fit(gc.HDBSCAN()),
    "DENCLUE": after_a_fit(gc.DENCLUE()),
    "BIRCH": after_a_fit(gc.Birch()),
    "k-medoids": after_a_fit(gc.KMedoids(3, random_state=0)),
    "Davies-Bouldin": lambda rows, device: gc.metrics.davies_bouldin_score(rows, LABELS, device=device),
    "silhouette": lambda rows, device: gc.metrics.silhouette_samples(rows, LABELS, metric="cosine", device=device),
    "its estimate": lambda rows, device: gc.metrics.silhouette_estimate(
        rows, LABELS, 20, random_state=0, device=device
    ),
    "Cook's distance": lambda rows, device: gc.outliers.cooks_distance(rows, LABELS, device=device),
    "sample": lambda rows, device: gc.sample(rows, 3, device=device),
    "against": lambda rows, device: gc.deduplicate(rows, 0.9999, against=X[:9], within=False, device=device).keep,
    "against many": lambda rows, device: (
        gc.deduplicate(rows, 0.9999, against=np.tile(X[:9], (60, 1)), within=False, device=device).keep
    ),
    "deduplicate": lambda rows, device: gc.deduplicate(rows, 0.9999, mode="approximate", device=device).keep,
}


@pytest.mark.cuda
@pytest.mark.parametrize("job", JOBS)
def test_every_job_uses_the_workers_gpus(client_without_a_gpu, emulator, job):
    rows = da.from_array(X, 75)
    expected = JOBS[job](rows, "cpu")
    assert not emulator.counts["launches"]
    np.testing.assert_allclose(JOBS[job](rows, "cuda"), expected, rtol=1e-7)
    assert emulator.counts["launches"]


@pytest.mark.cuda
def test_the_streamed_neighbor_search_uses_the_workers_gpus(client_without_a_gpu, emulator, force_route):
    rows = make_blobs(400, 16, centers=8, random_state=0)[0]
    exact = gc.neighbor_graph(rows, 5, recall=1.0, device="cpu").indices
    force_route("neighbor search", "streamed")
    found = gc.neighbor_graph(da.from_array(rows, 200), 5, device="cuda").indices
    assert (found[:, :, None] == exact[:, None]).any(axis=2).mean() > 0.93
    assert emulator.counts["launches"]


@pytest.mark.cuda
def test_work_that_no_worker_takes_needs_the_gpu_that_was_asked_for(client_without_a_gpu, monkeypatch):
    rows = da.from_array(X, 75)
    for model, given in ((KMeans(3, device="cuda"), X), (DBSCAN(device="cuda"), rows)):
        with pytest.raises(DeviceError, match=r"without the GPU.*No NVIDIA driver"):
            model.fit(given)
    monkeypatch.setattr("gpuclust.backend.cuda.device.count_gpus", Mock(side_effect=NoGpuError("Nor has the worker.")))
    with pytest.raises(DeviceError, match="Nor has the worker"):
        KMeans(3, device="cuda").fit(rows)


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
