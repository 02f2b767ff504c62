"""Moving the least useful centres to where they save the most.

subcluster_protocol.py gives what splitting each cluster saves. Removing a centre costs at most the sum over its
rows of (squared distance to the runner-up - squared distance to it), and at most what merging it with the nearest
centre costs, by the formula of a split. A centre moves when another cluster's saving passes its cost. The rule is
e-means' revival (Bessa et al., arXiv 2611.09501), with each cluster's two measured sub-clusters in place of a Gaussian
along the principal axis.
"""

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.move_rule import Ranking, pair_up, rank_candidates
from gpuclust.backend.protocol import Array, Assignment, Backend, Detail, Points
from gpuclust.backend.subcluster_protocol import Clusters, Planes
from gpuclust.centroids.steps import row_dots


def first_planes(backend: Backend, centres: Array, random: np.random.Generator) -> Planes:
    normals = backend.zeros(*centres.shape)
    normals[...] = backend.asarray(random_normal(centres, random))
    return Planes(normals, row_dots(backend.xp, normals, centres))


def rearrange(backend: Backend, clusters: Clusters, trust: float, random: np.random.Generator) -> int:
    """Turn the planes, and move centres whose cost is below `trust` times a saving, in place. Returns how many."""
    survey = backend.subclusters.turn(clusters)
    moves = _choose_moves(backend, clusters.centres, to_host(survey), trust)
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


def _choose_moves(backend: Backend, centres: Array, survey: np.ndarray, trust: float) -> np.ndarray:
    """Three rows: a centre that moves, the cluster that it splits, and the one that it is merged with or else -1."""
    ranking, moves, count = Ranking.empty(len(centres)), np.empty((3, len(centres)), np.int64), 0
    if len(candidates := ranking.by_removal[: rank_candidates(survey, trust, ranking)]):
        near = backend.points(centres).nearest(centres, backend.asarray(candidates), Detail.RUNNER_UP)
        count = pair_up(survey, trust, ranking, Assignment(*map(to_host, near)), moves)
    return moves[:, :count]
