"""The n x n matrix of distances on the host, for the methods that must have it, and scans along its rows."""

from collections.abc import Callable

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.pairs_protocol import PairIndex, Progress
from gpuclust.backend.protocol import Backend
from gpuclust.host.jit import kernel
from gpuclust.host.simd import lane_min, lanes_at_most, load, lowest_bit, minimum, splat
from gpuclust.host.threads import map_blocks
from gpuclust.neighbors.index import capabilities
from gpuclust.structures.spanning_tree import Edges

# Entries that a sequential kernel may pass over before it returns to Python, for Ctrl-C and the progress bar.
ENTRIES_PER_CALL = 2**24
MIRROR_TILE = 64


def host_distances(index: PairIndex, backend: Backend) -> np.ndarray:
    """A new symmetric float64 matrix. Of given distances, those above the diagonal count, as in scikit-learn."""
    n = index.size
    if 8 * n * n <= backend.memory_budget():
        matrix = to_host(index.distances())
        if capabilities(index).geometric:
            return matrix
    else:
        matrix, block = np.empty((n, n)), max(1, backend.memory_budget() // (32 * n))
        for start in range(0, n, block):
            matrix[start : start + block] = to_host(index.distances(backend.xp.arange(start, min(start + block, n))))
    if not all(map_blocks(lambda start, stop: _mirror(matrix, start, stop), n, MIRROR_TILE)):
        raise ValueError("This method needs a finite distance between every two rows, but some are infinite or NaN.")
    return matrix


def blank_merges(n: int) -> Edges:
    """Room for the n - 1 merges of n rows, each named by a row of either side and a height."""
    return Edges(np.empty(n - 1, np.int64), np.empty(n - 1, np.int64), np.empty(n - 1))


def in_steps(run: Callable[[int, int], None], steps: int, entries_per_step: int, progress: Progress) -> None:
    """Call run(start, stop) in order, for short ranges of `steps`."""
    block = max(1, ENTRIES_PER_CALL // entries_per_step)
    for start in range(0, steps, block):
        stop = min(start + block, steps)
        run(start, stop)
        progress((stop - start) / steps)


@kernel(allocates=False)
def first_least(line: np.ndarray, penalties: np.ndarray) -> int:
    """The first place where line + penalties is least. A penalty of infinity leaves a place out."""
    best, least, whole = 0, np.inf, len(line) // 16 * 16
    for j in range(0, whole, 16):
        a, b = load(line, j) + load(penalties, j), load(line, j + 4) + load(penalties, j + 4)
        c, d = load(line, j + 8) + load(penalties, j + 8), load(line, j + 12) + load(penalties, j + 12)
        lows = minimum(minimum(a, b), minimum(c, d))
        if lanes_at_most(splat(least), lows) != 15:
            least = lane_min(lows)
            low = splat(least)
            found = lanes_at_most(a, low) | lanes_at_most(b, low) << 4 | lanes_at_most(c, low) << 8
            best = j + lowest_bit(found | lanes_at_most(d, low) << 12)
    for j in range(whole, len(line)):
        if line[j] + penalties[j] < least:
            best, least = j, line[j] + penalties[j]
    return best


@kernel(allocates=False)
def _mirror(matrix: np.ndarray, start: int, stop: int) -> bool:
    """Copy rows start..stop, right of the diagonal, to their columns. Returns whether they are finite."""
    finite = True
    for j in range(start, len(matrix)):
        for i in range(start, min(stop, j)):
            matrix[j, i] = matrix[i, j]
            finite &= abs(matrix[i, j]) < np.inf
        if j < stop:
            matrix[j, j] = 0
    return finite
