"""Communities of the neighbour graph: Leiden and AutoCluster."""
