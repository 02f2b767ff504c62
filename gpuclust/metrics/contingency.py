"""The table of two labellings, and the counts and information that agreement indices take from it."""

import math
from typing import Any

import numpy as np

from gpuclust.host.jit import kernel
from gpuclust.metrics.partition import NOISE, as_labels, check_noise_rule, rank_labels

# A hypergeometric distribution is followed outward from its mode until it has fallen by this factor.
NEGLIGIBLE = 1e-20


class Contingency:
    """The sizes of the `true` and the `pred` clusters, and of the `cells` that are not empty."""

    def __init__(self, labels_true: Any, labels_pred: Any, noise: str) -> None:
        (_, first, self.true), (_, second, self.pred) = map(rank_labels, _checked(labels_true, labels_pred, noise))
        self.n, keys = len(first), first * np.int64(len(self.pred))
        keys += second
        if len(self.true) * len(self.pred) <= 2 * self.n:
            counts = np.bincount(keys)
            self.keys, self.cells = np.flatnonzero(counts), counts[counts > 0]
        else:
            self.keys, self.cells = np.unique(keys, return_counts=True)

    def pairs(self) -> tuple[int, int, int, int]:
        """The pairs of rows that are together in both labellings, in the true one, in the other, and in all."""
        both, true, pred = (int((sizes * (sizes - 1) // 2).sum()) for sizes in (self.cells, self.true, self.pred))
        return both, true, pred, self.n * (self.n - 1) // 2

    def entropies(self) -> list[float]:
        return [float((sizes / self.n * np.log(self.n / sizes)).sum()) for sizes in (self.true, self.pred)]

    def mutual_information(self) -> float:
        rows, columns = np.divmod(self.keys, len(self.pred))
        return mutual_information(self.cells, self.true[rows], self.pred[columns])

    def expected_information(self) -> float:
        """The mean mutual information over all labellings with these sizes (Vinh, Epps and Bailey, 2010)."""
        sides = (np.unique(sizes, return_counts=True) for sizes in (self.true, self.pred))
        return float(_expected_information(self.n, *(part for side in sides for part in side)))


def mutual_information(cells: np.ndarray, true: np.ndarray, pred: np.ndarray) -> float:
    """In nats, from the size of each cell that is not empty, and the sizes of its two clusters."""
    n = cells.sum()
    return max(float((cells * np.log((cells * n) / (true * pred))).sum() / n), 0.0) if n else 0.0


@kernel(allocates=False)
def _expected_information(
    n: int, true: np.ndarray, true_counts: np.ndarray, pred: np.ndarray, pred_counts: np.ndarray
) -> float:
    """A cell's size is hypergeometric, and depends on its two clusters' sizes alone, of which few are distinct."""
    total = 0.0
    for i in range(len(true)):
        for j in range(len(pred)):
            a, b = float(true[i]), float(pred[j])
            mode, mass, information = math.floor((a + 1) * (b + 1) / (n + 2)), 0.0, 0.0
            for step in (1, -1):
                cell, odds = float(mode), 1.0
                while odds > NEGLIGIBLE:
                    if step > 0 or cell != mode:
                        mass += odds
                        information += odds * cell * math.log(max(cell, 1) * n / (a * b))
                    if step > 0:
                        odds *= (a - cell) * (b - cell) / ((cell + 1) * (n - a - b + cell + 1))
                    else:
                        odds *= cell * (n - a - b + cell) / ((a - cell + 1) * (b - cell + 1))
                    cell += step
            total += true_counts[i] * pred_counts[j] * information / mass
    return total / n


def _checked(labels_true: Any, labels_pred: Any, noise: str) -> list[np.ndarray]:
    check_noise_rule(noise, "cluster", "exclude", "singletons")
    both = [as_labels(labels_true, "labels_true"), as_labels(labels_pred, "labels_pred")]
    if len(both[0]) != len(both[1]):
        raise ValueError(f"labels_true has {len(both[0]):,} labels, but labels_pred has {len(both[1]):,}.")
    if noise == "exclude":
        kept = (both[0] != NOISE) & (both[1] != NOISE)
        if not kept.any():
            raise ValueError("There are no labels to compare but noise.")
        both = [labels[kept] for labels in both]
    if noise == "singletons":
        alone = -1 - np.arange(len(both[0]))
        both = [np.where(labels == NOISE, alone, rank_labels(labels)[1]) for labels in both]
    return both
