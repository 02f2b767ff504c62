"""What `backend.ann` offers."""

from typing import Protocol


class AnnPrimitives(Protocol):
    """The steps of the approximate neighbour search."""
