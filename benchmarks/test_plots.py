import io
import shutil
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from matplotlib.figure import Figure

from benchmarks.real_sets import gloss_texts, load
from gpuclust import plot
from gpuclust.plot.report.api import report

POINTS, CLUSTERS = 1_000_000, 1024
PAN_STEPS = 120


@pytest.mark.parametrize("kind", ["clusters", "silhouette", "k_distance"])
def test_a_million_points(compare, kind):
    random = np.random.default_rng(0)
    labels = random.integers(-1, 50, POINTS)
    X = random.uniform(0, 60, (51, 2))[labels] + random.normal(size=(POINTS, 2))
    values = random.random(POINTS)
    arguments = {"clusters": (X, labels), "silhouette": (values, labels), "k_distance": (values,)}[kind]

    def draw():
        start, figure = time.perf_counter(), Figure()
        options = {"core": values < 0.8} if kind == "clusters" else {}
        getattr(plot, kind)(*arguments, ax=figure.subplots(), **options)
        figure.savefig(io.BytesIO(), format="png")
        return time.perf_counter() - start

    def quality(seconds, _):
        assert seconds < 10
        return "saved as PNG"

    compare(f"plot.{kind}, {POINTS:,} points", draw, None, None, quality)


def command(*words):
    """In a new process, start-up included."""
    program = "import sys; from gpuclust.cli.main import main; sys.exit(main())"
    subprocess.run([sys.executable, "-c", program, *map(str, words), "--device", "cpu", "-q"], check=True)


def megabytes(page):
    assert page.stat().st_size < 25e6
    return f"{page.stat().st_size / 1e6:.1f} MB"


@pytest.fixture
def glosses(tmp_path):
    table = pa.table({"embedding": list(load("glosses")), "body": gloss_texts()})
    pq.write_table(table, path := tmp_path / "glosses.parquet")
    return path


def test_auto_from_file_to_report(compare, glosses, tmp_path):
    """It may take 1.5 times as long as EVoC takes to cluster the rows alone, from memory and compiled."""
    from evoc import EVoC

    X = load("glosses")
    EVoC().fit_predict(X[:5000])
    compare(
        "auto, glosses with texts, from file to report",
        lambda: command("auto", glosses, "--text", "body", "-o", tmp_path / "out"),
        "EVoC, clusters alone",
        lambda: EVoC().fit_predict(X),
        lambda *_: megabytes(tmp_path / "out/report.html"),
        target=0.67,
    )


def test_report(compare, glosses, tmp_path):
    command("kmeans", glosses, "-k", CLUSTERS, "-o", tmp_path / "out")
    compare(
        f"report, glosses, {CLUSTERS:,} clusters",
        lambda: command("report", tmp_path / "out", "--text", "body"),
        None,
        None,
        lambda *_: megabytes(tmp_path / "out/report.html"),
    )


def test_opening_and_panning_a_million_rows(compare, tmp_path):
    """In Chromium without a GPU. The texts are glosses, repeated."""
    from playwright.sync_api import sync_playwright

    random, texts = np.random.default_rng(0), gloss_texts()
    labels = random.integers(CLUSTERS, size=POINTS)
    X = random.uniform(0, 200, (CLUSTERS, 2))[labels] + random.normal(size=(POINTS, 2))
    path = report(X, labels, tmp_path / "report.html", [texts[row % len(texts)] for row in range(POINTS)])
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])

        def visit():
            page = browser.new_page(offline=True, viewport={"width": 1440, "height": 900})
            page.goto(path.as_uri())
            page.wait_for_selector("#sizes .main-svg")  # which is drawn last
            return page

        def quality(*_):
            page = visit()
            page.mouse.move(400, 400)
            page.mouse.down()
            start = time.perf_counter()
            page.mouse.move(640, 520, steps=PAN_STEPS)  # Chromium takes one move in each frame.
            rate = PAN_STEPS / (time.perf_counter() - start)
            return f"{megabytes(path)}, pans at {rate:.0f} frames a second; the target is to open in 3 s"

        compare(f"opening the report of {POINTS:,} rows", lambda: visit().close(), None, None, quality)
