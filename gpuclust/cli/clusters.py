"""Describing clusters: their sizes, their spread and their most typical rows."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from gpuclust.cli.inputs import Input
from gpuclust.metrics.groups import Groups, lowest_rows

TYPICAL_ROWS = 5


def cluster_table(
    groups: Groups, distance: np.ndarray | None, probability: np.ndarray | None, source: Input
) -> dict[str, Any]:
    """The columns of clusters.parquet. Without distances, the likeliest rows are typical, or else the first."""
    spread = np.full(len(groups.labels), np.nan)
    if distance is not None:
        spread = np.where(groups.is_cluster, np.bincount(groups.codes, distance) / groups.sizes, np.nan)
    ranks = distance if distance is not None else np.zeros(len(groups.codes)) if probability is None else -probability
    rows = lowest_rows(groups, ranks, TYPICAL_ROWS)
    offsets = np.searchsorted(groups.codes[rows], np.arange(len(groups.labels) + 1))
    typical = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), source.ids(rows))
    return {"label": groups.labels, "size": groups.sizes, "spread": spread, "typical_ids": typical}
