"""Exact and approximate neighbour search, and precomputed distances."""
