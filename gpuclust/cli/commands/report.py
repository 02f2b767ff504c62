"""`gpuclust report`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Option

from gpuclust.cli.mechanism import command
from gpuclust.cli.options import Device, Quiet, Seed, TextFile
from gpuclust.config import format_size

if TYPE_CHECKING:
    from gpuclust.cli.runs import Run


@command("report")
def report(
    run: Run,
    text: Annotated[
        str | None, Option(metavar="NAME", help="The column to show and name rows by. [default: the run's texts]")
    ] = None,
    text_file: TextFile = None,
    title: Annotated[str | None, Option(help="The page's heading. [default: the input's name]")] = None,
    examples: Annotated[int, Option(min=1, max=50, help="Typical rows, and outlying rows, for each cluster.")] = 5,
    map_rows: Annotated[
        int | None,
        Option(min=1, max=200_000, help="The size of the sample for the map and the search. [default: 150000]"),
    ] = None,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
) -> str:
    """Write OUT/report.html, to read offline: a map of named clusters with their rows, or dedup's pairs."""
    from gpuclust.cli.inputs import naming_files
    from gpuclust.cli.report.clusters import clustering_of_run
    from gpuclust.cli.report.duplicates import pairs_of_run
    from gpuclust.cli.report.run_facts import heading_of
    from gpuclust.plot.report.clustering import clustering_page
    from gpuclust.plot.report.duplicates import duplicates_page

    source = run.source_with_texts(text, text_file)
    with naming_files(source):
        if run.record["command"] == "dedup":
            page = duplicates_page(pairs_of_run(run, source), heading_of(run.record, "Near-duplicates in", title), seed)
        else:
            clustering = clustering_of_run(run, source)
            heading = heading_of(run.record, f"{run.record['estimator']} on", title)
            page = clustering_page(
                clustering, heading, examples=examples, map_rows=map_rows, seed=seed, device=device, verbose=not quiet
            )
    return f"The report is in {run.add_file('report.html', page)} ({format_size(len(page))})."
