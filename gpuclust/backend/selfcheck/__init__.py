"""Each primitive of a backend against the CPU's, on small inputs: what `gpuclust doctor` runs on a GPU.

Every module of this package has a function `checks(n)`, which yields a `Check` of about n rows for each of its cases.
"""

import pkgutil
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import NamedTuple

import numpy as np

from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Backend
from gpuclust.backend.routes import FORCED

ROWS = 3000  # enough for several blocks, tiles of columns, and levels of the tree


class Check(NamedTuple):
    name: str
    run: Callable[[Backend], Sequence[Array]]
    tolerance: float = 1e-8  # for floats; other results must be equal


def check_kernels(backend: Backend, rows: int | None = None) -> Iterator[tuple[str, str | None]]:
    """Each check's name, with None if `backend` agrees with the CPU and otherwise what went wrong."""
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        for name, run, tolerance in import_module(module.name).checks(rows or ROWS):
            yield name, _failure(backend, run, tolerance)


def on_route(job: str, route: str, run: Callable[[Backend], Sequence[Array]], backend: Backend) -> Sequence[Array]:
    FORCED[job] = route
    try:
        return run(backend)
    finally:
        del FORCED[job]


def blobs(n: int, d: int) -> np.ndarray:
    random = np.random.default_rng(d)
    return (2 * random.normal(size=(8, d))[random.integers(8, size=n)] + random.normal(size=(n, d))).astype(np.float32)


def _failure(backend: Backend, run: Callable[[Backend], Sequence[Array]], tolerance: float) -> str | None:
    def results(of: Backend) -> list[np.ndarray]:
        with of.active():
            return [to_host(result) for result in run(of)]

    expected = results(get_backend("cpu"))
    try:
        found, again = results(backend), results(backend)
    except Exception as error:  # A kernel may fail to compile, to launch or to finish; the other checks go on.
        return f"{type(error).__name__}: {error}"
    for ours, repeated, theirs in zip(found, again, expected, strict=True):
        agrees = (
            np.isclose(ours, theirs, rtol=tolerance, atol=tolerance) if theirs.dtype.kind == "f" else ours == theirs
        )
        if not agrees.all():
            return f"{np.count_nonzero(~agrees)} of {agrees.size} values differ from the CPU's"
        if not np.array_equal(ours, repeated):
            return "two equal calls gave different results"
    return None
