import subprocess
import sys
from pathlib import Path


def test_passes_are_sorted_by_whose_code_ran():
    # In turn: ours alone, a stated difference, ours judged by contingency_matrix, and a private function of theirs.
    chosen = "test_dbscan_no_core_samples and csr_array or test_weighted_dbscan or test_dbscan_optics_parity and "
    chosen += "float64-None-minkowski-10-0.1 or test_is_same_clustering"
    command = [sys.executable, "-m", "benchmarks.sklearn_suite", "-k", chosen]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    total = next(line.split() for line in printed.splitlines() if line.startswith("all "))
    assert total[1:5] == ["1", "1", "1", "1"]
