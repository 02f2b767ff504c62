"""k-means with each batch as one CUDA graph, and its inverted file at large k."""

import itertools

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs

import gpuclust
from gpuclust import KMeans
from gpuclust.backend import get_backend
from gpuclust.backend.protocol import Detail
from gpuclust.backend.subcluster_protocol import Clusters
from gpuclust.centroids.moves import _choose_moves
from gpuclust.centroids.plan import Plan
from gpuclust.centroids.replayed import ReplayedBatches

pytestmark = pytest.mark.cuda


def planned(monkeypatch, batches, passes=2, exchanges=0, rate=0.3):
    plan = Plan(passes, batches, batches, rate, 1.0, 0.0003, exchanges, 0)
    monkeypatch.setattr("gpuclust.algorithms.centroid.kmeans.plan_fit", lambda *_: plan)


def fit(X, device, weights=None, **options):
    # Poor first centres leave moves to make.
    return KMeans(12, init=X[np.argsort(X[:, 0])[:12]], random_state=0, device=device, **options).fit(X, None, weights)


@pytest.mark.parametrize(("metric", "weighted", "rate"), [("euclidean", False, 0.3), ("cosine", True, 0.95)])
def test_a_replayed_fit_takes_the_cpus_steps(cuda, monkeypatch, routes_taken, metric, weighted, rate):
    planned(monkeypatch, 9, passes=3, exchanges=2, rate=rate)
    X = make_blobs(500, 4, centers=12, random_state=0)[0]
    weights = np.random.default_rng(0).random(500) if weighted else None
    ours, theirs = (fit(X, device, weights, metric=metric) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=1e-9)
    assert routes_taken("cuda steps") == ["graphs", "graphs"]


def test_the_loss_in_fp16_is_the_cpus(cuda, monkeypatch):
    planned(monkeypatch, 8, passes=3, exchanges=1)
    X = make_blobs(400, 20, centers=12, random_state=0)[0]
    assert fit(X, "cuda").inertia_ == pytest.approx(fit(X, "cpu").inertia_, rel=1e-3)


@pytest.mark.parametrize("d", [3, 12])
def test_a_batch_is_one_graph_launch_and_no_wait(emulator, monkeypatch, d):
    X, counts = make_blobs(480, d, centers=12, random_state=0)[0], []
    for batches in (1, 8, 20):
        planned(monkeypatch, batches, exchanges=1)
        emulator.counts.clear()
        fit(X, "cuda")
        counts.append(emulator.counts.copy())
    _, few, many = counts  # The first fit also opens the device.
    assert (few["graph launches"], many["graph launches"]) == (2 * 8 + 4, 2 * 20 + 4)
    for name in ("launches", "operations", "synchronisations", "uploads", "downloads"):
        assert many[name] == few[name], name


def test_a_failed_capture_gives_the_same_bits_by_plain_launches(emulator, monkeypatch, routes_taken):
    planned(monkeypatch, 6, exchanges=1)
    X = make_blobs(300, 12, centers=12, random_state=0)[0]
    expected, steps = fit(X, "cuda"), get_backend("cuda").subclusters
    turn = steps.turn
    # This wait spoils the capture of the fourth step, after other graphs have run.
    monkeypatch.setattr(steps, "turn", lambda clusters: (clusters.centres.get(), turn(clusters))[1])
    np.testing.assert_array_equal(fit(X, "cuda").cluster_centers_, expected.cluster_centers_)
    assert routes_taken("cuda steps") == ["graphs"] * 3 + ["launches", "graphs"]


def test_a_replayed_fit_resumes_in_the_middle_of_a_pass(cuda, monkeypatch, tmp_path):
    planned(monkeypatch, 7, passes=3)
    X = make_blobs(300, 3, centers=12, random_state=0)[0]
    expected = fit(X, "cuda")
    run, calls = ReplayedBatches._run, itertools.count()

    def run_until_the_tenth(*given):
        if next(calls) == 9:
            raise KeyboardInterrupt
        run(*given)

    monkeypatch.setattr(ReplayedBatches, "_run", run_until_the_tenth)
    with pytest.raises(KeyboardInterrupt), gpuclust.checkpointing(tmp_path / "saved", seconds=0):
        fit(X, "cuda")
    assert list((tmp_path / "saved").glob("*.npz"))
    with gpuclust.checkpointing(tmp_path / "saved"):
        np.testing.assert_array_equal(fit(X, "cuda").cluster_centers_, expected.cluster_centers_)
    assert next(calls) == 3 * 7 + 1


@pytest.mark.parametrize("seed", range(6))
def test_the_device_chooses_the_hosts_moves(cuda, seed):
    random, k = np.random.default_rng(seed), (2, 33, 90)[seed % 3]
    centres, survey = random.normal(size=(k, 3)), random.random((4, k)) * [[20], [4], [9], [1]]
    survey[:2, 0] = 0
    expected = _choose_moves(get_backend("cpu"), centres, survey[0], survey[1], 0.65 * survey[2])
    clusters = Clusters(None, cuda.asarray(centres), None, False)
    moves = cuda.replay.choose_moves(cuda.points(centres), clusters, cuda.asarray(survey), 0.65).get()
    assert expected.size
    moves = moves[:, moves[0] >= 0]
    np.testing.assert_array_equal(moves[1], expected[1])
    # Two centres that are each other's nearest cost the same to merge, so either may be the one that leaves.
    np.testing.assert_array_equal(np.sort(moves[::2], axis=0), np.sort(expected[::2], axis=0))


@pytest.mark.parametrize("structured", [True, False])
def test_the_inverted_file_keeps_to_its_slack_or_declines(cuda, monkeypatch, force_route, structured):
    from gpuclust.backend.cuda import nearest_ivf

    force_route("cuda estimate", "ivf")
    monkeypatch.setattr("gpuclust.backend.cuda.tuning.MAX_IVF_FRACTION", 0.2)
    random, search, answers = np.random.default_rng(0), nearest_ivf.search, []
    monkeypatch.setattr(nearest_ivf, "search", lambda *given: answers.append(search(*given)) or answers[-1])
    X = make_blobs(500, 24, centers=30, random_state=0)[0] if structured else random.normal(size=(500, 24))
    centres, penalties, rows = X[400:] + 0.1, random.random(100), np.arange(0, 400, 2)
    found = (
        cuda.points(X)
        .quantized()
        .estimate_nearest(*map(cuda.asarray, (centres, rows)), Detail.RUNNER_UP, cuda.asarray(penalties), 0.003)
    )
    assert (answers[0] is not None) == structured
    exact = cdist(X[rows], centres, "sqeuclidean") + penalties
    for labels, squared in ((found.labels, found.squared), (found.second, found.runner_up)):
        np.testing.assert_allclose(squared.get(), exact[np.arange(200), labels.get()], rtol=0.01)
    assert exact[np.arange(200), found.labels.get()].sum() <= 1.003 * exact.min(axis=1).sum()
    assert (found.labels != found.second).all()
