"""Labelling an input with a fitted model."""

import os
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np

import gpuclust
from gpuclust.backend import get_backend
from gpuclust.cli.embedding import place_rows
from gpuclust.cli.fitting import set_known_parameters
from gpuclust.cli.folder import read_record
from gpuclust.cli.inputs import Input
from gpuclust.cli.names import names_of
from gpuclust.cli.output import MODEL, Output
from gpuclust.cli.results import metric_of, reserve_results, write_labels
from gpuclust.cli.runs import Run, sha256
from gpuclust.cli.schema import rows_as_fitted
from gpuclust.storage.paths import AnyPath, as_path


def predict(location: str, source: Input, out: Output, labels_format: str, device: str, quiet: bool) -> str:
    """Write the results for `source` alone, and return the summary. The model, which may hold rows, is not copied."""
    path = _model_file(location)
    copy = out.input_file(path)
    digest, model = sha256(copy), gpuclust.load(copy, device)
    is_map = type(model).__name__ == "UMAP"
    if not (is_map or hasattr(model, "predict")):
        raise ValueError(f"{path} holds a {type(model).__name__} model, which cannot label new rows.")
    set_known_parameters(model, verbose=not quiet)
    out.record.update(model=path.resolve(), model_relative=_relative(path, out.folder), model_sha256=digest)
    out.record.update(device=get_backend(device).name)

    schema = {"id_column": _id_in_record(path), **model.input_schema}
    schema["columns"] = schema.get("columns") or [str(name) for name in getattr(model, "feature_names_in_", ())]
    rows = rows_as_fitted(source, schema, metric_of(model))
    if rows.shape[1] != model.n_features_in_:
        raise ValueError(
            f"The rows of {source.shards.name} have {rows.shape[1]} values, "
            f"but {path} was fitted on rows of {model.n_features_in_}."
        )
    if is_map:
        return place_rows(model, rows, out)
    reserve_results(out, labels_format)
    if source.texts is None and schema.get("text_column") in source.shards.columns:
        source.use_texts(schema["text_column"], None)
    with out.timing("predict"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")  # They have been matched above.
        table = model.predict_table(rows)
    if not schema.get("names"):
        model.input_schema = {**model.input_schema, **names_of(table, source)}
    summary = write_labels(model, rows, table, source, out, labels_format)
    # An array among the parameters, such as the first centres, may hold rows of the fit.
    parameters = out.record["parameters"]
    out.record["parameters"] = {name: value for name, value in parameters.items() if not isinstance(value, np.ndarray)}
    return summary


def _relative(model: AnyPath, folder: AnyPath) -> str | None:
    """The way from the results to their model, which still holds if both are moved together."""
    if isinstance(model, Path) and isinstance(folder, Path):
        with suppress(ValueError):  # There is no relative path between two drives of Windows.
            return os.path.relpath(model.resolve(), folder.resolve())
    return None


def _model_file(location: str) -> AnyPath:
    path = as_path(location)
    if not path.is_dir():
        return path
    if (path / MODEL).exists() or not read_record(path):
        return path / MODEL
    return Run(path).require_model()


def _id_in_record(model_file: AnyPath) -> str | None:
    """The fit's id column from the run.json beside its model, as a model of 0.2.0 does not have it."""
    record = read_record(model_file.parent)
    return record["input"]["id_column"] if model_file.name in record.get("outputs", ()) else None
