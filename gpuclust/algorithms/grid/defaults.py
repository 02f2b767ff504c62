"""Choosing a grid and a threshold: those under which the method, on a sample, agrees best with the pilot clustering."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpuclust.structures import density_peaks

# Intervals on an axis, over those of the rule of thumb, and thresholds, over the density around the typical row.
# Of equally good settings the earliest is taken.
REFINEMENTS = (1, 1.4, 0.7, 2, 2.8, 0.5)
USUAL_FRACTION = 0.25
FRACTIONS = (USUAL_FRACTION, 0.4, 0.1, 0.55, 0.7, 0.85, 1.0, 1.2)


class Pilot(NamedTuple):
    columns: np.ndarray  # (d, m) rows within the grid's bounds
    labels: np.ndarray

    @classmethod
    def of(cls, bounds: np.ndarray, sample: np.ndarray) -> "Pilot | None":
        """The pilot of a (d, m) sample, measured in the grid's spans so that the columns' units do not matter."""
        low, high = bounds[:, :, None]
        columns = sample[:, ((sample >= low) & (sample <= high)).all(axis=0)]
        columns = np.ascontiguousarray(columns[:, density_peaks.pilot_rows(columns.shape[1])], np.float64)
        varies = bounds[1] > bounds[0]
        labels = (
            density_peaks.pilot_labels(((columns - low)[varies] / (high - low)[varies]).T) if varies.any() else None
        )
        return None if labels is None else cls(columns, labels)

    def choose(
        self, usual: int, most: int, trials: Callable[[int], Iterator[tuple[float, np.ndarray]]]
    ) -> tuple[int, float]:
        """The best number of intervals near the `usual`, and its threshold.

        `trials(n_cells)` gives thresholds, each with its labels of the pilot's rows.
        """
        sizes = dict.fromkeys(min(max(round(usual * factor), 2), most) for factor in REFINEMENTS)
        tried = (((size, threshold), labels) for size in sizes for threshold, labels in trials(size))
        return density_peaks.best_setting(self.labels, tried)
