"""Options that several subcommands share, as annotations: `def kmeans(k: ClusterCount, seed: Seed = 0)`."""

import re
from typing import Annotated, Literal

from typer import Argument, Option

EARTH_RADIUS_METRES = 6_371_008.8
METRES = {"m": 1.0, "km": 1000.0, "mi": 1609.344, "ft": 0.3048, "rad": EARTH_RADIUS_METRES}

ClusterCount = Annotated[int, Option("-k", "--clusters", "--n-clusters", min=1, help="The number of clusters.")]
Metric = Annotated[
    str,
    Option(
        "--metric",
        help="euclidean, sqeuclidean, cosine, manhattan, chebyshev, minkowski, correlation, hamming, jaccard, "
        "bit_hamming or bit_jaccard (bytes of eight bits), precomputed, or haversine "
        "(latitude and longitude in degrees).",
    ),
]
Power = Annotated[float | None, Option("--p", "-p", help="The power of the minkowski metric.")]
Seed = Annotated[int, Option("--seed", min=0, max=2**32 - 1, help="The same seed gives the same result.")]
Device = Annotated[str, Option("--device", help="auto, cpu, cuda or cuda:N.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]
LabelsFormat = Annotated[
    Literal["parquet", "csv", "npy"],
    Option("--labels-format", help="Write labels.csv or labels.npy as well as labels.parquet."),
]
Recall = Annotated[
    float,
    Option("--recall", min=0, max=1, help="Below 1, search approximately, for this share of the true neighbours."),
]
Text = Annotated[str | None, Option("--text", metavar="NAME", help="The column of texts, which name the clusters.")]
TextFile = Annotated[
    str | None,
    Option("--text-file", metavar="FILE", help="Texts kept apart: a line for each row, or with --text a table."),
]
Scheduler = Annotated[
    str | None,
    Option(
        "--scheduler",
        metavar="ADDRESS",
        help="A Dask scheduler, whose workers read the files; or 'gpus', for a worker on each local GPU.",
    ),
]

# The mechanism adds the rest by itself.
Locations = Annotated[list[str], Argument(metavar="INPUT", help="Files, a folder, a glob or a URL such as s3://...")]
Columns = Annotated[
    list[str] | None,
    Option("--column", "--columns", metavar="NAMES", help="The embedding column, or numeric columns: a,b,c."),
]
IdColumn = Annotated[
    str | None,
    Option("--id", metavar="NAME", help="The column that names each row. [default: `id`, else the row number]"),
]
NoId = Annotated[bool, Option("--no-id", help="Name rows by their numbers, even if the input has an id column.")]
InputFormat = Annotated[
    str | None, Option("--input-format", metavar="NAME", help="Such as parquet, csv, json or npy. [default: by suffix]")
]
Delimiter = Annotated[
    str | None, Option("--delimiter", metavar="CHAR", help="Between a text table's cells: a character, tab or space.")
]
Decimal = Annotated[str | None, Option("--decimal", metavar="CHAR", help="A text table's decimal mark: . or ,")]
Header = Annotated[bool | None, Option("--header/--no-header", help="Whether a text table's first line has names.")]
SkipRows = Annotated[
    int | None, Option("--skip-rows", min=0, metavar="N", help="Lines to pass over at the top of each text table.")
]
SkipInvalid = Annotated[
    bool,
    Option("--skip-invalid", help="Leave out and mark rows with NaN or no value, and under cosine rows of zeros."),
]
Standardize = Annotated[bool, Option("--standardize", help="Give each column mean 0 and standard deviation 1.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the earlier run in OUT, of whatever kind it is.")]
OutFolder = Annotated[
    str | None, Option("-o", "--output", "--out", metavar="OUT", help="A folder or s3://... for the results.")
]
RunFolder = Annotated[str, Argument(metavar="OUT", help="The folder of a finished run.")]
MovedInput = Annotated[
    list[str] | None,
    Option("--input", metavar="INPUT", help="Where the run's input is now, if it was moved. Repeat it for several."),
]
Memory = Annotated[
    str | None, Option("--memory", metavar="SIZE", help="The memory budget, such as 2GB. [default: 60% of free]")
]
Threads = Annotated[int | None, Option("--threads", min=1, help="CPU threads. [default: the CPU quota]")]
Sample = Annotated[
    int | None, Option("--sample", min=1, metavar="N", help="Fit on N random rows, then label all rows with the model.")
]
Resume = Annotated[bool, Option("--resume", help="Go on from the checkpoint in OUT, if there is one.")]
CheckpointSeconds = Annotated[
    float, Option("--checkpoint-seconds", min=0, metavar="S", help="The time between checkpoints; 0 for every step.")
]
Graph = Annotated[
    str | None,
    Option("--graph", metavar="PATH", help="The folder that `gpuclust neighbors` wrote for INPUT, or its graph."),
]
Weights = Annotated[str | None, Option("--weights", metavar="NAME", help="The column of row weights.")]
Target = Annotated[str | None, Option("--target", metavar="NAME", help="The column of classes to learn.")]
Categorical = Annotated[
    list[str] | None, Option("--categorical", metavar="NAMES", help="Columns of unordered values: a,b,c.")
]


def parse_distance(text: str, metric: str, option: str = "--eps") -> float:
    """A distance as the estimator wants it: a plain number, or under haversine radians from "500m", "2km" or "1mi"."""
    unit = re.search(rf"({'|'.join(METRES)})?\s*$", text.lower())
    assert unit is not None
    try:
        number = float(text[: unit.start()])
    except ValueError:
        raise ValueError(f"{option} must be a number, with a unit under --metric haversine, not {text!r}.") from None
    if metric == "haversine" and not unit[1]:
        raise ValueError(f"With --metric haversine, {option} needs a unit: {text}m, {text}km, {text}mi or {text}rad.")
    if metric != "haversine" and unit[1]:
        raise ValueError(f"{option} {text} has a unit, which has a meaning only with --metric haversine.")
    return number * METRES[unit[1]] / EARTH_RADIUS_METRES if unit[1] else number
