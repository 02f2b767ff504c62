"""The validity indices that need no true classes, together."""

from typing import Any

import numpy as np

from gpuclust.backend.metric import Metric
from gpuclust.metrics.dispersion import calinski_harabasz_score, davies_bouldin_score
from gpuclust.metrics.dunn import dunn_score
from gpuclust.metrics.silhouette import silhouette_estimate

# Up to this many rows, the indices that measure all pairs take a few seconds at most.
MAX_EXACT_ROWS = 20_000
INTERNAL_TITLES = {
    "silhouette": "Silhouette (higher is better)",
    "calinski_harabasz": "Calinski-Harabasz (higher is better)",
    "davies_bouldin": "Davies-Bouldin (lower is better)",
    "dunn": "Dunn (higher is better)",
}


def internal_indices(
    rows: Any, labels: np.ndarray, metric: Metric, noise: str, sample: int | None, seed: Any, device: str, verbose: bool
) -> dict[str, float]:
    """The indices that the metric allows. Those of a large set use `sample` rows, unless it is None."""
    options: dict[str, Any] = {"metric": metric, "noise": noise, "device": device}
    exact = sample is None or len(labels) <= MAX_EXACT_ROWS
    size = max(len(labels), 2) if exact or sample is None else sample
    score, error = silhouette_estimate(rows, labels, size, random_state=seed, verbose=verbose, **options)
    figures = {"silhouette": score, "silhouette_standard_error": error}
    if metric.name in ("euclidean", "cosine"):
        figures["calinski_harabasz"] = calinski_harabasz_score(rows, labels, **options)
        figures["davies_bouldin"] = davies_bouldin_score(rows, labels, **options)
    if exact:
        figures["dunn"] = dunn_score(rows, labels, **options)
    return figures
