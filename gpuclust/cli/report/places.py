"""Where the report's map puts each row."""

import numpy as np

from gpuclust.algorithms.mixed_table import distinct
from gpuclust.cli.fitting import take_rows
from gpuclust.cli.ids import with_rows_inside
from gpuclust.cli.runs import Run
from gpuclust.data.inputs import as_dataset
from gpuclust.plot.projection import FIT_VALUES, fit_projection
from gpuclust.plot.style import spaced

COMMON_VALUES = 32


def map_places(run: Run, wanted: np.ndarray, sample: np.ndarray) -> tuple[np.ndarray, tuple[str, str]]:
    """The (m, 2) places of the ascending rows `wanted`, on axes that suit the rows `sample`; and the axes' titles."""
    rows, names = run.rows, run.source.features
    if run.metric == "haversine":
        return np.degrees(take_rows(rows, wanted))[:, ::-1], ("longitude", "latitude")
    if rows.dtype == object:
        encoded = np.column_stack([_as_numbers(column) for column in rows[wanted].T])
        project = fit_projection(encoded[np.searchsorted(wanted, sample)])
        return project(encoded), project.titles

    def prepared(block: np.ndarray) -> np.ndarray:
        block = block.astype(np.float64)
        return block / np.linalg.norm(block, axis=1, keepdims=True) if run.metric == "cosine" else block

    d = rows.shape[1]
    most = max(FIT_VALUES // d, 64)
    named = len(names) == d and all(names)
    project = fit_projection(prepared(take_rows(rows, sample[spaced(len(sample), most)])), names if named else None)
    blocks = with_rows_inside(as_dataset(rows).blocks(most), wanted)
    places = np.concatenate([project(prepared(block[inside])) for block, inside in blocks])
    return (np.column_stack([places[:, 0], wanted]), (project.titles[0], "row")) if d == 1 else (places, project.titles)


def _as_numbers(column: np.ndarray) -> np.ndarray:
    """A numeric column in standard deviations, or a column of 0 and 1 for each common value of a nominal one."""
    if isinstance(column[0], str):
        codes = distinct(column)[1]
        return codes[:, None] == np.argsort(-np.bincount(codes), kind="stable")[:COMMON_VALUES]
    numbers = column.astype(np.float64)
    return numbers / (numbers.std() or 1)
