import tracemalloc
from itertools import combinations

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import gpuclust
from gpuclust import AgglomerativeClustering
from gpuclust.backend.cpu import ward
from gpuclust.errors import BudgetError

SCIPY_LINKAGES = ["ward", "single", "complete", "average", "centroid"]
LINKAGES = [*SCIPY_LINKAGES, "hausdorff"]


def tree(X, linkage="ward", device="cpu", **options):
    return AgglomerativeClustering(1, linkage=linkage, device=device, **options).fit(X).linkage_matrix_


def assert_same_tree(ours, theirs):
    np.testing.assert_allclose(ours[:, 2], theirs[:, 2], rtol=1e-9)
    np.testing.assert_array_equal(ours[:, [0, 1, 3]], theirs[:, [0, 1, 3]])


def gap(X, a, b, linkage):
    """The linkage between two lists of rows, by its definition."""
    between, apart = cdist(X[a], X[b]), np.linalg.norm(X[a].mean(axis=0) - X[b].mean(axis=0))
    return {
        "single": between.min(),
        "complete": between.max(),
        "average": between.mean(),
        "centroid": apart,
        "ward": apart * np.sqrt(2 * len(a) * len(b) / (len(a) + len(b))),
        "hausdorff": max(between.min(axis=0).max(), between.min(axis=1).max()),
    }[linkage]


def assert_greedy(X, linkage_matrix, linkage):
    """Each merge joins a closest pair, at its distance. That holds however ties are settled."""
    clusters = {row: [row] for row in range(len(X))}
    gaps = {pair: gap(X, [pair[0]], [pair[1]], linkage) for pair in combinations(clusters, 2)}
    for node, (a, b, height, _) in enumerate(linkage_matrix, len(X)):
        assert height == pytest.approx(gaps[a, b], abs=1e-12)
        assert height == pytest.approx(min(gaps.values()), abs=1e-12)
        joined = clusters.pop(a) + clusters.pop(b)
        gaps = {pair: value for pair, value in gaps.items() if a not in pair and b not in pair}
        gaps |= {(other, node): gap(X, rows, joined, linkage) for other, rows in clusters.items()}
        clusters[node] = joined


@pytest.mark.parametrize("linkage", SCIPY_LINKAGES)
@pytest.mark.parametrize(("n", "d"), [(2, 1), (3, 2), (33, 3), (90, 17)])
def test_trees_are_scipys(linkage, n, d, device):
    X = np.random.default_rng(n).standard_normal((n, d))
    assert_same_tree(tree(X, linkage, device), hierarchy.linkage(X, linkage))


@pytest.mark.parametrize("linkage", SCIPY_LINKAGES)
@pytest.mark.parametrize(
    ("d", "dtype"), [(1, "float64"), (2, "float32"), (7, "float64"), (15, "float64"), (130, "float32")]
)
def test_larger_trees_are_scipys(linkage, d, dtype):
    X = make_blobs(1100, d, centers=4, cluster_std=[0.05, 1, 2, 5], random_state=d)[0].astype(dtype)
    assert_same_tree(tree(X, linkage), hierarchy.linkage(X.astype(np.float64), linkage))


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("seed", range(3))
def test_every_merge_is_a_closest_pair(linkage, seed):
    random = np.random.default_rng(seed)
    X = [random.standard_normal((40, 3)), random.integers(4, size=(40, 2)) * 1.0, np.eye(20)][seed]
    assert_greedy(X, tree(X, linkage), linkage)


def test_hausdorff_by_hand(device):
    # {0, 1} is 4 from {4}, by 0. {0, 1, 4} is 9 from {9}, by 0 again.
    assert tree([[0], [1], [4], [9]], "hausdorff", device)[:, 2].tolist() == [1, 4, 9]


def test_centroid_heights_may_descend_and_a_cut_keeps_subtrees_whole():
    model = AgglomerativeClustering(linkage="centroid").fit([[0, 0], [2, 0], [1, 1.8]])
    assert model.distances_ == pytest.approx([2, 1.8])
    assert model.cut(distance_threshold=1.9).tolist() == [0, 1, 2]


@pytest.mark.parametrize("case", ["float32", "short lists", "outlier", "tight blobs", "tiny", "huge", "parabola"])
def test_ward_on_hard_rows(case, monkeypatch, force_route):
    X = np.random.default_rng(0).standard_normal((1100, 20))
    if case == "float32":
        force_route("filter", "float32")
    elif case == "short lists":
        monkeypatch.setattr(ward, "SHORTLIST", 1)
    elif case == "outlier":
        X[7] *= 1e30
    elif case == "tight blobs":
        X = X * 1e-4 + np.arange(1100)[:, None] % 3
    elif case == "parabola":
        X = np.arange(600.0)[:, None] ** 2.1
    else:
        X *= 1e-100 if case == "tiny" else 1e100
    assert_same_tree(tree(X), hierarchy.linkage(X, "ward"))


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_ward_beyond_float32(scale, device):
    X = np.random.default_rng(0).standard_normal((50, 12)) * scale
    assert_same_tree(tree(X, device=device), hierarchy.linkage(X, "ward"))


