"""Results never replace, expose or misjoin what the user has."""

import http.server
import json
import os
import shutil
import signal
import stat
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuclust
from gpuclust.cli.main import main
from gpuclust.cli.output import Output
from gpuclust.cli.runs import Run

random = np.random.default_rng(0)
GROUP = np.arange(90) % 3
X = random.normal(size=(90, 4)) + 20 * np.eye(4)[GROUP]
IDS = random.permutation(90)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"id": IDS, "doc": [f"d{row}" for row in range(90)], "emb": list(X)}).to_parquet("x.parquet")


def status(line):
    return main([*line.split(), "--device", "cpu"] if not line.startswith("cut") else line.split())


def run(*lines):
    for line in lines:
        assert status(line) == 0


def ids(path="out/labels.parquet"):
    return pd.read_parquet(path)["id"].tolist()


def contents(folder="out"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_the_inputs_id_names_the_rows_in_every_file(capsys):
    run("kmedoids x.parquet -k 3 -o out", "outliers out", "dedup x.parquet --threshold 1 -o kept")
    assert ids() == ids("out/outliers.parquet") == ids("kept/keep.parquet") == IDS.tolist()
    assert ids("out/medoids.parquet") == IDS[gpuclust.load("out/model.npz").medoid_indices_].tolist()
    assert "Id: 'id'." in capsys.readouterr().out
    run("kmeans x.parquet -k 3 --no-id -o out", "outliers out")
    assert ids() == ids("out/outliers.parquet") == list(range(90))


@pytest.mark.parametrize(("prefix", "first"), [(b"\xff", "ff30"), (b"=", "'=0")])
def test_ids_of_bytes(prefix, first):
    pd.DataFrame({"id": [prefix + b"%d" % row for row in range(90)], "emb": list(X)}).to_parquet("x.parquet")
    run("kmeans x.parquet -k 3 --labels-format csv -o out", "report out")
    assert ids()[0] == prefix + b"0" and pd.read_csv("out/labels.csv")["id"][0] == first


def test_an_id_that_only_some_files_have(capsys):
    pd.DataFrame({"emb": list(X)}).to_parquet("bare.parquet")
    assert status("kmeans bare.parquet x.parquet -k 3 -o out") == 1
    assert "bare.parquet has no column 'id'" in capsys.readouterr().err
    run("kmeans bare.parquet x.parquet -k 3 --no-id -o out")


def test_predict_uses_the_fits_id():
    run("kmeans x.parquet -k 3 --id doc -o out", "predict out x.parquet -o new")
    assert ids("new/labels.parquet") == ids() != IDS.tolist()
    run("predict out x.parquet --id id -o new")
    assert ids("new/labels.parquet") == IDS.tolist()


@pytest.mark.parametrize("block", [2**18, 10])
def test_ids_that_start_again_in_each_file_get_row_numbers_beside_them(monkeypatch, block):
    monkeypatch.setattr("gpuclust.cli.ids.BLOCK_ROWS", block)
    shutil.copy("x.parquet", "y.parquet")
    run("kmeans x.parquet y.parquet -k 3 -o out", "dedup x.parquet y.parquet --threshold 1 -o kept")
    assert pd.read_parquet("out/labels.parquet")["row"].tolist() == list(range(180))
    assert pd.read_parquet("kept/duplicates.parquet")["row"].tolist() == list(range(90, 180))


@pytest.mark.parametrize(
    ("first", "second", "is_allowed"),
    [
        ("kmeans -k 3", "choose-k -k 2:3", False),
        ("kmeans -k 3", "dedup", False),
        ("kmeans -k 3", "predict model.npz", False),
        ("dedup", "choose-k -k 2:3", False),
        ("dedup", "kmeans -k 3", False),
        ("kmeans -k 3", "kmedoids -k 3", True),
        ("choose-k -k 2:3", "kmeans -k 3", True),
        ("dedup", "dedup", True),
    ],
)
def test_which_run_may_replace_which(capsys, first, second, is_allowed):
    gpuclust.KMeans(3, device="cpu").fit(X).save("model.npz")
    run(f"{first} x.parquet -o out")
    before = contents()
    if not is_allowed:
        assert status(f"{second} x.parquet -o out") == 1
        assert "--overwrite" in capsys.readouterr().err and contents() == before
    run(f"{second} x.parquet -o out{' --overwrite' * (not is_allowed)}")
    record = Run("out").record
    assert record["command"] == second.split()[0] and set(contents()) == {"run.json", *record["outputs"]}


def test_overwrite_spares_the_users_own_files():
    Path("out").mkdir()
    Path("out/run.json").write_text("mine")
    assert status("kmeans x.parquet -k 3 -o out --overwrite") == 1 and contents() == {"run.json": b"mine"}


def test_predict_leaves_no_row_of_the_fit_and_can_be_studied(capsys):
    np.save("new.npy", X[:45] + 0.01)
    run("hdbscan x.parquet -o out", "predict out new.npy -o new")
    assert set(contents("new")) == {"labels.parquet", "clusters.parquet", "run.json"}
    run("outliers new", "predict new new.npy -o again")
    expected = gpuclust.outliers.scores(gpuclust.load("out/model.npz", "cpu"), X[:45] + 0.01)
    np.testing.assert_array_equal(pd.read_parquet("new/outliers.parquet")["score"], expected)
    run("kmeans x.parquet -k 3 -o out", "evaluate new", "report new", "outliers new")
    assert "has been moved or replaced" in capsys.readouterr().err
    expected = gpuclust.k_distances(X[:45] + 0.01, 6, device="cpu")
    np.testing.assert_array_equal(pd.read_parquet("new/outliers.parquet")["score"], expected)


def test_a_run_of_0_2_0_is_read_as_it_was_then():
    """It took x as latitude and numbered the rows, and its model and record had fewer entries."""
    pd.DataFrame({"id": IDS, "x": X[:, 0], "y": X[:, 1]}).to_parquet("map.parquet")
    run("kmedoids map.parquet -k 3 --metric haversine --no-id -o out")
    model = gpuclust.KMedoids(3, metric="haversine", device="cpu").fit(np.radians(X[:, :2]))
    model.input_schema = {"columns": ["x", "y"], "categorical": [], "encoder": None}
    model.save("out/model.npz")
    record = Run("out").record
    record["input"] = {key: record["input"][key] for key in ("files", "rows", "id_column", "fingerprint")}
    record["input"]["columns"] = ["x", "y"]
    Path("out/run.json").write_text(json.dumps(record))
    run("outliers out", "report out", "predict out map.parquet -o new")
    np.testing.assert_array_equal(Run("out").rows.read(), np.radians(X[:, :2]))
    assert ids("out/outliers.parquet") == list(range(90))
    assert pd.read_parquet("new/labels.parquet")["label"].tolist() == model.labels_.tolist()


def test_private_files_stay_private():
    run("kmeans x.parquet -k 3 -o out")
    for path in Path("out").iterdir():
        path.chmod(0o640 if path.name == "run.json" else 0o600)
    run("kmeans x.parquet -k 2 --labels-format csv -o out", "evaluate out")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in Path("out").iterdir()}
    assert modes.pop("run.json") == 0o640 and len(modes) == 5 and set(modes.values()) == {0o600}


