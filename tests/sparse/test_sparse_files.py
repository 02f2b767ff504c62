import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuclust
from gpuclust import open_dataset
from gpuclust.cli.main import main


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def labels_from(line):
    assert main([*line.split(), "-o", "out", "--overwrite", "-q"]) == 0
    return pd.read_parquet("out/labels.parquet")["label"].to_numpy()


def write_h5ad(path, legacy=False, **matrices):
    with h5py.File(path, "w") as file:
        file.create_group("obs").attrs["_index"] = "_index"
        file["obs/_index"] = np.array([f"cell{i}" for i in range(matrices["X"].shape[0])], object)
        for name, matrix in matrices.items():
            if not scipy.sparse.issparse(matrix):
                file[name] = matrix
                continue
            group = file.create_group(name)
            current = {"encoding-type": f"{matrix.format}_matrix", "shape": matrix.shape}
            group.attrs.update(
                {"h5sparse_format": matrix.format, "h5sparse_shape": matrix.shape} if legacy else current
            )
            for member in ("data", "indices", "indptr"):
                group.create_dataset(member, data=getattr(matrix, member), compression="gzip")


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr"])
@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csr_array])
def test_npz_of_any_layout(texts, kind, layout):
    X = texts(30)[0].astype(np.float32)
    scipy.sparse.save_npz("x.npz", kind(X).asformat(layout), compressed=layout != "csc")
    dataset = open_dataset("x.npz")
    assert dataset.dtype == np.float32 and (dataset.sparse() != X).nnz == 0
    np.testing.assert_array_equal(dataset.read(), X.toarray())


@pytest.mark.parametrize(("layout", "legacy"), [("csr", False), ("csc", False), ("csr", True)])
def test_h5ad(texts, layout, legacy):
    X = texts(300)[0]
    write_h5ad("x.h5ad", legacy, X=X.asformat(layout))
    np.testing.assert_array_equal(labels_from("kmeans x.h5ad -k 4"), gpuclust.KMeans(4, random_state=0).fit(X).labels_)
    assert pd.read_parquet("out/labels.parquet")["id"][7] == "cell7"


def test_h5ad_with_several_matrices(texts):
    X = texts(30)[0]
    write_h5ad("scaled.h5ad", X=2 * X.toarray(), **{"layers/counts": X})
    assert open_dataset("scaled.h5ad").features == ["X"]
    assert (open_dataset("scaled.h5ad", "layers/counts").sparse() != X).nnz == 0
    write_h5ad("reduced.h5ad", X=X, **{"obsm/X_pca": np.ones((30, 5))})
    with pytest.raises(ValueError, match="several columns of vectors"):
        open_dataset("reduced.h5ad")


def test_commands_on_shards_too_wide_to_densify(texts, capsys):
    X = texts(3000, 100_000)[0]  # 2.4 GB if it were dense
    Path("parts").mkdir()
    for number, part in ((2, X[:1000]), (10, X[1000:])):
        scipy.sparse.save_npz(f"parts/part_{number}.npz", part)
    expected = gpuclust.KMeans(4, metric="cosine", random_state=0).fit(X).labels_
    np.testing.assert_array_equal(labels_from("kmeans parts -k 4 --metric cosine --memory 100MB"), expected)
    assert main(["evaluate", "out", "--memory", "100MB"]) == 0
    Path("out/model.npz").rename("model.npz")
    np.testing.assert_array_equal(labels_from("predict model.npz parts --memory 100MB"), expected)
    assert len(labels_from("kmeans parts -k 4 --sample 2000 --memory 100MB")) == 3000
    assert main(["gmm", "parts", "-k", "2", "--covariance-type", "diag", "--memory", "100MB", "-o", "other"]) != 0
    assert "2.4 GB" in capsys.readouterr().err


def test_invalid_rows_are_named_or_skipped(texts, capsys):
    X = texts(400)[0].tolil()
    X[3], X[399, 5] = 0, np.nan
    scipy.sparse.save_npz("x.npz", X.tocsr())
    assert main(["kmeans", "x.npz", "-k", "4", "-o", "failed"]) != 0
    assert "399 of x.npz" in capsys.readouterr().err.replace(f"{Path.cwd()}/", "")
    assert np.flatnonzero(labels_from("kmeans x.npz -k 4 --metric cosine --skip-invalid") < 0).tolist() == [3, 399]


def test_an_index_out_of_range_is_refused():
    np.savez("x.npz", data=[1.0], indices=[9], indptr=[0, 1, 1, 1], shape=[2, 3], format=b"csc")
    with pytest.raises(ValueError, match=r"x\.npz holds a sparse matrix that cannot be read"):
        gpuclust.KMeans(1).fit(open_dataset("x.npz"))


def test_a_sparse_graph_of_distances():
    X = np.random.default_rng(0).normal(size=(200, 2))
    scipy.sparse.save_npz("graph.npz", graph := gpuclust.neighbor_graph(X, 30).to_sparse())
    expected = gpuclust.DBSCAN(0.25, metric="precomputed").fit(graph).labels_
    np.testing.assert_array_equal(labels_from("dbscan graph.npz --metric precomputed --eps 0.25"), expected)


def test_packed_bits():
    random = np.random.default_rng(0)
    bits = (random.random((3, 256)) < 0.5)[np.arange(90) % 3] ^ (random.random((90, 256)) < 0.03)
    np.save("codes.npy", np.packbits(bits, axis=1))
    np.testing.assert_array_equal(labels_from("dbscan codes.npy --metric bit_hamming --eps 30"), np.arange(90) % 3)
    assert json.loads(Path("out/run.json").read_text())["parameters"]["metric"] == "bit_hamming"
    assert main(["evaluate", "out"]) == 0
