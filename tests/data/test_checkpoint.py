import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pyarrow.parquet as pq
import pytest

from gpuclust import SOM, GaussianMixture, KMeans, checkpointing, config_context
from gpuclust.backend import get_backend
from gpuclust.cli.main import main
from gpuclust.data import checkpoint
from gpuclust.data.checkpoint import LoopState, resumable, scratch_folder

X = np.random.default_rng(0).standard_normal((6000, 40))


def interrupt_after(saves, model, folder, monkeypatch):
    save, made = checkpoint._Checkpoint.save, []

    def save_then_die(*given):
        save(*given)
        made.append(None)
        if len(made) == saves:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint._Checkpoint, "save", save_then_die)
        patch.setattr("gpuclust.centroids.mini_batches.FUSED_WORK", 1)  # Each step is then a burst, and is saved.
        with pytest.raises(KeyboardInterrupt), checkpointing(folder, seconds=0):
            model.fit(X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("memory", ["300kB", "1GB"])
@pytest.mark.parametrize(
    ("model", "result", "saves"),
    [
        (KMeans(64, random_state=0), "cluster_centers_", 7),
        (KMeans(64, random_state=0, n_init=2), "cluster_centers_", 45),
        (KMeans(9, algorithm="lloyd", max_iter=8, random_state=0), "cluster_centers_", 3),
        (GaussianMixture(3, max_iter=6, tol=0, init_params="k-means++", random_state=0), "means_", 3),
        (SOM(3, 3, random_state=0), "weights_", 3),
    ],
)
def test_a_resumed_fit_ends_as_an_unbroken_one(model, result, saves, memory, tmp_path, monkeypatch):
    with config_context(memory=memory):
        unbroken = getattr(model.fit(X), result)
        interrupt_after(saves, model, tmp_path / "saved", monkeypatch)
    restored, restore = [], checkpoint._Checkpoint.restore
    monkeypatch.setattr(checkpoint._Checkpoint, "restore", lambda *given: restored.append(restore(*given)))
    # The free memory and the threads may differ on the machine that takes over.
    with config_context(memory="2GB", threads=1), checkpointing(tmp_path / "saved"):
        np.testing.assert_array_equal(getattr(model.fit(X), result), unbroken)
    assert restored and not (tmp_path / "saved").exists()


@pytest.mark.parametrize(("d", "k"), [(10, 40), (160, 400)])
@pytest.mark.parametrize("saves", [2, 13])
def test_fused_steps_resume_in_the_middle_of_a_pass(d, k, saves, tmp_path, monkeypatch):
    """The wider fit has shortlists, some of which are written by then."""
    monkeypatch.setitem(globals(), "X", rows := np.random.default_rng(0).standard_normal((12_000, d)))
    model = KMeans(k, random_state=0, device="cpu")
    unbroken = model.fit(rows).cluster_centers_
    interrupt_after(saves, model, tmp_path / "saved", monkeypatch)
    with config_context(threads=1), checkpointing(tmp_path / "saved"):
        np.testing.assert_array_equal(model.fit(rows).cluster_centers_, unbroken)


def test_changes_are_refused_and_the_checkpoint_is_kept(tmp_path, monkeypatch):
    folder, other = tmp_path / "saved", X.copy()
    other[-1, -1] += 1e-9
    interrupt_after(2, KMeans(64), folder, monkeypatch)
    for cause, fit in {
        "n_clusters": lambda: KMeans(65).fit(X),
        "the input": lambda: KMeans(64).fit(other),
        "the weights": lambda: KMeans(64).fit(X, sample_weight=2),
    }.items():
        with pytest.raises(ValueError, match=f"have changed: {cause};"), checkpointing(folder):
            fit()
    (folder / "checkpoint-loop-1.npz").write_bytes(b"PK\x03\x04 cut short")
    with pytest.raises(ValueError, match="damaged"), checkpointing(folder):
        KMeans(64).fit(X)
    (folder / "notes.txt").write_text("mine")
    with checkpointing(folder, resume=False, seconds=0):
        KMeans(65).fit(X)
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("death", [signal.SIGTERM, signal.SIGKILL])
def test_the_command_line_resumes_after_a_signal(shards, tmp_path, death):
    command = ["kmeans", str(shards[0]), "-k", "300", "--n-init", "2", "--memory", "1MB", "--device", "cpu", "-o"]
    assert main([*command, str(tmp_path / "unbroken")]) == 0
    out = tmp_path / "out"
    program = "import sys; from gpuclust.cli.main import main; sys.exit(main())"
    with subprocess.Popen([sys.executable, "-c", program, *command, str(out), "--checkpoint-seconds", "0"]) as process:
        while not (out / ".checkpoint" / "checkpoint-loop-1.npz").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(death)
    assert process.returncode and not (out / "labels.parquet").exists()
    assert main([*command, str(out), "--resume", "--seed", "5"]) != 0
    assert main([*command, str(out), "--resume"]) == 0
    assert pq.read_table(out / "labels.parquet").equals(pq.read_table(tmp_path / "unbroken" / "labels.parquet"))


def test_a_scratch_folder_lasts_as_long_as_its_checkpoint(tmp_path):
    def run(resume, dies):
        with suppress(KeyboardInterrupt), checkpointing(tmp_path / "saved", resume=resume, seconds=0):
            folder = scratch_folder("blocks")
            found = sorted(path.name for path in folder.iterdir())
            for number in resumable(LoopState(), 3, get_backend("cpu")):
                (folder / str(number)).touch()
                if dies and number == 1:
                    raise KeyboardInterrupt
        return found

    assert scratch_folder("blocks") is None
    assert [run(True, True), run(False, True), run(True, False)] == [[], [], ["0", "1"]]
    assert not (tmp_path / "saved").exists()
