"""`gpuclust hdbscan`, `optics`, `meanshift` and `denclue`."""

from typing import Annotated, Any, Literal

from typer import Option

import gpuclust
from gpuclust.cli.mechanism import estimator_command
from gpuclust.cli.options import Metric, Power, Recall, parse_distance

SmoothMetric = Annotated[Literal["euclidean", "cosine"], Option(help="cosine compares directions.")]
MaxIter = Annotated[int, Option(min=1, help="The most steps in a climb.")]


@estimator_command("hdbscan", graph=True)
def hdbscan(
    min_cluster_size: Annotated[int, Option(min=2, help="The fewest rows in a cluster.")] = 5,
    min_samples: Annotated[
        int | None, Option(min=1, help="Neighbours that set a row's density. [default: --min-cluster-size]")
    ] = None,
    metric: Metric = "euclidean",
    p: Power = None,
    cluster_selection_method: Annotated[
        Literal["eom", "leaf"], Option(help="eom takes the most stable clusters, leaf the finest.")
    ] = "eom",
    cluster_selection_epsilon: Annotated[
        str | None, Option(metavar="DISTANCE", help="Merge clusters nearer than this; under haversine, such as 5km.")
    ] = None,
    max_cluster_size: Annotated[int | None, Option(min=1, help="Under eom, split larger clusters.")] = None,
    allow_single_cluster: Annotated[bool, Option("--allow-single-cluster", help="Let the root be a cluster.")] = False,
    recall: Recall = 1.0,
) -> Any:
    """HDBSCAN: clusters of any shape and density, with noise, and no k or eps to choose."""
    return gpuclust.HDBSCAN(
        min_cluster_size,
        min_samples,
        cluster_selection_epsilon=_distance(cluster_selection_epsilon, metric, "--cluster-selection-epsilon", 0.0),
        max_cluster_size=max_cluster_size,
        metric=metric,
        metric_params=None if p is None else {"p": p},
        cluster_selection_method=cluster_selection_method,
        allow_single_cluster=allow_single_cluster,
        recall=recall,
    )


@estimator_command("optics", graph=True)
def optics(
    min_samples: Annotated[int, Option(min=2, help="Rows around a core row, counting itself.")] = 5,
    max_eps: Annotated[
        str | None, Option(metavar="DISTANCE", help="Ignore pairs farther apart; under haversine, such as 5km.")
    ] = None,
    eps: Annotated[
        str | None, Option(metavar="DISTANCE", help="Cut at this distance, as DBSCAN does, instead of by --xi.")
    ] = None,
    xi: Annotated[float, Option(min=0, max=1, help="The relative step in reachability that bounds a cluster.")] = 0.05,
    min_cluster_size: Annotated[int | None, Option(min=2, help="[default: --min-samples]")] = None,
    metric: Metric = "euclidean",
    p: Power = None,
    recall: Recall = 1.0,
) -> Any:
    """OPTICS: an ordering of the rows by density, and the clusters in its valleys."""
    return gpuclust.OPTICS(
        min_samples=min_samples,
        max_eps=_distance(max_eps, metric, "--max-eps", float("inf")),
        cluster_method="xi" if eps is None else "dbscan",
        eps=_distance(eps, metric, "--eps", None),
        xi=xi,
        min_cluster_size=min_cluster_size,
        metric=metric,
        p=2 if p is None else p,
        recall=recall,
    )


@estimator_command("meanshift")
def meanshift(
    bandwidth: Annotated[float | None, Option(help="The kernel's radius. [default: spans 30% of the rows]")] = None,
    metric: SmoothMetric = "euclidean",
    bin_seeding: Annotated[bool, Option("--bin-seeding", help="Climb from grid cells, not from every row.")] = False,
    min_bin_freq: Annotated[int, Option(min=1, help="The fewest rows in a cell that is a seed.")] = 1,
    cluster_all: Annotated[bool, Option(help="Label rows beyond the bandwidth of every centre too.")] = True,
    max_iter: MaxIter = 300,
) -> Any:
    """Mean shift: one cluster for each mode of the density."""
    return gpuclust.MeanShift(
        bandwidth=bandwidth,
        metric=metric,
        bin_seeding=bin_seeding,
        min_bin_freq=min_bin_freq,
        cluster_all=cluster_all,
        max_iter=max_iter,
    )


@estimator_command("denclue")
def denclue(
    bandwidth: Annotated[float | None, Option(help="The Gaussian kernel's width. [default: from the data]")] = None,
    min_density: Annotated[
        float | None, Option(min=0, help="The least density of a cluster, in rows. [default: 0.75 of the median]")
    ] = None,
    metric: SmoothMetric = "euclidean",
    merge_within: Annotated[
        float, Option(min=0, max=1, help="Faster, inexact: climbs this share of the bandwidth apart go on as one.")
    ] = 0.0,
    max_iter: MaxIter = 300,
) -> Any:
    """DENCLUE: the peaks of a Gaussian kernel density, joined along its high ridges."""
    return gpuclust.DENCLUE(bandwidth, min_density, metric=metric, merge_within=merge_within, max_iter=max_iter)


def _distance(text: str | None, metric: str, option: str, default: Any) -> Any:
    return default if text is None else parse_distance(text, metric, option)
