"""The targets for an H100 that need no peer: python -m benchmarks.gpu.targets [PATTERN]

The graph and the map start from rows on the GPU: the tokens if that set is built and large enough, else synthetic.
"""

import sys
from functools import partial

import cupy
import numpy as np

import gpuclust as gc
from benchmarks import real_sets
from benchmarks.gpu.common import arguments, embeddings, run_jobs, show, timed

COLUMNS, TOKENS = 384, 1_636_899
ROWS_PER_TOPIC = 500


def streamed_pass(job):
    rows = embeddings(4_000_000, COLUMNS, 2000)
    X = rows.get()
    model = gc.KMeans(min(1024, len(X) // 8), max_iter=1, random_state=0, device="cuda").fit(rows)
    pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(X.nbytes // 4), np.uint8, X.nbytes // 4)
    target = cupy.empty(pinned.shape, np.uint8)
    copy_rate = pinned.nbytes / timed(lambda: target.set(pinned))[0]
    with gc.config_context(memory=X.nbytes // 4):
        seconds, _ = timed(lambda: model.predict(X))
    reached = f"{X.nbytes / seconds / copy_rate:.0%} of the copy rate, {copy_rate / 1e9:.1f} GB/s"
    show(f"{job}, {len(X):,} x {X.shape[1]}, k={model.n_clusters:,}", seconds, "80% of the copy rate", reached)


def many_rows(n):
    if n <= TOKENS and (real_sets.FOLDER / "tokens.npy").exists():
        return cupy.asarray(real_sets.load("tokens", n), np.float32), "tokens"
    return embeddings(n, COLUMNS, n // ROWS_PER_TOPIC), "synthetic"


def graph(n, target, job):
    X, kind = many_rows(n)
    seconds, found = timed(lambda: gc.neighbor_graph(X, recall=0.95, device="cuda"), repeats=1)
    show(f"{job}, {kind}, {len(X):,} x {X.shape[1]}", seconds, f"{target} s", f"recall {found.recall:.3f}")


def umap(n, target, job):
    X, kind = many_rows(n)
    seconds, _ = timed(lambda: gc.UMAP(metric="cosine", random_state=0, device="cuda").fit(X), repeats=1)
    show(f"{job}, {kind}, {len(X):,} x {X.shape[1]}", seconds, f"{target} s", "with its graph")


JOBS = {
    "Streamed pass": streamed_pass,
    "Graph of 1M": partial(graph, 1_000_000, 0.5),
    "Map of 1M": partial(umap, 1_000_000, 3),
    "Graph of 10M": partial(graph, 10_000_000, 8),
}


def main(words=None):
    given = arguments(__doc__).parse_args(words)
    show("Job", "Seconds", "Target", "Result")
    return run_jobs(JOBS, given)


if __name__ == "__main__":
    sys.exit(main())
