"""What only larger inputs reach on the GPU (deep trees, batches, column ranges), and the cost of its loops."""

import numpy as np
import pytest
from sklearn.cluster import KMeans as ReferenceKMeans
from sklearn.datasets import make_blobs

import gpuclust
from gpuclust import KMeans
from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import Metric
from gpuclust.backend.protocol import Detail
from gpuclust.backend.routes import FORCED
from gpuclust.backend.selfcheck import check_kernels

pytestmark = pytest.mark.cuda


@pytest.fixture(params=["mma.sync", "wgmma"])
def either_loop(request, cuda, monkeypatch):
    """The CUDA backend with each main loop of the filter that its card can run."""
    from gpuclust.backend.cuda import launch
    from tests.emulator.machine import MACHINE
    from tests.emulator.plug import forget_card

    monkeypatch.setattr(MACHINE, "capability", 90)
    if request.param == "mma.sync":
        monkeypatch.setattr(launch, "NVRTC_FOR_WARPGROUPS", (999,))
    forget_card()
    request.addfinalizer(forget_card)
    if request.param == "wgmma" and not launch.current_card().warpgroups:
        pytest.skip("wgmma needs a Hopper card")
    return cuda


def test_the_self_check_passes_and_runs_every_kernel(either_loop, monkeypatch):
    from gpuclust.backend.cuda.launch import KERNELS, Kernel

    launched, launch = set(), Kernel.launch
    monkeypatch.setattr(Kernel, "launch", lambda self, *given: launched.add(self.name) or launch(self, *given))
    assert [(name, failure) for name, failure in check_kernels(either_loop) if failure] == []
    assert launched == {kernel.name for kernel in KERNELS}


def test_the_self_check_can_fail(cuda, monkeypatch):
    monkeypatch.setattr(type(cuda), "sum_by_label", lambda self, labels, values, count: self.xp.zeros(count))
    monkeypatch.setattr("gpuclust.backend.cuda.pairs.index", None)
    failures = dict(check_kernels(cuda, 24))
    assert failures["nearest centre, 2 columns, float64"] is None
    assert "5 of 5 values differ" in failures["segment sums"]
    assert "TypeError" in failures["euclidean distances and searches, tree, float64"]


@pytest.mark.parametrize("d", [2, 40])
def test_lloyd_follows_scikit_learn(cuda, d):
    X, _ = make_blobs(400, d, centers=5, cluster_std=6, random_state=0)
    ours = KMeans(9, algorithm="lloyd", init=X[:9], device="cuda").fit(X)
    theirs = ReferenceKMeans(9, init=X[:9], n_init=1).fit(X)
    assert ours.device_ == cuda.name and ours.n_iter_ == theirs.n_iter_
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_default_fit_from_device_rows_repeats_and_loads_on_the_cpu(cuda, metric, tmp_path):
    X, truth = make_blobs(900, 24, centers=12, random_state=0)
    X = X.astype(np.float16)
    model = KMeans(12, metric=metric, random_state=0, device="cuda").fit(cuda.asarray(X))
    assert len(set(zip(truth, model.labels_, strict=True))) == 12
    again = KMeans(12, metric=metric, random_state=0, device="cuda").fit(X)
    np.testing.assert_array_equal(again.cluster_centers_, model.cluster_centers_)
    np.testing.assert_array_equal(model.predict(cuda.asarray(X)).get(), model.labels_)
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(gpuclust.load(tmp_path / "model.npz", device="cpu").predict(X), model.labels_)


