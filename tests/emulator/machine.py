"""The emulated card: its settings, its memory, and counts of what is asked of it."""

import ctypes
import math
import mmap
from collections import Counter
from dataclasses import dataclass, field

import cupy
import numpy as np
from cupy._core._routines_linalg import COMPUTE_TYPE_DEFAULT

from tests.emulator import streams

ASCENDING, DESCENDING, SHUFFLED = ORDERS = range(3)
GUARD_BYTES = 16 * mmap.PAGESIZE
# Bytes of shared memory that a block may opt in to.
SHARED_LIMITS = {70: 96 << 10, 75: 64 << 10, 80: 163 << 10, 86: 99 << 10, 90: 227 << 10, 100: 227 << 10, 120: 99 << 10}

_libc = ctypes.CDLL(None)


@dataclass
class Machine:
    gpus: int = 1
    capability: int = 86
    float64_slowness: int = 2
    nvrtc_version: tuple = (13, 0)
    memory: int = 4 << 30
    compute_type: int = COMPUTE_TYPE_DEFAULT  # of float32 products
    counts_float64: bool = False  # whether kernels are built to count their "float64 multiply-adds"
    order: int = SHUFFLED  # of blocks, of a block's warps, and of a warp's lanes
    # "launches" (of our kernels), "operations" (of CuPy's), "uploads", "downloads", "bytes moved",
    # "synchronisations", "graph launches"
    counts: Counter = field(default_factory=Counter)
    kernels: Counter = field(default_factory=Counter)  # launches by name

    def reset(self):
        self.__init__()
        streams.reset()

    def transfer(self, direction, values):
        self.counts.update({direction: 1, "bytes moved": values.nbytes})

    def synchronise(self, queue=None):
        """The host waits for a stream, by default the current one."""
        self.counts["synchronisations"] += 1
        (queue or streams.current_queue()).synchronise()

    def allocate(self, shape, dtype):
        """An array of NaN or -1 that ends at a page which faults when touched."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size > self.memory:
            raise cupy.cuda.memory.OutOfMemoryError(size, 0)
        usable = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        pages = mmap.mmap(-1, usable + GUARD_BYTES, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        _libc.mprotect(ctypes.c_void_p(start + usable), ctypes.c_size_t(GUARD_BYTES), 0)
        raw = np.frombuffer(pages, np.uint8, size, usable - size)
        raw[:] = 0xFF
        return raw.view(dtype).reshape(shape)


MACHINE = Machine()
