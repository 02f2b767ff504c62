"""What every subcommand shares, mostly through `kmeans` and `predict`."""

import csv
import json
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics.pairwise import haversine_distances

import gpuclust
from gpuclust.cli.main import main
from gpuclust.cli.mechanism import COMMANDS
from gpuclust.cli.options import EARTH_RADIUS_METRES, parse_distance
from gpuclust.cli.output import Output
from gpuclust.cli.runs import Run
from gpuclust.metrics.groups import Groups, distance_to_means, lowest_rows
from gpuclust.progress import COMPILING

random = np.random.default_rng(0)
GROUP = random.integers(3, size=90)
X = (random.normal(size=(90, 4)) + 20 * np.eye(4)[GROUP]).astype(np.float32)
IDS = [f"{row:03}" for row in range(90)]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    pq.write_table(pa.table({"id": IDS, "emb": list(X), "w": GROUP + 0.5}), "x.parquet", row_group_size=40)


def run(line, device="cpu"):
    assert main([*line.split(), "--device", device]) == 0


def read(path):
    return pq.read_table(path).to_pydict()


def test_the_four_files(tmp_path, device, capsys):
    run("kmeans x.parquet -k 3 --id id --seed 5 -o out", device)
    expected, labels = gpuclust.KMeans(3, random_state=5, device=device).fit(X), read("out/labels.parquet")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "clusters.parquet",
        "labels.parquet",
        "model.npz",
        "run.json",
    ]
    assert list(labels) == ["id", "label", "distance"] and labels["id"] == IDS
    assert labels["label"] == expected.labels_.tolist() == gpuclust.load("out/model.npz", "cpu").predict(X).tolist()
    distance = np.linalg.norm(X - expected.cluster_centers_[expected.labels_], axis=1)
    np.testing.assert_allclose(labels["distance"], distance, rtol=1e-4)
    for cluster in pq.read_table("out/clusters.parquet").to_pylist():
        members = np.flatnonzero(expected.labels_ == cluster["label"])
        assert cluster["size"] == len(members) and cluster["spread"] == pytest.approx(distance[members].mean(), 1e-4)
        assert cluster["typical_ids"] == [IDS[row] for row in members[distance[members].argsort()[:5]]]
    record = json.loads((tmp_path / "out/run.json").read_text())
    assert (record["seed"], record["device"], record["parameters"]["n_clusters"]) == (5, expected.device_, 3)
    assert record["quality"]["inertia"] == expected.inertia_
    assert [file["path"] for file in record["input"]["files"]] == [str(tmp_path / "x.parquet")]
    printed = capsys.readouterr()
    assert "3 clusters" in printed.out and "100%" in printed.err and "100%" not in printed.out


def test_compiling_is_not_fit_time():
    with Output("out", "test") as out, out.timing("fit"), COMPILING:
        time.sleep(0.3)
    timings = Run("out").record["timings"]
    assert timings["fit"] < 0.3 <= timings["compile"] <= timings["total"]


def test_weights_and_first_centres():
    np.save("first.npy", X[:2])
    run("kmeans x.parquet -k 2 --weights w --init first.npy --algorithm lloyd -o out")
    expected = gpuclust.KMeans(2, init=X[:2], algorithm="lloyd", device="cpu").fit(X, sample_weight=GROUP + 0.5)
    np.testing.assert_array_equal(gpuclust.load("out/model.npz").cluster_centers_, expected.cluster_centers_)


def test_sample_fits_on_some_rows_and_labels_all():
    run("kmeans x.parquet -k 3 --sample 30 --weights w -o out")
    model = gpuclust.load("out/model.npz", "cpu")
    assert len(model.labels_) == 30 and read("out/labels.parquet")["label"] == model.predict(X).tolist()


def test_shell_expanded_shards_are_put_in_natural_order():
    for part, rows in zip((1, 2, 10), np.split(X, 3), strict=True):
        np.save(f"p{part}.npy", rows)
    run("kmeans p1.npy p10.npy p2.npy -k 3 --labels-format npy -o out")
    np.testing.assert_array_equal(np.load("out/labels.npy"), gpuclust.load("out/model.npz", "cpu").predict(X))
    assert read("out/labels.parquet")["id"] == list(range(90))


def test_ids_in_csv_are_never_formulas():
    ids = ["=1+1", "@SUM(A1)", "-2+3", "+cmd", "-5", "007", 'a,"b"\nc']
    pq.write_table(pa.table({"id": ids, "emb": list(X[:7])}), "odd.parquet")
    run("kmeans odd.parquet -k 2 --id id --labels-format csv -o out")
    with open("out/labels.csv", newline="") as file:
        assert [row["id"] for row in csv.DictReader(file)] == ["'" + text for text in ids[:4]] + ids[4:]
    assert read("out/labels.parquet")["id"] == ids


