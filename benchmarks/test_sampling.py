"""Samples beside scikit-learn's k-means and beside random ones, on each set that has labels."""

import numpy as np
import pytest
from scipy.stats import entropy
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin

import gpuclust
from benchmarks.real_sets import FOLDER, load

LABELLED = sorted(path.name.removesuffix(".labels.npy") for path in FOLDER.glob("*.labels.npy"))


def labelled(name):
    labels = np.load(FOLDER / f"{name}.labels.npy")
    return load(name)[labels >= 0], labels[labels >= 0]


def at_random(measure, rows, n, draws=8):
    random = np.random.default_rng(0)
    return np.mean([measure(random.choice(rows, n, replace=False)) for _ in range(draws)])


@pytest.mark.parametrize("name", LABELLED)
def test_representative(compare, name):
    X, labels = labelled(name)
    n = 5 * len(np.unique(labels))

    def accuracy(rows):
        return np.delete(labels[rows][pairwise_distances_argmin(X, X[rows])] == labels, rows).mean()

    def peer():
        return np.unique(pairwise_distances_argmin(KMeans(n, random_state=0).fit(X).cluster_centers_, X))

    def quality(ours, theirs):
        chance = at_random(accuracy, len(X), n)
        assert accuracy(ours) > chance
        return f"accuracy {accuracy(ours):.1%}; the peer's {accuracy(theirs):.1%}; at random {chance:.1%}"

    job = f"Representative sample, {n} of {len(X):,} {name}"
    compare(job, lambda: gpuclust.sample(X, n, device="cpu"), "scikit-learn's k-means", peer, quality)


@pytest.mark.parametrize("name", LABELLED)
def test_balanced(compare, name, n=300):
    X, labels = labelled(name)

    def classes(rows):
        return np.exp(entropy(np.bincount(labels[rows])))

    def quality(ours, _none):
        assert len(np.unique(ours)) == n
        return f"{classes(ours):.1f} effective classes; at random {at_random(classes, len(X), n, 50):.1f}"

    job = f"Balanced sample, {n} of {len(X):,} {name}"
    compare(job, lambda: gpuclust.sample(X, n, "balanced", device="cpu"), None, None, quality)
