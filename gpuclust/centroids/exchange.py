"""Hartigan's exchanges between each row's nearest centres: two of them, or a shortlist.

Lloyd's rule ignores that a row pulls its own centre toward it. Hartigan's (1975) counts that in: taking a row of
weight w from a cluster of mass m saves w m / (m - w) times its squared distance, and giving it to another costs
w m / (m + w) times that one's. With few rows to a cluster this lowers the loss by more than further passes would,
and with a few candidates to a row its cost does not grow with k.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from gpuclust.backend.hartigan_cost import growth, spherical_growth
from gpuclust.backend.protocol import Array
from gpuclust.centroids.replayed import ReplayedBatches
from gpuclust.centroids.steps import Sums, squared_lengths
from gpuclust.data.executor import Batch, Chunk, Executor

# The rows of a batch move at once, each as if the others stayed. That errs little if they are a small fraction.
BATCHES = 4


Search = Callable[[Array, Array, Array], Array]  # See `FusedSteps.shortlist_search`.


def exchange(
    executor: Executor, sums: Sums, choices: Array, search: Search | None, sweeps: int, spherical: bool, seed: int
) -> None:
    """Improve, in place, the `sums` of the clusters choices[0]. Without a `search`, a row may go to choices[1].

    The executor is resident, so that its rows keep their numbers.
    """
    replayed = ReplayedBatches.of(executor, BATCHES)

    def step(batch: Batch, _inputs: object = None) -> None:
        batch.fold(partial(_exchange_rows, choices, search, spherical), sums)

    for sweep in range(sweeps):
        if replayed:
            for run in replayed.one_pass(executor, seed + sweep):
                run(None, step)
        else:
            for batch in executor.batches(BATCHES, seed + sweep):
                step(batch)


def _exchange_rows(choices: Array, search: Search | None, spherical: bool, chunk: Chunk, sums: Sums) -> None:
    backend, xp = chunk.backend, chunk.backend.xp
    rows: Array = chunk.rows
    own, weights = choices[0][rows], xp.ones(len(rows)) if chunk.weights is None else chunk.weights
    other = search(rows, own, weights) if search else choices[1][rows]
    pays = own != other
    if not search:
        pays &= _lowers_loss(chunk, sums, own, other, weights, spherical)
    # No cluster may lose all its rows, which would leave it a mean of rounding errors.
    pays &= backend.sum_by_label(own, weights * pays, len(sums.mass))[own] < 0.999 * sums.mass[own]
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


def _lowers_loss(chunk: Chunk, sums: Sums, own: Array, other: Array, weights: Array, spherical: bool) -> Array:
    backend, xp = chunk.backend, chunk.backend.xp
    means, divisor = backend.zeros(*sums.rows.shape), xp.where(sums.mass > 0, sums.mass, 1.0)[:, None]
    backend.by_blocks(lambda part: xp.divide(sums.rows[part], divisor[part], out=means[part]), *means.shape)
    squares = squared_lengths(xp, means) if spherical else None

    def cost(labels: Array, added: Array) -> Array:
        terms = sums.mass[labels], added, chunk.points.squared_to(means, labels, chunk.rows)
        return growth(*terms) if squares is None else spherical_growth(*terms, squares[labels])

    return (cost(own, -weights) + cost(other, weights) < 0) & (sums.mass[other] > 0)
