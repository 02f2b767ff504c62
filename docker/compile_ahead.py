"""Fill Numba's cache by running every method once, in few and in many dimensions.

On x86 the methods run as AVX2 code. The same kernels are then compiled for AVX-512 VNNI without being run, so the
machine that builds the image need not have it.
"""

import multiprocessing
import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import scipy.sparse
from llvmlite.binding import get_host_cpu_features
from numba.extending import is_jitted
from sklearn.datasets import make_blobs

import gpuclust
from gpuclust.backend.routes import FORCED
from gpuclust.catalogue import ESTIMATORS
from gpuclust.cli.main import main

# As in entrypoint.sh.
AVX2 = {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": "+avx2,+f16c,+fma"}
VNNI = {"NUMBA_CPU_NAME": "x86-64-v4", "NUMBA_CPU_FEATURES": "+avx2,+f16c,+fma,+avx512vnni"}
GRID_METHODS = {"STING", "WaveCluster", "CLIQUE"}
VARIANTS = {
    "KMeans": [{"n_clusters": 64}, {"algorithm": "lloyd"}, {"metric": "cosine"}],
    "GaussianMixture": [{"n_components": 3, "covariance_type": kind} for kind in ("full", "tied", "diag", "spherical")],
    "AgglomerativeClustering": [{"linkage": kind} for kind in ("ward", "single", "average", "centroid")],
    "SpectralClustering": [{"affinity": "nearest_neighbors"}],
    "AutoCluster": [{}, {"metric": "euclidean"}],
    "UMAP": [{}, {"n_components": 5, "metric": "cosine"}],
}


def run_methods(X: np.ndarray, y: np.ndarray) -> None:
    for name in ESTIMATORS:
        if name == "ValueDifferenceEncoder" or (name in GRID_METHODS and X.shape[1] > 2):
            continue
        for options in VARIANTS.get(name, [{}]):
            model = getattr(gpuclust, name)(device="cpu", **options).fit(X, y)
            for method in "predict", "transform":
                if hasattr(model, method):
                    getattr(model, method)(X)
    gpuclust.ward_tree(X, connectivity=gpuclust.neighbor_graph(X, 5, device="cpu").to_sparse(), device="cpu")
    gpuclust.metrics.validity_index(X, y, device="cpu")
    gpuclust.metrics.silhouette_score(X, y, device="cpu")
    gpuclust.metrics.adjusted_mutual_info_score(y, y[::-1])


def run_curation(X: np.ndarray) -> None:
    copied = np.concatenate([X, X[:100]])
    gpuclust.deduplicate(copied, 0.99, device="cpu")
    gpuclust.deduplicate(copied, 0.99, recall=0.9, prefer="central", against=X[:9], device="cpu")
    gpuclust.deduplicate(copied, recall=0.9, target_size=len(X) // 2, device="cpu")
    for method in "representative", "balanced":
        gpuclust.sample(copied, 40, method, device="cpu")


def run_large_routes() -> None:
    """What only large jobs reach. Routes that would need still more rows are forced."""
    X = make_blobs(30_000, 64, centers=200, cluster_std=3, random_state=0)[0].astype(np.float32)
    gpuclust.KMeans(2000, random_state=0, device="cpu").fit(X)
    for rows, k in (X[:, :8], 8), (X[:, :8], 100), (np.tile(X, 2), 500):  # Fused steps, with each of their searches
        gpuclust.KMeans(k, random_state=0, device="cpu").fit(rows)
    with patch.dict(FORCED, {"pairs.plan": "probed", "pairs.tiles": "grouped"}):
        gpuclust.nearest_neighbors(X, 15, device="cpu")
    for route in "streamed", "ivf":
        with patch.dict(FORCED, {"neighbor search": route, "IVF plan": "probes"}):
            graph = gpuclust.neighbor_graph(X, 15, "cosine", device="cpu")
            gpuclust.nearest_neighbors(X, 15, queries=X[::10], recall=0.9, device="cpu")
    with patch.dict(FORCED, {"leiden moves": "batches", "spanning_tree": "sampled"}):
        for name in "AutoCluster", "HDBSCAN", "OPTICS":
            getattr(gpuclust, name)(metric="cosine", device="cpu").fit(X, graph=graph)


def run_commands(X: np.ndarray) -> None:
    with tempfile.TemporaryDirectory() as folder:
        np.save(rows := Path(folder, "rows.npy"), X)
        out = Path(folder, "out")
        for command in ("kmeans", rows, "-k", 8, "-o", out), ("evaluate", out), ("report", out), ("demo", "-o", out):
            if status := main([*command, "--device", "cpu"]):
                raise SystemExit(status)


def run_all() -> dict[tuple[str, str], list[Any]]:
    warnings.simplefilter("ignore")
    for n_features, dtype in ((2, np.float64), (64, np.float32)):
        points, classes = make_blobs(1500, n_features, centers=5, random_state=0)
        X = points.astype(dtype)
        run_methods(X, classes)
        run_curation(X)
        run_commands(X)
    run_large_routes()
    sparse = scipy.sparse.random(500, 500, 0.02, "csr", random_state=0)
    gpuclust.KMeans(device="cpu").fit(sparse)
    for metric in ("hamming", "jaccard"):
        gpuclust.nearest_neighbors(points > 0, metric=metric, device="cpu")
    return used_signatures()


def kernels() -> dict[tuple[str, str], Any]:
    """The kernels that have been imported, by module and name."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("gpuclust.")]
    return {(m.__name__, name): value for m in modules for name, value in vars(m).items() if is_jitted(value)}


def used_signatures() -> dict[tuple[str, str], list[Any]]:
    return {name: kernel.signatures for name, kernel in kernels().items() if kernel.signatures}


def compile_only(signatures: dict[tuple[str, str], list[Any]]) -> None:
    for module, _ in signatures:
        import_module(module)
    for name, kernel in kernels().items():
        for signature in signatures.get(name, ()):
            kernel.compile(signature)


def in_process(target: dict[str, str], job: Callable[..., Any], *arguments: Any) -> Any:
    """Numba reads its target once, so each needs a new process."""
    os.environ.update(target)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


if __name__ == "__main__":
    if get_host_cpu_features().get("avx2"):
        in_process(VNNI, compile_only, in_process(AVX2, run_all))
    else:
        run_all()
