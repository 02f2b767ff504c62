"""The functions of sklearn.cluster, beside scikit-learn's."""

import numpy as np
import pytest
import sklearn.cluster
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

import gpuclust

X, Y = make_blobs(150, 3, centers=4, random_state=3)
WEIGHTS = np.random.default_rng(0).integers(1, 4, len(X))
GRAPH = kneighbors_graph(X, 45)
OPTICS = {"min_samples": 6, "max_eps": 9, "metric": "minkowski", "p": 1, "metric_params": None}
OPTICS |= {"algorithm": "auto", "leaf_size": 30, "n_jobs": None}


def assert_same(ours, theirs):
    assert isinstance(ours, tuple) == isinstance(theirs, tuple)
    for a, b in zip(ours, theirs, strict=True) if isinstance(theirs, tuple) else [(ours, theirs)]:
        if b is None:
            assert a is None
        else:
            np.testing.assert_allclose(a, b, rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("k_means", (X, 4), {"init": X[:4], "algorithm": "lloyd", "sample_weight": WEIGHTS, "return_n_iter": True}),
        ("dbscan", (X, 1.5), {"p": 1, "min_samples": 6, "sample_weight": WEIGHTS}),
        ("mean_shift", (X,), {"bandwidth": 3}),
        ("estimate_bandwidth", (X,), {}),
        ("estimate_bandwidth", (X,), {"quantile": 0.1, "n_samples": 50, "random_state": 4}),
        ("affinity_propagation", (-cdist(X, X),), {"random_state": 0, "return_n_iter": True}),
        ("compute_optics_graph", (X,), OPTICS),
        ("ward_tree", (X,), {"return_distance": True}),
        ("ward_tree", (X,), {"connectivity": GRAPH, "n_clusters": 10, "return_distance": True}),
        ("linkage_tree", (X[:, 0],), {"linkage": "average"}),
        ("linkage_tree", (X,), {"affinity": lambda rows: cdist(rows, rows, "cityblock")}),
        ("linkage_tree", (X, GRAPH), {"affinity": "manhattan"}),
    ],
)
def test_results_are_scikit_learn_s(name, arguments, options):
    ours, theirs = (getattr(package, name)(*arguments, **options) for package in (gpuclust, sklearn.cluster))
    if name.endswith("tree"):
        theirs[0].sort(axis=1)
    assert_same(ours, theirs)


def test_clusters_from_an_ordering():
    ordering, _, reachability, predecessor = sklearn.cluster.compute_optics_graph(X, **OPTICS)
    given = {"ordering": ordering, "reachability": reachability, "predecessor": predecessor, "min_samples": 0.04}
    assert_same(gpuclust.cluster_optics_xi(**given), sklearn.cluster.cluster_optics_xi(**given))
    with pytest.raises(ValueError, match="same length"):
        gpuclust.cluster_optics_xi(**given | {"ordering": ordering[1:]})


def test_spectral_clustering():
    assert adjusted_rand_score(gpuclust.spectral_clustering(np.exp(-cdist(X, X)), n_clusters=4, random_state=0), Y) == 1


def test_kmeans_plusplus_picks_distinct_rows_of_some_weight(device):
    rows, weights = X.astype(np.float32), np.arange(len(X)) % 2
    centres, chosen = gpuclust.kmeans_plusplus(rows, 30, sample_weight=weights, random_state=0, device=device)
    np.testing.assert_array_equal(centres, rows[chosen], strict=True)
    assert len(set(chosen)) == 30 and weights[chosen].all()


def test_kmeans_plusplus_seeds_as_well_as_scikit_learn():
    rows = make_blobs(2000, 5, centers=60, random_state=0)[0]

    def mean_loss(package):
        seeds = (package.kmeans_plusplus(rows, 60, random_state=seed)[0] for seed in range(20))
        return np.mean([cdist(rows, centres, "sqeuclidean").min(axis=1).sum() for centres in seeds])

    assert mean_loss(gpuclust) < 1.05 * mean_loss(sklearn.cluster)
