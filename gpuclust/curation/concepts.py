"""Groups of even extent, whatever their mass, to which a balanced sample gives even shares.

k-means spends its centres where the rows are many. Average linkage of those centres, each counted once, merges the
centres of a common concept again, and leaves a rare one alone.
"""

import math

import numpy as np

from gpuclust.algorithms.hierarchical.distance_matrix import host_distances
from gpuclust.algorithms.hierarchical.neighbor_chain import chain_linkage
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import quiet
from gpuclust.curation.representatives import Sampler
from gpuclust.structures.dendrogram import cut_by_count

ROWS_PER_CONCEPT = 2.5  # of the sample
CENTRES_PER_CONCEPT = 8
MIN_CENTRES = 512
# A merge joins groups that are plainly apart if it is this many times as high as the one before: the greater figure
# always suffices, and the lesser one if the groups themselves show no structure.
MIN_GAP = 1.1
SURE_GAP = 2.5


def concept_labels(sampler: Sampler, rows: np.ndarray, quota: int) -> np.ndarray:
    """A group for each of the rows, for a sample of `quota` of them."""
    backend, wanted = sampler.backend, math.ceil(quota / ROWS_PER_CONCEPT)
    k = min(max(CENTRES_PER_CONCEPT * wanted, MIN_CENTRES), sampler.max_centres, len(rows))
    if quota in (1, len(rows)):
        return np.zeros(len(rows), np.int64)
    centres, typical = sampler.kmeans(rows, k)
    if len(centres) == 1:
        return np.zeros(len(rows), np.int64)
    # The mean of many rows is nearer to everything than any of them is, so a typical row stands in for each centre.
    index = backend.pairs.index(backend.points(sampler.executor.take(typical)), Metric())
    linkage = chain_linkage(host_distances(index, backend), True, quiet)
    count = _separated_count(linkage, quota) or min(max(wanted, 2), max(k // 4, 2), len(centres))
    return cut_by_count(linkage, count)[sampler.labels(rows, centres)]


def _separated_count(linkage: np.ndarray, max_count: int) -> int | None:
    """The most groups that a gap in the heights sets apart. A finer cut would favour the large ones."""
    heights = linkage[::-1, 2]
    # The lowest merges differ by chance, so they are left out.
    for count in range(min(max_count, len(heights) // 2), 1, -1):
        above, below, usual = heights[count - 2], heights[count - 1], heights[(count + len(heights)) // 2]
        is_gap = above > SURE_GAP * below or (above > MIN_GAP * below and above * usual > below**2)
        # A gap that only parts single outliers from the rest says nothing of the rest.
        if is_gap and np.count_nonzero(np.bincount(cut_by_count(linkage, count)) > 1) > 1:
            return count
    return None
