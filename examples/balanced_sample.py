"""A sample that takes evenly from every cluster, so that common topics do not crowd out rare ones.

python examples/balanced_sample.py shards/ 10000 rows.npy

It shows how to build on `labels_`. `gpuclust.sample(X, n, "balanced")` is the built-in way.
"""

import sys

import numpy as np

import gpuclust


def balanced_sample(X, size, n_clusters, seed=0):
    """The numbers of `size` rows. Clusters take turns to give a random row, until each runs out."""
    labels = gpuclust.KMeans(n_clusters, metric="cosine", random_state=seed).fit_predict(X)
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    by_cluster = shuffled[np.argsort(labels[shuffled], kind="stable")]
    turn = np.arange(len(labels)) - np.searchsorted(labels[by_cluster], labels[by_cluster])
    return np.sort(by_cluster[np.argsort(turn, kind="stable")[:size]])


if __name__ == "__main__":
    rows = gpuclust.open_dataset(sys.argv[1])
    np.save(sys.argv[3], balanced_sample(rows, int(sys.argv[2]), round(len(rows) ** 0.5)))
