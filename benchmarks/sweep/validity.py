"""The sweep's validity indices and outlier scores."""

from functools import partial

import faiss
import numpy as np
from sklearn import cluster, metrics

import gpuclust as gc
from benchmarks.sweep.inputs import WIDTHS
from benchmarks.sweep.job import METHODS, Job, Method, linear, method, quadratic, real, relative, rough_kmeans, single


def index_job(name, X, k):
    labels = gc.KMeans(k, max_iter=2, random_state=0).fit_predict(X)
    peers = {"scikit-learn": lambda: getattr(metrics, name)(real(X), labels)}
    return Job(lambda: getattr(gc.metrics, name)(X, labels), peers, relative("score"))


for _name, _largest in {
    "silhouette_score": quadratic(1e11, 700),
    "calinski_harabasz_score": linear(1e10),
    "davies_bouldin_score": linear(1e10),
}.items():
    METHODS[_name] = Method("validity", lambda X, k, name=_name: index_job(name, X, k), _largest, (2, 10, 200), WIDTHS)


@method("validity", linear(2e8), (8, 16))
def choose_k(X, k):
    def peer():
        rows, ks = real(X), range(2, k)
        return max(ks, key=lambda k: metrics.calinski_harabasz_score(rows, cluster.KMeans(k).fit_predict(rows)))

    ours = lambda: gc.choose_k(X, range(2, k), "calinski_harabasz", random_state=0).best_k  # noqa: E731
    return Job(
        ours,
        {"scikit-learn": peer},
        lambda a, b: f"k={a} against {b}",
        command=f"choose-k {{X}} -k 2:{k - 1} --criterion calinski_harabasz",
    )


@method("validity", lambda d, _k: min(2e10 / (d + 60) ** 2, 2e6), widths=WIDTHS[:4])
def leverage(X, _k):
    peers = {"NumPy's QR": lambda: np.square(np.linalg.qr(np.c_[X, np.ones(len(X))])[0]).sum(axis=1).max()}
    return Job(lambda: gc.outliers.leverage(X).max(), peers, relative("greatest"))


@method("validity", leverage.largest, widths=WIDTHS[:4])
def cooks_distance(X, _k):
    y = np.sin(np.arange(len(X)))

    def peer():
        q = np.linalg.qr(np.c_[X, np.ones(len(X))])[0]
        h, squares, p = np.square(q).sum(axis=1), np.square(y - q @ (y @ q)), q.shape[1]
        return (squares * h / (p * squares.sum() / (len(X) - p) * (1 - h) ** 2)).max()

    return Job(lambda: gc.outliers.cooks_distance(X, y).max(), {"NumPy's QR": peer}, relative("greatest"))


@method("validity", quadratic(1e11, 700), (2, 10, 200))
def dunn_score(X, k):
    labels = gc.KMeans(k, max_iter=2, random_state=0).fit_predict(X)

    def extremes(distances, start):
        same = labels[start : start + len(distances), None] == labels
        return distances.min(axis=1, where=~same, initial=np.inf), distances.max(axis=1, where=same, initial=0)

    def peer():
        apart, across = np.hstack(list(metrics.pairwise_distances_chunked(real(X), reduce_func=extremes)))
        return apart.min() / across.max()

    return Job(lambda: gc.metrics.dunn_score(X, labels), {"scikit-learn's distances": peer}, relative("score"))


def agreement_job(name, X, k):
    first, second = (np.argsort(X[:, column], kind="stable").argsort() * k // len(X) for column in (0, 1))
    peers = {"scikit-learn": lambda: getattr(metrics, name)(first, second)}
    return Job(lambda: getattr(gc.metrics, name)(first, second), peers, relative("score"))


for _name in ("rand", "adjusted_rand", "fowlkes_mallows", "normalized_mutual_info", "adjusted_mutual_info"):
    METHODS[_name] = Method(
        "validity",
        lambda X, k, name=_name: agreement_job(f"{name}_score", X, k),
        lambda _d, k, name=_name: 2e7 / k if name == "adjusted_mutual_info" else 3e6,
        (10, 100, 1000),
        (2,),
    )


@method("validity", linear(5e10), (10, 100, 1000))
def outlier_scores(X, k):
    model, before = rough_kmeans(X, k)
    peers = {"faiss": lambda: np.sqrt(faiss.knn(single(X), single(model.cluster_centers_), 1)[0])}
    return Job(lambda: gc.outliers.scores(model, X), peers, command="outliers {run}", before=before)


@method("validity", linear(5e9), (10, 200))
def evaluate(X, k):
    labels = gc.KMeans(k, max_iter=2, random_state=0).fit_predict(X)

    def estimate(rows, labels):
        """The same job as `silhouette_estimate`: 2,000 rows against all."""
        sample, members = np.arange(0, len(rows), max(len(rows) // 2000, 1))[:2000], np.eye(k, dtype=rows.dtype)[labels]
        chunks = metrics.pairwise_distances_chunked(rows[sample], rows, reduce_func=lambda block, _: block @ members)
        return np.vstack(list(chunks))

    def indices(space, rows, silhouette):
        others = space.calinski_harabasz_score, space.davies_bouldin_score
        return [index(rows, labels) for index in (silhouette, *others)]

    peers = {"scikit-learn": lambda: indices(metrics, real(X), estimate)}
    command = "evaluate {run}" * (len(X) > 20_000)  # With fewer rows it does another job: all pairs, and Dunn's index.
    ours = partial(indices, gc.metrics, X, gc.metrics.silhouette_estimate)
    return Job(ours, peers, command=command, before=f"kmeans -k {k} --max-iter 2")
