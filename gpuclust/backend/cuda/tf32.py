"""Keeping float32 products in float32.

With CUPY_TF32=1, CuPy lets cuBLAS round their operands to 10 bits, which would miss the accuracy that distances and
mixtures promise. CuPy keeps that choice for the whole process, and has no public way to change it.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import cupy
import numpy as np

_LOCK = threading.Lock()
_USERS: list[int] = []  # for each context that is open in any thread, the compute type before the first


@contextmanager
def without_tf32() -> Iterator[None]:
    """The process's own choice returns when the last of these contexts ends."""
    linalg = cupy._core._routines_linalg
    with _LOCK:
        _USERS.append(_USERS[0] if _USERS else linalg.get_compute_type(np.float32))
        linalg.set_compute_type(np.float32, linalg.COMPUTE_TYPE_DEFAULT)
    try:
        yield
    finally:
        with _LOCK:
            before = _USERS.pop()
            if not _USERS:
                linalg.set_compute_type(np.float32, before)
