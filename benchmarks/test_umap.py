import numpy as np
import pytest
from scipy.spatial import KDTree

from benchmarks.real_sets import FOLDER, gloss_texts, load
from gpuclust import UMAP, KMeans, name_clusters, nearest_neighbors


@pytest.mark.parametrize(
    ("name", "rows", "options"),
    [
        ("glosses", 13_000, {"metric": "cosine"}),
        ("glosses", None, {"metric": "cosine"}),
        ("glosses", 50_000, {"metric": "cosine", "n_components": 5, "min_dist": 0.0}),
        ("fashion", None, {}),
        ("banking77", None, {"metric": "cosine"}),
        ("tokens", 1_000_000, {"metric": "cosine"}),
    ],
)
def test_umap(compare, name, rows, options):
    umap = pytest.importorskip("umap")
    if name == "banking77" and not (FOLDER / f"{name}.npy").exists():
        pytest.skip(f"{name}.npy is not in {FOLDER}")
    X = load(name, rows)
    scored = np.random.default_rng(0).choice(len(X), 3000, replace=False)
    nearest = nearest_neighbors(X, 16, options.get("metric", "euclidean"), queries=X[scored])[1][:, 1:]
    classes = np.load(path) if not rows and (path := FOLDER / f"{name}.labels.npy").exists() else None

    def scores(embedding):
        on_map = KDTree(embedding).query(embedding[scored], 16)[1][:, 1:]
        found = {"kept": (on_map[:, :, None] == nearest[:, None]).any(axis=2).mean()}
        return found if classes is None else {**found, "class": (classes[on_map] == classes[scored, None]).mean()}

    def quality(ours, theirs):
        ours, theirs = scores(ours), scores(theirs)
        assert all(ours[key] >= 0.98 * theirs[key] for key in ours)
        return ", ".join(f"{key} {ours[key]:.3f} against {theirs[key]:.3f}" for key in ours)

    def peer(rows):
        return umap.UMAP(compatibility_layout=False, **options).fit_transform(rows)

    peer(X[:13_000])  # It compiles on its first call.
    compare(
        f"UMAP to {options.get('n_components', 2)}-D, {len(X):,} {name}",
        lambda: UMAP(random_state=0, device="cpu", **options).fit_transform(X),
        "umap-learn",
        lambda: peer(X),
        quality,
        2,
    )


def test_name_clusters(compare):
    texts, labels = gloss_texts(), KMeans(1000, random_state=0).fit(load("glosses")).labels_

    def quality(names, _):
        assert len({cluster.name for cluster in names.values()}) == len(names)
        return f"{len(names):,} distinct names"

    compare("naming 1,000 clusters of glosses", lambda: name_clusters(texts, labels), None, None, quality)
