import numpy as np
import pytest
import sklearn.cluster
from sklearn.datasets import load_digits

import gpuclust
from gpuclust import KMeans, MiniBatchKMeans

X = load_digits().data


def test_it_has_the_parameters_and_defaults_of_scikit_learn():
    assert sklearn.cluster.MiniBatchKMeans().get_params().items() <= MiniBatchKMeans().get_params().items()


def test_a_fit_is_that_of_k_means_and_no_worse_than_scikit_learn_s(device):
    model = MiniBatchKMeans(20, batch_size=7, init_size=25, random_state=0, device=device).fit(X[:600])
    plain = KMeans(20, max_iter=100, tol=0, random_state=0, device=device).fit(X[:600])
    np.testing.assert_array_equal(model.cluster_centers_, plain.cluster_centers_)
    assert model.inertia_ < sklearn.cluster.MiniBatchKMeans(20, n_init=3, random_state=0).fit(X[:600]).inertia_


def test_a_stream_is_no_worse_than_scikit_learn_s_and_goes_on_from_a_file(tmp_path):
    ours, theirs = MiniBatchKMeans(20, random_state=0), sklearn.cluster.MiniBatchKMeans(20, random_state=0)
    for batch in np.array_split(np.random.default_rng(0).permutation(X), 12):
        ours.partial_fit(batch).save(tmp_path / "model.npz")
        ours = gpuclust.load(tmp_path / "model.npz")
        theirs.partial_fit(batch)
    assert type(ours) is MiniBatchKMeans and ours.n_steps_ == theirs.n_steps_ == 12
    assert ours.score(X) >= theirs.score(X)


def test_weights_of_one_change_nothing():
    plain = KMeans(20, random_state=0).fit(X)
    np.testing.assert_array_equal(KMeans(20, random_state=0).fit(X, sample_weight=1).labels_, plain.labels_)


@pytest.mark.parametrize(("kind", "runs"), [(KMeans, 10), (MiniBatchKMeans, 3)])
def test_starts_other_than_k_means_plus_plus_get_scikit_learn_s_runs(kind, runs):
    calls = []
    kind(3, init=lambda rows, k, random_state: calls.append(k) or rows[:k]).fit(X[:50])
    assert len(calls) == runs
