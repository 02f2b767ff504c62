"""Finding a usable GPU. CuPy takes a second to import, so the driver is asked first, and only once."""

import ctypes
import os
import sys
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from gpuclust.backend.protocol import Array, Backend, NoGpuError
from gpuclust.errors import DeviceError

DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
STUB_LIBRARY, NO_DEVICE = 34, 100  # the driver's status codes
MIN_CUPY = 14


class Driver(NamedTuple):
    status: int  # of cuInit
    version: int  # 13000 for CUDA 13.0
    gpus: int
    process: int  # the one that initialised it


def open_device(index: int | None) -> Backend:
    """The backend of GPU `index`, or of CuPy's current GPU."""
    gpus = count_gpus()
    if index is not None and index >= gpus:
        raise DeviceError(f"There is no cuda:{index}: this process sees {gpus} GPU(s), numbered from cuda:0.")
    module = _module("backend")
    if int(module.cupy.__version__.partition(".")[0]) < MIN_CUPY:
        raise DeviceError(f"CuPy {module.cupy.__version__} is older than {MIN_CUPY}: {install_advice()}.")
    try:
        return module.backend_of(module.cupy.cuda.get_device_id() if index is None else index)
    except DeviceError:
        raise
    except Exception as error:  # CuPy's failures to start share no narrower base class.
        is_memory = isinstance(error, MemoryError) or "out of memory" in str(error)
        remedy = "free the GPU of other work" if is_memory else f"update the NVIDIA driver, or {install_advice()}"
        raise DeviceError(f"CuPy cannot use the GPU ({error}): {remedy}.") from error


def adopt(values: Any) -> Array:
    """A CuPy view of an array or a PyTorch tensor that is on a GPU."""
    return _module("memory").view_of(values)


def count_gpus() -> int:
    """The number of GPUs, which is at least 1: otherwise the error says why there is none."""
    driver = load_driver()
    if driver is None or driver.status == STUB_LIBRARY:
        raise NoGpuError(
            "No NVIDIA driver was found. Install one (in Docker, run with --gpus all), or use device='cpu'."
        )
    if driver.status == NO_DEVICE or (not driver.status and not driver.gpus):
        raise NoGpuError("The NVIDIA driver sees no GPU. Check CUDA_VISIBLE_DEVICES, or use device='cpu'.")
    if driver.status:
        raise DeviceError(
            f"The NVIDIA driver is present but did not start (CUDA error {driver.status}). See whether nvidia-smi "
            "works: a driver that has just been updated needs a reboot, and a forked process cannot use its parent's."
        )
    if driver.process != os.getpid():
        raise DeviceError("A forked process cannot use the GPU after its parent has; start workers with 'spawn'.")
    return driver.gpus


@cache
def load_driver() -> Driver | None:
    try:
        library = ctypes.CDLL(DRIVER_LIBRARY)
    except OSError:
        return None
    status, version, gpus = library.cuInit(0), ctypes.c_int(), ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    library.cuDeviceGetCount(ctypes.byref(gpus))
    return Driver(status, version.value, gpus.value, os.getpid())


def install_advice() -> str:
    driver = load_driver()
    extra = "cuda12" if driver and driver.version < 13000 else "cuda13"
    return f'run pip install ".[{extra}]" in a clone of gpuclust, with no other CuPy installed'


def _module(name: str) -> ModuleType:
    try:
        return import_module(f"gpuclust.backend.cuda.{name}")
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else f"cannot be loaded ({error})"
        raise DeviceError(f"There is a GPU, but CuPy {cause}: {install_advice()}.") from error
