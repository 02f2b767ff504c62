"""`GaussianPrimitives` on the CPU: packing the model, and sharing rows among threads."""

import math
import threading
from typing import Any

import numpy as np

from gpuclust.backend.cpu.gaussian_block import (
    DIAG,
    FULL,
    LABELLED,
    SPHERICAL,
    TIED,
    WIDTH_BYTES,
    Packed,
    Scratch,
    e_step,
)
from gpuclust.backend.cpu.points import CpuPoints
from gpuclust.backend.cpu.real_tiles import DISTANCE_LINES, PANEL_BYTES, PRODUCT_LINES
from gpuclust.backend.gaussian_protocol import Mixture, Moments, Posterior, negligible
from gpuclust.config import memory_budget, thread_count
from gpuclust.host.memory import aligned_zeros
from gpuclust.host.threads import MAX_TASK, MIN_TASK, map_blocks, map_rows

KINDS = {"full": FULL, "tied": TIED, "diag": DIAG, "spherical": SPHERICAL, "labelled": LABELLED}
# A block's rows and scores should stay in the second-level cache, and its float32 sums short.
BLOCK_BYTES, MAX_BLOCK_ROWS = 320_000, 512
BLOCK_STEP = 32  # A block is a whole number of panels of rows.
# A task has moments of its own, so it needs enough rows to pay for zeroing and merging them.
TASK_ROWS, MIN_TASKS, WAVE_BYTES = 4096, 16, 2**25
EMPTY = np.empty(0)


def expect(points: CpuPoints, mixture: Mixture, total: Moments, weights: np.ndarray | None, float32: bool) -> None:
    _add_moments(points, _pack(mixture, float32), np.empty(0, np.int32), total, weights)


def add_labelled(
    points: CpuPoints, means: np.ndarray, labels: np.ndarray, total: Moments, weights: np.ndarray | None
) -> None:
    model = _pack(Mixture("labelled", means, np.empty(0), np.zeros(len(means))), float32=False)
    _add_moments(points, model, np.require(labels, np.int32, ["C", "W"]), total, weights)


def posterior(
    points: CpuPoints, mixture: Mixture, rows: np.ndarray | None = None, float32: bool = False, dtype: Any = None
) -> Posterior:
    model, (k, d) = _pack(mixture, float32), mixture.means.shape
    n = points.shape[0] if rows is None else len(rows)
    out = Posterior(
        np.empty(n, np.int32), np.empty(n), np.empty(n), np.empty(n), None if dtype is None else np.empty((n, k), dtype)
    )
    block, no_moments = _block_rows(model, d, products=False), Moments.zeros(np, 0, 0, False)

    def describe(start: int, stop: int) -> None:
        probabilities = np.empty((stop - start, 0 if dtype is None else k))
        part = Posterior._make([*(column[start:stop] for column in out[:4]), probabilities])
        work = _scratch(model, d, min(block, stop - start), products=False)
        e_step(points.rows, points.numbered(rows, start, stop), EMPTY, model, work, no_moments, part)
        if dtype is not None:
            out.probabilities[start:stop] = probabilities

    map_rows(describe, n, _cycles_per_row(model, d), align=min(block, 64))
    return out


