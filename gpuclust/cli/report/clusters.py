"""The report of a fit or a prediction."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from gpuclust.backend.metric import Metric
from gpuclust.cli.inputs import Input
from gpuclust.cli.report.run_facts import text_reader
from gpuclust.cli.runs import Run
from gpuclust.plot.report.clustering import Clustering
from gpuclust.plot.report.levels import Names


def clustering_of(table: Mapping[str, np.ndarray], rows: Any, metric: Metric, source: Input) -> Clustering:
    """From the columns of labels.parquet."""
    levels = [labels for name, labels in table.items() if name.startswith("level_")] or [table["label"]]
    chosen = next(number for number, labels in enumerate(levels) if np.array_equal(labels, table["label"]))
    texts = text_reader(source)
    return Clustering(
        rows,
        metric,
        np.stack(levels),
        chosen,
        source.ids,
        (lambda wanted: texts(source.among_all(wanted))) if texts else None,
        distances=table.get("distance"),
        probabilities=table.get("probability"),
        embedding=np.column_stack([table["x"], table["y"]]) if "x" in table and rows.shape[1] != 2 else None,
        columns=[f"{name}, standardised" if name and source.scaling else name for name in source.features],
    )


def clustering_of_run(run: Run, source: Input) -> Clustering:
    if len(run.labels) != len(source):
        raise ValueError(
            f"{run.folder / 'labels.parquet'} has {len(run.labels):,} rows, but the input has {len(source):,}."
        )
    run.require_same_ids(source)
    table = {name: run.labels[name].to_numpy() for name in run.labels.column_names if name != "id"}
    clustering = clustering_of(table, run.rows, run.parsed_metric, source)
    clustering.has_noise = run.record.get("estimator") != "LVQ"
    clustering.is_similarity = run.parameters.get("affinity") == "precomputed"
    clustering.names = _stored_names(run, len(clustering.levels))
    return clustering


def _stored_names(run: Run, levels: int) -> list[Names] | None:
    """Those that the run gave, so that the page agrees with its files."""
    if "levels.parquet" in run.record["outputs"]:
        table = pq.ParquetFile(run.file("levels.parquet")).read()
    elif "name" in run.clusters.column_names and levels == 1:
        table = run.clusters.select(["label", "name", "keywords"])
    else:
        return None
    names: list[dict[Any, Any]] = [{} for _ in range(levels)]
    for row in table.to_pylist():
        if row["name"] is not None:
            names[row.get("level", 0)][row["label"]] = row["name"], row["keywords"]
    return list(names)
