"""The sweep's matching against another set, and its samples."""

import faiss
import numpy as np
from faiss.contrib.e_means import NumpyEmeans

import gpuclust as gc
from benchmarks.sweep.inputs import WIDTHS
from benchmarks.sweep.job import Job, differing, linear, method, relative, single, unit

THRESHOLD = 0.97
# The peer lists every pair, of which far or copied rows have too many.
MAX_PAIRS = 5e7


@method("curation", lambda d, k: min(linear(2e11)(d, k), 1e6), (100, 1000, 10_000), WIDTHS[1:])
def against(X, k):
    others = X[:: len(X) // k][:k]
    close = np.mean(unit(X[:: len(X) // 500]) @ unit(others).T >= THRESHOLD)
    others = others[: max(1, int(MAX_PAIRS / (1 + close * len(X))))]

    def peer():
        index = faiss.IndexFlatIP(X.shape[1])
        index.add(unit(others))
        return np.diff(index.range_search(unit(X), THRESHOLD)[0]) == 0

    def ours():
        return gc.deduplicate(X, THRESHOLD, against=others, within=False).keep

    command = f"dedup {{X}} --against {{others}} --no-within --threshold {THRESHOLD} -o {{out}}"
    setting = f"against {len(others)} rows"
    return Job(ours, {"faiss range search": peer}, differing, setting, command, files={"others": others})


@method("curation", lambda d, k: min(linear(5e10)(d, k), 1e6), (30, 200, 2000), WIDTHS[1:])
def sample(X, k):
    def peer():
        rows = single(X)
        return faiss.knn(NumpyEmeans(X.shape[1], k).train(rows)[0], rows, 1)[1][:, 0]

    def quality(ours, theirs):
        # Ours follows the density on purpose, where k-means spends rows on outliers. The loss and the median show both.
        ours, theirs = (gc.nearest_neighbors(X[chosen], 1, queries=X)[0] for chosen in (ours, theirs))
        loss = relative("loss")(np.square(ours).sum(), np.square(theirs).sum())
        return f"{loss}, {relative('median distance')(np.median(ours), np.median(theirs))}"

    return Job(lambda: gc.sample(X, k), {"e-means' nearest rows": peer}, quality, command=f"sample -n {k}")


@method("no peer", sample.largest, sample.ks, sample.widths)
def balanced_sample(X, k):
    return Job(lambda: gc.sample(X, k, "balanced"), {}, command=f"sample -n {k} --method balanced")
