"""The CUDA backend. All its work goes on CuPy's current stream."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np

from gpuclust.backend import get_backend
from gpuclust.backend.cuda import gaussian, group_sums, pairs, replay, subclusters
from gpuclust.backend.cuda.codes import code_bytes
from gpuclust.backend.cuda.launch import describe_card
from gpuclust.backend.cuda.memory import contiguous, device_budget, empty_for, scratch_bytes, to_device, upload
from gpuclust.backend.cuda.points import CudaPoints
from gpuclust.backend.cuda.rows import DTYPES
from gpuclust.backend.cuda.sums import add_by_segment
from gpuclust.backend.cuda.tf32 import without_tf32
from gpuclust.backend.cuda.tuning import MAX_DIRECT_FEATURES
from gpuclust.backend.protocol import Array, Backend
from gpuclust.config import format_size
from gpuclust.errors import BudgetError, DeviceError
from gpuclust.host.threads import single_threaded_blas

if TYPE_CHECKING:
    from gpuclust.backend.ann_protocol import AnnPrimitives
    from gpuclust.backend.bits_protocol import BitPrimitives
    from gpuclust.backend.gaussian_protocol import GaussianPrimitives
    from gpuclust.backend.group_sums import GroupSumPrimitives
    from gpuclust.backend.layout_protocol import LayoutPrimitives
    from gpuclust.backend.pairs_protocol import PairPrimitives
    from gpuclust.backend.sparse_protocol import SparsePrimitives
    from gpuclust.backend.sparse_rows_protocol import SparseRowPrimitives
    from gpuclust.backend.subcluster_protocol import SubclusterPrimitives
    from gpuclust.backend.ward_protocol import WardPrimitives

MIN_CAPABILITY = 75


class CudaBackend(Backend[CudaPoints]):
    replay = replay
    pairs: PairPrimitives[CudaPoints] = pairs
    gaussian: GaussianPrimitives[CudaPoints] = gaussian
    subclusters: SubclusterPrimitives[CudaPoints] = subclusters
    group_sums: GroupSumPrimitives[CudaPoints] = group_sums

    def __init__(self, index: int) -> None:
        self.index, self.name, self.xp = index, f"cuda:{index}", cupy

    def __reduce__(self) -> tuple[Any, tuple[str]]:
        """Travel by name, so that a Dask worker uses a device of its own."""
        return get_backend, (self.name,)

    @contextmanager
    def active(self) -> Iterator[None]:
        # Steps on the host run BLAS on all the pool's threads, as they do on the CPU backend.
        with single_threaded_blas(), self._on_card(), without_tf32():
            yield

    def as_caller(self) -> AbstractContextManager[object]:
        return self._on_stream(cupy.cuda.get_current_stream(self.index))

    @contextmanager
    def _on_stream(self, stream: Any) -> Iterator[None]:
        with self._on_card(), stream:
            yield

    @contextmanager
    def _on_card(self) -> Iterator[None]:
        with cupy.cuda.Device(self.index):
            try:
                yield
            except cupy.cuda.memory.OutOfMemoryError as error:
                raise BudgetError(
                    f"{self.name} ran out of memory, with {format_size(cupy.cuda.Device().mem_info[0])} free. Set a "
                    "lower memory budget (--memory, or config_context), free the GPU of other work, or use "
                    f"device='cpu'. CuPy says: {error}"
                ) from None

    def asarray(self, values: Any, dtype: Any = None) -> Array:
        with self._on_card():
            return cupy.asarray(to_device(values), dtype, order="C")

    def prefetch(self, values: Any) -> Array:
        if not isinstance(values, np.ndarray) or not values.size or values.dtype.name not in DTYPES:
            return values
        with self._on_card():
            return upload(values, empty_for(values))

    def memory_budget(self) -> int:
        with self._on_card():
            return device_budget()

    def matmul(self, left: Array, right: Array) -> Array:
        return cupy.matmul(left, right)

    def block_values(self, for_cache: int) -> int:
        # Each array operation is a launch, so blocks are large. The divisor allows for four float64 temporaries.
        return max(for_cache, scratch_bytes() // 32)

    def sum_by_label(self, labels: Array, values: Array, count: int) -> Array:
        sums = cupy.zeros(count)
        add_by_segment(None, None, contiguous(labels, np.int32), contiguous(values, np.float64), None, sums)
        return sums

    def points(self, values: Any, unit_rows: bool = False) -> CudaPoints:
        if values.dtype.name not in DTYPES:
            values = values.astype(np.uint8 if values.dtype == bool else np.float64)
        with self._on_card():
            return CudaPoints(values, unit_rows)

    def points_bytes(self, n_features: int, dtype: np.dtype[Any], on_device: bool) -> tuple[int, int]:
        quantized = code_bytes(n_features) if n_features > MAX_DIRECT_FEATURES else 0
        return quantized + 8 + (0 if on_device else n_features * dtype.itemsize), quantized

    @property
    def ward(self) -> WardPrimitives:
        from gpuclust.backend.cuda import ward

        return ward

    @property
    def ann(self) -> AnnPrimitives[CudaPoints]:
        from gpuclust.backend.cuda import ann

        return ann

    @property
    def sparse(self) -> SparsePrimitives:
        from gpuclust.backend.cuda import sparse

        return sparse

    @property
    def sparse_rows(self) -> SparseRowPrimitives:
        from gpuclust.backend.cuda import sparse_rows

        return sparse_rows

    @property
    def bits(self) -> BitPrimitives:
        from gpuclust.backend.cuda import bits

        return bits

    @property
    def layout(self) -> LayoutPrimitives:
        from gpuclust.backend.cuda import layout

        return layout


@cache
def backend_of(index: int) -> CudaBackend:
    """The backend of a GPU that the driver has, if CuPy can run a kernel on it."""
    if (capability := describe_card(index).capability) < MIN_CAPABILITY:
        raise DeviceError(
            f"cuda:{index} has compute capability {capability / 10}, and gpuclust needs 7.5 (Turing) or newer; "
            "use device='cpu'."
        )
    with cupy.cuda.Device(index):
        # This compiles a kernel, so it fails now if NVRTC or CUDA's headers are missing.
        cupy.arange(1).get()
    return CudaBackend(index)
