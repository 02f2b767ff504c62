"""The E-step over blocks of rows that fit the cache: scores, responsibilities, then moments.

Scores take one row in each lane, so they run at full width for any k and d. Moments go component by component
over a list of the rows that matter to it. The arrays of `Packed` and `Scratch` set the precision.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backend.cpu.real_tiles import (
    DISTANCE_LINES,
    PRODUCT_LINES,
    add_widened,
    exponential,
    lanes_of,
    panel_of,
    plain_distance_tile,
    product_tile,
    scaled_distance_tile,
)
from gpuclust.backend.gaussian_protocol import LOWEST_SCORE, Moments, Posterior
from gpuclust.host.jit import kernel
from gpuclust.host.rows import Rows, read_row
from gpuclust.host.simd import lane_max, load, maximum, minimum, multiply_add, splat, store, where_less

FULL, TIED, DIAG, SPHERICAL, LABELLED = range(5)
# Columns that are summed before the sum moves to float64.
RUN = 128
WIDTH_BYTES = 128  # four vectors, and a whole number of panels


class Packed(NamedTuple):
    """A Mixture in the order that the tiles read it. "Width" is d padded to a multiple of WIDTH_BYTES."""

    kind: int
    means: np.ndarray  # (k, width)
    origins: np.ndarray  # (triangles, width): what is subtracted from a row before each triangle is applied
    triangles: np.ndarray  # (triangles, size): each factor in strips of PRODUCT_LINES columns, down to the diagonal
    terms: np.ndarray  # (groups, d, 2 DISTANCE_LINES) means and scales; the means are whitened if TIED
    constants: np.ndarray  # (k,) float64; the score is constant - slope * sum of squares
    slopes: np.ndarray  # (k,) float64
    relative_floor: float
    floor: float


class Scratch(NamedTuple):
    """One thread's memory for a block. It starts as zeros, so that padding is finite."""

    row: np.ndarray  # (d,) float64
    lines: np.ndarray  # (block, width) the rows
    panels: np.ndarray  # (block / panel, d + PRODUCT_LINES, panel) the rows, transposed
    centred: np.ndarray  # (d, panel)
    tile: np.ndarray  # (PRODUCT_LINES, panel)
    scores: np.ndarray  # (k padded, block + 8) float64: sums of squares, then scores, then exp(score - best)
    ranks: np.ndarray  # (4, block) float64: each row's best score, runner-up, label and sum of exp(score - best)
    gains: np.ndarray  # (block,) float64: what turns a row's exp(score - best) into its r
    members: np.ndarray  # (block,) int64: the rows that matter to one component
    responsibilities: np.ndarray  # (block,) their r
    deviations: np.ndarray  # (block, width + panel) their sqrt(r) (x - mean)


@kernel(allocates=False)
def e_step(
    rows: Rows, chosen: np.ndarray, weights: np.ndarray, model: Packed, work: Scratch, total: Moments, out: Posterior
) -> None:
    """Add the chosen rows to `total` (padded as the model is), or describe them in `out` if `total` is empty.

    Empty `weights` stand for ones. If the model is LABELLED, `out.labels` are read instead.
    """
    k, block = len(model.means), len(work.lines)
    for first in range(0, len(chosen), block):
        count = min(block, len(chosen) - first)
        _read_block(rows, chosen[first : first + count], work.row, work.lines, work.panels)
        if model.kind == LABELLED:
            for j in range(k):
                for r in range(count):
                    work.scores[j, r] = out.labels[first + r] == j
        else:
            _sum_squares(model, count, work.panels, work.centred, work.tile, work.scores)
            _rank(model.constants, model.slopes, count, work.scores, work.ranks)
        for r in range(count):
            i, summed = first + r, 1.0 if model.kind == LABELLED else work.ranks[3, r]
            weight, log_density = weights[i] if len(weights) else 1.0, work.ranks[0, r] + math.log(summed)
            work.gains[r] = weight / summed
            if len(total.mass):
                total.log_likelihood[0] += weight * log_density
            else:
                out.best[i], out.runner_up[i], out.labels[i] = work.ranks[0, r], work.ranks[1, r], work.ranks[2, r]
                out.log_density[i] = log_density
                for j in range(out.probabilities.shape[1]):
                    out.probabilities[i, j] = work.scores[j, r] * work.gains[r]
        for r in range(count, block):
            work.gains[r] = 0
        for j in range(len(total.mass)):
            listed, mass = _list(work.scores[j], work.gains, count, model, work.members, work.responsibilities)
            if listed:
                members, mean = work.members[:listed], model.means[j]
                total.mass[j] += mass
                _add_columns(work.lines, members, work.responsibilities, mean, total.first[j], total.squares[j])
                if total.products.shape[1]:
                    _add_products(
                        work.lines, members, work.responsibilities, mean, work.deviations, work.tile, total.products[j]
                    )


