"""Rows on a device, and the search for their nearest centres. The other protocols are written in these terms."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

Array: TypeAlias = Any  # A NumPy or a CuPy array, whichever the backend at hand uses.

# Squares and their sums must stay finite in float64.
LARGEST_VALUE = 1e150


class Detail(IntEnum):
    """How much a nearest-centre search returns. Each level includes those before it."""

    LABELS = 0
    DISTANCES = 1
    RUNNER_UP = 2


class Assignment(NamedTuple):
    """One entry for each row searched. What the `Detail` leaves out is None."""

    labels: Array  # int32
    squared: Array  # float64 squared distance to the nearest centre
    runner_up: Array  # float64 squared distance to the second nearest; huge or infinite if there is none
    second: Array = None  # int32 label of that second nearest; any label if there is none


class Points(Protocol):
    """Checked rows on a device, in their own dtype, with the quantized copy (int8 or fp16) that filters searches.

    Wherever `rows` appears it is an int64 device array of row numbers, or None for all rows.
    """

    values: Array  # the rows as they were given, on the device; None in quantized points

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def rounding(self) -> float:
        """The mean squared distance between a row and its quantized copy, in the data's own units."""

    def quantized(self) -> Points:
        """The quantized copy alone, which holds no reference to the original rows and is quicker to read and search.

        Its rows are the decoded ones. A backend that keeps no copy of these rows returns `self`, with `rounding` 0.
        """

    def take(self, rows: Array | None = None) -> Array:
        """The rows as float64, of unit length if the points were made so."""

    def nearest(
        self, centres: Array, rows: Array | None = None, detail: Detail = Detail.LABELS, penalties: Array | None = None
    ) -> Assignment:
        """The nearest of the (k, d) float64 `centres` by direct float64 differences, ties to the lower index.

        penalties[j] (float64, finite, not negative) is added to every squared distance to centre j, returned ones too.
        """

    def estimate_nearest(
        self,
        centres: Array,
        rows: Array | None = None,
        detail: Detail = Detail.LABELS,
        penalties: Array | None = None,
        slack: float = 0.0,
    ) -> Assignment:
        """`nearest`, except that quantized points answer from the low-precision filter, with no refinement.

        They may also skip some centres, if that adds about the fraction `slack` to the sum of the distances.
        """

    def squared_to(self, centres: Array, labels: Array, rows: Array | None = None) -> Array:
        """For each i, the float64 squared distance from row rows[i] to centres[labels[i]] (int32 labels)."""

    def add_sums(
        self, sums: Array, mass: Array, labels: Array, rows: Array | None = None, weights: Array | None = None
    ) -> None:
        """For each i, add weights[i] * row rows[i] to sums[labels[i]] and weights[i] to mass[labels[i]], in place.

        Labels are int32, and negative ones are skipped.
        `sums`, `mass` and `weights` (any sign; None for ones) are float64. Equal calls give equal bits.
        """


# A backend's primitives take its own class of Points, so a protocol whose methods take Points is generic in it.
OwnPoints = TypeVar("OwnPoints", bound=Points, contravariant=True)
