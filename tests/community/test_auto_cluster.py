import dataclasses
import json
import tracemalloc

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score, silhouette_score

import gpuclust
from gpuclust import AutoCluster
from gpuclust.algorithms.community import auto_fit
from gpuclust.algorithms.community.silhouettes import Silhouettes
from gpuclust.backend import get_backend
from gpuclust.cli.main import main
from gpuclust.errors import BudgetError


def topics(n, centers, n_features=48, spread=3.0, seed=0):
    X, classes = make_blobs(n, n_features, centers=centers, cluster_std=spread, random_state=seed)
    return X.astype(np.float32), classes


@pytest.fixture(scope="module")
def digits():
    return load_digits(return_X_y=True)


@pytest.fixture
def fitted(digits):
    return AutoCluster(device="cpu").fit(digits[0])


def assert_nested(model):
    assert [len(np.unique(level)) for level in model.levels_] == model.level_counts_.tolist()
    np.testing.assert_array_equal(model.labels_, model.levels_[model.level_])
    for coarse, fine in zip(model.levels_, model.levels_[1:], strict=False):
        assert len(set(zip(coarse, fine, strict=True))) == fine.max() + 1 > coarse.max() + 1


def test_beats_kmeans_that_is_told_k(digits, fitted):
    X, classes = digits
    told = KMeans(10, n_init=3, random_state=0).fit_predict(X)
    assert adjusted_rand_score(classes, fitted.labels_) > adjusted_rand_score(classes, told)
    assert max(adjusted_rand_score(classes, level) for level in fitted.levels_) > 0.75
    assert adjusted_rand_score(fitted.labels_, AutoCluster(random_state=1).fit_predict(X)) > 0.85
    assert_nested(fitted)
    assert len(fitted.levels_) >= 4


@pytest.mark.parametrize(("n", "centers"), [(20, 2), (20, 4), (900, 2), (1500, 21), ([1500, 300, 60, 15], None)])
def test_finds_the_number_of_distinct_clusters(n, centers):
    X, classes = topics(n, centers)
    assert adjusted_rand_score(classes, AutoCluster().fit_predict(X)) == 1


def test_a_stray_row_leaves_the_clusters_alone():
    X, classes = topics(1200, 4)
    labels = AutoCluster(metric="euclidean").fit_predict(np.vstack([X, X[:1] * 1e6]))
    assert adjusted_rand_score(classes, labels[:-1]) > 0.99


def test_both_backends(device):
    X, classes = topics(270, 3, 20, spread=2)
    model = AutoCluster(device=device).fit(X)
    assert adjusted_rand_score(classes, model.labels_) == 1
    np.testing.assert_array_equal(model.predict(X[:40], unknown=False), model.labels_[:40])


@pytest.mark.parametrize(("n_features", "metric"), [(2, "euclidean"), (100, "euclidean"), (100, "cosine")])
def test_one_blob_is_one_cluster(n_features, metric):
    X = np.random.default_rng(0).normal(2, 1, (600, n_features))
    assert AutoCluster(metric=metric).fit(X).n_clusters_ == 1


@pytest.mark.parametrize(
    ("X", "classes"),
    [make_moons(800, noise=0.05, random_state=0), make_circles(1500, noise=0.05, factor=0.4, random_state=0)],
)
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-30, 0), (1e3, 1e9)])
def test_shapes_in_the_plane(X, classes, scale, shift):
    model = AutoCluster(metric="euclidean").fit(X * scale + shift)
    assert adjusted_rand_score(classes, model.labels_) > 0.98
    assert_nested(model)


@pytest.mark.parametrize("repeated", [np.arange(30), np.arange(1797), np.zeros(1797, int)])
def test_copies_share_a_cluster_and_do_not_disturb_the_rest(digits, fitted, repeated):
    X = np.vstack([digits[0], digits[0][repeated]])
    model = AutoCluster().fit(X, graph=gpuclust.neighbor_graph(X, 15, "cosine"))
    np.testing.assert_array_equal(model.levels_[:, 1797:], model.levels_[:, repeated])
    assert adjusted_rand_score(fitted.labels_, model.labels_[:1797]) > 0.85