@pytest.mark.parametrize("algorithm", ["lloyd", "auto"])
def test_an_iteration_asks_little_of_the_card_and_moves_no_rows(emulator, monkeypatch, algorithm):
    monkeypatch.setitem(FORCED, "cuda steps", "launches")  # test_cuda_replay.py counts graphs.
    X = np.random.default_rng(0).normal(size=(1200, 12))

    def counts(passes):
        emulator.counts.clear(), emulator.kernels.clear()
        model = KMeans(40, algorithm=algorithm, init=X[:40], max_iter=passes, tol=0, device="cuda").fit(X)
        assert model.n_iter_ == passes
        return emulator.counts.copy(), emulator.kernels["filter_top2"]

    (short, few_searches), (long, more_searches) = counts(2), counts(5)
    each = {name: count / (more_searches - few_searches) for name, count in (long - short).items()}
    most = {"launches": 18, "operations": 40, "uploads": 2, "downloads": 4, "synchronisations": 5}
    assert all(each.get(name, 0) <= most[name] for name in most), each
    assert each.get("bytes moved", 0) < X.nbytes / 20


def test_a_search_of_quantized_points_never_waits(emulator):
    backend, X = get_backend("cuda"), np.random.default_rng(0).normal(size=(200, 30))
    quantized, centres = backend.points(X).quantized(), backend.asarray(X[:40])
    emulator.counts.clear()
    quantized.estimate_nearest(centres, detail=Detail.RUNNER_UP)
    assert emulator.counts["launches"] == 3 and not emulator.counts["synchronisations"] + emulator.counts["uploads"]


@pytest.mark.parametrize(("d", "route"), [(2, "direct"), (12, "tiles"), (40, "fp16 filter"), (2, "fp16 filter")])
@pytest.mark.parametrize("k", [1, 70])
def test_every_route_to_the_nearest_centre(cuda, force_route, d, route, k):
    force_route("cuda nearest", route)
    random = np.random.default_rng(0)
    X, centres = random.integers(3, size=(130, d)), random.integers(3, size=(k, d)).astype(float)
    rows, penalties = random.integers(130, size=99), random.integers(2, size=k).astype(float)
    squared = np.c_[np.square(X[rows, None] - centres).sum(axis=2) + penalties, np.full(99, np.inf)]
    found = cuda.points(X).nearest(*map(cuda.asarray, (centres, rows)), Detail.RUNNER_UP, cuda.asarray(penalties))
    np.testing.assert_array_equal([found.squared.get(), found.runner_up.get()], np.sort(squared)[:, :2].T)
    np.testing.assert_array_equal([found.labels.get(), found.second.get()], squared.argsort(kind="stable")[:, :2].T % k)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-9)])
def test_distances_by_products_in_many_blocks(cuda, monkeypatch, force_route, metric, dtype, tolerance):
    force_route("cuda distances", "product")
    monkeypatch.setattr("gpuclust.backend.cuda.memory.SCRATCH_BYTES", 120_000)
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 30)) + 50
    X[:70] = X[0] + 1e-5 * random.normal(size=(70, 30))  # a tile in which every pair cancels
    X[150], X[199] = X[100], 1e18 * X[199]
    X = X.astype(dtype)
    wide = X / np.linalg.norm(X.astype(float), axis=1, keepdims=True) if metric == "cosine" else X.astype(float)
    squared = np.square(wide[:, None] - wide).sum(axis=2)
    expected = {"euclidean": np.sqrt(squared), "sqeuclidean": squared, "cosine": squared / 2}[metric]
    with np.errstate(over="ignore"):
        expected, slack = expected.astype(dtype), 1e-7 if metric == "cosine" else 0  # unit rows are rounded
    whole = gpuclust.pairwise_distances(X, metric=metric, device="cuda")
    np.testing.assert_array_equal(whole, whole.T)
    np.testing.assert_allclose(whole, expected, rtol=tolerance + slack)
    part = gpuclust.pairwise_distances(X[20:], X[:170], metric=metric, device="cuda")
    np.testing.assert_allclose(part, expected[20:, :170], rtol=tolerance + slack)


