"""CUDA's rules for devices, streams and graph capture, from its Programming Guide and CuPy's documentation.

Work runs at once, in the order of the calls. Vector clocks then tell whether a GPU must keep that order. Two accesses
to one allocation race if one writes, and no stream, event or wait of the host orders them.
"""

import threading
import weakref
from contextlib import contextmanager

import numpy as np

_LOCK = threading.RLock()
_QUEUES = weakref.WeakSet()
_LEGACY = {}  # the null stream of each device


class CudaError(RuntimeError):
    """What CUDA would refuse, or would get wrong at random."""


class _Current(threading.local):
    """Each thread starts on device 0 and the null stream."""

    def __init__(self):
        self.devices = [0]
        self.streams = []
        self.allocator = None


CURRENT = _Current()


def current_queue(device=None):
    device = CURRENT.devices[-1] if device is None else device
    return next((queue for queue in reversed(CURRENT.streams) if queue.device == device), None) or legacy_queue(device)


def legacy_queue(device):
    if device not in _LEGACY:
        _LEGACY[device] = Queue(device, blocking=True, legacy=True)
    return _LEGACY[device]


def synchronise_device(device):
    for queue in [queue for queue in _QUEUES if queue.device == device]:
        queue.synchronise()


def reset():
    """Take all work so far as done, so that one test's arrays cannot race with another's."""
    for queue in _QUEUES:
        queue.completed, queue.pending, queue.capture = queue.ticks, [], None


def complete(position):
    """The host has waited for this position, which maps queues to ticks."""
    with _LOCK:
        for queue, tick in position.items():
            queue.completed = max(queue.completed, tick)
            while queue.pending and queue.pending[0][0] <= tick:
                queue.pending.pop(0)[1]()


class Queue:
    """A stream. Each piece of its work has a tick."""

    def __init__(self, device, blocking, legacy=False):
        self.device, self.blocking, self.legacy = device, blocking, legacy
        self.ticks = self.completed = self.allocations = 0
        self.after = {}  # the ticks of other queues that this one's next work follows
        self.freed = {}  # the ticks of other queues that may still use blocks in this one's part of the memory pool
        self.pending = []  # (tick, what happens on the host when the copy with that tick ends)
        self.capture = None
        with _LOCK:
            _QUEUES.add(self)

    def position(self):
        self._follow_implicitly()
        return {**self.after, self: self.ticks}

    def follow(self, position):
        self.after = _latest(self.after, position)

    def synchronise(self):
        self.refuse_in_capture("a wait for a stream")
        complete(self.position())

    def refuse_in_capture(self, what):
        if self.capture:
            self.capture.fail(f"{what} is not permitted during stream capture")

    def _follow_implicitly(self):
        """The null stream follows all blocking streams of its device, and they follow it."""
        with _LOCK:
            others = list(_QUEUES) if self.legacy else [legacy_queue(self.device)] if self.blocking else []
        for other in others:
            if other is not self and other.blocking and other.device == self.device:
                other.refuse_in_capture("the use of the null stream beside a blocking stream")
                self.follow({**other.after, other: other.ticks})

    @contextmanager
    def work(self, memories):
        """Around one piece of work that reads these. It adds to the set that is yielded those that it writes."""
        with _LOCK:
            if elsewhere := {memory.queue.device for memory in memories} - {self.device}:
                raise CudaError(f"An array on device {elsewhere.pop()} is used on device {self.device}.")
            self._follow_implicitly()
            if self.capture:
                self.capture.save(memories)
            written = set()
            yield written
            self.ticks += 1
            for memory in {*memories, *written}:
                memory.access(self, memory in written)


def _latest(*positions):
    merged = {}
    for queue, tick in (item for position in positions for item in position.items()):
        if tick > max(queue.completed, merged.get(queue, 0)):
            merged[queue] = tick
    return merged


