"""Awkward but ordinary inputs, each beside its plain case. A target of 0.5 allows twice the plain case's time."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from benchmarks.real_sets import load
from gpuclust import HDBSCAN, AgglomerativeClustering, KMeans

AWKWARD = {
    "each scaled by lognormal(0, 1)": lambda X, random: X * random.lognormal(size=(len(X), 1)),
    "drawn from 10, plus noise of 1e-4": lambda X, random: (
        X[random.integers(10, size=len(X))] + 1e-4 * random.normal(size=X.shape)
    ),
}


@pytest.mark.parametrize(("name", "components"), [("cities", None), ("glosses", 5)])
def test_hdbscan_with_large_clusters(compare, name, components):
    X = load(name, 100_000, components)

    def quality(model, _):
        expected = KDTree(X).query(X[::500], [1000])[0][:, 0]
        np.testing.assert_allclose(model.core_distances_[::500], expected, rtol=1e-9)
        return "SciPy's core distances, on a sample"

    compare(
        f"HDBSCAN(1000), 100,000 {name} in {X.shape[1]} columns",
        lambda: HDBSCAN(1000, device="cpu").fit(X),
        "HDBSCAN(5)",
        lambda: HDBSCAN(device="cpu").fit(X),
        quality,
        0.1,
    )


@pytest.mark.parametrize("kind", AWKWARD)
def test_ward(compare, kind):
    plain = load("glosses", 10_000)
    X = AWKWARD[kind](plain, np.random.default_rng(0)).astype(np.float32)

    def quality(model, _):
        # Each merge adds half its squared height to the sum of squares.
        total = len(X) * X.var(axis=0, dtype=np.float64).sum()
        assert np.square(model.distances_).sum() / 2 == pytest.approx(total, rel=1e-9)
        return "the heights add up to the sum of squares"

    compare(
        f"ward linkage, 10,000 glosses, {kind}",
        lambda: AgglomerativeClustering(20, device="cpu").fit(X),
        "the plain glosses",
        lambda: AgglomerativeClustering(20, device="cpu").fit(plain),
        quality,
        0.5,
    )


def test_cap_at_the_mean_size(compare):
    X = load("cities")
    cap = -(-len(X) // 256)

    def quality(capped, plain):
        assert np.bincount(capped.labels_).max() <= cap
        return f"loss {capped.inertia_ / plain.inertia_ - 1:+.1%}"

    compare(
        "k-means capped at the mean size, cities, k=256",
        lambda: KMeans(256, max_cluster_size=cap, random_state=0, device="cpu").fit(X),
        "the plain fit",
        lambda: KMeans(256, random_state=0, device="cpu").fit(X),
        quality,
    )
