"""`AnnPrimitives` on a GPU."""
