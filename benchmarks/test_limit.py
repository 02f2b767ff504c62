"""Exact jobs beside the machine's limit: the time of onnxruntime's 8-bit product for all their pairs.

The speed-up is the job's share of that limit. A search of a set against itself needs only half of the pairs, so it can
pass 1. The product does nothing else: its operands are packed beforehand, and its results are overwritten unread.
"""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from benchmarks.real_sets import load, unit_rows
from gpuclust import DBSCAN, KMeans, nearest_neighbors
from gpuclust.config import thread_count

PEER = "the limit (MatMulInteger)"
SETS = ["vocabulary", "glosses"]
BLOCK_COLUMNS = 1024
CHECKED_ROWS = 100


def all_pairs(rows, columns, n_features):
    """A function that multiplies as many pairs of 8-bit vectors as rows x columns, in blocks that fit the cache."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    random, block_rows = np.random.default_rng(0), 512 * thread_count()
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["left", "right"], ["out"])],
        "product",
        [helper.make_tensor_value_info("left", TensorProto.UINT8, [block_rows, n_features])],
        [helper.make_tensor_value_info("out", TensorProto.INT32, [block_rows, BLOCK_COLUMNS])],
        [numpy_helper.from_array(random.integers(-64, 64, (n_features, BLOCK_COLUMNS), np.int8), "right")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding = session.io_binding()
    binding.bind_cpu_input("left", random.integers(256, size=(block_rows, n_features), dtype=np.uint8))
    binding.bind_output("out")

    def multiply():
        for _ in range(round(rows * columns / (block_rows * BLOCK_COLUMNS))):
            session.run_with_iobinding(binding)

    return multiply


def checked_rows(X):
    return np.random.default_rng(0).choice(len(X), CHECKED_ROWS, replace=False)


@pytest.mark.parametrize("name", SETS)
def test_predict(compare, name):
    X = unit_rows(load(name))
    model, rows = KMeans(1024, random_state=0, device="cpu").fit(X), checked_rows(X)

    def exact(labels, _):
        np.testing.assert_array_equal(labels[rows], cdist(X[rows], model.cluster_centers_).argmin(axis=1))
        return f"exact on {CHECKED_ROWS} rows"

    compare(
        f"predict, {name}, k=1,024", lambda: model.predict(X), PEER, all_pairs(len(X), 1024, X.shape[1]), exact, 0.8
    )


@pytest.mark.parametrize("name", SETS)
def test_neighbors(compare, name):
    X = unit_rows(load(name))
    rows = checked_rows(X)

    def exact(found, _):
        np.testing.assert_allclose(found[0][rows], np.sort(cdist(X[rows], X))[:, 1:16], rtol=1e-6)
        return f"exact on {CHECKED_ROWS} rows"

    job = f"Exact 15 neighbours, {name}"
    compare(job, lambda: nearest_neighbors(X, 15, device="cpu"), PEER, all_pairs(len(X), *X.shape), exact, 1.4)


@pytest.mark.parametrize("eps", [0.8, 0.95, 1.1])
@pytest.mark.parametrize("name", SETS)
def test_dbscan(compare, name, eps):
    X = unit_rows(load(name))
    rows = checked_rows(X)

    def exact(model, _):
        core = np.count_nonzero(cdist(X[rows], X) <= eps, axis=1) >= 5
        np.testing.assert_array_equal(np.isin(rows, model.core_sample_indices_), core)
        return f"{model.n_clusters_} clusters; core rows exact on {CHECKED_ROWS} rows"

    job = f"DBSCAN, {name}, eps {eps}"
    compare(job, lambda: DBSCAN(eps, 5, device="cpu").fit(X), PEER, all_pairs(len(X), *X.shape), exact, 1.2)
