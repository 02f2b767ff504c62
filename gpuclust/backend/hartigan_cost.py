"""What it costs to move a row between clusters (Hartigan, 1975). Both functions take arrays or, compiled, numbers."""

from typing import Any

import numpy as np

from gpuclust.backend.subcluster_protocol import TINY


def growth(mass: Any, added: Any, squared: Any) -> Any:
    """By how much a cluster's loss grows when a row joins it with the weight `added`, which may be negative."""
    return added * (mass / np.maximum(mass + added, 1e-3 * mass + TINY)) * squared


def spherical_growth(mass: Any, added: Any, squared: Any, mean_square: Any) -> Any:
    """The same for unit rows, from the squared distance to the cluster's mean, and that mean's squared length."""
    # On the sphere the loss is mass - |sum|, and a unit row's product with the mean is (1 + |mean|^2 - squared) / 2.
    after = mass * mass * mean_square + added * mass * (1 + mean_square - squared) + added * added
    return added - np.sqrt(np.maximum(after, 0.0)) + mass * np.sqrt(mean_square)
