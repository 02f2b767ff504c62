import faiss
import numpy as np
import pytest
from faiss.contrib.e_means import NumpyEmeans

from benchmarks.real_sets import load
from gpuclust import KMeans


def loss(X, centres, labels):
    return sum(
        np.square(X[i : i + 4096] - centres[labels[i : i + 4096]], dtype=np.float64).sum()
        for i in range(0, len(X), 4096)
    ) / len(X)


def losses(X, allowed):
    def quality(model, centres_and_labels):
        ours, theirs = loss(X, model.cluster_centers_, model.labels_), loss(X, *centres_and_labels)
        assert ours <= theirs * (1 + allowed)
        return f"loss {ours:.5g}, {ours / theirs - 1:+.2%}"

    return quality


def with_labels(X, centres):
    return centres, faiss.knn(X, centres, 1)[1][:, 0]


@pytest.mark.parametrize(
    ("name", "k", "target"),
    [
        ("glosses", 100, 2),
        ("glosses", 1024, 3),
        ("fashion", 256, 3),
        ("glosses", 8192, 6),
        ("vocabulary", 200, 3),
        ("vocabulary", 1000, 3),
        ("vocabulary", 6000, 6),
    ],
)
def test_default_fit(compare, name, k, target):
    X = load(name)
    compare(
        f"k-means, {name}, k={k}",
        lambda: KMeans(k, random_state=0, device="cpu").fit(X),
        "e-means, then faiss.knn",
        lambda: with_labels(X, NumpyEmeans(X.shape[1], k).train(X)[0]),
        losses(X, 0.001),
        target,
    )


def test_one_pass_at_few_rows_a_centre(compare):
    """Here the default fit ends far below e-means' loss, and one pass is the nearest that we come to an equal one."""
    X = load("vocabulary")
    compare(
        "k-means, vocabulary, k=6000, max_iter=1",
        lambda: KMeans(6000, max_iter=1, random_state=0, device="cpu").fit(X),
        "e-means, then faiss.knn",
        lambda: with_labels(X, NumpyEmeans(X.shape[1], 6000).train(X)[0]),
        losses(X, 0.001),
        6,
    )


@pytest.mark.parametrize(("name", "k", "target"), [("glosses", 100, 2), ("glosses", 1024, 2), ("fashion", 256, 1.4)])
def test_lloyd(compare, name, k, target):
    X = load(name)
    init = X[np.random.default_rng(0).choice(len(X), k, replace=False)]

    def peer():
        model = faiss.Kmeans(X.shape[1], k, niter=25, max_points_per_centroid=len(X))
        model.train(X, init_centroids=init)
        return with_labels(X, model.centroids)

    compare(
        f"Lloyd, 25 passes, {name}, k={k}",
        lambda: KMeans(k, algorithm="lloyd", init=init, max_iter=25, tol=0, device="cpu").fit(X),
        "faiss",
        peer,
        losses(X, 0.001),
        target,
    )


@pytest.mark.parametrize(("name", "k", "target"), [("glosses", 512, 2), ("glosses", 1024, 2), ("noise", 512, 1.3)])
def test_predict(compare, name, k, target):
    X = np.random.default_rng(0).standard_normal((60_000, 512), np.float32) if name == "noise" else load(name)
    model = KMeans(k, random_state=0, device="cpu").fit(X)
    centres = model.cluster_centers_.astype(np.float64)

    def quality(ours, theirs):
        half_squares = np.square(centres).sum(axis=1) / 2
        truth = np.concatenate([(half_squares - part @ centres.T).argmin(axis=1) for part in np.array_split(X, 32)])
        assert (ours == truth).all()
        return f"all labels are float64's; the peer misses {np.count_nonzero(theirs != truth)}"

    compare(
        f"predict, {name}, k={k}",
        lambda: model.predict(X),
        "faiss.knn",
        lambda: with_labels(X, model.cluster_centers_)[1],
        quality,
        target,
    )


@pytest.mark.parametrize(("name", "k"), [("glosses", 1024), ("fashion", 256), ("cities", 256)])
def test_cap(compare, name, k):
    X = load(name)
    cap = int(1.2 * len(X) / k)

    def quality(capped, plain):
        assert np.bincount(capped.labels_).max() <= cap
        return f"loss {capped.inertia_ / plain.inertia_ - 1:+.1%}"

    compare(
        f"k-means capped at 1.2 times the mean size, {name}, k={k}",
        lambda: KMeans(k, max_cluster_size=cap, random_state=0, device="cpu").fit(X),
        "the plain fit",
        lambda: KMeans(k, random_state=0, device="cpu").fit(X),
        quality,
        0.33,
    )
