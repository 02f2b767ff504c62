"""The default k-means: a few passes of mini-batch moving averages, then full passes where they are cheap."""

from collections.abc import Callable

import numpy as np

from gpuclust.backend.protocol import Array
from gpuclust.backend.subcluster_protocol import FusedSteps
from gpuclust.centroids.full_passes import full_passes
from gpuclust.centroids.mini_batches import MiniBatches
from gpuclust.centroids.moves import first_planes
from gpuclust.centroids.plan import MAX_QUANTIZATION_ERROR, Plan, with_shortlists
from gpuclust.centroids.subcluster_steps import open_fused_steps
from gpuclust.data.checkpoint import remembered
from gpuclust.data.executor import Executor

LOSS_FALL = 3  # Training seldom divides the seeds' loss by more.
SHORTLIST_FRACTION = 0.15  # of the budget


def few_pass(
    executor: Executor,
    centres: Array,
    plan: Plan,
    tol: float,
    typical_loss: float,
    spherical: bool,
    seed: int,
    progress: Callable[[float], None],
) -> tuple[Array, int]:
    """The centres and the number of passes. `typical_loss` is a guess at a row's squared distance to its centre."""
    planes = first_planes(executor.backend, centres, np.random.default_rng(seed))
    if plan.mini_passes:
        quantized = executor.quantized(tolerance := MAX_QUANTIZATION_ERROR * typical_loss)
        fused = open_fused_steps(quantized, tolerance, centres, plan.batches, plan.slack)
        length = _shortlist_length(executor, fused, tolerance) if fused and plan.exchanges else 0
        plan = with_shortlists(plan, *executor.shape, len(centres)) if length else plan
        mini_batches = MiniBatches(executor, plan, spherical, seed, fused, length)
        centres, planes = mini_batches.run(centres, planes, typical_loss, progress)
    centres, passes = full_passes(executor, centres, planes, plan, tol, typical_loss, spherical, seed, progress)
    return centres, plan.mini_passes + passes


def _shortlist_length(executor: Executor, fused: FusedSteps, tolerance: float) -> int:
    """0 if the lists would crowd the budget, or if the quantized rows may be too coarse by the last pass."""
    if not fused.shortlist_length or executor.quantized(tolerance / LOSS_FALL) is executor:
        return 0
    fits = 4 * fused.shortlist_length * executor.shape[0] <= SHORTLIST_FRACTION * executor.backend.memory_budget()
    return fused.shortlist_length if remembered("shortlists fit", fits) else 0
