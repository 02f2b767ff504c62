"""Checks of UMAP's layout."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpuclust.backend.layout_protocol import SLICE, Constants, SlicedGraph
from gpuclust.backend.protocol import Array, Backend
from gpuclust.backend.selfcheck import Check


def checks(n: int) -> Iterator[Check]:
    for axes in (2, 11):
        yield Check(f"UMAP epoch, {axes} components", partial(_epoch, n - 3, axes), 1e-3)


def _epoch(n: int, axes: int, backend: Backend) -> list[Array]:
    random, columns = np.random.default_rng(0), np.arange(n + SLICE) % n
    starts = SLICE * np.cumsum([0, *random.integers(1, 20, -(-n // SLICE))])
    edges = starts, random.integers(n, size=starts[-1], dtype=np.int32), random.random(starts[-1], np.float32)
    graph = SlicedGraph(n, *map(backend.asarray, (*edges, random.random(n, np.float32)[columns])))
    shifts, strengths = backend.asarray(random.integers(n, size=6)), backend.asarray(random.random(6, np.float32))
    positions = backend.asarray(random.normal(size=(axes, n))[:, columns], np.float32)
    moments, moved = backend.xp.ones((2, *positions.shape), np.float32), positions.copy()
    backend.layout.run_epoch(graph, Constants(0.9), shifts, strengths, 0.5, positions, moments, moved)
    return [moved[:, :n], moments[:, :, :n]]
