"""`SparsePrimitives` on the CPU."""
