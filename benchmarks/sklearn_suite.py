"""Run the installed scikit-learn's tests of clustering, mixtures and cluster metrics on our names in place of its own.

    python -m benchmarks.sklearn_suite [--wording] [pytest's options, such as -k dbscan]

Every failure counts against gpuclust. A pass counts only if the test ran gpuclust's code and none of scikit-learn's
clustering code: the others are reported apart. docs/scikit-learn.md explains the failures.
"""

import inspect
import os
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest
import sklearn.cluster
import sklearn.metrics.cluster
import sklearn.mixture

import gpuclust

PACKAGES = (sklearn.cluster, sklearn.mixture, sklearn.metrics.cluster)
THEIRS = tuple(str(Path(package.__file__).parent) for package in PACKAGES)
OURS = str(Path(gpuclust.__file__).parent)
# Files about methods that gpuclust does not have.
LEFT_OUT = ("bayesian_mixture", "bicluster", "bisect_k_means", "feature_agglomeration")
OUTCOMES = ("passed", "failed", "passed on both", "passed on theirs", "skipped")


class Tally:
    """A pytest plugin that sorts the tests by their outcome and by whose code they ran."""

    def __init__(self):
        self.files, self.outcomes = set(), {}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self):
        self.files.clear()
        sys.settrace(lambda frame, *_: self.files.add(frame.f_code.co_filename))
        try:
            return (yield)
        finally:
            sys.settrace(None)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        if report.when == "call" or not report.passed:
            self.outcomes[item] = self._whose_pass(item.function) if report.passed else report.outcome
        return report

    def _whose_pass(self, test):
        if not any(file.startswith(OURS) for file in self.files):
            return "passed on theirs"
        # Tracing misses compiled code, so the functions that the test names count too.
        named = [test.__globals__.get(name) for name in test.__code__.co_names]
        modules = [inspect.getmodule(value) for value in named if inspect.isroutine(value)]
        files = self.files | {getattr(module, "__file__", "") for module in modules}
        theirs = any(file.startswith(THEIRS) and Path(file).parent.name != "tests" for file in files)
        return "passed on both" if theirs else "passed"

    def table(self):
        counts = defaultdict(Counter)
        for item, outcome in self.outcomes.items():
            counts[item.path.name][outcome] += 1
        counts["all"] = total = sum(counts.values(), Counter())
        lines = [("", *OUTCOMES), *((name, *(row[each] for each in OUTCOMES)) for name, row in counts.items())]
        text = "\n".join(f"{name:30}" + "".join(f"{cell:>18}" for cell in cells) for name, *cells in lines)
        judged = total["passed"] + total["failed"]
        return f"{text}\n\n{total['passed']} of {judged} pass ({total['passed'] / max(judged, 1):.1%})."


def swap_names():
    """Put each public name of gpuclust in the place of scikit-learn's, before the tests import it."""
    ours = {name: getattr(module, name) for module in (gpuclust, gpuclust.metrics) for name in module.__all__}
    for package in PACKAGES:
        for name in ours.keys() & package.__all__:
            setattr(package, name, ours[name])
            if name in sklearn.metrics.__all__:
                setattr(sklearn.metrics, name, ours[name])


def ignore_wording():
    """Errors and warnings must still be of the expected class."""
    raises, warns = pytest.raises, pytest.warns
    pytest.raises = lambda *args, match=None, **options: raises(*args, **options)
    pytest.warns = lambda *args, match=None, **options: warns(*args, **options)


def main(options):
    os.environ.setdefault("SKLEARN_RUN_FLOAT32_TESTS", "1")
    swap_names()
    if "--wording" in options:
        options.remove("--wording")
    else:
        ignore_wording()
    files = [file for folder in THEIRS for file in sorted(Path(folder, "tests").glob("test_*.py"))]
    files = [str(file) for file in files if file.stem.removeprefix("test_") not in LEFT_OUT]
    # No project's settings apply, though the environment may lie inside one.
    root = str(Path(sklearn.__file__).parent)
    settings = ["-c", os.devnull, "--rootdir", root, "--confcutdir", root, "-p", "no:cacheprovider"]
    tally = Tally()
    pytest.main([*files, *settings, "-q", "--tb=no", "--disable-warnings", *options], plugins=[tally])
    print(tally.table())


if __name__ == "__main__":
    main(sys.argv[1:])
