"""A strict stand-in for the `cupy` module. It has a name only if CuPy does, and refuses what CuPy would."""

import operator
from contextlib import suppress
from types import SimpleNamespace

import cupy as _real
import numpy as np

from tests.emulator import arrays as _arrays
from tests.emulator import cuda
from tests.emulator.arrays import ndarray
from tests.emulator.machine import MACHINE
from tests.emulator.raw import RawModule  # noqa: F401
from tests.emulator.streams import current_queue as _current_queue

__version__ = _real.__version__
_MADE_FROM_NUMBERS = {"arange", "linspace", "logspace", "eye", "identity", "indices", "tri", "triu_indices"}
_ON_THE_HOST = {"result_type", "can_cast", "shape", "ndim", "size", "isscalar", "may_share_memory", "shares_memory"}

# CuPy's private setting of how float32 products are rounded.
_core = SimpleNamespace(
    _routines_linalg=SimpleNamespace(
        COMPUTE_TYPE_DEFAULT=_real._core._routines_linalg.COMPUTE_TYPE_DEFAULT,
        get_compute_type=lambda dtype: MACHINE.compute_type,
        set_compute_type=lambda dtype, compute_type: setattr(MACHINE, "compute_type", compute_type),
    )
)


def empty(shape, dtype=float, order="C"):
    shape = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else (shape,)))
    return ndarray(MACHINE.allocate(shape, dtype) if order == "C" else MACHINE.allocate(shape[::-1], dtype).T)


def full(shape, fill_value, dtype=None, order="C"):
    made = empty(shape, np.asarray(_arrays.unwrap(fill_value)).dtype if dtype is None else dtype, order)
    made[...] = fill_value
    return made


def zeros(shape, dtype=float, order="C"):
    return full(shape, 0, np.dtype(dtype), order)


def ones(shape, dtype=float, order="C"):
    return full(shape, 1, np.dtype(dtype), order)


def empty_like(prototype, dtype=None, order="K", subok=None, shape=None):
    model = np.empty_like(_arrays.unwrap(prototype), dtype, order, shape=shape)
    return empty(model.shape, model.dtype, "C" if model.flags.c_contiguous else "F")


def array(obj, dtype=None, copy=True, order="K", *, blocking=False):
    if isinstance(obj, ndarray) and obj.device.id != cuda.get_device_id():
        obj = obj.get()
    if isinstance(obj, ndarray):
        options = {"dtype": dtype, "copy": copy or None, "order": order}
        unchanged = np.array(obj._values, **options) is obj._values
        return obj if unchanged else _arrays._enqueue("array", np.array, (obj,), options)
    if isinstance(obj, list | tuple) and obj and all(isinstance(part, ndarray) for part in obj):
        return _arrays._enqueue("array", np.array, (obj, dtype), {})
    # CuPy copies through a pinned buffer that it soon reuses, so a graph could not repeat the upload.
    _current_queue().refuse_in_capture("an upload from pageable memory")
    values = np.asarray(obj, dtype, order)
    MACHINE.transfer("uploads", values)
    made = empty(values.shape, values.dtype.newbyteorder("="), "F" if np.isfortran(values) else "C")
    with _current_queue().work([]) as written:
        made._values[...] = values
        written.add(made._memory)
    return made


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    return array(a, dtype, copy, order or "K")


def ascontiguousarray(a, dtype=None):
    return _arrays.compute("ascontiguousarray", np.ascontiguousarray, (_device_array(a), dtype), {})


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)


def bincount(x, weights=None, minlength=None):
    def count(x, weights):
        if weights is not None and len(x):
            return np.bincount(*_arrays.in_any_order(x, weights), minlength or 0)
        return np.bincount(x, None, minlength or 0)

    return _arrays.compute("bincount", count, (_device_array(x), weights), {})


def from_dlpack(array):
    return ndarray(np.from_dlpack(array))


def get_default_memory_pool():
    return cuda.MemoryPool()


def _device_array(value):
    if not isinstance(value, ndarray):
        raise TypeError(f"CuPy wants a device array here, not {type(value)}.")
    return value


def _adapt(name, reference, function):
    def call(*args, **options):
        _arrays.signature_check(reference)(*args, **options)
        if name in _ON_THE_HOST:
            return function(*(value._values if isinstance(value, ndarray) else value for value in args), **options)
        if args and name not in _MADE_FROM_NUMBERS | _arrays.TAKE_SEQUENCES | {"einsum"}:
            _device_array(args[0])
        for value in args[0] if name in _arrays.TAKE_SEQUENCES else args[1:2] if name == "searchsorted" else ():
            _device_array(value)
        return _arrays.compute(name, function, args, options)

    return call


class _LinearAlgebra:
    LinAlgError = np.linalg.LinAlgError

    def __getattr__(self, name):
        def without_errors(matrix, *args, **options):
            """CuPy does not report a singular or indefinite matrix: the result is just not finite."""
            with suppress(np.linalg.LinAlgError):
                return function(matrix, *args, **options)
            return np.full_like(args[0] if name == "solve" else matrix, np.nan)

        function = getattr(np.linalg, name)
        silent = name in ("cholesky", "inv", "solve")
        return _adapt(name, getattr(_real.linalg, name), without_errors if silent else function)


linalg = _LinearAlgebra()


def __getattr__(name):
    if name.startswith("_") or name == "random":
        raise AttributeError(f"The stand-in has no {name}. (Random numbers are drawn on the host, for both backends.)")
    reference, function = getattr(_real, name), getattr(np, name)
    if reference is function or not callable(function):
        return function
    return _arrays.Ufunc(name) if isinstance(reference, _real.ufunc) else _adapt(name, reference, function)