@pytest.mark.parametrize("linkage", SCIPY_LINKAGES)
def test_timestamps_keep_their_digits(linkage):
    X = 1.7e9 + np.random.default_rng(0).uniform(0, 10, (200, 1))
    assert_same_tree(tree(X, linkage), hierarchy.linkage(X, linkage))


@pytest.mark.parametrize("linkage", LINKAGES)
def test_copies_and_one_row(linkage):
    model = AgglomerativeClustering(linkage=linkage).fit(np.repeat([[0.1, 0.2], [5, 5]], [300, 1], axis=0))
    assert np.bincount(model.labels_).tolist() == [300, 1]
    assert not model.distances_[:-1].any()
    assert tree([[1.0, 2.0]], linkage).shape == (0, 4)


@pytest.mark.parametrize("shape", ["copies", "lattice"])
def test_ward_takes_few_rounds_and_little_memory_on_ties(shape, monkeypatch):
    X = np.ones((40_000, 2)) if shape == "copies" else np.indices((200, 200)).reshape(2, -1).T * 1.0
    tree(X[:2000])
    rounds, search = [], ward.cheapest_merges
    monkeypatch.setattr(ward, "cheapest_merges", lambda *args: rounds.append(search(*args)))
    tracemalloc.start()
    heights = tree(X)[:, 2]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(rounds) < 100 and peak < 400 * len(X)
    assert np.square(heights).sum() / 2 == pytest.approx(len(X) * X.var(axis=0).sum())


@pytest.mark.parametrize("linkage", ["single", "complete", "average"])
@pytest.mark.parametrize("metric", ["cosine", "cityblock", "chebyshev", "sqeuclidean"])
def test_metrics(linkage, metric):
    X = np.random.default_rng(0).standard_normal((60, 5))
    expected = hierarchy.linkage(pdist(X, metric), linkage)
    given = cdist(X, X, metric).clip(0)
    given.flags.writeable = False
    assert_same_tree(tree(X, linkage, metric=metric), expected)
    assert_same_tree(tree(given, linkage, metric="precomputed"), expected)


def test_callable_metric_and_upper_triangle():
    X = np.random.default_rng(0).standard_normal((30, 3))
    expected = hierarchy.linkage(pdist(X, "minkowski", p=3), "average")
    assert_same_tree(tree(X, "average", metric="minkowski", p=3), expected)
    assert_same_tree(tree(X, "average", metric=lambda a, b: np.linalg.norm(a - b, 3)), expected)
    assert_same_tree(tree(np.triu(cdist(X, X, "minkowski", p=3)), "average", metric="precomputed"), expected)


@pytest.mark.parametrize("cut", [{"n_clusters": 5}, {"n_clusters": None, "distance_threshold": 6.0}])
def test_cuts_are_scikit_learns(cut):
    X = make_blobs(200, 4, random_state=0)[0]
    theirs = cluster.AgglomerativeClustering(**cut).fit(X)
    ours, other = AgglomerativeClustering(**cut).fit(X), AgglomerativeClustering(3).fit(X)
    assert adjusted_rand_score(ours.labels_, theirs.labels_) == 1
    assert (ours.n_clusters_, ours.n_leaves_) == (theirs.n_clusters_, theirs.n_leaves_)
    np.testing.assert_array_equal(ours.children_, theirs.children_)
    np.testing.assert_array_equal(other.cut(**cut), ours.labels_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"distance_threshold": 1.0}, "Exactly one"),
        ({"n_clusters": None}, "Exactly one"),
        ({"metric": "cosine"}, "Ward linkage can only"),
        ({"linkage": "centroid", "metric": "manhattan"}, "Centroid linkage can only"),
        ({"connectivity": np.eye(3)}, "connectivity"),
        ({"n_clusters": 5}, "too few rows"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        AgglomerativeClustering(**options).fit(np.eye(4))


def test_a_matrix_past_the_budget_is_refused_but_linear_linkages_run():
    X = np.random.default_rng(0).standard_normal((2000, 2))
    with gpuclust.config_context(memory="10MB"):
        for linkage, size in [("average", "32 MB"), ("hausdorff", "64 MB")]:
            with pytest.raises(BudgetError, match=f"{size}.*'ward'"):
                tree(X, linkage)
        assert len(tree(X, "ward")) == len(tree(X, "single")) == len(tree(X, "centroid")) == 1999


@pytest.mark.parametrize("d", [1, 2, 7])
def test_centroids_in_many_blocks_merge_as_scipy_does(force_route, d):
    force_route("centroid_linkage", "centroids")
    X = np.random.default_rng(d).standard_normal((1500, d)) ** 3
    ours, theirs = AgglomerativeClustering(linkage="centroid").fit(X).linkage_matrix_, hierarchy.linkage(X, "centroid")
    np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_tied_centroids_merge_in_the_order_of_their_rows():
    X = np.tile(np.arange(200.0)[::-1, None], (2, 1))
    children = AgglomerativeClustering(linkage="centroid").fit(X).children_
    np.testing.assert_array_equal(children[:200], np.arange(400).reshape(2, 200).T)
