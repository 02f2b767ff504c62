import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

import gpuclust
from gpuclust import AgglomerativeClustering

pytestmark = pytest.mark.filterwarnings("ignore:.*connected components")
LINKAGES = ["ward", "complete", "average", "single"]
X = make_blobs(300, 5, centers=6, cluster_std=0.5, random_state=0)[0]


def assert_like_scikit_learn(rows, device="cpu", **parameters):
    ours = AgglomerativeClustering(device=device, **parameters).fit(rows)
    theirs = sklearn.cluster.AgglomerativeClustering(compute_distances=True, **parameters).fit(rows)
    np.testing.assert_allclose(ours.distances_, theirs.distances_, rtol=1e-9)
    np.testing.assert_array_equal(ours.children_, np.sort(theirs.children_, axis=1))
    assert ours.n_connected_components_ == theirs.n_connected_components_
    assert adjusted_rand_score(ours.labels_, theirs.labels_) == 1
    return ours


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("neighbors", [1, 4, 70])
def test_a_neighbour_graph_in_any_number_of_parts(linkage, neighbors):
    model = assert_like_scikit_learn(X, n_clusters=9, linkage=linkage, connectivity=kneighbors_graph(X, neighbors))
    assert (model.n_connected_components_ > 1) == (neighbors < 70)


@pytest.mark.parametrize("linkage", LINKAGES)
def test_a_grid_cut_by_height(linkage):
    rows, grid = np.random.default_rng(1).standard_normal((400, 3)), grid_to_graph(20, 20)
    height = 4 if linkage == "ward" else 2
    model = assert_like_scikit_learn(
        rows, n_clusters=None, distance_threshold=height, linkage=linkage, connectivity=grid
    )
    assert 5 < model.n_clusters_ < 200
    assert (np.diff(model.distances_) < 0).any() == (linkage == "ward")


@pytest.mark.parametrize("metric", ["manhattan", "cosine", "precomputed"])
def test_metrics_and_devices(metric, device):
    rows = cdist(X[:60], X[:60]) if metric == "precomputed" else X[:60]
    assert_like_scikit_learn(rows, device, linkage="average", metric=metric, connectivity=kneighbors_graph(X[:60], 3))


@pytest.mark.parametrize(
    ("linkage", "metric"),
    [("centroid", "euclidean"), ("average", "haversine"), ("complete", lambda a, b: max(abs(a - b)))],
)
def test_a_complete_graph_constrains_nothing(linkage, metric):
    rows = X[:40, :2] / 10
    free = AgglomerativeClustering(linkage=linkage, metric=metric).fit(rows)
    joined = AgglomerativeClustering(linkage=linkage, metric=metric, connectivity=np.ones((40, 40))).fit(rows)
    np.testing.assert_allclose(joined.linkage_matrix_, free.linkage_matrix_)


@pytest.mark.parametrize("linkage", LINKAGES)
def test_ties_leave_every_cluster_connected(linkage):
    grid = grid_to_graph(12, 12).tocsr()
    rows = np.random.default_rng(0).integers(2, size=(144, 1))
    model = AgglomerativeClustering(20, linkage=linkage, connectivity=grid).fit(rows)
    assert hierarchy.is_valid_linkage(model.linkage_matrix_)
    for label in range(20):
        members = np.flatnonzero(model.labels_ == label)
        assert scipy.sparse.csgraph.connected_components(grid[members][:, members])[0] == 1


def test_tiny_inputs_and_a_saved_model(tmp_path):
    assert AgglomerativeClustering(1, connectivity=[[1]]).fit([[5]]).labels_.tolist() == [0]
    with pytest.warns(UserWarning, match="2 connected components"):
        assert AgglomerativeClustering(1, connectivity=np.eye(2)).fit([[5], [8]]).distances_.tolist() == [3]
    model = AgglomerativeClustering(connectivity=kneighbors_graph(X, 4)).fit(X)
    model.save(tmp_path / "model.npz")
    loaded = gpuclust.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.cut(distance_threshold=3), model.cut(distance_threshold=3))


def test_refusals():
    graph = kneighbors_graph(X, 4)
    for parameters, message in [
        ({"connectivity": graph[:10, :10]}, r"must have shape \(300, 300\)"),
        ({"connectivity": graph * np.nan}, "connectivity contains NaN"),
        ({"connectivity": graph, "linkage": "hausdorff"}, "takes no connectivity"),
        ({"connectivity": graph, "linkage": "single", "recall": 0.9}, "needs connectivity=None"),
    ]:
        with pytest.raises(ValueError, match=message):
            AgglomerativeClustering(**parameters).fit(X)
    far = AgglomerativeClustering(linkage="single", metric="precomputed", connectivity=np.ones((2, 2)))
    with pytest.raises(ValueError, match="rows 1 and 0, whose distance is not finite"):
        far.fit([[0, np.inf], [np.inf, 0]])
    with gpuclust.config_context(memory="2MB"), pytest.raises(MemoryError, match="300 connected parts"):
        AgglomerativeClustering(connectivity=scipy.sparse.eye(300)).fit(X)


def test_memory_keeps_a_tree_for_other_cuts_of_the_same_rows_and_settings(tmp_path, monkeypatch):
    def fit(rows, k, **parameters):
        cached = AgglomerativeClustering(k, memory=str(tmp_path), **parameters).fit(rows)
        np.testing.assert_array_equal(cached.labels_, AgglomerativeClustering(k, **parameters).fit_predict(rows))
        return len(list(tmp_path.rglob("output.pkl")))

    assert [fit(X, 3), fit(X, 8), fit(X[::-1], 8), fit(X, 8, linkage="single")] == [1, 1, 2, 3]
    monkeypatch.delattr(AgglomerativeClustering, "_build")
    assert AgglomerativeClustering(5, memory=str(tmp_path)).fit(X).n_clusters_ == 5


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "canberra"])
def test_sparse_rows_give_the_tree_of_their_distances(metric):
    options = {"linkage": "average", "connectivity": kneighbors_graph(X[:80], 2)}
    ward = AgglomerativeClustering(connectivity=options["connectivity"])
    np.testing.assert_allclose(ward.fit(scipy.sparse.csr_array(X[:80])).distances_, ward.fit(X[:80]).distances_)
    found = AgglomerativeClustering(metric=metric, **options).fit(scipy.sparse.csr_array(X[:80]))
    expected = AgglomerativeClustering(metric="precomputed", **options).fit(cdist(X[:80], X[:80], metric))
    assert found.n_connected_components_ > 1
    np.testing.assert_allclose(found.linkage_matrix_, expected.linkage_matrix_)
