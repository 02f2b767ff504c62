"""Fitting an estimator on a subcommand's input."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import gpuclust
from gpuclust.backend import get_backend
from gpuclust.cli.inputs import Input
from gpuclust.cli.output import Output
from gpuclust.cli.results import fitted_figures, metric_of, reserve_results, write_results
from gpuclust.data.checkpoint import checkpointing
from gpuclust.data.sampling import take_rows
from gpuclust.errors import RowError
from gpuclust.io.shards import is_located
from gpuclust.sklearn_private import check_parameters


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
    graph: str | None = None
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
        rows, y = self._read_rows()
        weights = None if self.weights is None else self._read_weights(self.weights)
        if source.scaling and isinstance(getattr(model, "init", None), np.ndarray):
            # Centres of another width are left for the estimator to refuse.
            model.init = source.scaling.apply(model.init) if model.init.shape[1] == rows.shape[1] else model.init
        with out.timing("fit"):
            table = self._fit(rows, y, weights)
        out.record.update(
            seed=self.seed, sample=self.sample, target=self.target, weights=self.weights, graph=self.graph
        )
        if self.extras:
            self.extras(model, out)
        prefix = "sample_" if self._takes_sample else ""
        figures = {prefix + name: value for name, value in fitted_figures(model).items()}
        out.record["quality"] = figures | out.record.get("quality", {})
        return self._write(rows, table)

    def _write(self, rows: Any, table: dict[str, np.ndarray]) -> str:
        return write_results(self.model, rows, table, self.source, self.out, self.labels_format)

    @property
    def _takes_sample(self) -> bool:
        return self.sample is not None and self.sample < len(self.source)

    def _check_before_reading(self) -> None:
        model = self.model
        set_known_parameters(model, random_state=self.seed, device=self.device, verbose=not self.quiet)
        check_parameters(model)
        get_backend(self.device)
        if self.graph is not None:
            self.out.input_graph(self.graph)
        reserve_results(self.out, self.labels_format)
        if self.sample is None:
            return
        if self.graph is not None:
            raise ValueError("--graph joins all the rows, so it cannot be used with --sample.")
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

    def _read_rows(self) -> tuple[Any, np.ndarray | None]:
        """The estimator's X and y."""
        source = self.source
        categorical = source.names(self.categorical) or []
        if self.categories_as == "strings":
            source.check_scales = False  # Such an estimator measures each column in its own deviations.
            if source.columns or not categorical:
                categorical = list(dict.fromkeys([*categorical, *source.text_columns()]))
        rows, places = source.mixed_rows(categorical) if categorical else (source.rows(metric_of(self.model)), [])
        y = None if self.target is None else source.classes(self.target)
        if categorical and self.categories_as == "strings":
            set_known_parameters(self.model, categorical=places)
        elif categorical:
            source.encoder = gpuclust.ValueDifferenceEncoder(categorical=places).fit(rows, y)
            return source.encoder.transform(rows), y
        return rows, y

    def _fit(self, rows: Any, y: np.ndarray | None, weights: np.ndarray | None) -> dict[str, np.ndarray]:
        options: dict[str, Any] = {} if weights is None else {"sample_weight": weights}
        if self.graph is not None:
            options["graph"] = gpuclust.KnnGraph.load(self.out.input_graph(self.graph))
        if self.sample is None or not self._takes_sample:
            return self.model.fit_table(rows, y, **options)
        chosen = np.sort(np.random.default_rng(self.seed).choice(len(rows), self.sample, replace=False))
        self.out.sampled_rows = chosen
        options = {} if weights is None else {"sample_weight": weights[chosen]}
        try:
            self.model.fit(take_rows(rows, chosen, keep_sparse=True), None if y is None else y[chosen], **options)
        except RowError as error:
            if is_located(error):
                raise
            raise RowError(int(chosen[error.row]), error.cause) from None
        return self._label(rows)

    def _label(self, rows: Any) -> dict[str, np.ndarray]:
        """The table of all rows, after a fit on a sample."""
        return self.model.predict_table(rows)


def set_known_parameters(model: Any, **values: Any) -> None:
    known = model.get_params(deep=False)
    model.set_params(**{name: value for name, value in values.items() if name in known})
