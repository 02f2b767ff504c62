"""UMAP's similarity on the map, 1 / (1 + a d^2b)."""

from functools import cache

import numpy as np
from scipy.optimize import curve_fit


def curve_parameters(min_dist: float, spread: float, a: float | None, b: float | None) -> tuple[float, float]:
    """a and b: those given, or else those that follow from `min_dist` and `spread`."""
    if a is not None and b is not None:
        return float(a), float(b)
    if a is not None or b is not None:
        raise ValueError("Give both a and b, or neither.")
    if min_dist > spread:
        raise ValueError(f"min_dist={min_dist} must be at most spread={spread}.")
    a, b = _fit_curve(min_dist / spread)
    return a / spread ** (2 * b), b


@cache
def _fit_curve(min_dist: float) -> tuple[float, float]:
    """The a and b of the curve that is nearest to 1 up to `min_dist`, and to exp(min_dist - d) beyond."""
    distances = np.linspace(0, 3, 300)
    wanted = np.exp(np.minimum(min_dist - distances, 0))
    a, b = curve_fit(lambda d, a, b: 1 / (1 + a * d ** (2 * b)), distances, wanted)[0]
    return float(a), float(b)
