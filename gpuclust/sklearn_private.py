"""The private parts of scikit-learn that gpuclust uses. A release of it that moves them breaks this module alone."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, TypeVar

from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    RealNotInt,
    StrOptions,
    validate_parameter_constraints,
)
from sklearn.utils._param_validation import validate_params as _validate_params
from sklearn.utils.validation import _check_feature_names_in as check_feature_names_in

__all__ = [
    "NON_NEGATIVE",
    "OUTPUT_CONFIG",
    "POSITIVE",
    "POSITIVE_INTEGER",
    "HasMethods",
    "Interval",
    "RealNotInt",
    "StrOptions",
    "check_feature_names_in",
    "check_parameters",
    "validate_parameter_constraints",
    "validate_params",
]

# The usual entries of `_parameter_constraints`. None admits infinity.
POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")

# The attribute in which `set_output` keeps its choice.
OUTPUT_CONFIG = "_sklearn_output_config"

Function = TypeVar("Function", bound=Callable[..., Any])


def validate_params(constraints: dict[str, Any], **options: Any) -> Callable[[Function], Function]:
    """scikit-learn's decorator, typed so that editors still see the function's signature."""
    return _validate_params(constraints, **options)


def check_parameters(estimator: BaseEstimator) -> None:
    """Refuse any parameter that breaks the estimator's `_parameter_constraints`."""
    estimator._validate_params()
