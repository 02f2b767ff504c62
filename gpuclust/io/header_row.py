"""Whether the first full row of a text table is its header, when it has numbers in it."""

import re
from collections.abc import Sequence

import numpy as np

from gpuclust.io.column_kinds import MISSING, are_numbers, holds_data

ROWS_JUDGED, COLUMNS_JUDGED = 16, 256
MIN_NUMBERS_FOR_ORDER = 8  # One row of data in 20,000 has so many in order by chance.
HEADING = re.compile(
    r"(sample|name|id|index|label|class|key|row|item|subject|gene|cell|date|time|wavelength|wavenumber|spectrum"
    r"|country|region|file|unnamed: 0)s?([ _]?(id|name))?",
    re.IGNORECASE,
)


def is_header(top: Sequence[str], body: Sequence[Sequence[str]]) -> bool | None:
    """None if `top` could be either. `body` holds the first full rows below it."""
    if not body or len(top) != len(body[0]):
        return not any(map(holds_data, top))
    top, body = top[:COLUMNS_JUDGED], [row[:COLUMNS_JUDGED] for row in body[:ROWS_JUDGED]]
    columns = list(zip(*body, strict=True))
    numeric = [place for place, cells in enumerate(columns) if are_numbers(cells) or holds_data(cells[0])]
    numbers = [place for place in numeric if holds_data(top[place])]
    words = [place for place in numeric if place not in numbers and not MISSING.fullmatch(top[place])]
    if not any(map(holds_data, top)):
        return bool(words) or not any(top[place] for place in numeric)  # A row of NaN is data.
    if len(words) > len(numbers):
        return True
    values = _floats([top[place] for place in numbers])
    if not numbers or not np.isfinite(values).all() or len(set(values)) < len(values):
        return False
    rows = np.array([_floats([row[place] for place in numbers]) for row in body])
    are_whole = all(top[place].isdecimal() for place in numbers)
    fractions = [not row[place].strip().lstrip("-").isdecimal() for row in body for place in numbers]
    labels = [place for place in range(len(top)) if place not in numbers]
    has_heading = any(HEADING.fullmatch(top[place]) or (place == 0 and not top[0]) for place in labels)

    # pandas heads unnamed columns 0, 1, 2..., and people head them with years.
    if are_whole and (np.diff(values) == 1).all() and (values[0] == 0 or 1800 < values[0] < 2200):
        if not (words or has_heading) and rows[0, 0] == values[-1] + 1 and (np.diff(rows[0]) == 1).all():
            return False  # The count goes on in the next row.
        if words or has_heading or len(values) >= MIN_NUMBERS_FOR_ORDER or (any(fractions) and len(values) > 1):
            return True
        return False if len(values) == 1 and values[0] else None
    if are_whole and 0 in words and any(fractions):
        return True
    # Wavelengths, times and doses are in order, as rows of measurements seldom are.
    is_in_order = _is_in_order(values)
    if is_in_order and len(values) >= MIN_NUMBERS_FOR_ORDER and not any(map(_is_in_order, rows)):
        return True
    is_far = len(rows) >= 4 and _is_far_outside(values, rows)
    if has_heading:
        return True if is_in_order and (is_far or any(HEADING.fullmatch(top[place]) for place in labels)) else None
    is_doubtful = (
        (is_far and (values[0] < values[-1] or len(values) > 2) and (is_in_order or are_whole))
        or (are_whole and len(values) > 2 and len(rows) > 2 and all(fractions))
        or (len(values) > 3 and _is_evenly_spaced(values) and not any(map(_is_evenly_spaced, rows)))
    )
    return None if is_doubtful else False


def _floats(cells: Sequence[str]) -> np.ndarray:
    """NaN for what is no plain number."""
    plain = re.compile(r"\s*[-+]?\d+([.,]\d*)?(e[-+]?\d+)?\s*", re.IGNORECASE)
    return np.array([float(cell.replace(",", ".")) if plain.fullmatch(cell) else np.nan for cell in cells])


def _is_in_order(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())


def _is_evenly_spaced(values: np.ndarray) -> bool:
    return bool(np.allclose(np.diff(values), values[1] - values[0]))


def _is_far_outside(values: np.ndarray, rows: np.ndarray) -> bool:
    """Whether each value lies outside the range of all the rows, by more than three times its length.

    Rows are often sorted by cluster, so a column's own first values say little about its range.
    """
    low, high = np.fmin.reduce(rows, axis=None), np.fmax.reduce(rows, axis=None)
    return bool((np.maximum(low - values, values - high) > 3 * (high - low)).all())
