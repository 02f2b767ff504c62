"""Checks of the sparse product."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy.sparse

from gpuclust.backend.protocol import Array, Backend
from gpuclust.backend.selfcheck import Check
from gpuclust.backend.sparse_protocol import Csr


def checks(n: int) -> Iterator[Check]:
    yield Check("Sparse product, float64", partial(_combine, n, np.float64))
    yield Check("Sparse product, float32", partial(_combine, n, np.float32), 1e-4)


def _combine(n: int, dtype: type, backend: Backend) -> list[Array]:
    random = np.random.default_rng(0)
    matrix = Csr.from_scipy(scipy.sparse.random(n, n, 8 / n, "csr", dtype, random))
    block, earlier = (backend.asarray(random.random((n, 16)), dtype) for _ in range(2))
    return [backend.sparse.combine(Csr(*map(backend.asarray, matrix)), block, earlier, (2.0, 0.5, 1.0))]
