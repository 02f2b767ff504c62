"""Reading tables whose columns mix numbers with unordered values, such as text."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from gpuclust.algorithms.base import Estimator
from gpuclust.backend.arrays import to_host
from gpuclust.data.inputs import as_dataset
from gpuclust.errors import RowError
from gpuclust.metrics.partition import rank_labels
from gpuclust.sklearn_private import StrOptions


class MixedTableEstimator(Estimator):
    """An estimator whose parameter `categorical` is "auto", "all", or column numbers, names or booleans."""

    categorical: Any
    _parameter_constraints = {
        **Estimator._parameter_constraints,
        "categorical": [StrOptions({"auto", "all"}), "array-like", None],
    }

    def _columns(self, X: Any, *, reset: bool) -> tuple[list[np.ndarray], list[bool]]:
        """The columns on the host, and (if `reset`) whether each holds text or has a categorical dtype."""
        if hasattr(X, "columns"):
            series = [X.iloc[:, i] for i in range(X.shape[1])] if hasattr(X, "iloc") else _named_series(X)
            columns, described = [np.asarray(one) for one in series], X
            kinds = [str(getattr(one, "dtype", None) or one.type).lower() for one in series]
            flagged = [kind.startswith(("categor", "dictionary", "enum")) for kind in kinds]
            if not X.shape[0] or not columns:
                raise ValueError(f"The input has no rows or no columns: its shape is {X.shape}.")
        else:
            described = _as_table(X)
            columns, flagged = list(described.T), [False] * described.shape[1]
        validate_data(self, described, reset=reset, skip_check_array=True)
        return columns, [reset and (flag or _holds_text(one)) for flag, one in zip(flagged, columns, strict=True)]

    def _unordered(self, looks_unordered: list[bool]) -> np.ndarray:
        n_features, given = len(looks_unordered), self.categorical
        if given is None or isinstance(given, str):
            return np.arange(n_features) if given == "all" else np.flatnonzero(looks_unordered)
        if len(given) and all(isinstance(item, bool | np.bool_) for item in given):
            if len(given) != n_features:
                raise ValueError(f"categorical is a mask of {len(given)} columns, but the input has {n_features}.")
            return np.flatnonzero(given)
        names, places = list(getattr(self, "feature_names_in_", [])), []
        for item in given:
            if isinstance(item, Integral) and -n_features <= int(item) < n_features:
                places.append(int(item) % n_features)
            elif item in names:
                places.append(names.index(item))
            else:
                raise ValueError(
                    f"categorical names the column {item!r}, but the input has {names or n_features} columns."
                )
        return np.unique(np.array(places, np.intp))

    def _numbers(self, columns: list[np.ndarray], place: int) -> np.ndarray:
        """An ordered column as finite numbers."""
        column, name = columns[place], self._name(place)
        if column.dtype.kind in "mMc":
            raise ValueError(f"Column {name} holds {column.dtype}; convert it to real numbers.")
        try:
            numbers = column.astype(np.float64)
        except (ValueError, TypeError):
            row, value = next((row, value) for row, value in enumerate(column.tolist()) if not _is_number(value))
            raise RowError(row, f"has {value!r} in column {name}, which `categorical` does not name") from None
        if len(bad := np.flatnonzero(~np.isfinite(numbers))):
            raise RowError(int(bad[0]), f"contains {'NaN' if np.isnan(numbers[bad[0]]) else 'inf'} in column {name}")
        return numbers

    def _name(self, place: int) -> str:
        return repr(self.feature_names_in_[place]) if hasattr(self, "feature_names_in_") else str(place)


def _named_series(table: Any) -> list[Any]:
    """The columns of an Arrow table or a Polars frame."""
    return [table[name] for name in getattr(table, "column_names", None) or table.columns]


def _as_table(X: Any) -> np.ndarray:
    """A host matrix, of numbers if X has nothing else. A list keeps its numbers and its text apart."""
    if isinstance(X, list | tuple | np.ndarray) and np.asarray(X).dtype.kind in "OUST":
        table = X if isinstance(X, np.ndarray) else np.array(X, object)
        if table.ndim != 2 or not table.size:
            raise ValueError(f"Expected a 2D table with rows and columns, got shape {table.shape}. Reshape your data.")
        return table
    return to_host(as_dataset(X).read())


def _holds_text(column: np.ndarray) -> bool:
    if column.dtype != object:
        return column.dtype.kind in "UST"
    return any(issubclass(kind, str | bytes) for kind in set(map(type, column)))


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (ValueError, TypeError):
        return False
    return True


def _plain(value: Any) -> Any:
    """A value as a model file can hold it, with None for every kind of missing value."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, str | int):
        return value
    # pandas' NA is neither equal nor unequal to itself.
    if value is None or (value == value) is not True:
        return None
    return value if isinstance(value, float) else str(value)


def distinct(column: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The distinct values of a column, and each row's place among them."""
    if column.dtype == object:
        seen: dict[Any, int] = {}
        codes = np.fromiter((seen.setdefault(value, len(seen)) for value in column), np.intp, len(column))
        found: Any = seen
    else:
        found, codes, _ = rank_labels(column)
    places: dict[Any, int] = {}
    merged = np.array([places.setdefault(_plain(value), len(places)) for value in found], np.intp)
    return list(places), merged[codes]
