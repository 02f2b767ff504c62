"""The stand-in's RawModule: g++ builds the same CUDA source against simt.h, and launches are checked."""

import ctypes
import fcntl
import hashlib
import os
import subprocess
from functools import cache
from pathlib import Path

import numpy as np

from tests.emulator.arrays import ndarray
from tests.emulator.machine import MACHINE, SHARED_LIMITS
from tests.emulator.streams import Memory, current_queue

HERE = Path(__file__).parent
BUILDS = HERE.parents[1] / "build" / "emulator"
DEFAULT_SHARED_LIMIT = 48 << 10
COMPILER = [
    *(os.environ.get("CXX", "g++"), "-std=c++20", "-O2", "-shared", "-fPIC", "-include", "simt.h"),
    *("-fno-strict-aliasing", "-ffp-contract=off", "-fcf-protection=none", "-U_FORTIFY_SOURCE", "-Wl,-Bsymbolic"),
    *("-fno-gnu-unique", "-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error"),
]
# Each column of a float64 squared distance is one call of fma.
COUNTING = """extern "C" { long long float64_fmas = 0; }
#define fma(a, b, c) (float64_fmas += std::is_same_v<decltype((a) * (b)), double>, fma(a, b, c))
"""


@cache
def _build(source, options):
    headers = [path.read_text() for path in sorted(HERE.glob("*.h"))]
    library = BUILDS / f"{hashlib.sha256(repr((source, options, COMPILER, headers)).encode()).hexdigest()[:24]}.so"
    BUILDS.mkdir(parents=True, exist_ok=True)
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            command = [*COMPILER, *options, f"-I{HERE}", "-xc++", "-", "-o", library.with_suffix(".part")]
            built = subprocess.run(command, input=source, text=True, capture_output=True)
            if built.returncode:
                raise RuntimeError(f"The emulator could not build a kernel:\n{built.stderr[:6000]}")
            library.with_suffix(".part").rename(library)
    return ctypes.PyDLL(library)  # It keeps the GIL, since the emulator's state is global.


class RawModule:
    def __init__(self, *, code, options=(), name_expressions=()):
        self._names = list(name_expressions)
        exports = "".join(f"\nEXPORT_KERNEL({number}, {name})" for number, name in enumerate(self._names))
        defines = [option for option in options if option.startswith("-D")]
        if "__CUDA_ARCH__" in code:
            defines.append(f"-D__CUDA_ARCH__={MACHINE.capability}0")
        self._library = _build(COUNTING * MACHINE.counts_float64 + code + exports, tuple(defines))

    def compile(self):
        pass

    def get_function(self, name):
        number = self._names.index(name)
        fmas = (
            ctypes.c_longlong.in_dll(self._library, "float64_fmas") if MACHINE.counts_float64 else ctypes.c_longlong()
        )
        return RawKernel(name, self._library[f"signature_{number}"], self._library[f"launch_{number}"], fmas)


class RawKernel:
    def __init__(self, name, signature, launch, fmas):
        self._fmas = fmas
        signature.restype = launch.restype = ctypes.c_char_p
        self.name, self._parameters, self._launch = name, signature().decode().split(), launch
        self.max_dynamic_shared_size_bytes = DEFAULT_SHARED_LIMIT

    def __call__(self, grid, block, args, *, shared_mem=0):
        if len(args) != len(self._parameters):
            raise TypeError(f"{self.name} takes {len(self._parameters)} arguments, not {len(args)}.")
        if shared_mem > min(self.max_dynamic_shared_size_bytes, SHARED_LIMITS[MACHINE.capability]):
            raise ValueError(f"{self.name} asks for {shared_mem} bytes of shared memory, which is over its limit.")
        MACHINE.counts["launches"] += 1
        MACHINE.kernels[self.name] += 1
        cells = [self._cell(number, value) for number, value in enumerate(args)]
        shape = (ctypes.c_uint * 6)(*(*grid, 1, 1)[:3], *(*block, 1, 1)[:3])

        def run(_queue):
            addresses = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
            if failure := self._launch(addresses, shape, ctypes.c_size_t(shared_mem), MACHINE.order):
                raise RuntimeError(f"{self.name}: {failure.decode()}")
            MACHINE.counts["float64 multiply-adds"] += self._fmas.value
            self._fmas.value = 0

        # The kernel may read any array whose address is an argument or a field of one. It wrote those that change.
        words = (word for cell in cells for word in np.frombuffer(cell.tobytes(), np.uint64, cell.nbytes // 8).tolist())
        queue, used = current_queue(), set(map(Memory.BY_ADDRESS.get, words)) - {None}
        with queue.work(used) as written:
            before = {memory: memory.root.tobytes() for memory in used}
            run(queue)
            written.update(memory for memory in used if memory.root.tobytes() != before[memory])
        if queue.capture:
            queue.capture.steps.append(run)

    def _cell(self, number, value):
        """The bytes that CuPy would pass. It checks nothing, so on a GPU a mismatch is silent garbage."""
        wanted = self._parameters[number]
        if value is None or isinstance(value, ndarray):
            if value is not None and not value.flags.c_contiguous:
                raise TypeError(f"Argument {number} of {self.name} is not C-contiguous.")
            cell = np.array(0 if value is None else value.data.ptr, np.uint64)
            untyped = wanted.startswith("*" if value is None else "*V")
            given = wanted if untyped else "a null pointer" if value is None else f"*{value.dtype.str[1:]}"
        else:
            cell = np.array(value)
            by_value = not isinstance(value, np.ndarray) or (value.size == 1 and value.dtype.kind == "V")
            given = cell.dtype.str[1:] if by_value else "a host array"
        if given != wanted:
            raise TypeError(f"Argument {number} of {self.name} must be {wanted}, not {given}.")
        return cell