@pytest.mark.parametrize("counts", [[1], [40], [300, 1], [25, 25, 25]])
def test_a_few_distinct_rows(counts):
    X = np.repeat(np.eye(3)[: len(counts)], counts, axis=0)
    model = AutoCluster().fit(X)
    assert np.bincount(model.labels_).tolist() == counts
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    assert all(np.isfinite(column).all() for column in model.table().values())


def test_a_graph_that_will_not_do_is_refused(digits):
    with pytest.raises(ValueError, match="has 2 neighbours for each row, but 15 are needed"):
        AutoCluster().fit(digits[0], graph=gpuclust.neighbor_graph(digits[0], 2, "cosine"))
    with pytest.raises(TypeError, match="must be a KnnGraph"):
        AutoCluster().fit(digits[0], graph="graph.npz")


@pytest.mark.parametrize("name", ["AutoCluster", "Leiden", "UMAP"])
def test_the_graphs_recall_is_reported_and_saved(digits, name, tmp_path):
    X = digits[0][:100]
    graph = dataclasses.replace(gpuclust.neighbor_graph(X, 15, "cosine"), recall=0.9)
    model = getattr(gpuclust, name)(metric="cosine")
    assert model.fit(X).recall_ == 1
    model.fit(X, graph=graph).save(tmp_path / "model.npz")
    assert gpuclust.load(tmp_path / "model.npz").recall_ == 0.9


def test_a_given_graph_spares_the_search(digits, fitted, monkeypatch):
    graph = gpuclust.neighbor_graph(digits[0], 20, "cosine")
    monkeypatch.setattr(auto_fit, "neighbor_graph", None)
    model = AutoCluster().fit(digits[0], graph=graph)
    assert adjusted_rand_score(fitted.labels_, model.labels_) > 0.9
    np.testing.assert_array_equal(model.graph_.indices, graph.indices[:, :15])


def test_recut_after_load(digits, fitted, tmp_path):
    fitted.save(tmp_path / "model.npz")
    assert (tmp_path / "model.npz").stat().st_size < digits[0].size * 4 / 3
    model = gpuclust.load(tmp_path / "model.npz")
    for count in (1, 7, 33, model.max_clusters_):
        assert model.recut(n_clusters=count).labels_.max() + 1 == model.n_clusters_ == count
        assert_nested(model)
    np.testing.assert_array_equal(model.recut(7).labels_, AutoCluster(7).fit(digits[0]).labels_)
    assert np.mean(model.predict(digits[0], unknown=False) == model.labels_) > 0.95
    np.testing.assert_equal(model.recut().table(), fitted.table())
    for level, labels in enumerate(fitted.levels_):
        np.testing.assert_array_equal(model.recut(level=level).labels_, labels)


def test_a_large_n_clusters_gets_a_finer_tree(digits):
    assert AutoCluster(700).fit(digits[0]).labels_.max() == 699


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 0}, "at least 1"),
        ({"n_clusters": 2.5}, "whole number"),
        ({"n_clusters": 1700}, "can be cut into"),
        ({"level": 40}, "level must be"),
        ({"level": 0, "n_clusters": 2}, "not both"),
    ],
)
def test_an_impossible_cut_leaves_the_model_whole(fitted, options, message):
    before = fitted.table()
    with pytest.raises(ValueError, match=message):
        fitted.recut(**options)
    np.testing.assert_equal(fitted.table(), before)


def test_bad_rows(fitted):
    with pytest.raises(ValueError, match="features"):
        fitted.predict(np.ones((3, 5)))
    with pytest.raises(ValueError, match="2 distinct rows"):
        AutoCluster(3).fit(np.repeat(np.eye(2), 5, axis=0))


