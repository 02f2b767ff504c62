"""Draw every algorithm on the usual two-dimensional shapes. It needs the `plot` extra.

python examples/gallery.py docs/gallery.png
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from sklearn import datasets
from sklearn.preprocessing import scale

import gpuclust as gc


def shapes(n):
    """Each shape's points and true classes."""
    blobs, classes = datasets.make_blobs(n, random_state=170)
    return {
        "Rings": datasets.make_circles(n, factor=0.45, noise=0.04, random_state=0),
        "Moons": datasets.make_moons(n, noise=0.05, random_state=0),
        "Blobs": (blobs, classes),
        "Stretched": (blobs @ [[0.6, -0.6], [-0.4, 0.8]], classes),
        "Uneven": datasets.make_blobs(n, cluster_std=[1, 2.5, 0.5], random_state=170),
    }


def models(k):
    """One setting of each algorithm for all shapes. Those that ask for the number of clusters are told it."""
    return [
        gc.AutoCluster(metric="euclidean"),
        gc.Leiden(0.03),
        gc.KMeans(k, random_state=0),
        gc.GaussianMixture(k, n_init=3, random_state=0),
        gc.KMedoids(k, random_state=0),
        gc.CLARANS(k, random_state=0),
        gc.SOM(1, k, random_state=0),
        gc.LVQ(6, random_state=0),
        gc.DBSCAN(0.17, 8),
        gc.HDBSCAN(40, 8),
        gc.OPTICS(min_samples=20, xi=0.05, min_cluster_size=0.15),
        gc.MeanShift(bandwidth=0.8),
        gc.DENCLUE(0.14),
        gc.AgglomerativeClustering(k),
        gc.DIANA(k),
        gc.Birch(threshold=0.2, n_clusters=k),
        gc.CURE(k, random_state=0),
        gc.Chameleon(k, random_state=0),
        gc.SpectralClustering(k, affinity="nearest_neighbors", random_state=0),
        gc.AffinityPropagation(damping=0.9, preference=-300, random_state=0),
        gc.STING(),
        gc.WaveCluster(),
        gc.CLIQUE(24, threshold=0.002),
        gc.Cobweb(k),
    ]


def draw(n=1500):
    sets = shapes(n)
    figure = Figure(figsize=(13, 14.7), layout="constrained")
    half = len(models(2)) // 2
    blocks = [part.subplots(half, len(sets)) for part in figure.subfigures(1, 2)]
    for column, (shape, (X, classes)) in enumerate(sets.items()):
        X = scale(X)
        for number, model in enumerate(models(len(np.unique(classes)))):
            ax = blocks[number // half][number % half, column]
            # LVQ alone learns from the classes.
            gc.plot.clusters(X, model.fit(X, classes).labels_, ax=ax)
            for marks in ax.lines:
                marks.set_markersize(marks.get_markersize() / 2.2)
            if legend := ax.get_legend():
                legend.remove()
            name = type(model).__name__.removesuffix("Clustering").replace("Propagation", "")
            ax.set(xticks=[], yticks=[], xlabel="", ylabel="" if column else name, title="" if number % half else shape)
    return figure


if __name__ == "__main__":
    draw().savefig(sys.argv[1], dpi=90)
