"""`gpuclust dedup`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

import gpuclust
from gpuclust.cli.mechanism import command
from gpuclust.cli.options import Device, Quiet, Seed

if TYPE_CHECKING:
    from gpuclust.cli.inputs import Input
    from gpuclust.cli.output import Output

USUAL_THRESHOLDS = (0.9, 0.95, 0.98, 0.99, 1.0)


@command("dedup")
def dedup(
    source: Input,
    out: Output,
    threshold: Annotated[
        float, Option(min=-1, max=1, help="The least cosine similarity of a duplicate. 1 drops only copies.")
    ] = 0.95,
    mode: Annotated[
        Literal["exact", "approximate"], Option(help="approximate searches neighbouring k-means clusters, and streams.")
    ] = "exact",
    other_thresholds: Annotated[
        str | None,
        Option(
            metavar="A,B,C",
            help="Also count what these would drop. [default: 0.9,0.95,0.98,0.99,1; if approximate, the higher ones]",
        ),
    ] = None,
    k: Annotated[int | None, Option("-k", "--clusters", min=1, help="Clusters of the approximate mode.")] = None,
    probes: Annotated[int, Option(min=1, help="The most clusters that a row joins in the approximate mode.")] = 2,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
) -> str:
    """Drop near-duplicate embeddings: each row that is similar enough to a kept earlier row."""
    import numpy as np

    others = [usual for usual in USUAL_THRESHOLDS if mode == "exact" or usual > threshold]
    others = others if other_thresholds is None else _parse_numbers(other_thresholds)
    out.reserve("keep.parquet", "duplicates.parquet", "thresholds.csv")
    settings = {"mode": mode, "other_thresholds": others, "n_clusters": k, "probes": probes}
    rows = source.rows("cosine")
    with out.timing("deduplicate"):
        found = gpuclust.deduplicate(rows, threshold, **settings, random_state=seed, device=device, verbose=not quiet)
    n, kept, dropped = len(rows), np.flatnonzero(found.keep), np.flatnonzero(~found.keep)
    counts = np.array(list(found.dropped_at.values()))
    with out.timing("write"):
        out.write_table("keep.parquet", source.id_columns(kept))
        matches = {"duplicate_of": source.ids(found.duplicate_of[dropped]), "similarity": found.similarity[dropped]}
        out.write_table("duplicates.parquet", {**source.id_columns(dropped), **matches})
        table = {"threshold": np.array(list(found.dropped_at)), "dropped": counts, "kept": n - counts}
        out.write_table("thresholds.csv", table)
    quality = {"kept": len(kept), "dropped": len(dropped), "recall": found.recall, "recall_bound": found.recall_bound}
    parameters = {"threshold": threshold, "metric": "cosine", **settings}
    out.record.update(parameters=parameters, seed=seed, device=found.device, quality=quality)
    seconds = out.record["timings"]["deduplicate"]
    lines = [f"Kept {len(kept):,} of {n:,} rows at {threshold:g} ({mode}, {found.device}, {seconds:.2f} s)."]
    if mode == "approximate":
        lines += [f"Recall on a sample: {found.recall:.4f}, and at least {found.recall_bound:.4f} with 95% confidence."]
    lines += [f"  {level:<6g} drops {count:,} ({count / n:.2%})" for level, count in found.dropped_at.items()]
    return "\n".join([*lines, f"Results are in {out.folder}."])


def _parse_numbers(text: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",") if word.strip()]
    except ValueError:
        raise ValueError(f"--other-thresholds must be numbers with commas between them, not {text!r}.") from None
