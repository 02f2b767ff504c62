"""What the sweep knows of a method: our job, its peers, and how to compare their answers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn import metrics

import gpuclust as gc
from benchmarks.sweep.inputs import WIDTHS


class Job(NamedTuple):
    ours: Callable
    peers: dict[str, Callable]
    quality: Callable = lambda *_: ""
    setting: str = ""
    command: str = ""  # the same job on the command line; see `time_command`
    before: str = ""  # a command to run first, untimed
    column: np.ndarray | None = None  # with one, the input is a table that has it as "class"
    files: dict | None = None  # arrays or sparse matrices that the command names, as {X} names the input


class Method(NamedTuple):
    family: str
    job: Callable[[np.ndarray, int], Job]
    largest: Callable[[int, int], float]  # rows, from d and k, that take the peers a few seconds
    ks: tuple[int, ...]
    widths: tuple[int, ...]


METHODS = {}


def method(family, largest, ks=(0,), widths=WIDTHS):
    return lambda job: METHODS.setdefault(job.__name__, Method(family, job, largest, ks, widths))


def linear(work):
    return lambda d, k: min(work / ((d + 20) * (k + 30)), 1e8 / d, 2e6)


def quadratic(work, overhead):
    return lambda d, _k: (work / (d + overhead)) ** 0.5


def single(X):
    return np.asarray(X, np.float32)


def real(X):
    """Peers would do arithmetic in float16 or bytes, or refuse them."""
    return X if X.itemsize > 2 else single(X)


def unit(X):
    return single(X) / np.linalg.norm(single(X), axis=1, keepdims=True)


def rough_kmeans(X, k):
    """A quick model to predict with, and the command that makes one like it."""
    model = gc.KMeans(k, max_iter=2, random_state=0).fit(X[:: max(1, len(X) // (20 * k))])
    return model, f"kmeans -k {k} --max-iter 2 --sample {20 * k}"


def agreement(ours, theirs):
    return f"ARI {metrics.adjusted_rand_score(ours, theirs):.3f}"


def differing(ours, theirs):
    return f"{np.mean(ours != theirs):.2%} differ"


def relative(name):
    return lambda ours, theirs: f"{name} {(ours + 1e-300) / (theirs + 1e-300) - 1:+.2%}"


def radius(X, neighbors):
    """A radius within which most rows have so many others. It is made to tie with no distance."""
    distances = gc.nearest_neighbors(X, neighbors, queries=X[:: len(X) // 200])[0][:, -1]
    return 1.00037 * float(np.median(distances[distances > 0]) if distances.any() else X[:2000].astype(float).std() / 9)


def alone(name, command, largest, widths=WIDTHS, kind=None, **options):
    """An estimator that has no peer."""

    def job(X, _k):
        return Job(lambda: getattr(gc, kind or name)(**options).fit(X), {}, command=command)

    METHODS[name] = Method("no peer", job, largest, (0,), widths)
