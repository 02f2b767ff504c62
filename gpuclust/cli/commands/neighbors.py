"""`gpuclust neighbors`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import gpuclust
from gpuclust.cli import options
from gpuclust.cli.mechanism import command

if TYPE_CHECKING:
    from gpuclust.cli.inputs import Input
    from gpuclust.cli.output import Output
    from gpuclust.neighbors.knn_graph import KnnGraph

PAIRS_AT_ONCE = 1 << 19


@command("neighbors")
def neighbors(
    source: Input,
    out: Output,
    k: Annotated[int, Option("-k", "--neighbors", "--n-neighbors", min=1, help="Neighbours of each row.")] = 15,
    metric: options.Metric = "euclidean",
    p: options.Power = None,
    recall: options.Recall = 0.95,
    queries: Annotated[
        list[str] | None,
        Option(metavar="INPUT", help="Find the neighbours of these rows in INPUT. They are read with INPUT's options."),
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    scheduler: options.Scheduler = None,
    resume: options.Resume = False,
    checkpoint_seconds: options.CheckpointSeconds = 10,
    quiet: options.Quiet = False,
) -> str:
    """Find each row's nearest neighbours, as a table and as a graph that other commands take with --graph."""
    from gpuclust.backend import get_backend
    from gpuclust.cli.output import GRAPH
    from gpuclust.cli.second_input import open_like
    from gpuclust.io.write_tables import write_tables

    out.reserve(GRAPH, "neighbors.parquet")
    checkpoint = gpuclust.checkpointing(out.folder / ".checkpoint", resume=resume, seconds=checkpoint_seconds)
    out.until_published.enter_context(checkpoint)
    rows, asking, asked = source.rows(metric), source, None
    if queries:
        asking = open_like(source, queries)
        out.protected += [shard.file.url for shard in asking.shards.all]
        asked = asking.rows(metric)
        out.record["queries"] = asking.record()
    settings: dict[str, Any] = {"metric": metric, "p": p, "recall": recall}
    with out.timing("search"):
        graph = gpuclust.neighbor_graph(
            rows, k, **settings, queries=asked, random_state=seed, device=device, verbose=not quiet
        )
    with out.timing("write"):
        graph.save(out.path(GRAPH))
        write_tables(out.path("neighbors.parquet"), _tables(graph, source, asking))
    asking.shards.require_unchanged()
    used = get_backend(device).name
    out.record.update(parameters={"k": k, **settings}, seed=seed, device=used, quality={"recall": graph.recall})
    seconds = out.record["timings"]["search"]
    found = f"Found {k} neighbours of {len(graph):,} rows at a recall of {graph.recall:.3f} ({used}, {seconds:.2f} s)."
    return f"{found}\nResults are in {out.folder}."


def _tables(graph: KnnGraph, source: Input, asking: Input) -> Iterator[Any]:
    """A row for each query: its id, and lists of its neighbours' ids and distances, and their rows if ids repeat."""
    import numpy as np
    import pyarrow as pa

    ids = source.ids(np.arange(len(source)))
    names = asking.id_columns(np.arange(len(asking)))
    unit, step = options.EARTH_RADIUS_METRES if graph.metric == "haversine" else 1, PAIRS_AT_ONCE // graph.k + 1
    for start in range(0, len(graph), step):
        block = slice(start, start + step)
        rows = graph.indices[block].ravel()
        lists = {"neighbors": ids.take(rows), "distances": pa.array(graph.distances[block].ravel() * unit)}
        if source.all_ids.repeat:
            lists["neighbor_rows"] = pa.array(source.among_all(rows))
        columns = {name: values[block] for name, values in names.items()}
        columns |= {name: pa.FixedSizeListArray.from_arrays(values, graph.k) for name, values in lists.items()}
        yield pa.table(columns)
