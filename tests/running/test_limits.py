import pytest

from gpuclust import config

V2_STAT, V1_STAT = "anon 100000000\nfile 150000000", "total_rss 100000000\ntotal_cache 150000000"
LAYOUTS = {
    "container": ("0::/", {"memory.max": 300_000_000, "memory.stat": V2_STAT, "cpu.max": "250000 100000"}),
    "Slurm, whose job has the limit and whose task has none": (
        "0::/slurm/job_7/task_0",
        {
            "slurm/job_7/task_0/memory.max": "max",
            "slurm/job_7/task_0/cpu.max": "max 100000",
            "slurm/job_7/memory.max": 300_000_000,
            "slurm/job_7/memory.stat": V2_STAT,
            "slurm/job_7/cpu.max": "300000 100000",
            "slurm/job_8/memory.max": 1,
            "slurm/job_8/memory.stat": V2_STAT,
        },
    ),
    "systemd's MemoryHigh": (
        "0::/run.scope",
        {"run.scope/memory.high": 300_000_000, "run.scope/memory.stat": V2_STAT, "run.scope/cpu.max": "3000 1000"},
    ),
    "version 1": (
        "5:pids:/other\n4:memory:/job/step\n2:cpu,cpuacct:/job\n0::/",
        {
            "memory/job/step/memory.limit_in_bytes": 2**63 - 4096,
            "memory/job/step/memory.stat": V1_STAT,
            "memory/job/memory.limit_in_bytes": 300_000_000,
            "memory/job/memory.stat": V1_STAT,
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100_000,
            "cpu/job/cpu.cfs_quota_us": 300_000,
            "cpu/job/cpu.cfs_period_us": 100_000,
        },
    ),
    "a container that sees the host's path": (
        "0::/docker/abc",
        {"memory.max": 300_000_000, "memory.stat": V2_STAT, "cpu.max": "300000 100000"},
    ),
}


@pytest.fixture(autouse=True)
def large_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CGROUP", tmp_path)
    monkeypatch.setattr(config, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(config, "_memory_limits", config._memory_limits.__wrapped__)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_limits_of_every_enclosing_cgroup_count(tmp_path, layout):
    own, files = LAYOUTS[layout]
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert config.memory_budget() == 120_000_000
    assert config._cpu_quota.__wrapped__() == 3


def test_a_system_without_cgroups():
    assert config.memory_budget() > 120_000_000
    assert config._cpu_quota.__wrapped__() == 64