def test_unknown_rows():
    X, classes = topics(6000, 12)
    known = np.flatnonzero(classes < 10)
    model = AutoCluster().fit(X[known[:2500]])
    predicted = model.predict(X[known[2500:]])
    assert 0.005 < np.mean(predicted < 0) < 0.04
    assert adjusted_rand_score(classes[known[2500:]][predicted >= 0], predicted[predicted >= 0]) == 1
    assert (model.predict(X[classes >= 10]) == -1).all()
    assert (model.predict(X[classes >= 10], unknown=False) >= 0).all()
    np.testing.assert_array_equal(model.predict_table(X[known[2500:]])["label"], predicted)


def test_scores_mark_outliers_and_borders(digits, fitted):
    X, classes = digits
    noise = np.random.default_rng(0).uniform(0, 16, (5, 64))
    assert set(np.argsort(AutoCluster().fit(np.vstack([noise, X])).outlier_scores_)[-5:]) == set(range(5))
    usual = np.array([np.bincount(classes[fitted.labels_ == label]).argmax() for label in range(fitted.n_clusters_)])
    wrong, strong = usual[fitted.labels_] != classes, fitted.probabilities_ > 0.9
    assert wrong[~strong].mean() > 3 * wrong[strong].mean()


def test_silhouettes_match_scikit_learn():
    random, backend = np.random.default_rng(0), get_backend("cpu")
    X, leaves = topics(200, 12, spread=9)
    leaves[0], cut = 13, np.append(random.integers(4, size=13), 5)
    found = Silhouettes(backend.points(X), leaves, backend, random)(cut)
    assert found == pytest.approx(silhouette_score(X.astype(float), cut[leaves], metric="sqeuclidean"))


def test_past_memory_it_fits_a_sample_and_labels_all(tmp_path):
    X, classes = topics(30_000, 8, 128)
    order = np.argsort(classes)
    np.save(tmp_path / "rows.npy", X[order])
    rows = gpuclust.open_dataset(tmp_path / "rows.npy")
    with gpuclust.config_context(memory="12MB"), pytest.warns(UserWarning, match="of the 30,000 rows"):
        AutoCluster(device="cpu").fit(rows)  # Compiling would count as memory.
        tracemalloc.start()
        model = AutoCluster(device="cpu").fit(rows)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 12e6 < X.nbytes
    assert adjusted_rand_score(classes[order], model.labels_) == 1
    assert {len(column) for column in model.table().values()} == {30_000}
    assert_nested(model)
    with gpuclust.config_context(memory="1MB"), pytest.raises(BudgetError, match="raise the budget"):
        AutoCluster().fit(rows)


@pytest.mark.parametrize("command", ["auto", "leiden"])
def test_commands(command, tmp_path):
    X, classes = topics(400, 5)
    np.save(tmp_path / "rows.npy", X)
    assert not main([command, str(tmp_path / "rows.npy"), "-o", str(tmp_path / "out"), "--quiet"])
    table = pq.read_table(tmp_path / "out" / "labels.parquet").to_pydict()
    assert adjusted_rand_score(classes, table["label"]) == 1
    if command == "auto":
        level = json.loads((tmp_path / "out" / "run.json").read_text())["quality"]["level"]
        assert table[f"level_{level}"] == table["label"]


def test_cut_command(tmp_path):
    np.save(tmp_path / "rows.npy", topics(400, 5)[0])
    assert not main(["auto", str(tmp_path / "rows.npy"), "-o", str(tmp_path / "out"), "--quiet"])
    for options, count in ((["-k", "7"], 7), (["--level", "0"], 2)):
        assert not main(["cut", str(tmp_path / "out"), *options, "-o", str(tmp_path / str(count))])
        table = pq.read_table(tmp_path / str(count) / "labels.parquet")
        assert len(table["label"].unique()) == count
        assert "level_1" in table.column_names
