"""The validity indices of a finished run."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuclust import metrics
from gpuclust.cli.clusters import Groups
from gpuclust.cli.inputs import naming_files
from gpuclust.cli.runs import Run

# Up to this many rows, the indices that measure all pairs take a few seconds at most.
MAX_EXACT_ROWS = 20_000
LINES = {
    "silhouette": "Silhouette (higher is better)",
    "calinski_harabasz": "Calinski-Harabasz (higher is better)",
    "davies_bouldin": "Davies-Bouldin (lower is better)",
    "dunn": "Dunn (higher is better)",
    "rand": "Rand",
    "adjusted_rand": "Adjusted Rand",
    "fowlkes_mallows": "Fowlkes-Mallows",
    "pair_jaccard": "Pair Jaccard",
    "normalized_mutual_info": "Normalised mutual information",
}
AGREEMENTS = list(LINES)[4:]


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
        rows, labels, metric = self.run.rows, self.labels, self.run.parsed_metric
        options = {"metric": metric, "noise": self.noise, "device": self.device}
        exact = sample is None or len(labels) <= MAX_EXACT_ROWS
        size = max(len(labels), 2) if exact else sample
        score, error = metrics.silhouette_estimate(rows, labels, size, random_state=seed, verbose=verbose, **options)
        figures = {"silhouette": score, "silhouette_standard_error": error}
        if metric.name in ("euclidean", "cosine"):
            figures["calinski_harabasz"] = metrics.calinski_harabasz_score(rows, labels, **options)
            figures["davies_bouldin"] = metrics.davies_bouldin_score(rows, labels, **options)
        if exact:
            figures["dunn"] = metrics.dunn_score(rows, labels, **options)
        return figures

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
