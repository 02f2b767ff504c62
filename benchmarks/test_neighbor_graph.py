import subprocess
import sys

import numpy as np
import pytest

from benchmarks.real_sets import load
from gpuclust import nearest_neighbors, neighbor_graph


def recall_of(X, k, rows=2000):
    """A function from the (n, k) neighbours of all rows to their recall by distance, on rows that steered nothing."""
    chosen = np.random.default_rng(1).choice(len(X), rows, replace=False)
    kth = nearest_neighbors(X, k + 1, "cosine", queries=X[chosen], device="cpu")[0][:, -1:]

    def unit(vectors):
        vectors = vectors.astype(np.float64)
        return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)

    def recall(indices):
        return float((1 - np.einsum("qd,qkd->qk", unit(X[chosen]), unit(X[indices[chosen]])) <= kth + 1e-9).mean())

    return recall


@pytest.mark.parametrize("k", [15, 50])
@pytest.mark.parametrize(
    ("name", "rows"), [("glosses", None), ("fashion", None), ("vocabulary", None), ("tokens", 10**6)]
)
def test_against_pynndescent(compare, name, rows, k):
    pynndescent = pytest.importorskip("pynndescent")
    X = load(name, rows).astype(np.float32)
    recall = recall_of(X, k)

    def peer(values=X):
        return pynndescent.NNDescent(values, "cosine", n_neighbors=k + 1).neighbor_graph[0][:, 1:]

    def quality(ours, theirs):
        assert recall(ours) >= recall(theirs) - 0.005
        return f"recall {recall(ours):.3f} against {recall(theirs):.3f}"

    # We ask for the recall that the peer reaches. Its first call, on a part, compiles it.
    peer(X[:10_000])
    wanted = min(recall(peer()), 0.999)
    job = f"{k} neighbours, {len(X):,} {name}"
    compare(
        job,
        lambda: neighbor_graph(X, k, "cosine", recall=wanted, device="cpu").indices,
        "PyNNDescent",
        peer,
        quality,
        3,
    )


@pytest.mark.parametrize("rows", [160_000, 1_600_000])
def test_growth(compare, rows):
    X = load("tokens", rows)
    recall = recall_of(X, 15)

    def quality(graph, _):
        assert recall(graph.indices) >= 0.94
        return f"recall {recall(graph.indices):.3f}, reported {graph.recall:.3f}"

    compare(
        f"15 neighbours, {rows:,} tokens", lambda: neighbor_graph(X, 15, "cosine", device="cpu"), None, None, quality
    )


def test_streamed(compare, tmp_path):
    """6 GB of shards: the tokens, and then blends of each with another."""
    X, random = load("tokens", 1_300_000).astype(np.float32), np.random.default_rng(0)
    (tmp_path / "shards").mkdir()
    for number in range(3):
        np.save(tmp_path / "shards" / f"{number}.npy", X + 0.5 * X[random.permutation(len(X))] if number else X)
    del X
    program = "import sys; from gpuclust.cli.main import main; main(sys.argv[1:])\n"
    program += "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"

    def run(memory):
        words = [
            "neighbors",
            tmp_path / "shards",
            "--metric",
            "cosine",
            "-q",
            "--memory",
            memory,
            "-o",
            tmp_path / "out",
        ]
        lines = subprocess.check_output([sys.executable, "-c", program, *words], text=True).splitlines()
        return float(lines[0].split("recall of ")[1][:5]), int(lines[-1]) * 1024 / 1e9

    def quality(streamed, resident):
        return f"recall {streamed[0]} against {resident[0]}, peak {streamed[1]:.2f} against {resident[1]:.1f} GB"

    compare("neighbours of 6 GB in 1 GB", lambda: run("1GB"), "in memory", lambda: run("16GB"), quality, 0.5)
