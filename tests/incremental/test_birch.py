import numpy as np
import pytest
import sklearn.cluster
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import gpuclust
from gpuclust import Birch, KMeans

X, Y = make_blobs(1200, 3, centers=4, random_state=3)


def by_first_column(centres):
    return centres[np.argsort(centres[:, 0])]


@pytest.mark.parametrize(
    ("d", "threshold", "branching"), [(1, 0.05, 3), (2, 0.3, 50), (2, 0.1, 2), (3, 0.5, 5), (17, 3.5, 8), (100, 9, 50)]
)
def test_the_tree_is_that_of_scikit_learn(d, threshold, branching):
    rows, _ = make_blobs(700, d, centers=5, random_state=d)
    settings = {"threshold": threshold, "branching_factor": branching, "n_clusters": 5}
    ours, theirs = Birch(**settings).fit(rows), sklearn.cluster.Birch(**settings).fit(rows)
    np.testing.assert_allclose(*(by_first_column(model.subcluster_centers_) for model in (ours, theirs)), atol=1e-9)
    assert adjusted_rand_score(ours.labels_, theirs.labels_) == 1
    assert ours.subcluster_sizes_.sum() == 700
    assert ours.subcluster_radii_.max() <= threshold


@pytest.mark.parametrize(("threshold", "n"), [(1.0, 200), (1e-3, 2100)])
def test_labels_are_the_nearest_subclusters(device, threshold, n):
    rows = np.random.default_rng(0).normal(0, 3, (n, 2)).astype(np.float32)
    model = Birch(threshold=threshold, n_clusters=None, compute_labels=False, device=device).fit(rows)
    distances = cdist(rows[:100] + 1, model.subcluster_centers_)
    np.testing.assert_array_equal(model.predict(rows[:100] + 1), distances.argmin(axis=1))
    np.testing.assert_allclose(model.transform(rows[:100] + 1), distances, rtol=1e-4)
    assert not hasattr(model, "labels_")


def test_batches_and_streams_grow_the_same_tree(tmp_path):
    whole, parts = Birch(branching_factor=6).fit(X), Birch(branching_factor=6, n_clusters=None)
    for batch in np.array_split(X, 5):
        parts.partial_fit(batch).save(tmp_path / "model.npz")
        parts = gpuclust.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(parts.subcluster_centers_, whole.subcluster_centers_)
    np.testing.assert_array_equal(parts.set_params(n_clusters=3).partial_fit().predict(X), whole.labels_)
    np.save(tmp_path / "rows.npy", X)
    with gpuclust.config_context(memory="200kB"):
        streamed = Birch(branching_factor=6, n_clusters=None).fit(gpuclust.open_dataset(tmp_path / "rows.npy"))
    np.testing.assert_array_equal(streamed.subcluster_centers_, whole.subcluster_centers_)


def test_rows_far_from_the_origin():
    near, far = (Birch(n_clusters=None).fit(X + shift) for shift in (0, 1.7e9))
    np.testing.assert_array_equal(near.subcluster_sizes_, far.subcluster_sizes_)


def test_a_failed_batch_leaves_the_tree_as_it_was():
    model, twin = Birch(n_clusters=None).fit(X), Birch(n_clusters=None).fit(X)
    spoilt = np.tile(X, (15, 1))
    spoilt[-1, 0] = np.inf
    with pytest.raises(ValueError, match=r"Row 17999.*infinity"):
        model.partial_fit(spoilt)
    np.testing.assert_array_equal(model.partial_fit(X).subcluster_sizes_, twin.partial_fit(X).subcluster_sizes_)
    with pytest.raises(ValueError, match="branching_factor cannot change"):
        model.set_params(branching_factor=9).partial_fit(X)


def test_another_clusterer_groups_the_subclusters():
    labels = Birch(n_clusters=KMeans(4, random_state=0)).fit_predict(X)
    assert adjusted_rand_score(Y, labels) > 0.9


def test_copies_make_one_subcluster():
    with pytest.warns(ConvergenceWarning, match=r"found \(2\)"):
        model = Birch().fit([[1e8 + 0.1, 3]] * 300 + [[0, 0]])
    assert model.subcluster_sizes_.tolist() == [300, 1]


def test_a_tree_past_the_budget_is_refused():
    with gpuclust.config_context(memory="300kB"), pytest.raises(MemoryError, match="raise threshold"):
        Birch(n_clusters=None).fit(np.random.default_rng(0).normal(size=(2000, 64)))


def test_the_nodes_are_scikit_learn_s():
    def assert_same(ours, theirs):
        assert ours.is_leaf == theirs.is_leaf
        in_order = (sorted(node.subclusters_, key=lambda each: each.centroid_[0]) for node in (ours, theirs))
        for a, b in zip(*in_order, strict=True):
            np.testing.assert_allclose(a.centroid_, b.centroid_)
            assert (a.n_samples_, a.radius) == pytest.approx((b.n_samples_, b.radius), abs=1e-6)
            if b.child_:
                assert_same(a.child_, b.child_)

    rows, options = np.random.default_rng(0).random((200, 3)), {"threshold": 0.1, "branching_factor": 5}
    model = Birch(**options).fit(rows)
    assert_same(model.root_, sklearn.cluster.Birch(**options).fit(rows).root_)
    leaves = [model.dummy_leaf_]
    while leaves[-1].next_leaf_:
        leaves.append(leaves[-1].next_leaf_)
    np.testing.assert_array_equal(np.concatenate([leaf.centroids_ for leaf in leaves]), model.subcluster_centers_)
