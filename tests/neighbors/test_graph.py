"""KnnGraph, KNeighborsTransformer and `gpuclust neighbors`."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sklearn.cluster
import sklearn.neighbors
from sklearn.pipeline import make_pipeline

from gpuclust import DBSCAN, KNeighborsTransformer, KnnGraph, neighbor_graph
from gpuclust.cli.main import main
from gpuclust.neighbors.graph import given_graph

X, QUERIES = np.split(np.random.default_rng(0).normal(size=(130, 12)), [100])


def test_the_sparse_form_is_scikit_learns():
    expected = sklearn.neighbors.kneighbors_graph(X, 4, mode="distance")
    np.testing.assert_allclose(neighbor_graph(X, 4).to_sparse().toarray(), expected.toarray(), rtol=1e-6)
    assert neighbor_graph(np.ones((3, 2)), 2).to_sparse().nnz == 6


def test_a_saved_graph_loads_whole_and_a_damaged_one_is_refused(tmp_path):
    graph, path = neighbor_graph(X, 4, "cosine", queries=QUERIES), tmp_path / "graph.npz"
    graph.save(path)
    np.testing.assert_equal(vars(KnnGraph.load(path)), vars(graph))
    whole = path.read_bytes()
    for place in range(0, len(whole), 17):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            try:
                np.testing.assert_equal(vars(KnnGraph.load(path)), vars(graph))
            except ValueError as error:
                assert "graph.npz is damaged" in str(error)
    replace(graph, indices=graph.indices + 50).save(path)
    with pytest.raises(ValueError, match="not all row numbers"):
        KnnGraph.load(path)


def test_a_graph_is_taken_only_for_its_own_rows():
    graph = neighbor_graph(X, 4)
    assert given_graph(graph, X.astype(np.float16), 3, "l2").k == 3
    twice, itself = graph.indices.copy(), graph.indices.copy()
    twice[5, 1], itself[6, 0] = twice[5, 0], 6
    for given, rows, k, message in [
        (graph, X[::-1], 4, "of other rows than X"),
        (graph, X[1:], 4, "has 100 rows, but X has 99"),
        (graph, X, 5, "has 4 neighbours for each row, but 5 are needed"),
        (neighbor_graph(X, 4, "cosine"), X, 4, "has the cosine metric"),
        (neighbor_graph(X, 4, queries=X), X, 4, "of queries against a set"),
        (replace(graph, indices=twice), X, 4, "Row 5 of the graph lists a neighbour twice"),
        (replace(graph, indices=itself), X, 4, "Row 6 of the graph lists itself"),
        (replace(graph, distances=graph.distances[:, ::-1]), X, 4, "nearest neighbours first"),
    ]:
        with pytest.raises(ValueError, match=message):
            given_graph(given, rows, k, "euclidean")
    with pytest.raises(TypeError, match="must be a KnnGraph"):
        given_graph(graph.to_sparse(), X, 4, "euclidean")


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("options", [{}, {"n_neighbors": 1}, {"metric": "cosine"}, {"p": 3}])
def test_the_transformer_is_scikit_learns(device, mode, options):
    ours = KNeighborsTransformer(mode=mode, device=device, **options)
    theirs = sklearn.neighbors.KNeighborsTransformer(mode=mode, **options)
    for method, rows in (("fit_transform", X), ("transform", QUERIES), ("kneighbors_graph", None)):
        found, expected = (getattr(model, method)(rows) for model in (ours, theirs))
        np.testing.assert_array_equal(found.indices, expected.indices)
        np.testing.assert_allclose(found.data, expected.data, atol=1e-7)
    assert ours.effective_metric_ == theirs.effective_metric_


def test_the_transformer_feeds_a_pipeline(force_route):
    force_route("neighbor search", "ivf")
    transformer = KNeighborsTransformer(n_neighbors=30, recall=0.999, device="cpu")
    labels = make_pipeline(transformer, DBSCAN(3, metric="precomputed")).fit_predict(X)
    np.testing.assert_array_equal(labels, sklearn.cluster.DBSCAN(3).fit_predict(X))
    assert transformer.recall_ == 1 and len(set(labels)) > 1


def test_the_command_names_neighbours_by_id(tmp_path):
    for name, rows in (("rows", X), ("queries", QUERIES)):
        ids = [f"{name}-{number}" for number in range(len(rows))]
        pq.write_table(pa.table({"id": ids, "vector": list(rows)}), tmp_path / f"{name}.parquet")
    search, out = sklearn.neighbors.NearestNeighbors(n_neighbors=3).fit(X), tmp_path / "out"
    for more, rows, name in (([], None, "rows"), (["--queries", tmp_path / "queries.parquet"], QUERIES, "queries")):
        assert main(["neighbors", tmp_path / "rows.parquet", "-k", 3, "-o", out, *more]) == 0
        distances, indices = search.kneighbors(rows)
        table = pq.read_table(out / "neighbors.parquet").to_pydict()
        assert table["id"][-1] == f"{name}-{len(indices) - 1}"
        assert table["neighbors"] == [[f"rows-{number}" for number in row] for row in indices]
        np.testing.assert_allclose(table["distances"], distances, rtol=1e-6)
        np.testing.assert_array_equal(KnnGraph.load(out / "graph.npz").indices, indices)
        assert json.loads((out / "run.json").read_text())["quality"] == {"recall": 1}


def test_queries_may_be_a_bare_matrix_and_ids_may_repeat(tmp_path):
    pq.write_table(pa.table({"id": np.arange(len(X)) // 2, "vector": list(X)}), tmp_path / "rows.parquet")
    np.save(tmp_path / "queries.npy", QUERIES)
    assert (
        main(["neighbors", tmp_path / "rows.parquet", "--queries", tmp_path / "queries.npy", "-o", tmp_path / "out"])
        == 0
    )
    indices = sklearn.neighbors.NearestNeighbors(n_neighbors=15).fit(X).kneighbors(QUERIES)[1]
    table = pq.read_table(tmp_path / "out" / "neighbors.parquet").to_pydict()
    assert table["neighbor_rows"] == indices.tolist()
    assert table["neighbors"] == (indices // 2).tolist()


@pytest.mark.parametrize(("command", "option"), [("neighbors", "--queries"), ("dedup", "--against")])
def test_a_second_input_that_lacks_one_of_the_columns_is_refused(tmp_path, capsys, command, option):
    for name, columns in (("rows", "abc"), ("others", "abd")):
        pq.write_table(pa.table(dict(zip(columns, X.T[:3], strict=True))), tmp_path / f"{name}.parquet")
    assert main([command, tmp_path / "rows.parquet", option, tmp_path / "others.parquet", "-o", tmp_path / "out"]) == 1
    assert "no column 'c'" in capsys.readouterr().err


def test_other_commands_take_the_commands_graph(tmp_path, capsys):
    np.save(tmp_path / "rows.npy", X)
    np.save(tmp_path / "other.npy", X[::-1])
    assert main(["neighbors", tmp_path / "rows.npy", "-o", tmp_path / "graph"]) == 0
    fit = ["hdbscan", "--graph", tmp_path / "graph" / "graph.npz", "-o", tmp_path / "out"]
    assert main([*fit, tmp_path / "rows.npy"]) == 0
    assert main([*fit, tmp_path / "other.npy"]) == 1 and "of other rows" in capsys.readouterr().err
    assert main(["neighbors", tmp_path / "rows.npy", "--recall", 0, "-o", tmp_path / "graph"]) == 1
