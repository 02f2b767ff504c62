"""Draw docs/speed.svg from the first table of docs/benchmarks.md: python -m benchmarks.chart"""

import re
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"

if __name__ == "__main__":
    table = re.search(r"(^\|.*\n)+", (DOCS / "benchmarks.md").read_text("utf-8"), re.MULTILINE)[0]
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
    jobs, _, peers, _, speedups, _ = zip(*reversed(rows), strict=True)

    axes = Figure(figsize=(9, 0.8 + 0.32 * len(rows)), layout="constrained").subplots()
    bars = axes.barh(jobs, [float(speedup.rstrip("x")) for speedup in speedups], 0.65, color="#2b6cb0")
    axes.bar_label(bars, map(" ".join, zip(speedups, peers, strict=True)), padding=4)
    axes.axvline(1, color="white", linewidth=1)
    axes.set_xlabel("The peer's time over gpuclust's")
    axes.margins(x=0.3, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    # Text stays text, and the same table gives the same file.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "speed"}):
        axes.figure.savefig(DOCS / "speed.svg", metadata={"Date": None})
