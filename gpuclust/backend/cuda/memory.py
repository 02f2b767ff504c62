"""How much device memory a job may take, and moving large arrays to and from the host."""

import math
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from gpuclust.backend.arrays import named_dtype, on_gpu
from gpuclust.backend.cuda.launch import current_card
from gpuclust.backend.protocol import Array
from gpuclust.config import chosen_memory
from gpuclust.host.threads import map_blocks

# The rest is left to cuBLAS, sorts and the pool's fragments.
FRACTION_OF_FREE_MEMORY = 0.8
# Each of the two pinned buffers, and one thread's part in filling it: one core cannot keep PCIe busy.
STAGING_BYTES, COPY_BYTES = 32 << 20, 4 << 20
# A primitive's temporary array takes at most this fraction of the card's memory, and of a budget that the user set.
SCRATCH_FRACTION, SCRATCH_FRACTION_OF_BUDGET, SCRATCH_BYTES = 1 / 32, 1 / 8, 1 << 30


def device_budget() -> int:
    free = cupy.cuda.Device().mem_info[0] + cupy.get_default_memory_pool().free_bytes()
    return min(chosen_memory() or free, int(FRACTION_OF_FREE_MEMORY * free))


def scratch_bytes() -> int:
    """The most that one primitive takes for a temporary array. It does not depend on what is free."""
    of_budget = SCRATCH_FRACTION_OF_BUDGET * (chosen_memory() or math.inf)
    return int(min(SCRATCH_BYTES, SCRATCH_FRACTION * current_card().memory, of_budget))


def to_device(values: Any) -> Array:
    """The values on the current GPU, in their own dtype. Host rows of any layout arrive C-contiguous."""
    if not isinstance(values, np.ndarray):
        return cupy.asarray(view_of(values) if on_gpu(values) else values)
    if is_staged(values):
        return upload(values, empty_for(values))
    return cupy.asarray(np.asarray(values, values.dtype.newbyteorder("="), order="C"))


def is_staged(values: Any) -> bool:
    """Whether these are host rows that arrive in several pieces."""
    return isinstance(values, np.ndarray) and values.nbytes > STAGING_BYTES


def empty_for(values: np.ndarray) -> Array:
    return cupy.empty(values.shape, values.dtype.newbyteorder("="))


def upload(values: np.ndarray, out: Array, on_arrival: Callable[[slice], None] | None = None) -> Array:
    """Copy host rows to `out` on a stream of their own, while the current stream's kernels go on.

    One pinned buffer is filled while the other is sent; CuPy by itself would pin a copy of the whole array.
    `on_arrival` launches kernels on each piece of `out`, and they run while the next piece travels.
    """
    current, stream = cupy.cuda.get_current_stream(), cupy.cuda.Stream(non_blocking=True)
    row_bytes = values.nbytes // len(values)
    piece_bytes = min(STAGING_BYTES, scratch_bytes() // 2) if on_arrival else STAGING_BYTES
    step = min(max(piece_bytes // row_bytes, 1), len(values))
    pinned = [cupy.cuda.alloc_pinned_memory(step * row_bytes) for _ in range(2)]
    sent = [cupy.cuda.Event(disable_timing=True) for _ in pinned]
    # If kernels use `out` meanwhile, pieces land beside it, so that no array is used by both streams at once.
    landing = [empty_for(values[:step]) for _ in pinned] if on_arrival else []
    # CuPy's pool may have given these arrays blocks that work queued on the current stream still uses.
    _follow(stream, current)
    try:
        for number, start in enumerate(range(0, len(values), step)):
            turn, piece = number % 2, slice(start, start + step)
            rows = values[piece]
            staged = np.frombuffer(pinned[turn], np.uint8, rows.nbytes).view(out.dtype).reshape(rows.shape)
            sent[turn].synchronize()
            _copy_on_all_threads(staged, rows, max(COPY_BYTES // row_bytes, 1))
            target = landing[turn][: len(rows)] if on_arrival else out[piece]
            target.set(staged, stream)
            sent[turn].record(stream)
            if on_arrival:
                _follow(stream, current)  # The next piece lands where the one before this did.
                current.wait_event(sent[turn])
                out[piece] = target
                on_arrival(piece)
    finally:
        # The buffers may then go back to CuPy's pools.
        stream.synchronize()
    return out


def _follow(stream: Any, other: Any) -> None:
    """Make the later work of `stream` wait for what `other` has been given so far."""
    stream.wait_event(other.record(cupy.cuda.Event(disable_timing=True)))


def download(values: Array) -> np.ndarray:
    """The values on the host. Large ones go through pinned buffers, and all threads copy out of those."""
    values = view_of(values)
    if values.nbytes <= 2 * COPY_BYTES or not values.flags.c_contiguous:
        return values.get()
    out = np.empty(values.shape, values.dtype)
    source, target, step = values.reshape(-1), out.reshape(-1), STAGING_BYTES // values.itemsize
    pinned = [np.frombuffer(cupy.cuda.alloc_pinned_memory(STAGING_BYTES), out.dtype, step) for _ in range(2)]

    def start_copy(start: int) -> np.ndarray:
        part = source[start : start + step]
        return part.get(out=pinned[start // step % 2][: len(part)], blocking=False)

    with cupy.cuda.Device(values.device.id):
        stream, coming = cupy.cuda.get_current_stream(), start_copy(0)
        try:
            for start in range(0, len(source), step):
                stream.synchronize()
                arrived, coming = coming, start_copy(start + step) if start + step < len(source) else coming
                _copy_on_all_threads(target[start : start + step], arrived, COPY_BYTES // 2 // values.itemsize)
        finally:
            stream.synchronize()  # as for an upload
    return out


def _copy_on_all_threads(target: np.ndarray, source: np.ndarray, block: int) -> None:
    map_blocks(lambda start, stop: np.copyto(target[start:stop], source[start:stop]), len(source), block)


def contiguous(values: Array | None, dtype: Any) -> Array | None:
    """A device array as a kernel takes it. None stays None, which is a null pointer."""
    return None if values is None else cupy.ascontiguousarray(values, dtype)


def view_of(values: Any) -> Array:
    """A CuPy view of an array or a PyTorch tensor on a GPU.

    DLPack makes the current stream wait for the work that is pending on the array.
    """
    if isinstance(values, cupy.ndarray):
        return values
    if hasattr(values, "detach"):  # PyTorch exports no tensor that requires a gradient.
        values = values.detach()
        if str(values.dtype) == "torch.bfloat16":
            import torch

            return cupy.from_dlpack(values.view(torch.int16)).view(named_dtype("bfloat16"))
    return cupy.from_dlpack(values) if hasattr(values, "__dlpack__") else cupy.asarray(values)
