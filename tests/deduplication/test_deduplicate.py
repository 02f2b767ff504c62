import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from gpuclust import config_context, deduplicate, open_dataset
from gpuclust.cli.main import main
from gpuclust.curation import approximate, bucket_scan, recall, rule
from tests.deduplication.reference import assert_sound, by_definition, with_near_copies


def test_only_kept_rows_drop_others(device):
    # 0.95 is 18.2 degrees. The row at 30 is near only to a dropped row, and that at 16 is nearer to it than to 0.
    angles = np.radians([0, 15, 30, 16])
    found = deduplicate(np.column_stack([np.cos(angles), np.sin(angles)]), 0.95, device=device)
    assert found.keep.tolist() == [True, False, True, False]
    assert found.duplicate_of.tolist() == [-1, 0, -1, 2]
    np.testing.assert_allclose(found.similarity, np.cos(np.radians([np.nan, 15, np.nan, 14])))


@pytest.mark.parametrize(("d", "threshold"), [(2, 0.9999), (3, 0.99), (8, 0.7), (17, 0.95), (100, 0.95), (5, -1)])
def test_matches_the_definition(device, monkeypatch, d, threshold):
    monkeypatch.setattr(rule, "MAX_BLOCK", 200)
    X = with_near_copies(500, d)
    found = deduplicate(X, threshold, device=device)
    np.testing.assert_array_equal(found.duplicate_of, by_definition(X, threshold))
    assert_sound(X, found, threshold)


@pytest.mark.parametrize(("n", "d"), [(600, 20), (7000, 12)])
def test_counts_at_other_thresholds(n, d):
    X = with_near_copies(n, d)
    found = deduplicate(X, 0.95, other_thresholds=[1, 0.85, 0.99])
    assert found.dropped_at == {t: np.count_nonzero(by_definition(X, t) >= 0) for t in (0.85, 0.95, 0.99, 1)}
    np.testing.assert_array_equal(found.duplicate_of, by_definition(X, 0.95))


@pytest.mark.parametrize("mode", ["exact", "approximate"])
def test_threshold_one_catches_copies_and_nothing_else(device, mode):
    X = np.random.default_rng(0).standard_normal((40, 385), np.float32)
    nudged = X.copy()
    nudged[:, 0] += 1e-3
    found = deduplicate(np.concatenate([X, nudged, X, X * np.float32(1.7e5)]), 1.0, mode=mode, device=device)
    assert found.duplicate_of.tolist() == [-1] * 80 + [*range(40)] * 2
    assert (found.similarity[80:] == 1).all()


@pytest.mark.parametrize("mode", ["exact", "approximate"])
def test_half_the_rows_are_one_row_in_linear_memory(mode):
    X = np.random.default_rng(0).standard_normal((12_000, 32), np.float32)
    X[1::2] = X[1]
    with config_context(memory="8MB"):
        deduplicate(X, mode=mode)  # Compiling allocates too.
        tracemalloc.start()
        found = deduplicate(X, mode=mode)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.keep[::2].all() and (found.duplicate_of[3::2] == 1).all()
    assert peak < 16e6, "the 18 million close pairs would take far more"


def test_copies_of_few_rows_cost_few_pairs(monkeypatch, routes_taken):
    monkeypatch.setattr(approximate, "BLOCK_ROWS", 200)
    pairs, scan = [], bucket_scan._OnDevice.scan

    def counted(self, asking, buckets, limit):
        pairs.append(np.diff(asking.starts) @ np.diff(buckets.starts))
        return scan(self, asking, buckets, limit)

    monkeypatch.setattr(bucket_scan._OnDevice, "scan", counted)
    found = deduplicate(np.tile(np.eye(2, 16), (5000, 1)), mode="approximate", other_thresholds=[0.99, 1])
    assert found.dropped_at == dict.fromkeys([0.95, 0.99, 1], 9998)
    assert routes_taken("duplicate candidates") == ["rows with neighbors"] and sum(pairs) < 20 * 10_000


