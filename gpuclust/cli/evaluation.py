"""The validity indices of a finished run."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuclust import metrics
from gpuclust.cli.inputs import naming_files
from gpuclust.cli.runs import Run
from gpuclust.metrics.groups import Groups
from gpuclust.metrics.summary import INTERNAL_TITLES, internal_indices

AGREEMENTS = {
    "rand": "Rand",
    "adjusted_rand": "Adjusted Rand",
    "fowlkes_mallows": "Fowlkes-Mallows",
    "pair_jaccard": "Pair Jaccard",
    "normalized_mutual_info": "Normalised mutual information",
}
LINES = INTERNAL_TITLES | AGREEMENTS


class Evaluation:
    def __init__(self, run: Run, noise: str, device: str) -> None:
        self.run, self.noise, self.device = run, noise, device
        self.groups = Groups.of(run.labels["label"].to_numpy(), has_noise=run.record.get("estimator") != "LVQ")
        self.labels = np.where(self.groups.is_cluster[self.groups.codes], self.groups.codes, -1)

    def figures(self, truth: str | None, sample: int | None, seed: int, verbose: bool) -> dict[str, Any]:
        """The indices that are defined for the run. Those of a large set use `sample` rows, unless it is None."""
        figures: dict[str, Any] = {
            "rows": len(self.labels),
            "clusters": self.groups.clusters,
            "noise": self.groups.noise,
        }
        figures["noise_rule"] = self.noise
        with naming_files(self.run.source):
            agreement = {} if truth is None else self._against(truth)
            if truth is None or (
                self.has_distances() and 2 <= self.groups.clusters < len(self.labels) - self.groups.noise
            ):
                figures |= self._internal(sample, seed, verbose)
        return figures | agreement

    def has_distances(self) -> bool:
        return self.run.rows.dtype != object and self.run.parameters.get("affinity") != "precomputed"

    def _internal(self, sample: int | None, seed: int, verbose: bool) -> dict[str, float]:
        if not self.has_distances():
            raise ValueError("This run has no distances between its rows; name a column of classes with --truth.")
        rows, metric = self.run.rows, self.run.parsed_metric
        return internal_indices(rows, self.labels, metric, self.noise, sample, seed, self.device, verbose)

    def _against(self, truth: str) -> dict[str, float]:
        # A true class that is called -1 is a class like any other.
        classes = np.unique(self.run.source.classes(truth), return_inverse=True)[1]
        return {name: getattr(metrics, f"{name}_score")(classes, self.labels, noise=self.noise) for name in AGREEMENTS}


def as_text(figures: dict[str, Any]) -> str:
    rule = "left out" if figures["noise_rule"] == "exclude" else "counted as one more cluster"
    noise = f", and {figures['noise']:,} of noise, which are {rule}" if figures["noise"] else ""
    lines = [f"{figures['rows'] - figures['noise']:,} rows in {figures['clusters']:,} clusters{noise}."]
    for name, title in LINES.items():
        if name in figures:
            error = figures.get(f"{name}_standard_error")
            lines.append(f"  {title:<38}{figures[name]:.6g}" + (f" +- {error:.2g}" if error else ""))
    return "\n".join(lines)
