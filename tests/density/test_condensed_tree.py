import numpy as np
import pytest
import sklearn.cluster
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError

import gpuclust
from gpuclust import HDBSCAN

# Under plain distances: row 6 leaves the root at 16, the rest splits at 8, and each half ends at 2.
LINE = np.array([[0], [1], [3], [11], [13], [14], [30]])
X = make_blobs(600, centers=5, random_state=4)[0]


def test_the_table_by_hand():
    table = HDBSCAN(2, 1).fit(LINE).condensed_tree_.to_pandas()
    assert list(table) == ["parent", "child", "lambda_val", "child_size"]
    assert table.values[:3].tolist() == [[7, 6, 1 / 16, 1], [7, 8, 1 / 8, 3], [7, 9, 1 / 8, 3]]
    halves = [list(zip(half.child, half.lambda_val, strict=True)) for _, half in table[3:].groupby("parent")]
    assert sorted(halves) == [[(2, 0.5), (0, 1), (1, 1)], [(3, 0.5), (4, 1), (5, 1)]]


def test_the_hierarchy_in_scikit_learn_s_form():
    ours, theirs = HDBSCAN(10).fit(X), sklearn.cluster.HDBSCAN(10, copy=True).fit(X)
    assert ours._single_linkage_tree_.dtype == theirs._single_linkage_tree_.dtype
    np.testing.assert_allclose(ours._single_linkage_tree_["value"], theirs._single_linkage_tree_["value"])


def test_exemplars_by_hand():
    model = HDBSCAN(2, 1).fit(LINE)
    assert [rows.tolist() for rows in model.exemplars_] == [[[0], [1]], [[13], [14]]]
    given = HDBSCAN(2, 1, metric="precomputed").fit(cdist(LINE, LINE))
    assert [rows.tolist() for rows in given.exemplar_indices_] == [[0, 1], [4, 5]]
    with pytest.raises(AttributeError, match="use exemplar_indices_"):
        _ = given.exemplars_
    with pytest.raises(NotFittedError):
        _ = HDBSCAN().condensed_tree_


@pytest.mark.parametrize("parameters", [{}, {"cluster_selection_method": "leaf"}, {"min_cluster_size": 700}])
def test_the_table_and_the_exemplars_follow_a_recut_of_a_saved_model(parameters, tmp_path):
    HDBSCAN(10).fit(X).save(tmp_path / "model.npz")
    model = gpuclust.load(tmp_path / "model.npz").recut(**parameters)
    table, n = model.condensed_tree_.to_numpy(), len(X)
    assert sorted(table["child"]) == [node for node in range(len(table) + 1) if node != n]
    for cluster in table[table["child"] > n]:
        assert table["child_size"][table["parent"] == cluster["child"]].sum() == cluster["child_size"]
    expected = [[] for _ in range(model.labels_.max() + 1)]
    for leaf in set(table["parent"]) - set(table["parent"][table["child"] > n]) - {n}:
        own = table[table["parent"] == leaf]
        for row in own["child"][own["lambda_val"] == own["lambda_val"].max()]:
            expected[model.labels_[row]].append(row)
    assert [rows.tolist() for rows in model.exemplar_indices_] == [sorted(rows) for rows in expected]


def test_the_plot_has_an_icicle_for_each_cluster():
    ax = Figure().subplots()
    tree = HDBSCAN(2, 1).fit(LINE).condensed_tree_
    assert tree.plot(select_clusters=True, selection_palette=["red", "blue"], label_clusters=True, axis=ax) is ax
    boxes = [path.get_extents() for path in ax.collections[0].get_paths()]
    found = [(box.width, box.y0, box.y1) for box in boxes]
    np.testing.assert_allclose(found, [(7, 0, 1 / 8), (3, 1 / 8, 1), (3, 1 / 8, 1)])
    assert boxes[1].x1 < boxes[2].x0
    assert sorted(ax.collections[0].get_facecolor()[1:].tolist()) == [[0, 0, 1, 1], [1, 0, 0, 1]]
    assert [text.get_text() for text in ax.texts] == ["0", "1"]


@pytest.mark.parametrize("rows", [np.zeros((9, 2)), np.repeat(X[:20], 6, axis=0)])
def test_copies_are_drawn_to_a_finite_end(rows):
    ax = gpuclust.plot.condensed_tree(HDBSCAN().fit(rows), log_size=True, ax=Figure().subplots())
    assert all(np.isfinite(path.vertices).all() for path in ax.collections[0].get_paths())
