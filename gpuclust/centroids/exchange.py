"""Hartigan's exchanges between each row's two nearest centres.

Lloyd's rule ignores that a row pulls its own centre toward it. Hartigan's (1975) counts that in: taking a row of
weight w from a cluster of mass m saves w m / (m - w) times its squared distance, and giving it to another costs
w m / (m + w) times that one's. With few rows to a cluster this lowers the loss by more than further passes would,
and with two candidates to a row its cost does not grow with k.
"""

from functools import partial
from typing import Any

import numpy as np

from gpuclust.backend.protocol import Array
from gpuclust.backend.subcluster_protocol import TINY
from gpuclust.centroids.replayed import ReplayedBatches
from gpuclust.centroids.steps import Sums, squared_lengths
from gpuclust.data.executor import Batch, Chunk, Executor

# The rows of a batch move at once, each as if the others stayed. That errs little if they are a small fraction.
BATCHES = 4


def exchange(executor: Executor, sums: Sums, choices: Array, sweeps: int, spherical: bool, seed: int) -> None:
    """Improve, in place, the `sums` of the clusters choices[0]. Row i's other cluster is choices[1, i].

    The executor is resident, so that its rows keep their numbers.
    """
    replayed = ReplayedBatches.of(executor, BATCHES)

    def step(batch: Batch, _inputs: object = None) -> None:
        batch.fold(partial(_exchange_rows, choices, spherical), sums)

    for sweep in range(sweeps):
        if replayed:
            for run in replayed.one_pass(executor, seed + sweep):
                run(None, step)
        else:
            for batch in executor.batches(BATCHES, seed + sweep):
                step(batch)


def _exchange_rows(choices: Array, spherical: bool, chunk: Chunk, sums: Sums) -> None:
    backend, xp = chunk.backend, chunk.backend.xp
    rows: Array = chunk.rows
    centres, divisor = backend.zeros(*sums.rows.shape), xp.where(sums.mass > 0, sums.mass, 1.0)[:, None]
    backend.by_blocks(lambda part: xp.divide(sums.rows[part], divisor[part], out=centres[part]), *centres.shape)
    weights = xp.ones(len(rows)) if chunk.weights is None else chunk.weights
    squares = squared_lengths(xp, centres) if spherical else None

    def growth(labels: Array, added: Array) -> Array:
        squared = chunk.points.squared_to(centres, labels, rows)
        return _growth(xp, sums.mass[labels], added, squared, None if squares is None else squares[labels])

    own, other = choices[0][rows], choices[1][rows]
    pays = (growth(own, -weights) + growth(other, weights) < 0) & (sums.mass[other] > 0) & (own != other)
    # No cluster may lose all its rows, which would leave it a mean of rounding errors.
    pays &= backend.sum_by_label(own, weights * pays, len(centres))[own] < 0.999 * sums.mass[own]
    if backend.replay:
        # Listing the rows that move would wait for the device, so the others get a label that sums skip.
        for labels, signed in ((own, -weights), (other, weights)):
            chunk.points.add_sums(sums.rows, sums.mass, xp.where(pays, labels, np.int32(-1)), rows, signed)
        choices[0][rows], choices[1][rows] = xp.where(pays, other, own), xp.where(pays, own, other)
    elif len(moved := xp.flatnonzero(pays)):
        rows, own, other, weights = rows[moved], own[moved], other[moved], weights[moved]
        twice, signed = xp.concatenate([rows, rows]), xp.concatenate([-weights, weights])
        chunk.points.add_sums(sums.rows, sums.mass, xp.concatenate([own, other]), twice, signed)
        choices[0][rows], choices[1][rows] = other, own


def _growth(xp: Any, mass: Array, added: Array, squared: Array, centre_square: Array | None) -> Array:
    """By how much a cluster's loss grows when a row joins it with the weight `added`, which may be negative."""
    if centre_square is None:
        return added * (mass / xp.maximum(mass + added, 1e-3 * mass + TINY)) * squared
    # On the sphere the loss is mass - |sum|, and a unit row's product with the mean is (1 + |mean|^2 - squared) / 2.
    after = mass * mass * centre_square + added * mass * (1 + centre_square - squared) + added * added
    return added - xp.sqrt(xp.maximum(after, 0.0)) + mass * xp.sqrt(centre_square)
