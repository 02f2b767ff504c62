"""A subcommand's input: the rows to cluster, their ids, and any other column."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpuclust.backend.metric import COUNTING
from gpuclust.cli.degrees import RadiansDataset, latitude_and_longitude
from gpuclust.cli.ids import Ids, default_id, take_values
from gpuclust.cli.invalid import Skipped, ValidRows, invalid_rows, with_gaps
from gpuclust.cli.scaling import Scaling, StandardizedDataset
from gpuclust.cli.texts import Texts
from gpuclust.config import require_memory
from gpuclust.data.dataset import Dataset
from gpuclust.errors import RowError
from gpuclust.io.arrow_values import to_matrix
from gpuclust.io.features import ID_NAME, choose_columns
from gpuclust.io.file_dataset import FileDataset
from gpuclust.io.locations import natural_key
from gpuclust.io.options import ReadOptions
from gpuclust.io.scales import require_comparable_columns
from gpuclust.io.shard import Kind
from gpuclust.io.shards import Shards
from gpuclust.io.write_tables import as_table

OBJECT_BYTES = 64  # a pointer and a small Python object


class Input:
    """INPUT with its options. `rows()` is what estimators take; the rest reads other columns.

    Call `rows` or `mixed_rows` first: they choose the columns and, under --skip-invalid, find the invalid rows.
    From then on, lengths, row numbers and columns speak of the valid rows alone.
    """

    def __init__(
        self,
        locations: Sequence[str],
        columns: Sequence[str] | None = None,
        id_column: str | None = None,
        *,
        find_id: bool = True,
        reading: ReadOptions | None = None,
        skip_invalid: bool = False,
        standardize: bool = False,
    ) -> None:
        # A shell expands part_* with 10 before 2. Names that differ in more than their numbers keep the given order.
        numbered = len({re.sub(r"\d+", "0", location) for location in locations}) == 1
        ordered = sorted(locations, key=natural_key) if numbered else locations
        self.shards = Shards(ordered, options=reading or ReadOptions())
        self.columns = self.names(columns)
        if self.columns:
            self.shards.focus(self.columns)
        self.find_id = find_id and id_column is None
        self.all_ids = Ids(self.shards, default_id(self.shards) if self.find_id else id_column)
        self.skip_invalid, self.standardize = skip_invalid, standardize
        self.set_aside: list[str] = []  # columns with another use, which are no features unless --column names them
        self.check_scales = True  # whether to refuse columns of our own choice if one may not belong with the others
        self.is_in_fitted_order = False  # whether `columns` come from a fit, which has put latitude first

        self.features: list[str] = []  # the columns that are clustered
        self.left_out: dict[str, str] = {}  # why the others are not
        self.categorical: list[str] = []
        self.encoder: Any = None
        self.scaling: Scaling | None = None
        self.texts: Texts | None = None
        self.skipped: Skipped | None = None

    def __len__(self) -> int:
        return self.shards.rows - len(self.skipped or ())

    @property
    def id_column(self) -> str | None:
        return self.all_ids.name

    def use_texts(self, column: str | None, file: str | None) -> None:
        """Take the rows' texts from a column, from the lines of a file, or from a column of another table."""
        if column is None and file is None:
            return
        if column is not None and file is None:
            if column in (self.columns or ()) and not self.is_in_fitted_order:
                raise ValueError(f"Column {column!r} cannot be both the text and a column to cluster.")
            self.set_aside.append(column)
        self.texts = Texts(self.shards, column, file)
        self.texts.require_aligned(self.all_ids)

    def names(self, given: Sequence[str] | None) -> list[str] | None:
        """Column names from the values of an option, each a name or several with commas between them."""
        known = self.shards.columns
        split = [[text] if text in known else [name.strip() for name in text.split(",")] for text in given or ()]
        return [name for names in split for name in names] or None

    def rows(self, metric: Any = None) -> Dataset:
        """The matrix to cluster. Under the haversine `metric`, degrees in the files become radians."""
        if self.standardize and metric in ("haversine", "precomputed", *COUNTING):
            raise ValueError(f"--standardize has no meaning with the {metric} metric.")
        if self.skip_invalid and metric == "precomputed":
            raise ValueError("--skip-invalid cannot be used with a precomputed matrix, whose columns are its rows.")
        if metric == "haversine":
            return self._map_points()
        self.features = self._choose(self.columns, self.set_aside, check_scales=metric != "precomputed")
        return self._matrix(self.features, need_direction=metric == "cosine")

    def mixed_rows(self, categorical: Sequence[str]) -> tuple[np.ndarray, list[int]]:
        """An object array with the `categorical` columns as strings and the rest as floats; and the former's places."""
        for name in categorical:
            self.shards.require_scalar(name)
        named = None if self.columns is None else [name for name in self.columns if name not in categorical]
        numeric = [] if named == [] else self._choose(named, [*self.set_aside, *categorical], optional=True)
        order = dict.fromkeys([*(self.columns or self.shards.columns), *categorical])
        chosen = {*numeric, *categorical}
        self.features = [name for name in order if name in chosen]
        self.categorical = list(categorical)
        numeric = [name for name in self.features if name not in categorical]
        numbers = self._matrix(numeric) if numeric else None
        is_category = self.is_category()
        needed = len(self) * len(is_category) * OBJECT_BYTES
        require_memory(needed, "A table with categorical columns", "raise the budget")
        table = np.empty((len(self), len(is_category)), object)
        places = np.flatnonzero(is_category).tolist()
        if numbers is not None:
            table[:, ~is_category] = numbers.read()
        for place, name in zip(places, (name for name in self.features if name in categorical), strict=True):
            table[:, place] = _trimmed(self.column(name).cast(pa.large_string()).fill_null(""))
        return table, places

    def is_category(self) -> np.ndarray:
        """A mask over the columns of the matrix, to which a column of vectors gives several."""
        counts = [1 if name in self.categorical else self.shards.column(name).width for name in self.features]
        return np.repeat([name in self.categorical for name in self.features], counts)

    def text_columns(self) -> list[str]:
        """The columns of text or truth values that have no other use and, unless --column names them, are no ids."""
        taken = (self.id_column, *self.set_aside)
        names = self.columns or [name for name in self.shards.columns if not ID_NAME.fullmatch(name)]
        columns = {name: self.shards.column(name) for name in names if name not in taken}
        return [name for name, column in columns.items() if column.kind is Kind.OTHER or column.is_boolean]

    def values(self, name: str) -> Iterator[pa.Array]:
        """One column exactly as it is stored, in pieces. Text tables give text."""
        blocks = self.shards.values(name)
        return self.skipped.left_out_of(blocks) if self.skipped else blocks

    def column(self, name: str) -> pa.ChunkedArray:
        return pa.chunked_array(list(self.values(name)), self.shards.value_type(name))

    def numbers(self, name: str) -> np.ndarray:
        """A numeric column as float64."""
        self.shards.require_scalar(name)
        column = FileDataset(self.shards, [name], lenient=bool(self.skipped))
        return np.asarray(self._valid(column).read()[:, 0], np.float64)

    def classes(self, name: str) -> np.ndarray:
        """A column of class labels, none missing: integers if it holds them, else as stored."""
        self.shards.require_scalar(name)
        values = self.column(name)
        if values.null_count:
            raise self.locate(RowError(values.is_null().index(True).as_py(), f"has no value in column {name!r}"))
        if not pa.types.is_large_string(values.type):
            return values.to_numpy()
        if self.shards.column(name).kind is Kind.NUMBER and not self.shards.column(name).is_boolean:
            numbers = to_matrix(values.combine_chunks(), name, 1)[:, 0]
            if (numbers % 1 == 0).all() and np.abs(numbers).max() < 2**53:
                return numbers.astype(np.int64)
        return _trimmed(values).astype(str)

    def take(self, name: str, rows: np.ndarray) -> pa.Array:
        """One column's values in these rows, in the order given. It reads the column without holding it."""
        return take_values(self.shards.values(name), self.shards.value_type(name), self.among_all(rows))

    def text_blocks(self) -> Iterator[pa.Array]:
        assert self.texts is not None
        return self.skipped.left_out_of(self.texts.blocks()) if self.skipped else self.texts.blocks()

    def take_texts(self, rows: np.ndarray) -> list[str]:
        """The texts of these rows, in the order given, with "" for a missing one."""
        return list(take_values(self.text_blocks(), pa.large_string(), rows).fill_null("").to_pylist())

    def ids(self, rows: np.ndarray) -> pa.Array:
        """The ids of these rows, in the order given: from the id column, else their numbers among all rows."""
        return self.all_ids.take(self.among_all(rows))

    def id_columns(self, rows: np.ndarray) -> dict[str, Any]:
        """The columns that name these rows in a table of results."""
        return {"id": self.ids(rows), **({"row": self.among_all(rows)} if self.all_ids.repeat else {})}

    def invalid_columns(self) -> dict[str, Any]:
        """`id_columns` of the rows that are left out."""
        rows = self.skipped.rows if self.skipped else np.empty(0, np.int64)
        return {"id": self.all_ids.take(rows), **({"row": rows} if self.all_ids.repeat else {})}

    def among_all(self, rows: np.ndarray) -> np.ndarray:
        """The numbers of valid rows, counted among all rows."""
        rows = np.asarray(rows, np.int64)
        return self.skipped.among_all(rows) if self.skipped else rows

    def spread(self, values: Any) -> Any:
        """Results for the valid rows, with -1 or a missing value in the places of the others."""
        return with_gaps(values, self.skipped.is_valid(0, self.shards.rows)) if self.skipped else values

    def tables(self, columns: Mapping[str, Any]) -> Iterator[pa.Table]:
        """Results for the valid rows, as tables of all rows with `id` first and, under --skip-invalid, `invalid`."""
        if self.skip_invalid:
            columns = {key: self.spread(values) for key, values in columns.items()}
            columns["invalid"] = ~self.spread(np.ones(len(self), bool))
        if self.all_ids.repeat:
            columns = {**columns, "row": np.arange(self.shards.rows)}
        start = 0
        for ids in self.all_ids.blocks():
            yield as_table({"id": ids, **{key: values[start : start + len(ids)] for key, values in columns.items()}})
            start += len(ids)

    def locate(self, error: RowError) -> RowError:
        return self.shards.locate(error.at(self.skipped.among_all) if self.skipped else error)

    def require_unchanged(self) -> None:
        self.shards.require_unchanged()
        if self.texts:
            self.texts.require_unchanged()

    def record(self) -> dict[str, Any]:
        """What run.json keeps: what was used and left out, which is enough to read the same input again."""
        used = {*self.features, self.id_column}
        unused = [name for name in self.shards.columns if name not in used]
        return {
            **self.shards.record(),
            "columns": self.features if self.features not in ([], [""]) else None,
            "id_column": self.id_column,
            "texts": self.texts and self.texts.record(),
            "left_out": {name: self.left_out.get(name, "not used by the fit") for name in unused},
            "categorical": self.categorical,
            "encoded": self.encoder is not None,
            "standardization": self.scaling and self.scaling.as_lists(),
            "skip_invalid": self.skip_invalid,
            "invalid_rows": len(self.skipped or ()),
        }

    def _choose(
        self, named: list[str] | None, set_aside: Sequence[str], optional: bool = False, check_scales: bool = True
    ) -> list[str]:
        # An id that we found is no reason to refuse a column that the user has named.
        id_column = None if self.find_id and self.id_column in (named or ()) else self.id_column
        choice = choose_columns(self.shards, named, id_column, set_aside, optional)
        reasons = {} if self.is_in_fitted_order else choice.left_out
        self.left_out = {**reasons, **dict.fromkeys(self.set_aside, "the target, the weights or the text")}
        if choice.is_guess and check_scales and self.check_scales and not self.standardize:
            require_comparable_columns(self.shards, choice.features)
        return choice.features

    def _map_points(self) -> Dataset:
        numeric = self.columns or self.shards.first.listed(Kind.NUMBER)
        pair = None if self.is_in_fitted_order else latitude_and_longitude(numeric)
        self.features = self._choose(pair or self.columns, self.set_aside, check_scales=False)
        if pair is None and not self.is_in_fitted_order:
            self.features = latitude_and_longitude(self.features) or self.features
        degrees = self._matrix(self.features)
        if degrees.shape[1] != 2:
            raise ValueError(
                f"--metric haversine needs two columns, latitude then longitude, but {self.shards.name} gives "
                f"{degrees.shape[1]}; name them with --column."
            )
        return RadiansDataset(degrees)

    def _matrix(self, names: Sequence[str], need_direction: bool = False) -> Dataset:
        """These columns in the valid rows, standardized if that was asked."""
        whole = FileDataset(self.shards, names, self.id_column, lenient=self.skip_invalid)
        if self.skip_invalid and self.skipped is None:
            self.skipped = Skipped(invalid_rows(whole, need_direction))
            if not len(self):
                raise ValueError(f"All {self.shards.rows:,} rows of {self.shards.name} are invalid.")
        valid = self._valid(whole)
        if not self.standardize:
            return valid
        self.scaling = self.scaling or Scaling.of(valid)
        if valid.shape[1] != len(self.scaling.mean):
            raise ValueError(
                f"The rows of {self.shards.name} have {valid.shape[1]} values, "
                f"but the model was fitted on rows of {len(self.scaling.mean)}."
            )
        return StandardizedDataset(valid, self.scaling)

    def _valid(self, whole: Dataset) -> Dataset:
        return ValidRows(whole, self.skipped) if self.skipped else whole


def _trimmed(text: pa.ChunkedArray) -> np.ndarray:
    """A space after a comma does not make another category."""
    return pc.utf8_trim_whitespace(text).to_numpy()


@contextmanager
def naming_files(source: Input) -> Iterator[None]:
    """Restate an error about a row with its file and its row there, or as what caused it: that the file changed."""
    try:
        yield
    except ValueError as error:
        source.shards.require_unchanged()
        if isinstance(error, RowError):
            raise source.locate(error) from None
        raise
