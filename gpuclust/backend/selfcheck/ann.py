"""Checks of the approximate neighbour search."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpuclust.backend.protocol import Array, Backend
from gpuclust.backend.selfcheck import Check, blobs


def checks(n: int) -> Iterator[Check]:
    yield Check("IVF scan by estimates", partial(_scan, blobs(n, 40), False))
    yield Check("IVF scan by true distances", partial(_scan, blobs(n, 40), True))


def _scan(values: np.ndarray, exact: bool, backend: Backend) -> list[Array]:
    """Codes differ by device, but the nearest 3 rows are among the best 24 on either. Pairs can share two buckets."""
    ann, points, numbers = backend.ann, backend.points(values), np.arange(len(values), dtype=np.int32)
    rows, lists = ann.encode(points, exact), ann.empty_lists(len(values), 24)
    probes = backend.asarray((numbers[:, None] + np.arange(2, dtype=np.int32)) % 3)
    ann.scan(rows, 0, ann.group(probes, 3), lists, rows, ann.group(probes, 3))
    return [found[:, :3] for found in ann.refine(points, backend.asarray(numbers), lists, points)]
