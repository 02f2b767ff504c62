"""The k-nearest-neighbour (kNN) graph: what every search returns and every graph method takes."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from gpuclust.atomic import atomic_write
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array
from gpuclust.persistence.model_file import DAMAGE

FORMAT, FORMAT_VERSION = "gpuclust-graph", 1
CHECKED_ROWS = 1 << 15  # at a time


@dataclass(frozen=True, eq=False)
class KnnGraph:
    """The k nearest rows of a set to each of its own rows, or to each of some queries.

    Attributes
    ----------
    indices : array of shape (m, k)
        Row numbers, nearest first. In a set against itself, a row lists its copies but never itself.
    distances : array of shape (m, k)
        Their true distances.
    n_rows : int
        The rows of the set that was searched.
    metric : str
    recall : float
        The measured fraction of the listed rows that are as near as the true k-th neighbour; 1 for an exact search.
    has_queries : bool
        Whether the m rows are separate queries, rather than the set itself.
    """

    indices: Array
    distances: Array
    n_rows: int
    metric: str = "euclidean"
    recall: float = 1.0
    has_queries: bool = False

    @property
    def k(self) -> int:
        return self.indices.shape[1]

    def __len__(self) -> int:
        return len(self.indices)

    def __repr__(self) -> str:
        return f"KnnGraph({len(self):,} x {self.k}, metric={self.metric!r}, recall={self.recall:.3f})"

    def nearest(self, k: int) -> KnnGraph:
        """The graph of each row's first k neighbours. It keeps the `recall` that was measured for all of them."""
        if not 1 <= k <= self.k:
            raise ValueError(f"The graph has {self.k} neighbours for each row, but {k} are needed.")
        return self if k == self.k else replace(self, indices=self.indices[:, :k], distances=self.distances[:, :k])

    def to_host(self) -> KnnGraph:
        """The graph as NumPy arrays."""
        return replace(self, indices=to_host(self.indices), distances=to_host(self.distances))

    def to_sparse(self) -> scipy.sparse.csr_matrix:
        """The (m, n_rows) matrix of distances that `metric="precomputed"` takes. A distance of 0 is stored."""
        starts = np.arange(0, len(self) * self.k + 1, self.k)
        arrays = to_host(self.distances).flatten(), to_host(self.indices).flatten(), starts
        return scipy.sparse.csr_matrix(arrays, shape=(len(self), self.n_rows))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph to `path` as a .npz archive, atomically and without pickle. `KnnGraph.load` reads it."""
        with atomic_write(path) as file:
            np.savez(file, format=FORMAT, format_version=FORMAT_VERSION, **vars(self.to_host()))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> KnnGraph:
        """Read a graph that `save` or `gpuclust neighbors` wrote."""
        with open(path, "rb") as file:
            try:
                with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                    if arrays["format"].item() != FORMAT:
                        raise ValueError(f"its format is {arrays['format'].item()!r}")
                    if (version := arrays["format_version"].item()) == FORMAT_VERSION:
                        facts = (arrays[name].item() for name in ("n_rows", "metric", "recall", "has_queries"))
                        return cls(arrays["indices"], arrays["distances"], *facts).checked()
            except DAMAGE as error:
                raise ValueError(f"{path} is damaged or is not a gpuclust graph ({error}).") from error
        raise ValueError(f"{path} has graph format {version}, which needs a newer gpuclust.")

    def checked(self) -> KnnGraph:
        """This graph, if its arrays, on the host, are those of a kNN graph. Otherwise, an error."""
        indices, distances = self.indices, self.distances
        if indices.ndim != 2 or indices.shape != distances.shape or not indices.size:
            raise ValueError(f"The graph has indices of shape {indices.shape} and distances of {distances.shape}")
        if indices.dtype.kind != "i" or int(indices.min()) < 0 or int(indices.max()) >= self.n_rows:
            raise ValueError(f"The graph's indices are not all row numbers below {self.n_rows}")
        if not (float(distances.min()) >= 0 and float(distances.max()) < np.inf):
            raise ValueError("The graph's distances are not all finite and at least 0")
        for start in range(0, len(self), CHECKED_ROWS):
            rows = np.arange(start, min(start + CHECKED_ROWS, len(self)))
            listed = np.sort(indices[rows])
            for wrong, fault in (
                (np.diff(distances[rows]) < 0, "does not list its nearest neighbours first"),
                (np.diff(listed) == 0, "lists a neighbour twice"),
                ((listed == rows[:, None]) & (not self.has_queries), "lists itself"),
            ):
                if wrong.any():
                    raise ValueError(f"Row {rows[wrong.any(axis=1).argmax()]} of the graph {fault}")
        return self
