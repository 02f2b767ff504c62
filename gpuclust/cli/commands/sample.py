"""`gpuclust sample`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from gpuclust.cli import options
from gpuclust.cli.mechanism import command

if TYPE_CHECKING:
    from gpuclust.cli.inputs import Input
    from gpuclust.cli.output import Output


@command("sample")
def sample(
    source: Input,
    out: Output,
    n: Annotated[int, Option("-n", "--size", min=1, help="The number of rows to choose.")],
    method: Annotated[
        Literal["representative", "balanced"],
        Option(
            help="representative covers the data in proportion; balanced gives rare and common concepts even shares."
        ),
    ] = "representative",
    by: Annotated[
        str | None, Option("--by", metavar="NAME", help="A column of classes, which get even shares of the sample.")
    ] = None,
    metric: Annotated[Literal["euclidean", "cosine"], Option(help="They agree on rows of unit length.")] = "euclidean",
    seed: options.Seed = 0,
    device: options.Device = "auto",
    scheduler: options.Scheduler = None,
    quiet: options.Quiet = False,
) -> str:
    """Choose N rows that stand for the rest. `gpuclust export` then writes them."""
    from gpuclust.backend import get_backend
    from gpuclust.curation.sample import sample

    out.reserve("keep.parquet")
    if by is not None:
        source.shards.require_scalar(by)
        source.set_aside.append(by)
    rows = source.rows(metric)
    classes = None if by is None else source.classes(by)
    settings: dict[str, Any] = {"n": n, "method": method, "metric": metric}
    with out.timing("sample"):
        kept = sample(rows, **settings, by=classes, random_state=seed, device=device, verbose=not quiet)
    with out.timing("write"):
        out.write_table("keep.parquet", {"id": source.ids(kept), "row": source.among_all(kept)})
    used, quality = get_backend(device).name, {"kept": n, "dropped": len(rows) - n}
    out.record.update(parameters={**settings, "by": by}, seed=seed, device=used, quality=quality)
    seconds = out.record["timings"]["sample"]
    return f"Chose {n:,} of {len(rows):,} rows ({method}, {used}, {seconds:.2f} s).\nResults are in {out.folder}."
