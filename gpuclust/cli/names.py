"""The names of a run's clusters. They are kept in the model's `input_schema`, so that `predict` carries them on."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

import gpuclust
from gpuclust.cli.inputs import Input

Names = dict[Any, tuple[str, list[str]]]  # from a label to its name and keywords


def names_of(table: Mapping[str, np.ndarray], source: Input) -> dict[str, Any]:
    """The schema's `names` for the column `label`, and `level_names` for `level_0`, `level_1`, ... if there are any."""
    if source.texts is None:
        return {"names": None, "level_names": None}
    levels = [labels for key, labels in table.items() if key.startswith("level_")]
    chosen = next((place for place, labels in enumerate(levels) if np.array_equal(labels, table["label"])), None)
    stacked = np.stack(levels if chosen is not None else [*levels, table["label"]])
    named = [
        {label: tuple(found) for label, found in level.items()}
        for level in gpuclust.name_clusters(_StreamedTexts(source), stacked)
    ]
    return {"names": named[-1 if chosen is None else chosen], "level_names": named[: len(levels)] or None}


def name_columns(names: Names, labels: list[Any]) -> dict[str, pa.Array]:
    """The columns `name` and `keywords`, which are missing for noise."""
    found = [names.get(label, (None, None)) for label in labels]
    return {
        "name": pa.array([name for name, _ in found], pa.string()),
        "keywords": pa.array([keywords for _, keywords in found], pa.list_(pa.string())),
    }


def level_table(level_names: list[Names]) -> dict[str, Any]:
    """The columns of levels.parquet: a row for each cluster of each level."""
    pairs = [(level, label) for level, names in enumerate(level_names) for label in names]
    names = {(level, label): level_names[level][label] for level, label in pairs}
    return {
        "level": [level for level, _ in pairs],
        "label": [label for _, label in pairs],
        **name_columns(names, pairs),
    }


class _StreamedTexts:
    """The texts as a sequence that holds one block. Reading rows in ascending order takes one pass."""

    _blocks: Iterator[pa.Array]
    _block: pa.Array
    _start: int  # the row at which `_block` starts

    def __init__(self, source: Input) -> None:
        self._source = source
        self._rewind()

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, row: int) -> Any:
        if row < self._start:
            self._rewind()
        while row >= self._start + len(self._block):
            self._start += len(self._block)
            self._block = next(self._blocks)
        return self._block[row - self._start].as_py()

    def _rewind(self) -> None:
        self._blocks = self._source.text_blocks()
        self._block = pa.array([], pa.large_string())
        self._start = 0