def test_predict_finds_columns_by_name(capsys):
    rows = pd.DataFrame(X, columns=list("abcd"))
    rows.to_csv("fit.csv", index=False)
    rows[list("dcba")].assign(more=1.5).to_parquet("new.parquet")
    rows.rename(columns={"a": "z"}).to_parquet("other.parquet")
    run("kmeans fit.csv -k 3 -o out")
    for source in ("new.parquet", "x.npy", "x.parquet --column emb"):
        run(f"predict out/model.npz {source} -o again")
        assert read("again/labels.parquet")["label"] == read("out/labels.parquet")["label"]
    assert main(["predict", "out", "other.parquet", "-o", "again"]) == 1
    assert "other.parquet has no column 'a'" in capsys.readouterr().err


def test_degrees_in_and_metres_out_also_for_predict(capsys):
    places = np.array([[10, 179.9999], [10, -179.9999], [10.0001, 180], [-40, 5], [-40, 5.001], [-40, 5.003]])
    pd.DataFrame({"lon": places[:, 1], "size": 2.5, "Latitude": places[:, 0]}).to_csv("map.csv", index=False)
    np.save("map.npy", places)
    run("kmedoids map.csv -k 2 --metric haversine -o out")
    run("predict out map.npy -o again")
    medoids = places[gpuclust.load("out/model.npz").medoid_indices_]
    metres = haversine_distances(np.radians(places), np.radians(medoids)).min(axis=1) * EARTH_RADIUS_METRES
    for folder in ("out", "again"):
        np.testing.assert_allclose(read(f"{folder}/labels.parquet")["distance"], metres, atol=1e-3)
    south, north = pd.read_parquet("out/clusters.parquet").sort_values("latitude").itertuples()
    assert (south.latitude, south.longitude, abs(north.longitude)) == pytest.approx((-40, 5.00133, 180), abs=1e-4)
    assert south.radius_metres == pytest.approx(142, abs=1)  # 0.00167 degrees of longitude at 40 degrees south
    np.save("map.npy", places[:, ::-1])
    assert main(["predict", "out", "map.npy", "-o", "again"]) == 1
    assert "Row 0 of map.npy has a latitude of 180" in capsys.readouterr().err


@pytest.mark.parametrize(
    "command", ["lvq --target kind --categorical colour", "cobweb --categorical colour", "cobweb --column x,colour"]
)
def test_categorical_columns_also_for_predict(command):
    rows = pd.DataFrame(
        {"x": X[:, 3], "colour": np.array(["red", "7", "blue"])[GROUP], "kind": np.array(list("abc"))[GROUP]}
    )
    rows.to_csv("fit.csv", index=False)
    rows[["kind", "colour", "x"]][::-1].to_parquet("new.parquet")
    run(f"{command} fit.csv -o out")
    run("predict out new.parquet -o again")
    fitted, predicted = (read(f"{folder}/labels.parquet")["label"] for folder in ("out", "again"))
    assert len(set(fitted)) > 1 and np.mean(np.array(fitted) == predicted[::-1]) > 0.9
    assert "lvq" not in command or fitted == rows["kind"].tolist()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("kmeans nan.npy -k 2", "Row 7 of nan.npy contains NaN"),
        ("kmeans x.npy nan.npy -k 2 --sample 179", "Row 7 of nan.npy contains NaN"),
        ("kmeans x.npy -k 91", "too few rows"),
        ("kmeans gone.npy -k 2", "gone.npy does not exist"),
        ("kmeans x.parquet -k 2 --column e", "no column 'e'; its columns are 'id', 'emb', 'w'"),
        ("kmeans x.parquet -k 2 --id emb", "holds vectors"),
        ("kmeans bad.csv -k 1 --weights w", "Row 1 of bad.csv has the weight -1"),
        ("kmeans x.npy -k 2 --id id", "without named columns"),
        ("kmeans x.npy -k 2 --device gpu", "device must be"),
        ("kmeans x.npy -k 2 --memory lots", "memory must be"),
        ("predict x.npy x.npy", "not a gpuclust model"),
        ("predict copy.npz narrow.npy", "narrow.npy have 3 values, but copy.npz was fitted on rows of 4"),
        ("predict out/model.npz x.npy", "is an input of this run"),
        ("kmeans out/labels.parquet -k 2 --column distance", "is an input of this run"),
    ],
)
def test_bad_input_is_one_sentence_and_leaves_earlier_output(tmp_path, capsys, line, message):
    run("kmeans x.npy -k 3 -o out")
    gpuclust.load("out/model.npz").save("copy.npz")
    np.save("nan.npy", np.where(np.arange(90)[:, None] == 7, np.nan, X))
    np.save("narrow.npy", X[:, :3])
    (tmp_path / "bad.csv").write_text("x,w\n1,1\n2,-1\n")
    before = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    capsys.readouterr()
    assert main([*line.split(), "-o", "out", "-q"]) == 1
    printed = capsys.readouterr()
    assert message in printed.err and printed.err.count("\n") == 1 and not printed.out
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_a_finished_run_is_opened_with_its_input(tmp_path):
    run("kmeans x.parquet -k 3 --id id -o out")
    finished = Run(tmp_path / "out")
    np.testing.assert_array_equal(finished.rows.read(), X)
    assert finished.source.take("id", np.array([85, 2, 85])).to_pylist() == ["085", "002", "085"]
    (tmp_path / "copy.parquet").write_bytes((tmp_path / "x.parquet").read_bytes())
    pq.write_table(pq.read_table("x.parquet").take(np.arange(90)[::-1]), "x.parquet")
    with pytest.raises(ValueError, match="has changed since the run"):
        Run(tmp_path / "out").source.column("id")
    assert Run(tmp_path / "out", "copy.parquet").source.column("id").to_pylist() == IDS
    with pytest.raises(ValueError, match="holds no finished run"):
        Run(tmp_path)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_distance_to_means(device, metric):
    rows = X.astype(np.float64) / (np.linalg.norm(X.astype(np.float64), axis=1)[:, None] if metric == "cosine" else 1)
    centres = np.array([rows[group == GROUP].mean(axis=0) for group in range(3)])[GROUP]
    cosine = (rows * centres).sum(axis=1) / np.linalg.norm(centres, axis=1)
    expected = 1 - cosine if metric == "cosine" else np.linalg.norm(rows - centres, axis=1)
    found = distance_to_means(X, Groups.of(2 * GROUP - 1), metric, device)
    np.testing.assert_allclose(found, np.where(GROUP == 0, np.nan, expected), rtol=1e-6)


