"""The parameters that methods choose for themselves."""

import re

import numpy as np
import pytest
from sklearn.datasets import make_blobs, make_circles
from sklearn.metrics import adjusted_rand_score

import gpuclust as gc
from gpuclust.cli.main import main
from gpuclust.structures.density_peaks import agreement, pilot_labels

# Twelve blobs whose tails touch, which a threshold low enough for separate shapes joins into one.
TOUCHING, CLASSES = make_blobs(2400, centers=[[4.5 * x, 4.5 * y] for x in range(4) for y in range(3)], random_state=0)


def test_the_pilot_finds_the_peaks_and_no_more():
    assert [labels.max() + 1 for labels in pilot_labels(TOUCHING)] == [12, 12]
    assert pilot_labels(np.random.default_rng(0).normal(size=(3000, 2))) is None
    assert pilot_labels(np.repeat(TOUCHING[:100], 5, axis=0)) is None


def test_agreement_is_the_adjusted_rand_index_with_noise_as_singletons():
    first, second = np.random.default_rng(0).integers(-1, 3, (2, 200))
    apart = [np.where(labels < 0, 10 + np.arange(200), labels) for labels in (first, second)]
    assert agreement(first, second) == pytest.approx(adjusted_rand_score(*apart))


@pytest.mark.parametrize("method", [gc.STING, gc.WaveCluster, gc.CLIQUE, gc.DENCLUE])
def test_defaults_part_touching_blobs(method):
    assert adjusted_rand_score(CLASSES, method().fit_predict(TOUCHING)) > 0.7


@pytest.mark.parametrize(
    ("method", "names"),
    [
        (gc.STING, ("n_cells", "min_count")),
        (gc.WaveCluster, ("n_cells", "threshold")),
        (gc.CLIQUE, ("n_cells", "threshold")),
        (gc.DENCLUE, ("bandwidth", "min_density")),
    ],
)
def test_the_chosen_parameters_repeat_the_fit(method, names):
    model = method().fit(TOUCHING[:800])
    given = method(**{name: getattr(model, f"{name}_") for name in names})
    assert np.array_equal(given.fit_predict(TOUCHING[:800]), model.labels_)


def test_a_grid_ignores_units_and_constant_columns():
    stretched = np.column_stack([TOUCHING * [1024, 1], np.ones(len(TOUCHING))])
    assert np.array_equal(gc.STING().fit_predict(stretched), gc.STING().fit_predict(TOUCHING))


def test_chameleon_takes_its_neighbours_from_the_size_and_the_graph():
    rows, classes = make_circles(300, noise=0.04, factor=0.6, random_state=0)
    model = gc.Chameleon(2, random_state=0).fit(rows)
    assert (model.n_neighbors_, adjusted_rand_score(classes, model.labels_)) == (6, 1)
    assert gc.Chameleon(12, random_state=0).fit(TOUCHING, graph=gc.neighbor_graph(TOUCHING, 10)).n_neighbors_ == 10


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_denclue_by_products_is_denclue_by_search(metric, device, force_route, routes_taken):
    rows, _ = make_blobs(90, 24, centers=3, center_box=(-2, 2), random_state=0)
    by_products = gc.DENCLUE(metric=metric, device=device).fit(rows)
    assert set(routes_taken("kernel_density")) == {"products"}
    force_route("kernel_density", "search")
    by_search = gc.DENCLUE(metric=metric, device=device).fit(rows)
    assert np.allclose(by_products.densities_, by_search.densities_, rtol=1e-7)
    assert np.allclose(by_products.attractors_, by_search.attractors_)
    assert np.array_equal(by_products.labels_, by_search.labels_)


def test_denclue_parts_blobs_in_many_columns():
    rows, classes = make_blobs(1000, 128, centers=10, center_box=(-2, 2), random_state=0)
    assert adjusted_rand_score(classes, gc.DENCLUE().fit_predict(rows)) > 0.95


@pytest.mark.parametrize(("columns", "options"), [(2, []), (2, ["--sample", 300]), (40, ["--metric", "cosine"])])
def test_dbscan_without_eps_estimates_one_and_says_so(tmp_path, capsys, columns, options):
    rows, classes = make_blobs(1500, centers=5000 * np.eye(3, columns), cluster_std=300, random_state=0)
    np.save(tmp_path / "rows.npy", rows)
    assert main(["dbscan", tmp_path / "rows.npy", "-o", tmp_path / "out", *options]) == 0
    model = gc.load(tmp_path / "out" / "model.npz")
    assert float(re.search(r"Estimated --eps (\S+)", capsys.readouterr().out)[1]) == model.eps
    assert adjusted_rand_score(classes, model.predict(rows)) > 0.85
