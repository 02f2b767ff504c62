"""The sweep's neighbour graph, and the methods that stand on it."""

from functools import cache

import evoc
import igraph
import numpy as np
import pynndescent
import scipy.sparse
import umap
from scipy.spatial import KDTree

import gpuclust as gc
from benchmarks.sweep.inputs import WIDTHS, make_rows
from benchmarks.sweep.job import Job, agreement, method, single
from gpuclust.neighbors.fuzzy_graph import fuzzy_graph

K = 15


@cache
def warm_up(peer):
    """Compile a peer. umap-learn searches in another way below 4,096 rows, so both sizes are run."""
    for n in (1000, 6000):
        peer(make_rows("clustered", n, 32, "float32", np.random.default_rng(0)))


def compiled(peer, X):
    warm_up(peer)
    return lambda: peer(single(X))


def scored_rows(X):
    """Some rows, and a function from a list of neighbours for each of them to its recall by distance."""
    rows = np.random.default_rng(1).choice(len(X), 500, replace=False)
    kth = gc.nearest_neighbors(X, K + 1, queries=X[rows])[0][:, -1:]

    def recall(indices):
        distances = np.linalg.norm(X[indices].astype(float) - X[rows, None], axis=2)
        return np.mean((distances <= kth * (1 + 1e-6)) & (indices >= 0))

    return rows, recall


def by_pynndescent(X):
    return pynndescent.NNDescent(X, n_neighbors=K + 1).neighbor_graph


@method("embeddings", lambda d, _k: 4e7 / (d + 250), widths=WIDTHS[1:])
def neighbor_graph(X, _k):
    def quality(ours, theirs):
        rows, recall = scored_rows(X)
        return f"recall {recall(ours.indices[rows]):.3f} against {recall(theirs[0][rows, 1:]):.3f}"

    peers = {"PyNNDescent": compiled(by_pynndescent, X)}
    return Job(lambda: gc.neighbor_graph(X, K), peers, quality, command=f"neighbors -k {K}")


def by_evoc(X):
    return evoc.EVoC().fit_predict(X)


@method("embeddings", lambda d, _k: 3e7 / (d + 400), widths=WIDTHS[1:])
def AutoCluster(X, _k):
    def quality(ours, theirs):
        counts = f"{ours.max() + 1} clusters against {theirs.max() + 1} and {np.mean(theirs < 0):.0%} noise"
        return f"{counts}, {agreement(ours[theirs >= 0], theirs[theirs >= 0])} on the rest"

    return Job(lambda: gc.AutoCluster().fit_predict(X), {"EVoC": compiled(by_evoc, X)}, quality, command="auto")


def as_igraph(weights):
    edges = scipy.sparse.triu(weights).tocoo()
    return igraph.Graph(weights.shape[0], np.c_[edges.row, edges.col], edge_attrs={"weight": edges.data.tolist()})


def by_igraph(X):
    """As Scanpy does it: PyNNDescent's neighbours, UMAP's weights and igraph's Leiden."""
    indices, distances = by_pynndescent(X)
    weights = umap.umap_.fuzzy_simplicial_set(X, K + 1, None, "euclidean", knn_indices=indices, knn_dists=distances)[0]
    return as_igraph(weights).community_leiden("modularity", "weight", n_iterations=2).membership


@method("embeddings", lambda d, _k: 3e7 / (d + 400), widths=WIDTHS[1:])
def Leiden(X, _k):
    def quality(ours, theirs):
        # Both are scored on a nearly exact graph, which neither has seen.
        graph = as_igraph(fuzzy_graph(gc.neighbor_graph(X, K, recall=0.99, random_state=1)))
        scores = [graph.modularity(labels, "weight") for labels in (ours.tolist(), theirs)]
        return "modularity {:.4f} against {:.4f}".format(*scores)

    peers = {"PyNNDescent and igraph": compiled(by_igraph, X)}
    return Job(lambda: gc.Leiden().fit_predict(X), peers, quality, command="leiden")


def by_umap_learn(X):
    return umap.UMAP(compatibility_layout=False).fit_transform(X)


@method("embeddings", lambda d, _k: 3e7 / (d + 700), widths=WIDTHS[1:])
def UMAP(X, _k):
    def quality(ours, theirs):
        rows, recall = scored_rows(X)
        kept = [recall(KDTree(places).query(places[rows], K + 1)[1][:, 1:]) for places in (ours, theirs)]
        return "neighbours kept {:.3f} against {:.3f}".format(*kept)

    peers = {"umap-learn": compiled(by_umap_learn, X)}
    return Job(lambda: gc.UMAP(random_state=0).fit_transform(X), peers, quality, command="umap")
