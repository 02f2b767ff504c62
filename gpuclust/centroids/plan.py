"""How the default k-means spends its passes. It depends on the problem's shape and the kind of executor.

The constants were fitted on text embeddings, images, map points and synthetic sets, to match e-means' loss.
"""

import math
from typing import NamedTuple

from gpuclust.data.executor import Executor, ResidentExecutor

# Work that any fit may spend on a lower loss, in the units of `row_work`: about 30 ms on two cores.
SPARE_WORK = 2e9
# Each batch has a fixed cost, so a fit of SPARE_WORK makes at most this many, and larger fits only somewhat more.
STEPS = 40
FEW_DIMENSIONS, MANY_DIMENSIONS, FEW_CENTRES = 32, 128, 16
FEW_ROWS = 30  # for each centre
# The fraction of the loss that a search may add by passing over centres. The last pass's errors stay in the result.
# With MANY_CENTRES, the passes before it are so much quicker with more slack that they pay for a further one.
CLOSING_SLACK, WIDE_SLACK, MANY_CENTRES = 0.0003, 0.003, 3000
# Training reads the quantized rows while their squared error is within this fraction of the loss.
MAX_QUANTIZATION_ERROR = 0.005


class Plan(NamedTuple):
    mini_passes: int
    batches: int  # in a mini-batch pass
    closing: int  # the last batches, whose plain means are the result
    first_rate: float  # the fraction of the averages that the first batch replaces
    trust: float  # the fraction of a split's measured saving that a move may count on
    slack: float  # of the passes before the last
    exchanges: int  # sweeps of `exchange`
    full_passes: int  # at most
    move_every: int = 4  # batches


def affordable_passes(n: int, d: int, k: int) -> int:
    """How many passes fit in SPARE_WORK."""
    return int(SPARE_WORK / (n * row_work(d, k)))


def row_work(d: int, k: int) -> int:
    """The cost of assigning one row. The 40 and 30 stand for the fixed costs of a row and of a pair."""
    return (k + 40) * (d + 30)


def plan_fit(executor: Executor, k: int, max_iter: int) -> Plan:
    n, d = executor.shape
    few = d <= FEW_DIMENSIONS
    # The rows that the averages span at first, with e-means' exponents. In few dimensions centres must drift far,
    # which takes many short steps; in many, sub-clusters fitted to a window overstate what a split saves.
    window = (1.7 if few else 2.4) * k**0.46 * n**0.45
    # A row pulls less on a large cluster, so there the first sweep finds nearly all that exchanges can.
    exchanges = (3 if n < 200 * k else 1) if n < 1000 * k and isinstance(executor, ResidentExecutor) else 0
    loose = k >= MANY_CENTRES
    passes, affordable = min(_mini_passes(n, d, k, exchanges > 0, loose), max_iter), affordable_passes(n, d, k)
    settles = few and k <= FEW_CENTRES and affordable >= 10  # Full passes follow, so two of these are enough.
    passes = min(passes, 2) if settles else passes
    work = passes * n * row_work(d, k) / SPARE_WORK
    drifts = few and not settles  # Such centres need more steps.
    steps = STEPS * (1 + drifts) * max(work, 1) ** (1 / 3)
    batches = math.ceil(n / max(window * 0.75, passes * n / steps, 256, executor.min_batch_rows))
    if k == 1 or batches < 2 or (d <= 8 and affordable > 10):
        return Plan(0, 1, 0, 1.0, 1.0, 0.0, 0, min(max_iter, max(affordable, 10)))
    return Plan(
        passes,
        batches,
        batches if exchanges or passes > 1 else math.ceil(batches / 3),
        min(1.0, n / batches / window),
        1.0 if few else 0.65,
        WIDE_SLACK if loose else CLOSING_SLACK,
        exchanges,
        min(max_iter - passes, affordable // 3),
    )


def with_shortlists(plan: Plan, n: int, d: int, k: int) -> Plan:
    """For fused steps, whose batches and moves are cheap. More of those, and longer exchanges, replace passes."""
    few_rows = n < FEW_ROWS * k and d >= MANY_DIMENSIONS
    batches = math.ceil(plan.batches * (2 if few_rows else 1.5))
    return plan._replace(
        mini_passes=min(plan.mini_passes, 2 if few_rows else 3),
        batches=batches,
        closing=batches,
        first_rate=plan.first_rate * plan.batches / batches,
        exchanges=max(plan.exchanges, 2),
        move_every=2,
    )


def _mini_passes(n: int, d: int, k: int, exchanges: bool, loose: bool) -> int:
    few = d <= FEW_DIMENSIONS
    if n >= 1000 * k:  # The more rows a pass shows each centre, the fewer passes it needs.
        return max(1, round((6 if few else 4) * (1200 * k / n) ** 0.4))
    passes = 6 if few else 5 if not exchanges else 3 if n < FEW_ROWS * k and d >= MANY_DIMENSIONS else 4
    return passes + (loose and not few)
