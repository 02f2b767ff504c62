import time

import numpy as np
import pytest

from gpuclust import config_context
from gpuclust.host.jit import kernel
from gpuclust.host.phases import INTERRUPTIBLE, claim, run_phases


@kernel(allocates=False)
def _record(phases, at_most, runs, seen_before, threads):
    """Each task counts the tasks of earlier phases that have run."""
    for _ in range(at_most):
        phase, task, _ = claim(phases)
        if phase < 0:
            return phase
        number = phases.firsts[phase] + task
        for earlier in range(phases.firsts[phase]):
            seen_before[number] += runs[earlier]
        threads[number] = phases.thread
        runs[number] += 1
    return INTERRUPTIBLE


@pytest.mark.parametrize("at_most", [1, 10**6])
@pytest.mark.parametrize("threads", [1, 2, 7])
def test_each_task_runs_once_and_after_all_earlier_phases(threads, at_most):
    tasks = np.random.default_rng(threads).choice([0, 1, 2, 5, 40], 300)
    records = np.zeros((3, tasks.sum()), np.int64)
    with config_context(threads=threads):
        run_phases(lambda phases: _record(phases, at_most, *records), tasks, threads)
    assert (records[0] == 1).all()
    np.testing.assert_array_equal(records[1], np.repeat(np.cumsum(tasks) - tasks, tasks))


def test_the_others_steal_from_a_thread_that_is_late():
    records = np.zeros((3, 400), np.int64)

    def work(phases):
        while phases.thread and not records[0].all():
            time.sleep(0.001)
        return _record(phases, 10**6, *records)

    with config_context(threads=3):
        run_phases(work, np.full(20, 20), 3)
    assert (records[0] == 1).all() and not records[2].any()


def test_an_interrupt_in_the_middle_of_a_phase_stops_all_threads():
    records = np.zeros((3, 400), np.int64)

    def work(phases):
        status = _record(phases, 1, *records)
        if records[0, 30]:
            raise KeyboardInterrupt
        return status

    with config_context(threads=3), pytest.raises(KeyboardInterrupt):
        run_phases(work, np.full(20, 20), 3)
    assert not records[0, 60:].any()
