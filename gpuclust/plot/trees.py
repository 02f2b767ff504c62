"""The dendrogram."""

from typing import Any

import numpy as np
from scipy.cluster import hierarchy

from gpuclust.errors import import_extra
from gpuclust.plot.style import INK, axes, colour, fitted, label_codes, literal

# SciPy lays the tree out by recursion, and more leaves could not be told apart anyway.
MAX_LEAVES = 500
NAMED_LEAVES = 60


def dendrogram(model: Any, *, leaves: int = 30, names: Any = None, ax: Any = None) -> Any:
    """The top of the hierarchy of a fitted model, or of a linkage matrix in SciPy's form, down to `leaves` branches.

    A branch shows its size in brackets, and a single row its number or its entry of `names`. A model's branches are
    coloured by cluster, where all their rows are in one.
    """
    is_model = hasattr(model, "fit")
    linkage = np.asarray(fitted(model, "linkage_matrix_", "a hierarchical model") if is_model else model, np.float64)
    if not 2 <= leaves <= MAX_LEAVES:
        raise ValueError(f"leaves must be from 2 to {MAX_LEAVES}, not {leaves}.")
    hierarchy.is_valid_linkage(linkage, throw=True, name="model")
    n = len(linkage) + 1
    if names is not None and len(names) != n:
        raise ValueError(f"There are {n:,} rows, but {len(names):,} names.")
    # Parts that never join, as in HDBSCAN, merge at infinity: draw that above the rest.
    heights = linkage[:, 2]
    top = 1.15 * heights.max(where=np.isfinite(heights), initial=0) or 1
    linkage = np.column_stack([linkage[:, :2], np.minimum(heights, top), linkage[:, 3]])
    shared = _shared_labels(linkage, label_codes(model, n)[1]) if is_model else np.full(2 * n - 1, -1)
    layout = hierarchy.dendrogram(
        linkage,
        min(leaves, n),
        "lastp",
        no_plot=True,
        link_color_func=lambda node: INK if shared[node] < 0 else colour(shared[node]),
    )
    links, ends, ax = np.stack([layout["icoord"], layout["dcoord"]], axis=2), layout["leaves"], axes(ax)
    lines = import_extra("matplotlib.collections", "plot").LineCollection
    ax.add_collection(lines(links, colors=layout["color_list"], linewidths=1.2))
    names = np.arange(n) if names is None else np.asarray(names, object)
    texts = [literal(names[end]) if end < n else f"({linkage[end - n, 3]:,.0f})" for end in ends]
    ticks = 10 * np.arange(len(ends)) + 5
    ax.set_xticks(*((ticks, texts) if len(ends) <= NAMED_LEAVES else ([], [])), rotation=90, fontsize="small")
    ax.set(xlim=(0, 10 * len(ends)), ylim=(0, 1.05 * links[:, :, 1].max() or 1), ylabel="height")
    return ax


def _shared_labels(linkage: np.ndarray, codes: np.ndarray) -> list[int]:
    """For each node, the label of all its rows but noise; -1 if all are noise, and -2 if they differ."""
    shared = codes.tolist()
    for first, second in zip(*linkage[:, :2].astype(np.int64).T.tolist(), strict=True):
        a, b = shared[first], shared[second]
        shared.append(a if a == b or b == -1 else b if a == -1 else -2)
    return list(shared)
