"""What `backend.ward` offers: each cluster's cheapest merge under Ward's criterion.

Merging clusters i and j costs |c_i - c_j|^2 / (1 / n_i + 1 / n_j), the rise in their sum of squares. Ties go to
the least i XOR j. That rule is symmetric, so clusters that are all equally far apart pair off in one round, where
"the lower index" would point them all at the first.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np


class MergeSearch(NamedTuple):
    """Clusters on the host, and the cheapest merge found for each."""

    centres: np.ndarray  # (m, d) float64
    sizes: np.ndarray  # (m,) int64
    partners: np.ndarray  # (m,) int64, or -1
    costs: np.ndarray  # (m,) float64


class WardPrimitives(Protocol):
    def cheapest_merges(self, backend: Any, search: MergeSearch, rows: np.ndarray) -> None:
        """Fill in the partners and costs of the clusters numbered `rows`, which come as -1 and infinity.

        `backend` is the one that this family belongs to.
        """
