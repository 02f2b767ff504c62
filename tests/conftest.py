import logging
import os
from functools import cache
from importlib.util import find_spec

import pytest

from gpuclust.backend import NoGpuError, get_backend, routes
from gpuclust.backend.cuda.device import count_gpus


@cache
def has_gpu():
    try:
        return count_gpus() > 0
    except NoGpuError:
        if os.environ.get("GPUCLUST_REQUIRE_GPU"):
            raise
        return False


def pytest_report_header():
    return f"cuda tests run on: {'a GPU' if has_gpu() else 'the emulator'}"


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    """Runs a test on the CPU and, under the `cuda` marker, on a GPU or the emulator."""
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture
def cuda(request):
    """The CUDA backend: on a GPU if there is one, else on the emulator. Mark the test with `cuda`."""
    if not has_gpu():
        request.getfixturevalue("emulator")
    backend = get_backend("cuda")
    assert backend.xp.__name__ == ("cupy" if has_gpu() else "tests.emulator.stand_in")
    return backend


@pytest.fixture
def emulator():
    """The emulated card, with its settings and counts, in the place of any GPU."""
    if not find_spec("cupy"):
        pytest.skip("the emulator checks calls against CuPy, which has no build for this platform")
    from tests.emulator.plug import plugged_in

    with plugged_in() as machine:
        yield machine


@pytest.fixture
def routes_taken(caplog):
    """routes_taken(job) lists the routes that the job has taken so far in this test."""
    caplog.set_level(logging.DEBUG, routes.LOG.name)

    def taken(job):
        records = [record for phase in ("setup", "call") for record in caplog.get_records(phase)]
        return [record.args[1] for record in records if record.name == routes.LOG.name and record.args[0] == job]

    return taken


@pytest.fixture
def force_route(monkeypatch, routes_taken):
    """force_route(job, route) makes the job take that route where it can. The test fails unless it then does."""
    wanted = []

    def force(job, route):
        monkeypatch.setitem(routes.FORCED, job, route)
        wanted.append((job, route, len(routes_taken(job))))

    yield force
    for job, route, before in wanted:
        assert route in routes_taken(job)[before:], f"{job} never took the route {route!r}"
