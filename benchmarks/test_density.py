import numpy as np
import pytest
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from benchmarks.real_sets import load
from gpuclust import DENCLUE, OPTICS, MeanShift


@pytest.mark.parametrize(("name", "rows"), [("cities", 10_000), ("glosses", 3000)])
def test_optics(compare, name, rows):
    X = load(name, rows)

    def quality(ours, theirs):
        # On wide rows scikit-learn's core distances come from the expanded form, whose errors break ties.
        if name == "cities":
            np.testing.assert_array_equal(ours.ordering_, theirs.ordering_)
        same = np.isclose(ours.reachability_, theirs.reachability_, rtol=1e-6).mean()
        assert same > 0.99
        return f"{same:.2%} of reachabilities equal"

    compare(
        f"OPTICS, {rows:,} {name}",
        lambda: OPTICS(min_samples=10, device="cpu").fit(X),
        "scikit-learn",
        lambda: cluster.OPTICS(min_samples=10).fit(X),
        quality,
        20,
    )


def test_optics_beyond_the_peers(compare):
    X = load("cities")
    model = OPTICS(min_samples=10, device="cpu")
    compare("OPTICS, cities", lambda: model.fit_predict(X), None, None, count_clusters)


@pytest.mark.parametrize(
    ("name", "rows", "components", "bandwidth"), [("cities", 10_000, None, 10), ("fashion", 3000, 32, 5)]
)
def test_mean_shift(compare, name, rows, components, bandwidth):
    X = load(name, rows, components)

    def quality(ours, theirs):
        agreement = adjusted_rand_score(ours, theirs)
        assert agreement >= 0.99
        return f"adjusted Rand index {agreement:.4f}"

    compare(
        f"Mean shift, {rows:,} {name}, {X.shape[1]} columns",
        lambda: MeanShift(bandwidth=bandwidth, device="cpu").fit_predict(X),
        "scikit-learn",
        lambda: cluster.MeanShift(bandwidth=bandwidth, n_jobs=-1).fit_predict(X),
        quality,
        20,
    )


@pytest.mark.parametrize("merge_within", [0, 0.1])
def test_denclue(compare, merge_within):
    X, model = load("cities", 10_000), DENCLUE(1, 5, merge_within=merge_within, device="cpu")
    compare(
        f"DENCLUE, 10,000 cities, merge_within={merge_within}", lambda: model.fit_predict(X), None, None, count_clusters
    )


def test_denclue_in_many_columns(compare):
    X, model = make_blobs(10_000, 128, centers=10, center_box=(-2, 2), random_state=0)[0], DENCLUE(device="cpu")
    compare("DENCLUE, 10,000 x 128 blobs", lambda: model.fit_predict(X), None, None, count_clusters)


def count_clusters(labels, _):
    return f"{labels.max() + 1} clusters, {np.mean(labels < 0):.0%} noise"
