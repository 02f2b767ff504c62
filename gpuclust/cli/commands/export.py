"""`gpuclust export`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from gpuclust.cli.mechanism import command
from gpuclust.cli.options import Quiet

if TYPE_CHECKING:
    from gpuclust.cli.runs import Run


@command("export")
def export(
    run: Run,
    destination: Annotated[
        str,
        Option(
            "-o", "--output", "--out", metavar="PATH", help="A .parquet, .csv or .jsonl file, or a folder for shards."
        ),
    ],
    format: Annotated[
        Literal["parquet", "csv", "jsonl"] | None, Option(help="[default: by the suffix; parquet for shards]")
    ] = None,
    shard_rows: Annotated[
        int | None, Option(min=1, metavar="N", help="Write a folder of shards of N rows. [default: a million]")
    ] = None,
    all_rows: Annotated[bool, Option("--all", help="Write the dropped rows too, and a column `keep`.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file, or an earlier export's shards.")] = False,
    quiet: Quiet = False,
) -> str:
    """Write the input's rows with all their columns: those that the run kept, or all with their labels."""
    from gpuclust.cli.exporting import write_export

    count = write_export(run, destination, format, shard_rows, all_rows, overwrite, verbose=not quiet)
    return f"Wrote {count:,} of {run.source.shards.rows:,} rows to {destination}."
