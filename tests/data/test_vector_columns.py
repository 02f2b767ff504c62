import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gpuclust import KMeans
from gpuclust.data.inputs import as_dataset

X = np.random.default_rng(0).standard_normal((12, 5), np.float32)
METADATA = {"id": list(range(12)), "text": list("abcdefghijkl"), "tags": [["a", "b"]] * 12}


def lists(rows, kind=pa.list_):
    return pa.array(rows, kind(pa.float32()))


FORMS = {
    "pandas": lambda rows: pd.Series(rows, index=range(len(rows), 0, -1)),
    "pandas of lists": lambda rows: pd.Series([row if row is None else row.tolist() for row in rows]),
    "pandas' values": lambda rows: pd.Series(rows).to_numpy(),
    "pandas on Arrow": lambda rows: pd.Series(lists(rows), dtype=pd.ArrowDtype(pa.list_(pa.float32()))),
    "pandas frame": lambda rows: pd.DataFrame({**METADATA, "embedding": rows}),
    "polars": lambda rows: pl.Series(lists(rows)),
    "polars frame": lambda rows: pl.DataFrame({**METADATA, "embedding": pl.Series(lists(rows))}),
    "list": lists,
    "large list": lambda rows: lists(rows, pa.large_list),
    "slice": lambda rows: lists([X[0, :2], *rows])[1:],
    "chunks": lambda rows: pa.chunked_array([lists(rows[:4]), lists([]), lists(rows[4:])]),
    "table": lambda rows: pa.table({**METADATA, "embedding": lists(rows)}),
    "batch": lambda rows: pa.record_batch({"embedding": lists(rows), **METADATA}),
}
FIXED = {
    "fixed size": lambda: pa.FixedSizeListArray.from_arrays(np.vstack([X[:2], X]).ravel(), 5)[2:],
    "tensor": lambda: pa.table({"embedding": pa.FixedShapeTensorArray.from_numpy_ndarray(X)}),
    "polars array": lambda: pl.DataFrame({"embedding": X, **METADATA}),
    "batches of one": lambda: pd.Series(list(X[:, None])),
    "batches of one in Arrow": lambda: pa.array(X[:, None].tolist()),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", [*FORMS, *FIXED])
def test_every_form_gives_the_matrix(form):
    found = as_dataset(FORMS[form](list(X)) if form in FORMS else FIXED[form]()).read()
    np.testing.assert_array_equal(found, X)
    assert found.dtype == np.float32 or form in ("pandas of lists", "batches of one in Arrow")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("row", "cell", "cause"), [(0, None, "has no vector"), (7, None, "has no vector"), (0, X[0, :3], "has 3 values")]
)
def test_a_missing_or_short_vector_is_named(form, row, cell, cause):
    rows = list(X)
    rows[row] = cell
    with pytest.raises(ValueError, match=f"Row {row} of the input {cause}"):
        as_dataset(FORMS[form](rows))


@pytest.mark.parametrize("column", [pa.array, pd.Series])
def test_a_null_inside_a_vector_is_named(column):
    with pytest.raises(ValueError, match=r"Row 1 .* NaN"):
        KMeans(1, device="cpu").fit(column([[1.0, 2.0], [None, 3.0], [4.0, 5.0]]))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_other_columns_that_may_be_data_are_not_passed_over_in_silence(frame):
    with pytest.raises(ValueError, match=r"\['title', 'body'\] all hold vectors"):
        as_dataset(frame({"title": X.tolist(), "body": X.tolist()}))
    with pytest.warns(UserWarning, match=r"'body', without \['tokens', 'price'\]"):
        found = as_dataset(frame({"tokens": [[1] * (i + 1) for i in range(12)], "body": X.tolist(), "price": X[:, 0]}))
    np.testing.assert_array_equal(found.read(), X)
    np.testing.assert_array_equal(as_dataset(frame({"a": X[:, 0], "b": X[:, 1]})).read(), X[:, :2])


def test_one_arrow_chunk_is_not_copied():
    assert np.shares_memory(as_dataset(pa.FixedSizeListArray.from_arrays(X.ravel(), 5)).read(), X)
