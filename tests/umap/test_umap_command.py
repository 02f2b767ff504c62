import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

from gpuclust import UMAP, load, neighbor_graph
from gpuclust.cli.main import main

X = make_blobs(300, 6, random_state=0)[0].astype(np.float32)


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"key": [f"{row:04}" for row in range(300)], "vector": list(X)}).to_parquet("rows.parquet")


def run(line):
    return main([*line.split(), "--device", "cpu", "-q"])


@pytest.mark.parametrize(("components", "names"), [(2, ["x", "y"]), (4, ["umap0", "umap1", "umap2", "umap3"])])
def test_the_table_holds_the_estimators_map(components, names):
    assert run(f"umap rows.parquet --id key --metric cosine --n-components {components} --seed 3 -o out") == 0
    table = pd.read_parquet("out/embedding.parquet")
    assert list(table) == ["id", *names]
    assert table["id"][7] == "0007"
    expected = UMAP(n_components=components, metric="cosine", random_state=3, device="cpu").fit_transform(X)
    np.testing.assert_array_equal(table[names], expected)
    with open("out/run.json") as record:
        assert json.load(record)["parameters"]["n_components"] == components


def test_predict_places_new_rows():
    np.save("new.npy", X[:50] + 0.1)
    assert run("umap rows.parquet -o out") == run("predict out new.npy -o placed") == 0
    expected = load("out/model.npz", device="cpu").transform(X[:50] + 0.1)
    np.testing.assert_array_equal(pd.read_parquet("placed/embedding.parquet")[["x", "y"]], expected)


def test_a_saved_graph_is_used_and_rows_can_stay_out_of_the_model(capsys):
    neighbor_graph(X, 5, device="cpu").save("graph.npz")
    assert run("umap rows.parquet --graph graph.npz -o out") != 0
    assert "5 neighbours" in capsys.readouterr().err
    assert run("umap rows.parquet --graph graph.npz --n-neighbors 6 --no-prediction-data -o out") == 0
    with np.load("out/model.npz") as arrays:
        assert X.shape not in [array.shape for array in arrays.values()]


def test_skipped_rows_have_no_place():
    np.save("holes.npy", np.where(np.arange(300)[:, None] == 5, np.nan, X))
    assert run("umap holes.npy --skip-invalid -o out") == 0
    assert np.flatnonzero(pd.read_parquet("out/embedding.parquet")["x"].isna()).tolist() == [5]
