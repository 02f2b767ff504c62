import numpy as np
import pytest
import statsmodels.api as sm
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpuclust
from gpuclust.catalogue import ESTIMATORS, TRANSFORMERS
from gpuclust.outliers import cooks_distance, leverage, quantile_mask, scores

X, Y = make_blobs(200, centers=[[0, 0], [6, 0], [0, 6]], cluster_std=0.4, random_state=0)
WITH_ODD_ROWS = np.vstack([X, [[-9, -8], [15, 14]]])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in ESTIMATORS if name not in TRANSFORMERS])
def test_every_loaded_model_ranks_odd_rows_highest(name, tmp_path):
    model = getattr(gpuclust, name)()
    model.set_params(**{"random_state": 0} if "random_state" in model.get_params() else {})
    if getattr(model, "metric", None) == "cosine":
        model.set_params(metric="euclidean")
    model.fit(X, Y).save(tmp_path / "model.npz")
    found = scores(gpuclust.load(tmp_path / "model.npz", "cpu"), WITH_ODD_ROWS)
    assert found.shape == (202,) and found.dtype == np.float64 and np.isfinite(found).all()
    assert found[-2:].min() > found[:-2].max()
    with pytest.raises(ValueError, match="features"):
        scores(model, np.ones((9, 3)))


def test_scores_are_what_the_table_says(device):
    means = gpuclust.KMeans(3, random_state=0, device=device).fit(X)
    np.testing.assert_allclose(scores(means, WITH_ODD_ROWS), cdist(WITH_ODD_ROWS, means.cluster_centers_).min(axis=1))
    dense = gpuclust.DBSCAN(0.3, min_samples=4, metric="manhattan", device=device).fit(X)
    expected = np.sort(cdist(WITH_ODD_ROWS, dense.components_, "cityblock"))[:, 3]
    np.testing.assert_allclose(scores(dense, WITH_ODD_ROWS), expected)
    tree = gpuclust.HDBSCAN(device=device).fit(X)
    np.testing.assert_allclose(scores(tree, X), tree.core_distances_)
    clique = gpuclust.CLIQUE(device=device).fit(X)
    assert (scores(clique, X)[clique.labels_ >= 0] <= 0.5 + 1e-9).all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"metric": "precomputed"}) for name in ("DBSCAN", "HDBSCAN", "OPTICS", "DIANA")),
        ("KMedoids", {"metric": "precomputed", "n_clusters": 1}),
        ("SpectralClustering", {"affinity": "precomputed", "n_clusters": 3}),
        ("DBSCAN", {"min_samples": 500}),
    ],
)
def test_matrices_and_models_without_clusters(name, options):
    rows = cdist(WITH_ODD_ROWS, WITH_ODD_ROWS) if "precomputed" in options.values() else WITH_ODD_ROWS
    rows = np.exp(-rows) if "affinity" in options else rows
    found = scores(getattr(gpuclust, name)(**options).fit(rows), rows)
    assert found[-2:].min() > found[:-2].max()


def test_cobweb_finds_unseen_values_odd():
    model = gpuclust.Cobweb().fit([["red", "round"], ["blue", "square"]] * 20)
    usual, mixed, unseen = scores(model, [["red", "round"], ["red", "square"], ["pink", "flat"]])
    assert usual < mixed < unseen


def test_pipelines_and_things_that_are_no_fitted_model():
    pipeline = make_pipeline(StandardScaler(), gpuclust.GaussianMixture(3, random_state=0)).fit(X)
    np.testing.assert_array_equal(scores(pipeline, X), -pipeline.score_samples(X))
    with pytest.raises(NotFittedError):
        scores(gpuclust.KMeans(), X)
    with pytest.raises(TypeError, match="StandardScaler"):
        scores(pipeline[0], X)


def test_quantile_fences():
    values = np.arange(101.0)
    assert np.flatnonzero(quantile_mask(values)).tolist() == [0, 1, 2, 3, 4, 96, 97, 98, 99, 100]
    assert np.flatnonzero(quantile_mask(np.column_stack([values, np.roll(values, 50)]), 0, 0.99)).tolist() == [49, 100]
    assert quantile_mask([1, 2, 3, np.inf]).tolist() == [True, False, False, True]
    assert not quantile_mask(np.ones(9)).any()
    for arguments, message in [(([1, np.nan],), "Row 1"), ((values, 5, 95), "shares"), (([],), "shape")]:
        with pytest.raises(ValueError, match=message):
            quantile_mask(*arguments)


def regression(n=80, d=4):
    random = np.random.default_rng(0)
    rows = random.standard_t(4, size=(n, d))
    return rows, rows @ random.normal(size=d) + random.normal(size=n) + 7


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("d", [1, 17])
def test_influence_equals_statsmodels(intercept, d, device):
    rows, y = regression(d=d)
    expected = sm.OLS(y, sm.add_constant(rows) if intercept else rows).fit().get_influence()
    np.testing.assert_allclose(leverage(rows, intercept=intercept, device=device), expected.hat_matrix_diag, rtol=1e-9)
    found = cooks_distance(rows, y, intercept=intercept, device=device)
    np.testing.assert_allclose(found, expected.cooks_distance[0], rtol=1e-8)


def test_only_the_span_of_the_columns_matters(device):
    rows, y = regression()
    a, b, c, d = rows.T
    awkward = np.column_stack([a * 1e-9, b + 1.7e6, c, c + 1e-8 * d, 0 * a, 0 * a + 0.1, 3 * a + (b + 1.7e6)])
    np.testing.assert_allclose(leverage(awkward, device=device), leverage(rows), rtol=1e-5)
    np.testing.assert_allclose(cooks_distance(awkward, y * 1e200, device=device), cooks_distance(rows, y), atol=1e-6)


def test_influence_streams(tmp_path):
    rows, y = regression(40_000, 12)
    np.save(tmp_path / "rows.npy", rows)
    with gpuclust.config_context(memory="3MB"):
        streamed = cooks_distance(gpuclust.open_dataset(tmp_path / "rows.npy"), y)
    np.testing.assert_allclose(streamed, cooks_distance(rows, y), atol=1e-12)


def test_degenerate_regressions():
    rows, y = regression()
    assert not cooks_distance(rows, rows @ [1, 2, 3, 4]).any()
    assert np.isinf(cooks_distance(np.column_stack([rows, np.arange(80) == 3]), y)).nonzero()[0].tolist() == [3]
    np.testing.assert_allclose(leverage(rows[:3]), 1)
    for arguments, message in [
        ((rows[:5], y[:5]), "more rows"),
        ((rows, y[1:]), "shape"),
        ((rows, y * np.inf), "Row 0 of y"),
    ]:
        with pytest.raises(ValueError, match=message):
            cooks_distance(*arguments)
