"""What `backend.layout` offers."""

from typing import Protocol


class LayoutPrimitives(Protocol):
    """The steps of UMAP's layout."""
