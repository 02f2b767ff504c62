"""k-means' steps in one kernel, against the separate primitives and against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs

from gpuclust import KMeans, config_context
from gpuclust.backend.cpu.backend import CPU
from gpuclust.backend.protocol import Detail
from gpuclust.backend.subcluster_protocol import MASS, Closing, Clusters, Planes, Schedule, Subclusters
from gpuclust.centroids.moves import first_planes
from gpuclust.data.executor import batch_offsets
from tests.backend.test_nearest_routes import needs_int8


def blobs(n, d, centres=30):
    return make_blobs(n, d, centers=centres, cluster_std=4, random_state=0)[0]


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"weights": True}], ids=str)
@pytest.mark.parametrize(
    ("n", "d", "k"),
    [(5003, 12, 7), (9001, 3, 300), (20_011, 30, 400), (3001, 2, 40), pytest.param(300, 700, 20, marks=needs_int8)],
)
def test_exact_searches_give_the_centres_of_separate_steps(force_route, n, d, k, options):
    """These are direct and in lanes, in blocks and grouped, mini-batches and full passes. The last is one batch."""
    X, options = blobs(n, d), dict(options)
    weights = np.random.default_rng(0).random(n) if options.pop("weights", False) else None
    models = []
    for route in "fused", "separate":
        force_route("kmeans_steps", route)
        models.append(KMeans(k, random_state=0, device="cpu", **options).fit(X, sample_weight=weights))
    # Two centres that are each other's nearest cost the same to merge, so rounding may swap their numbers.
    assert models[0].n_iter_ == models[1].n_iter_
    assert cdist(*(model.cluster_centers_ for model in models)).min(axis=1).max() < 1e-7


def test_rows_that_float32_cannot_settle_are_searched_in_float64(force_route):
    force_route("kmeans_steps", "fused")
    cloud = np.random.default_rng(0).standard_normal((10_000, 10))
    alone = KMeans(30, random_state=0, device="cpu").fit(cloud).inertia_
    assert KMeans(60, random_state=0, device="cpu").fit(np.vstack([cloud - 1e7, cloud + 1e7])).inertia_ < 2.02 * alone


@pytest.mark.parametrize(("d", "k"), [(8, 50), (40, 5), (200, 400)])
def test_same_bits_on_any_number_of_threads(routes_taken, d, k):
    X, centres = blobs(20_000, d), set()
    for threads in 1, 2, 9:
        with config_context(threads=threads):
            centres.add(KMeans(k, random_state=0, device="cpu").fit(X).cluster_centers_.tobytes())
    assert len(centres) == 1
    assert set(routes_taken("kmeans_steps")) == {"fused"} or (d > 32 and not CPU.points(X).rounding)


@needs_int8
@pytest.mark.parametrize("scale", [1, 1e120, 1e-120])
def test_sums_of_codes_are_those_of_the_decoded_rows(scale):
    random, (n, d, k) = np.random.default_rng(0), (3000, 130, 70)
    points = CPU.points((random.normal(size=(n, d)) * random.lognormal(size=(n, 1)) + 50) * scale).quantized()
    rows, weights = random.permutation(n), random.random(n) * random.integers(0, 2, n) * 1e30
    X = points.take(rows)
    # From no rows to more than one float32 sum takes.
    found = points.estimate_nearest(X[:k], rows, Detail.RUNNER_UP)
    found.labels[:] = np.minimum(random.zipf(1.5, n), k - 1)
    normals, total = random.normal(size=(k, d)) * scale, Subclusters.zeros(CPU, k, d)
    planes = Planes(normals, normals @ X.mean(axis=0))
    CPU.subclusters.add_rows(points, rows, found._replace(squared=0 * weights), weights, 0.3, planes, None, total)
    subclusters = 2 * found.labels + ((X * normals[found.labels]).sum(axis=1) > planes.offsets[found.labels])
    shares = 0.3 * weights * (subclusters == np.arange(2 * k)[:, None])
    assert_allclose(total.tallies[:, MASS], shares.sum(axis=1))
    assert_allclose(total.rows, shares @ X, rtol=1e-6)


@pytest.fixture(params=[False, True], ids=["euclidean", "spherical"])
def closed(request):
    """One closing batch of all rows, with shortlists."""
    random, (n, d, k) = np.random.default_rng(0), (2000, 160, 403)
    points = CPU.points(blobs(n, d), request.param).quantized()
    X, weights = points.take(), random.random(n) + 0.5
    centres = (X[:k] + X[k : 2 * k] + X[2 * k : 3 * k]) / 3
    fused = CPU.fused_steps(points, weights, centres, n, 0.0)
    lists = np.empty((n, fused.shortlist_length), np.int32)
    closing = Closing(np.zeros((k, d)), np.zeros(k), np.empty((2, n), np.int32), lists)
    clusters = Clusters(Subclusters.zeros(CPU, k, d), centres.copy(), first_planes(CPU, centres, random), request.param)
    each = np.zeros(1, np.int64), np.ones(1), np.array([True]), np.array([False]), np.zeros((1, d))
    fused(clusters, Schedule(1, batch_offsets(n, 1, 0), *each, 0.0, 1.0), closing)
    return X, weights, centres, closing, fused.shortlist_search(closing, request.param), request.param


@needs_int8
def test_shortlists_are_the_nearest_centres(closed):
    X, weights, centres, closing, *_ = closed
    squared, lists = cdist(X, centres, "sqeuclidean"), closing.shortlists
    assert_array_equal(lists[:, 0], closing.choices[0])
    assert_allclose(closing.mass, np.bincount(lists[:, 0], weights, len(centres)))
    assert_allclose(closing.rows, (weights * (lists[:, 0] == np.arange(len(centres))[:, None])) @ X, atol=1e-3)
    for distances, listed in zip(squared, lists, strict=True):
        listed = listed[listed >= 0]
        assert len(set(listed)) == len(listed) > 8
        if len(listed) < lists.shape[1]:
            assert distances[listed].max() <= 1.02 * np.delete(distances, listed).min()


@needs_int8
def test_the_best_of_a_shortlist_lowers_the_loss_most(closed):
    X, weights, _, closing, search, spherical = closed
    sums, mass, own, lists = closing.rows, closing.mass, closing.choices[0], closing.shortlists.copy()

    def explained(j, row=0, weight=0):
        length = np.linalg.norm(sums[j] + weight * X[row])
        return length if spherical else length**2 / max(mass[j] + weight, 1e-9)

    best, missed, possible = search(np.arange(len(X)), own, weights), 0, 0
    for row in np.flatnonzero(np.bincount(own)[own] > 1)[:500]:
        leaving = explained(own[row], row, -weights[row]) - explained(own[row])
        others = [j for j in lists[row, 1:] if j >= 0 and mass[j]]
        gains = {own[row]: 0} | {j: leaving + explained(j, row, weights[row]) - explained(j) for j in others}
        possible += max(gains.values())
        missed += max(gains.values()) - gains[best[row]]
        assert {own[row], best[row]} <= set(closing.shortlists[row]) <= {*lists[row], -1}
    assert 0 <= missed < 0.01 * possible


@needs_int8
def test_shortlists_save_a_pass_and_lose_nothing(force_route):
    X = np.random.default_rng(0).standard_normal((12_000, 24)) @ np.random.default_rng(1).standard_normal((24, 200))
    models = []
    for route in "fused", "separate":
        force_route("kmeans_steps", route)
        models.append(KMeans(600, random_state=0, device="cpu").fit(X))
    assert models[0].n_iter_ < models[1].n_iter_ and models[0].inertia_ < models[1].inertia_
    force_route("kmeans_steps", "fused")
    with config_context(memory="5MB"):  # It holds the codes, but leaves too little for the lists.
        assert KMeans(600, random_state=0, device="cpu").fit(X).n_iter_ == models[1].n_iter_
