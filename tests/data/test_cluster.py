import os
import signal
from unittest.mock import patch

import dask.array as da
import numpy as np
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster
from sklearn.metrics import adjusted_rand_score

from gpuclust import DBSCAN, HDBSCAN, GaussianMixture, KMeans, config_context, open_dataset
from gpuclust.backend import get_backend
from gpuclust.cli.main import main
from gpuclust.data import cluster
from gpuclust.data.binding import open_executor
from gpuclust.data.cluster import ClusterExecutor


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as workers, Client(workers) as client:
        yield client


@pytest.fixture
def replies(monkeypatch):
    """What the workers send back, trip by trip. Batches are made small, so that these small fits have several."""
    seen, on_shards = [], ClusterExecutor.on_shards
    monkeypatch.setattr(cluster, "ROWS_PER_TRIP", 4000)
    monkeypatch.setattr(ClusterExecutor, "on_shards", lambda *given: seen.append(on_shards(*given)) or seen[-1])
    return seen


def test_a_dask_array(client, shards, replies):
    _, X, truth = shards
    array = da.from_array(X, chunks=(4000, 10))
    model = KMeans(20, random_state=0).fit(array)
    assert adjusted_rand_score(truth, model.labels_) == 1 and {len(reply) for reply in replies} == {2}
    np.testing.assert_array_equal(model.predict(array), model.predict(X))
    # Between the seeding sample and the labels, no reply grows with the number of rows.
    assert max(sum(part.nbytes for part in reply[0]) for reply in replies[1:-2]) < 20_000


def test_a_mixture_and_lloyd_equal_local_fits(client, shards):
    X = shards[1][::10].astype(np.float64)
    for model, result in (
        (GaussianMixture(4, init_params="random_from_data", random_state=0, tol=0.1), "means_"),
        (KMeans(5, algorithm="lloyd", init=X[::600], max_iter=4), "cluster_centers_"),
    ):
        local = getattr(model.fit(X), result)
        np.testing.assert_allclose(getattr(model.fit(da.from_array(X, 700)), result), local, atol=1e-8)


@pytest.mark.parametrize("model", [DBSCAN(eps=6), HDBSCAN()])
def test_density_methods_predict_on_a_cluster(client, shards, model):
    X = shards[1][::30]
    np.testing.assert_array_equal(model.fit(X).predict(da.from_array(X + 0.1, 300)), model.predict(X + 0.1))


def test_a_bad_row_on_a_worker_is_named(client, shards):
    X = shards[1].copy()
    X[29_000, 3] = np.nan
    with pytest.raises(ValueError, match=r"Row 29000 .* NaN"):
        KMeans(3).fit(da.from_array(X, 5000))


def test_the_command_line_has_workers_read_the_files(client, shards, tmp_path, replies):
    folder, _, truth = shards
    assert main(["kmeans", str(folder), "-k", "20", "-o", str(tmp_path), "--scheduler", client.scheduler.address]) == 0
    assert replies and adjusted_rand_score(truth, pq.read_table(tmp_path / "labels.parquet")["label"]) == 1


@pytest.mark.parametrize("on_files", [True, False])
def test_a_worker_is_killed_mid_fit(client, shards, replies, monkeypatch, on_files):
    client.wait_for_workers(2)
    source = open_dataset(shards[0]) if on_files else da.from_array(shards[1], 5000)
    with config_context(scheduler=client):
        unbroken, trips, on_shards = KMeans(100, random_state=0).fit(source), len(replies), ClusterExecutor.on_shards
        victim, killed = min(client.run(os.getpid).values()), []

        def kill_halfway(executor, job):
            if len(replies) == trips + trips // 2:
                killed.append(os.kill(victim, signal.SIGKILL))
            return on_shards(executor, job)

        monkeypatch.setattr(ClusterExecutor, "on_shards", kill_halfway)
        survivor = KMeans(100, random_state=0).fit(source)
    assert killed
    np.testing.assert_array_equal(survivor.cluster_centers_, unbroken.cluster_centers_)


def test_steps_stay_with_the_worker_that_holds_the_shard(client, shards):
    client.wait_for_workers(2)
    with config_context(scheduler=client):
        executor = open_executor(open_dataset(shards[0]), get_backend("cpu"))
    # A running job's finished steps stay in their task group while any one of them is alive.
    held, submit = [], client.submit
    with patch.object(client, "submit", lambda *given, **named: held.append(submit(*given, **named)) or held[-1]):
        places = {tuple(executor.on_shards(lambda shard: (os.getpid(), id(shard.executor)))) for _ in range(40)}
    assert len(places) == 1 and len({pid for pid, _ in places.pop()}) == 2