def test_approximate_mode_streams_and_exact_mode_says_so(tmp_path):
    X = with_near_copies(5000, 64)
    np.save(tmp_path / "rows.npy", X)
    with config_context(memory=X.nbytes // 4):
        found = deduplicate(open_dataset(tmp_path / "rows.npy"), mode="approximate", n_clusters=24, probes=4)
        with pytest.raises(MemoryError, match="approximate mode"):
            deduplicate(open_dataset(tmp_path / "rows.npy"))
    assert_sound(X, found, 0.95)
    assert np.mean(~found.keep[by_definition(X, 0.95) >= 0]) > 0.99


@pytest.mark.parametrize("sample", [100, 32])
def test_reported_recall_is_the_true_one(monkeypatch, sample):
    monkeypatch.setattr(recall, "ROWS_PER_ROOT", sample)
    X = with_near_copies(3000, 64)
    found = deduplicate(X, 0.88, mode="approximate", probes=1, n_clusters=12)
    truth = found.dropped_at[0.88] / np.count_nonzero(by_definition(X, 0.88) >= 0)
    assert truth < 0.95
    assert 1 - found.recall == pytest.approx(1 - truth, rel=0.3)
    assert found.recall_bound <= min(found.recall, truth + 0.01)


def test_a_bucket_beyond_the_budget_is_searched_in_full():
    X = with_near_copies(900, 64)
    with config_context(memory="700kB"):
        found = deduplicate(X, mode="approximate", n_clusters=1)
    np.testing.assert_array_equal(found.duplicate_of, by_definition(X, 0.95))


@pytest.mark.parametrize("scan", ["resident", "streamed"])
@pytest.mark.parametrize("candidates", ["all rows", "rows with neighbors"])
@pytest.mark.parametrize(("d", "threshold"), [(3, 0.99), (8, 0.5), (40, 0.95)])
def test_blocks_in_one_bucket_match_the_definition(monkeypatch, force_route, scan, candidates, d, threshold):
    monkeypatch.setattr(approximate, "BLOCK_ROWS", 100)
    force_route("duplicate scan", scan)
    force_route("duplicate candidates", candidates)
    X = with_near_copies(750, d)
    X[310:350] = X[310] + 0.2 * X[310:350]  # A clump that overflows the lists.
    found = deduplicate(X, threshold, mode="approximate", n_clusters=1)
    np.testing.assert_array_equal(found.duplicate_of, by_definition(X, threshold))


def test_blocks_on_each_device(monkeypatch, device):
    monkeypatch.setattr(approximate, "BLOCK_ROWS", 64)
    X = with_near_copies(200, 24)
    found = deduplicate(X, recall=0.999, n_clusters=6, other_thresholds=[0.98, 0.99], device=device)
    np.testing.assert_array_equal(found.duplicate_of, by_definition(X, 0.95))


@pytest.mark.parametrize(("threshold", "wanted"), [(0.88, 0.9), (0.88, 0.99), (0.95, 0.999)])
def test_recall_is_reached(threshold, wanted):
    X = with_near_copies(3000, 64)
    found = deduplicate(X, threshold, recall=wanted, probes=1)
    assert_sound(X, found, threshold)
    assert found.recall >= wanted
    assert np.mean(~found.keep[by_definition(X, threshold) >= 0]) >= wanted - 0.01


def test_a_measured_shortfall_adds_probes(monkeypatch):
    monkeypatch.setattr(approximate, "probes_for_recall", lambda *arguments: arguments[-1])
    X = with_near_copies(3000, 64)
    assert deduplicate(X, 0.88, mode="approximate", probes=1).recall < 0.95
    assert deduplicate(X, 0.88, recall=0.99, probes=1).recall >= 0.99


def test_threads_and_row_lengths_change_nothing():
    X = with_near_copies(2000, 24)
    with config_context(threads=1):
        first = deduplicate(X, mode="approximate", probes=2)
    with config_context(threads=3):
        second = deduplicate(
            X * np.float32(2) ** (np.arange(2000) % 9 - 4).astype("f4")[:, None], mode="approximate", probes=2
        )
    np.testing.assert_equal(vars(first), vars(second))


@pytest.mark.parametrize("mode", ["exact", "approximate"])
def test_tiny_and_bad_input(mode):
    assert deduplicate([[1, 2]], mode=mode).keep.tolist() == [True]
    assert deduplicate([[1], [-2], [3]], mode=mode).duplicate_of.tolist() == [-1, -1, 0]
    with pytest.raises(ValueError, match="Row 1 of the input is zero"):
        deduplicate([[1, 2], [0, 0]], mode=mode)
    with pytest.raises(ValueError, match="'threshold' parameter"):
        deduplicate([[1, 2]], 95, mode=mode)
    with pytest.raises(ValueError, match="other_thresholds"):
        deduplicate([[1, 2]], other_thresholds=[np.nan], mode=mode)


@pytest.mark.parametrize("mode", ["exact", "approximate"])
def test_command_writes_ids_matches_and_counts(tmp_path, capsys, mode):
    X, ids, out = with_near_copies(200, 16), np.array([f"{row:04d}" for row in range(200)]), tmp_path / "out"
    pd.DataFrame({"name": ids, "emb": list(X)}).to_parquet(tmp_path / "in.parquet")
    assert main(["dedup", tmp_path / "in.parquet", "--id", "name", "--threshold", 0.97, "--mode", mode, "-o", out]) == 0
    matches = by_definition(X, 0.97)
    assert pd.read_parquet(out / "keep.parquet")["id"].tolist() == ids[matches < 0].tolist()
    duplicates, counts = pd.read_parquet(out / "duplicates.parquet"), pd.read_csv(out / "thresholds.csv")
    assert duplicates["id"].tolist() == ids[matches >= 0].tolist()
    assert duplicates["duplicate_of"].tolist() == ids[matches[matches >= 0]].tolist()
    assert duplicates["similarity"].between(0.97, 1).all()
    assert counts["threshold"].tolist() == [0.9, 0.95] * (mode == "exact") + [0.97, 0.98, 0.99, 1]
    assert counts["dropped"].tolist() == [np.count_nonzero(by_definition(X, t) >= 0) for t in counts["threshold"]]
    assert json.loads((out / "run.json").read_text())["quality"]["recall"] == 1
    assert f"Kept {np.count_nonzero(matches < 0)} of 200" in capsys.readouterr().out


def test_command_with_no_duplicates_and_with_a_zero_row(tmp_path, capsys):
    pd.DataFrame({"name": list("abc"), "emb": list(np.eye(3))}).to_parquet(tmp_path / "good.parquet")
    assert main(["dedup", tmp_path / "good.parquet", "--id", "name", "-o", tmp_path / "out"]) == 0
    assert pd.read_parquet(tmp_path / "out/duplicates.parquet").shape == (0, 3)
    np.save(tmp_path / "bad.npy", np.diag([1.0, 0, 1]))
    assert main(["dedup", tmp_path / "bad.npy", "-o", tmp_path / "out"]) == 1
    assert "bad.npy is zero" in capsys.readouterr().err
    assert len(pd.read_parquet(tmp_path / "out/keep.parquet")) == 3
