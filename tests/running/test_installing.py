"""These need a package index."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv", "--no-python-downloads"]
pytestmark = pytest.mark.large


@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize(
    "platform", ["x86_64-manylinux_2_28", "aarch64-manylinux_2_28", "aarch64-apple-darwin", "x86_64-pc-windows-msvc"]
)
def test_wheels_are_enough(platform, python):
    options = ["--only-binary", ":all:", "--python-platform", platform, "--python-version", python]
    pins = subprocess.check_output([*UV, "pip", "compile", ROOT / "pyproject.toml", *options], text=True)
    assert "numba==" in pins
    assert ("pymetis==" in pins) == (platform in ("x86_64-manylinux_2_28", "aarch64-apple-darwin"))


def test_the_oldest_versions_that_we_declare_work(tmp_path):
    python = tmp_path / "venv" / "bin" / "python"
    subprocess.run([*UV, "venv", "--python", "3.11", tmp_path / "venv"], check=True)
    install = [*UV, "pip", "install", "--python", python, "--only-binary", ":all:", "--resolution", "lowest-direct"]
    extras = ["--extra", "dask", "--extra", "hdf5", "--extra", "plot", "--extra", "s3", "--extra", "delta"]
    tools = ["pytest>=8", "pandas>=2.2.2", "polars>=1.20", "safetensors>=0.4"]
    subprocess.run([*install, "-r", ROOT / "pyproject.toml", *extras, *tools], check=True)
    subprocess.run([python, "-c", "import numpy; assert numpy.__version__.startswith('2.0.')"], check=True)
    tests = ["data", "running", "cli", "test_model_file.py"]
    tests += [f"io/test_{name}.py" for name in ("columns", "folders", "formats", "text_tables")]
    subprocess.run(
        [python, "-m", "pytest", "-q", "--tb=short", "-m", "not cuda and not large", *(f"tests/{t}" for t in tests)],
        cwd=ROOT,
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_CACHE_LOCATOR_CLASSES": ""},
        check=True,
    )