def _add_moments(
    points: CpuPoints, model: Packed, labels: np.ndarray, total: Moments, weights: np.ndarray | None
) -> None:
    (n, d), (k, width), products = points.shape, model.means.shape, bool(total.products.size)
    given = EMPTY if weights is None else np.require(weights, np.float64, ["C", "W"])
    block, cycles = _block_rows(model, d, products), _cycles_per_row(model, d) + products * d * d / 8
    task_rows = _padded(max(min(TASK_ROWS, n // MIN_TASKS), int(8 * MIN_TASK / cycles), 1), block)
    call_rows = _padded(int(MAX_TASK / cycles) + 1, block)
    shapes = (k,), (k, width), (k, width), (k, _padded(d, PRODUCT_LINES) * products, width), (1,)
    abandoned = threading.Event()

    def add_privately(start: int, stop: int) -> Moments:
        private, work = Moments(*map(np.zeros, shapes)), _scratch(model, d, min(block, stop - start), products)
        try:
            for first in range(start, stop, call_rows):
                if abandoned.is_set():
                    break
                last = min(first + call_rows, stop)
                known = Posterior(labels[first:last], EMPTY, EMPTY, EMPTY, np.empty((0, 0)))
                e_step(points.rows, np.arange(first, last), given[first:last], model, work, private, known)
        except BaseException:
            abandoned.set()
            raise
        return private

    def add_wave(start: int, stop: int) -> None:
        for private in map_blocks(lambda a, b: add_privately(start + a, start + b), stop - start, task_rows):
            for whole, part in zip(total[:4] if model.kind == LABELLED else total, private, strict=False):
                whole += part[tuple(map(slice, whole.shape))]

    # Tasks merge in order, so the bits do not depend on how many of them are held at a time.
    task_bytes = 8 * sum(math.prod(shape) for shape in shapes)
    tasks = thread_count() * max(1, WAVE_BYTES // (task_bytes * thread_count()))
    wave = task_rows * (max(1, min(tasks, memory_budget() // (4 * task_bytes))) if n > task_rows else 1)
    for start in range(0, n, wave):
        add_wave(start, min(start + wave, n))


def _padded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _block_rows(model: Packed, d: int, products: bool) -> int:
    fitting = BLOCK_BYTES // (2 * d * model.means.itemsize + 8 * len(model.means))
    # Triangles and products are read once for each block, and may be far larger than the cache.
    fewest = 256 if products or len(model.triangles) else 32
    return max(fewest, min(fitting, MAX_BLOCK_ROWS)) // BLOCK_STEP * BLOCK_STEP


def _cycles_per_row(model: Packed, d: int) -> float:
    vectors = (model.triangles.size + model.terms.size) * model.means.itemsize / 32
    return vectors / 2 + 8 * len(model.means) + 2 * d + 50


def _pack(mixture: Mixture, float32: bool) -> Packed:
    kind, (k, d), dtype = KINDS[mixture.covariance_type], mixture.means.shape, np.dtype("f4" if float32 else "f8")
    means = np.zeros((k, _padded(d, WIDTH_BYTES // dtype.itemsize)), dtype)
    means[:, :d] = mixture.means
    origins, centres, triangles = means, mixture.means, np.empty((0, 0), dtype)
    if kind in (FULL, TIED):
        triangles = _strips(mixture.factors.reshape(-1, d, d), dtype)
    if kind == TIED:
        origins = means[[np.argmax(mixture.constants)]]
        centres = (mixture.means - origins[:, :d]) @ mixture.factors
    groups = 0 if kind in (FULL, LABELLED) else _padded(k, DISTANCE_LINES) // DISTANCE_LINES
    terms = np.zeros((2, groups * DISTANCE_LINES, d), dtype)
    if groups:
        terms[0, :k], terms[1, :k] = centres, mixture.factors if kind == DIAG else 1
    terms = terms.reshape(2, groups, DISTANCE_LINES, d).transpose(1, 3, 0, 2).reshape(groups, d, 2 * DISTANCE_LINES)
    slopes = np.square(mixture.factors) / 2 if kind == SPHERICAL else np.full(k, 0.5)
    return Packed(kind, means, origins, triangles, terms.copy(), mixture.constants.copy(), slopes, *negligible(float32))


def _strips(factors: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    count, d, _ = factors.shape
    strips = []
    for column in range(0, d, PRODUCT_LINES):
        depth = min(column + PRODUCT_LINES, d)
        strips.append(np.zeros((count, depth, PRODUCT_LINES), dtype))
        strips[-1][:, :, : depth - column] = factors[:, :depth, column:depth]
    return np.concatenate(strips, axis=1).reshape(count, -1)


def _scratch(model: Packed, d: int, rows: int, products: bool) -> Scratch:
    (k, width), dtype, block = model.means.shape, model.means.dtype, _padded(rows, BLOCK_STEP)
    panel = PANEL_BYTES // dtype.itemsize
    return Scratch(
        row=np.zeros(d),
        lines=aligned_zeros(dtype, block, width),
        panels=aligned_zeros(dtype, block // panel, d + PRODUCT_LINES, panel),
        centred=aligned_zeros(dtype, d, panel),
        tile=aligned_zeros(dtype, PRODUCT_LINES, panel),
        scores=aligned_zeros(np.float64, _padded(k, DISTANCE_LINES), block + 8),
        ranks=np.zeros((4, block)),
        gains=np.zeros(block),
        members=np.zeros(block, np.int64),
        responsibilities=np.zeros(block, dtype),
        deviations=aligned_zeros(dtype, block * products, width + panel),
    )
