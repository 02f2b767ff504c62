"""What an algorithm may ask of a backend. `cpu/` and `cuda/` each provide it once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from enum import IntEnum
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from gpuclust.backend.ann_protocol import AnnPrimitives
    from gpuclust.backend.gaussian_protocol import GaussianPrimitives
    from gpuclust.backend.layout_protocol import LayoutPrimitives
    from gpuclust.backend.pairs_protocol import PairPrimitives
    from gpuclust.backend.sparse_protocol import SparsePrimitives
    from gpuclust.backend.subcluster_protocol import SubclusterPrimitives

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
    """Checked rows on a device, in their own dtype, with the narrow copy that screens them.

    Wherever `rows` appears it is an int64 device array of row numbers, or None for all rows.
    """

    values: Array  # the rows as they were given, on the device; None once narrowed

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def rounding(self) -> float:
        """The mean squared distance between a row and its narrow copy, in the data's own units."""

    def quantized(self) -> Points:
        """The narrow copy alone, as Points that hold no reference to the original rows.

        They are quicker to read and search, and their answers are estimates: `nearest` trusts the screen.
        A backend that keeps no narrow copy of these rows returns `self`, with a `rounding` of 0.
        """

    def take(self, rows: Array | None = None) -> Array:
        """The rows as float64, of unit length if the points were made so."""

    def nearest(
        self,
        centres: Array,
        rows: Array | None = None,
        detail: Detail = Detail.LABELS,
        penalties: Array | None = None,
        slack: float = 0.0,
    ) -> Assignment:
        """The nearest of the (k, d) float64 `centres` by direct float64 differences, ties to the lower index.

        penalties[j] (float64, finite, not negative) is added to every squared distance to centre j, returned ones too.
        Narrowed points may pass over some centres, if that adds about the share `slack` to the sum of the distances.
        """

    def squared_to(self, centres: Array, labels: Array, rows: Array | None = None) -> Array:
        """For each i, the float64 squared distance from row rows[i] to centres[labels[i]] (int32 labels)."""

    def add_sums(
        self,
        sums: Array,
        mass: Array,
        labels: Array,
        rows: Array | None = None,
        weights: Array | None = None,
    ) -> None:
        """For each i, add weights[i] * row rows[i] to sums[labels[i]] and weights[i] to mass[labels[i]], in place.

        Labels are int32, and negative ones are skipped.
        `sums`, `mass` and `weights` (any sign; None for ones) are float64. Equal calls give equal bits.
        """


class Backend(ABC):
    """One device. Families of primitives are imported on first use, to keep start-up short."""

    name: str  # "cpu" or "cuda:N": what an estimator reports as `device_`
    xp: Any  # NumPy or CuPy
    package: str  # the package that holds this backend's primitives
    uses_slack = True  # whether `Points.nearest` is quicker with slack
    launch_cost = 1.0  # roughly how many times the CPU's work a search does in the time that a call from Python takes

    @abstractmethod
    def active(self) -> AbstractContextManager[object]:
        """The context that all work on this backend runs in."""

    @abstractmethod
    def asarray(self, values: Any, dtype: Any = None) -> Array:
        """A C-contiguous array on this device, from the host or any device. It copies only if it must."""

    @abstractmethod
    def memory_budget(self) -> int:
        """Bytes that a job may allocate on this device."""

    @abstractmethod
    def matmul(self, left: Array, right: Array) -> Array:
        """The product of two matrices, on all threads, with the same bits whatever their number."""

    def by_blocks(self, task: Callable[[slice], object], rows: int, n_features: int) -> None:
        """Call `task` on slices that cover `rows` independent rows of `width` values, as suits the device."""
        task(slice(0, rows))

    def block_values(self, for_cache: int) -> int:
        """How many float64 values a block of array operations should have, if `for_cache` suit a CPU's cache."""
        return for_cache

    @abstractmethod
    def sum_by_label(self, labels: Array, values: Array, count: int) -> Array:
        """`bincount(labels, values, count)` for float64 values and labels below `count`, with repeatable bits."""

    @abstractmethod
    def points(self, values: Any, unit_rows: bool = False) -> Points:
        """Prepare a numeric (n, d) array from the host or any device, which is neither changed nor widened.

        With `unit_rows`, every row is read as x / |x|. Raises `unusable_row` for the first row that has a
        value that is not finite or is beyond LARGEST_VALUE, or that is zero under `unit_rows`.
        """

    @abstractmethod
    def points_bytes(self, n_features: int, dtype: np.dtype[Any], on_device: bool) -> tuple[int, int]:
        """Bytes for each row that `points` allocates, and how many of them `quantized` keeps (0: no narrow copy).

        `on_device` says that the rows are on a GPU already.
        """

    @property
    @abstractmethod
    def pairs(self) -> PairPrimitives:
        """Distances and exact searches between rows."""

    @property
    @abstractmethod
    def gaussian(self) -> GaussianPrimitives:
        """The E-step of a Gaussian mixture."""

    @property
    @abstractmethod
    def subclusters(self) -> SubclusterPrimitives:
        """The steps of the default k-means."""

    @property
    @abstractmethod
    def ann(self) -> AnnPrimitives:
        """The steps of the approximate neighbour search."""

    @property
    @abstractmethod
    def sparse(self) -> SparsePrimitives:
        """Products with sparse matrices."""

    @property
    @abstractmethod
    def layout(self) -> LayoutPrimitives:
        """The steps of UMAP's layout."""

    def __reduce__(self) -> tuple[Any, tuple[str]]:
        """Travel by name, so that a Dask worker uses a device of its own."""
        return import_module("gpuclust.backend").get_backend, (self.name,)

    def __deepcopy__(self, _memo: object) -> Self:
        return self
