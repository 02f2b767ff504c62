import numpy as np
import pytest
import scipy.sparse

from benchmarks.real_sets import load
from gpuclust import AutoCluster, Leiden, neighbor_graph
from gpuclust.neighbors.fuzzy_graph import fuzzy_graph

SETS = [("glosses", 13_000), ("glosses", None), ("tokens", 1_000_000)]


@pytest.mark.parametrize(("name", "rows"), SETS)
def test_auto_cluster(compare, name, rows):
    evoc = pytest.importorskip("evoc")
    X = load(name, rows).astype(np.float32)
    evoc.EVoC().fit(X[:3000])

    def quality(ours, theirs):
        return f"{ours.max() + 1} clusters and no noise, against {theirs.max() + 1} and {np.mean(theirs < 0):.0%}"

    compare(
        f"AutoCluster, {len(X):,} {name}",
        lambda: AutoCluster(device="cpu").fit_predict(X),
        "EVoC",
        lambda: evoc.EVoC().fit_predict(X),
        quality,
        2,
    )


@pytest.mark.parametrize(("name", "rows"), SETS)
def test_leiden(compare, name, rows):
    igraph = pytest.importorskip("igraph")
    weights = fuzzy_graph(neighbor_graph(load(name, rows), 15, "cosine", device="cpu"))
    edges = scipy.sparse.triu(weights).tocoo()
    graph = igraph.Graph(weights.shape[0], np.c_[edges.row, edges.col], edge_attrs={"weight": edges.data.tolist()})

    def quality(ours, theirs):
        scores = [graph.modularity(labels, "weight") for labels in (ours.tolist(), theirs.membership)]
        assert scores[0] >= 0.995 * scores[1]
        return "modularity {:.4f} against {:.4f}".format(*scores)

    compare(
        f"Leiden, the graph of {weights.shape[0]:,} {name}",
        lambda: Leiden(metric="precomputed", device="cpu").fit_predict(weights),
        "igraph",
        lambda: graph.community_leiden("modularity", "weight", n_iterations=2),
        quality,
        None if rows == 13_000 else 5,
    )
