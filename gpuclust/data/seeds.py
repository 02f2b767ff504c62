"""Random generators from scikit-learn's `random_state`."""

from typing import Any

import numpy as np

from gpuclust.data.checkpoint import remembered


def generator(random_state: Any) -> np.random.Generator:
    """A NumPy Generator from scikit-learn's `random_state`: None, a seed or a RandomState."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        random_state = remembered("seed", (random_state or np.random).randint(2**31, size=4).tolist())
    return np.random.default_rng(random_state)
