"""The fit of `gpuclust auto`, which goes on to a map and a report."""

from typing import Any

import numpy as np

import gpuclust
from gpuclust.algorithms.community.auto_cluster import rows_within_budget
from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import parse_metric
from gpuclust.cli.fitting import FitJob
from gpuclust.cli.report.clusters import clustering_of
from gpuclust.cli.report.run_facts import heading_of
from gpuclust.data.dataset import Dataset
from gpuclust.data.inputs import as_dataset
from gpuclust.data.sampling import take_rows
from gpuclust.data.seeds import generator
from gpuclust.plot.report.clustering import clustering_page
from gpuclust.plot.report.places import lay_out, max_rows

REPORT = "report.html"
# When only a sample is laid out: its size, and how many of the other rows are placed among it at a time.
MAP_SAMPLE_ROWS, PLACED_ROWS = 30_000, 2**14


class AutoJob(FitJob):
    def _check_before_reading(self) -> None:
        super()._check_before_reading()
        self.out.reserve(REPORT, *["levels.parquet"] * bool(self.source.texts))

    def _read_rows(self) -> tuple[Any, None]:
        """Rows that the fit would hold anyway are read once, for all the passes that follow."""
        rows = super()._read_rows()[0]
        fits = not self._takes_sample and rows_within_budget(rows, get_backend(self.device)) == len(rows)
        return as_dataset(rows.read()) if fits else rows, None

    def _label(self, rows: Any) -> dict[str, np.ndarray]:
        return self.model.predict_table(rows, unknown=False)

    def _write(self, rows: Dataset, table: dict[str, np.ndarray]) -> str:
        model, out = self.model, self.out
        clustering = clustering_of(table, rows, parse_metric(model.metric), self.source)
        if rows.shape[1] == 2:
            places = np.concatenate([to_host(block).astype(np.float64) for block in rows.blocks(PLACED_ROWS)])
        else:
            with out.timing("map"):
                places = clustering.embedding = self._map(rows, clustering.levels)
        *findings, _ = super()._write(rows, table | {"x": places[:, 0], "y": places[:, 1]}).split("\n")
        clustering.names = model.input_schema["level_names"]
        record = {"version": gpuclust.__version__, "command": out.command, "input": self.source.record(), **out.record}
        with out.timing("report"):
            heading = heading_of(record, "Clusters of")
            page = clustering_page(clustering, heading, indices=False, seed=self.seed, device=self.device)
            out.path(REPORT).write_bytes(page)
        return "\n".join([*findings, f"Results are in {out.folder}. Open {REPORT} there in a browser."])

    def _map(self, rows: Dataset, levels: np.ndarray) -> np.ndarray:
        """On the fit's own graph or, if the fit took a sample, by placing all rows on the map of one."""
        model, n = self.model, len(rows)
        metric = parse_metric(model.metric)
        options: dict[str, Any] = {"random_state": self.seed, "device": self.device, "verbose": not self.quiet}
        if model.n_sampled_ == n:
            return lay_out(rows, metric, levels, model.graph_, **options).embedding_
        size = min(MAP_SAMPLE_ROWS, max_rows(rows, metric, True), n)
        chosen = np.sort(generator(self.seed).choice(n, size, replace=False))
        layout = lay_out(take_rows(rows, chosen), metric, levels[:, chosen], prediction_data=True, **options)
        layout.set_params(verbose=False)
        places = np.concatenate([to_host(layout.transform(block)) for block in rows.blocks(min(PLACED_ROWS, size))])
        places[chosen] = layout.embedding_
        return places
