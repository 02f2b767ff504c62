"""Binding a Dataset to a backend: whole if the memory budget allows, else as a stream or on a cluster."""

from functools import partial
from typing import Any

import numpy as np

from gpuclust.backend import dask_client
from gpuclust.backend.arrays import on_gpu
from gpuclust.backend.protocol import Backend, Points
from gpuclust.backend.routes import take_route
from gpuclust.backend.sparse_points import points_of
from gpuclust.config import chosen_cluster, memory_budget, require_memory
from gpuclust.data.checkpoint import remembered, require_same
from gpuclust.data.dask_dataset import DaskArrayDataset
from gpuclust.data.dataset import ArrayDataset, Dataset, digest
from gpuclust.data.executor import Executor, ResidentExecutor
from gpuclust.data.sparse_dataset import densify
from gpuclust.data.stream import STEP_BYTES_PER_ROW, StreamedExecutor
from gpuclust.errors import DeviceError, RowError

# Rows are held whole if they leave the rest of the budget to the model.
RESIDENT_FRACTION = 0.8
MAX_SPARSE_DENSITY, FEW_VALUES = 1 / 8, 2**16


def open_executor(
    dataset: Dataset,
    backend: Backend,
    *,
    unit_rows: bool = False,
    weights: np.ndarray | None = None,
    one_pass: bool = False,
    keep_sparse: bool = False,
) -> Executor:
    """With `one_pass`, the executor keeps nothing for later passes, and only `map` and `fold` are fast.

    With `keep_sparse`, the caller's steps can work on SparsePoints.
    """
    client = cluster_for(dataset)
    require_same(
        "executor",
        lambda: {"the weights": digest([] if weights is None else [weights]), "the use of Dask": str(not client)},
    )
    if keep_sparse and stays_sparse(dataset, backend):
        return ResidentExecutor(backend, _read_points(dataset, backend, unit_rows, True), dataset.dtype, weights)
    open_local = partial(_open_local, backend, unit_rows, one_pass)
    if client is None:
        return open_local(dataset, weights)
    from gpuclust.data.cluster import ClusterExecutor

    return ClusterExecutor(client, dataset, backend, weights, open_local)


def stays_sparse(dataset: Dataset, backend: Backend) -> bool:
    """Whether the rows are sparse, and not so few or so full that the dense kernels serve them better."""
    if (matrix := dataset.sparse()) is None:
        return False
    is_full = len(dataset) * dataset.shape[1] <= max(matrix.nnz / MAX_SPARSE_DENSITY, FEW_VALUES)
    fits = is_full and 2 * resident_bytes(dataset, backend) <= min(memory_budget(), backend.memory_budget())
    preferred = "dense" if fits else "csr"
    return take_route("sparse input", preferred, ("csr", "dense")) == "csr"


def cluster_for(dataset: Dataset) -> Any:
    """The Dask client whose workers are to read the dataset, or None."""
    if isinstance(dataset, ArrayDataset) or dataset.sparse() is not None:
        return None
    return dask_client() if isinstance(dataset, DaskArrayDataset) else chosen_cluster()


def _open_local(
    backend: Backend, unit_rows: bool, one_pass: bool, dataset: Dataset, weights: np.ndarray | None
) -> Executor:
    _require_device(backend)
    # The budgets decide how rows are grouped, and so the result: a resumed fit keeps those it began with.
    on_host, on_device = remembered("budgets", [memory_budget(), backend.memory_budget()])
    fits = resident_bytes(dataset, backend) + len(dataset) * STEP_BYTES_PER_ROW <= RESIDENT_FRACTION * on_device
    if not isinstance(dataset, ArrayDataset):
        fits = fits and not one_pass and len(dataset) * dataset.row_bytes <= RESIDENT_FRACTION * on_host
    # Many passes over sparse rows would need a dense copy on disk. Reading them whole is refused if it is too large.
    if fits or (not one_pass and dataset.sparse() is not None):
        return ResidentExecutor(backend, _read_points(dataset, backend, unit_rows), dataset.dtype, weights)
    return StreamedExecutor(dataset, backend, unit_rows, weights, one_pass, min(on_host, on_device))


def all_points(
    dataset: Dataset, backend: Backend, *, unit_rows: bool = False, job: str = "This method", keep_sparse: bool = False
) -> Points:
    """All rows on the device, checked, for a `job` that needs them at once. Past the budget it is refused."""
    if keep_sparse and stays_sparse(dataset, backend):
        return _read_points(dataset, backend, unit_rows, True)
    require_memory(
        resident_bytes(dataset, backend),
        f"{job} takes all {len(dataset):,} rows at once, which",
        "raise the budget, or fit on a sample (--sample, or X[rows]) and predict the rest",
        backend.memory_budget(),
    )
    return _read_points(dataset, backend, unit_rows)


def _read_points(dataset: Dataset, backend: Backend, unit_rows: bool, sparse: bool = False) -> Points:
    _require_device(backend)
    try:
        matrix = dataset.sparse()
        values = dataset.read() if matrix is None else matrix if sparse else densify(matrix)
        return points_of(values, backend, unit_rows)
    except RowError as error:
        raise dataset.locate(error) from None


def _require_device(backend: Backend) -> None:
    """Work that was meant for a GPU, and that no Dask worker takes, must not fall to the CPU unnoticed."""
    if error := backend.missing_gpu:
        raise DeviceError(
            "This work runs on a machine without the GPU that was asked for. Dask's workers take only the passes over "
            f"files and Dask arrays; device='auto' uses GPUs where there are any. {error}"
        )


def resident_bytes(dataset: Dataset, backend: Backend) -> int:
    """What holding all rows allocates on the backend's device."""
    held = dataset.values if isinstance(dataset, ArrayDataset) else None
    prepared, _ = backend.points_bytes(dataset.shape[1], dataset.dtype, on_gpu(held))
    usable = isinstance(held, np.ndarray) and held.strides[1] == held.itemsize
    return len(dataset) * (prepared + (dataset.row_bytes if backend.on_host and not usable else 0))
