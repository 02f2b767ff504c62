"""The sweep's distances, neighbours and duplicates."""

import faiss
import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from sklearn import metrics

import gpuclust as gc
from benchmarks.sweep.inputs import WIDTHS
from benchmarks.sweep.job import METHODS, Job, Method, differing, method, quadratic, real, single, unit
from benchmarks.test_deduplication import faiss_pairs, keep_by_rule


@method("distances", lambda d, _k: min(10_000, (2e11 / d) ** 0.5))
def distance_matrix(X, _k):
    return Job(lambda: gc.pairwise_distances(X), {"scikit-learn": lambda: metrics.pairwise_distances(real(X))})


@method("distances", lambda d, k: 5e6 / (k + 10) if d == 2 else (1.5e11 / (d + 100)) ** 0.5, (1, 10, 100))
def neighbors(X, k):
    peers = {"SciPy": lambda: KDTree(X).query(X, k + 1, workers=-1)} if X.shape[1] == 2 else {}
    peers = peers or {"faiss": lambda: faiss.knn(rows := single(X), rows, k + 1)}
    return Job(lambda: gc.nearest_neighbors(X, k), peers)


@method("distances", neighbors.largest, (5, 20))
def k_distances(X, k):
    peers = neighbors.job(X, k - 1).peers
    return Job(lambda: gc.k_distances(X, k), peers, command=f"k-distances {{X}} --min-samples {k}")


def other_metric(name, X):
    peers = {"scikit-learn": lambda: metrics.pairwise_distances(real(X), metric=name, n_jobs=-1)}
    peers["scikit-learn, one job"] = lambda: metrics.pairwise_distances(real(X), metric=name)
    return Job(lambda: gc.pairwise_distances(X, metric=name), peers)


for _name, _work in (("cosine", 2e11), ("manhattan", 4e9), ("chebyshev", 3e9)):
    METHODS[f"{_name}_matrix"] = Method(
        "distances", lambda X, _k, name=_name: other_metric(name, X), quadratic(_work, _work / 1e8), (0,), WIDTHS
    )


@method("distances", quadratic(2e11, 100), widths=WIDTHS[1:])
def deduplicate(X, _k):
    # The peer lists every pair, of which far or copied rows have too many.
    n, X = len(X), X[: 3000 if len(faiss_pairs(unit(X[:: len(X) // 500]), 0.97)[0]) > 1000 else None]
    peers = {"faiss": lambda: keep_by_rule(len(X), *faiss_pairs(unit(X), 0.97))}
    command = "dedup --threshold 0.97" * (len(X) == n)
    return Job(lambda: gc.deduplicate(X, 0.97).keep, peers, differing, f"on {len(X)} rows", command)


@method("no peer", lambda d, _k: 4e7 / (d + 200), widths=WIDTHS[1:])
def approximate_duplicates(X, _k):
    ours = lambda: gc.deduplicate(X, 0.97, mode="approximate")  # noqa: E731
    return Job(ours, {}, command="dedup --threshold 0.97 --mode approximate")


@method("distances", lambda d, k: min(1e6, 6e7 / d / k), (2, 20), WIDTHS[:2])
def value_differences(X, k):
    table, y = pd.DataFrame(np.floor(real(X) * 3).astype(np.int64) % 50), np.arange(len(X)) * 7919 % 1000 % k

    def peer():
        return np.hstack([pd.crosstab(values, y, normalize="index").loc[values] for _, values in table.items()])

    ours = gc.ValueDifferenceEncoder(categorical=list(range(X.shape[1])))
    return Job(lambda: ours.fit_transform(table, y), {"pandas": peer}, lambda a, b: f"within {np.abs(a - b).max():.0e}")
