"""A pandas, polars or Arrow column that holds a vector in each cell, as a matrix."""

import sys
import warnings
from typing import Any

import numpy as np

from gpuclust.errors import RowError


def is_instance(value: object, module: str, *names: str) -> bool:
    """isinstance for a package that we do not import: if the caller has not either, the value is not of it."""
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for name in names)


def unpack_vectors(X: Any) -> Any:
    """The matrix of X's vectors, if X is a column of them or a frame that has one. Anything else is returned as is."""
    columns = _columns(X)
    kinds = [_vector_kind(column) for _, column in columns]
    # Beside vectors of floats, lists of integers are token ids.
    found = [i for i, kind in enumerate(kinds) if kind == "f"] or [i for i, kind in enumerate(kinds) if kind]
    if not found:
        return X
    if len(found) > 1:
        names = [columns[i][0] for i in found]
        raise ValueError(f"The columns {names} all hold vectors; pass the one that you mean, such as X[{names[0]!r}].")
    name, vectors = columns.pop(found[0])
    if left_out := [other for other, column in columns if _vector_kind(column) or _holds_floats(column)]:
        warnings.warn(f"Using the vectors in {name!r}, without {left_out}. Pass X[{name!r}] to say so.", stacklevel=2)
    return _from_objects(vectors) if isinstance(vectors, np.ndarray) else _from_arrow(vectors)


def _columns(X: Any) -> list[tuple[Any, Any]]:
    """X's named columns, as NumPy or Arrow arrays. There are none if X is no frame or column, or is all numbers."""
    if is_instance(X, "pandas", "DataFrame"):
        has_objects = any(dtype.kind == "O" for dtype in X.dtypes)
        return [(name, _from_pandas(column)) for name, column in X.items()] if has_objects else []
    if is_instance(X, "pandas", "Series") or is_instance(X, "pandas.api.extensions", "ExtensionArray"):
        return [(None, _from_pandas(X))]
    if is_instance(X, "polars", "DataFrame", "Series"):
        X = X.to_arrow()
    if is_instance(X, "pyarrow", "Table", "RecordBatch"):
        return list(zip(X.column_names, X.columns, strict=True))
    if is_instance(X, "pyarrow", "Array", "ChunkedArray") or (isinstance(X, np.ndarray) and X.ndim == 1):
        return [(None, X)]
    return []


def _from_pandas(column: Any) -> Any:
    is_arrow = hasattr(column.dtype, "pyarrow_dtype") or getattr(column.dtype, "storage", "") == "pyarrow"
    return sys.modules["pyarrow"].array(column) if is_arrow else np.asarray(column)


def _holds_floats(column: Any) -> bool:
    if isinstance(column, np.ndarray):
        return column.dtype.kind == "f"
    return bool(sys.modules["pyarrow"].types.is_floating(column.type))


def _vector_kind(column: Any) -> str | None:
    """For a column of vectors, "f" if they are of floats and "i" if of integers or booleans."""
    if isinstance(column, np.ndarray):
        first = next(filter(_length, column), None) if column.dtype == object else None
        if first is None:
            return None
        dtype = np.asarray([value for value in first if value is not None][:1]).dtype
        return "f" if "float" in dtype.name else "i" if dtype.kind in "iub" else None
    types = sys.modules["pyarrow"].types
    kind = getattr(column.type, "storage_type", column.type)
    if not hasattr(kind, "value_field"):
        return None
    while hasattr(kind, "value_field"):
        kind = kind.value_type
    return "f" if types.is_floating(kind) else "i" if types.is_integer(kind) or types.is_boolean(kind) else None


def _length(cell: Any) -> int:
    return len(cell) if isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) > 0 else 0


def _from_objects(cells: np.ndarray) -> np.ndarray:
    _common_length(np.fromiter(map(_length, cells), np.int64, len(cells)))
    return _as_rows(np.array(cells.tolist()))


def _from_arrow(column: Any) -> np.ndarray:
    """Without a copy, if the column is one chunk. A null inside a vector becomes NaN."""
    import pyarrow.compute as pc

    shape = [len(column)]
    column = column.cast(getattr(column.type, "storage_type", column.type))
    while hasattr(column.type, "value_field"):
        shape.append(_common_length(np.asarray(pc.list_value_length(column).fill_null(0))))
        column = pc.list_flatten(column)
    return _as_rows(np.asarray(column).reshape(shape))


def _common_length(lengths: np.ndarray) -> int:
    """The length of all the vectors. If they differ, the first that is not of the commonest length is blamed."""
    common = int(np.bincount(lengths, lengths > 0, minlength=1).argmax())
    if len(odd := np.flatnonzero((lengths != common) | (lengths == 0))):
        row = int(odd[0])
        raise RowError(row, f"has {lengths[row]} values, where most have {common}" if lengths[row] else "has no vector")
    return common


def _as_rows(values: np.ndarray) -> np.ndarray:
    """A model that embeds one text at a time often returns each vector as a batch of one, [[...]]."""
    return values[:, 0] if values.ndim == 3 and values.shape[1] == 1 else values
