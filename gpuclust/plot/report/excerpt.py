"""The ids and texts that a page holds, cut so that it stays small and quick to open."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# With plotly.js, which takes 5 MB, a page stays under 25 MB.
DATA_BYTES = 18_500_000
ROW_BYTES = 40  # for the numbers of a row
# Texts are cut to the first of these lengths that fits. Rather than go below FAIR_CUT, the page holds fewer rows.
CUTS, FAIR_CUT = (1000, 700, 500, 350, 250, 120, 60, 30), 250

Reader = Callable[[np.ndarray], Iterable[Any]]  # from row numbers, in any order, to their values


class Excerpt(NamedTuple):
    columns: dict[str, pa.Array]  # of the first `size` rows that were offered
    size: int
    cut: int | None  # the length at which texts were cut, if any was


def take_excerpt(values: dict[str, Iterable[Any]], required: int, max_bytes: int = DATA_BYTES) -> Excerpt:
    """As many rows of these columns as fit, from the first on, and at least `required` and one more."""
    whole = {name: as_text(column) for name, column in values.items()}
    for cut in CUTS:
        columns = {name: _shortened(column, cut) for name, column in whole.items()}
        ends = np.cumsum(ROW_BYTES + sum(map(_page_bytes, columns.values())))
        if not len(ends) or ends[-1] <= max_bytes or (cut <= FAIR_CUT and ends[required] <= max_bytes / 2):
            break
    count = min(max(int(np.searchsorted(ends, max_bytes, "right")), required + 1), len(ends))
    is_cut = any(pc.any(pc.greater(pc.utf8_length(column), cut)).as_py() for column in whole.values())
    return Excerpt({name: column[:count] for name, column in columns.items()}, count, cut if is_cut else None)


def start_of(texts: pa.Array) -> pa.Array:
    """As much of each text as a page may need."""
    return pc.utf8_slice_codeunits(texts, 0, CUTS[0] + 1)


def as_text(values: Iterable[Any]) -> pa.Array:
    """Ids are text too, so that none is rounded to a JavaScript number."""
    if isinstance(values, pa.Array) and (pa.types.is_integer(values.type) or pa.types.is_large_string(values.type)):
        return start_of(values.cast(pa.large_string()).fill_null(""))

    def text(value: Any) -> bytes:
        if value is None or (isinstance(value, float) and np.isnan(value)):
            return b""
        decoded = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        return decoded[: CUTS[0] + 1].encode(errors="replace")  # A lone surrogate has no UTF-8.

    listed = values.to_pylist() if isinstance(values, pa.Array | pa.ChunkedArray) else values
    return pa.array(map(text, listed), pa.large_string())


def _shortened(texts: pa.Array, cut: int) -> pa.Array:
    is_long = pc.greater(pc.utf8_length(texts), cut)
    return pc.if_else(is_long, pc.utf8_replace_slice(texts, cut, CUTS[0] + 1, "…"), texts)


def _page_bytes(texts: pa.Array) -> np.ndarray:
    """At least the size of each text in the page's JSON, where some characters take an escape of 2 or 6 bytes."""
    short, long = (
        pc.count_substring_regex(texts, kind).to_numpy() for kind in (r'["\\\n\t]', r"[<\x00-\x08\x0b-\x1f]")
    )
    return pc.binary_length(texts).to_numpy() + short + 5 * long + 3
