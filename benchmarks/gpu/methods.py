"""Every method on the GPU beside itself on all CPU cores: python -m benchmarks.gpu.methods [PATTERN]

Both start from rows on the host. At these sizes, equal answers also test for races that small inputs would not show.
"""

import sys
import warnings
from functools import partial

import numpy as np

import gpuclust as gc
from benchmarks.gpu.common import arguments, embeddings, real_embeddings, run_jobs, show, timed

JOBS = {}
WARMING_ROWS = 3000
REAL = None  # as a shape: the real embeddings


def differing(gpu, cpu):
    count = np.count_nonzero(gpu != cpu)
    return f"{count:,} of {cpu.size:,} differ" if count else "identical"


def agreement(gpu, cpu):
    return "identical" if np.array_equal(gpu, cpu) else f"ARI {gc.metrics.adjusted_rand_score(gpu, cpu):.4f}"


def loss(gpu, cpu):
    return f"loss {gpu / cpu - 1:+.2%}"


def closeness(gpu, cpu):
    gpu, cpu = np.atleast_2d(gpu)[::50], np.atleast_2d(cpu)[::50]
    error = np.max(np.abs(gpu - cpu) / np.maximum(np.abs(cpu), 1e-30))
    return f"within {error:.0e}" if error else "identical"


def recalls(gpu, cpu):
    return f"recall {gpu.recall:.3f}, the CPU's {cpu.recall:.3f}"


def compare(shape, work, quality, prepare, given, job):
    """work(X, prepared, device) on `embeddings(*shape)`. `prepared` is prepare(X)."""
    X = real_embeddings(given.rows) if shape is REAL else embeddings(*shape).get()
    if given.warm:
        X = X[:WARMING_ROWS]
    prepared = prepare(X)
    on_gpu, found = timed(lambda: work(X, prepared, "cuda"), repeats=1)
    on_cpu, expected = timed(lambda: work(X, prepared, "cpu"), repeats=1)
    show(f"{job}, {len(X):,} x {X.shape[1]}", on_gpu, on_cpu, f"{on_cpu / on_gpu:.1f}x", quality(found, expected))


def function(job, shape, work, quality, prepare=lambda _X: None):
    JOBS[job] = partial(compare, shape, work, quality, prepare)


def estimator(job, shape, kind, result="labels_", quality=agreement, prepare=lambda _X: {}, **options):
    def fit(X, more, device):
        return getattr(kind(**options, **more, device=device).fit(X), result)

    function(job, shape, fit, quality, prepare)


