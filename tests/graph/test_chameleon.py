import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

from gpuclust import Chameleon
from gpuclust.algorithms.graph.subclusters import Joiner
from gpuclust.backend.pairs_protocol import quiet


def test_moons_in_noise():
    X, truth = make_moons(1500, noise=0.06, random_state=0)
    X = np.vstack([X, np.random.default_rng(0).uniform([-1.2, -0.7], [2.2, 1.2], (150, 2))])
    model = Chameleon(2, random_state=0).fit(X)
    assert adjusted_rand_score(truth, model.labels_[:1500]) > 0.95
    assert np.bincount(Chameleon(2, min_cluster_size=1, random_state=0).fit_predict(X)).min() < 40
    assert np.bincount(model.subcluster_labels_).max() <= 0.025 * len(X)
    assert len(set(zip(model.subcluster_labels_, model.labels_, strict=True))) == model.subcluster_labels_.max() + 1


@pytest.mark.parametrize(("alpha", "expected"), [(0, [(0, 1), (1, 2)]), (2, [(1, 2), (0, 1)])])
def test_interconnectivity_against_closeness_by_hand(alpha, expected):
    # Three pairs, each of inner weight 1. The first two share four edges of 0.3: RI 1.2 and RC 0.3.
    # The last two share one edge of 0.9: RI 0.9 and RC 0.9.
    weights = np.zeros((6, 6))
    weights[[0, 2, 4], [1, 3, 5]], weights[:2, 2:4], weights[3, 4] = 1, 0.3, 0.9
    joiner = Joiner(scipy.sparse.csr_matrix(weights + weights.T), np.arange(6) // 2, alpha, 0)
    assert joiner.join_all(quiet) == expected


def test_islands_join_the_nearest_first(device):
    X = np.repeat([0, 100, 30, 120], 8)[:, None] + np.linspace(0, 1, 32)[:, None]
    labels = Chameleon(3, n_neighbors=3, random_state=0, device=device).fit_predict(X)
    assert labels.tolist() == np.repeat([0, 1, 2, 1], 8).tolist()


def test_scale_and_precomputed_distances_change_nothing():
    X = np.random.default_rng(0).random((200, 3))
    expected = Chameleon(4, random_state=0).fit_predict(X)
    np.testing.assert_array_equal(Chameleon(4, random_state=0).fit_predict(X * 2.0**-30), expected)
    np.testing.assert_array_equal(Chameleon(4, metric="precomputed", random_state=0).fit_predict(cdist(X, X)), expected)


@pytest.mark.parametrize(("n", "k"), [(1, 1), (2, 2), (5, 4), (30, 30), (60, 7)])
def test_tiny_inputs_and_copies_give_k_clusters(n, k):
    for X in (np.random.default_rng(n).random((n, 2)), np.ones((n, 2))):
        assert set(Chameleon(k, random_state=0).fit_predict(X)) == set(range(k))


def test_pieces_too_large_for_k_are_refused():
    with pytest.raises(ValueError, match="max_subcluster_size=9"):
        Chameleon(3, max_subcluster_size=9).fit(np.eye(10))


def test_spare_copies_fraction_the_piece_of_the_first():
    X, truth = make_blobs(300, centers=[[0, 0], [20, 0], [0, 20]], random_state=0)
    rows = np.r_[np.arange(300), np.tile([0, 1], 1500)]
    model = Chameleon(3, random_state=0, device="cpu").fit(X[rows])
    assert model.subcluster_labels_.max() < 60
    assert set(model.subcluster_labels_[340::2]) == {model.subcluster_labels_[0]}
    assert len(set(zip(truth[rows], model.labels_, strict=True))) == 3
    assert len(set(Chameleon(20, random_state=0, device="cpu").fit_predict(np.zeros((50, 2))))) == 20
