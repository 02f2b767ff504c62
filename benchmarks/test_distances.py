import numpy as np
import pytest
import sklearn.metrics
from scipy.spatial import KDTree

from benchmarks.real_sets import load
from gpuclust import nearest_neighbors, pairwise_distances
from gpuclust.config import thread_count

K = 15


def same_distances(ours, theirs):
    error = np.abs(ours - theirs).max() / ours.max()
    assert error < 5e-3
    return f"greatest difference {error:.1g} of the greatest distance"


@pytest.mark.parametrize(("name", "metric", "n"), [("glosses", "euclidean", 10_000), ("glosses", "manhattan", 3000)])
def test_matrix(compare, name, metric, n):
    X = load(name, n)
    compare(
        f"Distance matrix, {n:,} {name}, {metric}",
        lambda: pairwise_distances(X, metric=metric),
        "scikit-learn",
        lambda: sklearn.metrics.pairwise_distances(X, metric=metric, n_jobs=None if metric == "euclidean" else -1),
        same_distances,
    )


@pytest.mark.parametrize(("name", "components"), [("cities", None), ("glosses", 5)])
def test_neighbors_in_few_dimensions(compare, name, components):
    X = load(name, components=components)
    compare(
        f"{K} neighbours, {name} in {X.shape[1]} dimensions",
        lambda: nearest_neighbors(X, K)[0],
        "SciPy KDTree",
        lambda: KDTree(X).query(X, K + 1, workers=thread_count())[0][:, 1:],
        same_distances,
    )


@pytest.mark.parametrize("name", ["glosses", "fashion"])
def test_neighbors_in_many_dimensions(compare, name):
    import faiss

    X = load(name, 20_000)
    compare(
        f"{K} neighbours, 20,000 of {name}",
        lambda: nearest_neighbors(X, K)[0],
        "faiss.knn",
        lambda: np.sqrt(faiss.knn(X, X, K + 1)[0][:, 1:]),
        same_distances,
    )
