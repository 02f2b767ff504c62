"""Fitting an estimator on a subcommand's input, and labelling an input with a fitted one."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import gpuclust
from gpuclust.backend import get_backend
from gpuclust.cli.inputs import Input, naming_files, with_rows_inside
from gpuclust.cli.output import Output
from gpuclust.cli.results import fitted_figures, metric_of, reserve_results, write_results
from gpuclust.config import require_memory
from gpuclust.data.checkpoint import checkpointing
from gpuclust.data.dataset import Dataset
from gpuclust.errors import RowError
from gpuclust.io.shards import is_located
from gpuclust.sklearn_private import check_parameters

SAMPLE_BLOCK_BYTES = 2**23


@dataclass
class FitJob:
    """The fields are the shared options of `estimator_command`."""

    model: Any
    source: Input
    out: Output
    target: str | None = None
    categorical: list[str] | None = None
    categories_as: str | None = None
    weights: str | None = None
    sample: int | None = None
    labels_format: str = "parquet"
    seed: int = 0
    device: str = "auto"
    resume: bool = False
    checkpoint_seconds: float = 10
    quiet: bool = False
    extras: Callable[[Any, Output], None] | None = None

    def run(self) -> str:
        """Fit, write the result files, and return the summary."""
        model, source, out = self.model, self.source, self.out
        self._check_before_reading()
        checkpoint = checkpointing(out.folder / ".checkpoint", resume=self.resume, seconds=self.checkpoint_seconds)
        out.until_published.enter_context(checkpoint)
        source.set_aside += [name for name in (self.target, self.weights) if name is not None]
        with naming_files(source):
            y = None if self.target is None else source.classes(self.target)
            weights = None if self.weights is None else self._read_weights(self.weights)
            categorical, encoder = source.names(self.categorical) or [], None
            if self.categories_as == "strings" and (source.columns or not categorical):
                categorical = list(dict.fromkeys([*categorical, *source.text_columns()]))
            if categorical:
                rows, encoder = self._mixed_rows(categorical, y)
            else:
                rows = source.rows(metric_of(model))
            with out.timing("fit"):
                table = self._fit(rows, y, weights)
            # It travels in model.npz, so that `gpuclust predict` reads new files in the same way.
            columns = source.features if source.shards.has_names or categorical else None
            model.input_schema = {"columns": columns, "categorical": categorical, "encoder": encoder}
            out.record.update(seed=self.seed, sample=self.sample, target=self.target, weights=self.weights)
            if self.extras:
                self.extras(model, out)
            prefix = "sample_" if self._takes_sample else ""
            figures = {prefix + name: value for name, value in fitted_figures(model).items()}
            out.record["quality"] = figures | out.record.get("quality", {})
            return write_results(model, rows, table, source, out, self.labels_format)

    @property
    def _takes_sample(self) -> bool:
        return self.sample is not None and self.sample < len(self.source)

    def _check_before_reading(self) -> None:
        model = self.model
        set_known_parameters(model, random_state=self.seed, device=self.device, verbose=not self.quiet)
        check_parameters(model)
        get_backend(self.device)
        reserve_results(self.out, self.labels_format)
        if self.sample is None:
            return
        if not hasattr(model, "predict"):
            raise ValueError(f"--sample needs a method that can label new rows, which {self.out.command} cannot.")
        if metric_of(model) == "precomputed":
            raise ValueError("--sample cannot be used with a precomputed matrix.")
        if getattr(model, "max_cluster_size", None) is not None:
            raise ValueError("--max-cluster-size would hold for the sample alone; leave out --sample.")

    def _read_weights(self, name: str) -> np.ndarray:
        weights = self.source.numbers(name)
        if len(bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
            raise RowError(
                int(bad[0]), f"has the weight {weights[bad[0]]:g}, but weights must be finite and at least 0"
            )
        return weights

    def _mixed_rows(self, categorical: list[str], y: np.ndarray | None) -> tuple[Any, Any]:
        table, places = self.source.mixed_rows(categorical)
        if self.categories_as == "strings":
            set_known_parameters(self.model, categorical=places)
            return table, None
        encoder = gpuclust.ValueDifferenceEncoder(categorical=places).fit(table, y)
        return encoder.transform(table), encoder

    def _fit(self, rows: Any, y: np.ndarray | None, weights: np.ndarray | None) -> dict[str, np.ndarray]:
        if self.sample is None or not self._takes_sample:
            return self.model.fit_table(rows, y, **({} if weights is None else {"sample_weight": weights}))
        chosen = np.sort(np.random.default_rng(self.seed).choice(len(rows), self.sample, replace=False))
        self.out.sampled_rows = chosen
        options = {} if weights is None else {"sample_weight": weights[chosen]}
        try:
            self.model.fit(take_rows(rows, chosen), None if y is None else y[chosen], **options)
        except RowError as error:
            if is_located(error):
                raise
            raise RowError(int(chosen[error.row]), error.cause) from None
        return self.model.predict_table(rows)


def predict(model_path: Path, source: Input, out: Output, labels_format: str, device: str, quiet: bool) -> str:
    """Label `source` with a saved model, write the result files, and return the summary."""
    model_path = model_path / "model.npz" if model_path.is_dir() else model_path
    model = gpuclust.load(model_path, device)
    if not hasattr(model, "predict"):
        raise ValueError(f"{model_path} holds a {type(model).__name__} model, which cannot label new rows.")
    out.protected.append(str(model_path))
    reserve_results(out, labels_format)
    set_known_parameters(model, verbose=not quiet)
    out.record.update(model=str(model_path.resolve()), device=get_backend(device).name)
    with naming_files(source):
        rows = rows_for(model, source)
        if rows.shape[1] != model.n_features_in_:
            raise ValueError(
                f"The rows of {source.shards.name} have {rows.shape[1]} values, "
                f"but {model_path} was fitted on rows of {model.n_features_in_}."
            )
        with out.timing("predict"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")  # `rows_for` has matched them.
            table = model.predict_table(rows)
        return write_results(model, rows, table, source, out, labels_format)


def rows_for(model: Any, source: Input) -> Any:
    """The rows of `source` as a fitted `model` takes them: the same columns, in radians or encoded if they were."""
    fitted = model.input_schema
    names = fitted.get("columns") or [str(name) for name in getattr(model, "feature_names_in_", ())]
    if source.columns is None and names:
        # One embedding column may go by another name, but separate columns must not be matched by position.
        present = all(name in source.shards.columns for name in names)
        if present or (len(names) > 1 and source.shards.has_names):
            source.columns = names
    if not fitted.get("categorical"):
        return source.rows(metric_of(model))
    source.shards.require(fitted["categorical"])
    table, _ = source.mixed_rows(fitted["categorical"])
    return table if fitted["encoder"] is None else fitted["encoder"].transform(table)


def take_rows(rows: Dataset | np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The rows with the ascending numbers `chosen`, in their own dtype, in one pass."""
    if isinstance(rows, np.ndarray):
        return rows[chosen]
    require_memory(len(chosen) * rows.row_bytes, f"A sample of {len(chosen):,} rows", "take a smaller one")
    taken, filled = np.empty((len(chosen), rows.shape[1]), rows.dtype), 0
    for block, inside in with_rows_inside(rows.blocks(max(1, SAMPLE_BLOCK_BYTES // rows.row_bytes)), chosen):
        taken[filled : filled + len(inside)] = block[inside]
        filled += len(inside)
    return taken


def set_known_parameters(model: Any, **values: Any) -> None:
    known = model.get_params(deep=False)
    model.set_params(**{name: value for name, value in values.items() if name in known})
