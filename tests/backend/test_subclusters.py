"""The steps of the default k-means, against their definitions in plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Detail
from gpuclust.backend.subcluster_protocol import LOSS, MASS, REMOVAL, SQUARED_MASS, Clusters, Planes, Subclusters

K, GAIN = 7, 0.3


class Case:
    """Weighted rows that have been added to their clusters. Cluster 5 has one half only, and cluster 6 no rows."""

    def __init__(self, device, d, spherical):
        self.backend, random = get_backend(device), np.random.default_rng(d)
        self.X, self.weights, put = random.normal(size=(400, d)), random.random(400), self.backend.asarray
        self.centres, self.normals = random.normal(size=(2, K, d)) / d**0.5
        if spherical:  # Rows and centres of about unit length, at a mean cosine above 0
            self.X, self.centres = self.X / d**0.5, self.centres * 0.8
        self.centres[6] = 100
        self.offsets, penalties = np.array([0, 0, 0, 0, 0, 1e6, 0]), random.random(K) / 10
        squared = np.square(self.X[:, None] - self.centres).sum(axis=2)
        self.labels, ranked = (squared + penalties).argmin(axis=1), np.sort(squared + penalties, axis=1)
        self.squared, self.regret = squared[range(400), self.labels], ranked[:, 1] - ranked[:, 0]
        self.sides = (self.X * self.normals[self.labels]).sum(axis=1) > self.offsets[self.labels]

        planes, points = Planes(put(self.normals.copy()), put(self.offsets.copy())), self.backend.points(self.X)
        self.clusters = Clusters(Subclusters.zeros(self.backend, K, d), put(self.centres.copy()), planes, spherical)
        found = points.nearest(self.clusters.centres, None, Detail.RUNNER_UP, put(penalties))
        self.steps = self.backend.subclusters
        self.steps.add_rows(
            points, None, found, put(self.weights), GAIN, planes, put(penalties), self.clusters.subclusters
        )

    def by_cluster(self, values):
        return np.bincount(self.labels, GAIN * self.weights * values, K)

    def mean(self, chosen, direction=False):
        mean = np.average(self.X[chosen], axis=0, weights=self.weights[chosen])
        return mean / np.linalg.norm(mean) if direction else mean

    def tallies(self):
        return to_host(self.clusters.subclusters.tallies).reshape(K, 2, -1).sum(axis=1).T


@pytest.fixture(params=[(3, False), (150, False), (40, True)], ids=str)
def case(request, device):
    return Case(device, *request.param)


def test_tallies_penalties_and_centres(case):
    mass, squared_mass, loss = (case.by_cluster(values) for values in (1, GAIN * case.weights, case.squared))
    expected = mass, case.by_cluster(case.regret), squared_mass, loss
    assert_allclose(case.tallies()[[MASS, REMOVAL, SQUARED_MASS, LOSS]], expected)
    noise = 1.5 * loss.sum() / mass.sum() / (np.append(mass[:6] ** 2 / squared_mass[:6], 1) + 1)
    noise *= max(1 - loss.sum() / mass.sum() / 2, 0) if case.clusters.spherical else 1
    assert_allclose(to_host(case.steps.penalties(case.clusters, 1.5)), noise.max() - noise, atol=1e-12)
    case.steps.update(case.clusters)
    means = [case.mean(case.labels == j, case.clusters.spherical) for j in range(6)]
    assert_allclose(to_host(case.clusters.centres), [*means, case.centres[6]], atol=1e-12)


def test_planes_turn_to_lie_between_the_subclusters(case):
    mass, removal, savings, apart = to_host(case.steps.turn(case.clusters))
    normals, offsets = map(to_host, case.clusters.planes)
    assert_allclose([mass, removal], case.tallies()[[MASS, REMOVAL]])
    for j in range(5):
        members = [(case.labels == j) & (case.sides == side) for side in (0, 1)]
        (p, q), (a, b) = map(case.mean, members), (GAIN * case.weights[chosen].sum() for chosen in members)
        assert_allclose(normals[j], q - p, atol=1e-12)
        assert_allclose(offsets[j], (q - p) @ (case.centres[j] if min(a, b) < 0.05 * (a + b) else (p + q) / 2))
        assert_allclose([apart[j], savings[j]], np.square(q - p).sum() * np.array([1, a * b / (a + b)]))
    assert_allclose(offsets[5], normals[5] @ case.centres[5])
    assert_allclose(normals[6], case.normals[6])
    assert savings[5] == savings[6] == 0


def test_moves_split_one_cluster_and_merge_another(case):
    put, normal = case.backend.asarray, np.linspace(-1, 2, case.X.shape[1])
    case.steps.update(case.clusters)
    case.steps.move(case.clusters, put(np.array([[6, 2], [0, 1], [-1, 3]])), put(np.arange(1.0, K + 1)), put(normal))
    labels = np.where(case.labels == 2, 3, case.labels)
    labels[(labels == 0) & case.sides], labels[(labels == 1) & case.sides] = 6, 2
    means = [case.mean(labels == j, case.clusters.spherical) for j in range(K)]
    assert_allclose(to_host(case.clusters.centres), means, atol=1e-12)
    mass, moved = np.bincount(labels, GAIN * case.weights), [0, 6, 1, 2]
    assert_allclose(case.tallies()[MASS], mass)
    assert_allclose(case.tallies()[REMOVAL, moved], mass[moved] * [1, 1, 2, 2])
    assert_allclose(case.tallies()[SQUARED_MASS].sum(), np.square(GAIN * case.weights).sum())
    assert_allclose(to_host(case.clusters.planes.normals)[moved], [normal] * 4)
    assert_allclose(to_host(case.clusters.planes.offsets)[moved], [normal @ case.mean(labels == j) for j in moved])
    case.steps.update(case.clusters)
    assert_allclose(to_host(case.clusters.centres), means, atol=1e-12)
