"""The backend switch: NumPy and Numba, or CuPy and CUDA C++."""

import re
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from typing import Any

from gpuclust.backend.arrays import adopt
from gpuclust.backend.protocol import Backend, NoGpuError
from gpuclust.config import chosen_cluster
from gpuclust.errors import DeviceError

__all__ = ["NoGpuError", "adopt", "cpu_filter_name", "dask_client", "get_backend"]


def get_backend(device: str = "auto") -> Backend:
    """The backend for "auto", "cpu", "cuda" or "cuda:N". Without a GPU here, Dask's workers may have theirs."""
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    if device != "cpu":
        index = device.partition(":")[2]
        try:
            return import_module("gpuclust.backend.cuda.device").open_device(int(index) if index else None)
        except DeviceError as error:
            if device == "auto" and not isinstance(error, NoGpuError):
                warnings.warn(f"Running on the CPU. {error}", RuntimeWarning, stacklevel=2)
            if dask_client() is not None:
                return import_module("gpuclust.backend.cpu.dask_client").DaskClientBackend(device, error)
            if device != "auto":
                raise
    return import_module("gpuclust.backend.cpu.backend").CPU


def dask_client() -> Any:
    """The client that the user chose, else Dask's current one, else None."""
    if chosen_cluster() is None and "distributed" in sys.modules:
        with suppress(ValueError):  # There is no client.
            return sys.modules["distributed"].default_client()
    return chosen_cluster()


def cpu_filter_name() -> str:
    """What this CPU filters with, for people to read."""
    from gpuclust.backend.cpu.filters import has_int8_filter
    from gpuclust.backend.cpu.int8_tile import WIDE_SUMS

    return "int8 (VNNI)" if WIDE_SUMS else "int8 (AVX2)" if has_int8_filter() else "float32 (BLAS)"
