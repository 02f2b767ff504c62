import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import gpuclust
from gpuclust.catalogue import ESTIMATORS
from gpuclust.persistence.state import declared_state

X = np.random.default_rng(0).standard_normal((200, 8))


@pytest.fixture
def saved(tmp_path):
    gpuclust.KMeans(3, random_state=np.random.RandomState(0)).fit(X).save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewrite(path, change):
    arrays = dict(np.load(path))
    header = json.loads(arrays["header"].tobytes())
    change(header, arrays)
    np.savez(path, **{**arrays, "header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


def test_a_damaged_file_is_refused_or_reads_the_same(saved):
    whole, expected = saved.read_bytes(), gpuclust.load(saved).predict(X)
    for place in range(0, len(whole), 13):
        flipped = whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]
        for damaged in (whole[:place], flipped):
            saved.write_bytes(damaged)
            try:
                model = gpuclust.load(saved)
            except ValueError as error:
                assert "model.npz is damaged" in str(error)
            else:
                np.testing.assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, _: header.update(format_version=99), "needs a newer gpuclust"),
        (lambda header, _: header["model"].update({"class": "Popen"}), "damaged"),
        (lambda _, arrays: arrays.update(labels_=np.array([print], object)), "damaged"),
        (lambda _, arrays: arrays.pop("cluster_centers_"), "damaged"),
    ],
)
def test_other_versions_classes_and_pickles_are_refused(saved, change, message):
    rewrite(saved, change)
    with pytest.raises(ValueError, match=message):
        gpuclust.load(saved)


def test_a_failed_save_leaves_the_earlier_file(saved, monkeypatch):
    whole = saved.read_bytes()
    with pytest.raises(ValueError, match="holds no code"):
        gpuclust.KMeans(2, init=lambda rows, k, random_state: rows[:k]).fit(X).save(saved)

    def full_disk(_descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        gpuclust.KMeans(2).fit(X).save(saved)
    assert saved.read_bytes() == whole and list(saved.parent.iterdir()) == [saved]


def test_a_model_from_any_device_loads_without_cupy(device, tmp_path):
    model = gpuclust.KMeans(3, random_state=0, device=device).fit(X)
    model.save(tmp_path / "model.npz")
    np.save(tmp_path / "X.npy", X)
    program = "import sys, numpy; sys.modules['cupy'] = None; import gpuclust\n"
    program += "print(gpuclust.load('model.npz').predict(numpy.load('X.npy')).tolist())"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    assert json.loads(printed) == model.labels_.tolist()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_stored_files_keep_opening(name):
    """Each was fitted on the stored rows. Never write these files again: they stand for what users have saved."""
    folder = Path(__file__).with_name("stored_models")
    model, expected = gpuclust.load(folder / f"{name}.npz", device="cpu"), np.load(folder / "expected.npz")
    assert type(model).__name__ == name and model.n_features_in_ == 2
    wanted = expected[name] if name in expected else np.load(folder / f"{name}.expected.npy")
    if name == "ValueDifferenceEncoder":
        np.testing.assert_array_equal(model.transform(expected["rows"].round()), wanted)
    elif hasattr(model, "labels_"):
        labels = model.predict(expected["rows"] + 0.01) if hasattr(model, "predict") else model.labels_
        np.testing.assert_array_equal(labels, wanted)
    else:
        found = model.transform(expected["rows"] + 0.01)
        np.testing.assert_allclose(getattr(found, "indices", found), wanted, atol=1e-3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_fit_sets_only_declared_state_and_stored_files_hold_no_other(name):
    folder = Path(__file__).with_name("stored_models")
    stored, rows = gpuclust.load(folder / f"{name}.npz", device="cpu"), np.load(folder / "expected.npz")["rows"]
    fitted = clone(stored).fit(rows, np.arange(len(rows)) % 2)
    known = {*fitted.get_params(), *declared_state(type(fitted)).values()}
    assert set(fitted.__getstate__()) <= known
    # These report what a default chose. Nothing reads them after the fit, so an older file can lack them.
    newer = {"Chameleon": {"n_neighbors_"}, "WaveCluster": {"threshold_"}}.get(name, set())
    assert set(vars(stored)) | newer == set(fitted.__getstate__())


def test_the_input_schema_added_attributes_and_output_choice_are_kept(tmp_path):
    model = gpuclust.KMeans(3, random_state=0).set_output(transform="pandas").fit(X)
    model.input_schema, model.note, model._scratch = {"columns": ["a"], "scale": np.ones(2)}, "mine", print
    model.save(tmp_path / "model.npz")
    loaded = gpuclust.load(tmp_path / "model.npz")
    np.testing.assert_equal(loaded.input_schema, model.input_schema)
    assert loaded.note == "mine" and not hasattr(loaded, "_scratch") and hasattr(loaded.transform(X), "columns")
    assert not loaded.fit(X).input_schema


def test_a_format_1_file_of_the_command_line_keeps_its_columns_and_encoder():
    """gpuclust 0.2.0 wrote it, by `gpuclust lvq table.csv --categorical t --target y`."""
    model = gpuclust.load(Path(__file__).with_name("stored_models") / "LVQ.command_line.npz", device="cpu")
    assert model.input_schema["columns"] == ["a", "b", "c", "t"] and model.input_schema["categorical"] == ["t"]
    rows = model.input_schema["encoder"].transform(np.array([[-2, 4, -10, "p"], [-6, -4, -2, "r"]], object))
    assert rows[:, 3:].tolist() == [[1, 0, 0, 0], [0, 0, 1, 0]] and model.predict(rows).tolist() == [0, 2]


def test_a_pickle_gets_the_defaults_of_newer_parameters():
    model = gpuclust.HDBSCAN(7)
    del model.recall
    assert pickle.loads(pickle.dumps(model)).get_params() == gpuclust.HDBSCAN(7).get_params()