def test_sums_of_more_entries_than_go_at_once(cuda, monkeypatch):
    monkeypatch.setattr("gpuclust.backend.cuda.sums.MAX_ENTRIES", 300)
    random = np.random.default_rng(0)
    X, labels = random.integers(9, size=(1000, 130)), random.integers(-1, 3, size=1000)
    sums, mass = cuda.xp.zeros((3, 130)), cuda.xp.zeros(3)
    cuda.points(X).add_sums(sums, mass, cuda.asarray(labels))
    np.testing.assert_array_equal(sums.get(), [X[labels == j].sum(axis=0) for j in range(3)])
    np.testing.assert_array_equal(mass.get(), np.bincount(labels[labels >= 0]))


@pytest.mark.parametrize("d", [2, 20])
@pytest.mark.parametrize(
    "job",
    [
        lambda X: gpuclust.DBSCAN(0.5 * X.shape[1] ** 0.5, device="cuda").fit(X),
        lambda X: gpuclust.nearest_neighbors(X, 3, device="cuda"),
        lambda X: gpuclust.metrics.dunn_score(X, np.arange(len(X)) % 3, device="cuda"),
        lambda X: gpuclust.GaussianMixture(3, init_params="random_from_data", tol=1e9, device="cuda").fit(X),
        lambda X: gpuclust.metrics.silhouette_score(X, np.arange(len(X)) % 3, device="cuda"),
    ],
    ids=["DBSCAN", "neighbours", "nearest other", "mixture", "silhouette"],
)
def test_requests_to_the_card_grow_far_slower_than_the_rows(emulator, job, d):
    """Eight times the rows may add a level to a tree, or ranges of columns, but nothing for each row."""
    counts = []
    for n in (150, 1200):
        emulator.counts.clear()
        job(np.random.default_rng(0).normal(size=(n, d)))
        counts.append(emulator.counts.copy())
    for name in ("launches", "operations", "uploads", "downloads", "synchronisations"):
        assert counts[1][name] <= 3 * counts[0][name], (name, counts)
    assert counts[1]["bytes moved"] <= 1200 * (4 * 8 * d + 600)


@pytest.mark.parametrize("splits", [1, 3])
def test_nearest_centres_in_batches_with_many_tiles_to_a_block(either_loop, monkeypatch, force_route, splits):
    force_route("cuda nearest", "fp16 filter")
    cuda = either_loop
    monkeypatch.setattr("gpuclust.backend.cuda.fp16_filter.choose_splits", lambda *_: splits)
    monkeypatch.setattr("gpuclust.backend.cuda.memory.SCRATCH_BYTES", 1000)
    random = np.random.default_rng(0)
    X, centres = random.normal(size=(1100, 33)), np.tile(random.normal(size=(512, 33)), (2, 1))[:850]
    expected = get_backend("cpu").points(X).nearest(centres, detail=Detail.RUNNER_UP)
    points = cuda.points(X)
    found = points.nearest(cuda.asarray(centres), detail=Detail.RUNNER_UP)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.get(), theirs, rtol=1e-12)
    estimated = points.quantized().estimate_nearest(cuda.asarray(centres), detail=Detail.RUNNER_UP)
    for labels, squared in ((estimated.labels, expected.squared), (estimated.second, expected.runner_up)):
        np.testing.assert_allclose(np.square(X - centres[labels.get()]).sum(axis=1), squared, rtol=3e-3)


def test_groups_that_are_skipped_can_still_hold_a_candidate(either_loop, monkeypatch, force_route):
    monkeypatch.setattr("gpuclust.backend.cuda.fp16_filter.choose_splits", lambda *_: 1)
    force_route("cuda nearest", "fp16 filter")
    random = np.random.default_rng(0)
    # Each row has four near centres that the filter cannot tell apart: two in early tiles, and two in late ones.
    X, centres = random.normal(size=(60, 20)), random.normal(size=(5300, 20))
    near = X + 0.1 * random.normal(size=X.shape)
    for first in (0, 300, 4500, 5200):
        centres[first : first + 60] = near + 1e-6 * random.normal(size=X.shape)
    order = np.square(X[:, None] - centres).sum(axis=2).argsort(axis=1)
    points, centres = either_loop.points(X), either_loop.asarray(centres)
    found = points.nearest(centres, detail=Detail.RUNNER_UP)
    np.testing.assert_array_equal([found.labels.get(), found.second.get()], order[:, :2].T)
    np.testing.assert_array_equal(points.nearest(centres).labels.get(), order[:, 0])


