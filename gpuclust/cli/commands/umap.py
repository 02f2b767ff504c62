"""`gpuclust umap`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Option

import gpuclust
from gpuclust.cli.mechanism import command
from gpuclust.cli.options import Device, Graph, Metric, Power, Quiet, Recall, Seed

if TYPE_CHECKING:
    from gpuclust.cli.inputs import Input
    from gpuclust.cli.output import Output


@command("umap")
def umap(
    source: Input,
    out: Output,
    n_neighbors: Annotated[int, Option("--n-neighbors", "--neighbors", min=2, help="Counting the row itself.")] = 15,
    n_components: Annotated[int, Option("--n-components", "--components", min=1, help="The map's dimensions.")] = 2,
    min_dist: Annotated[float, Option(min=0, max=1, help="How closely rows may pack.")] = 0.1,
    n_epochs: Annotated[int | None, Option(min=0, help="[default: 300 up to 10,000 rows, else 200]")] = None,
    metric: Metric = "euclidean",
    p: Power = None,
    recall: Recall = 0.95,
    graph: Graph = None,
    prediction_data: Annotated[
        bool, Option(help="Keep a copy of the rows in model.npz, so that `gpuclust predict` can place new ones.")
    ] = True,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
) -> str:
    """Map the rows into a few dimensions, keeping neighbours together."""
    from gpuclust.cli.embedding import EMBEDDING, write_embedding
    from gpuclust.cli.output import MODEL
    from gpuclust.cli.results import save_model

    model = gpuclust.UMAP(n_neighbors, n_components, min_dist=min_dist, n_epochs=n_epochs, recall=recall)
    model.set_params(metric=metric, metric_kwds=None if p is None else {"p": p}, prediction_data=prediction_data)
    model.set_params(random_state=seed, device=device, verbose=not quiet)
    graph_file = None if graph is None else out.input_graph(graph)
    out.reserve(EMBEDDING, MODEL)
    rows = source.rows(metric)
    with out.timing("fit"):
        model.fit(rows, graph=gpuclust.KnnGraph.load(graph_file) if graph_file else None)
    out.record.update(seed=seed, graph=graph)
    save_model(model, source, out)
    return write_embedding(model, model.embedding_, out)
