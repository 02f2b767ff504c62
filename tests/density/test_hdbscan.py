import numpy as np
import pytest
from scipy.cluster.hierarchy import is_valid_linkage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.cluster._hdbscan._tree import HIERARCHY_dtype, tree_to_labels
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

import gpuclust
from gpuclust import HDBSCAN
from gpuclust.algorithms.density import hdbscan
from gpuclust.errors import BudgetError
from gpuclust.structures.dendrogram import number_by_first_row

X = np.vstack(
    [
        make_blobs(260, 2, centers=5, cluster_std=[0.2, 0.3, 0.5, 0.4, 0.8], random_state=3)[0],
        np.random.default_rng(0).uniform(-12, 12, (40, 2)),
    ]
)


def theirs(rows, **options):
    return cluster.HDBSCAN(copy=True, **options).fit(rows)


def heights(model):
    return model._single_linkage_tree_["value"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 1.7},
        {"alpha": 0.6, "metric": "manhattan"},
        {"alpha": 1.3, "metric": "minkowski", "metric_params": {"p": 3}},
        {"alpha": 1.5, "metric": "haversine"},
        {"min_samples": 1},
    ],
)
def test_agrees_with_scikit_learn(device, options):
    rows = X / 10
    ours, expected = HDBSCAN(15, device=device, **options).fit(rows), theirs(rows, min_cluster_size=15, **options)
    assert ours.device_.startswith(device)
    assert is_valid_linkage(ours.linkage_matrix_)
    np.testing.assert_allclose(ours.linkage_matrix_[:, 2], heights(expected), rtol=1e-9)
    assert adjusted_rand_score(ours.labels_, expected.labels_) >= 0.99


@pytest.mark.parametrize(("d", "options"), [(2, {}), (3, {"algorithm": "brute", "metric": "manhattan"}), (40, {})])
def test_ties_fall_as_in_scikit_learn_even_on_noise(force_route, d, options):
    rows = np.random.default_rng(0).uniform(size=(1200, 2)) @ np.random.default_rng(1).normal(size=(2, d))
    ours, expected = HDBSCAN(device="cpu", **options).fit(rows), theirs(rows, **options)
    np.testing.assert_array_equal(ours.labels_, number_by_first_row(expected.labels_))
    np.testing.assert_allclose(ours.probabilities_, expected.probabilities_)
    force_route("hdbscan.ties", "as_found")
    as_found = HDBSCAN(device="cpu", **options).fit(rows)
    np.testing.assert_array_equal(as_found.linkage_matrix_[:, 2], ours.linkage_matrix_[:, 2])
    for height in ours.linkage_matrix_[::200, 2]:
        np.testing.assert_array_equal(as_found.dbscan_clustering(height), ours.dbscan_clustering(height))


def test_cosine_counts_directions_alone(device):
    rows = make_blobs(200, 40, centers=4, random_state=0)[0].astype(np.float32)
    scaled = rows * np.float32(2) ** np.random.default_rng(0).integers(-20, 20, (200, 1))
    model = HDBSCAN(10, metric="cosine", device=device).fit(scaled)
    assert adjusted_rand_score(model.labels_, theirs(rows, min_cluster_size=10, metric="cosine").labels_) == 1
    np.testing.assert_array_equal(model.predict(rows), model.labels_)
    rows[5] = 0
    with pytest.raises(ValueError, match=r"Row 5 .* zero"):
        model.fit(rows)


@pytest.mark.parametrize("seed", range(25))
def test_selection_equals_scikit_learns_on_the_same_hierarchy(seed):
    random = np.random.default_rng(seed)
    rows = make_blobs(300, 2, centers=int(random.integers(1, 9)), random_state=seed)[0]
    options = {
        "min_cluster_size": int(random.choice([2, 4, 9, 30])),
        "cluster_selection_method": str(random.choice(["eom", "eom", "leaf"])),
        "allow_single_cluster": bool(random.integers(2)),
        "cluster_selection_epsilon": 0.0,
        "max_cluster_size": [None, None, 60][random.integers(3)],
    }
    model = HDBSCAN(min_samples=3, device="cpu", **options).fit(rows)
    hierarchy = np.array(list(map(tuple, model.linkage_matrix_)), HIERARCHY_dtype)
    labels, probabilities = tree_to_labels(hierarchy, *options.values())
    np.testing.assert_array_equal(model.labels_, number_by_first_row(labels))
    np.testing.assert_allclose(model.probabilities_, probabilities)
    np.testing.assert_array_equal(model.predict(rows), model.labels_)
    np.testing.assert_allclose(model.predict_table(rows)["probability"], model.probabilities_)


