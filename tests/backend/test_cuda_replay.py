"""k-means on the device: seeding, each batch and pass as one CUDA graph, and its inverted file at large k."""

import itertools

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.datasets import make_blobs

import gpuclust
from gpuclust import KMeans
from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Detail
from gpuclust.backend.subcluster_protocol import Clusters
from gpuclust.centroids.lloyd import lloyd
from gpuclust.centroids.moves import _choose_moves, random_normal, rearrange_on_device
from gpuclust.centroids.plan import Plan
from gpuclust.centroids.replayed import ReplayedBatches, ReplayedPasses
from gpuclust.centroids.seeding import kmeans_plus_plus
from gpuclust.data.executor import ResidentExecutor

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


def test_graphs_leave_the_fp16_rows_when_those_become_too_coarse(cuda, monkeypatch, force_route):
    planned(monkeypatch, 4, passes=3)
    X = make_blobs(240, 12, centers=12, cluster_std=0.002, center_box=(-100, 100), random_state=0)[0]
    quantized, answers = ResidentExecutor.quantized, []

    def in_the_first_pass(executor, _tolerance):
        answers.append(quantized(executor, 0 if answers else np.inf))
        return answers[-1]

    monkeypatch.setattr(ResidentExecutor, "quantized", in_the_first_pass)
    replayed = fit(X, "cuda")
    assert answers[0] is not answers[1]
    answers.clear()
    force_route("cuda steps", "launches")
    np.testing.assert_array_equal(replayed.cluster_centers_, fit(X, "cuda").cluster_centers_)


def seeds(device, X, k, weights=None, growth=0.5, trials=4, first=1, seed=0):
    backend = get_backend(device)
    rows = ResidentExecutor(backend, backend.points(X), X.dtype, weights)
    return kmeans_plus_plus(rows, k, np.random.default_rng(seed), growth, trials, first)


@pytest.mark.parametrize(("d", "weighted"), [(2, True), (12, False)])
def test_seeding_chooses_the_cpus_rows_with_waits_that_do_not_grow(emulator, d, weighted):
    random, waits = np.random.default_rng(0), []
    X, weights = random.normal(size=(700, d)), random.integers(3, size=700).astype(float) if weighted else None
    for k in (2, 2, 40):  # The first call also opens the device.
        emulator.counts.clear()
        np.testing.assert_array_equal(seeds("cuda", X, k, weights), seeds("cpu", X, k, weights))
        waits.append([emulator.counts[name] for name in ("synchronisations", "uploads", "downloads")])
    assert waits[1] == waits[2]


def test_seeding_without_trials_draws_distinct_rows_as_good_as_the_cpus(cuda):
    X, losses = make_blobs(400, 2, centers=30, cluster_std=0.3, random_state=0)[0], {"cpu": 0, "cuda": 0}
    for device, seed in itertools.product(losses, range(20)):
        chosen = seeds(device, X, 60, None, 2, 1, 3, seed)
        assert len(set(chosen)) == 60
        losses[device] += cdist(X, X[chosen], "sqeuclidean").min(axis=1).sum()
    assert losses["cuda"] < 1.1 * losses["cpu"]


@pytest.mark.parametrize("X", [np.repeat(np.eye(3), 5, axis=0), 10.0 ** np.arange(12)[:, None]])
def test_seeding_that_runs_short_of_distinct_rows_is_done_as_on_the_cpu(cuda, X):
    np.testing.assert_array_equal(*(seeds(device, X, 12) for device in ("cuda", "cpu")))


@pytest.mark.parametrize(
    ("d", "weighted", "empty", "max_iter", "counted_on"),
    [(2, True, 0, 300, None), (2, True, 2, 11, None), (12, False, 2, 5, "device"), (12, False, 0, 3, "host")],
)
def test_replayed_lloyd_follows_scikit_learn(cuda, monkeypatch, force_route, d, weighted, empty, max_iter, counted_on):
    if counted_on == "host":
        monkeypatch.setattr("gpuclust.backend.cuda.tuning.MAX_MASK_FRACTION", 1e-9)
    if counted_on:
        force_route("cuda nearest", "fp16 filter")
        force_route("cuda close calls", counted_on)
    force_route("cuda steps", "graphs")
    random = np.random.default_rng(1)
    X = random.normal(size=(900 if d == 2 else 200, d))
    weights, init = random.random(len(X)) if weighted else None, X[:9] + 100 * (np.arange(9) < empty)[:, None]
    options = {"n_clusters": 9, "init": init, "max_iter": max_iter, "tol": 0, "n_init": 1}
    ours = KMeans(algorithm="lloyd", device="cuda", **options).fit(X, None, weights)
    theirs = cluster.KMeans(**options).fit(X, None, weights)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-10)
    assert ours.n_iter_ == theirs.n_iter_ >= min(max_iter, 17)


@pytest.mark.parametrize("spherical", [False, True])
def test_replayed_lloyd_reports_only_the_iterations_that_count(cuda, spherical):
    X, results = np.random.default_rng(0).normal(size=(300, 3)), []
    for backend in (cuda, get_backend("cpu")):
        rows, reported = ResidentExecutor(backend, backend.points(X, spherical), X.dtype, None), []
        first = rows.take(np.array([0, 0, 1, 2, 3]))  # The copy starts empty.
        centres, iterations = lloyd(rows, first, 300, 1e-2, spherical, reported.append)
        assert sum(reported) == iterations > 2
        results.append((to_host(centres), iterations))
    np.testing.assert_allclose(results[0][0], results[1][0], rtol=1e-9)
    assert results[0][1] == results[1][1]


