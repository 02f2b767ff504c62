import numpy as np
import pytest
import sklearn.cluster
import sklearn.metrics

from benchmarks.real_sets import load
from benchmarks.sweep.inputs import make_rows
from gpuclust import KMeans, choose_k, metrics


@pytest.mark.parametrize(
    ("name", "k", "metric"),
    [
        ("glosses", 100, "euclidean"),
        ("vocabulary", 100, "euclidean"),
        ("glosses", 100, "cosine"),
        ("cities", 1000, "euclidean"),
    ],
)
def test_silhouette(compare, name, k, metric):
    X = load(name, 20_000)
    labels = KMeans(k, random_state=0, device="cpu").fit(X).labels_

    def quality(ours, theirs):
        assert ours == pytest.approx(theirs, abs=1e-6)
        return f"{ours:.6f}, {ours - theirs:+.0e}"

    compare(
        f"Silhouette, {len(X):,} {name}, k={k}, {metric}",
        lambda: metrics.silhouette_score(X, labels, metric=metric, device="cpu"),
        "scikit-learn",
        lambda: sklearn.metrics.silhouette_score(X, labels, metric=metric),
        quality,
        6,
    )


@pytest.mark.parametrize("rows", [11_183, 110_000])
def test_choose_k_in_few_columns(compare, rows):
    X, ks = make_rows("far", rows, 16, "float16", np.random.default_rng(0)), range(2, 16)

    def peer():
        wide = X.astype(np.float32)
        fits = (sklearn.cluster.KMeans(k, random_state=0).fit_predict(wide) for k in ks)
        return np.array([sklearn.metrics.calinski_harabasz_score(wide, labels) for labels in fits])

    def quality(ours, theirs):
        gain = np.mean(np.array([*ours.scores.values()]) / theirs) - 1
        assert gain > -0.005
        return f"mean score {gain:+.1%}"

    compare(
        f"choose_k from 2 to 15, {rows:,} x 16",
        lambda: choose_k(X, ks, "calinski_harabasz", random_state=0, device="cpu"),
        "scikit-learn",
        peer,
        quality,
        2,
    )
