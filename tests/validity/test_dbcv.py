import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_moons

import gpuclust
from gpuclust.metrics import validity_index


def by_definition(distances, labels, d, raw=False):
    """The paper's formulas. Of equal edges, Prim's algorithm takes the one to the lowest row, from the lowest."""
    core, inner, sparseness = np.zeros(len(labels)), {}, {}
    for label in np.unique(labels[labels >= 0]):
        members = np.flatnonzero(labels == label)
        for i in members:
            powers = [distances[i, j] ** -d for j in members if distances[i, j]]
            core[i] = 0 if raw else (sum(powers) / (len(members) - 1)) ** (-1 / d)
        reached, edges = {members[0]}, []
        while waiting := set(members) - reached:
            edges.append(min((max(distances[i, j], core[i], core[j]), j, i) for i in reached for j in waiting))
            reached.add(edges[-1][1])
        inner[label] = [i for i in members if sum(i in edge[1:] for edge in edges) > 1]
        between = [edge for edge in edges if {*edge[1:]} <= {*inner[label]}]
        sparseness[label] = max(between or edges)[0]
    scores = []
    for label, own in inner.items():
        others = [j for other, rows in inner.items() if other != label for j in rows]
        separation = min(max(distances[i, j], core[i], core[j]) for i in own for j in others)
        scores.append((separation - sparseness[label]) / max(separation, sparseness[label]))
    return np.dot(scores, [np.mean(labels == label) for label in inner]), scores


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine", "correlation", "canberra", "precomputed"])
def test_against_the_definition(metric, raw, device):
    X, labels = make_blobs(90, 3, centers=4, cluster_std=2, random_state=2)
    labels = 3 * labels
    labels[::11] = -1
    distances = cdist(X, X, "euclidean" if metric == "precomputed" else metric)
    np.fill_diagonal(distances, 0)
    found = validity_index(distances if metric == "precomputed" else X, labels, metric, 3, True, raw, device=device)
    for ours, expected in zip(found, by_definition(distances, labels, 3, raw), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-7)


def test_it_prefers_the_moons_to_round_clusters():
    X, moons = make_moons(400, noise=0.04, random_state=0)
    assert validity_index(X, moons) > 0.3 and validity_index(X, X[:, 0] > 0.5) < -0.3


def test_many_dimensions_do_not_overflow_at_any_scale():
    X, labels = make_blobs(100, 768, centers=3, random_state=0)
    scores = [validity_index(X * scale, labels) for scale in (1e-4, 1, 1e4)]
    assert scores[0] > 0.5 and scores == pytest.approx([scores[0]] * 3)


def test_copies_and_single_rows():
    total, scores = validity_index([[0], [0], [0], [4], [9], [9], [9], [9]], list("aaabccdd"), per_cluster_scores=True)
    assert scores.tolist() == [1, 1, 0, 0] and total == 0.5


def test_refusals():
    X, labels = make_blobs(2000, centers=2, random_state=0)
    with pytest.raises(ValueError, match="at least 2 clusters"):
        validity_index(X, labels - 1)
    with pytest.raises(ValueError, match="pass the dimension"):
        validity_index(1 - np.eye(4), [0, 0, 1, 1], "precomputed")
    with gpuclust.config_context(memory="4MB"), pytest.raises(MemoryError, match="cluster of 1,000 rows"):
        validity_index(X, labels)