def test_the_mean_of_map_points_lies_across_longitude_180():
    found = distance_to_means(np.radians([[0, 179], [0, -179]]), Groups.of(np.zeros(2, int)), "haversine", "cpu")
    np.testing.assert_allclose(np.degrees(found), 1)


def test_lowest_rows_equal_a_full_sort():
    labels, ranks = random.integers(-1, 40, 50_000), random.integers(3000, size=50_000).astype(float)
    labels[-2:] = 40
    expected = [row for c in range(41) for row in sorted(np.flatnonzero(labels == c), key=ranks.__getitem__)[:5]]
    assert lowest_rows(Groups.of(labels), ranks, 5).tolist() == expected


def test_distances_with_units():
    assert parse_distance("0.5 km", "haversine") == parse_distance("500m", "haversine") == 500 / EARTH_RADIUS_METRES
    assert parse_distance("1e-1", "cosine") == 0.1
    for text, metric in (("500", "haversine"), ("500m", "euclidean"), ("far", "euclidean")):
        with pytest.raises(ValueError, match="--eps"):
            parse_distance(text, metric)


def test_help_imports_nothing_heavy():
    script = "import sys; from gpuclust.cli.main import main; main(['--help']); print(*sys.modules, file=sys.stderr)"
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "kmeans" in ran.stdout
    assert not {"numpy", "numba", "sklearn", "pyarrow", "scipy", "fsspec", "matplotlib"} & set(ran.stderr.split())


def test_every_subcommand_has_help(capsys):
    assert main(["--version"]) == 0 and gpuclust.__version__ in capsys.readouterr().out
    for name in COMMANDS:
        assert main([name, "--help"]) == 0 and f"gpuclust {name}" in capsys.readouterr().out
    assert main(["kmeans", "x.npy", "-k", "0", "-o", "out"]) == 2


def test_demo(capsys):
    for _ in range(2):
        run("demo -o shown")
    assert "1,797 x 64" in capsys.readouterr().out
    found = pd.crosstab(read("shown/labels.parquet")["label"], [read("shown/digits.parquet")["digit"]])
    assert found.max(axis=1).sum() / 1797 > 0.7


def test_doctor_fails_when_a_kernel_disagrees(monkeypatch, capsys):
    assert main(["doctor", "--device", "cpu"]) == 0 and "numba" in capsys.readouterr().out
    cpu = gpuclust.backend.get_backend("cpu")
    monkeypatch.setattr("gpuclust.backend.get_backend", lambda device: cpu)
    monkeypatch.setattr("gpuclust.backend.selfcheck.check_kernels", lambda _: [("sums", None), ("nearest", "2 differ")])
    assert main(["doctor"]) == 1
    printed = capsys.readouterr()
    assert "nearest: FAILED: 2 differ" in printed.out and "failed: nearest;" in printed.err
