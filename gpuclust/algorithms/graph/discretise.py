"""Two ways from a spectral embedding to labels that rotate it toward the axes, where k-means would search."""

import numpy as np
import scipy.linalg

MAX_ROTATIONS = 30


def labels_by_pivots(embedding: np.ndarray) -> np.ndarray:
    """Damle, Minden and Ying (2019): pivoted QR picks a row of each cluster, and those are turned onto the axes."""
    pivots = scipy.linalg.qr(embedding.T, mode="r", pivoting=True)[1][: embedding.shape[1]]
    return np.abs(embedding @ _nearest_rotation(embedding[pivots].T)).argmax(axis=1)


def labels_by_rotation(embedding: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Yu and Shi (2003): alternate between the labels nearest to the rotated rows, and the rotation that fits them."""
    rows, k = _unit(_unit(embedding.T).T), embedding.shape[1]
    # The first axes are rows as nearly orthogonal as a greedy search finds.
    axes, overlap = [rows[random.integers(len(rows))]], np.where(rows.any(axis=1), 0.0, np.inf)
    for _ in range(1, k):
        overlap += np.abs(rows @ axes[-1])
        axes.append(rows[overlap.argmin()])
    labels = (rows @ np.transpose(axes)).argmax(axis=1)
    for _ in range(MAX_ROTATIONS):
        sums = np.array([np.bincount(labels, column, k) for column in rows.T])
        before, labels = labels, (rows @ _nearest_rotation(sums)).argmax(axis=1)
        if np.array_equal(before, labels):
            break
    return labels


def _nearest_rotation(matrix: np.ndarray) -> np.ndarray:
    return scipy.linalg.polar(matrix)[0]


def _unit(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
