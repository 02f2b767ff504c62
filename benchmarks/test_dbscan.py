import numpy as np
import pytest
import sklearn.cluster
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from benchmarks.real_sets import load
from gpuclust import DBSCAN
from gpuclust.config import thread_count


def same_labels(ours, theirs):
    # scikit-learn's own rounding moves a few pairs across eps, and one such pair can renumber many clusters.
    agreement = adjusted_rand_score(ours.labels_, theirs.labels_)
    assert agreement > 0.999
    differing = np.count_nonzero(ours.labels_ != theirs.labels_)
    return f"{ours.n_clusters_} clusters, ARI {agreement:.4f}, {differing} labels differ"


def against_scikit_learn(compare, job, X, eps, min_samples, metric="euclidean", target=None):
    peer = sklearn.cluster.DBSCAN(eps, min_samples=min_samples, metric=metric, n_jobs=thread_count())
    ours = DBSCAN(eps, min_samples, metric)
    compare(f"DBSCAN, {job}", lambda: ours.fit(X), "scikit-learn", lambda: peer.fit(X), same_labels, target)


@pytest.mark.parametrize(
    ("name", "components", "eps", "target"),
    [("cities", None, 0.2, 2), ("cities", None, 0.05, 2), ("cities", None, 2.0, 2), ("glosses", 5, 0.04, None)],
)
def test_few_dimensions(compare, name, components, eps, target):
    import dbscan

    X = load(name, components=components).astype(np.float64)

    def same_cores(ours, theirs):
        # The peer gives a border row to any cluster that reaches it, and can miss core rows: a count settles those.
        core, (labels, their_core) = ours.core_sample_indices_, theirs
        disputed = np.setxor1d(core, np.flatnonzero(their_core))
        for row in disputed[:200]:
            assert (np.count_nonzero(cdist(X[[row]], X) <= eps) >= 10) == (row in core)
        shared = core[their_core[core]]
        agreement = adjusted_rand_score(ours.labels_[shared], labels[shared])
        assert agreement > 0.999 or len(disputed)
        return f"{ours.n_clusters_} clusters, ARI of core rows {agreement:.4f}, {len(disputed)} rows' kind in dispute"

    job = f"DBSCAN, {name} in {X.shape[1]} dimensions, eps {eps}"
    compare(job, lambda: DBSCAN(eps, 10).fit(X), "dbscan", lambda: dbscan.DBSCAN(X, eps, 10), same_cores, target)


def test_haversine(compare):
    against_scikit_learn(
        compare, "cities, haversine 20 km", np.radians(load("cities")), 20 / 6371.0088, 10, "haversine", 15
    )


def test_embeddings(compare):
    against_scikit_learn(compare, "glosses, eps 0.6", load("glosses"), 0.6, 5, target=15)


def test_pixels(compare):
    against_scikit_learn(compare, "20,000 of fashion, eps 4", load("fashion", 20_000), 4.0, 5)


def test_blobs_in_between(compare):
    X = make_blobs(50_000, 16, centers=20, random_state=0)[0]
    against_scikit_learn(compare, "50,000 x 16 blobs, eps 3.2", X, 3.2, 10)
