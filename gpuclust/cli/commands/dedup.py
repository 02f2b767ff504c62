"""`gpuclust dedup`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

import gpuclust
from gpuclust.cli import options
from gpuclust.cli.mechanism import command

if TYPE_CHECKING:
    from gpuclust.cli.inputs import Input
    from gpuclust.cli.output import Output
    from gpuclust.curation.deduplicate import Duplicates

USUAL_THRESHOLDS = (0.9, 0.95, 0.98, 0.99, 1.0)
PREFERENCES = ("first", "central", "outlying")


@command("dedup")
def dedup(
    source: Input,
    out: Output,
    threshold: Annotated[
        float, Option(min=-1, max=1, help="The least cosine similarity of a duplicate. 1 drops only copies.")
    ] = 0.95,
    against: Annotated[
        list[str] | None,
        Option(metavar="INPUT", help="Also drop rows that match any of these, such as a test set. It may be repeated."),
    ] = None,
    against_column: Annotated[
        list[str] | None, Option(metavar="NAMES", help="The embedding column of --against. [default: as in INPUT]")
    ] = None,
    against_id: Annotated[
        str | None, Option(metavar="NAME", help="The column that names the rows of --against. [default: as in INPUT]")
    ] = None,
    within: Annotated[bool, Option("--within/--no-within", help="Whether to compare INPUT with itself.")] = True,
    prefer: Annotated[
        str,
        Option(metavar="NAME", help="The duplicate that stays: first, central, outlying, or the highest in a column."),
    ] = "first",
    target_size: Annotated[
        int | None, Option(min=1, metavar="N", help="Find the threshold that keeps N rows, within 1%.")
    ] = None,
    mode: Annotated[
        Literal["exact", "approximate"] | None,
        Option(
            help="approximate searches neighbouring k-means clusters, and streams. [default: exact, or by --recall]"
        ),
    ] = None,
    recall: Annotated[
        float | None, Option(min=0, max=1, help="Search approximately, until this share of the duplicates is found.")
    ] = None,
    other_thresholds: Annotated[
        str | None,
        Option(
            metavar="A,B,C",
            help="Also count what these would drop. [default: 0.9,0.95,0.98,0.99,1; if approximate, the higher ones]",
        ),
    ] = None,
    k: Annotated[int | None, Option("-k", "--clusters", min=1, help="Clusters of the approximate mode.")] = None,
    probes: Annotated[int, Option(min=1, help="The most clusters that a row joins in the approximate mode.")] = 2,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    scheduler: options.Scheduler = None,
    resume: options.Resume = False,
    checkpoint_seconds: options.CheckpointSeconds = 10,
    quiet: options.Quiet = False,
) -> str:
    """Drop near-duplicate embeddings: each row that is similar enough to a kept earlier row, or to another set."""
    from gpuclust.cli.second_input import open_like
    from gpuclust.curation.deduplicate import is_exact

    if not against and (against_column or against_id or not within):
        raise ValueError("--against-column, --against-id and --no-within need --against.")
    mode = "exact" if is_exact(mode, recall) else "approximate"
    others = [usual for usual in USUAL_THRESHOLDS if (mode == "exact" or usual > threshold) and not target_size]
    others = others if other_thresholds is None else _parse_numbers(other_thresholds)
    settings: dict[str, Any] = {"mode": mode, "other_thresholds": others, "n_clusters": k, "probes": probes}
    settings |= {"within": within, "target_size": target_size, "recall": recall}
    if prefer not in PREFERENCES:
        source.shards.require_scalar(prefer)
        source.set_aside.append(prefer)
    rows, reference = source.rows("cosine"), None
    sets: dict[str, Any] = {}
    if against:
        reference = open_like(source, against, against_column, against_id)
        out.protected += [shard.file.url for shard in reference.shards.all]
        sets["against"] = reference.rows("cosine")
    sets["prefer"] = prefer if prefer in PREFERENCES else _scores(source, prefer)
    out.reserve("keep.parquet", "duplicates.parquet", "thresholds.csv", *(["matches.parquet"] if against else []))
    checkpoint = gpuclust.checkpointing(out.folder / ".checkpoint", resume=resume, seconds=checkpoint_seconds)
    out.until_published.enter_context(checkpoint)
    with out.timing("deduplicate"):
        found = gpuclust.deduplicate(
            rows, threshold, **sets, **settings, random_state=seed, device=device, verbose=not quiet
        )
    with out.timing("write"):
        _write(found, source, reference, out)
    n, kept = len(rows), int(found.keep.sum())
    quality = {"kept": kept, "dropped": n - kept, "recall": found.recall, "recall_bound": found.recall_bound}
    parameters = {"threshold": found.threshold, "metric": "cosine", "prefer": prefer, **settings}
    out.record.update(parameters=parameters, seed=seed, device=found.device, quality=quality)
    seconds = out.record["timings"]["deduplicate"]
    lines = [f"Kept {kept:,} of {n:,} rows at {found.threshold:g} ({mode}, {found.device}, {seconds:.2f} s)."]
    if target_size and abs(kept - target_size) > 0.01 * target_size:
        lines += [f"No threshold keeps {target_size:,} rows; this one comes nearest."]
    if reference:
        reference.require_unchanged()
        quality["matched"] = int((found.match >= 0).sum())
        out.record["against"] = reference.record()
        lines += [f"{quality['matched']:,} rows match one of the {len(reference):,} in {reference.shards.name}."]
    if mode == "approximate" and within:
        lines += [f"Recall on a sample: {found.recall:.4f}, and at least {found.recall_bound:.4f} with 95% confidence."]
    lines += [f"  {level:<6g} drops {count:,} ({count / n:.2%})" for level, count in found.dropped_at.items()]
    return "\n".join([*lines, f"Results are in {out.folder}."])


def _scores(source: Input, name: str) -> Any:
    """Times and integers are taken as they are stored, since float64 would tie the large ones."""
    import pyarrow as pa

    kind = source.shards.value_type(name)
    is_exact = pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_integer(kind)
    return source.classes(name) if is_exact else source.numbers(name)


def _write(found: Duplicates, source: Input, reference: Input | None, out: Output) -> None:
    import numpy as np

    kept, dropped, matched = map(np.flatnonzero, (found.keep, found.duplicate_of >= 0, found.match >= 0))
    out.write_table("keep.parquet", {"id": source.ids(kept), "row": source.among_all(kept)})
    columns = {"duplicate_of": source.ids(found.duplicate_of[dropped]), "similarity": found.similarity[dropped]}
    if source.all_ids.repeat:
        columns["duplicate_of_row"] = source.among_all(found.duplicate_of[dropped])
    out.write_table("duplicates.parquet", source.id_columns(dropped) | columns)
    if reference:
        rows = found.match[matched]
        columns = {"match": reference.ids(rows), "match_row": reference.among_all(rows)}
        columns["similarity"] = found.similarity[matched]
        out.write_table("matches.parquet", source.id_columns(matched) | columns)
    thresholds, counts = np.array(list(found.dropped_at)), np.array(list(found.dropped_at.values()))
    out.write_table("thresholds.csv", {"threshold": thresholds, "dropped": counts, "kept": len(source) - counts})


def _parse_numbers(text: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",") if word.strip()]
    except ValueError:
        raise ValueError(f"--other-thresholds must be numbers with commas between them, not {text!r}.") from None
