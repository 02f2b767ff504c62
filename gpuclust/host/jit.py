"""Compiling with Numba: lazily, without the GIL, and cached on disk where there is a place for it."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

_PACKAGE_PARENT = Path(__file__).parents[2]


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
            dispatcher._cache = _CacheOfImports(function)
        return dispatcher

    return compile_lazily(function) if function else compile_lazily


# Lets sums be vectorised, without assuming that values are finite. The order is fixed for a given length.
REORDER = {"reassoc", "contract", "nsz"}


class _CacheOfImports(FunctionCache):
    """Numba watches only a function's own file. This cache also watches the compiled code that it imports."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first load all that it needs to compile, which takes longer than a small fit.
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)

    def _index_key(self, sig: Any, codegen: Any) -> tuple[Any, ...]:
        return (*super()._index_key(sig, codegen), _digest(self._py_func.__module__))


@cache
def _digest(module: str) -> str:
    path = _PACKAGE_PARENT.joinpath(*module.split(".")).with_suffix(".py")
    source = path.read_text(encoding="utf-8") if path.exists() else ""
    if not re.search(r"^from (numba|llvmlite|gpuclust\.host\.jit)\b", source, re.MULTILINE):
        return ""
    imported = re.findall(r"^from (gpuclust[\w.]+) import", source, re.MULTILINE)
    return hashlib.sha256("".join([source, *map(_digest, imported)]).encode()).hexdigest()
