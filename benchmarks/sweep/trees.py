"""The sweep's hierarchies and graph methods."""

import fastcluster
from pyclustering.cluster.cure import cure
from scipy.cluster.hierarchy import fcluster
from sklearn import cluster

import gpuclust as gc
from benchmarks.sweep.inputs import WIDTHS
from benchmarks.sweep.job import METHODS, Job, Method, agreement, alone, method, quadratic, radius, real, relative


def linkage_job(linkage, X, _k):
    by_vectors = X.shape[1] <= 16 and linkage in ("ward", "single", "centroid")
    peer = fastcluster.linkage_vector if by_vectors else fastcluster.linkage
    ours = gc.AgglomerativeClustering(10, linkage=linkage)
    return Job(
        lambda: ours.fit(X).distances_.sum(),
        {"fastcluster": lambda: peer(X, linkage)[:, 2].sum()},
        relative("heights"),
        command=f"agglomerative -k 10 --linkage {linkage}",
    )


for _linkage in ("ward", "single", "average", "complete", "centroid"):
    METHODS[_linkage] = Method(
        "hierarchies", lambda X, k, linkage=_linkage: linkage_job(linkage, X, k), quadratic(8e9, 60), (0,), WIDTHS
    )


@method("hierarchies", lambda d, _k: 2e7 / (d + 400), (20, 200))
def Birch(X, k):
    options = {"threshold": radius(X, min(k, len(X) // 4)), "n_clusters": None}
    peers = {"scikit-learn": lambda: cluster.Birch(**options).fit_predict(real(X))}
    return Job(
        lambda: gc.Birch(**options).fit_predict(X),
        peers,
        agreement,
        command=f"birch --threshold {options['threshold']}",
    )


@method("hierarchies", lambda d, _k: 4000 / d**0.5, (10,), WIDTHS[:2])
def CURE(X, k):
    peers = {"pyclustering": lambda: cure(X.astype(float).tolist(), k, 10, 0.3).process()}
    return Job(
        lambda: gc.CURE(k, sample_size=None, random_state=0).fit(X),
        peers,
        command=f"cure -k {k} --sample-size {len(X)}",
    )


@method("graphs", quadratic(4e10, 1000), (2, 20))
def spectral(X, k):
    options = {"affinity": "nearest_neighbors", "random_state": 0, "eigen_solver": "lobpcg" if X.shape[1] > 2 else None}
    peers = {"scikit-learn": lambda: cluster.SpectralClustering(k, **options).fit_predict(real(X))}
    return Job(
        lambda: gc.SpectralClustering(k, **options).fit_predict(X),
        peers,
        agreement,
        command=f"spectral -k {k} --affinity nearest_neighbors",
    )


@method("graphs", lambda _d, _k: 1600)
def affinity_propagation(X, _k):
    options = {"damping": 0.8, "random_state": 0}
    peers = {"scikit-learn": lambda: cluster.AffinityPropagation(**options).fit_predict(real(X))}
    return Job(
        lambda: gc.AffinityPropagation(**options).fit_predict(X),
        peers,
        agreement,
        command="affinity-propagation --damping 0.8",
    )


@method("hierarchies", lambda _d, _k: 500_000, (10, 1000), (2,))
def cut(X, k):
    model = gc.AgglomerativeClustering(linkage="single").fit(X)
    peers = {"SciPy": lambda: fcluster(model.linkage_matrix_, k, "maxclust")}
    command, before = f"cut {{run}} -k {k} -o {{out}}", "agglomerative -k 2 --linkage single"
    return Job(lambda: model.cut(n_clusters=k), peers, command=command, before=before)


alone("DIANA", "diana -k 10", quadratic(3e10, 1000), n_clusters=10)
alone("Chameleon", "chameleon -k 10", quadratic(2e11, 300), n_clusters=10, random_state=0)
alone(
    "hausdorff",
    "agglomerative -k 2 --linkage hausdorff",
    quadratic(8e9, 200),
    kind="AgglomerativeClustering",
    linkage="hausdorff",
)