@pytest.mark.parametrize(("metric", "max_iter"), [("euclidean", 300), ("cosine", 300), ("euclidean", 3)])
def test_replayed_full_passes_end_where_the_hosts_loop_does(cuda, monkeypatch, force_route, metric, max_iter):
    force_route("cuda steps", "graphs")
    X, weights = make_blobs(300, 4, centers=12, random_state=0)[0], np.random.default_rng(0).random(300)
    ours, on_cpu = (fit(X, device, weights, metric=metric, max_iter=max_iter) for device in ("cuda", "cpu"))
    assert ours.inertia_ == pytest.approx(on_cpu.inertia_, rel=1e-3)

    # Of two centres that are each other's nearest, rounding decides which moves, so both loops get the device's choice.
    def rearrange(backend, clusters, trust, random):
        normal = backend.asarray(random_normal(clusters.centres, random))
        return int((rearrange_on_device(backend, backend.points(X), clusters, trust, normal)[0] >= 0).sum())

    monkeypatch.setattr("gpuclust.centroids.full_passes.rearrange", rearrange)
    monkeypatch.setattr(ReplayedPasses, "suit", lambda _executor: False)
    theirs = fit(X, "cuda", weights, metric=metric, max_iter=max_iter)
    np.testing.assert_array_equal(ours.cluster_centers_, theirs.cluster_centers_)
    assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize("algorithm", ["auto", "lloyd"])
def test_a_pass_is_one_graph_launch_and_eight_share_a_wait(emulator, algorithm):
    X, counts = np.random.default_rng(0).normal(size=(900, 2)) ** 3, []
    for passes in (1, 8, 16):  # The first fit also opens the device.
        emulator.counts.clear()
        assert fit(X, "cuda", algorithm=algorithm, max_iter=passes, tol=0).n_iter_ == passes
        counts.append(emulator.counts.copy())
    more = counts[2] - counts[1]
    assert (more["graph launches"], more["synchronisations"], more["launches"]) == (8, 1, 0)
    assert more["operations"] <= 1 and more["uploads"] <= 1 and counts[1]["synchronisations"] <= 8


@pytest.mark.parametrize("algorithm", ["auto", "lloyd"])
def test_replayed_passes_resume_and_run_as_plain_launches(cuda, monkeypatch, tmp_path, force_route, algorithm):
    X = np.random.default_rng(0).normal(size=(900, 2)) ** 3
    options = {"algorithm": algorithm, "max_iter": 12, "tol": 0}
    expected, wait, calls = fit(X, "cuda", **options), ReplayedPasses.wait, itertools.count()

    def wait_until_the_second(*given):
        if next(calls) == 1:
            raise KeyboardInterrupt
        return wait(*given)

    monkeypatch.setattr(ReplayedPasses, "wait", wait_until_the_second)
    with pytest.raises(KeyboardInterrupt), gpuclust.checkpointing(tmp_path / "saved", seconds=0):
        fit(X, "cuda", **options)
    force_route("cuda steps", "launches")
    with gpuclust.checkpointing(tmp_path / "saved"):
        resumed = fit(X, "cuda", **options)
    np.testing.assert_array_equal(resumed.cluster_centers_, expected.cluster_centers_)
    assert (resumed.n_iter_, next(calls)) == (12, 3)


@pytest.mark.parametrize(("counted_on", "waits"), [("device", 0), ("host", 1)])
@pytest.mark.parametrize("capability", [86, 90])
def test_close_calls_are_exact_wherever_they_are_counted(
    emulator, monkeypatch, force_route, counted_on, waits, capability
):
    monkeypatch.setattr("gpuclust.backend.cuda.tuning.ENOUGH_WARPS", 8)  # Each warp then searches for several rows.
    emulator.capability = capability
    force_route("cuda nearest", "fp16 filter")
    force_route("cuda close calls", counted_on)
    random, backend = np.random.default_rng(0), get_backend("cuda")
    # Only the rows around the three close centres need a second search, and they fill less than one of three blocks.
    centres = 10 * random.normal(size=(8, 12))
    centres[:3] = centres[0] + 1e-6 * random.normal(size=(3, 12))
    X = centres[random.integers(8, size=300)] + random.normal(size=(300, 12))
    points, on_device = backend.points(X), backend.asarray(centres)
    points.quantized()
    emulator.counts.clear()
    labels = points.nearest(on_device).labels
    assert emulator.counts["synchronisations"] == waits
    np.testing.assert_array_equal(labels.get(), cdist(X, centres).argmin(axis=1))


@pytest.mark.parametrize("seed", range(6))
def test_the_device_chooses_the_hosts_moves(cuda, seed):
    random, k = np.random.default_rng(seed), (2, 33, 90)[seed % 3]
    centres, survey = random.normal(size=(k, 3)), random.random((4, k)) * [[20], [4], [9], [1]]
    survey[:2, 0] = 0
    expected = _choose_moves(get_backend("cpu"), centres, survey, 0.65)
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
