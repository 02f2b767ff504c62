"""`gpuclust doctor`."""

import platform
from typing import Annotated

from typer import Option

import gpuclust
from gpuclust.cli.mechanism import command
from gpuclust.config import format_size, memory_budget, thread_count
from gpuclust.errors import DeviceError

PACKAGES = ("numpy", "numba", "llvmlite", "scipy", "scikit-learn", "pyarrow", "fsspec")
EXTRAS = {
    "cuda12": "cupy-cuda12x",
    "cuda13": "cupy-cuda13x",
    "dask": "distributed",
    "hdf5": "h5py",
    "plot": "matplotlib",
    "s3": "s3fs",
}


@command("doctor")
def doctor(device: Annotated[str, Option(help="The GPU to check: auto (if any), cuda or cuda:N.")] = "auto") -> None:
    """Show versions and devices, and check each GPU kernel against the CPU."""
    from gpuclust.backend import NoGpuError, cpu_filter_name, get_backend

    _show("gpuclust", f"{gpuclust.__version__} on Python {platform.python_version()}, {platform.platform()}")
    _show("Packages", ", ".join(f"{package} {_version(package)}" for package in PACKAGES))
    for extra, package in EXTRAS.items():
        _show(f"Extra {extra}", f"{package} {_version(package)}")
    _show("CPU", f"{platform.machine()}, {thread_count()} threads, filtering in {cpu_filter_name()}")
    _show("Memory budget", format_size(memory_budget()))
    if device == "cpu":
        return
    try:
        backend = get_backend("cuda" if device == "auto" else device)
    except NoGpuError as error:
        if device != "auto":
            raise
        _show("GPU", f"none, so jobs run on the CPU. {error}")
        return
    from gpuclust.backend.selfcheck import check_kernels

    with backend.active():
        _show("GPU", f"{backend.name}, with a budget of {format_size(backend.memory_budget())}")
    _show("Kernels", "checked one by one, which the first time takes a minute or two of compiling")
    failed = []
    for name, failure in check_kernels(backend):
        print(f"  {name}: {'agrees with the CPU' if failure is None else f'FAILED: {failure}'}", flush=True)
        if failure is not None:
            failed.append(name)
    if failed:
        raise DeviceError(f"On {backend.name} these checks failed: {', '.join(failed)}; use --device cpu.")


def _version(package: str) -> str:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version(package)
    except PackageNotFoundError:
        return "is not installed"


def _show(label: str, text: str) -> None:
    print(f"{label:14}{text}", flush=True)
