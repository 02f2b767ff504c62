"""The metrics: their names, and the reduced distances by which searches compare pairs.

A reduced distance rises with the distance and is cheaper to compute. Searches compare them, and `Metric.distance`
turns those that are kept into distances.

    metric                  reduced distance m                              distance
    euclidean               sum (a - b)^2                                   sqrt(m)
    sqeuclidean             sum (a - b)^2                                   m
    cosine                  sum (a - b)^2, of unit rows                     m / 2
    correlation             sum (a - b)^2, of centred unit rows             m / 2
    manhattan               sum |a - b|                                     m
    chebyshev               max |a - b|                                     m
    minkowski               sum |a - b|^p                                   m^(1/p)
    haversine               4 (sin^2(dlat/2) + cos cos' sin^2(dlon/2))      2 asin(sqrt(m) / 2)
    hamming                 the fraction of columns that differ             m
    jaccard                 1 - |both| / |either|, of nonzero columns       m
    bit_hamming             the number of bits that differ                  m
    bit_jaccard             1 - |both| / |either|, of set bits              m
    precomputed, callable   the given value                                 m

The reduced haversine distance is the squared chord between the two places on the unit sphere. The last two
built-in metrics take bytes of eight bits each, and are named and defined as in PyNNDescent.
"""

import math
import warnings
from collections.abc import Callable, Collection
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.points_protocol import Array
from gpuclust.backend.scipy_metrics import SCIPY_NAMES, ScipyMetric
from gpuclust.sklearn_private import StrOptions

ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "infinity": "chebyshev", "p": "minkowski"}
MINKOWSKI_FAMILY = ("euclidean", "sqeuclidean", "cosine", "manhattan", "chebyshev", "minkowski")
COUNTING = ("hamming", "jaccard", "bit_hamming", "bit_jaccard")
NAMES = (*MINKOWSKI_FAMILY, "correlation", *COUNTING, "haversine", "precomputed")
# For an estimator's `_parameter_constraints["metric"]`.
METRIC_CONSTRAINT = [StrOptions({*NAMES, *ALIASES, *SCIPY_NAMES}), callable]

_POWERS = {"manhattan": 1.0, "euclidean": 2.0, "chebyshev": math.inf, **dict.fromkeys(COUNTING, 0.0)}


class Metric(NamedTuple):
    """What `parse_metric` returns."""

    name: str = "euclidean"  # one of NAMES, or "callable"
    p: float = 2.0  # the power of the differences in the reduced distance; infinite for their maximum, 0 to count
    function: Callable[..., float] | None = None

    @property
    def unit_rows(self) -> bool:
        """What to pass as `unit_rows` when making Points, of the indexed rows and of queries alike."""
        return self.name == "cosine"

    @property
    def squares(self) -> bool:
        """Whether the reduced distance is the squared Euclidean one between the Points, which filters can bound."""
        return self.name in ("euclidean", "sqeuclidean", "cosine")

    @property
    def counts(self) -> bool:
        """Whether the distance comes from a count of the columns or bits that differ."""
        return self.name in COUNTING

    @property
    def packed(self) -> bool:
        """Whether each value is a byte of eight bits."""
        return self.name.startswith("bit_")

    @property
    def takes_sparse(self) -> bool:
        """Whether sparse rows can be compared without densifying them."""
        return self.name in (*MINKOWSKI_FAMILY, "hamming", "jaccard")

    def distance(self, reduced: Array) -> Array:
        """The distances with these reduced distances, for NumPy or CuPy arrays. It may return its argument."""
        if self.name == "euclidean":
            return np.sqrt(reduced)
        if self.name in ("cosine", "correlation"):
            return np.minimum(reduced / 2, 2)
        if self.name == "haversine":
            return np.maximum(2 * np.arcsin(np.minimum(np.sqrt(reduced) / 2, 1)), reduced - 4)
        return reduced ** (1 / self.p) if self.name == "minkowski" else reduced

    def limit(self, radius: float) -> float:
        """The greatest finite reduced distance whose rounded distance is at most `radius`, which is not negative."""
        # Floats that are not negative sort as their bits do, so this is a search among integers, 64 at a step.
        low, high = 0, int(np.float64(np.inf).view(np.int64))
        with np.errstate(over="ignore"):
            while high - low > 1:
                step = -(-(high - low) // 64)
                trials = low + step * np.arange(-(-(high - low) // step))
                low = int(trials[np.count_nonzero(self.distance(trials.view(np.float64)) <= radius) - 1])
                high = min(low + step, high)
        return float(np.int64(low).view(np.float64))


SQUARED = Metric("sqeuclidean")


def parse_metric(
    metric: Any, p: float | None = None, metric_params: dict[str, Any] | None = None, allowed: Collection[str] = ()
) -> Metric:
    """Read scikit-learn's `metric`, `p` and `metric_params`. As there, `p` counts for "minkowski" alone.

    Minkowski with a p of 1, 2 or infinity comes back under its own name. If `allowed` lists names (among them
    "callable"), any other is refused.
    """
    options = dict(metric_params or {})
    if isinstance(metric, Metric):
        parsed = metric
    elif callable(metric):
        parsed = Metric("callable", function=partial(metric, **options))
    elif isinstance(metric, str) and metric in SCIPY_NAMES:
        parsed = Metric("callable", function=ScipyMetric.of(metric, options))
    else:
        name = ALIASES.get(metric, metric) if isinstance(metric, str) else None
        if name not in NAMES:
            raise ValueError(f"metric must be one of {', '.join(NAMES + SCIPY_NAMES)} or a callable, not {metric!r}.")
        power = _POWERS.get(name, 2.0)
        if name == "minkowski":
            if p not in (None, options.get("p", p)):
                warnings.warn(f"p={p} is ignored, as metric_params gives p too.", SyntaxWarning, stacklevel=2)
            power = options.pop("p", 2.0 if p is None else p)
            if not isinstance(power, Real) or not float(power) > 0:
                raise ValueError(f"p must be a positive number for the minkowski metric, not {power!r}.")
            name = next((other for other, known in _POWERS.items() if known == power), name)
        if options:
            raise ValueError(f"The {metric} metric does not support the parameter {next(iter(options))!r}.")
        parsed = Metric(name, float(power))
    if allowed and parsed.name not in allowed:
        raise ValueError(f"metric={metric!r} is not supported here; use one of {', '.join(allowed)}.")
    return parsed
