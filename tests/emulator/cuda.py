"""The stand-in's `cupy.cuda`: one device, one stream, and pinned memory."""

from types import SimpleNamespace

import cupy

from tests.emulator.machine import MACHINE

memory, compiler = cupy.cuda.memory, cupy.cuda.compiler  # for their exceptions
nvrtc = SimpleNamespace(getVersion=lambda: MACHINE.nvrtc_version)


class Device:
    def __init__(self, device=None):
        self.id = device or 0

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    @property
    def compute_capability(self):
        return str(MACHINE.capability)

    @property
    def attributes(self):
        return {"MultiProcessorCount": 2, "SingleToDoublePrecisionPerfRatio": 2}

    @property
    def mem_info(self):
        return MACHINE.memory, MACHINE.memory

    def synchronize(self):
        MACHINE.synchronise()


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._copies = []

    def record(self, stream=None):
        self._copies = list(MACHINE.copies_in_flight)

    def synchronize(self):
        MACHINE.synchronise(self._copies)


class Stream:
    def synchronize(self):
        MACHINE.synchronise()


class MemoryPool:
    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        pass


def get_current_stream():
    return Stream()


def get_device_id():
    return 0


def alloc_pinned_memory(size):
    return bytearray(size)
