"""The sweep's k-means jobs."""

import faiss
import numpy as np
from faiss.contrib.e_means import NumpyEmeans
from sklearn import cluster, metrics

import gpuclust as gc
from benchmarks.sweep.inputs import WIDTHS, as_tf_idf
from benchmarks.sweep.job import Job, alone, differing, linear, method, real, relative, rough_kmeans, single, unit


def labelled(X, centres):
    return centres, faiss.knn(X, centres, 1)[1][:, 0]


def fitted(model):
    return model.cluster_centers_, model.labels_


def losses(X):
    def loss(centres, labels):
        parts = np.array_split(np.arange(len(X)), 1 + X.size // 2**20)
        return sum(np.square(X[rows] - centres.astype(float)[labels[rows]]).sum() for rows in parts)

    return lambda ours, theirs: relative("loss")(loss(*ours), loss(*theirs))


@method("k-means", linear(5e10), (2, 10, 100, 1000, 4096, 16_384))
def kmeans(X, k):
    peers = {"e-means": lambda: labelled(rows := single(X), NumpyEmeans(X.shape[1], k).train(rows)[0])}
    if X.size * (k + 30) < 1e9:
        peers["scikit-learn"] = lambda: fitted(cluster.KMeans(k, random_state=0).fit(real(X)))
    return Job(lambda: fitted(gc.KMeans(k, random_state=0).fit(X)), peers, losses(X), command=f"kmeans -k {k}")


@method("k-means", linear(2e10), (2, 10, 100, 1000))
def lloyd(X, k):
    options = {"n_clusters": k, "init": X[:: len(X) // k][:k].astype(float), "max_iter": 10, "tol": 0, "n_init": 1}

    def by_faiss():
        model = faiss.Kmeans(X.shape[1], k, niter=10, max_points_per_centroid=len(X), min_points_per_centroid=1)
        model.train(rows := single(X), init_centroids=single(options["init"]))
        return labelled(rows, model.centroids)

    peers = {"faiss": by_faiss, "scikit-learn": lambda: fitted(cluster.KMeans(**options).fit(real(X)))}
    command = f"kmeans -k {k} --algorithm lloyd --init random --n-init 1 --max-iter 10 --tol 0"
    return Job(lambda: fitted(gc.KMeans(algorithm="lloyd", **options).fit(X)), peers, losses(X), command=command)


@method("k-means", linear(1e11), (2, 10, 100, 1000, 4096, 16_384))
def predict(X, k):
    model, before = rough_kmeans(X, k)
    peers = {"faiss": lambda: labelled(single(X), single(model.cluster_centers_))[1]}
    return Job(lambda: model.predict(X), peers, differing, command="predict {run} {X} -o {out}", before=before)


@method("k-means", linear(3e10), (10, 100, 1000), WIDTHS[1:])
def spherical(X, k):
    def peer():
        rows = unit(X)
        return labelled(rows, NumpyEmeans(X.shape[1], k, spherical=True).train(rows)[0])

    ours, command = gc.KMeans(k, metric="cosine", random_state=0), f"kmeans -k {k} --metric cosine"
    quality = losses(X / np.linalg.norm(X.astype(float), axis=1, keepdims=True))
    return Job(lambda: fitted(ours.fit(X)), {"e-means": peer}, quality, command=command)


@method("k-means", linear(3e10), (10, 100, 1000))
def partial_fit(X, k):
    def learn(model, rows):
        for batch in np.array_split(rows, min(10, len(X) // (4 * k))):
            model.partial_fit(batch)
        return model.cluster_centers_

    def quality(*centres):
        return losses(X)(*(labelled(single(X), single(each)) for each in centres))

    peers = {"MiniBatchKMeans": lambda: learn(cluster.MiniBatchKMeans(k, random_state=0), real(X))}
    return Job(lambda: learn(gc.KMeans(k, random_state=0), X), peers, quality)


@method("k-means", lambda d, k: min(linear(5e10)(d, k), 1e8 / k), (10, 100, 1000))
def transform(X, k):
    model, _ = rough_kmeans(X, k)
    peers = {"scikit-learn": lambda: metrics.pairwise_distances(real(X), model.cluster_centers_)}
    return Job(lambda: model.transform(X), peers)


@method("k-means", lambda _d, k: min(1e6, 2e7 / k), (5, 20, 100), (16,))
def sparse_kmeans(X, k):
    rows = as_tf_idf(X)
    return Job(
        lambda: gc.KMeans(k, random_state=0).fit(rows).inertia_,
        {"scikit-learn": lambda: cluster.KMeans(k, random_state=0).fit(rows).inertia_},
        relative("loss"),
        f"as TF-IDF of {rows.shape[1]} words",
        f"kmeans -k {k}",
        files={"X": rows},
    )


alone(
    "capped",
    "kmeans -k 100 --max-cluster-size 2000",
    lambda d, _k: min(2e5, 2e7 / d),
    kind="KMeans",
    n_clusters=100,
    max_cluster_size=2000,
)
