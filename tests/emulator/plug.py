"""Putting the emulator in the place of a GPU."""

import pkgutil
from contextlib import contextmanager
from functools import cache
from importlib import import_module

import cupy
import pytest

import gpuclust.backend.cuda
from gpuclust.backend.cuda import backend, device, launch
from tests.emulator import stand_in
from tests.emulator.machine import MACHINE


@cache
def cuda_modules():
    """Every module of the CUDA backend. Importing them declares every kernel."""
    package = gpuclust.backend.cuda
    return [import_module(found.name) for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]


def forget_card():
    """Call it after changing the card or a kernel's source."""
    for cached in (launch.load_function, launch._compiling, launch.describe_card, backend.backend_of):
        cached.cache_clear()


@contextmanager
def plugged_in():
    """Inside, the machine has GPUs, and the CUDA backend's `cupy` is the stand-in."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "count_gpus", lambda: MACHINE.gpus)
        # At their usual sizes, the self-check and inputs that reach cuBLAS or the filter would take minutes here.
        patch.setattr("gpuclust.backend.selfcheck.ROWS", 48)
        patch.setattr("gpuclust.backend.cuda.tuning.MIN_PRODUCT_WORK", 0)
        patch.setattr("gpuclust.backend.cuda.tuning.FILTER_OVERHEAD", 2 * 64 * 64 * 100)
        patch.setattr("gpuclust.backend.cuda.points.COMPILED_AHEAD", ())  # A build could outlast the stand-in.
        for module in cuda_modules():
            for name in [name for name, value in vars(module).items() if value is cupy]:
                patch.setattr(module, name, stand_in)
        MACHINE.reset()
        forget_card()
        try:
            yield MACHINE
        finally:
            forget_card()
