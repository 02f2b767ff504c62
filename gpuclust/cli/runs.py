"""A finished run, opened again with its input."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import gpuclust
from gpuclust.backend.metric import Metric, parse_metric
from gpuclust.cli.folder import PATIENCE_SECONDS, locked, read_record, replace_file, run_files, taken_names
from gpuclust.cli.ids import require_same_ids
from gpuclust.cli.inputs import Input
from gpuclust.cli.invalid import Skipped
from gpuclust.cli.output import MODEL, to_json
from gpuclust.cli.schema import rows_as_fitted
from gpuclust.io.locations import READY, RECORD, FileError
from gpuclust.io.options import ReadOptions
from gpuclust.storage.mirror import LocalCopies
from gpuclust.storage.paths import AnyPath, Location, as_path


class Run:
    """The results in a folder. Each part is read when it is first used, and speaks of the valid rows alone."""

    def __init__(self, folder: Location, moved_input: str | Sequence[str] | None = None) -> None:
        folder = as_path(folder)
        self.folder = folder
        self._copies = LocalCopies()
        self._moved_input = [moved_input] if isinstance(moved_input, str) else moved_input
        self.is_moved = bool(moved_input)
        if (folder / READY).exists():
            with locked(folder, PATIENCE_SECONDS):
                pass  # Taking the lock completes a move that was interrupted.
        self.record = read_record(folder)
        if not self.record:
            raise ValueError(f"{folder} holds no finished run: its {RECORD} is missing or damaged.")

    @cached_property
    def labels(self) -> pa.Table:
        """labels.parquet: `id`, `label`, and `distance` or `probability`."""
        table = self._table("labels.parquet")
        if "invalid" in table.column_names:
            return table.filter(pc.invert(table["invalid"])).drop_columns("invalid")
        return table

    @cached_property
    def clusters(self) -> pa.Table:
        """clusters.parquet: `label`, `size`, `spread` and `typical_ids`."""
        return self._table("clusters.parquet")

    @cached_property
    def model_path(self) -> AnyPath | None:
        """The run's own model, or the one that `predict` used. None if that has since been removed or replaced."""
        if MODEL in self.record["outputs"] or "model_sha256" not in self.record:
            return self.path(MODEL)
        places = [as_path(self.record["model"])]
        if isinstance(self.folder, Path) and self.record["model_relative"]:
            places.append(self.folder / self.record["model_relative"])
        present = (path for path in places if path.is_file())
        return next((path for path in present if sha256(self._copies.of(path)) == self.record["model_sha256"]), None)

    def require_model(self) -> AnyPath:
        if self.model_path is None:
            raise ValueError(f"{self.folder} was labelled by {self.record['model']}, which has been moved or replaced.")
        return self.model_path

    @cached_property
    def model(self) -> Any:
        model = gpuclust.load(self._copies.of(self.require_model()))
        self.require_unchanged()
        return model

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The estimator's parameters, as run.json has them. JSON has no infinity, so it is text there."""

        def restored(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: restored(inner) for name, inner in value.items()}
            return np.inf if value == "inf" else value

        return dict(restored(self.record["parameters"]))

    @property
    def metric(self) -> str:
        if self.parameters.get("affinity") == "precomputed":
            return "precomputed"
        return self.parameters.get("metric") or "euclidean"

    @property
    def parsed_metric(self) -> Metric:
        return parse_metric(self.metric, self.parameters.get("p"), self.parameters.get("metric_params"))

    @cached_property
    def source(self) -> Input:
        """The run's input, read with the run's choices. It is refused if it has changed."""
        then = self.record["input"]
        source = self._open_input(then)
        source.is_in_fitted_order = True
        if len(source) != then["rows"]:
            raise ValueError(f"{source.shards.name} has {len(source):,} rows, but the run had {then['rows']:,}.")
        if not self.is_moved and source.shards.fingerprint() != then["fingerprint"]:
            raise ValueError(
                f"{source.shards.name} has changed since the run in {self.folder}; "
                "if the same rows were moved or copied, say where with --input."
            )
        if "labels.parquet" in self.record["outputs"]:
            if source.skip_invalid:
                source.skipped = Skipped(np.flatnonzero(self._table("labels.parquet", ["invalid"])["invalid"]))
            if self.is_moved:
                self.require_same_ids(source)
        return source

    @cached_property
    def rows(self) -> Any:
        """What the model was given: a Dataset (in radians under haversine), or an array if columns were categorical."""
        then = self.record["input"]
        # Only the model has the encoder of categories, and in 0.2.0 only the model had their columns.
        needs_model = then.get("encoded", MODEL in self.record["outputs"])
        schema = self.model.input_schema if needs_model else then
        return rows_as_fitted(self.source, schema, self.metric)

    def path(self, name: str) -> AnyPath:
        """Where one of the run's files is. It raises if the run has no such file."""
        if name not in self.record["outputs"]:
            raise ValueError(f"{self.folder} holds the results of {self.record['command']}, which has no {name}.")
        return self.folder / name

    def file(self, name: str) -> Path:
        """A local path to one of the run's files. Call `require_unchanged` after reading it."""
        return self._copies.of(self.path(name))

    def require_same_ids(self, source: Input) -> None:
        """Refuse a table that has the run's id column, but not its ids in their order."""
        name = self.record["input"]["id_column"]
        if name is not None and name in source.shards.columns:
            require_same_ids(source.values(name), self.labels["id"], source.locate)

    def source_with_texts(self, column: str | None = None, file: str | None = None) -> Input:
        """`source`, with these texts or else those of the run. Its `texts` is None if there are neither."""
        source, then = self.source, self.record["input"].get("texts")
        if column is not None or file is not None or not then:
            source.use_texts(column, file)
            return source
        remedy = "say where the texts are with --text or --text-file"
        try:
            source.use_texts(then["column"], then["file"])
        except OSError as error:
            raise ValueError(f"{str(error).rstrip('.')}; {remedy}.") from error
        if source.texts and source.texts.record() != then:
            raise ValueError(f"{then['file']} has changed since the run in {self.folder}; {remedy}.")
        return source

    def require_unchanged(self) -> dict[str, Any]:
        """Refuse to go on if another run has taken this one's place. Returns run.json as it is now."""
        now = read_record(self.folder)
        if any(now.get(key) != self.record.get(key) for key in ("command", "finished", "timings")):
            raise ValueError(f"The run in {self.folder} was replaced while it was being read; try again.")
        return now

    def add_file(self, name: str, contents: bytes) -> AnyPath:
        """Write OUT/name atomically, as a part of this run: a later run into the folder removes it with the rest."""
        path = self.folder / name
        if "source" in vars(self):
            self.source.require_unchanged()
        with locked(self.folder, PATIENCE_SECONDS):
            self.record = self.require_unchanged()
            if name not in self.record["outputs"]:
                if taken_names(self.folder, [name]):
                    raise ValueError(f"{path} is not from this run; move it away first.")
                self.record["outputs"].append(name)
                replace_file(self.folder / RECORD, to_json(self.record))
            replace_file(path, contents, run_files(self.record))
        return path

    def _open_input(self, then: dict[str, Any]) -> Input:
        locations = self._moved_input or [file["path"] for file in then["files"]]
        try:
            return Input(
                locations,
                then["columns"],
                then["id_column"],
                find_id=False,
                reading=ReadOptions(**then.get("options", {})),
                skip_invalid=then.get("skip_invalid", False),
            )
        except (OSError, FileError) as error:
            remedy = "if the same rows were moved or copied, say where with --input"
            if any(file.get("redacted") for file in then["files"]) and not self.is_moved:
                remedy = "its password or signature is never recorded, so give the whole URL again with --input"
            raise ValueError(f"{str(error).rstrip('.')}; {remedy}.") from error

    def _table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        try:
            table = pq.ParquetFile(self.file(name)).read(columns)
        except pa.ArrowException as error:
            raise ValueError(f"{self.folder / name} is damaged ({error}).") from error
        self.require_unchanged()
        return table


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
