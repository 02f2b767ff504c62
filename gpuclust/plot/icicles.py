"""HDBSCAN's condensed tree."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuclust.algorithms.density.condensed_tree import CondensedTree
from gpuclust.algorithms.density.tree_table import CondensedTreeTable
from gpuclust.errors import import_extra
from gpuclust.plot.style import INK, NOISE, axes, colour, fitted, spaced

# An icicle narrows in at most this many steps.
STEPS = 50


def condensed_tree(
    model: Any,
    *,
    select_clusters: bool = True,
    label_clusters: bool = False,
    selection_palette: Sequence[Any] | None = None,
    log_size: bool = False,
    ax: Any = None,
) -> Any:
    """The clusters of a fitted HDBSCAN as icicles: each is as wide as its rows, and narrows as lambda rises.

    With `select_clusters`, the selected ones and their descendants take their labels' colours, or those of
    `selection_palette`. `label_clusters` writes the labels. `log_size` makes widths logarithmic.
    """
    table = model if isinstance(model, CondensedTreeTable) else fitted(model, "condensed_tree_", "an HDBSCAN")
    tree, count = table.tree, len(table.tree.parents)
    # Copies never leave their cluster: draw them to a little beyond the rest.
    lambdas = np.concatenate([tree.lambdas, tree.births])
    bottom = 1.05 * lambdas.max(where=np.isfinite(lambdas), initial=0) or 1
    ends = tree.births.copy()
    np.maximum.at(ends, np.concatenate([tree.last_cluster, tree.parents]), np.minimum(lambdas, bottom))
    width = np.log1p if log_size else np.asarray
    centres, outlines = _centres(tree.parents, width(tree.sizes)), []
    for cluster, leaving in enumerate(_lambdas_by_cluster(tree)):
        gone = spaced(len(leaving) + 1, STEPS)
        levels = np.minimum(np.concatenate([[tree.births[cluster]], leaving])[gone], bottom)
        halves = np.repeat(width(tree.sizes[cluster] - gone) / 2, 2)
        heights = np.repeat(np.append(levels, ends[cluster]), 2)[1:-1]
        sides = np.concatenate([-halves, halves[::-1]]), np.concatenate([heights, heights[::-1]])
        outlines.append(np.column_stack([centres[cluster] + sides[0], sides[1]]))
    colours: list[Any] = [NOISE] * count
    if select_clusters:
        palette = [] if selection_palette is None else selection_palette
        for label, cluster in enumerate(table.selected):
            colours[cluster] = palette[label] if label < len(palette) else colour(label)
        for cluster in np.setdiff1d(np.arange(1, count), table.selected):
            colours[cluster] = colours[tree.parents[cluster]]
    ax, shapes = axes(ax), import_extra("matplotlib.collections", "plot").PolyCollection
    ax.add_collection(shapes(outlines, facecolors=colours, linewidths=0))
    ax.hlines(tree.births[1:], centres[1:], centres[tree.parents[1:]], INK, linewidths=0.8)
    if label_clusters:
        for label, cluster in enumerate(table.selected):
            ax.text(centres[cluster], tree.births[cluster], str(label), ha="center", va="bottom", color=INK)
    ax.autoscale_view()
    ax.set(xticks=[], ylim=(bottom, 0), ylabel="lambda (1 / distance)")
    return ax


def _lambdas_by_cluster(tree: CondensedTree) -> list[np.ndarray]:
    order = np.lexsort((tree.lambdas, tree.last_cluster))
    return np.split(tree.lambdas[order], np.searchsorted(tree.last_cluster[order], np.arange(1, len(tree.parents))))


def _centres(parents: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Each cluster is centred in a span that holds it and its two children's spans, which are numbered in a row."""
    spans, centres = widths + 0.2 * widths[0] / len(widths), np.zeros(len(parents))
    for first in range(len(parents) - 2, 0, -2):
        spans[parents[first]] = max(spans[parents[first]], spans[first] + spans[first + 1])
    for first in range(1, len(parents), 2):
        centres[first] = centres[parents[first]] - spans[first + 1] / 2
        centres[first + 1] = centres[parents[first]] + spans[first] / 2
    return centres
