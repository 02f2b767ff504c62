import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import adjusted_rand_score

from gpuclust import DBSCAN, GaussianMixture, KMeans, config_context, open_dataset
from gpuclust.backend import get_backend
from gpuclust.backend.cpu.filters import has_int8_filter
from gpuclust.data.binding import open_executor
from gpuclust.data.dataset import ArrayDataset
from gpuclust.data.stream import StreamedExecutor
from gpuclust.errors import BudgetError

A_TENTH = "288kB"


def test_sorted_shards_under_a_tenth_of_their_size(shards):
    folder, X, truth = shards
    with config_context(memory=A_TENTH):
        assert isinstance(open_executor(open_dataset(folder), get_backend("cpu")), StreamedExecutor)
        found, finer = (KMeans(k, random_state=0).fit(open_dataset(folder)) for k in (20, 100))
        np.testing.assert_array_equal(finer.predict(open_dataset(folder)), finer.labels_)
    assert adjusted_rand_score(truth, found.labels_) == 1
    np.testing.assert_array_equal(finer.predict(X), finer.labels_)
    assert finer.inertia_ < 1.005 * KMeans(100, random_state=0).fit(X).inertia_


def test_the_file_format_does_not_change_a_streamed_fit(shards, tmp_path):
    folder, X, _ = shards
    column = pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])
    pq.write_table(pa.table({"vector": column}), tmp_path / "all.parquet", row_group_size=7000)
    np.hstack([np.full((len(X), 1), 24, np.int32), X.view(np.int32)]).tofile(tmp_path / "all.fvecs")
    with config_context(memory=A_TENTH):
        sources = [
            open_dataset(folder),
            open_dataset(tmp_path / "all.parquet"),
            open_dataset(tmp_path / "all.fvecs"),
            X,
        ]
        assert len({KMeans(60, random_state=0).fit(source).cluster_centers_.tobytes() for source in sources}) == 1


def test_streamed_lloyd_and_mixture_equal_resident_ones(device):
    random = np.random.default_rng(0)
    X, weights = random.standard_normal((700, 9)), random.random(700)
    lloyd = KMeans(4, algorithm="lloyd", init=X[:4], max_iter=3, device=device)
    mixture = GaussianMixture(
        3, covariance_type="diag", init_params="random_from_data", random_state=0, tol=1e-2, device=device
    )
    resident = lloyd.fit(X, sample_weight=weights).cluster_centers_, mixture.fit(X).means_
    with config_context(memory="40kB"):
        np.testing.assert_allclose(lloyd.fit(X, sample_weight=weights).cluster_centers_, resident[0], atol=1e-12)
        np.testing.assert_allclose(mixture.fit(X).means_, resident[1], atol=1e-9)


def _count_rows(chunk, total):
    numbers = chunk.points.take(chunk.rows)[:, 0]
    np.testing.assert_array_equal(chunk.weights, numbers)
    np.add.at(total[0], numbers.astype(int), 1)


@pytest.mark.parametrize("memory", ["30kB", "1GB"])
@pytest.mark.parametrize("count", [1, 3, 20, 47])
def test_batches_cover_each_row_once_and_can_be_entered_midway(memory, count):
    numbers = np.arange(5003.0)
    with config_context(memory=memory):
        executor = open_executor(ArrayDataset(numbers[:, None]), get_backend("cpu"), weights=numbers)

    def seen(first):
        return np.array([batch.fold(_count_rows, (np.zeros(5003),))[0] for batch in executor.batches(count, 5, first)])

    batches = seen(0)
    assert len(batches) == count and (batches.sum(axis=0) == 1).all()
    assert np.abs(batches @ numbers / batches.sum(axis=1) - 2501).max() < 300
    np.testing.assert_array_equal(seen(count // 2), batches[count // 2 :])


def test_quantized_copies_spare_reads_and_memory_keeps_to_the_budget(tmp_path, monkeypatch):
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).standard_normal((100_000, 256), np.float32))
    rows_read, checked = [], StreamedExecutor._checked
    monkeypatch.setattr(StreamedExecutor, "_checked", lambda *given: rows_read.append(len(given[1])) or checked(*given))
    KMeans(150, device="cpu").fit(np.load(tmp_path / "rows.npy")[:5000])
    tracemalloc.start()
    with config_context(memory="80MB"):
        model = KMeans(150, random_state=0, device="cpu").fit(open_dataset(tmp_path / "rows.npy"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # A CPU without the int8 filter makes no copies, and reads the rows in each pass and once more for the labels.
    reads = 2 if has_int8_filter() else model.n_iter_ + 1
    assert model.n_iter_ >= 4 and sum(rows_read) < reads * 100_000 + 10_000 and peak < 80e6


@pytest.mark.parametrize("memory", [A_TENTH, "1GB"])
def test_nan_in_the_last_shard_is_named(shards, memory):
    folder, X, _ = shards
    spoilt = X[-1500:].copy()
    spoilt[1234, 5] = np.nan
    np.save(folder / "part_19.npy", spoilt)
    with config_context(memory=memory):
        model = KMeans(20).fit(X)
        for method in (model.fit, model.predict):
            with pytest.raises(ValueError, match=r"Row 1234 of .*part_19\.npy contains NaN"):
                method(open_dataset(folder))


def test_methods_that_need_all_rows_say_so(shards):
    for model in (DBSCAN(), KMeans(20, max_cluster_size=2000)):
        with config_context(memory=A_TENTH), pytest.raises(BudgetError, match=r"30,000 rows .* MB.*sample"):
            model.fit(open_dataset(shards[0]))
