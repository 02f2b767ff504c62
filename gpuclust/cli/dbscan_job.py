"""The fit of `gpuclust dbscan`, which estimates eps if none was given."""

from typing import Any

import numpy as np

from gpuclust.algorithms.radius import estimate_eps
from gpuclust.backend import get_backend
from gpuclust.cli.advice import distance_text
from gpuclust.cli.fitting import FitJob
from gpuclust.cli.options import parse_distance
from gpuclust.data.inputs import as_dataset
from gpuclust.data.sampling import take_rows
from gpuclust.structures.density_peaks import pilot_rows


class DbscanJob(FitJob):
    estimate: str | None = None  # as --eps would take it

    def run(self) -> str:
        summary = super().run()
        if self.estimate is None:
            return summary
        return f"Estimated --eps {self.estimate} from the distances to neighbours; give --eps to change it.\n{summary}"

    def _fit(self, rows: Any, y: np.ndarray | None, weights: np.ndarray | None) -> dict[str, np.ndarray]:
        model = self.model
        if self.out.record["options"]["eps"] is None:
            fitted = as_dataset(rows)
            if self._takes_sample:
                # A sample is sparser than the whole, and needs a wider radius.
                fitted = take_rows(fitted, pilot_rows(len(fitted), self.sample or 0), keep_sparse=True)
            backend = get_backend(self.device)
            with backend.active():
                # The margin keeps rounding to three digits from leaving out neighbours that lie on a lattice.
                eps = 1.005 * estimate_eps(fitted, model.min_samples, model._metric, backend)
            self.estimate = distance_text(eps, model.metric)
            model.eps = parse_distance(self.estimate, model.metric)
        return super()._fit(rows, y, weights)
