"""Exact, fast clustering of large embedding sets, on CPUs and NVIDIA GPUs.

Public names are imported on first use, so that `gpuclust --help` pays for neither Numba nor scikit-learn.
"""

from importlib import import_module
from typing import Any

from gpuclust.catalogue import ESTIMATORS, FUNCTIONS, SUBMODULES

__version__ = "0.2.0"
__all__ = [*ESTIMATORS, *FUNCTIONS]


def __getattr__(name: str) -> Any:
    if name in SUBMODULES:
        return import_module(f"gpuclust.{name}")
    if module := ESTIMATORS.get(name) or FUNCTIONS.get(name):
        return getattr(import_module(module), name)
    raise AttributeError(f"module 'gpuclust' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *SUBMODULES]