def test_scores_by_hand():
    # Rows leave at distances 2, 1, 1 and 0.5, 0.5, 2; the last leaves the root at 50.
    rows = np.array([[0, 2, 3, 10, 10.5, 12.5, 62.5]]).T
    model = HDBSCAN(2, min_samples=1, device="cpu").fit(rows)
    assert model.labels_.tolist() == [0, 0, 0, 1, 1, 1, -1]
    np.testing.assert_allclose(model.probabilities_, [0.5, 1, 1, 1, 1, 0.25, 0])
    np.testing.assert_allclose(model.outlier_scores_, [0.5, 0, 0, 0, 0, 0.75, 0.99])
    table = model.predict_table([[2.2], [-4], [-8], [60]])
    assert table["label"].tolist() == [0, 0, -1, -1]
    np.testing.assert_allclose(table["probability"], [1, 0.25, 0, 0])


def test_epsilon_merges_by_hand():
    rows = (np.array([0, 3, 10, 100])[:, None] + [0, 0.1, 0.2]).reshape(-1, 1)
    model = HDBSCAN(3, min_samples=1, device="cpu").fit(rows)
    for epsilon, expected in ((2, [0, 1, 2, 3]), (3, [0, 0, 1, 2]), (7, [0, 0, 0, 1]), (200, [0, 0, 0, 1])):
        assert model.recut(cluster_selection_epsilon=epsilon).labels_[::3].tolist() == expected
    assert not model.recut(allow_single_cluster=True).labels_.any()


@pytest.mark.parametrize("method", ["eom", "leaf"])
def test_epsilon_merges_just_the_clusters_that_join_within_it(method):
    model = HDBSCAN(4, 2, cluster_selection_method=method, device="cpu").fit(X)
    members, count = model.labels_ >= 0, model.labels_.max()
    for epsilon in (0.3, 0.6, 1.2):
        fine, parts = model.recut(cluster_selection_epsilon=0).labels_, model.dbscan_clustering(epsilon, 1)
        links = coo_array((np.ones(members.sum()), (fine[members], count + 1 + parts[members])), (600, 600))
        merged = model.recut(cluster_selection_epsilon=epsilon).labels_
        assert adjusted_rand_score(merged[members], connected_components(links)[1][fine[members]]) == 1
    assert merged.max() < count


def test_copies_give_finite_scores(device):
    rows = np.vstack([np.tile([[0, 0], [5, 5], [9, 0]], (25, 1)), [[0, 0.5]]])
    model = HDBSCAN(device=device).fit(rows)
    assert model.labels_.tolist() == [0, 1, 2] * 25 + [0]
    assert (model.probabilities_ == 1).all()
    assert (model.outlier_scores_ == 0).all()
    assert (HDBSCAN(device=device).fit(np.ones((30, 2))).labels_ == -1).all()


def test_new_rows_join_the_clusters_that_they_were_drawn_from(device):
    rows, classes = make_moons(450, noise=0.04, random_state=0)
    model = HDBSCAN(20, 5, device=device).fit(rows[:300])
    assert adjusted_rand_score(np.append(model.labels_, model.predict(rows[300:])), classes) == 1
    assert model.predict([[9, 9]]).tolist() == [-1]


def test_rows_beside_the_fitted_ones_get_their_labels():
    model = HDBSCAN(15, device="cpu").fit(X)
    table = model.predict_table(X.astype(np.float32))
    np.testing.assert_array_equal(table["label"], model.labels_)
    np.testing.assert_allclose(table["probability"], model.probabilities_, rtol=1e-4)


