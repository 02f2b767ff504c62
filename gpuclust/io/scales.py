"""Noticing a column that may not belong with the rest: a year beside f0 to f15, or a timestamp that drowns them."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from gpuclust.io.locations import FileError
from gpuclust.io.shard import Shard
from gpuclust.io.shards import Shards, listing

MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS = 2048, 2**17
MAX_DOMINANT = 4  # More columns of a large scale than this are the data itself.
MIN_ROWS = 5
MIN_SERIES = 8  # Fewer numbered columns than these are no embedding.


def require_comparable_columns(shards: Shards, features: Sequence[str]) -> None:
    """Refuse numeric columns that we chose, if a few of them stand beside a series, or drown the others."""
    # The first rows, and the last that can be reached without reading all before them.
    last = shards.filled[-1]
    places = dict.fromkeys([(shards.first, 0), (last, max(row for row in last.pieces(features) if row < last.rows))])
    rows = np.vstack([sample(shard, tuple(features), start) for shard, start in places])
    if odd := _beside_series(features, rows):
        fault = "may be metadata beside a series of columns"
    else:
        odd, ratio = _dominant(rows[np.isfinite(rows).all(axis=1)])
        fault = f"would decide the clusters alone, with a spread {ratio:,.0f} times that of any other column"
    if not odd:
        return
    names = [features[place] for place in odd]
    others = [name for name in features if name not in names]
    subject, it = ("Columns", "them") if len(names) > 1 else ("Column", "it")
    raise FileError(
        f"{subject} {listing(names)} of {shards.name} {fault}. Leave {it} out with {column_option(others)}, "
        "weigh all columns equally with --standardize, or name all of them to cluster them as they are."
    )


def series_of(name: str) -> str:
    """What f0, f1 and f2 have in common, and a, b and c."""
    return "a to z" if len(name) == 1 and name.isalpha() else re.sub(r"\d[\d.]*", "", name)


def _beside_series(features: Sequence[str], rows: np.ndarray) -> list[int]:
    """The places of the columns that are in no long series, if most are in one. Flags of 0 and 1 do not count."""
    lengths = Counter(series := list(map(series_of, features)))
    is_outside = np.array([lengths[name] < MIN_SERIES for name in series])
    is_odd = is_outside & ~np.isin(np.nan_to_num(rows), (0, 1)).all(axis=0)
    return np.flatnonzero(is_odd).tolist() if is_odd.sum() < (~is_outside).sum() else []


def column_option(names: Sequence[str]) -> str:
    return f"--column {shlex.quote(','.join(names))} (column=[...] in Python)"


@lru_cache(maxsize=1)  # The search for ids has just read the same rows.
def sample(shard: Shard, names: tuple[str, ...], start: int) -> np.ndarray:
    """Some rows of numeric columns from `start` on, as float64, with NaN for what cannot be read."""
    rows = max(MIN_ROWS, min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS // len(names)))
    return next(shard.blocks(names, np.dtype(np.float64), rows, start, min(start + rows, shard.rows), lenient=True))


def _dominant(rows: np.ndarray) -> tuple[list[int], float]:
    """The places of the columns that drown the rest, and how many times more widely they spread.

    A column may also spread widely because it sets tight clusters far apart. So it must spread widely even where its
    values are densest.
    """
    if len(rows) < MIN_ROWS:
        return [], 1.0
    spreads = rows.std(axis=0)
    order = np.argsort(-spreads)[: np.count_nonzero(spreads)]
    is_binary = ((rows == 0) | (rows == 1)).all(axis=0)
    for count in range(min(MAX_DOMINANT, len(order) // 2), 0, -1):
        top, rest = order[:count], order[count:]
        # Beside one or two measurements, or beside flags, a tenfold difference is ordinary.
        margin = 10 if np.count_nonzero(~is_binary[rest]) > 2 else 100
        has_the_variance = spreads[top[-1]] ** 2 > margin * (spreads[rest] ** 2).sum()
        if has_the_variance and all(_densest_range(rows[:, i]) > 1.5 * margin * spreads[rest[0]] for i in top):
            return sorted(top.tolist()), float(spreads[top[-1]] / spreads[rest[0]])
    return [], 1.0


def _densest_range(column: np.ndarray) -> float:
    """The range that the distinct values would have, if all lay as close together as the densest tenth."""
    values = np.unique(column)
    step = max(1, len(values) // 10)
    return float((values[step:] - values[:-step]).min() * (len(values) - 1) / step)
