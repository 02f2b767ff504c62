"""`against`, `prefer` and `target_size`."""

import json

import numpy as np
import pandas as pd
import pytest

from gpuclust import checkpointing, config_context, deduplicate, open_dataset
from gpuclust.cli.main import main
from gpuclust.curation import approximate, bucket_scan, exact
from tests.deduplication.reference import by_definition, unit, with_near_copies

MODES = pytest.mark.parametrize("mode", ["exact", "approximate"])
ROUTES = pytest.mark.parametrize("route", ["nearest", "radius"])


def leaks(X, test, threshold):
    similarity = unit(X) @ unit(test).T
    return np.where(similarity.max(axis=1) >= threshold - 1e-13, similarity.argmax(axis=1), -1), similarity.max(axis=1)


def in_order(X, order, threshold):
    matches, found = np.full(len(X), -1), by_definition(X[order], threshold)
    matches[order] = np.where(found < 0, -1, order[found])
    return matches


@ROUTES
def test_a_leak_is_named_and_drops_no_other_row(device, force_route, route):
    force_route("against", route)
    # 0.95 is 18.2 degrees. The row at 10 matches the test row at 0, so the row at 25 stays, and drops that at 30.
    X, test = (np.column_stack([np.cos(a), np.sin(a)]) for a in map(np.radians, ([10, 25, 30], [90, 0, 0])))
    found = deduplicate(X, against=test, device=device)
    assert (found.match.tolist(), found.duplicate_of.tolist()) == ([1, -1, -1], [-1, -1, 1])
    np.testing.assert_allclose(found.similarity, np.cos(np.radians([10, np.nan, 5])))
    assert deduplicate(X, against=test, within=False, device=device).keep.tolist() == [False, True, True]


@MODES
@ROUTES
def test_against_matches_the_definition(mode, force_route, route):
    force_route("against", route)
    X, test = np.split(with_near_copies(900, 33), [600])
    found = deduplicate(X, against=test, mode=mode, n_clusters=1, other_thresholds=[0.9, 0.99])
    for threshold in (0.9, 0.99, 0.95):
        match = leaks(X, test, threshold)[0]
        duplicate_of = in_order(X, np.flatnonzero(match < 0), threshold)
        assert found.dropped_at[threshold] == (match >= 0).sum() + (duplicate_of >= 0).sum()
    np.testing.assert_array_equal([found.match, found.duplicate_of], [match, duplicate_of])
    np.testing.assert_array_equal(found.keep, (match < 0) & (duplicate_of < 0))


