"""The stand-in's `cupy.cuda`: devices, streams, events, graphs and pinned memory. streams.py has their rules."""

from contextlib import contextmanager
from types import SimpleNamespace

import cupy

from tests.emulator import streams
from tests.emulator.machine import MACHINE
from tests.emulator.streams import CURRENT, Capture, CudaError, Queue

memory, compiler = cupy.cuda.memory, cupy.cuda.compiler  # for their exceptions
nvrtc = SimpleNamespace(getVersion=lambda: MACHINE.nvrtc_version)


class Device:
    def __init__(self, device=None):
        self.id = get_device_id() if device is None else device

    def __enter__(self):
        CURRENT.devices.append(self.id)
        return self

    def __exit__(self, *error):
        CURRENT.devices.pop()

    @property
    def compute_capability(self):
        return str(MACHINE.capability)

    @property
    def attributes(self):
        return {"MultiProcessorCount": 2, "SingleToDoublePrecisionPerfRatio": MACHINE.float64_slowness}

    @property
    def mem_info(self):
        return MACHINE.memory, MACHINE.memory

    def synchronize(self):
        MACHINE.counts["synchronisations"] += 1
        streams.synchronise_device(self.id)


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._position, self._capture = {}, None

    def record(self, stream=None):
        queue = (stream or get_current_stream())._queue
        self._position, self._capture = queue.position(), queue.capture

    def synchronize(self):
        if self._capture:
            self._capture.fail("a wait for a captured event is not permitted")
        MACHINE.counts["synchronisations"] += 1
        streams.complete(self._position)


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self._queue = streams.legacy_queue(get_device_id()) if null else Queue(get_device_id(), not non_blocking)

    def __enter__(self):
        if self._queue.device != get_device_id():
            raise CudaError("The device that the stream is created on does not match with the current device.")
        CURRENT.streams.append(self._queue)
        return self

    def __exit__(self, *error):
        CURRENT.streams.pop()

    def __eq__(self, other):
        return self._queue is other._queue

    def synchronize(self):
        MACHINE.synchronise(self._queue)

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        """Waiting for a captured event joins the stream to that capture."""
        queue, capture = self._queue, event._capture
        if capture is not queue.capture:
            queue.refuse_in_capture("a dependency on work outside the capture")
            if queue.legacy or capture.origin.capture is not capture:
                capture.fail("a captured event cannot be waited for by the null stream, or after its capture")
            queue.capture = capture
            capture.queues.append(queue)
        queue.follow(event._position)

    def begin_capture(self, mode=None):
        Capture(self._queue)

    def is_capturing(self):
        return self._queue.capture is not None

    def end_capture(self):
        capture = self._queue.capture
        if capture is None or capture.origin is not self._queue:
            raise CudaError("The capture did not begin on this stream.")
        capture.end()
        return Graph(capture)


class Graph:
    def __init__(self, capture):
        self._capture = capture

    def launch(self, stream=None):
        MACHINE.counts["graph launches"] += 1
        self._capture.replay((stream or get_current_stream())._queue)


class MemoryPool:
    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        pass


def get_current_stream(device_id=-1):
    stream = Stream(null=True)
    stream._queue = streams.current_queue(None if device_id == -1 else device_id)
    return stream


def get_allocator():
    return CURRENT.allocator or (lambda size: SimpleNamespace())


@contextmanager
def using_allocator(allocator=None):
    before, CURRENT.allocator = CURRENT.allocator, allocator
    try:
        yield
    finally:
        CURRENT.allocator = before


def get_device_id():
    return CURRENT.devices[-1]


def alloc_pinned_memory(size):
    return bytearray(size)
