import subprocess
import sys

import fastcluster
import numpy as np
import pytest
import sklearn.cluster
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from benchmarks.real_sets import load
from gpuclust import CURE, DIANA, AgglomerativeClustering, neighbor_graph

WARD_ON_ALL_GLOSSES = """
import gpuclust
from benchmarks.real_sets import load
gpuclust.AgglomerativeClustering(100, device="cpu").fit(load("glosses"))
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def same_heights(model, theirs):
    ours, theirs = np.sort(model.distances_), np.sort(theirs[:, 2])
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-9)
    return f"heights differ by at most {np.abs(ours - theirs).max():.1g}"


@pytest.mark.parametrize(
    ("linkage", "name", "rows", "target"),
    [
        ("ward", "glosses", 10_000, 8),
        ("ward", "cities", 30_000, 3),
        ("ward", "vocabulary", 8_000, 10),
        ("ward", "fashion", 5_000, None),
        ("average", "glosses", 10_000, 4),
        ("complete", "glosses", 10_000, 4),
        ("average", "cities", 10_000, None),
        ("centroid", "glosses", 5_000, None),
        ("single", "cities", 30_000, None),
    ],
)
def test_linkage(compare, linkage, name, rows, target):
    X = load(name, rows)
    peer = fastcluster.linkage_vector if name == "cities" and linkage != "average" else fastcluster.linkage
    compare(
        f"{linkage} linkage, {rows:,} {name}",
        lambda: AgglomerativeClustering(20, linkage=linkage, device="cpu").fit(X),
        f"fastcluster.{peer.__name__}",
        lambda: peer(X, linkage),
        same_heights,
        target,
    )


def test_ward_on_all_glosses(compare):
    def quality(kilobytes, _):
        assert 1024 * int(kilobytes) < 2e9
        return f"the process peaks at {1024e-9 * int(kilobytes):.2f} GB, of 2 allowed"

    command = [sys.executable, "-c", WARD_ON_ALL_GLOSSES]
    compare("ward linkage, all glosses", lambda: subprocess.check_output(command), None, None, quality)


@pytest.mark.parametrize(
    "model", [AgglomerativeClustering(20, linkage="hausdorff"), DIANA(20)], ids=["hausdorff", "DIANA"]
)
def test_without_a_peer(compare, model, request):
    X = load("glosses", 5_000)
    compare(
        f"{request.node.callspec.id}, 5,000 glosses",
        lambda: model.set_params(device="cpu").fit(X),
        None,
        None,
        lambda model, _: f"largest of 20 clusters: {np.bincount(model.labels_).max():,} rows",
    )


@pytest.mark.parametrize(("rows", "d"), [(10_000, 2), (2_000, 32)])
def test_cure(compare, rows, d):
    from pyclustering.cluster.cure import cure

    X, truth = make_blobs(rows, d, centers=10, center_box=(-50, 50), cluster_std=0.6, random_state=0)

    def peer():
        model, labels = cure(X.tolist(), 10, 10, 0.3, ccore=True), np.empty(len(X), int)
        model.process()
        for label, members in enumerate(model.get_clusters()):
            labels[members] = label
        return labels

    def quality(*labels):
        ours, theirs = (adjusted_rand_score(truth, found) for found in labels)
        assert ours >= theirs - 0.01
        return f"adjusted Rand index {ours:.3f} against {theirs:.3f}"

    compare(
        f"CURE without sampling, {rows:,} x {d} blobs",
        lambda: CURE(10, sample_size=None, device="cpu").fit_predict(X),
        "pyclustering",
        peer,
        quality,
        10,
    )


@pytest.mark.filterwarnings("ignore:.*connected components")
@pytest.mark.parametrize("linkage", ["ward", "single", "complete", "average"])
@pytest.mark.parametrize(("name", "rows"), [("glosses", 5_000), ("cities", 10_000)])
def test_connectivity(compare, linkage, name, rows):
    X = load(name, rows).astype(np.float64)
    options = {
        "linkage": linkage,
        "connectivity": neighbor_graph(X, 10, recall=1).to_sparse(),
        "compute_distances": True,
    }

    def quality(ours, theirs):
        # Edges of equal length may be taken in another order.
        gap = ours.distances_.sum() / theirs.distances_.sum() - 1
        assert abs(gap) < 1e-3
        return f"total height {gap:+.1g}"

    compare(
        f"{linkage} linkage on a 10-neighbour graph, {rows:,} {name}",
        lambda: AgglomerativeClustering(20, device="cpu", **options).fit(X),
        "scikit-learn",
        lambda: sklearn.cluster.AgglomerativeClustering(20, **options).fit(X),
        quality,
        2,
    )