class Memory:
    """An allocation, which its views share. CuPy's pool gives a freed block at once to the stream that allocated it."""

    _BY_ROOT = weakref.WeakValueDictionary()
    BY_ADDRESS = weakref.WeakValueDictionary()  # those whose address has been asked for, as a kernel's argument is

    def __init__(self, root):
        self.root, self.queue = root, current_queue()
        self.writes, self.reads = {}, {}
        self.queue.allocations += 1
        if CURRENT.allocator:
            CURRENT.allocator(root.nbytes).memory = self  # Whoever keeps the block keeps the memory.
        if self.queue.capture:
            self.queue.capture.allocate(self)
        else:
            self.reads = _latest({self.queue: self.queue.ticks}, self.queue.freed)

    @classmethod
    def of(cls, values):
        while isinstance(values.base, np.ndarray):
            values = values.base
        if (memory := cls._BY_ROOT.get(id(values))) is None:
            memory = cls._BY_ROOT[id(values)] = cls(values)
        return memory

    def access(self, queue, writes):
        for other, tick in _latest(self.writes, self.reads if writes else {}).items():
            if other is not queue and tick > queue.after.get(other, 0):
                raise CudaError(f"A race: an array is {'written' if writes else 'read'} while another stream uses it.")
        if writes:
            self.writes, self.reads = {queue: queue.ticks}, {}
        else:
            self.reads[queue] = queue.ticks
        if queue.capture and writes:
            queue.capture.written.add(self)

    def __del__(self):
        self.queue.freed = _latest(self.queue.freed, self.writes, self.reads)


class Capture:
    """Captured work runs too, for the shapes of its results. The host cannot see that, and `end` undoes it."""

    def __init__(self, origin):
        if origin.legacy or origin.capture:
            raise CudaError("cannot capture on the default (legacy) stream, or on one that is capturing")
        self.origin, self.queues, self.steps, self.failure = origin, [origin], [], None
        self.saved, self.written = weakref.WeakKeyDictionary(), weakref.WeakSet()
        self.blocks = []  # (reference to a Memory, its bytes, the queue whose pool it came from during the capture)
        origin.capture = self

    def fail(self, reason):
        self.failure = self.failure or reason
        raise CudaError(f"{reason}.")

    def allocate(self, memory):
        self.saved[memory] = None, {}, {}
        self.blocks.append((weakref.ref(memory), memory.root, memory.queue))

    def save(self, memories):
        if self.failure:
            raise CudaError(f"The capture was invalidated: {self.failure}.")
        for memory in memories:
            if memory not in self.saved:
                self.saved[memory] = memory.root.copy(), memory.writes, memory.reads
                memory.writes, memory.reads = {}, {}
                self.blocks.append((weakref.ref(memory), memory.root, None))

    def end(self):
        for memory, (held, memory.writes, memory.reads) in self.saved.items():
            if memory in self.written:
                memory.root[...] = garbage(memory.root) if held is None else held
        for queue in self.queues:
            queue.capture = None
            if self.origin.position().get(queue, 0) < queue.ticks:
                self.failure = self.failure or "a stream that joined it was not joined back"
        if self.failure:
            raise CudaError(f"The capture was invalidated: {self.failure}.")
        self.allocations = {queue: queue.allocations for queue in self.queues}

    def replay(self, queue):
        """A graph holds addresses, not arrays. A temporary's block is safe until its stream allocates again."""
        queue.refuse_in_capture("a graph's launch")
        for memory, _, pool in self.blocks:
            if memory() is None and (pool is None or pool.allocations > self.allocations[pool]):
                raise CudaError("A graph uses memory that has been freed, and that the pool may have given out again.")
        with queue.work(list(self.saved)) as written:
            for step in self.steps:
                step(queue)
            written.update(self.written)


def garbage(like):
    """NaN or -1."""
    return np.full(like.nbytes, 0xFF, np.uint8).view(like.dtype).reshape(like.shape)
