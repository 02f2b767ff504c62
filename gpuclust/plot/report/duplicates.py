"""The report of a deduplication: dropped rows beside the rows that they repeat."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from gpuclust.data.seeds import generator
from gpuclust.plot.report.excerpt import Reader, as_text, take_excerpt
from gpuclust.plot.report.render import Figure, Heading, count_of, render

MAX_PAIRS = 20_000
BINS = 50


class Pairs(NamedTuple):
    """Arrays have an entry for each dropped row, and the readers of ids take places in them."""

    total: int  # rows, dropped or not
    similarity: np.ndarray
    is_match: np.ndarray  # whether the row was dropped for a row of another set
    dropped_ids: Reader
    kept_ids: Reader
    dropped_at: dict[float, int]
    texts: Reader | None = None
    # The rows to pass to `texts`, or -1 for one that it does not have.
    dropped_rows: np.ndarray = np.empty(0, np.int64)
    kept_rows: np.ndarray = np.empty(0, np.int64)


def duplicates_page(pairs: Pairs, heading: Heading, seed: Any = 0) -> bytes:
    total, similarity, count = pairs.total, pairs.similarity, len(pairs.similarity)
    offered = generator(seed).choice(count, min(count, MAX_PAIRS), replace=False)
    columns = {"droppedId": pairs.dropped_ids(offered), "keptId": pairs.kept_ids(offered)}
    if pairs.texts:
        for name, rows in (("droppedText", pairs.dropped_rows[offered]), ("keptText", pairs.kept_rows[offered])):
            columns[name] = pc.if_else(rows >= 0, as_text(pairs.texts(np.maximum(rows, 0))), "")
    excerpt = take_excerpt(columns, 0)
    shown = offered[: excerpt.size]
    order = np.lexsort((shown, similarity[shown]))
    # The bins are whole multiples of a round width, and the last one ends at 1.
    span = max(1 - similarity.min(initial=1), 1e-3)
    width = next(step for step in np.outer(10.0 ** np.arange(-4, 0), (1, 2, 5)).flat if step * BINS >= span)
    edges = np.round(1 - width * np.arange(np.ceil(span / width - 1e-9), -1, -1), 6)
    data = {
        "pairs": {
            **{name: column.take(order).to_pylist() for name, column in excerpt.columns.items()},
            "similarity": similarity[shown[order]].tolist(),
            "isMatch": pairs.is_match[shown[order]].tolist(),
        },
        "dropped": count,
        "edges": edges.tolist(),
        "counts": np.histogram(np.clip(similarity, edges[0], 1), edges)[0].tolist(),
        "cut": excerpt.cut,
    }
    counts = [
        count_of(total, "row"),
        Figure("kept", f"{total - count:,}"),
        Figure("dropped", f"{count:,}", f"{count / total:.1%}"),
    ]
    thresholds = [
        (f"{level:g}", f"{dropped:,}", f"{dropped / total:.1%}") for level, dropped in pairs.dropped_at.items()
    ]
    return render("duplicates.html", heading, counts, data, thresholds=thresholds)
