"""The CUDA backend. All its work goes on CuPy's current stream."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np

from gpuclust.backend.arrays import named_dtype
from gpuclust.backend.cuda.codes import code_bytes
from gpuclust.backend.cuda.device import install_advice
from gpuclust.backend.cuda.launch import describe_card
from gpuclust.backend.cuda.memory import contiguous, device_budget, scratch_bytes, to_device
from gpuclust.backend.cuda.points import MAX_DIRECT_FEATURES, CudaPoints
from gpuclust.backend.cuda.rows import DTYPES
from gpuclust.backend.cuda.sums import add_by_segment
from gpuclust.backend.protocol import Array, Backend
from gpuclust.config import format_size
from gpuclust.errors import BudgetError, DeviceError
from gpuclust.host.threads import single_threaded_blas

if TYPE_CHECKING:
    from gpuclust.backend.ann_protocol import AnnPrimitives
    from gpuclust.backend.gaussian_protocol import GaussianPrimitives
    from gpuclust.backend.layout_protocol import LayoutPrimitives
    from gpuclust.backend.pairs_protocol import PairPrimitives
    from gpuclust.backend.sparse_protocol import SparsePrimitives
    from gpuclust.backend.subcluster_protocol import SubclusterPrimitives

OLDEST_CAPABILITY, OLDEST_CUPY = 75, 14


class CudaBackend(Backend):
    package, uses_slack, launch_cost = "gpuclust.backend.cuda", False, 5000.0

    def __init__(self, index: int) -> None:
        self.index, self.name, self.xp = index, f"cuda:{index}", cupy

    @contextmanager
    def active(self) -> Iterator[None]:
        # Steps on the host run BLAS on all the pool's threads, as they do on the CPU backend.
        with single_threaded_blas(), self._on_card():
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

    def memory_budget(self) -> int:
        with self._on_card():
            return device_budget()

    def matmul(self, left: Array, right: Array) -> Array:
        return cupy.matmul(left, right)

    def block_values(self, for_cache: int) -> int:
        # Each operation is a launch, which few values would not pay for. A block has some temporaries.
        return max(for_cache, scratch_bytes() // 32)

    def sum_by_label(self, labels: Array, values: Array, count: int) -> Array:
        sums = cupy.zeros(count)
        add_by_segment(None, None, contiguous(labels, np.int32), contiguous(values, np.float64), None, sums)
        return sums

    def points(self, values: Any, unit_rows: bool = False) -> CudaPoints:
        if values.dtype.name not in DTYPES:
            values = values.astype(np.uint8 if values.dtype == bool else np.float64)
        with self._on_card():
            return CudaPoints(to_device(values), unit_rows)

    def points_bytes(self, n_features: int, dtype: np.dtype[Any], on_device: bool) -> tuple[int, int]:
        quantized = code_bytes(n_features) if n_features > MAX_DIRECT_FEATURES else 0
        return quantized + 8 + (0 if on_device else n_features * dtype.itemsize), quantized

    @property
    def pairs(self) -> PairPrimitives:
        from gpuclust.backend.cuda import pairs

        return pairs

    @property
    def gaussian(self) -> GaussianPrimitives:
        from gpuclust.backend.cuda import gaussian

        return gaussian

    @property
    def subclusters(self) -> SubclusterPrimitives:
        from gpuclust.backend.cuda import subclusters

        return subclusters

    @property
    def ann(self) -> AnnPrimitives:
        from gpuclust.backend.cuda import ann

        return ann

    @property
    def sparse(self) -> SparsePrimitives:
        from gpuclust.backend.cuda import sparse

        return sparse

    @property
    def layout(self) -> LayoutPrimitives:
        from gpuclust.backend.cuda import layout

        return layout


def backend_of(index: int | None) -> CudaBackend:
    """The backend of a GPU that the driver has, if CuPy can run a kernel on it."""
    try:
        return _tried_backend(cupy.cuda.get_device_id() if index is None else index)
    except DeviceError:
        raise
    except Exception as error:  # CuPy's failures to start share no narrower base class.
        is_memory = isinstance(error, MemoryError) or "out of memory" in str(error)
        remedy = "free the GPU of other work" if is_memory else f"update the NVIDIA driver, or {install_advice()}"
        raise DeviceError(f"CuPy cannot use the GPU ({error}): {remedy}.") from error


@cache
def _tried_backend(index: int) -> CudaBackend:
    if int(cupy.__version__.partition(".")[0]) < OLDEST_CUPY:
        raise DeviceError(f"CuPy {cupy.__version__} is older than {OLDEST_CUPY}: {install_advice()}.")
    if (capability := describe_card(index).capability) < OLDEST_CAPABILITY:
        raise DeviceError(
            f"cuda:{index} has compute capability {capability / 10}, and gpuclust needs 7.5 (Turing) or newer; "
            "use device='cpu'."
        )
    with cupy.cuda.Device(index):
        # This compiles a kernel, so it fails now if NVRTC or CUDA's headers are missing.
        cupy.arange(1).get()
    return CudaBackend(index)


def view_of(values: Any) -> Array:
    """See `adopt`. DLPack makes the current stream wait for the work that is pending on the array."""
    if isinstance(values, cupy.ndarray):
        return values
    if hasattr(values, "detach"):  # PyTorch exports no tensor that requires a gradient.
        values = values.detach()
        if str(values.dtype) == "torch.bfloat16":
            import torch

            return cupy.from_dlpack(values.view(torch.int16)).view(named_dtype("bfloat16"))
    return cupy.from_dlpack(values) if hasattr(values, "__dlpack__") else cupy.asarray(values)
