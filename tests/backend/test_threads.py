"""The thread pool's promises: order, errors, and that nothing outlives a call."""

import threading
import time
import weakref

import numpy as np
import pytest

from gpuclust import config_context
from gpuclust.host.threads import map_blocks


def test_all_threads_work_at_once_and_results_keep_their_order():
    barrier = threading.Barrier(5, timeout=60)

    def task(start, stop):
        barrier.wait()
        return start, stop

    with config_context(threads=5):
        assert map_blocks(task, 29, 3) == [(start, min(start + 3, 29)) for start in range(0, 29, 3)]


def test_an_error_in_a_helper_is_raised_after_the_other_tasks_end():
    barrier, ended = threading.Barrier(3, timeout=60), []
    roles = iter(["fails", "is slow"])

    def task(_start, _stop):
        barrier.wait()
        if threading.current_thread().name.startswith("gpuclust"):
            if next(roles) == "fails":
                raise ValueError("from a helper")
            time.sleep(0.1)
        ended.append(True)

    with config_context(threads=3), pytest.raises(ValueError, match="from a helper"):
        map_blocks(task, 3, 1)
    assert len(ended) == 2


def test_late_helpers_keep_no_arrays_alive():
    with config_context(threads=4):
        for _ in range(200):
            values = np.zeros(4)
            alive = weakref.ref(values)
            map_blocks(lambda start, stop, values=values: values[start:stop], 4, 1)
            del values
            assert alive() is None
