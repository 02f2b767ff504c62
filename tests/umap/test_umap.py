import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from scipy.stats import spearmanr
from sklearn.datasets import load_digits, make_blobs
from sklearn.manifold import trustworthiness
from sklearn.neighbors import NearestNeighbors, kneighbors_graph

import gpuclust
from gpuclust import UMAP, config_context, neighbor_graph
from gpuclust.algorithms.manifold import umap
from gpuclust.errors import BudgetError

DIGITS, CLASSES = load_digits(return_X_y=True)
BLOBS, BLOB_OF = make_blobs(400, 10, centers=5, random_state=0)
NOISE = np.random.default_rng(0).normal(size=(1000, 10))


def make(**options):
    return UMAP(**{"random_state": 0, "device": "cpu", **options})


def agreement(embedding, labels, new=None, new_labels=None, k=10):
    """The fraction of a row's nearest on the map that share its label."""
    near = NearestNeighbors(n_neighbors=k).fit(embedding).kneighbors(new, return_distance=False)
    return (labels[near] == (labels if new is None else new_labels)[:, None]).mean()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metric": "cosine", "n_components": 5, "min_dist": 0.0, "low_memory": False},  # BERTopic's
        {"n_components": 50, "n_epochs": 100},
        {"n_neighbors": 80, "init": "pca"},
        {"init": "random", "metric": "minkowski", "metric_kwds": {"p": 1}},
        {"init": DIGITS[:, [20, 42]] * 1e6},
    ],
)
def test_digits_keep_their_neighbors_and_classes(options):
    embedding = make(**options).fit_transform(DIGITS)
    assert (embedding.shape, embedding.dtype) == ((1797, options.get("n_components", 2)), np.float32)
    assert trustworthiness(DIGITS, embedding) > 0.98  # The first two principal components reach 0.83.
    assert agreement(embedding, CLASSES) > 0.96


def test_both_devices_map_and_place_blobs(device):
    model = make(device=device, n_epochs=30, n_neighbors=8).fit(BLOBS[:120])
    assert agreement(model.embedding_, BLOB_OF[:120]) > 0.98
    assert agreement(model.embedding_, BLOB_OF[:120], model.transform(BLOBS[120:150]), BLOB_OF[120:150]) > 0.98


def test_threads_change_no_bit_and_the_seed_does():
    X = np.random.default_rng(0).normal(size=(12_000, 3))
    alone, shared = (make(n_jobs=threads, n_epochs=20).fit(X[500:]) for threads in (1, 3))
    np.testing.assert_array_equal(alone.embedding_, shared.embedding_)
    np.testing.assert_array_equal(alone.transform(X[:500]), shared.transform(X[:500]))
    assert not np.array_equal(make(random_state=1).fit_transform(BLOBS), make().fit_transform(BLOBS))


@pytest.mark.parametrize("exact_pairs", [np.inf, 0])
def test_new_rows_land_among_their_class(exact_pairs, monkeypatch):
    held, model = np.arange(len(DIGITS)) % 4 == 0, make()
    model.fit(DIGITS[~held])
    monkeypatch.setattr(umap, "MAX_EXACT_PAIRS", exact_pairs)
    monkeypatch.delattr(umap, "neighbor_graph" if exact_pairs else "search_chunk")
    placed = model.transform(DIGITS[held])
    assert agreement(model.embedding_, CLASSES[~held], placed, CLASSES[held]) > 0.96
    np.testing.assert_array_equal(model.transform(DIGITS[held][7:8]), placed[7:8])
    np.testing.assert_array_equal(model.transform(DIGITS[~held][:20]), model.embedding_[:20])


def test_the_fitted_rows_get_their_own_places_back_even_if_they_are_copies():
    X = np.repeat(BLOBS[:100], 2, axis=0)
    model = make(metric="cosine").fit(X)
    np.testing.assert_array_equal(model.transform(X), model.embedding_)


def test_a_given_graph_replaces_the_search(monkeypatch):
    graph, expected = neighbor_graph(BLOBS, 20, recall=1.0, device="cpu"), make(recall=1.0).fit_transform(BLOBS)
    monkeypatch.delattr(umap, "neighbor_graph")
    model = make(prediction_data=False)
    np.testing.assert_array_equal(model.fit_transform(BLOBS, graph=graph), expected)
    with pytest.raises(ValueError, match="prediction_data=True"):
        model.transform(BLOBS)
    with pytest.raises(ValueError, match="20 neighbours"):
        make(n_neighbors=30).fit(BLOBS, graph=graph)
    with pytest.raises(ValueError, match=r"Row \d+ .*NaN"):
        model.fit(BLOBS * np.nan, graph=graph)


@pytest.mark.parametrize("sparse", [False, True])
def test_precomputed_distances(sparse):
    old, new = BLOBS[:300], BLOBS[300:]
    given = kneighbors_graph(old, 20, mode="distance") if sparse else cdist(old, old)
    asked = NearestNeighbors().fit(old).kneighbors_graph(new, 20, mode="distance") if sparse else cdist(new, old)
    model = make(metric="precomputed").fit(given)
    assert agreement(model.embedding_, BLOB_OF[:300], model.transform(asked), BLOB_OF[300:]) > 0.99