@kernel(allocates=False)
def _read_block(rows: Rows, chosen: np.ndarray, row: np.ndarray, lines: np.ndarray, panels: np.ndarray) -> None:
    panel = panel_of(panels)
    for r in range(len(chosen)):
        read_row(rows, chosen[r], row)
        line, columns, place = lines[r], panels[r // panel], r % panel
        for u in range(len(row)):
            line[u] = row[u]
        for u in range(len(row)):
            columns[u, place] = line[u]


@kernel(allocates=False)
def _sum_squares(
    model: Packed, count: int, panels: np.ndarray, centred: np.ndarray, tile: np.ndarray, scores: np.ndarray
) -> None:
    """scores[j, r] = |(row r - mean j) F_j|^2, but for the factor of a spherical component."""
    d, lanes, stride = len(centred), lanes_of(panels), scores.shape[1]
    panel = panel_of(panels)
    used = -(-count // panel)
    for j in range(len(scores)):
        for r in range(used * panel):
            scores[j, r] = 0
    for j in range(len(model.triangles)):
        triangle = model.triangles[j]
        for p in range(used):
            columns, strip = panels[p], 0
            for u in range(d):
                origin = splat(model.origins[j, u])
                for place in range(0, panel, lanes):
                    store(centred, u * panel + place, load(columns, u * panel + place) - origin)
            for column in range(0, d, PRODUCT_LINES):
                depth = min(column + PRODUCT_LINES, d)
                product_tile(triangle, centred, (strip, PRODUCT_LINES, 0, panel, depth), tile)
                strip += depth * PRODUCT_LINES
                if model.kind == TIED:
                    for place in range(0, PRODUCT_LINES * panel, lanes):
                        store(columns, column * panel + place, load(tile, place))
                    continue
                for place in range(0, panel, lanes):
                    squares = load(tile, place) * load(tile, place)
                    for line in range(1, PRODUCT_LINES):
                        whitened = load(tile, line * panel + place)
                        squares = multiply_add(whitened, whitened, squares)
                    add_widened(scores, j * stride + p * panel + place, squares)
    for p in range(used):
        for u in range(0, d, RUN):
            for group in range(len(model.terms)):
                place = group * DISTANCE_LINES * stride + p * panel
                walk = ((group * d + u) * 2 * DISTANCE_LINES, u * panel, place, stride, min(RUN, d - u))
                if model.kind == DIAG:
                    scaled_distance_tile(model.terms, panels[p], walk, scores)
                else:
                    plain_distance_tile(model.terms, panels[p], walk, scores)


@kernel(allocates=False)
def _rank(constants: np.ndarray, slopes: np.ndarray, count: int, scores: np.ndarray, ranks: np.ndarray) -> None:
    """Turn sums of squares into exp(score - best), and fill `ranks`."""
    stride, block = scores.shape[1], ranks.shape[1]
    for r in range(0, count, 4):
        best, runner_up, label, summed = splat(-np.inf), splat(-np.inf), splat(0.0), splat(0.0)
        for j in range(len(constants)):
            score = multiply_add(load(scores, j * stride + r), splat(-slopes[j]), splat(constants[j]))
            score = maximum(score, splat(LOWEST_SCORE))  # NaN, from an overflow, loses too.
            store(scores, j * stride + r, score)
            label = where_less(best, score, splat(np.float64(j)), label)
            best, runner_up = maximum(best, score), maximum(runner_up, minimum(best, score))
        for j in range(len(constants)):
            odds = exponential(load(scores, j * stride + r) - best)
            store(scores, j * stride + r, odds)
            summed = summed + odds
        store(ranks, r, best)
        store(ranks, block + r, runner_up)
        store(ranks, 2 * block + r, label)
        store(ranks, 3 * block + r, summed)


@kernel(allocates=False)
def _list(
    odds: np.ndarray, gains: np.ndarray, count: int, model: Packed, members: np.ndarray, responsibilities: np.ndarray
) -> tuple[int, float]:
    """List the rows whose r is not negligible, and return their number and the sum of their r."""
    greatest = splat(0.0)
    for r in range(0, count, 4):
        greatest = maximum(greatest, load(odds, r) * load(gains, r))
    least = max(lane_max(greatest) * model.relative_floor, model.floor)
    listed, mass = 0, 0.0
    if lane_max(greatest) > least:
        for r in range(count):
            members[listed] = r
            listed += odds[r] * gains[r] > least
        for i in range(listed):
            responsibilities[i] = odds[members[i]] * gains[members[i]]
            mass += responsibilities[i]
    return listed, mass


@kernel(allocates=False)
def _add_columns(
    lines: np.ndarray,
    members: np.ndarray,
    responsibilities: np.ndarray,
    mean: np.ndarray,
    first: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Add r e and r e^2, four vectors of columns at a time."""
    lanes, width = lanes_of(lines), len(mean)
    for u in range(0, width, 4 * lanes):
        m0, m1, m2, m3 = load(mean, u), load(mean, u + lanes), load(mean, u + 2 * lanes), load(mean, u + 3 * lanes)
        f0 = f1 = f2 = f3 = s0 = s1 = s2 = s3 = splat(lines.dtype.type(0))
        for i in range(len(members)):
            fraction, at = splat(responsibilities[i]), members[i] * width + u
            e0, e1 = load(lines, at) - m0, load(lines, at + lanes) - m1
            e2, e3 = load(lines, at + 2 * lanes) - m2, load(lines, at + 3 * lanes) - m3
            f0, s0 = f0 + fraction * e0, multiply_add(fraction * e0, e0, s0)
            f1, s1 = f1 + fraction * e1, multiply_add(fraction * e1, e1, s1)
            f2, s2 = f2 + fraction * e2, multiply_add(fraction * e2, e2, s2)
            f3, s3 = f3 + fraction * e3, multiply_add(fraction * e3, e3, s3)
        firsts, seconds = (f0, f1, f2, f3), (s0, s1, s2, s3)
        for v in range(4):
            add_widened(first, u + v * lanes, firsts[v])
            add_widened(squares, u + v * lanes, seconds[v])


@kernel(allocates=False)
def _add_products(
    lines: np.ndarray,
    members: np.ndarray,
    responsibilities: np.ndarray,
    mean: np.ndarray,
    deviations: np.ndarray,
    tile: np.ndarray,
    products: np.ndarray,
) -> None:
    """Add r e e^T to the tiles of `products` that reach the diagonal or lie below it."""
    lanes, panel, width, stride = lanes_of(lines), panel_of(lines), len(mean), deviations.shape[1]
    for i in range(len(members)):
        root = splat(np.sqrt(responsibilities[i]))
        for u in range(0, width, lanes):
            store(deviations, i * stride + u, root * (load(lines, members[i] * width + u) - load(mean, u)))
    for column in range(0, min(width, len(products)), panel):
        for top in range(column - column % PRODUCT_LINES, len(products), PRODUCT_LINES):
            product_tile(deviations, deviations, (top, stride, column, stride, len(members)), tile)
            for line in range(PRODUCT_LINES):
                for place in range(0, panel, lanes):
                    add_widened(products, (top + line) * width + column + place, load(tile, line * panel + place))
