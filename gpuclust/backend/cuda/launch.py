"""Declaring, compiling and launching kernels."""

from __future__ import annotations

import re
import struct
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import numpy as np

from gpuclust.errors import DeviceError
from gpuclust.progress import COMPILING

LANES = 32
# CuPy adds -arch=sm_90 after our -arch=sm_90a. From this version on NVRTC keeps ours; before, it refuses both.
NVRTC_FOR_WARPGROUPS = (12, 9)
# CuPy does not say whether its cache has a kernel. A longer wait than this is taken to be compiling.
CACHE_HIT_SECONDS = 0.2

_PACKAGE = Path(__file__).resolve().parents[2]
SOURCES = _PACKAGE / "_kernels" if (_PACKAGE / "_kernels").is_dir() else _PACKAGE.parent / "kernels"

KERNELS: list[Kernel] = []  # all that have been declared, which the tests compile for every card
_COMPILERS = ThreadPoolExecutor(6, thread_name_prefix="gpuclust-nvrtc")


class Card(NamedTuple):
    capability: int  # 90 for sm_90
    multiprocessors: int
    memory: int  # bytes in all
    float64_slowness: int  # float32's rate over float64's: 2 on an H100, 64 on most consumer cards
    warpgroups: bool = False  # whether kernels use Hopper's wgmma


class Shape(NamedTuple):
    """The size of a kernel's blocks."""

    threads: int
    shared_bytes: int = 0  # dynamic


class Kernel:
    """One `__global__` function, or one instantiation of a template, declared at the top level of a module.

    Arguments are passed as CuPy passes them, unchecked: an int as `long long`, a float as `double`, a NumPy scalar as
    itself, a C-contiguous device array as a pointer and None as a null pointer. A `Struct` goes by value.
    """

    def __init__(self, file: str, name: str, threads: int = 256) -> None:
        self.file, self.name, self.threads = file, name, threads
        KERNELS.append(self)

    def shape(self, card: Card) -> Shape:
        return Shape(self.threads)

    def launch(self, blocks: int, *arguments: Any) -> None:
        if blocks:
            function, (threads, shared_bytes) = load_function(self, cupy.cuda.get_device_id())
            passed = [value.packed if isinstance(value, Struct) else value for value in arguments]
            function((int(blocks),), (threads,), tuple(passed), shared_mem=shared_bytes)

    def over_threads(self, count: int, *arguments: Any) -> None:
        """Launch at least `count` threads."""
        self.launch(-(-count // self.threads), *arguments)

    def over_warps(self, count: int, *arguments: Any) -> None:
        """Launch at least `count` warps."""
        self.launch(-(-count * LANES // self.threads), *arguments)

    def unit(self) -> tuple[str, ...]:
        """The names compiled along with this one: an instantiation by itself, a file's plain kernels together."""
        plain = {other.name for other in KERNELS if other.file == self.file and "<" not in other.name}
        return tuple(sorted(plain)) if self.name in plain else (self.name,)


class Struct:
    """A C struct to pass by value, from its fields in order. It keeps the arrays that it points to alive.

    Fields convert as a kernel's arguments do, so an `int` field is given as np.int32. Their names are for the reader.
    """

    def __init__(self, *fields: Any, **named: Any) -> None:
        self.fields = (*fields, *named.values())
        layout, values = "", []
        for value in self.fields:
            if isinstance(value, cupy.ndarray):
                if not value.flags.c_contiguous:
                    raise TypeError("A struct can only point to a C-contiguous array.")
                code, value = "Q", value.data.ptr
            elif isinstance(value, Struct):
                code, value = f"0q{len(value.bytes)}s", value.bytes
            else:
                code, value = _SCALARS[type(value)], 0 if value is None else value
            layout += code
            values.append(value)
        self.bytes: bytes = struct.pack(layout + "0q", *values)  # "0q" aligns to 8 bytes, as all our structs are.
        # With named fields, CuPy would spend longer on each launch than the driver does.
        self.packed = np.frombuffer(self.bytes, _opaque(len(self.bytes)))


_SCALARS = {type(None): "Q", int: "q", np.int64: "q", np.int32: "i", np.float32: "f", float: "d", np.float64: "d"}


@cache
def _opaque(size: int) -> np.dtype[Any]:
    return np.dtype((np.void, size))


@cache
def source_of(file: str) -> str:
    """The file with our headers pasted in. CuPy's cache is keyed by this text, so it notices an edit to a header."""
    pasted: set[str] = set()

    def paste(name: str) -> str:
        if name in pasted:
            return ""
        pasted.add(name)
        text = (SOURCES / name).read_text(encoding="utf-8").replace("#pragma once", "")
        lines = [f'#line 1 "{name}"']
        for number, line in enumerate(text.splitlines(), 2):
            header = re.match(r'#include "(.+)"', line)
            lines.append(f'{paste(header[1])}\n#line {number} "{name}"' if header else line)
        return "\n".join(lines)

    return paste(file) + "\n"


def current_card() -> Card:
    return describe_card(cupy.cuda.get_device_id())


@cache
def describe_card(index: int) -> Card:
    device = cupy.cuda.Device(index)
    capability, attributes = int(device.compute_capability), device.attributes
    slowness = attributes["SingleToDoublePrecisionPerfRatio"]
    warpgroups = capability == 90 and cupy.cuda.nvrtc.getVersion() >= NVRTC_FOR_WARPGROUPS
    return Card(capability, attributes["MultiProcessorCount"], device.mem_info[1], slowness, warpgroups)


def options_for(card: Card) -> tuple[str, ...]:
    return ("-std=c++17", "-arch=sm_90a", "-DWARPGROUPS") if card.warpgroups else ("-std=c++17",)


@cache
def compile_ahead(index: int, *kernels: Kernel) -> None:
    """Start on kernels that will soon be needed. On a machine's first run each takes up to a second or two."""
    for kernel in kernels:
        _compiling(kernel.file, kernel.unit(), index)


@cache
def _compiling(file: str, names: tuple[str, ...], index: int) -> Future[Any]:
    def build() -> Any:
        with cupy.cuda.Device(index):
            module = cupy.RawModule(code=source, options=options, name_expressions=names)
            module.compile()
            return module

    source, options = source_of(file), options_for(describe_card(index))
    return _COMPILERS.submit(build)


@cache
def load_function(kernel: Kernel, index: int) -> tuple[Any, Shape]:
    """The kernel on the current GPU, whose number is `index`, and the shape of its blocks."""
    building = _compiling(kernel.file, kernel.unit(), index)
    if wait([building], CACHE_HIT_SECONDS).not_done:
        with COMPILING:
            wait([building])
    try:
        function = building.result().get_function(kernel.name)
    except Exception as error:
        _compiling.cache_clear()  # The cause, such as a lack of memory, may be gone at the next try.
        if not isinstance(error, cupy.cuda.compiler.CompileException):
            raise
        raise DeviceError(
            f"The kernel {kernel.name} did not compile for this GPU; use device='cpu'. {error}"
        ) from error
    shape = kernel.shape(describe_card(index))
    if shape.shared_bytes:  # A block must opt in to more than 48 KiB, static memory included.
        function.max_dynamic_shared_size_bytes = shape.shared_bytes
    return function, shape


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
