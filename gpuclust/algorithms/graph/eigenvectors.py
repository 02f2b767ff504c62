"""The leading eigenvectors of a normalised graph.

Those of eigenvalue 1 are known: one for each connected component. The rest come from Chebyshev-filtered subspace
iteration (Zhou, Saad, Tiago and Chelikowsky, 2006), which needs only products with blocks of vectors, and finds
repeated eigenvalues. It is slow when many eigenvalues crowd near 1. Such a graph is long and thin, so it factorises
cheaply, and Lanczos on the shifted inverse takes over.
"""

import math
import warnings
from collections.abc import Callable

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn.exceptions import ConvergenceWarning

from gpuclust.algorithms.graph.normalised_graph import LANES, NormalisedGraph
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.backend.routes import take_route

DENSE_ROWS = 300
# A filter may amplify one vector over another by e^18 before the weaker is lost to rounding.
MAX_GROWTH, MAX_DEGREE, MAX_FILTERS = 18, 40, 200
# A residual under this fraction of the gap to the unwanted eigenvalues bounds the error of the vector alike.
FRACTION_OF_GAP, MIN_RESIDUAL = 1e-4, 1e-10
CROWDED, SHIFT = 1 - 4e-3, 1e-9


def block_width(count: int) -> int:
    """Extra vectors widen the eigenvalue gap, which sets the rate of convergence."""
    return -(-(count + max(count // 3, 5)) // LANES) * LANES


def leading_eigenvectors(
    graph: NormalisedGraph,
    count: int,
    tolerance: float | None,
    invert: bool,
    random: np.random.Generator,
    progress: Progress,
) -> np.ndarray:
    """(n, count) orthonormal eigenvectors of the greatest eigenvalues. Among components, the largest come first."""
    n = len(graph.roots)
    known = _component_vectors(graph, count)
    wanted = count - known.shape[1]
    if not wanted:
        return known.toarray()

    def deflate(block: np.ndarray) -> np.ndarray:
        return block - known @ (known.T @ block)

    preferred = "dense" if n <= max(DENSE_ROWS, 3 * block_width(count)) else "iterative"
    if take_route("eigenvectors", preferred, ("dense", preferred)) == "dense":
        # The known vectors move from the top of the spectrum to below its bottom.
        matrix = graph.dense() - 3 * known.toarray() @ known.toarray().T
        found = scipy.linalg.eigh(matrix, driver="evd")[1][:, : -wanted - 1 : -1]
    else:
        start = deflate(random.standard_normal((n, block_width(wanted))))
        filtered = None if invert else _filter_subspace(graph, deflate, start, wanted, tolerance, progress)
        found = _invert(graph, deflate, start[:, 0], wanted, tolerance) if filtered is None else filtered
    return np.hstack([known.toarray(), found])


def _component_vectors(graph: NormalisedGraph, max_count: int) -> scipy.sparse.csr_matrix:
    """The eigenvectors of eigenvalue 1 on the `max_count` largest components.

    A row without edges has none, so that a few outliers take up no clusters. But if most rows have no edges, the rest
    of the spectrum is 0 many times over, and no iteration settles in it. Each such row is then a component too.
    """
    sizes = np.bincount(graph.components)
    linked = np.count_nonzero(sizes > 1)
    available = len(sizes) if len(sizes) - linked > len(graph.roots) / 2 else linked
    largest = np.argsort(-sizes, kind="stable")[: min(max_count, available)]
    ranks = np.full(len(sizes), -1)
    ranks[largest] = np.arange(len(largest))
    rows = np.flatnonzero(ranks[graph.components] >= 0)
    columns, roots = ranks[graph.components[rows]], graph.roots[rows]
    roots = np.where(roots > 0, roots, 1)
    values = roots / np.sqrt(np.bincount(columns, roots**2))[columns]
    return scipy.sparse.csr_matrix((values, (rows, columns)), (len(graph.roots), len(largest)))


def _filter_subspace(
    graph: NormalisedGraph,
    deflate: Callable[[np.ndarray], np.ndarray],
    block: np.ndarray,
    wanted: int,
    tolerance: float | None,
    progress: Progress,
) -> np.ndarray | None:
    """The eigenvectors, or None if they crowd near 1."""
    for _ in range(MAX_FILTERS):
        block = _orthonormal(deflate(block))
        product = graph.combine(block, block, (1.0, 0.0, 0.0))
        values, rotation = np.linalg.eigh(-block.T @ product)
        values, block, product = -values, block @ rotation, product @ rotation
        residuals = np.linalg.norm(product[:, :wanted] - block[:, :wanted] * values[:wanted], axis=0)
        targets = np.maximum(tolerance or FRACTION_OF_GAP * (values[:wanted] - values[-1]), MIN_RESIDUAL)
        progress(1)
        if (residuals <= targets).all():
            return block[:, :wanted]
        if values[-1] > CROWDED:
            return None
        # The polynomial stays within 1 from the floor to the block's lowest value, and grows fastest above.
        radius = max((values[-1] - graph.floor) / 2, 1e-8)
        centre = graph.floor + radius
        rates = np.arccosh(np.maximum((values[:wanted] - centre) / radius, 1 + 1e-12))
        needed = (np.log(np.maximum(4 * residuals / targets, 1)) / rates).max()
        safe = MAX_GROWTH / math.acosh(max((1 - centre) / radius, 1.001))
        earlier, block = block, (product - centre * block) / radius
        for _ in range(1, math.ceil(min(needed, safe, MAX_DEGREE))):
            earlier, block = block, graph.combine(block, earlier, (2 / radius, -2 * centre / radius, -1.0))
    message = f"The eigenvectors did not converge: a residual is {residuals.max():.2g}. Try eigen_solver='arpack'."
    warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return _orthonormal(deflate(block))[:, :wanted]


def _orthonormal(block: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(scipy.linalg.qr(block, mode="economic", overwrite_a=True, check_finite=False)[0])


def _invert(
    graph: NormalisedGraph,
    deflate: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    wanted: int,
    tolerance: float | None,
) -> np.ndarray:
    solve = graph.solver(SHIFT)
    inverse = LinearOperator((len(start),) * 2, lambda vector: deflate(solve(deflate(vector))), dtype=np.float64)
    return eigsh(inverse, wanted, which="LA", v0=start, tol=tolerance or 1e-6)[1][:, ::-1]