def test_recut_equals_a_new_fit_and_searches_nothing(monkeypatch):
    fresh = HDBSCAN(40, 5, cluster_selection_method="leaf", device="cpu").fit(X)
    model = HDBSCAN(5, device="cpu").fit(X)
    monkeypatch.delattr(hdbscan, "hierarchy")
    assert model.recut(40, cluster_selection_method="leaf").get_params() == fresh.get_params()
    for bad, cause in (
        ({"min_samples": 3}, "cannot change min_samples"),
        ({"min_cluster_size": 1}, "min_cluster_size"),
    ):
        with pytest.raises(ValueError, match=cause):
            model.recut(**bad)
    assert model.min_cluster_size == 40
    for name in ("labels_", "probabilities_", "outlier_scores_"):
        np.testing.assert_array_equal(getattr(model, name), getattr(fresh, name))
    np.testing.assert_array_equal(model.predict(X + 0.1), fresh.predict(X + 0.1))


def test_centres_and_flat_cuts_equal_scikit_learns(device):
    options = {"min_cluster_size": 20, "min_samples": 1, "store_centers": "both"}
    ours, expected = HDBSCAN(device=device, **options).fit(X), theirs(X, **options)
    order = expected.labels_[np.unique(ours.labels_, return_index=True)[1][1:]]
    np.testing.assert_allclose(ours.centroids_, expected.centroids_[order])
    np.testing.assert_array_equal(ours.medoids_, expected.medoids_[order])
    np.testing.assert_array_equal(ours.dbscan_clustering(0.4), number_by_first_row(expected.dbscan_clustering(0.4)))
    assert ours.recut(299).centroids_.shape == ours.medoids_.shape == (0, 2)


def test_given_distances_match_the_rows(device):
    rows = X[::3]
    expected = HDBSCAN(6, device=device).fit(rows)
    graph = kneighbors_graph(rows, 60, mode="distance")
    for metric, given in (
        ("precomputed", cdist(rows, rows)),
        ("precomputed", graph.maximum(graph.T)),
        (lambda a, b: np.sqrt(np.square(a - b).sum()), rows),
    ):
        model = HDBSCAN(6, metric=metric, device=device).fit(given)
        np.testing.assert_array_equal(model.labels_, expected.labels_)
        new = cdist(rows + 0.05, rows) if metric == "precomputed" else rows + 0.05
        np.testing.assert_array_equal(model.predict(new), expected.predict(rows + 0.05))
    for lopsided in (graph, np.triu(cdist(rows, rows))):
        with pytest.raises(ValueError, match="symmetric"):
            HDBSCAN(metric="precomputed", device=device).fit(lopsided)


def test_refusals(tmp_path):
    with pytest.raises(ValueError, match="n_samples=4 should be >= min_samples=5"):
        HDBSCAN().fit(X[:4])
    with pytest.raises(ValueError, match="precomputed"):
        HDBSCAN(metric="precomputed", store_centers="medoid").fit(X)
    with pytest.raises(ValueError, match="levenshtein"):
        HDBSCAN(metric="levenshtein").fit(X)
    with gpuclust.config_context(memory="30kB"), pytest.raises(BudgetError, match="spanning tree"):
        HDBSCAN(device="cpu").fit(X)
    HDBSCAN(prediction_data=False, device="cpu").fit(X).save(tmp_path / "model.npz")
    with pytest.raises(ValueError, match="prediction_data=True"):
        gpuclust.load(tmp_path / "model.npz").recut(9).predict(X)
    with pytest.raises(ValueError, match=r"Row 1 .* radians"):
        HDBSCAN(metric="haversine", device="cpu").fit(X / 10).predict([[0, 0], [50, 8]])


def test_predict_streams_under_a_small_budget(tmp_path):
    new = np.tile(X + 0.01, (200, 1))
    np.save(tmp_path / "new.npy", new)
    model = HDBSCAN(15, device="cpu").fit(X)
    with gpuclust.config_context(memory="1MB"):
        streamed = model.predict(gpuclust.open_dataset(tmp_path / "new.npy"))
    np.testing.assert_array_equal(streamed, np.tile(model.predict(X + 0.01), 200))
