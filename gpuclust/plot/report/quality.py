"""The validity indices that the report shows."""

from typing import Any

import numpy as np

from gpuclust.backend.metric import Metric
from gpuclust.metrics.groups import Groups
from gpuclust.metrics.summary import INTERNAL_TITLES, internal_indices
from gpuclust.plot.report.render import Figure

# The silhouette's sample is measured against all rows: as many as about this many multiply-adds allow, within limits.
SILHOUETTE_WORK, SILHOUETTE_ROWS = 2e10, (100, 2000)
# A distance costs about this many multiply-adds besides those of its columns.
DISTANCE_WORK = 100


def quality_figures(rows: Any, groups: Groups, metric: Metric, seed: Any, device: str) -> list[Figure]:
    """Those that are defined for the clusters, without the noise."""
    n, d = rows.shape
    if not 2 <= groups.clusters < n - groups.noise:
        return []
    size = int(np.clip(SILHOUETTE_WORK / (n * (d + DISTANCE_WORK)), *SILHOUETTE_ROWS))
    labels = np.where(groups.is_cluster[groups.codes], groups.codes, -1)
    found = internal_indices(rows, labels, metric, "exclude", size, seed, device, False)
    error = found.pop("silhouette_standard_error")
    shown = {name: f"{value:,.0f}" if value >= 1000 else f"{value:.3g}" for name, value in found.items()}
    shown["silhouette"] = f"{found['silhouette']:.3f}" + f" ± {error:.3f}" * bool(error)
    titles = {name: INTERNAL_TITLES[name].rstrip(")").partition(" (") for name in shown}
    return [Figure(title, shown[name], remark) for name, (title, _, remark) in titles.items()]
