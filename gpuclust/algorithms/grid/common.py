"""The parameters that the grid methods share."""

from gpuclust.algorithms.base import Estimator
from gpuclust.sklearn_private import POSITIVE_INTEGER, StrOptions

COUNT_OR_AUTO = [StrOptions({"auto"}), POSITIVE_INTEGER]
GRID_CONSTRAINTS = {
    **Estimator._parameter_constraints,
    "n_cells": [*COUNT_OR_AUTO, "array-like"],
    "min_cluster_size": COUNT_OR_AUTO,
    "borders": ["boolean"],
    "bounds": ["array-like", None],
}
FEWER_COLUMNS = "use fewer cells or fewer columns (PCA), or CLIQUE or HDBSCAN, which need no full grid"


def min_cluster_rows(min_cluster_size: int | str, n: int, typical_count: float) -> float:
    """Under "auto", a cluster must be larger than chance makes one, or hold a large fraction of the rows."""
    return min(2 * typical_count, n / 20) if isinstance(min_cluster_size, str) else min_cluster_size
