"""The CPU backend."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.cpu.int8_filter import layout
from gpuclust.backend.cpu.matmul import matmul
from gpuclust.backend.cpu.points import CpuPoints
from gpuclust.backend.cpu.rows import keeps_codes
from gpuclust.backend.cpu.sums import sum_by_label
from gpuclust.backend.cpu.tuning import MIN_INT8_FEATURES
from gpuclust.backend.protocol import Backend
from gpuclust.config import memory_budget
from gpuclust.host.memory import aligned_zeros
from gpuclust.host.threads import map_blocks, single_threaded_blas

if TYPE_CHECKING:
    from gpuclust.backend.ann_protocol import AnnPrimitives
    from gpuclust.backend.bits_protocol import BitPrimitives
    from gpuclust.backend.gaussian_protocol import GaussianPrimitives
    from gpuclust.backend.group_sums import GroupSumPrimitives
    from gpuclust.backend.layout_protocol import LayoutPrimitives
    from gpuclust.backend.pairs_protocol import PairPrimitives
    from gpuclust.backend.sparse_protocol import SparsePrimitives
    from gpuclust.backend.sparse_rows_protocol import SparseRowPrimitives
    from gpuclust.backend.subcluster_protocol import FusedSteps, SubclusterPrimitives
    from gpuclust.backend.ward_protocol import WardPrimitives

BLOCK_VALUES = 1 << 16


class CpuBackend(Backend[CpuPoints]):
    name = "cpu"
    xp = np
    on_host = True

    def __reduce__(self) -> str | tuple[Any, ...]:
        return "CPU"

    def active(self) -> AbstractContextManager[object]:
        return single_threaded_blas()

    def asarray(self, values: Any, dtype: Any = None) -> np.ndarray:
        return np.asarray(to_host(values), dtype, order="C")

    def memory_budget(self) -> int:
        return memory_budget()

    def zeros(self, *shape: int) -> np.ndarray:
        return aligned_zeros(np.float64, *shape)

    def matmul(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return matmul(left, right)

    def by_blocks(self, task: Callable[[slice], object], rows: int, n_features: int) -> None:
        # NumPy's temporaries then stay in the cache, and it works on them without the GIL.
        map_blocks(lambda start, stop: task(slice(start, stop)), rows, max(1, BLOCK_VALUES // n_features))

    def fused_steps(
        self, points: CpuPoints, weights: np.ndarray | None, centres: np.ndarray, batch_rows: int, slack: float
    ) -> FusedSteps | None:
        from gpuclust.backend.cpu.fused_steps import CpuFusedSteps

        return CpuFusedSteps.of(points, weights, centres, batch_rows, slack)

    def sum_by_label(self, labels: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
        return sum_by_label(labels, values, count)

    def points(self, values: Any, unit_rows: bool = False) -> CpuPoints:
        return CpuPoints(to_host(values), unit_rows)

    def points_bytes(self, n_features: int, dtype: np.dtype[Any], on_device: bool) -> tuple[int, int]:
        coded = layout(n_features)[1] + 24 if n_features >= MIN_INT8_FEATURES else 0
        return coded + 8, coded if keeps_codes(n_features) else 0

    @property
    def pairs(self) -> PairPrimitives[CpuPoints]:
        from gpuclust.backend.cpu.pairs import cpu_index

        return cpu_index

    @property
    def gaussian(self) -> GaussianPrimitives[CpuPoints]:
        from gpuclust.backend.cpu import gaussian

        return gaussian

    @property
    def subclusters(self) -> SubclusterPrimitives[CpuPoints]:
        from gpuclust.backend.cpu import subclusters

        return subclusters

    @property
    def ward(self) -> WardPrimitives:
        from gpuclust.backend.cpu import ward

        return ward

    @property
    def group_sums(self) -> GroupSumPrimitives[CpuPoints]:
        from gpuclust.backend.cpu import group_sums

        return group_sums

    @property
    def ann(self) -> AnnPrimitives[CpuPoints]:
        from gpuclust.backend.cpu import ann

        return ann

    @property
    def sparse(self) -> SparsePrimitives:
        from gpuclust.backend.cpu import sparse

        return sparse

    @property
    def sparse_rows(self) -> SparseRowPrimitives:
        from gpuclust.backend.cpu import sparse_rows

        return sparse_rows

    @property
    def bits(self) -> BitPrimitives:
        from gpuclust.backend.cpu import bits

        return bits

    @property
    def layout(self) -> LayoutPrimitives:
        from gpuclust.backend.cpu import layout

        return layout


CPU = CpuBackend()
