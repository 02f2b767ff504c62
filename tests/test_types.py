"""What editors and type checkers see of the lazily imported names."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gpuclust


@pytest.mark.parametrize("package", [gpuclust, gpuclust.metrics])
def test_the_imports_for_type_checkers_are_the_public_names(package):
    (block,) = (node for node in ast.parse(Path(package.__file__).read_text()).body if isinstance(node, ast.If))
    imported = {alias.asname: node.module for node in block.body for alias in node.names}
    assert sorted(imported) == sorted(dir(package))
    for name, module in imported.items():
        assert getattr(package, name) is getattr(sys.modules[module], name)


def test_mypy_reports_wrong_names_and_parameters(tmp_path):
    lines = ["from gpuclust import KMeans, deduplicate, metrics", "from gpuclust import KMeanz", "KMeans(3, metrik='')"]
    lines += ["metrics.dunn_scor", "deduplicate([[1]], treshold=1)", "KMeans(3, metric='cosine').fit([[1]]).labels_"]
    (tmp_path / "program.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py", "--follow-imports=silent"]
    printed = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True).stdout
    assert re.findall(r"program\.py:(\d+): error", printed) == ["2", "3", "4", "5"], printed


def test_importing_the_package_loads_no_heavy_library():
    program = "import sys, gpuclust; print({'numba', 'sklearn', 'numpy', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
