"""Each of the CPU's routes to Ward's merges, against SciPy."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import linkage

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
