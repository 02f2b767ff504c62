"""Where clusters of map points lie on the Earth."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.data.dataset import Dataset
from gpuclust.data.inputs import as_dataset

if TYPE_CHECKING:
    from gpuclust.metrics.groups import Groups

EARTH_RADIUS_METRES = 6_371_008.8
BLOCK_ROWS = 2**18


class SphereDataset(Dataset):
    """Points of the unit sphere, from (latitude, longitude) in radians. Unlike angles, they can be averaged."""

    def __init__(self, angles: Dataset) -> None:
        self.angles, self.shape, self.dtype = angles, (len(angles), 3), np.dtype(np.float64)

    def blocks(self, max_rows: int, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        for block in self.angles.blocks(max_rows, start, stop):
            latitude, longitude = to_host(block).astype(np.float64).T
            ring = np.cos(latitude)
            yield np.column_stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)])


def locate_groups(rows: Any, groups: Groups) -> dict[str, np.ndarray]:
    """The centre of each cluster in degrees, and its distance to the farthest row; NaN for noise. Rows are radians."""
    sphere, k = SphereDataset(as_dataset(rows)), len(groups.labels)
    centres, chords = np.zeros((k, 3)), np.zeros(k)
    for points, codes in _with_codes(sphere, groups.codes):
        centres += np.column_stack([np.bincount(codes, axis, k) for axis in points.T])
    centres /= np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1e-300)
    for points, codes in _with_codes(sphere, groups.codes):
        np.maximum.at(chords, codes, np.linalg.norm(points - centres[codes], axis=1))
    x, y, z = centres.T
    columns = {
        "latitude": np.degrees(np.arctan2(z, np.hypot(x, y))),
        "longitude": np.degrees(np.arctan2(y, x)),
        "radius_metres": 2 * np.arcsin(np.minimum(chords / 2, 1)) * EARTH_RADIUS_METRES,
    }
    return {name: np.where(groups.is_cluster, values, np.nan) for name, values in columns.items()}


def _with_codes(dataset: Dataset, codes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    start = 0
    for block in dataset.blocks(BLOCK_ROWS):
        yield block, codes[start : start + len(block)]
        start += len(block)
