"""What every report takes from a run's record and input."""

from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa

from gpuclust.cli.ids import take_values
from gpuclust.cli.inputs import Input
from gpuclust.io.urls import redact
from gpuclust.plot.report.excerpt import Reader, start_of
from gpuclust.plot.report.render import Heading, listed


def heading_of(record: dict[str, Any], what: str, title: str | None = None) -> Heading:
    """From run.json, or as much of it as a run knows before its end. Of the input's path, it shows the last part."""
    files = record["input"]["files"]
    source = PurePosixPath(redact(files[0]["path"]).replace("\\", "/")).name
    source += f" and {len(files) - 1:,} more" * (len(files) > 1)
    run = [f"gpuclust {record['version']} {record['command']}", f"on {record['device']}", record.get("finished")]
    facts = {
        "Made by": ", ".join(filter(None, run)),
        "Input": source,
        "Parameters": listed(record["parameters"]),
        "Figures": listed(record["quality"]),
        "Seconds": listed(record["timings"]),
    }
    return Heading(title or f"{what} {source}", facts, record["input"].get("invalid_rows", 0))


def text_reader(source: Input) -> Reader | None:
    """It takes rows by their numbers among all rows, and holds no more than the start of a long text."""
    if (texts := source.texts) is None:
        return None

    def read(rows: np.ndarray) -> pa.Array:
        return take_values(map(start_of, texts.blocks()), pa.large_string(), rows)

    return read
