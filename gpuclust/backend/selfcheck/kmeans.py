"""Checks of the nearest centre, of sums by label, and of the steps of k-means."""

from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Assignment, Backend, Detail
from gpuclust.backend.selfcheck import Check, blobs
from gpuclust.backend.subcluster_protocol import Clusters, Planes, Subclusters


def search_checks(n: int) -> Iterator[Check]:
    """precision.py runs these."""
    for d in (2, 3, 7):
        yield Check(f"nearest centre, {d} columns", partial(_nearest, blobs(n, d)))
    many = max(n, n * n // 250)  # Fewer rows would not reach the fp16 filter.
    yield Check("nearest centre, tensor cores", partial(_nearest, blobs(many, 100), centres=n // 5))
    near_ties = _near_ties(many // 3, 1000)
    yield Check("nearest centre, tensor cores' rounding", partial(_nearest, near_ties, centres=n // 20))


def checks(n: int) -> Iterator[Check]:
    yield Check("nearest centre, few pairs", partial(_nearest, blobs(n, 20)))
    yield Check("nearest centre, fp16 alone", partial(_estimate, blobs(n, 100)), 0.05)
    yield Check("segment sums", partial(_sums, blobs(n, 37)))
    yield Check("steps of k-means", partial(_kmeans_steps, blobs(n, 37)))
    yield Check("a step of k-means as a CUDA graph", partial(_replayed_sums, blobs(n, 37)))
    yield Check("choice of centres to move", _moves)
    yield Check("draws of k-means++", partial(_draws, 12 * n))


def _near_ties(n: int, d: int) -> np.ndarray:
    """Two tight groups. All products in a dot product have one sign, so truncation's errors add up, and every
    centre of a group is closer to a tie than the filter can tell. If its bound were too tight, labels would differ.
    """
    random = np.random.default_rng(0)
    return np.resize([1.0, -1.0], n)[:, None] * random.uniform(1, 2, d) + 1e-3 * random.normal(size=(n, d))


def _nearest(values: np.ndarray, backend: Backend, centres: int = 300) -> list[Array]:
    points, chosen = backend.points(values), backend.asarray(values[::5][: max(centres, 4)], np.float64)
    labels = points.nearest(chosen).labels
    return [labels, points.squared_to(chosen, labels), *points.nearest(chosen, detail=Detail.RUNNER_UP)]


def _estimate(values: np.ndarray, backend: Backend) -> list[Array]:
    centres = backend.asarray(values[:40] * 1.5, np.float64)
    return [backend.points(values).quantized().estimate_nearest(centres, detail=Detail.DISTANCES).squared]


def _sums(values: np.ndarray, backend: Backend) -> list[Array]:
    (n, d), random, put = values.shape, np.random.default_rng(0), backend.asarray
    labels, weights = put(random.integers(5, size=n), np.int32), put(random.random(n))
    sums, mass = backend.xp.zeros((5, d)), backend.xp.zeros(5)
    backend.points(values).add_sums(sums, mass, labels, put(random.permutation(n)), weights)
    return [sums, mass, backend.sum_by_label(labels, weights, 5)]


def _kmeans_steps(values: np.ndarray, backend: Backend) -> list[Array]:
    k, steps, points, put = 5, backend.subclusters, backend.points(values), backend.asarray
    subclusters, centres = Subclusters.zeros(backend, k, values.shape[1]), put(values[:k], np.float64)
    planes = Planes(put(values[k : 2 * k] - values[2 * k : 3 * k], np.float64), backend.xp.zeros(k))
    clusters, found = Clusters(subclusters, centres, planes, False), points.nearest(centres, detail=Detail.RUNNER_UP)
    steps.add_rows(points, None, found, None, 2.0, planes, None, subclusters)
    steps.update(clusters)
    survey = steps.turn(clusters)
    richest = np.argsort(-to_host(survey[2]))
    steps.move(clusters, put(richest[[4, 0, 2], None]), survey[3], put(values[-1], np.float64))
    return [subclusters.rows, centres, *planes, survey, steps.penalties(clusters, 1.0)]


def _replayed_sums(values: np.ndarray, backend: Backend) -> list[Array]:
    points, xp = backend.points(values), backend.xp
    centres = backend.asarray(values[:5], np.float64)
    sums, mass, turn = xp.zeros((5, values.shape[1])), xp.zeros(5), xp.zeros(1, np.int32)

    def step() -> None:
        points.add_sums(sums, mass, (points.nearest(centres).labels + turn) % 5)
        xp.copyto(turn, turn + 1, where=mass.sum() > 0)

    if backend.replay:
        backend.replay.never_waits(points, len(values), 5)
    run: Any = backend.replay.recorder() if backend.replay else lambda _key, step: step()
    for _ in range(3):
        run(None, step)
    if getattr(run, "route", None) == "launches":
        raise RuntimeError("the capture failed, so k-means will run as plain launches")
    return [sums, mass]


def _draws(n: int, backend: Backend) -> list[Array]:
    """Odds and distances are whole numbers, so that every order of adding them gives the same sums."""
    random, put = np.random.default_rng(0), backend.asarray
    odds, quantiles = random.integers(4, size=n).astype(float), np.repeat(1 - random.random(150), 2)
    labels, (squared, offered) = random.integers(300, size=n), random.integers(50, size=(2, n)).astype(float)
    if backend.replay:
        shortage, best = backend.xp.zeros(1, np.int64), backend.xp.empty(40, np.int64)
        drawn = backend.replay.draw_rows(put(odds), put(quantiles), 151, shortage)
        found = Assignment(put(labels, np.int32), put(offered), None, None)
        backend.replay.keep_best(drawn, found, put(squared), put(odds), best)
        return [drawn, shortage, best]
    rows = list(dict.fromkeys(np.searchsorted(odds.cumsum(), quantiles * odds.sum())))
    drawn = np.array(rows + rows[:1] * (300 - len(rows)))
    savings = np.bincount(labels, np.maximum(squared - offered, 0) * odds, 300)
    return [drawn, np.ones(1, np.int64), drawn[np.argsort(-savings, kind="stable")[:40]]]


def _moves(backend: Backend) -> list[Array]:
    """Centre 0 is merged with its neighbour 1 and splits cluster 4. Centre 2 is empty, and splits cluster 5."""
    expected = np.array([[2, 0, -1], [5, 4, -1], [-1, 1, -1]])
    if not backend.replay:  # The host's rule is in centroids/, which stands on the backends.
        return [expected]
    centres = backend.asarray(np.array([0, 1, 10, 20, 30, 40.0])[:, None])
    survey = np.array([[2, 2, 0, 9, 9, 9], [2, 3, 0, 99, 99, 99], [0, 0, 0, 0.5, 7, 8], [0] * 6])
    clusters: Any = SimpleNamespace(centres=centres)
    return [backend.replay.choose_moves(backend.points(centres), clusters, backend.asarray(survey), 1.0)]