def searches(backend, X, radius, rows, with_components):
    n, put, xp = len(X), backend.asarray, backend.xp
    index, chosen = backend.pairs.index(backend.points(X), Metric()), put(rows)
    # Each query is a component by itself, so that none may give up.
    parts = np.where(np.isin(np.arange(n), rows), np.arange(n), rows[0] - 1)
    found = [
        *index.neighbors(9, rows=chosen),
        index.radius_sums(radius, rows=chosen)[0],
        *index.radius_sums(radius, rows=chosen, bandwidth=radius, moments=True),
        index.lowest_label(radius, put(np.arange(n) * 7 % 101 - 30), rows=chosen, earlier=True),
        *index.nearest_other(put(parts), put(np.arange(n) % 5 * radius**2 / 9), chosen, xp.full(n, np.inf)),
        *(index.components(radius, 6) if with_components else ()),
    ]
    return [to_host(result) for result in found]


@pytest.mark.parametrize(("n", "d", "radius"), [(1500, 2, 0.12), (1100, 5, 1.0), (34_000, 2, 1.0), (700, 20, 4.0)])
def test_deep_trees_and_many_ranges_of_columns(cuda, monkeypatch, n, d, radius):
    monkeypatch.setattr("gpuclust.backend.cuda.tuning.dbscan_route", lambda *_: "search")
    monkeypatch.setattr("gpuclust.backend.cuda.tuning.MAX_COLUMNS", 256)
    monkeypatch.setattr("gpuclust.backend.cuda.memory.SCRATCH_BYTES", 1000)
    monkeypatch.setattr("gpuclust.backend.cuda.tuning.QUERIES_BETWEEN_WAITS", 100)
    X, rows = np.random.default_rng(n).normal(size=(n, d)), np.linspace(1, n - 1, 20 if n > 2000 else 140, dtype=int)
    found, expected = (searches(backend, X, radius, rows, n < 2000) for backend in (cuda, get_backend("cpu")))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("spread", [0, 0.1])
def test_dense_blobs_are_joined_by_whole_nodes(cuda, force_route, spread):
    force_route("dbscan", "search")
    X, truth = make_blobs(2500, centers=[[0, 0], [9, 0], [0, 9]], cluster_std=spread, random_state=0)
    found = cuda.pairs.index(cuda.points(X), Metric()).components(2.0, 10)
    np.testing.assert_array_equal(found.roots.get(), np.unique(truth, return_index=True)[1][truth])


@pytest.mark.parametrize("d", [2, 40])
def test_the_filter_and_the_tree_leave_little_to_refine(emulator, monkeypatch, force_route, d):
    """Every test of results would pass with a bound that ruled out nothing."""
    backend, random = get_backend("cuda"), np.random.default_rng(0)
    points = backend.points(random.normal(size=(4096 if d == 2 else 600, d)) + 1000)
    if d == 2:
        tree = backend.pairs.index(points, Metric()).tree
        sides = (tree.highs - tree.lows).get()[:, :128]
        assert np.median(sides.max(axis=0)) < 0.5
        return
    force_route("cuda close calls", "host")
    counted, item = [], backend.xp.ndarray.item
    monkeypatch.setattr(backend.xp.ndarray, "item", lambda counter: counted.append(item(counter)) or counted[-1])
    points.nearest(backend.asarray(random.normal(size=(300, d)) + 1000))
    assert len(counted) == 1 and counted[0] < 6
