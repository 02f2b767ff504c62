"""What can be checked of docker/ without a container. docker/check_images.sh builds the images."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from distributed import LocalCluster
from llvmlite.binding import get_host_cpu_features

ROOT = Path(__file__).parents[2]
DOCKER = ROOT / "docker"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the images run Linux")


@pytest.mark.parametrize(("flags", "target"), [("avx2 avx512_vnni", "VNNI"), ("avx2 avx_vnni", "AVX2"), ("asimd", "")])
def test_the_entrypoint_names_a_target_that_was_compiled_ahead(tmp_path, flags, target):
    (tmp_path / "cpuinfo").write_text(f"flags : {flags}\n")
    script = (DOCKER / "entrypoint.sh").read_text().replace("/proc/cpuinfo", str(tmp_path / "cpuinfo"))
    printed = subprocess.check_output(["sh", "-c", script, "sh", "env"], env={"PATH": os.environ["PATH"]}, text=True)
    chosen = dict(line.split("=") for line in printed.splitlines() if line.startswith("NUMBA"))
    assert chosen == runpy.run_path(DOCKER / "compile_ahead.py").get(target, {})


@pytest.mark.large
@pytest.mark.skipif(not get_host_cpu_features().get("avx512vnni"), reason="this CPU has no AVX-512 VNNI")
def test_what_ran_on_avx2_is_compiled_ahead_for_vnni(tmp_path):
    shutil.copy(DOCKER / "compile_ahead.py", tmp_path)
    (tmp_path / "job.py").write_text("""
import numpy as np, gpuclust
from compile_ahead import AVX2, VNNI, compile_only, in_process, used_signatures
def run():
    X = np.random.default_rng(0).random((3000, 64), np.float32)
    gpuclust.KMeans(64, random_state=0, device="cpu").fit(X)
    gpuclust.DBSCAN(2.5, device="cpu").fit(X)
    print("VNNI" in gpuclust.backend.cpu_filter_name(), gpuclust.progress.COMPILING.seconds > 0, flush=True)
    return used_signatures()
if __name__ == "__main__":
    in_process(VNNI, compile_only, in_process(AVX2, run))
    in_process(VNNI, run)
""")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    printed = subprocess.check_output([sys.executable, tmp_path / "job.py"], env=environment, text=True)
    assert printed.splitlines() == ["False True", "True False"]


def test_the_compose_job_waits_for_every_worker():
    services = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]
    assert services["job"]["depends_on"] == {"ready": {"condition": "service_completed_successfully"}}
    program = services["ready"]["command"][-1].replace(services["worker"]["deploy"]["replicas"], "2")
    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        program = program.replace("tcp://scheduler:8786", cluster.scheduler_address)
        with pytest.raises(TimeoutError, match="1/2 workers"):
            exec(program.replace("2, timeout=300", "2, timeout=0.2"))
        cluster.scale(2)
        exec(program)


@pytest.mark.skipif(not shutil.which("git"), reason="it needs Git")
def test_a_windows_checkout_keeps_the_scripts_line_endings(tmp_path):
    shutil.copy(ROOT / ".gitattributes", tmp_path)
    shutil.copytree(DOCKER, tmp_path / "docker")
    for command in "init -q", "add .", "-c core.autocrlf=true checkout-index --all --prefix=windows/":
        subprocess.run(["git", *command.split()], cwd=tmp_path, check=True)
    assert b"\r\n" in (tmp_path / "windows/docker/compose.yaml").read_bytes()
    assert b"\r" not in (tmp_path / "windows/docker/entrypoint.sh").read_bytes()
