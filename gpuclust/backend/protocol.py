"""What an algorithm may ask of a backend. `cpu/` and `cuda/` each provide it once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Generic, Self

import numpy as np

from gpuclust.backend.gaussian_protocol import GaussianPrimitives
from gpuclust.backend.group_sums import GroupSumPrimitives
from gpuclust.backend.pairs_protocol import PairPrimitives
from gpuclust.backend.points_protocol import LARGEST_VALUE, Array, Assignment, Detail, OwnPoints, Points
from gpuclust.backend.subcluster_protocol import FusedSteps, ReplayPrimitives, SubclusterPrimitives
from gpuclust.backend.ward_protocol import WardPrimitives
from gpuclust.errors import DeviceError

if TYPE_CHECKING:
    from gpuclust.backend.ann_protocol import AnnPrimitives
    from gpuclust.backend.bits_protocol import BitPrimitives
    from gpuclust.backend.layout_protocol import LayoutPrimitives
    from gpuclust.backend.sparse_protocol import SparsePrimitives
    from gpuclust.backend.sparse_rows_protocol import SparseRowPrimitives

__all__ = ["LARGEST_VALUE", "Array", "Assignment", "Backend", "Detail", "NoGpuError", "Points"]


class NoGpuError(DeviceError):
    """The machine has no NVIDIA driver or no GPU, which for `device="auto"` is nothing to warn of."""


class Backend(ABC, Generic[OwnPoints]):
    """One device. Families of primitives are imported on first use, to keep start-up short."""

    name: str  # "cpu" or "cuda:N": what an estimator reports as `device_`
    xp: Any  # NumPy or CuPy
    on_host = False  # whether its arrays are in the host's memory
    missing_gpu: DeviceError | None = None  # set if a GPU was asked for that only Dask's workers can have
    replay: ReplayPrimitives[OwnPoints] | None = None  # only where a call from Python costs more than its work

    @abstractmethod
    def active(self) -> AbstractContextManager[object]:
        """The context that all work on this backend runs in."""

    def as_caller(self) -> AbstractContextManager[Any]:
        """Called on one thread and entered on another, which then uses the first thread's device and stream."""
        return nullcontext()

    def prefetch(self, values: Any) -> Array:
        """Rows for a later call of `points`, moved to the device by a reading thread while the caller's kernels run."""
        return values

    @abstractmethod
    def asarray(self, values: Any, dtype: Any = None) -> Array:
        """A C-contiguous array on this device, from the host or any device. It copies only if it must."""

    @abstractmethod
    def memory_budget(self) -> int:
        """Bytes that a job may allocate on this device."""

    @abstractmethod
    def matmul(self, left: Array, right: Array) -> Array:
        """The product of two matrices, on all threads, with the same bits whatever their number."""

    def zeros(self, *shape: int) -> Array:
        """float64 zeros, laid out for kernels that go over them again and again."""
        return self.xp.zeros(shape)

    def by_blocks(self, task: Callable[[slice], object], rows: int, n_features: int) -> None:
        """Call `task` on slices that cover `rows` independent rows of `n_features` values, as suits the device."""
        task(slice(0, rows))

    def block_values(self, for_cache: int) -> int:
        """How many float64 values a block of array operations should have, if `for_cache` suit a CPU's cache."""
        return for_cache

    def fused_steps(
        self, points: OwnPoints, weights: Array | None, centres: Array, batch_rows: int, slack: float
    ) -> FusedSteps | None:
        """k-means' steps over these dense points with no Python between them, where the device has that and gains."""
        return None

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
        """Bytes for each row that `points` allocates, and how many of them `quantized` keeps (0: no copy).

        `on_device` says that the rows are on a GPU already.
        """

    @property
    @abstractmethod
    def pairs(self) -> PairPrimitives[OwnPoints]:
        """Distances and exact searches between rows."""

    @property
    @abstractmethod
    def gaussian(self) -> GaussianPrimitives[OwnPoints]:
        """The E-step of a Gaussian mixture."""

    @property
    @abstractmethod
    def subclusters(self) -> SubclusterPrimitives[OwnPoints]:
        """The steps of the default k-means."""

    @property
    @abstractmethod
    def ward(self) -> WardPrimitives:
        """The search for the cheapest merges under Ward's criterion."""

    @property
    @abstractmethod
    def group_sums(self) -> GroupSumPrimitives[OwnPoints]:
        """Sums of distances by cluster, for the silhouette."""

    @property
    @abstractmethod
    def ann(self) -> AnnPrimitives[OwnPoints]:
        """The steps of the approximate neighbour search."""

    @property
    @abstractmethod
    def sparse(self) -> SparsePrimitives:
        """Products with sparse matrices."""

    @property
    @abstractmethod
    def sparse_rows(self) -> SparseRowPrimitives:
        """Distances and sums of sparse rows."""

    @property
    @abstractmethod
    def bits(self) -> BitPrimitives:
        """Hamming distances between rows of bits."""

    @property
    @abstractmethod
    def layout(self) -> LayoutPrimitives:
        """The steps of UMAP's layout."""

    @abstractmethod
    def __reduce__(self) -> str | tuple[Any, ...]:
        """Travel by name, so that a Dask worker uses a device of its own."""

    def __deepcopy__(self, _memo: object) -> Self:
        return self
