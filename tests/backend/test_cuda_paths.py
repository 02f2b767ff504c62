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
from gpuclust.backend.selfcheck import check_kernels

pytestmark = pytest.mark.cuda


@pytest.fixture(params=["mma.sync", "wgmma"])
def either_loop(request, cuda, monkeypatch):
    """The CUDA backend with each main loop of the screen that its card can run."""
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
    assert failures["nearest centre, 2 columns"] is None
    assert "5 of 5 values differ" in failures["segment sums"]
    assert "TypeError" in failures["euclidean distances and searches, tree"]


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
def test_an_iteration_asks_little_of_the_card_and_moves_no_rows(emulator, algorithm):
    X = np.random.default_rng(0).normal(size=(1200, 12))

    def counts(passes):
        emulator.counts.clear(), emulator.kernels.clear()
        model = KMeans(40, algorithm=algorithm, init=X[:40], max_iter=passes, tol=0, device="cuda").fit(X)
        assert model.n_iter_ == passes
        return emulator.counts.copy(), emulator.kernels["screen_leaders"]

    (short, few_searches), (long, more_searches) = counts(2), counts(5)
    each = {name: count / (more_searches - few_searches) for name, count in (long - short).items()}
    most = {"launches": 18, "operations": 40, "uploads": 2, "downloads": 4, "synchronisations": 5}
    assert all(each.get(name, 0) <= most[name] for name in most), each
    assert each.get("bytes moved", 0) < X.nbytes / 20


def test_a_search_of_narrowed_points_never_waits(emulator):
    backend, X = get_backend("cuda"), np.random.default_rng(0).normal(size=(200, 30))
    narrow, centres = backend.points(X).narrowed(), backend.asarray(X[:40])
    emulator.counts.clear()
    narrow.nearest(centres, detail=Detail.RUNNER_UP)
    assert emulator.counts["launches"] == 3 and not emulator.counts["synchronisations"] + emulator.counts["uploads"]


@pytest.mark.parametrize("splits", [1, 3])
def test_nearest_centres_in_batches_with_many_tiles_to_a_block(either_loop, monkeypatch, splits):
    cuda = either_loop
    monkeypatch.setattr("gpuclust.backend.cuda.screen.choose_splits", lambda *_: splits)
    monkeypatch.setattr("gpuclust.backend.cuda.memory.SCRATCH_BYTES", 1000)
    random = np.random.default_rng(0)
    X, centres = random.normal(size=(1100, 33)), np.tile(random.normal(size=(512, 33)), (2, 1))[:850]
    expected = get_backend("cpu").points(X).nearest(centres, detail=Detail.RUNNER_UP)
    points = cuda.points(X)
    found = points.nearest(cuda.asarray(centres), detail=Detail.RUNNER_UP)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.get(), theirs, rtol=1e-12)
    estimated = points.narrowed().nearest(cuda.asarray(centres), detail=Detail.RUNNER_UP)
    for labels, squared in ((estimated.labels, expected.squared), (estimated.second, expected.runner_up)):
        np.testing.assert_allclose(np.square(X - centres[labels.get()]).sum(axis=1), squared, rtol=3e-3)


def test_groups_that_are_skipped_still_count_as_doubt(either_loop, monkeypatch):
    monkeypatch.setattr("gpuclust.backend.cuda.screen.choose_splits", lambda *_: 1)
    monkeypatch.setattr("gpuclust.backend.cuda.nearest.SCREEN_OVERHEAD", 0)
    random = np.random.default_rng(0)
    # Each row has four near centres that the screen cannot tell apart: two in early tiles, and two in late ones.
    X, centres = random.normal(size=(60, 20)), random.normal(size=(3300, 20))
    near = X + 0.1 * random.normal(size=X.shape)
    for first in (0, 300, 2500, 3200):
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
        *index.neighbours(9, rows=chosen),
        index.radius_sums(radius, rows=chosen)[0],
        *index.radius_sums(radius, rows=chosen, bandwidth=radius, moments=True),
        index.lowest_label(radius, put(np.arange(n) * 7 % 101 - 30), rows=chosen, earlier=True),
        *index.nearest_other(put(parts), put(np.arange(n) % 5 * radius**2 / 9), chosen, xp.full(n, np.inf)),
        *(index.components(radius, 6) if with_components else ()),
    ]
    return [to_host(result) for result in found]


@pytest.mark.parametrize(("n", "d", "radius"), [(1500, 2, 0.12), (1100, 5, 1.0), (34_000, 2, 1.0), (700, 20, 4.0)])
def test_deep_trees_and_many_ranges_of_columns(cuda, monkeypatch, n, d, radius):
    monkeypatch.setattr("gpuclust.backend.cuda.marks.MOST_COLUMNS", 256)
    monkeypatch.setattr("gpuclust.backend.cuda.memory.SCRATCH_BYTES", 1000)
    monkeypatch.setattr("gpuclust.backend.cuda.tree.QUERIES_BETWEEN_WAITS", 100)
    X, rows = np.random.default_rng(n).normal(size=(n, d)), np.linspace(1, n - 1, 20 if n > 2000 else 140, dtype=int)
    found, expected = (searches(backend, X, radius, rows, n < 2000) for backend in (cuda, get_backend("cpu")))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("spread", [0, 0.1])
def test_dense_blobs_are_joined_by_whole_nodes(cuda, spread):
    X, truth = make_blobs(2500, centers=[[0, 0], [9, 0], [0, 9]], cluster_std=spread, random_state=0)
    found = cuda.pairs.index(cuda.points(X), Metric()).components(2.0, 10)
    np.testing.assert_array_equal(found.roots.get(), np.unique(truth, return_index=True)[1][truth])


@pytest.mark.parametrize("d", [2, 40])
def test_the_screen_and_the_tree_leave_little_to_measure(emulator, monkeypatch, d):
    """Every test of results would pass with a bound that ruled out nothing."""
    backend, random = get_backend("cuda"), np.random.default_rng(0)
    points = backend.points(random.normal(size=(4096 if d == 2 else 600, d)) + 1000)
    if d == 2:
        tree = backend.pairs.index(points, Metric()).tree
        sides = (tree.highs - tree.lows).get()[:, :128]
        assert np.median(sides.max(axis=0)) < 0.5
        return
    counted, item = [], backend.xp.ndarray.item
    monkeypatch.setattr(backend.xp.ndarray, "item", lambda doubtful: counted.append(item(doubtful)) or counted[-1])
    points.nearest(backend.asarray(random.normal(size=(300, d)) + 1000))
    assert len(counted) == 1 and counted[0] < 6
