"""`AnnPrimitives` on the CPU."""
