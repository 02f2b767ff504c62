"""The sweep's mixtures and prototypes."""

import kmedoids
import numpy as np
from minisom import MiniSom
from sklearn import metrics, mixture

import gpuclust as gc
from benchmarks.sweep.inputs import WIDTHS
from benchmarks.sweep.job import METHODS, Job, Method, agreement, linear, method, quadratic, real, relative
from benchmarks.test_prototypes import numpy_lvq


def mixture_job(kind, X, k):
    options = {"covariance_type": kind, "init_params": "random_from_data", "tol": 0, "max_iter": 5, "random_state": 0}
    options["reg_covar"] = 1e-2
    peers = {"scikit-learn": lambda: mixture.GaussianMixture(k, **options).fit(real(X)).lower_bound_}
    command = f"gmm -k {k} --covariance-type {kind} --init random_from_data --tol 0 --max-iter 5 --reg-covar 0.01"
    ours = gc.GaussianMixture(k, **options)
    return Job(lambda: ours.fit(X).lower_bound_, peers, lambda a, b: f"{a - b:+.1e} nats", command=command)


for _kind in ("diag", "spherical"):
    METHODS[f"mixture_{_kind}"] = Method(
        "mixtures", lambda X, k, kind=_kind: mixture_job(kind, X, k), linear(1e9), (2, 10, 100), WIDTHS
    )
for _kind in ("full", "tied"):
    METHODS[f"mixture_{_kind}"] = Method(
        "mixtures",
        lambda X, k, kind=_kind: mixture_job(kind, X, k),
        lambda d, k: 2e10 / ((d + 80) ** 2 * (k + 2)),
        (2, 10, 30),
        WIDTHS[:4],
    )


@method("mixtures", lambda d, k: 1e11 / ((d + 80) ** 2 * (k + 2)), (2, 10, 30), WIDTHS[:3])
def probabilities(X, k):
    options, few = {"init_params": "random_from_data", "max_iter": 3, "random_state": 0, "reg_covar": 1e-2}, X[:3000]
    ours, theirs = gc.GaussianMixture(k, **options).fit(few), mixture.GaussianMixture(k, **options).fit(real(few))
    return Job(lambda: ours.predict_proba(X), {"scikit-learn": lambda: theirs.predict_proba(real(X))})


def medoid_job(kind, X, k):
    peers = {"FasterPAM": lambda: kmedoids.fasterpam(metrics.pairwise_distances(real(X)), k, random_state=0).medoids}

    def loss(medoids):
        return gc.pairwise_distances(X, X[medoids]).min(axis=1).sum(dtype=float)

    return Job(
        lambda: kind(k, random_state=0).fit(X).medoid_indices_,
        peers,
        lambda *both: relative("loss")(*map(loss, both)),
        command=f"{kind.__name__.lower()} -k {k}",
    )


@method("prototypes", quadratic(6e10, 1000), (2, 10, 100))
def KMedoids(X, k):
    return medoid_job(gc.KMedoids, X, k)


@method("prototypes", quadratic(6e10, 1000), (2, 10, 30))
def CLARANS(X, k):
    return medoid_job(gc.CLARANS, X, k)


@method("prototypes", lambda d, k: 8e8 / (k * d + 15_000), (16, 100, 400))
def SOM(X, k):
    side = round(k**0.5)

    def peer():
        som, rows = MiniSom(side, side, X.shape[1], random_seed=0), real(X)
        som.random_weights_init(rows)
        som.train(rows, len(X), random_order=True)
        return metrics.pairwise_distances_argmin_min(rows, som.get_weights().reshape(k, -1))[1].mean()

    ours = gc.SOM(side, side, random_state=0)
    return Job(
        lambda: ours.fit(X).quantization_error_,
        {"MiniSom": peer},
        relative("error"),
        command=f"som --rows {side} --map-columns {side}",
    )


@method("prototypes", lambda d, k: 2e8 / (k * d + 8000), (2, 10, 30))
def LVQ(X, k):
    model = gc.KMeans(k, random_state=0).fit(X)
    init, y, classes = model.cluster_centers_, model.labels_, np.arange(k)
    peers = {"NumPy": lambda: numpy_lvq(X, y, init, classes, 0.03, 10)}
    return Job(
        lambda: gc.LVQ(init=init, shuffle=False).fit(X, y).labels_,
        peers,
        agreement,
        command="lvq --target class",
        column=y,
    )
