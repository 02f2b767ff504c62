import numpy as np
import pytest
import sklearn.cluster
import sklearn.neighbors
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.real_sets import FOLDER, gloss_texts
from gpuclust import KMeans, nearest_neighbors

K = 10
# Besides the glosses, files of one text to a line, each with its number of classes.
TEXTS = {
    "glosses": 45,
    "clinc150": 150,
    "banking77": 77,
    "tweet": 89,
    "biomedical": 20,
    "stackoverflow": 20,
    "agnews": 4,
}


def tf_idf(name):
    if name == "glosses":
        return TfidfVectorizer().fit_transform(gloss_texts())
    if not (path := FOLDER / f"{name}.txt").exists():
        pytest.skip(f"{path} is missing")
    return TfidfVectorizer().fit_transform(path.read_text("utf-8").splitlines())


def same_distances(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-9)
    return "the same distances"


@pytest.mark.parametrize("name", TEXTS)
def test_kmeans_of_tf_idf(compare, name):
    X, k = tf_idf(name), TEXTS[name]

    def loss(kind):
        return np.mean([kind(k, random_state=seed).fit(X).inertia_ for seed in range(3)])

    def quality(ours, theirs):
        assert ours <= theirs * (1 + 1e-4)
        return f"loss {ours / theirs:.4f} of the peer's"

    job = f"k-means from 3 seeds, TF-IDF of {name}, {X.shape[0]:,} x {X.shape[1]:,}, k={k}"
    compare(job, lambda: loss(KMeans), "scikit-learn", lambda: loss(sklearn.cluster.KMeans), quality, 2)


def test_neighbors_of_tf_idf(compare):
    X = tf_idf("glosses")[:30_000]
    peer = sklearn.neighbors.NearestNeighbors(n_neighbors=K, metric="cosine", n_jobs=-1)
    compare(
        f"{K} neighbours, TF-IDF of {X.shape[0]:,} glosses",
        lambda: nearest_neighbors(X, K, "cosine")[0],
        "scikit-learn",
        lambda: peer.fit(X).kneighbors()[0],
        same_distances,
        2,
    )


@pytest.mark.parametrize(("n", "queries"), [(20_000, None), (200_000, 10_000), (200_000, None)])
def test_hamming_neighbors(compare, n, queries):
    faiss = pytest.importorskip("faiss")
    X = np.random.default_rng(0).integers(256, size=(n, 128), dtype=np.uint8)

    def peer():
        index = faiss.IndexBinaryFlat(1024)
        index.add(X)
        return index.search(X[:queries], K + (not queries))[0][:, -K:]

    compare(
        f"{K} Hamming neighbours of {queries or n:,} among {n:,} x 1,024 bits",
        lambda: nearest_neighbors(X, K, "bit_hamming", queries=X[:queries] if queries else None)[0],
        "Faiss IndexBinaryFlat",
        peer,
        same_distances,
        2,
    )
