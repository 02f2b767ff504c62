"""A graph's normalised adjacency N = D^-1/2 W D^-1/2, without self-loops, held sparse or dense."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Backend
from gpuclust.backend.sparse_protocol import BLOCK_BYTES, Csr
from gpuclust.host.jit import kernel

# Blocks of vectors are a multiple of this wide.
LANES = BLOCK_BYTES // 8


class NormalisedGraph(ABC):
    roots: np.ndarray  # the square root of each degree
    components: np.ndarray  # each row's connected component
    floor = -1.0  # no eigenvalue is lower

    @abstractmethod
    def combine(self, block: np.ndarray, earlier: np.ndarray, weights: tuple[float, float, float]) -> np.ndarray:
        """weights[0] N block + weights[1] block + weights[2] earlier, for C-contiguous blocks of vectors."""

    @abstractmethod
    def dense(self) -> np.ndarray:
        """A new copy of N."""

    @abstractmethod
    def solver(self, shift: float) -> Callable[[np.ndarray], np.ndarray]:
        """Factorise (1 + shift) I - N, and return the function that applies its inverse."""


def _inverse(roots: np.ndarray) -> np.ndarray:
    return np.divide(1, roots, out=np.zeros(len(roots)), where=roots > 0)


class SparseGraph(NormalisedGraph):
    def __init__(self, affinity: Any) -> None:
        weights = scipy.sparse.csr_matrix(affinity - scipy.sparse.diags(affinity.diagonal()))
        weights.eliminate_zeros()
        self.roots = np.sqrt(np.asarray(weights.sum(axis=1)).ravel())
        self.components = connected_components(weights, directed=False)[1]
        scales = _inverse(self.roots)
        weights.data *= scales[weights.indices]
        weights.data *= np.repeat(scales, np.diff(weights.indptr))
        self.matrix = weights
        self.csr = Csr.from_scipy(weights)

    def combine(self, block: np.ndarray, earlier: np.ndarray, weights: tuple[float, float, float]) -> np.ndarray:
        # The eigensolver keeps its blocks on the host, and copying them to a GPU would cost more than this product.
        return get_backend("cpu").sparse.combine(self.csr, block, earlier, weights)

    def dense(self) -> np.ndarray:
        return self.matrix.toarray()

    def solver(self, shift: float) -> Callable[[np.ndarray], np.ndarray]:
        shifted = (scipy.sparse.identity(len(self.roots)) * (1 + shift) - self.matrix).tocsc()
        # The matrix is positive definite, so it needs no pivoting, and a symmetric order fills in far less.
        return splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve


class DenseGraph(NormalisedGraph):
    """It borrows the symmetric `affinity`, whose diagonal stays zero until `give_back`."""

    def __init__(self, affinity: np.ndarray, backend: Backend, semidefinite: bool) -> None:
        self.affinity, self.backend, self.diagonal = affinity, backend, affinity.diagonal().copy()
        np.fill_diagonal(affinity, 0)
        self.roots = np.sqrt(affinity.sum(axis=1))
        self.scales, self.on_device = _inverse(self.roots)[:, None], backend.asarray(affinity)
        self.components = np.empty(len(affinity), np.int64)
        _dense_components(affinity, np.arange(len(affinity)), self.components)
        if semidefinite and self.roots.min() > 1:
            # N is a positive semidefinite matrix less the diagonal that was taken out of it.
            self.floor = max(-float((self.diagonal / self.roots**2).max()), -1.0)

    def give_back(self) -> None:
        np.fill_diagonal(self.affinity, self.diagonal)

    def combine(self, block: np.ndarray, earlier: np.ndarray, weights: tuple[float, float, float]) -> np.ndarray:
        product = to_host(self.backend.matmul(self.on_device, self.backend.asarray(self.scales * block)))
        return weights[0] * (self.scales * product) + weights[1] * block + weights[2] * earlier

    def dense(self) -> np.ndarray:
        matrix = self.affinity * self.scales
        matrix *= self.scales.T
        return matrix

    def solver(self, shift: float) -> Callable[[np.ndarray], np.ndarray]:
        shifted = self.dense()
        # Entries this small change nothing, and their products would be subnormal numbers, which are slow.
        for line in shifted:
            np.multiply(line, -1.0 * (line > 1e-30), out=line)
        np.fill_diagonal(shifted, 1 + shift)
        factor = scipy.linalg.cho_factor(shifted.T, lower=True, overwrite_a=True, check_finite=False)
        return partial(scipy.linalg.cho_solve, factor, check_finite=False)


@kernel(allocates=False)
def _dense_components(affinity: np.ndarray, order: np.ndarray, components: np.ndarray) -> None:
    """Breadth first. The rows from `reached` on in `order` are unvisited, so a well-connected graph takes O(n)."""
    reached, count = 0, 0
    for place in range(len(order)):
        if place == reached:
            reached, count = reached + 1, count + 1
        components[order[place]], line = count - 1, affinity[order[place]]
        for later in range(reached, len(order)):
            if line[order[later]] > 0:
                order[reached], order[later] = order[later], order[reached]
                reached += 1
