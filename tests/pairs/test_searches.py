"""Every search of an index, on every route to it, against SciPy's distances."""

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from gpuclust import config_context
from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.cpu import kd_tree, tuning
from gpuclust.backend.cpu.pairs.planner import Job
from gpuclust.backend.metric import parse_metric
from gpuclust.neighbors.index import as_queries, open_index
from tests.backend.test_nearest_routes import FILTERS, needs_int8


def reference(a, b, metric):
    if metric == "haversine":
        return haversine_distances(a, b)
    name, _, p = metric.partition(":")
    return cdist(a.astype(float), b.astype(float), name, **({"p": float(p)} if p else {}))


def make_rows(shape, n, d, seed):
    random = np.random.default_rng(seed)
    if shape == "places":
        spots = random.uniform([-1.5, -3], [1.5, 3], (5, 2))[random.integers(5, size=n)]
        return spots + random.uniform(-0.07, 0.07, (n, 2))
    if shape == "ties":
        return random.integers(3, size=(n // 3 + 1, d))[random.integers(n // 3 + 1, size=n)].astype(np.uint8)
    rows = random.normal(size=(6, d))[random.integers(6, size=n)] * 3 + random.normal(size=(n, d))
    if shape == "outlier":
        rows[n // 2], rows[n // 3] = 1e9, -1e30
    return (rows + 1e4).astype(np.float32) if shape == "shifted" else rows


def check_searches(device, metric, shape, n, d, k=7):
    """Ask one index everything, and return it."""
    backend, random = get_backend(device), np.random.default_rng(n + d)
    both = make_rows(shape, n + 70, d, d)
    X, Y = both[:n], both[n:]
    name, _, p = metric.partition(":")
    own, across = reference(X, X, metric), reference(Y, X, metric)
    np.fill_diagonal(own, 0)
    levels = np.unique(own)
    place = np.searchsorted(levels, np.median(np.sort(own)[:, 5]))
    # On whole numbers the radius is a distance that occurs, to show that the bound is inclusive.
    radius = levels[place] if shape == "ties" else levels[place : place + 2].mean()
    subset, weights = random.permutation(n)[: n // 2], random.integers(4, size=n).astype(float)
    labels, put = random.integers(-20, 40, n), backend.asarray
    with backend.active():
        index = open_index(X, backend, parse_metric(name, float(p) if p else None))
        queries = as_queries(Y, index, backend)
        apart = own + np.diag(np.full(n, np.inf))
        for asked, rows, full, others in (
            (None, None, own, apart),
            (None, put(subset), own[subset], apart[subset]),
            (queries, None, across, across),
        ):
            found = index.neighbors(k, asked, rows)
            np.testing.assert_allclose(
                index.metric.distance(to_host(found.reduced)), np.sort(others)[:, :k], rtol=1e-9, atol=1e-15
            )
            if shape != "outlier":
                np.testing.assert_array_equal(to_host(found.rows), np.argsort(others, kind="stable")[:, :k])
            near = full <= radius
            np.testing.assert_array_equal(to_host(index.radius_sums(radius, asked, rows)[0]), near.sum(axis=1))
            weighted = index.radius_sums(radius, asked, rows, put(weights))[0]
            np.testing.assert_array_equal(to_host(weighted), near @ weights)
            lowest = index.lowest_label(radius, put(labels), asked, rows)
            np.testing.assert_array_equal(to_host(lowest), least_or_none(near & (labels >= 0), labels))
        earlier = index.lowest_label(radius, put(labels), rows=put(subset), earlier=True)
        expected = least_or_none(np.tril(own <= radius, -1) & (labels >= 0), labels)[subset]
        np.testing.assert_array_equal(to_host(earlier), expected)
        if metric == "euclidean":
            for bandwidth in (None, radius + 1):
                kernel = (across <= radius) * weights * (np.exp(-0.5 * (across / bandwidth) ** 2) if bandwidth else 1)
                mass, sums = index.radius_sums(radius, queries, None, put(weights), bandwidth, moments=True)
                np.testing.assert_allclose(to_host(mass), kernel.sum(axis=1), rtol=1e-9)
                np.testing.assert_allclose(to_host(sums), kernel @ X, rtol=1e-9, atol=1e-9)
        for scale, least, given in ((1, 0, None), (1, 6, None), (1, 8, weights), (2, n // 8, None)):
            found = index.components(scale * radius, least, None if given is None else put(given))
            roots, core = components(own <= scale * radius, least, np.ones(n) if given is None else given)
            np.testing.assert_array_equal(to_host(found.core), core)
            np.testing.assert_array_equal(to_host(found.roots), roots)
    return index


def least_or_none(near, labels):
    return np.where(near.any(axis=1), np.where(near, labels, 2**40).min(axis=1), -1)


def components(near, least, weights):
    core = near @ weights >= least
    parts = connected_components(near & core & core[:, None])[1]
    return least_or_none(near & core, np.unique(parts, return_index=True)[1][parts]), core


@pytest.mark.parametrize(
    ("metric", "shape", "d"),
    [
        *[("euclidean", "blobs", d) for d in (1, 2, 3, 15, 17, 100)],
        *[("euclidean", shape, d) for shape in ("ties", "shifted", "outlier") for d in (3, 40)],
        *[(metric, "blobs", d) for metric in ("cosine", "cityblock", "minkowski:3") for d in (3, 35)],
        *[(metric, "ties", d) for metric in ("sqeuclidean", "chebyshev") for d in (4, 34)],
        ("minkowski:0.7", "blobs", 2),
        ("minkowski:1.5", "blobs", 34),
        ("haversine", "places", 2),
    ],
)
def test_searches_follow_their_definitions(device, metric, shape, d):
    check_searches(device, metric, shape, 150, d)


@pytest.mark.parametrize("k", [1, 31, 33, 129])
@pytest.mark.parametrize("d", [2, 33])
def test_any_number_of_neighbors(device, k, d):
    check_searches(device, "euclidean", "ties", 130, d, k)


SHAPES = ["blobs", "ties", "shifted", "outlier"]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_tree_on_the_cpu(monkeypatch, force_route, shape):
    force_route("pairs", "tree")
    monkeypatch.setattr(kd_tree, "SUBTREE", 100)  # so that it grows in several rounds
    with config_context(threads=3):
        check_searches("cpu", "euclidean", shape, 700, 4)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", [*FILTERS, pytest.param("projected", marks=needs_int8)])
def test_every_filter_on_the_cpu(force_route, kind, shape):
    force_route("filter", kind)
    force_route("pairs.tiles", "grouped")
    with config_context(threads=3):
        check_searches("cpu", "euclidean", shape, 700, 40)


@pytest.mark.parametrize("route", ["one_pass", "three_passes"])
def test_both_routes_to_components(force_route, route):
    force_route("pairs", "brute_force")
    force_route("dbscan", "search")
    force_route("components", route)
    check_searches("cpu", "euclidean", "blobs", 600, 3)


@pytest.mark.parametrize("d", [8, 70])
def test_probed_plans_are_as_exact(monkeypatch, force_route, d):
    force_route("pairs.plan", "probed")
    # Let a job this small weigh every option, as a large one does.
    for name in ("MIN_GROUPED_ROWS", "MIN_PROJECTED_PAIRS", "CHEAP_TREE_CYCLES"):
        monkeypatch.setattr(tuning, name, 1)
    check_searches("cpu", "euclidean", "blobs", 600, d)


def test_the_plan_suits_the_data(routes_taken):
    random = np.random.default_rng(0)
    sheet = random.uniform(size=(20_000, 2)) @ random.normal(size=(2, 12))
    noise = random.normal(size=(20_000, 24))
    for rows in (sheet, noise):
        open_index(rows, get_backend("cpu"), parse_metric("euclidean")).planner.plan(Job(None, None, k=5))
    assert routes_taken("pairs.plan") == ["probed", "probed"] and routes_taken("pairs") == ["tree", "brute_force"]


def test_heavy_tails_keep_the_tree_shallow():
    rows = 1.3 ** np.arange(1200.0)[:, None]
    index = open_index(rows, get_backend("cpu"), parse_metric("euclidean"))
    assert index.planner.tree.nodes[:, kd_tree.DEPTH].max() < kd_tree.MAX_DEPTH
    np.testing.assert_array_equal(index.neighbors(1).rows[1:, 0], np.arange(1199))


@pytest.mark.parametrize("d", [2, 40])
def test_many_copies_of_one_row(d):
    index = open_index(np.ones((30_000, d)), get_backend("cpu"), parse_metric("euclidean"))
    found = index.neighbors(3)
    assert not found.reduced.any()
    assert (found.rows[3:] == [0, 1, 2]).all()


def assert_nearest(rows, k):
    found = open_index(rows, get_backend("cpu"), parse_metric("euclidean")).neighbors(k)
    squared = cdist(rows, rows, "sqeuclidean") + np.diag(np.full(len(rows), np.inf))
    np.testing.assert_allclose(found.reduced, np.sort(squared)[:, :k], rtol=1e-12)
    np.testing.assert_array_equal(found.rows, np.argsort(squared, kind="stable")[:, :k])


@pytest.mark.parametrize(("shape", "k"), [("blobs", 1), ("blobs", 16), ("blobs", 300), ("ties", 9), ("shifted", 9)])
@pytest.mark.parametrize("tiles", ["plain", "grouped"])
@pytest.mark.parametrize("kind", [*FILTERS, pytest.param("projected", marks=needs_int8)])
def test_each_pair_once_finds_the_same_neighbors(force_route, kind, tiles, shape, k):
    for job, route in (("filter", kind), ("pairs.tiles", tiles), ("top_k", "symmetric")):
        force_route(job, route)
    with config_context(threads=3):
        assert_nearest(make_rows(shape, 1200, 40, k), k)


@pytest.mark.parametrize("route", ["symmetric", "one_way"])
def test_full_lists_and_overflowing_rows_lose_no_neighbor(monkeypatch, force_route, route):
    force_route("top_k", route)
    monkeypatch.setattr(tuning, "listed_candidates", lambda k: 4)
    rows = make_rows("blobs", 1200, 40, 0)
    assert_nearest(rows, 9)
    rows[::100] *= 1e25
    found = open_index(rows, get_backend("cpu"), parse_metric("euclidean")).neighbors(9)
    np.testing.assert_allclose(found.reduced, np.sort(cdist(rows, rows, "sqeuclidean"))[:, 1:10], rtol=1e-12)


@needs_int8
@pytest.mark.parametrize("route", ["symmetric", "one_way"])
def test_wrong_guesses_are_caught(monkeypatch, force_route, route):
    """Here each guess is a lower bound, and so too low."""
    force_route("top_k", route)
    monkeypatch.setattr(tuning, "likely_fraction", lambda d: 0.0)
    assert_nearest(make_rows("blobs", 1200, 40, 0), 9)


def test_each_pair_is_seen_once_unless_tiles_can_be_skipped_or_memory_is_short(routes_taken):
    random = np.random.default_rng(0)
    noise = random.normal(size=(8000, 40))
    apart = noise + 30 * random.normal(size=(4, 40))[random.integers(4, size=len(noise))]
    for rows, budget in ((noise, "1GB"), (apart, "1GB"), (noise, "8MB")):
        with config_context(memory=budget):
            planner = open_index(rows, get_backend("cpu"), parse_metric("euclidean")).planner
            assert planner.plan(Job(None, None, k=5)).brute.symmetric == (rows is noise and budget == "1GB")
    assert routes_taken("top_k") == ["symmetric", "one_way"]
