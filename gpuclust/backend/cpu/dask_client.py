"""The backend of a Dask client that has no GPU."""

from typing import Any

from gpuclust.backend import get_backend
from gpuclust.backend.cpu.backend import CpuBackend
from gpuclust.errors import DeviceError


class DaskClientBackend(CpuBackend):
    """The CPU here, and on a worker the `device` that was asked for. `error` says why there is no GPU here."""

    def __init__(self, device: str, error: DeviceError) -> None:
        self.device = device
        self.missing_gpu = None if device == "auto" else error

    def __reduce__(self) -> tuple[Any, ...]:
        return get_backend, (self.device,)
