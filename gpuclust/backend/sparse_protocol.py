"""What `backend.sparse` offers."""

from typing import Protocol


class SparsePrimitives(Protocol):
    """Products with sparse matrices."""