@ROUTES
def test_both_sets_stream(tmp_path, force_route, route):
    force_route("against", route)
    X, test = np.split(with_near_copies(3000, 64), [2000])
    test[900] = test[10] = X[5]
    np.save(tmp_path / "train.npy", X)
    np.save(tmp_path / "test.npy", test)
    with config_context(memory=X.nbytes // 4):
        found = deduplicate(
            open_dataset(tmp_path / "train.npy"), against=open_dataset(tmp_path / "test.npy"), within=False
        )
    match, similarity = leaks(X, test, 0.95)
    np.testing.assert_array_equal(found.match, match)
    np.testing.assert_allclose(found.similarity, np.where(match < 0, np.nan, similarity), atol=1e-12)


@MODES
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_the_highest_score_stays_with_ties_to_the_first(monkeypatch, mode, dtype):
    monkeypatch.setattr(approximate, "BLOCK_ROWS", 100)
    X, scores = with_near_copies(500, 12), np.random.default_rng(0).integers(5, size=500)
    found = deduplicate(X, 0.9, prefer=scores.astype(dtype), mode=mode, n_clusters=1)
    np.testing.assert_array_equal(found.duplicate_of, in_order(X, np.argsort(-scores, kind="stable"), 0.9))


def test_central_and_outlying():
    angles = np.radians([3, 0, 4, 10, 5])
    X = np.column_stack([np.cos(angles), np.sin(angles)])
    kept = {prefer: np.flatnonzero(deduplicate(X, prefer=prefer).keep).tolist() for prefer in ("central", "outlying")}
    assert kept == {"central": [2], "outlying": [3]}
    random = np.random.default_rng(0)
    centres = unit(random.standard_normal((3, 32))).repeat(300, axis=0)
    X = unit(centres + random.uniform(0.01, 0.1, (900, 1)) * random.standard_normal((900, 32)))
    typical = {prefer: (X * centres).sum(axis=1)[deduplicate(X, 0.5, prefer=prefer).keep].mean() for prefer in kept}
    assert typical["central"] > 0.98 > 0.9 > typical["outlying"]


@MODES
@pytest.mark.parametrize("size", [1, 20, 300, 800, 999, 1000])
def test_target_size(mode, size):
    X = with_near_copies(1000, 24)
    found = deduplicate(X, target_size=size, mode=mode)
    assert abs(found.keep.sum() - size) <= size / 100
    assert found.dropped_at == {found.threshold: 1000 - found.keep.sum()}
    if mode == "exact":
        np.testing.assert_array_equal(found.duplicate_of, by_definition(X, found.threshold))


def test_a_usual_target_takes_one_trial(monkeypatch):
    limits, matches = [], exact.ExactSearch.matches
    monkeypatch.setattr(exact.ExactSearch, "matches", lambda *given: limits.append(given[2]) or matches(*given))
    assert abs(deduplicate(with_near_copies(1000, 24), target_size=500).keep.sum() - 500) <= 5
    assert len(limits) == 1


def test_copies_and_leaks_go_whatever_the_target():
    X = with_near_copies(100, 24)
    found = deduplicate(np.tile(X, (3, 1)), target_size=200)
    assert found.keep.tolist() == [True] * 100 + [False] * 200 and found.threshold == 1
    X, test = np.split(with_near_copies(600, 24), 2)
    for within, size in ((True, 300), (True, 150), (False, 150)):
        found = deduplicate(X, against=test, target_size=size, within=within)
        np.testing.assert_array_equal(found.match, leaks(X, test, min(found.threshold, 0.95))[0])
        assert size == 300 or abs(found.keep.sum() - size) <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"against": np.eye(4)}, "3 columns, but .* have 4"),
        ({"against": np.diag([1, 0, 1])}, "Row 1 of against is zero"),
        ({"within": False}, "nothing to compare"),
        ({"target_size": 4}, "more than the 3 rows"),
        ({"prefer": [1, 2]}, "each of the 3 rows"),
        ({"prefer": [1, np.nan, 2]}, "no score for row 1"),
        ({"prefer": "last"}, "'prefer' parameter"),
        ({"recall": 0}, "'recall' parameter"),
        ({"recall": 0.9, "mode": "exact"}, "approximate mode"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        deduplicate(np.eye(3), **options)


def test_a_resumed_run_skips_what_was_done(tmp_path, monkeypatch):
    monkeypatch.setattr(approximate, "BLOCK_ROWS", 100)
    X, test = np.split(with_near_copies(900, 24), [700])
    options = {"against": test, "recall": 0.99, "other_thresholds": [0.98, 0.99]}
    scan, calls, fails_at = bucket_scan.BucketScan._scan, [], [None]

    def counted(*arguments):
        calls.append(None)
        if len(calls) == fails_at[0]:
            raise KeyboardInterrupt
        return scan(*arguments)

    monkeypatch.setattr(bucket_scan.BucketScan, "_scan", counted)
    unbroken, total = deduplicate(X, **options), len(calls)
    fails_at[0] = 2 * total - 2
    with pytest.raises(KeyboardInterrupt), checkpointing(tmp_path / "saved", seconds=0):
        deduplicate(X, **options)
    with pytest.raises(ValueError, match="changed: against"), checkpointing(tmp_path / "saved"):
        deduplicate(X, **options | {"against": test[1:]})
    with checkpointing(tmp_path / "saved"):
        np.testing.assert_equal(vars(deduplicate(X, **options)), vars(unbroken))
    assert len(calls) - fails_at[0] <= 4 < total


def test_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, test = np.split(with_near_copies(300, 16), [200])
    scores, names = np.random.default_rng(0).random(200), np.array([f"q{row}" for row in range(100)])
    pd.DataFrame({"id": np.arange(200) // 2, "score": scores, "emb": list(X)}).to_parquet("train.parquet")
    pd.DataFrame({"name": names, "a": list(test[::-1]), "b": list(test)}).to_parquet("test.parquet")
    command = "dedup train.parquet --against test.parquet --against-id name --prefer score -o out --against-column"
    assert main([*command.split(), "b"]) == 0
    match, order = leaks(X, test, 0.95)[0], np.argsort(-scores)
    duplicate_of = in_order(X, order[match[order] < 0], 0.95)
    keep, duplicates, matches = (pd.read_parquet(f"out/{name}.parquet") for name in ("keep", "duplicates", "matches"))
    assert keep["row"].tolist() == np.flatnonzero((match < 0) & (duplicate_of < 0)).tolist()
    assert duplicates["row"].tolist() == np.flatnonzero(duplicate_of >= 0).tolist()
    assert matches["row"].tolist() == np.flatnonzero(match >= 0).tolist()
    assert matches["match"].tolist() == names[match[match >= 0]].tolist()
    assert main([*command.split(), "c"]) == 1
    assert "no column 'c'" in capsys.readouterr().err
    assert main(["dedup", "train.parquet", "--target-size", "100", "--recall", "0.99", "-o", "out"]) == 0
    record = json.loads((tmp_path / "out/run.json").read_text())
    assert abs(record["quality"]["kept"] - 100) <= 1 and record["parameters"]["threshold"] < 0.9
    assert not (tmp_path / "out/matches.parquet").exists()


@pytest.mark.parametrize("first", [2**60, np.datetime64("2024-01-01T00:00:00", "ns")])
def test_the_command_prefers_by_times_and_large_integers(tmp_path, first):
    pd.DataFrame({"e": [[1.0, 2.0]] * 3, "when": first + np.array([1, 2, 0])}).to_parquet(tmp_path / "t.parquet")
    assert main(["dedup", tmp_path / "t.parquet", "--prefer", "when", "-o", tmp_path / "out"]) == 0
    assert pd.read_parquet(tmp_path / "out/keep.parquet")["row"].tolist() == [1]
