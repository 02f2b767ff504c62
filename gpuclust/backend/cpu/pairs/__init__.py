"""Distances and exact searches between rows, in Numba. `cpu_index.py` is the way in."""
