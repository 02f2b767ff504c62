"""The memory that AutoCluster needs."""

from gpuclust.algorithms.community.diffusion import PCA_ROWS
from gpuclust.backend.protocol import Backend
from gpuclust.config import memory_budget, require_memory
from gpuclust.data.binding import resident_bytes
from gpuclust.data.dataset import Dataset

# For each fitted row: the graph in its forms, and the diffused rows. For each row of the input: the results.
WORK_BYTES, RESULT_BYTES = 2400, 96
MIN_SAMPLE = 500


def rows_within_budget(dataset: Dataset, backend: Backend) -> int:
    """How many rows AutoCluster can fit at once: all of them, or the size of its sample."""
    n, budget = len(dataset), min(memory_budget(), backend.memory_budget())
    # The search keeps a quantized copy of the rows, and the leaves' means take about as much.
    work = WORK_BYTES + 4 * dataset.shape[1]
    # The first rows cost more: the principal axes and the choice of level work on samples of up to PCA_ROWS.
    extra = 2 * WORK_BYTES + 16 * dataset.shape[1]
    if n * (work + RESULT_BYTES) + min(n, PCA_ROWS) * extra + resident_bytes(dataset, backend) <= budget:
        return n
    per_row = work + dataset.row_bytes + backend.points_bytes(dataset.shape[1], dataset.dtype, False)[0]
    least = min(n, MIN_SAMPLE)
    job = f"AutoCluster on a sample of {least:,} of {n:,} rows"
    require_memory(n * RESULT_BYTES + least * (per_row + extra), job, "raise the budget", budget)
    room = budget - n * RESULT_BYTES
    return min(n, max(room // (per_row + extra), (room - PCA_ROWS * extra) // per_row))
