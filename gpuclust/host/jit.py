"""Compiling with Numba: lazily, without the GIL, and cached on disk. Only this module imports Numba's private parts."""

import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils, event
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.typing.templates import AbstractTemplate, builtin_registry, infer_global
from numba.extending import _Intrinsic, is_jitted

from gpuclust.progress import COMPILING

__all__ = ["REORDER", "AbstractTemplate", "cgutils", "cpu_features", "infer_global", "kernel", "types"]

# Lets sums be vectorised, without assuming that values are finite. The order is fixed for a given length.
REORDER = {"reassoc", "contract", "nsz"}


def kernel(function: Callable[..., Any] | None = None, /, *, allocates: bool = True, **options: Any) -> Any:
    """`numba.njit` as this project uses it. Further options, such as `inline="always"`, go to Numba.

    A kernel that makes no arrays should say `allocates=False`: it then keeps no reference counts, which are
    atomic operations on every array passed to a callee, and it compiles faster. It can only call its like.
    """

    def compile_lazily(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=allocates, **options)(
            function
        )
        with suppress(RuntimeError):  # No folder can be written to: compile in every process.
            dispatcher._cache = _Cache(dispatcher)
        return dispatcher

    return compile_lazily(function) if function else compile_lazily


def cpu_features() -> list[str]:
    """What Numba compiles for, such as "+avx2". NUMBA_CPU_NAME=generic and NUMBA_CPU_FEATURES can restrict it."""
    return cpu_target.target_context.codegen().magic_tuple()[2].split(",")


class _CompileListener(event.Listener):
    def on_start(self, _event: Any) -> None:
        COMPILING.__enter__()

    def on_end(self, _event: Any) -> None:
        COMPILING.__exit__()


event.register("numba:compile", _CompileListener())


class _Cache(FunctionCache):
    """Numba's cache watches only a kernel's own file. This one watches all that the kernel uses, and never fails."""

    def __init__(self, dispatcher: Any) -> None:
        super().__init__(dispatcher.py_func)
        self._dispatcher = dispatcher

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first load all that it needs to compile, which takes longer than a small fit.
        rtsys.initialize(target_context)
        key = self._index_key(sig, target_context.codegen())
        try:
            entry = self._cache_file.load(key)
        except (OSError, EOFError, pickle.UnpicklingError, AttributeError, ImportError):
            # The file is damaged, or names a class that no longer exists.
            with suppress(OSError):
                self.flush()
            return None
        # The index is written first, so after a failed write or a race it may point to other code.
        return self._impl.rebuild(target_context, entry[1]) if entry and entry[0] == key else None

    def save_overload(self, sig: Any, compiled: Any) -> None:
        if self._impl.check_cachable(compiled):
            key = self._index_key(sig, compiled.codegen)
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                self._impl.locator.ensure_cache_path()
                self._cache_file.save(key, (key, self._impl.reduce(compiled)))

    def _index_key(self, sig: Any, codegen: Any) -> tuple[Any, ...]:
        return sig, codegen.magic_tuple(), fingerprint((self._dispatcher, sig))


def fingerprint(root: Any) -> str:
    """A hash of the code and the constants that `root` uses, directly or through other functions."""
    overloads: dict[int, list[Any]] = {}
    for function, kind in builtin_registry.globals:
        if _is_ours(function):
            overloads.setdefault(id(function), []).extend(getattr(t, "_overload_func", None) for t in kind.templates)
    seen: dict[Any, int] = {}

    def describe(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [getattr(value, "_fields", None), *map(describe, value)]
        if isinstance(value, set | frozenset):
            return sorted(repr(describe(item)) for item in value)
        if isinstance(value, dict):
            return describe(list(value.items()))
        if isinstance(value, np.ndarray):
            return value.dtype.str, value.shape, value.tobytes()
        if isinstance(value, types.BaseTuple):
            return describe([getattr(value, "fields", None), *value.types])
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_varnames, describe(value.co_consts)
        if isinstance(value, _Intrinsic):
            return describe(value._defn)
        if is_jitted(value) or (isinstance(value, FunctionType) and _is_ours(value)):
            if value in seen:
                return seen[value]
            seen[value] = len(seen)
            if is_jitted(value):
                return describe([value.targetoptions, value.locals, *_parts(value.py_func)])
            # Numba's extensions register lowerings that no name leads to, so their whole file counts.
            return _source(value.__module__), describe([*_parts(value), overloads.get(id(value))])
        kind = value if isinstance(value, type) else type(value)
        if isinstance(value, type | types.Type) and _is_ours(kind):
            return _source(kind.__module__), repr(value)
        if isinstance(value, ModuleType | FunctionType):
            return value.__name__
        return repr(value)

    return hashlib.sha256(repr(describe(root)).encode()).hexdigest()


def _parts(function: Any) -> list[Any]:
    """A function's code and defaults, and the values of the names in it."""
    names = dict.fromkeys(_names(function.__code__))
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    values += [cell.cell_contents for cell in function.__closure__ or ()]
    for module in [value for value in values if isinstance(value, ModuleType) and _is_ours(value)]:
        values += [vars(module)[name] for name in names if name in vars(module)]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, values]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_ours(value: Any) -> bool:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(module).startswith("gpuclust")


@cache
def _source(module: str) -> bytes:
    return hashlib.sha256(Path(str(sys.modules[module].__file__)).read_bytes()).digest()
