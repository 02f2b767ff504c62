"""The coarse quantizer: a rough k-means whose centres put rows in buckets, so that a search can skip most of them.

The neighbour search, deduplication and k-means at large k all use it. It is written on the primitives alone.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.ann_protocol import EncodedRows
from gpuclust.backend.protocol import Array, Backend, Points
from gpuclust.host.sorted_keys import list_length

# More rows or iterations than these save a search less than they cost.
TRAINING_ROWS_PER_CENTRE = 40
ITERATIONS = 4


def train_centres(xp: Any, points: Points, count: int, random: np.random.Generator) -> Array:
    """Lloyd's iterations on a sample. Centres that lose all their rows are dropped, so there may be fewer."""
    n, d = points.shape
    rows = xp.asarray(random.choice(n, min(n, TRAINING_ROWS_PER_CENTRE * count), replace=False))
    centres = points.take(rows[:count])
    for _ in range(ITERATIONS):
        sums, mass = xp.zeros((len(centres), d)), xp.zeros(len(centres))
        points.add_sums(sums, mass, points.estimate_nearest(centres, rows).labels, rows)
        kept = xp.flatnonzero(mass)
        centres = sums[kept] / mass[kept][:, None]
    return centres


def near_together(centres: np.ndarray) -> np.ndarray:
    """An order in which near centres tend to be adjacent: halve them along their main axis, and each half again."""
    if len(centres) <= 4:
        return np.arange(len(centres))
    centred = centres - centres.mean(axis=0)
    centred /= np.abs(centred).max() or 1
    along = centred[:, np.square(centred).sum(axis=0).argmax()]
    for _ in range(6):
        along = centred @ (along @ centred) / (np.abs(along).max() or 1)
    halves = np.array_split(np.argsort(along, kind="stable"), 2)
    return np.concatenate([half[near_together(centres[half])] for half in halves])


class CoarseQuantizer(NamedTuple):
    backend: Backend
    centres: Array  # (buckets, d) float64

    @property
    def size(self) -> int:
        return len(self.centres)

    def probes(self, rows: EncodedRows, count: int, start: int = 0, stop: int | None = None) -> Array:
        """The `count` nearest buckets of rows start..stop, nearest first, as int32. A row's own bucket is its first."""
        return self.ranked(rows, count, start, stop)[:, :count].astype(np.int32)

    def ranked(self, rows: EncodedRows, count: int, start: int = 0, stop: int | None = None) -> Array:
        """The same as lists of at least `count` keys (see host/sorted_keys.py)."""
        xp, ann = self.backend.xp, self.backend.ann
        n = len(range(rows.points.shape[0])[start:stop])
        centres = ann.encode(self.backend.points(self.centres), rows.exact, like=rows)
        # This is itself a scan, of one bucket that holds all the centres.
        asking, bucket = (ann.group(xp.zeros((size, 1), np.int32), 1) for size in (n, self.size))
        lists = ann.empty_lists(n, list_length(count))
        ann.scan(rows, start, asking, lists, centres, bucket)
        return lists
