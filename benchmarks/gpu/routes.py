"""The routes of each job against each other: python -m benchmarks.gpu.routes [PATTERN]

The rows start on the GPU. A route that beats the preferred one calls for a change in backend/cuda/tuning.py.
"""

import logging
import sys
import warnings
from functools import partial

import cupy
import numpy as np

import gpuclust as gc
from benchmarks.gpu.common import arguments, embeddings, real_embeddings, run_jobs, show, timed
from gpuclust.backend import routes

PRECISIONS = ("float64", "float32 first")


class Taken(logging.Handler):
    """The routes that one job takes."""

    def __init__(self, job):
        super().__init__()
        self.job, self.routes = job, set()

    def emit(self, record):
        if record.args[0] == self.job:
            self.routes.add(record.args[1])


def taken_by(job, work):
    handler, level = Taken(job), routes.LOG.level
    routes.LOG.addHandler(handler)
    routes.LOG.setLevel(logging.DEBUG)
    try:
        work()
    finally:
        routes.LOG.removeHandler(handler)
        routes.LOG.setLevel(level)
    return " and ".join(sorted(handler.routes))


def compare(job, choices, make_rows, work, name):
    X = make_rows()
    preferred, cells = taken_by(job, partial(work, X)), []
    for route in choices:
        routes.FORCED[job] = route
        try:
            taken = taken_by(job, partial(work, X))
            seconds, _ = timed(partial(work, X), repeats=1)
        finally:
            del routes.FORCED[job]
        cells += [route if taken == route else f"{route} (ran {taken})", seconds]
    show(f"{name}, {len(X):,} x {X.shape[1]}", job, preferred, *cells)


def kmeans(k, **options):
    return lambda X: gc.KMeans(min(k, len(X) // 8), random_state=0, device="cuda", **options).fit(X)


def neighbors(X):
    return gc.nearest_neighbors(X, 10, device="cuda")


def dbscan(eps, metric="euclidean"):
    return lambda X: gc.DBSCAN(eps, 10, metric, device="cuda").fit(X)


def ward(X):
    return gc.AgglomerativeClustering(10, device="cuda").fit(X)


def jobs(real):
    def drawn(*shape):
        return partial(embeddings, *shape)

    plane, space, lloyd = drawn(5_000_000, 2, 200, 0.03), drawn(2_000_000, 3, 200, 0.1), {"algorithm": "lloyd"}
    table = {
        "k-means, k=100": ("cuda steps", ("graphs", "launches"), real, kmeans(100)),
        "k-means, k=1,024": ("cuda steps", ("graphs", "launches"), real, kmeans(1024)),
        "k-means, k=30,000": ("cuda estimate", ("ivf", "all centres"), drawn(2_000_000, 128, 3000), kmeans(30_000)),
        "Lloyd, k=30": ("cuda nearest", ("tiles", "fp16 filter"), real, kmeans(30, max_iter=10, **lloyd)),
        "Lloyd, k=1,024": ("cuda precision", PRECISIONS, real, kmeans(1024, max_iter=10, **lloyd)),
        "Lloyd's steps": ("cuda steps", ("graphs", "launches"), real, kmeans(1024, max_iter=10, **lloyd)),
        "Lloyd's close calls": ("cuda close calls", ("device", "host"), real, kmeans(1024, max_iter=10, **lloyd)),
        "Lloyd in space": ("cuda precision", PRECISIONS, space, kmeans(256, max_iter=10, **lloyd)),
        "Neighbours in space": ("cuda precision", PRECISIONS, space, neighbors),
        "Neighbours": ("cuda search", ("tiles", "fp16 filter"), lambda: real()[:30_000], neighbors),
        "Neighbours in 8 columns": ("cuda search", ("tree", "fp16 filter"), drawn(200_000, 8, 200), neighbors),
        "DBSCAN in the plane": ("dbscan", ("grid", "search"), plane, dbscan(0.001)),
        "DBSCAN in space": ("dbscan", ("grid", "search"), space, dbscan(0.02)),
        "DBSCAN on the sphere": ("dbscan", ("grid", "search"), lambda: plane() / 8, dbscan(1e-4, "haversine")),
        "Distances": (
            "cuda distances",
            ("tiles", "product"),
            lambda: real()[:10_000],
            partial(gc.pairwise_distances, device="cuda"),
        ),
        "Ward": ("cuda ward", ("host", "device"), lambda: real()[:10_000], ward),
    }
    return {name: partial(compare, *job) for name, job in table.items()}


def main(words=None):
    given = arguments(__doc__).parse_args(words)
    warnings.simplefilter("ignore")
    show("Case", "Job", "Preferred", "Route", "Seconds", "Other route", "Seconds")
    return run_jobs(jobs(lambda: cupy.asarray(real_embeddings(given.rows), np.float32)), given)


if __name__ == "__main__":
    sys.exit(main())
