"""The approximate search against a naive float64 one."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gpuclust
from gpuclust import config_context, nearest_neighbors, neighbor_graph
from gpuclust.backend import get_backend
from gpuclust.neighbors import ivf_plan, ivf_stream


def manifold(n, d=48, inner=10, seed=0):
    random = np.random.default_rng(seed)
    return (np.tanh(random.normal(size=(n, inner)) @ np.random.default_rng(9).normal(size=(inner, d)) / 3)).astype("f")


def blobs(n, d, spread, count=30):
    random = np.random.default_rng(1)
    return random.normal(size=(count, d))[np.arange(n) * count // n] + spread * random.normal(size=(n, d))


def half_copies(n, distinct):
    X = manifold(n)
    X[n // 2 :] = X[np.arange(n - n // 2) % distinct]
    return X


SETS = {
    "manifold": manifold,
    "noise": lambda n: np.random.default_rng(0).normal(size=(n, 40)),
    "sorted clusters": lambda n: blobs(n, 40, 0.5),
    "tight clusters": lambda n: blobs(n, 40, 1e-4),
    "pairs of copies": lambda n: half_copies(n, n),
    "copies of one row": lambda n: half_copies(n, 1),
    "binary": lambda n: (manifold(n) > 0).astype(np.uint8) + np.eye(1, 48, dtype=np.uint8),
    "tiny copies": lambda n: 1e-25 * half_copies(n, 1).astype(float),
    "huge and offset": lambda n: 1e30 * (manifold(n).astype(float) + 100),
}


def true_recall(graph, X, metric="euclidean", queries=None, checked=1500):
    """Also asserts that the graph is well formed, and that its distances are true."""
    graph.checked()
    rows = np.random.default_rng(5).permutation(len(graph))[:checked]
    true = cdist((X if queries is None else queries)[rows].astype(float), X.astype(float), metric)
    listed = np.take_along_axis(true, graph.indices[rows], axis=1)
    np.testing.assert_allclose(graph.distances[rows], listed, rtol=1e-5, atol=1e-14 * true.max())
    if queries is None:
        true[np.arange(len(rows)), rows] = np.inf
    return (listed <= np.partition(true, graph.k - 1)[:, graph.k - 1, None] * (1 + 1e-9) + 1e-14 * listed.max()).mean()


@pytest.fixture
def ivf(force_route, monkeypatch):
    """Buckets in memory, even where brute force would be as cheap."""
    force_route("neighbor search", "ivf")
    monkeypatch.setitem(gpuclust.backend.routes.FORCED, "IVF plan", "probes")


@pytest.mark.parametrize("recall", [0.8, 0.99])
@pytest.mark.parametrize("name", SETS)
def test_the_recall_is_reached_and_reported(ivf, name, recall):
    X = SETS[name](6000)
    graph = neighbor_graph(X, 10, recall=recall, device="cpu")
    reached = true_recall(graph, X)
    assert reached >= recall - 0.01
    assert graph.recall == pytest.approx(reached, abs=0.03)


def test_a_low_recall_is_not_an_exact_search(routes_taken):
    X = manifold(12_000, inner=16)
    graph = neighbor_graph(X, 15, "cosine", recall=0.8, device="cpu")
    assert routes_taken("neighbor search") == ["ivf"] and routes_taken("IVF keys") == ["estimates"]
    assert 0.79 <= true_recall(graph, X, "cosine") < 0.95
    assert (graph.indices.dtype, graph.distances.dtype) == (np.int32, np.float32)


@pytest.mark.parametrize("keys", ["estimates", "exact"])
@pytest.mark.parametrize("route", ["ivf", "streamed"])
@pytest.mark.parametrize("with_queries", [False, True])
def test_both_backends(device, force_route, monkeypatch, keys, route, with_queries):
    force_route("neighbor search", route)
    force_route("IVF keys", keys)
    monkeypatch.setitem(gpuclust.backend.routes.FORCED, "IVF plan", "probes")
    monkeypatch.setattr(ivf_plan, "SAMPLE_QUERIES", 64)
    X, queries = manifold(300, 20, 4), manifold(150, 20, 4, seed=1) if with_queries else None
    graph = neighbor_graph(X, 5, "cosine", recall=0.95, queries=queries, device=device)
    assert true_recall(graph, X, "cosine", queries) >= 0.93


def test_codes_that_lose_the_recall_are_given_up(ivf, monkeypatch, routes_taken):
    monkeypatch.setattr(ivf_plan, "candidate_count", lambda *_: 16)
    X = blobs(5000, 40, 1e-4)
    assert true_recall(neighbor_graph(X, 10, device="cpu"), X) >= 0.94
    assert routes_taken("IVF keys") == ["estimates", "exact"]


def test_float32_tiles_serve_cpus_without_int8(ivf, force_route):
    force_route("IVF scan", "float32")
    X = manifold(4000)
    assert true_recall(neighbor_graph(X, 10, device="cpu"), X) >= 0.94


@pytest.mark.parametrize("k", [1, 8, 50, 130])
def test_any_k(ivf, k):
    X = manifold(3000).astype(np.float16)
    assert true_recall(neighbor_graph(X, k, "cosine", device="cpu"), X, "cosine") >= 0.94


def test_rows_of_small_buckets_still_get_k_neighbours(ivf):
    X = np.vstack([blobs(3000, 40, 0.01, count=100), 50 * np.eye(40)])
    assert true_recall(neighbor_graph(X, 20, recall=0.5, device="cpu"), X, checked=len(X)) >= 0.49


def test_one_overflowing_row_spoils_nothing(ivf):
    X = manifold(3000).astype(float)
    X[7] *= 1e30
    assert true_recall(neighbor_graph(X, 10, device="cpu"), X) >= 0.94


def test_copies_cost_linear_work(ivf, monkeypatch):
    ann, pairs = get_backend("cpu").ann, []
    scan = ann.scan

    def counting(queries, first, asking, lists, indexed, buckets, *more):
        pairs.append(np.diff(asking.starts) @ np.diff(buckets.starts))
        scan(queries, first, asking, lists, indexed, buckets, *more)

    monkeypatch.setattr(ann, "scan", counting)
    neighbor_graph(half_copies(20_000, 1), 10, device="cpu")
    assert 0 < sum(pairs) < 10_000**2 / 2


@pytest.mark.parametrize("route", ["ivf", "streamed"])
def test_the_same_bits_on_any_number_of_threads(force_route, route):
    force_route("neighbor search", route)
    X, graphs = half_copies(12_000, 300), []
    for threads in (1, 2, 5):
        with config_context(threads=threads, memory="4MB" if route == "streamed" else None):
            graphs.append(neighbor_graph(X, 10, device="cpu"))
    for graph in graphs[1:]:
        assert np.array_equal(graph.indices, graphs[0].indices) and np.array_equal(graph.distances, graphs[0].distances)


@pytest.mark.parametrize("name", ["manifold", "noise", "tight clusters", "copies of one row"])
def test_rows_beyond_the_budget_are_streamed(tmp_path, routes_taken, name):
    X = SETS[name](8000)
    np.save(tmp_path / "rows.npy", X)
    with config_context(memory="1.5MB"):
        graph = neighbor_graph(gpuclust.open_dataset(tmp_path / "rows.npy"), 10, device="cpu")
    assert routes_taken("neighbor search") == ["streamed"] and isinstance(graph.indices.base, np.memmap)
    assert true_recall(graph, X) >= 0.94


def test_a_streamed_search_resumes(tmp_path, monkeypatch):
    X, find, calls = manifold(8000), ivf_stream.StreamedSearch._pairs, []

    def search(fails_after=None):
        def failing(*arguments):
            if len(calls) == fails_after:
                raise KeyboardInterrupt
            calls.append(1)
            return find(*arguments)

        calls.clear()
        monkeypatch.setattr(ivf_stream.StreamedSearch, "_pairs", failing)
        with config_context(memory="2MB"), gpuclust.checkpointing(tmp_path / "saved", seconds=0):
            return neighbor_graph(X, 10, device="cpu")

    whole, blocks = search(), len(calls)
    with pytest.raises(KeyboardInterrupt):
        search(fails_after=blocks - 3)
    assert np.array_equal(search().indices, whole.indices) and len(calls) == 3
    assert not (tmp_path / "saved").exists()


def test_dask_workers_search_their_shards(tmp_path, routes_taken):
    distributed = pytest.importorskip("distributed")
    X = manifold(5000)
    np.save(tmp_path / "rows.npy", X)
    options = {"n_workers": 2, "threads_per_worker": 1, "processes": False, "dashboard_address": None}
    with distributed.Client(**options) as client, config_context(scheduler=client):
        graph = neighbor_graph(gpuclust.open_dataset(tmp_path / "rows.npy"), 10, device="cpu")
    assert routes_taken("neighbor search") == ["streamed"]
    assert true_recall(graph, X) >= 0.94


def test_exact_is_taken_where_it_is_as_cheap_and_for_other_metrics(routes_taken):
    X = manifold(500)
    for metric in ("cosine", "manhattan"):
        loose, exact = (nearest_neighbors(X, 5, metric, recall=recall, device="cpu") for recall in (0.5, 1))
        assert all(np.array_equal(*pair) for pair in zip(loose, exact, strict=True))
        assert neighbor_graph(X, 5, metric, device="cpu").recall == 1
    noise = np.random.default_rng(0).normal(size=(9000, 200))
    assert neighbor_graph(noise, 5, recall=0.999, device="cpu").recall == 1
    assert routes_taken("IVF plan") == ["exact"]


@pytest.mark.parametrize("recall", [0, -0.1, 1.01, np.nan, "high", None, True])
def test_a_bad_recall_is_refused(recall):
    with pytest.raises(ValueError, match="recall must be above 0 and at most 1"):
        neighbor_graph(manifold(20), 3, recall=recall)


def test_impossible_requests_are_refused():
    with pytest.raises(ValueError, match="k=20 is more than the 19 rows"):
        neighbor_graph(manifold(20), 20)
    with pytest.raises(ValueError, match="queries have 3 columns"):
        neighbor_graph(manifold(20), 2, queries=np.ones((2, 3)))


def test_rows_without_structure_are_searched_exactly_against_themselves(routes_taken):
    """The first round would scan about half of all pairs, which is more than an exact search that sees each once."""
    X = np.random.default_rng(0).standard_normal((20_000, 48), np.float32)
    assert neighbor_graph(X, 15, device="cpu").recall == 1
    assert routes_taken("IVF plan") == ["exact"]
