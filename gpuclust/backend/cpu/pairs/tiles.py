"""An order of the rows in which each tile of columns lies within a ball, so that far queries can skip it."""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.cpu.points import CpuPoints
from gpuclust.backend.protocol import Detail
from gpuclust.host.jit import kernel
from gpuclust.host.rows import Rows, read_row, squared_distance
from gpuclust.host.threads import map_rows

TILE = 512
MAX_GROUPS = 1024


class Tiles(NamedTuple):
    order: np.ndarray  # (n,) int64: the row at each position. Rows ascend within a tile.
    positions: np.ndarray  # (n,) int64: the position of each row
    starts: np.ndarray  # (tiles + 1,) positions
    centres: np.ndarray  # (tiles, d), or empty if the tiles have no balls
    radii: np.ndarray  # (tiles,) distances, or empty


def plain_tiles(n: int, n_features: int) -> Tiles:
    order = np.arange(n)
    return Tiles(order, order, np.append(order[::TILE], n), np.empty((0, n_features)), np.empty(0))


def grouped_tiles(points: CpuPoints) -> Tiles:
    """Rows grouped by the nearest of some sampled rows. How well they are chosen affects speed alone."""
    (n, d), quantized, random = points.shape, points.quantized(), np.random.default_rng(0)
    count = min(max(n // (2 * TILE), 1), MAX_GROUPS // 2)
    first = quantized.estimate_nearest(points.take(random.choice(n, count, replace=False)), None, Detail.DISTANCES)
    # The second half of the sample comes from far rows, so that a cluster with none does not widen the ball of another.
    far = np.argpartition(-first.squared, n // 8)[: n // 8 + 1]
    second = quantized.estimate_nearest(points.take(random.choice(far, count, replace=False)), None, Detail.DISTANCES)
    groups = np.where(second.squared < first.squared, second.labels + count, first.labels).astype(np.uint16)
    # Within a group, rows go to tiles by their distance, which gives copies of a row tiles of their own.
    order, positions = np.lexsort((np.minimum(first.squared, second.squared), groups)), np.empty(n, np.int64)
    sizes = np.bincount(groups)
    cuts = [
        stop - size + size * part // parts
        for stop, size, parts in zip(sizes.cumsum().tolist(), sizes.tolist(), (-(-sizes // TILE)).tolist(), strict=True)
        for part in range(parts)
    ]
    for members in np.split(order, cuts[1:]):
        members.sort()
    positions[order] = np.arange(n)
    tiles = Tiles(order, positions, np.array([*cuts, n]), np.zeros((len(cuts), d)), np.empty(len(cuts)))
    map_rows(lambda start, stop: _fit_balls(points.rows, tiles, start, stop, np.empty(d)), len(cuts), 3 * TILE * d)
    return tiles


@kernel(allocates=False)
def _fit_balls(rows: Rows, tiles: Tiles, start: int, stop: int, row: np.ndarray) -> None:
    for tile in range(start, stop):
        members, centre, farthest = tiles.order[tiles.starts[tile] : tiles.starts[tile + 1]], tiles.centres[tile], 0.0
        fraction = 1 / len(members)
        for member in members:
            read_row(rows, member, row)
            for u in range(len(row)):
                centre[u] += fraction * row[u]
        for member in members:
            read_row(rows, member, row)
            farthest = max(farthest, squared_distance(row, centre))
        tiles.radii[tile] = np.sqrt(farthest) * (1 + 1e-9)