def radius(name, neighbors):
    """The parameter within which half of the rows have so many others."""

    def prepare(X):
        distances, _ = gc.nearest_neighbors(X, neighbors, queries=X[:: len(X) // 200])
        return {name: 1.00037 * float(np.median(distances[:, -1]))}

    return prepare


def fitted(k):
    return lambda X: gc.KMeans(k, max_iter=1, random_state=0).fit(X)


def of_clusters(name):
    return lambda X, model, device: getattr(gc.metrics, name)(X, model.labels_, device=device)


def neighbors(X, _, device):
    return gc.nearest_neighbors(X, 10, device=device)[1]


def umap(X, true_neighbors, device):
    return gc.UMAP(metric="cosine", random_state=0, device=device).fit_transform(X), true_neighbors


def map_quality(gpu, cpu):
    def kept(places, true_neighbors):
        found = gc.nearest_neighbors(places, true_neighbors.shape[1], device="cpu")[1]
        return (found[:, :, None] == true_neighbors[:, None]).any(axis=2).mean()

    return f"keeps {kept(*gpu):.1%} of neighbours, the CPU {kept(*cpu):.1%}"


SEEDED, ITERATIONS = {"random_state": 0}, {"tol": 0, "max_iter": 10}
WIDE, PLANE = (384, 200), (2, 200, 0.03)
estimator("k-means, k=1,024", (1_000_000, 384, 2000), gc.KMeans, "inertia_", loss, n_clusters=1024, **SEEDED)
estimator(
    "Lloyd, k=256",
    (500_000, 128, 500),
    gc.KMeans,
    prepare=lambda X: {"init": X[:256]},
    n_clusters=256,
    algorithm="lloyd",
    **ITERATIONS,
)
function(
    "predict, k=2,048",
    (1_000_000, 384, 2000),
    lambda X, model, device: model.set_params(device=device).predict(X),
    differing,
    fitted(2048),
)
for covariance_type, shape, k in (("diag", (500_000, *WIDE), 64), ("full", (1_000_000, 64, 200), 32)):
    options = {"covariance_type": covariance_type, "init_params": "random_from_data", "reg_covar": 1e-2}
    options |= {"n_components": k, **SEEDED, **ITERATIONS}
    estimator(f"Mixture, {covariance_type}, k={k}", shape, gc.GaussianMixture, "lower_bound_", closeness, **options)
function("Neighbours, k=10", (100_000, *WIDE), neighbors, differing)
function("Neighbours in space, k=10", (2_000_000, 3, 200, 0.1), neighbors, differing)
function("Distances", (15_000, *WIDE), lambda X, _, device: gc.pairwise_distances(X, device=device), closeness)
function(
    "Deduplication",
    (300_000, 384, 200_000, 0.2),
    lambda X, _, device: gc.deduplicate(X, 0.95, device=device).duplicate_of,
    differing,
)
for k in (100, 1024):
    estimator(f"Real: k-means, k={k:,}", REAL, gc.KMeans, "inertia_", loss, n_clusters=k, **SEEDED)
function("Real: neighbour graph", REAL, lambda X, _, device: gc.neighbor_graph(X, device=device), recalls)
estimator("Real: AutoCluster", REAL, gc.AutoCluster, **SEEDED)
function("Real: UMAP", REAL, umap, map_quality, lambda X: gc.nearest_neighbors(X, 15, "cosine")[1])
function(
    "Real: deduplication", REAL, lambda X, _, device: gc.deduplicate(X, 0.9, device=device).duplicate_of, differing
)
estimator("DBSCAN", (150_000, *WIDE), gc.DBSCAN, quality=differing, prepare=radius("eps", 5))
estimator("DBSCAN in the plane", (5_000_000, *PLANE), gc.DBSCAN, quality=differing, prepare=radius("eps", 8))
estimator("HDBSCAN", (100_000, *WIDE), gc.HDBSCAN, min_cluster_size=15)
estimator("HDBSCAN in few dimensions", (500_000, 5, 200, 0.1), gc.HDBSCAN, min_cluster_size=15)
estimator("OPTICS", (50_000, 128, 200), gc.OPTICS, "ordering_", differing)
estimator("Mean shift", (50_000, *PLANE), gc.MeanShift, bandwidth=0.2)
estimator("DENCLUE", (20_000, *PLANE), gc.DENCLUE)
estimator("k-medoids, k=50", (50_000, *WIDE), gc.KMedoids, "inertia_", loss, n_clusters=50, **SEEDED)
estimator("CLARANS, k=10", (20_000, *WIDE), gc.CLARANS, "inertia_", loss, n_clusters=10, **SEEDED)
estimator("SOM, 20 x 20", (200_000, *WIDE), gc.SOM, "quantization_error_", loss, rows=20, columns=20, **SEEDED)
for linkage, n in (("ward", 30_000), ("single", 50_000), ("average", 10_000)):
    estimator(f"Linkage, {linkage}", (n, *WIDE), gc.AgglomerativeClustering, n_clusters=300, linkage=linkage)
estimator("DIANA", (5000, *WIDE), gc.DIANA, n_clusters=10)
estimator("BIRCH", (200_000, *PLANE), gc.Birch, threshold=0.02, n_clusters=None)
estimator(
    "Spectral", (30_000, 64, 20, 2.0), gc.SpectralClustering, n_clusters=20, affinity="nearest_neighbors", **SEEDED
)
estimator("STING", (5_000_000, 2, 20, 0.05), gc.STING)
function("Silhouette, k=50", (60_000, *WIDE), of_clusters("silhouette_score"), closeness, fitted(50))
function("Dunn, k=50", (60_000, *WIDE), of_clusters("dunn_score"), closeness, fitted(50))
function("Leverage", (1_000_000, 128, 200), lambda X, _, device: gc.outliers.leverage(X, device=device), closeness)


def main(words=None):
    parser = arguments(__doc__)
    parser.add_argument("--warm", action="store_true", help="run on a few rows, only to fill the compile caches")
    given = parser.parse_args(words)
    warnings.simplefilter("ignore")
    show("Job", "GPU, s", "CPU, s", "Speed-up", "The GPU's answer")
    return run_jobs({name: partial(job, given) for name, job in JOBS.items()}, given)


if __name__ == "__main__":
    sys.exit(main())
