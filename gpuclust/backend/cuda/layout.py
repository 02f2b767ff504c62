"""`LayoutPrimitives` on a GPU."""
