import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gpuclust.backend import get_backend
from gpuclust.backend.coarse_quantizer import CoarseQuantizer
from gpuclust.host.top_k import near_kth_least
from gpuclust.neighbors.probing import MAX_FACTOR, MIN_FACTOR, Probing

BUCKETS = 100


@pytest.fixture
def ranked():
    """Rows from on a centre to far from all, their probing, and their buckets and factors."""
    backend, random = get_backend("cpu"), np.random.default_rng(0)
    centres = random.normal(size=(BUCKETS, 40))
    X = centres[:50] + np.linspace(0, 3, 50)[:, None] * random.normal(size=(50, 40))
    probing = Probing(CoarseQuantizer(backend, centres), 0.2)
    return X, probing, *probing.rank(backend.ann.encode(backend.points(X), exact=True), BUCKETS, 0, len(X))


def test_a_query_near_its_centre_probes_fewer_buckets(ranked):
    X, probing, buckets, factors = ranked
    squared = cdist(X, probing.quantizer.centres, "sqeuclidean")
    np.testing.assert_array_equal(buckets, squared.argsort(axis=1))
    squared.sort(axis=1)
    np.testing.assert_allclose(
        factors, np.clip(0.2 / (1 - squared[:, 0] / squared[:, 7]), MIN_FACTOR, MAX_FACTOR), 1e-4
    )
    assert probing.counts(factors, 12)[0] == 3 and probing.counts(factors, 12).max() == probing.most(12) == 23


def test_rounds_probe_each_bucket_once(ranked):
    _, probing, buckets, factors = ranked
    rounds = [probing.between(buckets, factors, *span) for span in ((0, 1), (1, 7), (7, 60), (60, BUCKETS))]
    assert ((rounds[0] < BUCKETS) == (np.arange(BUCKETS) == 0)).all()
    assert (sum(chosen < BUCKETS for chosen in rounds) == 1).all()
    np.testing.assert_array_equal(np.min(rounds, axis=0), buckets)


@pytest.mark.parametrize("k", [1, 17, 500])
def test_the_first_limit_admits_k_values(k):
    random = np.random.default_rng(k)
    smooth = random.random(500)
    for values in (smooth, smooth - 2, smooth - 0.5, smooth.round(), np.exp(80 * smooth), np.r_[smooth[1:], np.inf]):
        assert (values.astype("f") <= near_kth_least(values.astype("f"), k)).sum() >= k
    assert (smooth.astype("f") <= near_kth_least(smooth.astype("f"), k)).sum() <= 1.25 * k + 1
