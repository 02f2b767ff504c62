"""Finding the threshold at which a given number of rows is kept.

One neighbour graph predicts the count at any threshold, at almost no cost. The graph's lists are cut short, so the
predicted threshold is then tried, and corrected if the count is off.
"""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gpuclust.curation.rule import limit_of
from gpuclust.host.jit import kernel
from gpuclust.neighbors.knn_graph import KnnGraph

Result = TypeVar("Result")

NEIGHBORS = 15
TOLERANCE = 0.01
MAX_STEPS = 50
# Thresholds are searched as angles, which resolves those near 1. Angles closer than this are not told apart.
MIN_ANGLE = 1e-8
ABSENT, WAITING, KEPT, DROPPED = range(4)


def predicted_count(graph: KnnGraph, order: np.ndarray, threshold: float) -> int:
    """How many rows of `order` the rule would keep, if the pairs of the cosine `graph` were the only ones."""
    state = np.full(len(graph), ABSENT, np.int8)
    state[order] = WAITING
    _apply_rule(np.asarray(graph.indices), np.asarray(graph.distances), order, limit_of(threshold) / 2, state)
    return int(np.count_nonzero(state == KEPT))


def reach_size(target: int, predict: Callable[[float], int], run: Callable[[float], tuple[int, Result]]) -> Result:
    """The result of `run(threshold)` whose count is within TOLERANCE of `target`, or else the nearest to it."""
    tried: dict[float, int] = {}  # angle -> count
    low, high = 0.0, math.pi
    angle = _predicted_angle(predict, target)
    best: tuple[int, Result] | None = None
    for step in range(MAX_STEPS):
        count, result = run(math.cos(angle))
        if best is None or abs(count - target) < best[0]:
            best = abs(count - target), result
        tried[angle] = count
        low, high = (angle, high) if count > target else (low, angle)
        if best[0] <= TOLERANCE * target or high - low < MIN_ANGLE:
            break
        if low in tried and high in tried:
            # The logarithm of the count is nearly linear in the angle. The clip makes every step narrow the interval.
            above, below = math.log(tried[low] / target), math.log(target / max(tried[high], 0.5))
            angle = low + (high - low) * min(max(above / (above + below), 0.2), 0.8)
            continue
        # Aim off by the factor by which the prediction erred. Failing that, take ever longer steps.
        aim = target * predict(math.cos(angle)) / max(count, 1)
        if step == 0 and low < (corrected := _predicted_angle(predict, aim)) < high:
            angle = corrected
        elif count < target:
            angle = angle * 0.9 if step < 2 else 0.0
        else:
            angle = min(max(angle, 1e-3) * (1 + 0.05 * 2**step), math.pi)
    assert best is not None
    return best[1]


def _predicted_angle(predict: Callable[[float], int], target: float) -> float:
    # A graph predicts nothing beyond its longest edges, where its count stops falling.
    target = max(target, 1.05 * predict(-1.0))
    low, high, angle = 0.0, math.pi, 0.0
    while high - low > MIN_ANGLE:
        count = predict(math.cos(angle))
        if abs(count - target) <= max(TOLERANCE * target / 10, 0.5):
            break
        low, high = (angle, high) if count > target else (low, angle)
        angle = (low + high) / 2
    return angle


@kernel(allocates=False)
def _apply_rule(
    indices: np.ndarray, distances: np.ndarray, order: np.ndarray, radius: float, state: np.ndarray
) -> None:
    """A pair may be in the list of either row, so each row looks back for a kept row, and if kept, looks ahead."""
    for row in order:
        close = 0
        while close < distances.shape[1] and distances[row, close] <= radius:
            if state[indices[row, close]] == KEPT:
                state[row] = DROPPED
            close += 1
        if state[row] == WAITING:
            state[row] = KEPT
            for other in indices[row, :close]:
                if state[other] == WAITING:
                    state[other] = DROPPED
