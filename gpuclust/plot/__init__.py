"""Plots of clusterings. Each takes a matplotlib Axes as `ax`, or makes one, and returns it."""

from gpuclust.plot.curves import k_distance, reachability, scores, silhouette
from gpuclust.plot.icicles import condensed_tree
from gpuclust.plot.maps import clusters, u_matrix
from gpuclust.plot.trees import dendrogram

__all__ = ["clusters", "condensed_tree", "dendrogram", "k_distance", "reachability", "scores", "silhouette", "u_matrix"]
