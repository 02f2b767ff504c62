"""The command line beside a script that loads the file and fits, and its start-up."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.real_sets import load
from gpuclust import KMeans
from gpuclust.cli.main import main

# The command line, which also writes four files, may take 1.3 times as long.
TARGET = round(1 / 1.3, 2)


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, check=True).stdout


@pytest.mark.parametrize("suffix", ["npy", "parquet"])
@pytest.mark.parametrize(("name", "k"), [("glosses", 100), ("glosses", 1024), ("cities", 256)])
def test_file_to_labels(compare, tmp_path, name, k, suffix):
    X, path = load(name), tmp_path / f"rows.{suffix}"
    if suffix == "npy":
        np.save(path, X)
    else:
        vectors = pa.ListArray.from_arrays(np.arange(0, X.size + 1, X.shape[1], dtype=np.int32), X.ravel())
        pq.write_table(pa.table({"id": [f"row-{row}" for row in range(len(X))], "emb": vectors}), path)

    def read():
        if suffix == "npy":
            return np.load(path)
        return pq.read_table(path)["emb"].combine_chunks().flatten().to_numpy().reshape(X.shape)

    def quality(status, model):
        assert status == 0
        np.testing.assert_array_equal(pq.read_table(tmp_path / "out/labels.parquet")["label"], model.labels_)
        return "the same labels"

    ids = ["--id", "id"] if suffix == "parquet" else []
    compare(
        f"gpuclust kmeans, {name}.{suffix}, k={k}",
        lambda: main(["kmeans", path, "-k", k, *ids, "--device", "cpu", "-q", "-o", tmp_path / "out"]),
        "loading, then KMeans.fit",
        lambda: KMeans(k, random_state=0, device="cpu").fit(read()),
        quality,
        TARGET,
    )


def test_help(compare):
    compare("gpuclust --help", lambda: python("-m", "gpuclust", "--help"), None, None, lambda *_: "target: under 0.5 s")


def test_small_job_in_a_new_process(compare, tmp_path):
    np.save(path := tmp_path / "rows.npy", load("glosses", 2000))
    script = "import sys, numpy, sklearn.cluster\n"
    script += "print(sklearn.cluster.KMeans(10, random_state=0).fit(numpy.load(sys.argv[1])).inertia_)"

    def quality(_, printed):
        ours = np.square(pq.read_table(tmp_path / "out/labels.parquet")["distance"]).sum()
        assert ours <= 1.005 * float(printed)
        return f"loss {ours / float(printed) - 1:+.2%}"

    compare(
        "gpuclust kmeans in a new process, 2,000 glosses, k=10",
        lambda: python("-m", "gpuclust", "kmeans", path, "-k", 10, "--device", "cpu", "-o", tmp_path / "out"),
        "a scikit-learn script",
        lambda: python("-c", script, path),
        quality,
        1,
    )


@pytest.mark.parametrize("cached", [True, False])
def test_small_fit_in_a_new_process(compare, tmp_path_factory, monkeypatch, cached):
    script = "import numpy, {0}\nrows = numpy.random.default_rng(0).random((2000, 64))\n"
    script += "print({0}.KMeans(10, random_state=0).fit(rows).inertia_)"

    def ours():
        with monkeypatch.context() as patch:
            if not cached:
                patch.setenv("NUMBA_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
            return python("-c", script.format("gpuclust"))

    compare(
        f"KMeans in a new process, 2,000 x 64, {'compiled code cached' if cached else 'first ever (target: 10 s)'}",
        ours,
        "a scikit-learn script",
        lambda: python("-c", script.format("sklearn.cluster")),
        lambda *losses: f"loss {float(losses[0]) / float(losses[1]) - 1:+.2%}",
        round(1 / 1.5, 2) if cached else None,
    )
