import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from gpuclust import config_context, deduplicate, open_dataset
from gpuclust.cli.main import main
from gpuclust.curation.quotas import even_quotas, proportional_quotas
from gpuclust.curation.representatives import Sampler
from gpuclust.curation.sample import sample
from tests.deduplication.reference import with_near_copies

METHODS = pytest.mark.parametrize("method", ["representative", "balanced"])


def blobs(sizes, d=16):
    random, labels = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    X = 10 * random.standard_normal((len(sizes), d))[labels] + random.standard_normal((len(labels), d))
    return X.astype(np.float32), labels


@METHODS
def test_the_middle_of_each_group(device, method):
    X = np.array([0, 1, 2, 20, 21, 22, 40, 41, 42.0])[:, None]
    assert sample(X, 3, method, device=device).tolist() == [1, 4, 7]


@METHODS
@pytest.mark.parametrize("distinct", [1, 3, 60])
def test_exactly_n_distinct_rows(method, distinct):
    X = np.resize(blobs([distinct])[0], (60, 16))
    for n in (1, 2, 3, 10, 59, 60):
        rows = sample(X, n, method)
        assert len(rows) == n and (np.diff(rows) > 0).all() and rows.dtype == np.int64
        assert len(np.unique(X[rows], axis=0)) == min(n, distinct)


@pytest.mark.parametrize("d", [2, 32])
def test_representative_is_in_proportion(d):
    X, labels = blobs([1600, 300, 100], d)
    np.testing.assert_allclose(np.bincount(labels[sample(X, 100)]), [80, 15, 5], atol=2)


def test_heavy_tails_take_few_passes(monkeypatch):
    random, labelled, labels = np.random.default_rng(0), [], Sampler.labels
    X = random.standard_normal((3000, 128)) * random.lognormal(0, 1.5, (3000, 1))

    def counted(self, rows, centres):
        labelled.append(len(rows))
        return labels(self, rows, centres)

    monkeypatch.setattr(Sampler, "labels", counted)
    assert len(sample(X.astype(np.float32), 30)) == 30
    # With as many centres at each level, it takes 13 to 17 passes.
    assert len(X) < sum(labelled) < 9 * len(X)


@pytest.mark.parametrize(("n", "expected"), [(8, [2, 2, 2, 2]), (60, [15, 15, 15, 15]), (200, [60, 60, 60, 20])])
def test_balanced_gives_even_shares(n, expected):
    X, labels = blobs([2000, 400, 100, 20])
    assert np.bincount(labels[sample(X, n, "balanced")]).tolist() == expected


@METHODS
def test_copies_count_once(method):
    X = blobs([400])[0]
    X[1::2] = X[1]
    assert (sample(X, 50, method) % 2).sum() <= 1


@METHODS
def test_by_evens_out_classes(method):
    X, by = blobs([500])[0], np.repeat(["x", "y", "z"], [400, 95, 5])
    assert np.unique(by[sample(X, 45, method, by)], return_counts=True)[1].tolist() == [20, 20, 5]
    assert len(set(by[sample(X, 2, method, by)])) == 2


def test_quotas_add_up_within_the_sizes():
    random = np.random.default_rng(0)
    for _ in range(300):
        sizes = np.append(random.integers(20, size=random.integers(8)), 3)
        n = random.integers(1, sizes.sum() + 1)
        even, proportional = even_quotas(sizes, n, random), proportional_quotas(sizes, n)
        assert even.sum() == proportional.sum() == n and (np.maximum(even, proportional) <= sizes).all()
        assert (even[even < sizes] >= even.max() - 1).all()
        assert (abs(proportional - sizes * n / sizes.sum()) < 1).all()


@METHODS
def test_threads_and_under_cosine_row_lengths_change_nothing(method):
    X = blobs([300, 100])[0]
    with config_context(threads=1):
        first = sample(X, 30, method, metric="cosine")
    with config_context(threads=3):
        second = sample(X * np.float32(2) ** (np.arange(400, dtype="f4") % 5)[:, None], 30, method, metric="cosine")
    np.testing.assert_array_equal(first, second)


def test_streams_sorted_rows(tmp_path):
    X, labels = blobs([8000, 1500, 500], 32)
    np.save(tmp_path / "rows.npy", X)
    with config_context(memory=X.nbytes // 2):
        shares = [
            np.bincount(labels[sample(open_dataset(tmp_path / "rows.npy"), 90, m)])
            for m in ("representative", "balanced")
        ]
        X[-1, 0] = np.nan
        with pytest.raises(ValueError, match="Row 9999"):
            sample(X, 2)
    np.testing.assert_allclose(shares, [[72, 13, 5], [30, 30, 30]], atol=4)


def test_dask_workers_give_the_same_rows(tmp_path):
    X, test = np.split(with_near_copies(1200, 24), [1000])
    np.save(tmp_path / "rows.npy", X)

    def run():
        rows = open_dataset(tmp_path / "rows.npy")
        found = deduplicate(rows, against=test, mode="approximate", n_clusters=1)
        return found.match, found.duplicate_of, sample(rows, 20, "balanced")

    expected = run()
    options = {"n_workers": 2, "processes": False, "threads_per_worker": 1, "dashboard_address": None}
    with (
        LocalCluster(**options, protocol="tcp", host="127.0.0.1") as workers,
        Client(workers) as client,
        config_context(None, None, client),
    ):
        np.testing.assert_equal(run(), expected)
        assert any(workers.scheduler.task_prefixes)


@pytest.mark.parametrize(
    ("n", "by", "message"),
    [
        (4, None, "n=4 distinct rows from 3"),
        (0, None, "'n' parameter"),
        (2, [1, 2], "each of the 3 rows"),
        (2, [1, np.nan, 2], "missing"),
        (2, ["a", None, "b"], "missing"),
    ],
)
def test_refusals(n, by, message):
    with pytest.raises(ValueError, match=message):
        sample(np.eye(3), n, by=by)


def test_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, labels = blobs([150, 30, 20], 3)
    X[0] = np.nan
    pd.DataFrame(X, columns=list("abc")).assign(id=np.arange(200) // 2, kind=labels).to_parquet("in.parquet")
    assert main(["sample", "in.parquet", "-n", "30", "--by", "kind", "--skip-invalid", "-o", "out"]) == 0
    assert main(["sample", "in.parquet", "-n", "30", "--by", "class", "-o", "out"]) == 1
    assert "no column 'class'" in capsys.readouterr().err
    kept = pd.read_parquet("out/keep.parquet")
    assert kept["row"].tolist() == (sample(X[1:], 30, by=labels[1:]) + 1).tolist()
    assert (kept["id"] == kept["row"] // 2).all()
