"""`SparsePrimitives` on a GPU."""
