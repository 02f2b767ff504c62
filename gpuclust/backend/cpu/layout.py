"""`LayoutPrimitives` on the CPU."""
