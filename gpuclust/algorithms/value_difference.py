"""The value difference metric (Stanfill and Waltz, 1986) as an encoding of unordered attributes."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from gpuclust.algorithms.base import like_input
from gpuclust.algorithms.mixed_table import MixedTableEstimator, distinct
from gpuclust.backend.arrays import result_dtype, to_host
from gpuclust.backend.protocol import Array
from gpuclust.config import require_memory
from gpuclust.errors import RowError
from gpuclust.host.jit import kernel
from gpuclust.host.threads import map_rows
from gpuclust.persistence.state import saved
from gpuclust.sklearn_private import check_feature_names_in


class ValueDifferenceEncoder(TransformerMixin, MixedTableEstimator):
    """Replace each unordered value by the shares of the classes among the rows that have it.

    VDM_p(a, b) is the sum over classes i of |P(i|a) - P(i|b)|^p. Ordered columns pass through, so the Minkowski
    distance of order p between two rows of the output is the mixed Minkowski and VDM distance, for every p.

    Parameters
    ----------
    categorical : "auto", "all", or a list of column numbers, column names or booleans, default="auto"
        The unordered columns. "auto" means those that hold text or have a data frame's categorical dtype.
        In these columns a missing value is a value of its own.
    device : str, default="auto"
        "auto", "cpu", "cuda" or "cuda:N". Values are looked up on the host, and counted on the device.
    verbose : bool or int, default=0
        Accepted as by every estimator; one short pass needs no progress bar.

    Attributes
    ----------
    categorical_ : array
        The numbers of the unordered columns, ascending.
    categories_ : list of arrays
        The values of each unordered column.
    shares_ : list of arrays of shape (values, classes)
        P(class | value) for each unordered column.
    classes_ : array of shape (classes,)
    class_shares_ : array of shape (classes,)
        The shares over all rows, which stand for any value that the fit did not see.

    Examples
    --------
    >>> from gpuclust import ValueDifferenceEncoder
    >>> encoder = ValueDifferenceEncoder().fit([["red", 1.0], ["red", 2.0], ["blue", 3.0]], [0, 1, 1])
    >>> encoder.transform([["red", 7.0], ["blue", 8.0]]).tolist()
    [[0.5, 0.5, 7.0], [0.0, 1.0, 8.0]]
    """

    _saved = saved("categorical_", "categories_", "classes_", "shares_", "class_shares_")

    def __init__(self, categorical: Any = "auto", *, device: str = "auto", verbose: bool | int = 0) -> None:
        self.categorical = categorical
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Count the classes or cluster labels y, of shape (n,), under each unordered value of X."""
        with self._fitting() as backend:
            columns, looks_unordered = self._columns(X, reset=True)
            self.categorical_ = self._unordered(looks_unordered)
            for place in np.setdiff1d(np.arange(len(columns)), self.categorical_):
                self._numbers(columns, place)
            self.classes_, classes = _checked_classes(y, len(columns[0]))
            count = len(self.classes_)
            self.class_shares_ = np.bincount(classes) / len(classes)
            self.categories_, self.shares_ = [], []
            for place in self.categorical_:
                values, codes = distinct(columns[place])
                job = f"Counting {count:,} classes under the {len(values):,} values of column {self._name(place)}"
                require_memory(16 * count * len(values), job, "leave out columns of ids, or use fewer classes")
                cells = backend.xp.bincount(backend.asarray(codes * count + classes), minlength=len(values) * count)
                counts = to_host(cells).reshape(-1, count)
                self.categories_.append(np.fromiter(values, object, len(values)))
                self.shares_.append(counts / counts.sum(axis=1, keepdims=True))
        return self

    def transform(self, X: Any) -> Array:
        """X with each unordered column replaced, in its place, by one column for each class."""
        check_is_fitted(self)
        columns, _ = self._columns(X, reset=False)
        dtype = np.result_type(*(result_dtype(column.dtype) for column in columns))
        widths = np.ones(len(columns), np.intp)
        widths[self.categorical_] = len(self.classes_)
        n, firsts = len(columns[0]), np.cumsum(widths) - widths
        require_memory(n * int(widths.sum()) * dtype.itemsize, "The encoded table", "transform it in parts")
        out = np.empty((n, widths.sum()), dtype)
        for place in np.setdiff1d(np.arange(len(columns)), self.categorical_):
            out[:, firsts[place]] = self._numbers(columns, place)
        for place, known, shares in zip(self.categorical_, self.categories_, self.shares_, strict=True):
            values, codes = distinct(columns[place])
            row_of = {value: row for row, value in enumerate(known)}
            table = np.vstack([shares, self.class_shares_])[[row_of.get(value, -1) for value in values]].astype(dtype)
            map_rows(partial(_look_up, table, codes, out, int(firsts[place])), n, 4 * table.shape[1] + 30)
        return like_input(out, X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the output's columns: `column_class` for the shares."""
        check_is_fitted(self)
        names: list[str] = []
        for place, name in enumerate(check_feature_names_in(self, input_features)):
            names += [f"{name}_{label}" for label in self.classes_] if place in self.categorical_ else [name]
        return np.array(names, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@kernel(allocates=False)
def _look_up(table: np.ndarray, codes: np.ndarray, out: np.ndarray, first: int, start: int, stop: int) -> None:
    for row in range(start, stop):
        shares, target = table[codes[row]], out[row, first:]
        for u in range(len(shares)):
            target[u] = shares[u]


def _checked_classes(y: Any, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's place among them."""
    if y is None:
        raise ValueError("ValueDifferenceEncoder requires y to be passed, but the target y is None.")
    y = column_or_1d(to_host(y), warn=True)
    if len(y) != n:
        raise ValueError(f"y has {len(y)} labels, but X has {n} rows.")
    values, codes = distinct(y)
    if None in values:
        raise RowError(int(np.argmax(codes == values.index(None))), "has no class", "y")
    if any(isinstance(value, float) and not value.is_integer() for value in values):
        raise ValueError("Unknown label type: y is continuous, but it must hold classes or cluster labels.")
    classes, places = np.unique(np.array(values), return_inverse=True)
    return classes, places[codes]
