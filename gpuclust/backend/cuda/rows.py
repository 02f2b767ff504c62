"""Describing a matrix on the device to the kernels. See kernels/rows.cuh."""

from functools import cache
from typing import Any

import cupy
import numpy as np

from gpuclust.backend.cuda.launch import Kernel, Struct
from gpuclust.backend.protocol import Array

# In the order of `Rows::typed`.
DTYPES = (
    *("float64", "float32", "float16", "bfloat16"),
    *("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"),
)

GATHER = Kernel("prepare.cu", "gather_rows")


class Rows(Struct):
    """Row i is values[i] * (factors[i] or factor) + shift. `values` is of one of DTYPES, each row contiguous."""

    def __init__(
        self, values: Array, factors: Array | None = None, factor: float = 1.0, shift: Array | None = None
    ) -> None:
        self.values, self.n_features = values, values.shape[1]
        super().__init__(
            stored=values.data.ptr,
            factors=factors,
            shift=shift,
            factor=factor,
            stride=values.strides[0] // values.itemsize,
            kind=_kind(values.dtype),
            n_features=np.int32(self.n_features),
        )

    def gather(self, numbers: Array | None = None) -> Array:
        """The rows with these int64 numbers, or all, as float64."""
        out = cupy.empty((len(self.values if numbers is None else numbers), self.n_features))
        GATHER.over_threads(out.size, self, numbers, len(out), out)
        return out


@cache  # A dtype works out its name each time, which takes as long as a launch.
def _kind(dtype: np.dtype[Any]) -> np.int32:
    return np.int32(DTYPES.index(dtype.name))