def test_a_folder_in_use_is_refused(capsys, monkeypatch):
    monkeypatch.setattr("gpuclust.cli.runs.PATIENCE_SECONDS", 0)
    run("kmeans x.parquet -k 3 -o out")
    with Output("out", "kmeans") as first:
        first.path("result").write_text("first")
        assert status("kmeans x.parquet -k 2 -o out") == status("evaluate out") == 1
        assert capsys.readouterr().err.count("Another run is writing to out") == 2
    assert set(contents()) == {"run.json", "result"}


def test_a_file_is_not_added_to_another_run():
    run("kmeans x.parquet -k 3 -o out")
    first, second = Run("out"), Run("out")
    first.add_file("a", b"")
    second.add_file("b", b"")
    assert Run("out").record["outputs"][-2:] == ["a", "b"]
    run("kmeans x.parquet -k 2 -o out")
    with pytest.raises(ValueError, match="was replaced"):
        first.add_file("a", b"")


@pytest.mark.parametrize("rows", [90, 40])
def test_an_input_that_is_replaced_during_the_fit(monkeypatch, capsys, rows):
    def fit_then_replace(*arguments, **options):
        table, before = fit_table(*arguments, **options), os.stat("x.parquet")
        pd.read_parquet("x.parquet")[::-1][:rows].to_parquet("y.parquet", index=False)
        os.utime("y.parquet", ns=(before.st_atime_ns, before.st_mtime_ns))
        os.replace("y.parquet", "x.parquet")
        return table

    fit_table = gpuclust.KMeans.fit_table
    monkeypatch.setattr(gpuclust.KMeans, "fit_table", fit_then_replace)
    assert status("kmeans x.parquet -k 3 -o out") == 1
    assert "changed" in capsys.readouterr().err and not Path("out").exists()


def test_a_moved_input_must_have_the_runs_ids(capsys):
    run("kmeans x.parquet -k 3 -o out")
    pd.read_parquet("x.parquet")[::-1].to_parquet("y.parquet", index=False)
    assert status("evaluate out --input y.parquet") == 1 and "where the labels have" in capsys.readouterr().err


def test_the_secrets_of_a_url_are_written_nowhere(capsys, monkeypatch):
    class Signed(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            return super().send_head() if "sig=" in self.path else self.send_error(403)

        def log_message(self, *_):
            pass

    np.savetxt("x.csv", X, delimiter=",")
    np.savetxt("first.csv", X[:3], delimiter=",")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Signed, directory=os.getcwd())) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://ann:SECRET1@127.0.0.1:{server.server_port}/{{}}?sig=SECRET2".format
        try:
            run(f"kmeans {url('x.csv')} -k 3 --init {url('first.csv')} -o out", f"report out --input {url('x.csv')}")
            fit = f"gmm {url('x.csv')} -k 3 --checkpoint-seconds 0 -o resumed"
            with monkeypatch.context() as patch:
                patch.setattr(gpuclust.GaussianMixture, "save", lambda *_: signal.raise_signal(signal.SIGTERM))
                assert status(fit) == 143
            assert b"SECRET" not in contents("resumed/.checkpoint")["checkpoint.json"]
            run(f"{fit.replace('SECRET2', 'SECRET3')} --resume")
            for line in (f"kmeans {url('gone.csv')} -k 3 -o out", f"predict {url('m.npz')} x.csv -o new"):
                assert status(line) == 1
            assert status(f"report out {url('x.csv')}") == 2
            assert status(f"report out --input {url('x.csv')} --text-file {url('t').replace('sig', 'old')}") == 1
            assert status(f"evaluate {url('out')}") == status("evaluate out") == 1
        finally:
            server.shutdown()
    printed = capsys.readouterr()
    assert "give the whole URL again with --input" in printed.err
    assert "SECRET" not in printed.out + printed.err and not any(b"SECRET" in data for data in contents().values())
    assert json.loads(contents()["run.json"])["input"]["files"][0]["path"].endswith("/x.csv")
