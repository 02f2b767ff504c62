"""Results and checkpoints in an S3-compatible server of our own, on loopback."""

import io
import json
import os
import signal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpuclust import checkpointing, open_dataset
from gpuclust.backend import get_backend
from gpuclust.cli.main import main
from gpuclust.cli.output import Output
from gpuclust.cli.runs import Run
from gpuclust.data import checkpoint
from gpuclust.storage.paths import RemotePath, as_path

RNG = np.random.default_rng(0)
X = (np.eye(3, 16)[np.arange(300) % 3] * 6 + RNG.normal(size=(300, 16))).astype(np.float32)
OUT = "s3://data/job/out"


@pytest.fixture(autouse=True)
def store(proxy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gpuclust.storage.lease.RENEWAL_SECONDS", 0.3)
    pq.write_table(pa.table({"id": np.arange(300) + 7, "emb": list(X)}), "x.parquet")
    proxy.store.put_file("x.parquet", "data/job/x.parquet")
    yield proxy.store
    proxy.store.rm("data/job", recursive=True)


def run(*lines):
    for line in lines:
        assert main(line.split()) == 0, line


def refusal(capsys, line):
    capsys.readouterr()
    assert main(line.split()) == 1
    return capsys.readouterr().err


def contents(store, folder=OUT):
    prefix = folder.removeprefix("s3://") + "/"
    return {key.removeprefix(prefix): store.cat_file(key) for key in store.find(folder)}


def test_one_request_in_twenty_fails_and_the_bits_are_the_same(proxy, store):
    fit = "kmeans {} -k 3 --checkpoint-seconds 0 -o {}".format
    run(fit("x.parquet", "out"), "export out -o parts --shard-rows 200")
    with proxy.behaving(fail_every=20):
        run(fit("s3://data/job/x.parquet", OUT), f"export {OUT} -o s3://data/job/parts --shard-rows 200")
    found = contents(store)
    assert proxy.failed >= 4 and set(found) == set(os.listdir("out"))
    assert all(found[name] == Path("out", name).read_bytes() for name in ("labels.parquet", "clusters.parquet"))
    assert contents(store, "s3://data/job/parts") == {path.name: path.read_bytes() for path in Path("parts").iterdir()}


def test_commands_open_a_run_there(store, capsys):
    run(f"kmeans x.parquet -k 3 -o {OUT}", f"evaluate {OUT}", f"report {OUT}", f"export {OUT} -o {OUT}.csv")
    run(f"predict {OUT} x.parquet -o {OUT}2", f"outliers {OUT}2", f"predict {OUT}/model.npz x.parquet -o new")
    assert {"evaluation.json", "report.html"} <= set(Run(OUT).record["outputs"]) & set(contents(store))
    assert Run(f"{OUT}2").labels["label"].equals(Run("new").labels["label"])
    assert str(Run("new").model_path) == f"{OUT}/model.npz"
    np.testing.assert_array_equal(open_dataset(f"{OUT}.csv").read().astype(np.float32), X)
    assert "add --overwrite" in refusal(capsys, f"export {OUT} -o {OUT}.csv")
    run(f"neighbors x.parquet -o {OUT}3", f"leiden x.parquet --graph {OUT}3/graph.npz -o {OUT}")
    assert "report.html" not in contents(store)


def test_what_may_not_be_replaced_there(store, capsys):
    run(f"kmeans x.parquet -k 3 -o {OUT}")
    store.pipe_file("data/job/labels.parquet", b"mine")
    before = contents(store, "s3://data/job")
    for line, cause in {
        f"dedup x.parquet -o {OUT}": "add --overwrite",
        f"predict {OUT} x.parquet --overwrite -o {OUT}": "is an input of this run",
        "kmeans x.parquet -k 3 --overwrite -o s3://data/job": "is not from an earlier run",
        "kmeans x.parquet -k 3 -o s3://data/job/x.parquet": "is a file",
        "kmeans x.parquet -k 3 -o s3://no-bucket/out": "bucket does not exist",
        "kmeans x.parquet -k 3 -o s3://key:SECRET@data/out": "credentials in the environment",
        "evaluate s3://data/job/nothing": "holds no finished run",
    }.items():
        assert cause in (message := refusal(capsys, line)) and "SECRET" not in message
    assert contents(store, "s3://data/job") == before


@pytest.mark.parametrize("refused", ["", "model.npz"])
def test_a_forbidden_or_full_destination_loses_nothing(proxy, store, capsys, refused):
    run(f"kmeans x.parquet -k 3 -o {OUT}")
    before = contents(store)
    with proxy.behaving(refuse=lambda method, path: method == "PUT" and path.endswith(refused)):
        assert f"Cannot write to {OUT}" in refusal(capsys, f"kmeans x.parquet -k 2 -o {OUT}")
    assert contents(store) == before


def test_one_writer_at_a_time_and_a_dead_one_is_replaced(store, capsys, monkeypatch):
    with Output(OUT, "kmeans"):
        assert f"Another run is writing to {OUT}" in refusal(capsys, f"kmeans x.parquet -k 3 -o {OUT}")
    with pytest.raises(ValueError, match="took over"), Output(OUT, "kmeans") as out:
        out.path("late").touch()
        monkeypatch.setattr("gpuclust.storage.lease.Lease._read", lambda _: b"another")
    monkeypatch.undo()
    assert {name.partition("/")[0] for name in contents(store)} == {"run.json", ".gpuclust-lock", ".gpuclust-draft"}
    monkeypatch.setattr("gpuclust.storage.lease.EXPIRY_SECONDS", 0.3)
    with Output(OUT, "kmeans"):
        pass
    assert set(contents(store)) == {"run.json"}


def test_a_kill_at_any_step_leaves_no_mix_and_is_mended(store, monkeypatch):
    def publish(mark, names):
        with Output(OUT, "test") as out:
            out.record["mark"] = mark
            for name in names:
                out.path(name).write_text(mark)

    def after_a_snapshot(operation):
        def operate(path, *arguments, **options):
            if path.name != ".gpuclust-lock":
                snapshots.append(contents(store))
            return operation(path, *arguments, **options)

        return operate

    publish("old", "a")
    snapshots = []
    with monkeypatch.context() as patch:
        patch.setattr("gpuclust.storage.read_ahead.REQUESTS", 1)
        for name in ("write_bytes", "copy_from", "unlink"):
            patch.setattr(RemotePath, name, after_a_snapshot(getattr(RemotePath, name)))
        publish("new", "ab")
    assert len(snapshots) > 7
    for number, snapshot in enumerate(snapshots):
        results = {name: text for name, text in snapshot.items() if len(name) == 1}
        assert len(set(results.values())) <= 1
        if "run.json" in snapshot:
            assert sorted(results) == json.loads(snapshot["run.json"])["outputs"]
        folder = f"{OUT}{number}"
        store.pipe({f"{folder}/{name}": text for name, text in snapshot.items() if name != ".gpuclust-lock"})
        if ".gpuclust-ready" in snapshot:
            with pytest.raises(ValueError, match="has not finished moving"):
                open_dataset(folder)
        mark = Run(folder).record["mark"]
        mended = {name: text.decode() for name, text in contents(store, folder).items() if len(name) == 1}
        assert mended == dict.fromkeys({"old": "a", "new": "ab"}[mark], mark)


RESUMED = {
    "gmm -k 3": "labels.parquet",
    "auto": "labels.parquet",
    "dedup --threshold 0.8 --mode approximate": "keep.parquet",
}


@pytest.mark.parametrize("command", RESUMED)
def test_a_job_with_no_volume_resumes(store, monkeypatch, command):
    line, restore, restored = f"{command} x.parquet --checkpoint-seconds 0 --resume", checkpoint._Checkpoint.restore, []
    run(f"{line} -o whole")
    with monkeypatch.context() as patch:
        patch.setattr(Output, "write_table", lambda *_: signal.raise_signal(signal.SIGTERM))
        assert main(f"{line} -o {OUT}".split()) == 143
    assert {name.partition("/")[0] for name in contents(store)} == {".checkpoint"}
    monkeypatch.setattr(checkpoint._Checkpoint, "restore", lambda *given: restored.append(restore(*given)))
    run(f"{line} -o {OUT}")
    found = contents(store)
    assert restored and set(found) == set(os.listdir("whole"))
    assert pq.read_table(io.BytesIO(found[RESUMED[command]])).equals(pq.read_table(f"whole/{RESUMED[command]}"))


def test_scratch_files_come_back_with_the_checkpoint(store):
    def job(stop_at):
        with checkpointing(OUT, seconds=0):
            folder = checkpoint.scratch_folder("pairs")
            for step in checkpoint.resumable(checkpoint.LoopState(), 4, get_backend("cpu")):
                if step == stop_at:
                    raise InterruptedError
                (folder / str(step)).write_text(f"by the run that stops at {stop_at}")
            return [path.read_text()[-1] for path in sorted(folder.iterdir())]

    store.pipe_file(f"{OUT}/mine", b"")
    with pytest.raises(InterruptedError):
        job(2)
    assert job(9) == ["2", "2", "9", "9"]
    assert set(contents(store)) == {"mine"}


def test_a_large_file_goes_in_parts(proxy):
    Path("large").write_bytes(RNG.bytes(17 * 2**20))
    with proxy.behaving(fail_every=4):
        as_path(f"{OUT}/large").upload(Path("large"))
        as_path(f"{OUT}/copy").copy_from(as_path(f"{OUT}/large"))
        as_path(f"{OUT}/copy").download(Path("back"))
    assert Path("back").read_bytes() == Path("large").read_bytes()
