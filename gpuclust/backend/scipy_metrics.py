"""The metrics that SciPy computes for us. They run as callables do, but a block at a time."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

# These take any value other than zero as true.
BOOLEAN = ("dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
SCIPY_NAMES = ("braycurtis", "canberra", "mahalanobis", "seuclidean", *BOOLEAN)
# SciPy would estimate these from each block of rows anew, so they must be given.
REQUIRED = {"mahalanobis": "VI", "seuclidean": "V"}


@dataclass(frozen=True, eq=False)
class ScipyMetric:
    name: str
    options: dict[str, Any]

    @classmethod
    def of(cls, name: str, options: dict[str, Any]) -> "ScipyMetric":
        if name == "mahalanobis" and options.keys() == {"V"}:
            options = {"VI": np.linalg.inv(options["V"])}
        needed = REQUIRED.get(name)
        if unknown := [option for option in options if option != needed]:
            raise ValueError(f"The {name} metric does not support the parameter {unknown[0]!r}.")
        if needed and not options:
            meaning = "the variances of the columns" if needed == "V" else "the inverse of the covariance matrix"
            raise ValueError(f"The {name} metric needs the parameter {needed}, {meaning}.")
        return cls(name, options)

    def warn_of_conversion(self, dtype: np.dtype[Any]) -> None:
        if self.name in BOOLEAN and dtype != np.uint8:  # Boolean input is read as uint8.
            message = f"Data will be converted to boolean for metric {self.name}: any value but 0 is true."
            warnings.warn(message, DataConversionWarning, stacklevel=2)

    def between(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The float64 distances from each row of `left` to each of `right`. Two rows of zeros are at 0."""
        from scipy.spatial.distance import cdist

        if self.name in BOOLEAN:
            left, right = left != 0, right != 0
        distances = cdist(left, right, self.name, **self.options)
        if self.name in ("braycurtis", "dice", "sokalsneath"):  # Their formulas give 0 / 0 there.
            distances[np.ix_(~left.any(axis=1), ~right.any(axis=1))] = 0
        return distances

    def __call__(self, a: np.ndarray, b: np.ndarray) -> float:
        return float(self.between(a[None], b[None])[0, 0])