def test_the_map_agrees_with_given_levels():
    fine = (NOISE[:, :4] > 0) @ [8, 4, 2, 1]
    plain, guided = make().fit_transform(NOISE), make().fit_transform(NOISE, levels=[fine // 4, fine])
    assert agreement(guided, fine) > agreement(plain, fine) + 0.1
    assert trustworthiness(NOISE, guided) > 0.97 * trustworthiness(NOISE, plain)


@pytest.mark.parametrize("levels", [np.zeros(400, int), np.full(400, -1), np.arange(400), np.minimum(BLOB_OF, 3) - 1])
def test_one_cluster_singletons_and_noise_as_levels(levels):
    assert agreement(make().fit_transform(BLOBS, levels=levels), BLOB_OF) > 0.99


@pytest.mark.parametrize("names", [np.array([0, 1, 2]), np.array(["a", "b", "c"]), np.array([0, 1, -1])])
def test_classes_are_pulled_apart(names):
    y, known = names[np.arange(1000) % 3], np.arange(1000) % 3 < 2
    plain, supervised = (agreement(make().fit_transform(NOISE, given)[known], y[known]) for given in (None, y))
    assert supervised > plain + 0.1


def test_pieces_of_the_graph_stay_whole_near_and_in_order():
    centres = np.random.default_rng(0).normal(size=(40, 6)) * [300, 300, 1, 1, 1, 1]
    X, pieces = make_blobs(1000, centers=centres, cluster_std=0.1, random_state=0)
    embedding = make().fit_transform(X)
    assert agreement(embedding, pieces) > 0.99
    assert np.abs(embedding).max() < 50
    assert spearmanr(pdist(X[:200]), pdist(embedding[:200])).statistic > 0.7


@pytest.mark.parametrize("copies", [2, 30, 600])
def test_copies_lie_together(copies):
    originals = np.arange(1200) // copies
    embedding = make().fit_transform(NOISE[originals])
    apart = np.linalg.norm(embedding - embedding[originals * copies], axis=1)
    assert np.median(apart) < 0.2 * np.median(pdist(embedding[::copies]))


@pytest.mark.parametrize("X", [NOISE[:1], NOISE[:2], NOISE[:3], NOISE[:9], np.ones((500, 4)), NOISE[:50, :1]])
@pytest.mark.parametrize("options", [{}, {"n_components": 12, "set_op_mix_ratio": 0.0}, {"n_epochs": 0}])
def test_tiny_and_degenerate_inputs_get_a_finite_map(X, options):
    model = make(**options).fit(X)
    assert np.abs(model.embedding_).max() < 50
    assert np.abs(model.transform(X + 0.1)).max() < 50


def test_the_curve_is_umap_learns_and_sets_the_scale():
    model = make().fit(NOISE)
    assert (model.a_, model.b_) == pytest.approx((1.577, 0.895), abs=1e-3)
    np.testing.assert_allclose(make(spread=4.0, min_dist=0.4).fit_transform(NOISE), 4 * model.embedding_, rtol=1e-5)
    np.testing.assert_array_equal(make(a=model.a_, b=model.b_).fit_transform(NOISE), model.embedding_)
    maps = [make(min_dist=min_dist).fit_transform(NOISE) for min_dist in (0.0, 0.9)]
    tight, loose = (np.median(NearestNeighbors().fit(points).kneighbors()[0]) for points in maps)
    assert loose > 1.5 * tight


def test_a_loaded_model_places_rows_as_before(tmp_path):
    model = make(metric="cosine").fit(BLOBS)
    model.save(tmp_path / "model.npz")
    loaded = gpuclust.load(tmp_path / "model.npz", device="cpu")
    np.testing.assert_array_equal(loaded.transform(BLOBS + 1), model.transform(BLOBS + 1))
    assert loaded.get_feature_names_out().tolist() == ["umap0", "umap1"]


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"densmap": True}, {}, "densmap"),
        ({"unique": True}, {}, "unique"),
        ({"init": "spectral"}, {}, "'init'.*'spectral'"),
        ({"output_metric": "haversine"}, {}, "output_metric"),
        ({"metric": "levenshtein"}, {}, "levenshtein"),
        ({"min_dist": 2.0}, {}, "at most spread"),
        ({"a": 1.0}, {}, "both a and b"),
        ({"init": np.zeros((3, 2))}, {}, r"shape \(400, 2\)"),
        ({"init": "random"}, {"levels": BLOB_OF}, "init='auto'"),
        ({}, {"levels": BLOB_OF[1:]}, r"shape \(400,\)"),
        ({}, {"y": BLOB_OF[1:]}, "399 labels"),
        ({}, {"y": np.full(400, np.nan)}, "NaN"),
    ],
)
def test_refusals_name_the_cause(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        make(**options).fit(BLOBS, **arguments)


@pytest.mark.filterwarnings("ignore:overflow")
def test_distances_beyond_float32_are_refused():
    with pytest.raises(ValueError, match="distances"):
        make().fit(BLOBS * 1e60)


def test_a_map_beyond_the_budget_is_refused():
    with config_context(memory="1MB"), pytest.raises(BudgetError, match="lower n_neighbors"):
        make(n_neighbors=100).fit(NOISE)
