"""Complete and average linkage by the nearest-neighbour chain, in O(n^2) time.

See Müllner, Modern hierarchical, agglomerative clustering algorithms (arXiv 1109.2378). Ties are settled as in
SciPy: the chain's previous cluster wins, then the lowest row, and a merged cluster takes the higher row.

A merge rewrites a row of the matrix but not its column, which would miss the cache at every entry. Instead a row
fetches the entries of the clusters that are newer than itself when it is next read, by when many have merged again.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.algorithms.hierarchical.distance_matrix import blank_merges, first_least, in_steps
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.host.jit import kernel
from gpuclust.structures.dendrogram import linkage_from_edges
from gpuclust.structures.spanning_tree import Edges


class _Chain(NamedTuple):
    matrix: np.ndarray
    sizes: np.ndarray  # float64
    penalties: np.ndarray  # infinite for a row that is gone, else 0
    seen: np.ndarray  # how many merges each row is up to date with
    made: np.ndarray  # the merge that made each row's cluster; -1 for a single row, or one that is gone
    links: np.ndarray  # the chain's length, then its clusters
    newer: np.ndarray  # scratch
    merges: Edges


def chain_linkage(matrix: np.ndarray, average: bool, progress: Progress) -> np.ndarray:
    """SciPy's linkage matrix of a symmetric distance matrix, which is overwritten."""
    n = len(matrix)
    merges, (seen, links, newer) = blank_merges(n), np.zeros((3, n + 1), np.int64)
    chain = _Chain(matrix, np.ones(n), np.zeros(n), seen, np.full(n, -1), links, newer, merges)
    in_steps(lambda start, stop: _follow(chain, average, start, stop), n - 1, n, progress)
    return linkage_from_edges(*merges)


@kernel(allocates=False)
def _catch_up(chain: _Chain, row: int, done: int) -> None:
    # Listing first leaves the fetches free of branches, so that many cache misses overlap.
    count, newer, matrix = 0, chain.newer, chain.matrix
    for number in range(chain.seen[row], done):
        other = chain.merges.second[number]
        newer[count] = other
        count += chain.made[other] == number
    for place in range(count):
        matrix[row, np.uint64(newer[place])] = matrix[np.uint64(newer[place]), row]
    chain.seen[row], chain.matrix[row, row] = done, np.inf


@kernel(allocates=False)
def _follow(chain: _Chain, average: bool, start: int, stop: int) -> None:
    matrix, sizes, links, merges = chain.matrix, chain.sizes, chain.links, chain.merges
    length = links[0]
    for number in range(start, stop):
        if not length:
            length, links[1] = 1, first_least(chain.penalties, chain.penalties)
        while True:
            last = links[length]
            _catch_up(chain, last, number)
            nearest = first_least(matrix[last], chain.penalties)
            if length > 1 and matrix[last, links[length - 1]] <= matrix[last, nearest]:
                break
            length += 1
            links[length] = nearest
        previous = links[length - 1]
        length -= 2
        _catch_up(chain, previous, number)
        gone, kept = min(last, previous), max(last, previous)
        merges.first[number], merges.second[number], merges.weights[number] = gone, kept, matrix[gone, kept]
        line, other, weight, other_weight = matrix[kept], matrix[gone], sizes[kept], sizes[gone]
        if average:
            for j in range(len(line)):
                mean = (weight * line[j] + other_weight * other[j]) / (weight + other_weight)
                # A mean rounded below both its terms could lead the chain back into itself.
                line[j] = max(mean, min(line[j], other[j]))
        else:
            for j in range(len(line)):
                line[j] = max(line[j], other[j])
        sizes[kept], chain.penalties[gone] = weight + other_weight, np.inf
        chain.made[gone], chain.made[kept], chain.seen[kept] = -1, number, number + 1
    links[0] = length
