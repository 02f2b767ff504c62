"""The files that a fit or a prediction leaves, and its summary."""

from __future__ import annotations

import math
from contextlib import nullcontext
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuclust.cli.clusters import cluster_table
from gpuclust.cli.inputs import Input
from gpuclust.cli.names import Names, level_table, name_columns, names_of
from gpuclust.cli.output import MODEL, Output
from gpuclust.cli.schema import schema_of
from gpuclust.cli.terminal import printable
from gpuclust.metrics.earth import EARTH_RADIUS_METRES, locate_groups
from gpuclust.metrics.groups import Groups, distance_to_means

NOT_QUALITY = ("n_features_in_", "device_")
NAMES_SHOWN = 10


def metric_of(model: Any) -> Any:
    return "precomputed" if getattr(model, "affinity", None) == "precomputed" else getattr(model, "metric", None)


def reserve_results(out: Output, labels_format: str) -> None:
    out.reserve("labels.parquet", f"labels.{labels_format}", "clusters.parquet", *[MODEL] * out.fits)


def write_results(
    model: Any, rows: Any, table: dict[str, np.ndarray], source: Input, out: Output, labels_format: str
) -> str:
    """Write `table`, which `model` made of `rows`, with the clusters and the model. Returns the summary."""
    with out.timing("name") if source.texts else nullcontext():
        model.input_schema = {**model.input_schema, **names_of(table, source)}
    save_model(model, source, out)
    return write_labels(model, rows, table, source, out, labels_format)


def save_model(model: Any, source: Input, out: Output) -> None:
    """Save the model with the way in which `source` was read, which `gpuclust predict` follows."""
    model.input_schema = {**model.input_schema, **schema_of(source)}
    with out.timing("save"):
        model.save(out.path(MODEL))


def write_labels(
    model: Any, rows: Any, table: dict[str, np.ndarray], source: Input, out: Output, labels_format: str
) -> str:
    """`write_results` without the model."""
    metric, groups = metric_of(model), Groups.of(table["label"], has_noise=not is_classifier(model))
    with out.timing("describe"):
        distance = table.get("distance")
        if distance is None:
            distance = distance_to_means(rows, groups, metric, getattr(model, "device", "cpu"))
        if distance is not None and metric == "haversine":
            distance = distance * EARTH_RADIUS_METRES
        if distance is not None and ("distance" in table or "probability" not in table):
            table = {**table, "distance": distance}
        clusters = cluster_table(groups, distance, table.get("probability"), source)
        if metric == "haversine":
            clusters |= locate_groups(rows, groups)
    if names := model.input_schema.get("names"):
        clusters |= name_columns(names, groups.labels.tolist())
    with out.timing("write"):
        out.write_rows("labels.parquet", table)
        if labels_format == "csv":
            out.write_rows("labels.csv", table)
        if labels_format == "npy":
            out.write_array("labels.npy", source.spread(table["label"]))
        out.write_table("clusters.parquet", clusters)
        if level_names := model.input_schema.get("level_names"):
            out.write_table("levels.parquet", level_table(level_names))
    quality: dict[str, Any] = {"clusters": groups.clusters, "noise": groups.noise}
    if distance is not None and (finite := np.isfinite(distance)).any():
        quality["mean_distance"] = float(np.mean(distance, where=finite, dtype=np.float64))
    out.record.update(
        estimator=type(model).__name__,
        parameters=model.get_params(deep=False),
        device=out.record.get("device") or getattr(model, "device_", "cpu"),
        quality=quality | out.record.get("quality", {}),
    )
    return _summary(source, rows.shape[1], groups, names or {}, out)


def fitted_figures(model: Any) -> dict[str, Any]:
    """The model's fitted attributes that are single numbers, such as `inertia_`."""
    public = {name: value for name, value in vars(model).items() if name[0] != "_" == name[-1]}
    single = {name: value for name, value in public.items() if isinstance(value, int | float | np.number | np.bool_)}
    return {name[:-1]: np.asarray(value).item() for name, value in single.items() if name not in NOT_QUALITY}


def _summary(source: Input, n_features: int, groups: Groups, names: Names, out: Output) -> str:
    record, sizes = out.record, groups.sizes[groups.is_cluster]
    found = f"{len(sizes):,} cluster{'s' * (len(sizes) != 1)}"
    found += f" of {' to '.join(f'{size:,}' for size in sorted({sizes.min(), sizes.max()}))} rows" if len(sizes) else ""
    found += f", and {groups.noise:,} rows of noise" if groups.noise else ""
    figures = [
        f"{name.replace('_', ' ')} {value:.6g}"
        for name, value in record["quality"].items()
        if isinstance(value, float) and math.isfinite(value) and (name, value) != ("recall", 1)
    ]
    seconds = record["timings"].get("fit", record["timings"].get("predict"))
    lines = [
        f"{record['estimator']} on {len(source):,} x {n_features:,} ({record['device']}, {seconds:.2f} s): {found}."
    ]
    lines += [f"{', '.join(figures).capitalize()}."] if figures else []
    named = [(size, label) for size, label in zip(groups.sizes, groups.labels.tolist(), strict=True) if label in names]
    largest = sorted(named, key=lambda pair: -pair[0])[:NAMES_SHOWN]
    lines += [f"{size:>10,}  {printable(names[label][0])}" for size, label in largest]
    lines += [f"{'':>10}  and {len(named) - len(largest):,} more"] if len(named) > len(largest) else []
    return "\n".join([*lines, f"Results are in {out.folder}."])
