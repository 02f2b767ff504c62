"""Colouring clusters so that neighbours on the map differ."""

import numpy as np
import scipy.sparse
from scipy.spatial import cKDTree

COLOURS = (
    *("#3b6fd4", "#f28522", "#25a366", "#e0424d", "#9457d6", "#14aec4", "#e4b310", "#e85aad"),
    *("#84b82a", "#a2622f", "#27418f", "#0d7572", "#a02064", "#6fb1f5", "#ff8f7a", "#b796ef"),
)
NEAR_ROWS, NEAR_CENTRES = 6, 8
MAX_ROWS = 20_000  # in which to look for clusters that touch
USE_COST = 0.1
ALIKE_DISTANCE = 0.3  # between colours, as fractions of red, green and blue, within which they are easy to confuse


class Colouring:
    """For a map's rows in random order. Levels with the same noise share one search for the rows that touch."""

    def __init__(self, places: np.ndarray) -> None:
        self.places = places
        self.near_rows: dict[bytes, np.ndarray] = {}

    def __call__(self, codes: np.ndarray, count: int) -> np.ndarray:
        """A place in COLOURS for each of `count` clusters. Noise has the code -1."""
        kept = codes >= 0
        places, codes, key = self.places[kept], codes[kept], np.packbits(kept).tobytes()
        sizes = np.bincount(codes, minlength=count)
        if np.count_nonzero(sizes) < 2:
            return np.arange(count) % len(COLOURS)
        places = places / (np.abs(places).max() or 1)
        if key not in self.near_rows:
            self.near_rows[key] = _nearest(places[:MAX_ROWS], NEAR_ROWS)
        return _choose(_adjacency(places, codes, sizes, self.near_rows[key]), sizes)


def _choose(beside: scipy.sparse.csr_matrix, sizes: np.ndarray) -> np.ndarray:
    """Large clusters choose first. Each takes the colour that is least like those of the clusters beside it."""
    count, chosen = len(sizes), np.arange(len(sizes)) % len(COLOURS)
    shades = np.array([list(bytes.fromhex(colour[1:])) for colour in COLOURS]) / 255
    likeness = np.exp(-np.square(shades[:, None] - shades).sum(axis=2) / ALIKE_DISTANCE**2)
    likeness += 4 * np.eye(len(COLOURS))
    costs, uses = np.zeros((count, len(COLOURS))), np.zeros(len(COLOURS))
    for cluster in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]:
        # No colour comes twice until all have come once. After that, the less used are slightly preferred.
        colour = chosen[cluster] = np.argmin(costs[cluster] + uses * (USE_COST if uses.all() else 1e9))
        uses[colour] += 1
        edges = slice(*beside.indptr[cluster : cluster + 2])
        costs[beside.indices[edges]] += beside.data[edges, None] * likeness[colour]
    return chosen


def _nearest(points: np.ndarray, k: int) -> np.ndarray:
    return cKDTree(points).query(points, min(k + 1, len(points)))[1]


def _adjacency(
    places: np.ndarray, codes: np.ndarray, sizes: np.ndarray, near_rows: np.ndarray
) -> scipy.sparse.csr_matrix:
    """How much it matters to tell two clusters apart: more if their centres are near, and if their rows mingle."""
    present = np.flatnonzero(sizes)
    centres = np.column_stack([np.bincount(codes, axis)[present] for axis in places.T]) / sizes[present, None]

    def near(nearest: np.ndarray, owners: np.ndarray) -> scipy.sparse.csr_matrix:
        n, k = nearest.shape
        pairs = np.repeat(owners, k), owners[nearest].ravel()
        return scipy.sparse.csr_matrix((np.tile(1 / np.arange(1, k + 1), n), pairs), shape=(len(sizes),) * 2)

    weights = near(_nearest(centres, NEAR_CENTRES), present) + near(near_rows, codes[:MAX_ROWS]).sqrt()
    return (weights + weights.T).tocsr()
