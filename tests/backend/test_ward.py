"""Each of the CPU's routes to Ward's merges, against SciPy."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import cophenet, linkage

from gpuclust.algorithms.hierarchical.ward import ward_linkage
from gpuclust.backend import get_backend
from gpuclust.backend.pairs_protocol import quiet


@pytest.mark.parametrize("route", ["direct", "tree", "filter"])
def test_sizes_count_as_copies(force_route, route):
    force_route("ward", route)
    cpu, random = get_backend("cpu"), np.random.default_rng(0)
    X, sizes = random.normal(size=(300, 10)), random.integers(1, 5, 300)
    heights = ward_linkage(cpu.points(X), cpu, quiet, sizes)[:, 2]
    np.testing.assert_allclose(heights, linkage(np.repeat(X, sizes, axis=0), "ward")[-299:, 2], rtol=1e-9)


def near_duplicates(random, n):
    return random.normal(size=(4, 24))[random.integers(4, size=n)] + 1e-4 * random.normal(size=(n, 24))


def nested_groups_among_other_rows(random, n):
    X = near_duplicates(random, n)
    X[: n // 2] += 1e-2 * near_duplicates(random, n // 2)
    X[::7] = random.normal(size=X[::7].shape)
    X[1::50] = X[1]
    return X


def groups_that_outgrow_their_gaps(random, n):
    """A group's last merges cost more than those with the rows nearby."""
    X = 50 * random.normal(size=(2, 24))[np.arange(n) % 2]
    X[:, 0] += random.uniform(-1, 1, n)
    X[:6, 1:7] += 7 * np.eye(6)
    return X


def uneven_lengths(random, n):
    return random.normal(size=(n, 96)) * random.lognormal(size=(n, 1))


@pytest.mark.parametrize(
    ("make", "most_pairs"),
    [
        (near_duplicates, 1),
        (nested_groups_among_other_rows, 1),
        (groups_that_outgrow_their_gaps, 1),
        (uneven_lengths, 4),
    ],
)
def test_clusters_that_merge_apart(monkeypatch, make, most_pairs):
    cpu, X, pairs = get_backend("cpu"), make(np.random.default_rng(0), 2500), []
    cheapest_merges = cpu.ward.cheapest_merges

    def counted(backend, search, rows):
        pairs.append(len(rows) * len(search.sizes))
        cheapest_merges(backend, search, rows)

    monkeypatch.setattr(cpu.ward, "cheapest_merges", counted)
    ours, theirs = ward_linkage(cpu.points(X), cpu, quiet), linkage(X, "ward")
    np.testing.assert_allclose(cophenet(ours), cophenet(theirs), rtol=1e-7)
    assert sum(pairs) < most_pairs * len(X) ** 2
