"""Devices, streams and graphs: the rules that the stand-in enforces, and the backend's work under them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

pytest.importorskip("cupy")

from gpuclust import config_context
from gpuclust.backend import get_backend
from gpuclust.backend.protocol import Detail
from gpuclust.data.binding import open_executor
from gpuclust.data.inputs import as_dataset
from tests.emulator import stand_in as xp
from tests.emulator.cuda import Device, Event, Stream
from tests.emulator.streams import CudaError

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("emulator")]


def in_a_thread(task):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(task).result()


def doubling_kernel():
    code = "struct In { const double* x; }; __global__ void twice(In in, double* y) { y[0] = 2 * in.x[0]; }"
    kernel = xp.RawModule(code=code, name_expressions=["twice"]).get_function("twice")
    return lambda x, y: kernel((1,), (32,), (np.array([x.data.ptr]).view("V8"), y))


@pytest.mark.parametrize("use", [xp.sum, lambda x: x.get(), lambda x: doubling_kernel()(x, xp.empty(1))])
def test_a_non_blocking_stream_must_be_ordered_by_an_event_or_a_wait(use):
    stream = Stream(non_blocking=True)
    x = xp.ones(3)
    with stream, pytest.raises(CudaError, match="race"):
        use(x)
    with Stream():  # A blocking stream follows the null stream by itself.
        use(x)
    stream.wait_event(xp.cuda.get_current_stream().record())
    with stream:
        use(x)
    x = xp.ones(3)
    Device().synchronize()
    with stream:
        use(x)


def test_streams_may_read_together_but_not_write_what_another_reads():
    x, y, twice = xp.ones(3), xp.zeros(1), doubling_kernel()
    Device().synchronize()
    for _ in range(2):
        with Stream(non_blocking=True):
            twice(x, xp.empty(1))
    with pytest.raises(CudaError, match="race"):
        x += 1
    with pytest.raises(CudaError, match="race"):
        twice(y, x)


def test_the_pool_may_reuse_a_block_that_another_stream_still_reads():
    x = xp.ones(3)
    Device().synchronize()
    with Stream(non_blocking=True):
        x.sum()
    del x
    with pytest.raises(CudaError, match="race"):
        xp.ones(3)


def test_an_asynchronous_download_arrives_with_the_wait():
    arrived = xp.ones(3).get(out=np.zeros(3), blocking=False)
    assert np.isnan(arrived).all()
    xp.cuda.get_current_stream().synchronize()
    assert arrived.tolist() == [1, 1, 1]


def test_a_new_thread_starts_on_device_0_and_the_null_stream(emulator):
    emulator.gpus = 2
    with Device(1), Stream(non_blocking=True) as stream:
        x, caller = xp.ones(3), get_backend("cuda").as_caller()
        with pytest.raises(CudaError, match="on device 1 is used on device 0"):
            in_a_thread(x.sum)

        def as_caller():
            with caller:
                return xp.cuda.get_current_stream(), float(x.sum())

        assert in_a_thread(as_caller) == (stream, 3)


def test_a_graph_runs_when_it_is_launched_with_the_addresses_and_scalars_of_its_capture(emulator):
    with Stream(non_blocking=True) as stream:
        x, y, step, twice = xp.ones(1), xp.zeros(1), 1, doubling_kernel()
        stream.begin_capture()
        twice(x, y)
        x += step
        z = y * 10 + 1
        graph, step = stream.end_capture(), 5
        assert (x.item(), y.item()) == (1, 0) and np.isnan(z.item())
        graph.launch()
        graph.launch()
        assert (x.item(), y.item(), z.item(), emulator.counts["graph launches"]) == (3, 4, 41, 2)
        xp.empty(1)  # It may get the block of y * 10.
        with pytest.raises(CudaError, match="freed"):
            graph.launch()


def test_a_graph_does_not_keep_its_arrays_alive():
    with Stream() as stream:
        x = xp.ones(1)
        stream.begin_capture()
        x += 1
        graph = stream.end_capture()
        del x
        with pytest.raises(CudaError, match="freed"):
            graph.launch()


@pytest.mark.parametrize(
    "misuse",
    [
        "x.get()",
        "bool(x[0])",
        "x[x > 0]",
        "x[[0, 1]]",
        "xp.sort(x)",
        "x @ x",
        "xp.linalg.inv(x[:1, None])",
        "xp.asarray(np.ones(3))",
        "stream.synchronize()",
        "stream.record().synchronize()",
        "stream.wait_event(earlier)",
        "Device().synchronize()",
        "in_a_thread(lambda: xp.ones(1))",
    ],
)
def test_what_a_capture_forbids_also_invalidates_it(misuse):
    with Stream() as stream:
        x, earlier = xp.ones(3), stream.record()
        stream.begin_capture()
        x += 1
        with pytest.raises(CudaError, match=r"during stream capture|captured event"):
            eval(misuse, {**globals(), "x": x, "stream": stream, "earlier": earlier})
        with pytest.raises(CudaError, match="invalidated"):
            stream.end_capture()
        assert not stream.is_capturing() and x.tolist() == [1, 1, 1]


@pytest.mark.parametrize("joined", [False, True])
def test_a_stream_that_forks_from_a_capture_must_join_it_again(joined):
    with pytest.raises(CudaError, match="legacy"):
        xp.cuda.get_current_stream().begin_capture()
    with Stream(non_blocking=True) as stream:
        x, branch = xp.ones(1), Stream(non_blocking=True)
        stream.begin_capture()
        branch.wait_event(stream.record())
        with branch:
            x += 1
        if not joined:
            with pytest.raises(CudaError, match="not joined"):
                stream.end_capture()
            return
        stream.wait_event(branch.record())
        stream.end_capture().launch()
        assert x.item() == 2


def test_the_search_of_quantized_points_can_be_replayed_with_new_centres():
    backend, X = get_backend("cuda"), np.random.default_rng(0).normal(size=(50, 30))
    with Stream(non_blocking=True) as stream:
        points, centres = backend.points(X).quantized(), backend.asarray(X[:20])
        stream.begin_capture()
        found = points.estimate_nearest(centres, detail=Detail.RUNNER_UP)
        graph = stream.end_capture()
        centres.set(X[30:])
        graph.launch()
        assert found.labels.tolist()[30:] == list(range(20))


def test_a_prefetch_waits_for_no_kernel_that_is_queued_after_it_starts(monkeypatch):
    monkeypatch.setattr("gpuclust.backend.cuda.memory.STAGING_BYTES", 1000)
    backend, X = get_backend("cuda"), np.arange(900.0).reshape(-1, 3)
    other, kernels, wait = xp.ones(3), xp.cuda.get_current_stream()._queue, Event.synchronize
    monkeypatch.setattr(Event, "synchronize", lambda event: (other.sum(), wait(event)))
    before = kernels.ticks
    uploaded = backend.prefetch(X)
    assert kernels.completed == before < kernels.ticks
    np.testing.assert_array_equal(uploaded.get(), X)


@pytest.mark.parametrize(
    ("d", "dtype", "order", "unit_rows"), [(3, "f8", "C", True), (20, ">f4", "F", False), (20, "f2", "C", True)]
)
def test_rows_are_prepared_as_they_arrive_with_the_same_bits(emulator, monkeypatch, d, dtype, order, unit_rows):
    backend, X = get_backend("cuda"), np.random.default_rng(0).normal(size=(103, d)).astype(dtype, order=order)
    whole = backend.points(X, unit_rows)
    monkeypatch.setattr("gpuclust.backend.cuda.memory.STAGING_BYTES", 20 * d * X.itemsize)
    kernels, set_values, unordered = xp.cuda.get_current_stream()._queue, xp.ndarray.set, []

    def watched(target, staged, stream):
        unordered.append(kernels.ticks - max(stream._queue.after.get(kernels, 0), kernels.completed))
        set_values(target, staged, stream)

    monkeypatch.setattr(xp.ndarray, "set", watched)
    emulator.kernels.clear()
    points = backend.points(X, unit_rows)
    assert (emulator.kernels["check_rows"], emulator.kernels["encode_rows"]) == (6, 6 * (d > 8))
    # No copy waits for the work on the piece before it: the move to its place, the check and the encoding.
    assert unordered == [0] + 5 * [2 + (d > 8)]
    np.testing.assert_array_equal(points.take().get(), whole.take().get())
    for name in ("fp16", "squares", "errors", "max_ratio"):
        np.testing.assert_array_equal(getattr(points.codes, name).get(), getattr(whole.codes, name).get())
    X[[47, 81], 1] = np.nan
    with pytest.raises(ValueError, match=r"Row 47 .* NaN in column 1"):
        backend.points(X, unit_rows)


def test_a_prefetch_that_ignored_the_pool_would_be_caught(monkeypatch):
    monkeypatch.setattr(Stream, "wait_event", lambda *_: None)
    backend = get_backend("cuda")
    xp.ones(3)
    with pytest.raises(CudaError, match="race"):
        backend.prefetch(np.ones((3, 1)))


@pytest.mark.parametrize("on_device", [False, True])
def test_a_stream_of_chunks_keeps_to_the_callers_device_and_stream(emulator, monkeypatch, on_device):
    X = np.random.default_rng(0).integers(9, size=(1500, 3)).astype(float)
    emulator.gpus, copying_streams, set_values = 2, set(), xp.ndarray.set
    monkeypatch.setattr(xp.ndarray, "set", lambda *given: copying_streams.add(given[2]._queue) or set_values(*given))

    def add_rows(chunk, total):
        total[0][...] += chunk.points.take(chunk.rows).sum(axis=0)

    with Device(1), Stream(non_blocking=True) as stream, config_context(memory="100KB"):
        executor = open_executor(as_dataset(xp.asarray(X) if on_device else X), get_backend("cuda"))
        total = executor.fold(add_rows, (xp.zeros(3),))
        for batch in executor.batches(2, seed=0):
            total = batch.fold(add_rows, total)
        np.testing.assert_array_equal(total[0].get(), 2 * X.sum(axis=0))
    assert emulator.kernels["check_rows"] > 10
    assert on_device or (copying_streams and stream._queue not in copying_streams)
