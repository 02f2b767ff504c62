import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from gpuclust import KMeans, choose_k, config_context
from gpuclust.centroids import hartigan
from gpuclust.data.checkpoint import checkpointing
from gpuclust.errors import BudgetError


@pytest.fixture(autouse=True)
def kept_sparse(force_route):
    force_route("sparse input", "csr")


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_labels_loss_and_distances_belong_to_the_centres(device, texts, metric):
    X, topics = texts(300)
    weights = np.random.default_rng(1).integers(4, size=300)
    model = KMeans(4, metric=metric, random_state=0, device=device).fit(X, sample_weight=weights)
    distances = cdist(X.toarray(), model.cluster_centers_, metric)
    np.testing.assert_array_equal(model.labels_, distances.argmin(axis=1))
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    np.testing.assert_allclose(model.transform(X), distances, rtol=1e-9)
    losses = distances.min(axis=1) ** (2 if metric == "euclidean" else 1)
    assert model.inertia_ == pytest.approx(losses @ weights, rel=1e-9)
    assert adjusted_rand_score(topics, model.labels_) > 0.85


def test_lloyd_follows_scikit_learn(device, texts):
    X, _ = texts(200)
    start = X[:5].toarray()
    ours = KMeans(5, algorithm="lloyd", init=start, device=device).fit(X)
    theirs = sklearn.cluster.KMeans(5, init=start, n_init=1).fit(X)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_loss_is_no_higher_than_scikit_learns(texts, seed):
    X = normalize(texts(3000, 2000, 20, seed=seed)[0])
    assert (
        KMeans(20, random_state=seed).fit(X).inertia_ <= sklearn.cluster.KMeans(20, random_state=seed).fit(X).inertia_
    )


def test_uneven_separated_clusters_are_all_found():
    random = np.random.default_rng(0)
    truth = random.choice(30, 2000, p=np.arange(3, 33) / 525)
    X = scipy.sparse.random(30, 3000, 0.01, "csr", random_state=random)[truth]
    X.data *= random.normal(1, 0.2, X.nnz)
    assert adjusted_rand_score(truth, KMeans(30, random_state=0).fit(X).labels_) == 1


def test_an_interrupted_fit_resumes_to_the_same_bits(texts, tmp_path, monkeypatch):
    X, _ = texts(500)
    expected = KMeans(6, random_state=0).fit(X).cluster_centers_
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError), checkpointing(tmp_path, seconds=0):
        patch.setattr(hartigan, "_loss", lambda *_: 1 / 0)
        KMeans(6, random_state=0).fit(X)
    monkeypatch.delattr(hartigan, "_merged_labels")  # The merges are done, and must not be made again.
    with checkpointing(tmp_path):
        np.testing.assert_array_equal(KMeans(6, random_state=0).fit(X).cluster_centers_, expected)


def test_no_single_move_lowers_the_loss(texts):
    X, _ = texts(120, topics=1)
    labels, rows = KMeans(6, tol=0, random_state=0).fit(X).labels_, X.toarray()
    sizes = np.bincount(labels)
    squared = cdist(rows, [rows[labels == j].mean(axis=0) for j in range(6)], "sqeuclidean")
    saved = squared[np.arange(120), labels] * sizes[labels] / np.maximum(sizes[labels] - 1, 1)
    added = np.where(labels[:, None] == np.arange(6), np.inf, squared * sizes / (sizes + 1))
    assert (added.min(axis=1) >= saved - 1e-9).all()


def test_memory_follows_the_nonzeros_and_the_centres(texts):
    X, _ = texts(20_000, 200_000)  # 32 GB if it were dense
    KMeans(4).fit(X[:50, :])
    tracemalloc.start()
    with config_context(memory="100MB"):
        model = KMeans(4, random_state=0).fit(X)
        model.transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    with config_context(memory="100MB"), pytest.raises(BudgetError, match="1,000 centres"):
        KMeans(1000).fit(X)


def test_threads_change_no_bit_and_the_input_is_untouched(texts):
    X, _ = texts(20_000, 1000)
    X.data.flags.writeable = X.indices.flags.writeable = False
    fits = []
    for threads in (1, 3):
        with config_context(threads=threads):
            fits.append(KMeans(30, random_state=0).fit(X).cluster_centers_)
    np.testing.assert_array_equal(*fits)


def test_a_huge_common_column_does_not_cancel(device):
    rows = np.column_stack([np.full(40, 1.7e9), np.eye(2)[np.arange(40) % 2], np.arange(40) % 4 // 2 / 8])
    model = KMeans(2, random_state=0, device=device).fit(scipy.sparse.csr_array(rows))
    assert adjusted_rand_score(np.arange(40) % 2, model.labels_) == 1
    assert model.inertia_ == pytest.approx(40 / 256)


@pytest.mark.parametrize("scale", [1e-100, 1e149])
def test_scale_does_not_matter(texts, scale):
    X, topics = texts(300, topics=2)
    assert adjusted_rand_score(topics, KMeans(2, n_init=3, random_state=0).fit(X * scale).labels_) > 0.85


def test_copies_and_empty_rows(texts):
    X = scipy.sparse.vstack([texts(2)[0]] * 50 + [scipy.sparse.csr_matrix((7, 400))])
    model = KMeans(3, random_state=0).fit(X)
    assert sorted(np.bincount(model.labels_)) == [7, 50, 50] and model.inertia_ < 1e-20
    with pytest.raises(ValueError, match=r"(?i)row 100.*zero"):
        KMeans(3, metric="cosine").fit(X)


def test_cap_partial_fit_and_choose_k(texts):
    X, _ = texts(400)
    assert np.bincount(KMeans(5, max_cluster_size=85, random_state=0).fit(X).labels_).max() <= 85
    model = KMeans(1).partial_fit(X[:150]).partial_fit(X[150:])
    np.testing.assert_allclose(model.cluster_centers_, X.mean(axis=0), atol=1e-12)
    assert choose_k(X, range(2, 7), random_state=0).best_k == 4
