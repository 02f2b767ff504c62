"""The GPU benchmarks run to their end on tiny inputs. scikit-learn stands in for the peers."""

import subprocess
import sys
from argparse import Namespace
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from sklearn.cluster import DBSCAN, KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import pairwise_distances

pytest.importorskip("cupy")

from benchmarks.gpu import __main__ as command
from benchmarks.gpu import common
from tests.emulator import stand_in


class Tensor(np.ndarray):
    def cpu(self):
        return self

    bfloat16 = float = clone = detach = cpu

    def numpy(self):
        return np.asarray(self)


def flash_kmeans(x, k, max_iters, init_centroids):
    model = KMeans(k, init=init_centroids, max_iter=max_iters).fit(x)
    return model.labels_.view(Tensor), model.cluster_centers_.view(Tensor), model.n_iter_


FLASHLIB = SimpleNamespace(
    flash_kmeans=flash_kmeans,
    flash_knn=lambda x, y, k: (None, pairwise_distances(x, y).argsort()[:, :k]),
    flash_dbscan=lambda x, eps, min_samples: DBSCAN(eps, min_samples=min_samples).fit_predict(x).view(Tensor),
    flash_hdbscan=lambda x, min_cluster_size, min_samples: DBSCAN().fit_predict(x),
)
TORCH = SimpleNamespace(
    Tensor=Tensor,
    bfloat16=None,
    from_dlpack=lambda rows: rows.get().view(Tensor),
    is_tensor=lambda value: isinstance(value, Tensor),
    cdist=pairwise_distances,
    cuda=Mock(),
)


@pytest.mark.parametrize(
    ("part", "pattern", "lines"),
    [
        ("targets", "", 4),
        ("peers", "^(?!First|.*1,024)", 13),
        ("routes", "", 16),
        ("methods", "Real: (k-means, k=100|n|A|U|d)", 5),
    ],
)
@pytest.mark.large
@pytest.mark.filterwarnings("ignore")
def test_on_the_emulator(emulator, monkeypatch, tmp_path, capsys, part, pattern, lines):
    def embeddings(n, d, *_, **__):
        return stand_in.asarray(make_blobs(120, min(d, 16), random_state=0)[0] / 10, np.float32)

    monkeypatch.setitem(sys.modules, "torch", TORCH)
    monkeypatch.setitem(sys.modules, "flashlib", FLASHLIB)
    module, shape = import_module(f"benchmarks.gpu.{part}"), (100, 16, 8)
    small = {"cupy": stand_in, "embeddings": embeddings, "FITS": (), "TOKENS": 0, "SAME_LOSS": 0}
    small |= dict.fromkeys(("ASSIGNMENT", "TARGET_FIT", "LLOYD"), shape)
    small["fit_emeans"] = lambda _, rows, k: KMeans(k, random_state=0).fit(rows).cluster_centers_
    for name in small.keys() & vars(module).keys():
        monkeypatch.setattr(module, name, small[name])
    monkeypatch.setattr(common, "cupy", stand_in)
    # The emulator is in this process, so the parts run here too.
    monkeypatch.setattr(command, "subprocess", SimpleNamespace(call=lambda words, timeout: module.main(words[3:])))
    monkeypatch.setattr(command, "DEADLINES", {part: 600})
    monkeypatch.setattr(command, "find_spec", sys.modules.get)
    np.save(tmp_path / "rows.npy", embeddings(120, 16).get())
    status = command.main([pattern, "--rows", str(tmp_path / "rows.npy"), "--emeans", ""])
    printed = capsys.readouterr().out
    assert (status, printed.count("\n|")) == (0, 1 + lines), printed


def test_a_part_that_hangs_leaves_time_for_the_next(monkeypatch, capsys):
    call = Mock(side_effect=[subprocess.TimeoutExpired("targets", 1), 0, 0])
    monkeypatch.setattr(subprocess, "call", call)
    for name in ("get_backend", "real_embeddings", "find_spec"):
        monkeypatch.setattr(command, name, lambda _: None)
    assert command.main([]) == 1 and "Out of time" in capsys.readouterr().out
    assert [each.args[0][2].rpartition(".")[2] for each in call.call_args_list] == ["targets", "routes", "methods"]
    assert all(0 < each.kwargs["timeout"] < 600 for each in call.call_args_list)


def test_a_job_that_breaks_the_gpu_leaves_the_rest_to_a_new_process(monkeypatch):
    monkeypatch.setattr(common, "cupy", Mock())
    common.cupy.cuda.Device().synchronize.side_effect = RuntimeError("cudaErrorIllegalAddress")
    monkeypatch.setattr("os.execv", execv := Mock(side_effect=SystemExit))
    jobs = {"before": Mock(), "breaks": Mock(side_effect=RuntimeError), "after": Mock()}
    with pytest.raises(SystemExit):
        common.run_jobs(jobs, Namespace(pattern="", failed=-1))
    assert common.run_jobs(jobs, common.arguments("").parse_args(execv.call_args.args[1][-1:])) == 1
    assert [job.call_count for job in jobs.values()] == [1, 1, 1]
