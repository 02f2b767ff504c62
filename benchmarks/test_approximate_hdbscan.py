import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from benchmarks.real_sets import load
from gpuclust import HDBSCAN, neighbor_graph


def fit(X, recall):
    return HDBSCAN(15, metric="cosine", recall=recall, device="cpu").fit(X)


def blends(rows):
    """Weighted means of random glosses and their near neighbours: a large set with their local structure."""
    X, random = load("glosses"), np.random.default_rng(0)
    near = neighbor_graph(X, 15, "cosine", device="cpu").indices
    first, weights = random.integers(len(X), size=rows), random.random((rows, 1), np.float32)
    return weights * X[first] + (1 - weights) * X[near[first, random.integers(15, size=rows)]]


@pytest.mark.parametrize("rows", [1_000_000])
def test_the_fit_costs_little_more_than_its_graph(compare, rows):
    X = blends(rows)

    def quality(model, _graph):
        assert model.recall_ >= 0.94
        return f"recall {model.recall_:.3f}, {model.labels_.max() + 1:,} clusters"

    compare(
        f"HDBSCAN at recall 0.95, {rows:,} blends of glosses",
        lambda: fit(X, 0.95),
        "our kNN graph alone",
        lambda: neighbor_graph(X, 15, "cosine", recall=0.95, device="cpu"),
        quality,
        0.67,
    )


@pytest.mark.parametrize("rows", [None])
def test_against_the_exact_fit(compare, rows):
    X = load("glosses", rows)

    def quality(model, exact):
        excess = model.linkage_matrix_[:, 2].sum() / exact.linkage_matrix_[:, 2].sum() - 1
        assert excess < 0.005
        agreement = adjusted_rand_score(exact.labels_, model.labels_)
        return f"tree {excess:.2%} heavier, adjusted Rand index {agreement:.3f}"

    compare("HDBSCAN at recall 0.95, glosses", lambda: fit(X, 0.95), "our exact fit", lambda: fit(X, 1.0), quality)
