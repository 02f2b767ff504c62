"""gpuclust beside its GPU peers: python -m benchmarks.gpu.peers [PATTERN]

Each side starts from the same rows on the GPU. The peers need PyTorch, Triton, `flashlib`, and e-means: either
`faiss-cpu`, or a copy of its pure-Python folder faiss/contrib/e_means, given as --emeans.

The jobs with targets for an H100 come first: k-means of real rows at 1x, and of 3,000,000 rows at 2x; Lloyd at 1.5x;
DBSCAN in the plane at 2x.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial

import cupy
import flashlib
import numpy as np
import torch
from sklearn.metrics import adjusted_rand_score

import gpuclust as gc
from benchmarks.gpu.common import arguments, embeddings, real_embeddings, run_jobs, show, timed
from benchmarks.gpu.first_fit import fit_emeans, fit_gpuclust
from gpuclust.backend import get_backend

# Rows, columns and clusters.
ASSIGNMENT = (1_000_000, 768, 4096)
TARGET_FIT = (3_000_000, 384, 10_000)
FITS = (ASSIGNMENT, (8_000_000, 96, 16_384), (4_000_000, 128, 256), (500_000, 1536, 1000))
LLOYD = (2_000_000, 256, 4096)
SAME_LOSS = 1.001
SCORED_ROWS = 5_000_000


def versus(job, ours, peer, theirs, quality):
    show(job, ours, peer, theirs, f"{theirs / ours:.2f}x", quality)


def assignment(topics, job):
    n, d, k = ASSIGNMENT
    rows = embeddings(n + k, d, topics)
    points, centres = get_backend("cuda").points(rows[k:]), rows[:k].astype(np.float64)
    seconds, _ = timed(lambda: points.nearest(centres))
    show(f"{job}, {n:,} x {d}, k={k:,}", seconds, "", "", "", f"exact, {2 * n * d * k / seconds / 1e12:.0f} TFLOP/s")


def loss_of(rows, centres):
    model = gc.KMeans(len(centres), device="cuda")
    model.cluster_centers_, model.n_features_in_ = cupy.asnumpy(centres), rows.shape[1]
    return -model.score(rows)


def kmeans(options, make_rows, k, job):
    rows = torch.from_dlpack(make_rows()).bfloat16()
    theirs, centres = timed(lambda: fit_emeans(options.emeans, rows, k))
    their_loss = loss_of(rows, centres)

    def compare(setting, passes):
        ours, centres = timed(lambda: fit_gpuclust(rows, k, passes))
        ratio = loss_of(rows, centres) / their_loss
        if ratio <= SAME_LOSS or not setting:
            versus(job + setting, ours, "e-means", theirs, f"loss {ratio - 1:+.2%}")
        return ratio <= SAME_LOSS

    if compare("", 300):
        any(compare(f", max_iter={passes}", passes) for passes in (1, 2, 3))


def new_process(options, job):
    n, d, k = ASSIGNMENT
    times = []
    for side in ("gpuclust", "e-means"):
        with tempfile.TemporaryDirectory() as folder:
            empty_caches = dict.fromkeys(("CUPY_CACHE_DIR", "TRITON_CACHE_DIR", "NUMBA_CACHE_DIR"), folder)
            command = [sys.executable, "-m", "benchmarks.gpu.first_fit", side, *map(str, (n, d, k, options.emeans))]
            environment = os.environ | empty_caches | {"CUDA_CACHE_DISABLE": "1"}
            times.append([float(subprocess.check_output(command, env=environment).split()[-1]) for _ in range(2)])
    for caches, ours, theirs in zip(("empty", "filled"), *times, strict=True):
        versus(f"{job}, {n:,} x {d}, k={k:,}, {caches} compile caches", ours, "e-means", theirs, "")


def lloyd(n, d, k, job):
    rows = embeddings(n, d, 2 * k).astype(np.float16)
    tensor, model = torch.from_dlpack(rows), gc.KMeans(k, algorithm="lloyd", init=rows[:k].get(), max_iter=10, tol=0)
    ours, _ = timed(lambda: model.fit(rows))

    def peer():
        centres = flashlib.flash_kmeans(tensor, k, max_iters=10, init_centroids=tensor[:k].clone())[1]
        # Its labels are those of the centres before the last move, so the final ones take one more pass.
        flashlib.flash_kmeans(tensor, k, max_iters=1, init_centroids=centres.clone())[0].cpu()
        return centres.float().cpu().numpy()

    theirs, centres = timed(peer)
    ratio = model.inertia_ / loss_of(rows, centres)
    versus(f"{job}, {n:,} x {d} float16, k={k:,}, 10 iterations", ours, "FlashLib", theirs, f"loss {ratio - 1:+.2%}")


def neighbors(dtype, job):
    n, d, k = 200_000, 384, 10
    rows = embeddings(n, d, 200).astype(dtype)
    ours, (_, exact) = timed(lambda: gc.nearest_neighbors(rows, k))
    theirs, (_, found) = timed(lambda: flashlib.flash_knn(tensor := torch.from_dlpack(rows), tensor, k + 1))
    recall = float((exact[:, :, None] == cupy.from_dlpack(found)[:, None]).any(axis=2).mean())
    versus(f"{job}, {n:,} x {d} {dtype}, k={k}", ours, "FlashLib", theirs, f"exact; its recall is {recall:.4f}")


def distances(job):
    rows = embeddings(30_000, 384, 200)
    ours, _ = timed(lambda: gc.pairwise_distances(rows).shape)
    theirs, _ = timed(lambda: torch.cdist(tensor := torch.from_dlpack(rows), tensor).shape)
    versus(f"{job}, 30,000 x 384", ours, "torch.cdist", theirs, "")


def on_host(labels):
    """Our time includes this copy too."""
    return labels.cpu().numpy() if torch.is_tensor(labels) else labels


def density(rows, model, peer, job):
    ours, labels = timed(lambda: model.fit(rows).labels_)
    theirs, approximate = timed(lambda: on_host(peer(torch.from_dlpack(rows))))
    agreement = adjusted_rand_score(labels[:SCORED_ROWS], approximate[:SCORED_ROWS])
    quality = f"exact, {labels.max() + 1:,} clusters; its ARI is {agreement:.3f}"
    versus(f"{job}, {len(rows):,} x {rows.shape[1]}", ours, "FlashLib", theirs, quality)


def dbscan(n, d, spread, eps, job):
    peer = partial(flashlib.flash_dbscan, eps=eps, min_samples=5)
    density(embeddings(n, d, 200, spread, decay=0), gc.DBSCAN(eps, 5), peer, job)


def hdbscan(job):
    peer = partial(flashlib.flash_hdbscan, min_cluster_size=15, min_samples=15)
    density(embeddings(100_000, 128, 200, 0.5), gc.HDBSCAN(15), peer, job)


def main(words=None):
    given = arguments(__doc__).parse_args(words)

    def synthetic(n, d, k):
        return {f"k-means, {n:,} x {d}, k={k:,}": partial(kmeans, given, partial(embeddings, n, d, 2 * k), k)}

    jobs = {
        f"k-means, real, k={k:,}": partial(kmeans, given, lambda: cupy.asarray(real_embeddings(given.rows)), k)
        for k in (100, 1024)
    }
    jobs |= synthetic(*TARGET_FIT)
    jobs["Lloyd"] = partial(lloyd, *LLOYD)
    for n in (1, 5, 30):
        jobs[f"DBSCAN in the plane, {n}M"] = partial(dbscan, n * 1_000_000, 2, 0.03, 0.001 * (5 / n) ** 0.5)
    jobs |= {
        "Assignment, clustered": partial(assignment, ASSIGNMENT[2]),
        "Assignment, noise": partial(assignment, 0),
        "Neighbours": partial(neighbors, "float32"),
        "Neighbours in fp16": partial(neighbors, "float16"),
        "Distance matrix": distances,
        # About one pair in twenty of a cluster is within eps, so there are core, border and noise rows.
        "DBSCAN": partial(dbscan, 200_000, 128, 0.3, 0.9 * 0.3 * 16),
        "HDBSCAN": hdbscan,
    }
    for shape in FITS:
        jobs |= synthetic(*shape)
    jobs["First k-means of a process"] = partial(new_process, given)
    show("Job", "gpuclust, s", "Peer", "Peer, s", "Speed-up", "Quality")
    return run_jobs(jobs, given)


if __name__ == "__main__":
    sys.exit(main())
