"""Moving the least useful centres to where they save the most.

subcluster_protocol.py gives what splitting each cluster saves. Removing a centre costs at most the sum over its
rows of (squared distance to the runner-up - squared distance to it), and at most what merging it with the nearest
centre costs, by the formula of a split. A centre moves when another cluster's saving passes its cost. The rule is
e-means' revival (Bessa et al., arXiv 2611.09501), with each cluster's two measured sub-clusters in place of a Gaussian
along the principal axis.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Backend, Detail, Points
from gpuclust.backend.subcluster_protocol import TINY, Clusters, Planes
from gpuclust.centroids.steps import row_dots


def first_planes(backend: Backend, centres: Array, random: np.random.Generator) -> Planes:
    normals = backend.zeros(*centres.shape)
    normals[...] = backend.asarray(random_normal(centres, random))
    return Planes(normals, row_dots(backend.xp, normals, centres))


def rearrange(backend: Backend, clusters: Clusters, trust: float, random: np.random.Generator) -> int:
    """Turn the planes, and move centres whose cost is below `trust` times a saving, in place. Returns how many."""
    survey = backend.subclusters.turn(clusters)
    mass, removal, savings, _ = to_host(survey)
    moves = _choose_moves(backend, clusters.centres, mass, removal, trust * savings)
    if moves.size:
        normal = backend.asarray(random_normal(clusters.centres, random))
        backend.subclusters.move(clusters, backend.asarray(moves), survey[3], normal)
    return moves.shape[1]


def rearrange_on_device(backend: Backend, points: Points, clusters: Clusters, trust: float, normal: Array) -> Array:
    """The same with no wait, for a replayed step over these points. Returns the moves, padded with -1."""
    assert backend.replay
    survey = backend.subclusters.turn(clusters)
    moves = backend.replay.choose_moves(points, clusters, survey, trust)
    backend.subclusters.move(clusters, moves, survey[3], normal)
    return moves


def random_normal(centres: Array, random: np.random.Generator) -> np.ndarray:
    return random.random(centres.shape[1]) - 0.5


def _choose_moves(
    backend: Backend, centres: Array, mass: np.ndarray, removal: np.ndarray, savings: np.ndarray
) -> np.ndarray:
    """Three rows: a centre that moves, the cluster that it splits, and the one that it is merged with or else -1.

    The cheapest centres are paired with the most rewarding clusters. kernels/moves.cu does the same on a GPU.
    """
    cheapest, richest = np.argsort(removal), np.argsort(-savings)
    # Of two neighbours, merging costs about half of removing the lighter, or more.
    candidates = cheapest[: np.count_nonzero(removal[cheapest] / 2 < savings[richest])]
    moves: list[tuple[int, int, int]] = []
    if len(candidates) and len(centres) > 1:
        found = backend.points(centres).nearest(centres, backend.asarray(candidates), Detail.RUNNER_UP)
        nearest = to_host(found.labels)
        merge_targets = np.where(nearest == candidates, to_host(found.second), nearest)
        a, b = mass[candidates], mass[merge_targets]
        merging = a / np.maximum(a + b, TINY) * b * to_host(found.runner_up)
        costs = np.minimum(removal[candidates], merging)
        merged = np.where((costs > 0) & (costs < removal[candidates]), merge_targets, -1)
        # A cost holds only while the neighbour that inherits the rows stays where it is.
        bound = np.where(costs > 0, merge_targets, candidates)
        order = np.argsort(costs)
        offers = zip(*(column[order].tolist() for column in (candidates, bound, merged, costs)), strict=True)
        moves = _pair_up(offers, zip(richest.tolist(), savings[richest].tolist(), strict=True))
    return np.array(moves, np.int64).reshape(-1, 3).T


def _pair_up(offers: Iterator[tuple[Any, ...]], targets: Iterator[tuple[int, float]]) -> list[tuple[int, int, int]]:
    """Each centre in turn takes the unused cluster whose split saves most, while the saving passes the cost."""
    moves: list[tuple[int, int, int]] = []
    busy: set[int] = set()
    for centre, neighbor, merge_target, cost in offers:
        if centre in busy or neighbor in busy:
            continue
        for target, saving in targets:
            if saving <= cost:
                return moves
            if target not in busy and target != centre and target != merge_target:
                moves.append((centre, target, merge_target))
                busy.update((centre, neighbor, target))
                break
    return moves
