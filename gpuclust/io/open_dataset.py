"""Opening files as a Dataset."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from gpuclust.io.features import LIKE_CLASS, LIKE_ID, choose_columns
from gpuclust.io.file_dataset import FileDataset
from gpuclust.io.options import ReadOptions
from gpuclust.io.scales import require_comparable_columns
from gpuclust.io.shards import Shards, Source


def open_dataset(
    source: Source,
    column: str | Sequence[str] | None = None,
    id_column: str | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
    input_format: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
) -> FileDataset:
    """Open files as one matrix that any estimator takes, without loading it.

    Parameters
    ----------
    source : path, URL, or a list of them
        A file, a folder (with its subfolders) or a glob, locally or at any fsspec URL. The files of a folder or glob
        are taken in natural order, part_2 before part_10. See docs/files.md for the formats.
    column : str or list of str, default=None
        The column or array of embeddings, or several numeric columns. By default it is the only column of
        vectors, or if there is none, all numeric columns but those that are plainly ids or class labels.
    id_column : str, default=None
        The column that `ids()` returns. It is never clustered. By default it is the one named `id`, if any.
    storage_options : dict, default=None
        Settings of the fsspec file system, such as `endpoint_url` or `anon` for S3.
    input_format : str, default=None
        The format of all the files, such as "csv", "parquet" or "word2vec". By default the suffix tells it.
    delimiter : str, default=None
        The character between the cells of a text table, or "tab" or "space". By default this and the following are
        worked out from the first lines.
    decimal : {".", ","}, default=None
    header : bool, default=None
        Whether the first row of a text table names its columns.
    skip_rows : int, default=None
        The number of lines above the header, or above the first row if there is none.

    Returns
    -------
    FileDataset
        With `shape`, `dtype`, `files`, `read()`, `blocks(most_rows)`, `ids()`, `column(name)` and `record()`.
    """
    shards = Shards(source, storage_options, ReadOptions(input_format, delimiter, decimal, header, skip_rows))
    columns = [column] if isinstance(column, str) else column
    if columns:
        shards.focus(columns)
    if id_column is None:
        id_column = shards.default_id(columns or ())
    choice = choose_columns(shards, columns, id_column)
    for name, reason in choice.left_out.items():
        if reason in (LIKE_ID, LIKE_CLASS):
            message = f"Column {name!r} of {shards.first.file} {reason} and is left out; to cluster it, name it."
            warnings.warn(message, stacklevel=2)
    dataset = FileDataset(shards, choice.features, id_column)
    dataset.left_out = choice.left_out
    if choice.is_guess:
        require_comparable_columns(shards, choice.features)
    return dataset
