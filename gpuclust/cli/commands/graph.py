"""`gpuclust spectral`, `chameleon` and `affinity-propagation`."""

from typing import Annotated, Any, Literal

from typer import Option

import gpuclust
from gpuclust.cli.mechanism import estimator_command
from gpuclust.cli.options import ClusterCount, Metric, Power, Recall

Neighbors = Annotated[int, Option("--n-neighbors", "--neighbors", min=1, help="Neighbours of each row in the graph.")]


@estimator_command("spectral", graph=True)
def spectral(
    k: ClusterCount,
    affinity: Annotated[
        Literal["rbf", "laplacian", "nearest_neighbors", "precomputed"],
        Option(help="nearest_neighbors takes linear memory; the others keep all pairs."),
    ] = "rbf",
    n_neighbors: Neighbors = 10,
    metric: Metric = "euclidean",
    gamma: Annotated[float, Option(min=0, help="rbf is exp(-gamma * squared distance).")] = 1.0,
    n_components: Annotated[int | None, Option(min=1, help="Eigenvectors to cluster. [default: k]")] = None,
    assign_labels: Annotated[
        Literal["kmeans", "discretize", "cluster_qr"], Option(help="How the eigenvectors become labels.")
    ] = "kmeans",
    n_init: Annotated[int, Option(min=1, help="Runs of k-means.")] = 10,
    recall: Recall = 1.0,
) -> Any:
    """Spectral clustering: k connected shapes, by the eigenvectors of a graph of affinities."""
    return gpuclust.SpectralClustering(
        k,
        affinity=affinity,
        n_neighbors=n_neighbors,
        metric=metric,
        gamma=gamma,
        n_components=n_components,
        assign_labels=assign_labels,
        n_init=n_init,
        recall=recall,
    )


@estimator_command("chameleon", graph=True)
def chameleon(
    k: ClusterCount,
    n_neighbors: Annotated[
        int | None, Option("--n-neighbors", "--neighbors", min=1, help="Neighbours of each row. [default: 6 to 20]")
    ] = None,
    max_subcluster_size: Annotated[int | None, Option(min=1, help="The most rows in a piece of the graph.")] = None,
    min_cluster_size: Annotated[int | None, Option(min=1, help="Smaller groups stay with a neighbour.")] = None,
    alpha: Annotated[float, Option(min=0, help="The power of closeness beside interconnectivity.")] = 2.0,
    metric: Metric = "euclidean",
    p: Power = None,
    recall: Recall = 1.0,
) -> Any:
    """Chameleon: k clusters of any shape and density, by cutting and rejoining the neighbour graph."""
    return gpuclust.Chameleon(
        k,
        n_neighbors=n_neighbors,
        max_subcluster_size=max_subcluster_size,
        min_cluster_size=min_cluster_size,
        alpha=alpha,
        metric=metric,
        p=p,
        recall=recall,
    )


@estimator_command("affinity-propagation")
def affinity_propagation(
    preference: Annotated[float | None, Option(help="Higher gives more clusters. [default: median similarity]")] = None,
    damping: Annotated[float, Option(min=0.5, max=1, help="Raise it if the fit does not converge.")] = 0.5,
    max_iter: Annotated[int, Option(min=1, help="The most iterations.")] = 200,
    convergence_iter: Annotated[int, Option(min=1, help="Iterations without change that end the fit.")] = 15,
    affinity: Annotated[
        Literal["euclidean", "precomputed"], Option(help="Minus the squared distance, or a matrix of similarities.")
    ] = "euclidean",
) -> Any:
    """Affinity propagation: exemplar rows, and their number. It keeps all pairs."""
    return gpuclust.AffinityPropagation(
        preference=preference, damping=damping, max_iter=max_iter, convergence_iter=convergence_iter, affinity=affinity
    )
