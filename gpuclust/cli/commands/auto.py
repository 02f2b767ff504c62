"""`gpuclust auto` and `leiden`."""

from typing import Annotated, Any, Literal

from typer import Option

import gpuclust
from gpuclust.cli.mechanism import estimator_command
from gpuclust.cli.options import Metric, Recall

Count = Annotated[
    int | None, Option("-k", "--clusters", "--n-clusters", min=1, help="Cut into this many. [default: it chooses]")
]


def _auto_job(*arguments: Any, **options: Any) -> Any:
    from gpuclust.cli.auto_job import AutoJob

    return AutoJob(*arguments, **options)


@estimator_command("auto", graph=True, job=_auto_job)
def auto(
    k: Count = None,
    metric: Annotated[Literal["cosine", "euclidean"], Option(help="cosine compares directions.")] = "cosine",
) -> Any:
    """Clusters of embeddings without k, in nested levels, with their names, a map and OUT/report.html.

    Past the memory budget it fits a sample.
    """
    return gpuclust.AutoCluster(k, metric=metric)


@estimator_command("leiden", graph=True)
def leiden(
    resolution: Annotated[float, Option(min=0, help="Higher gives more and smaller communities.")] = 1.0,
    n_neighbors: Annotated[int, Option("--n-neighbors", "--neighbors", min=1, help="Neighbours of each row.")] = 15,
    metric: Metric = "euclidean",
    recall: Recall = 0.95,
    n_iterations: Annotated[int, Option(min=1, help="Runs, each from the communities of the last.")] = 2,
) -> Any:
    """Leiden: communities of the neighbour graph, with no k."""
    return gpuclust.Leiden(resolution, n_neighbors, metric=metric, recall=recall, n_iterations=n_iterations)
